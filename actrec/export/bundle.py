"""Writing an export's folder. docs/export.md describes the files."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from actrec.console import say
from actrec.errors import BadFile
from actrec.export.graphs import write_backbone, write_branch, write_extractor, write_fusion
from actrec.export.runtime import FORMAT, MANIFEST
from actrec.export.sources import write_sources
from actrec.features.backbones import Backbone
from actrec.features.device import CPU, load_network
from actrec.features.familiarity import save_neighbours
from actrec.inference.recognizer import Recognizer
from actrec.pose.estimator import WEIGHTS_FOLDER, Estimator
from actrec.storage.files import write_json, writing_in
from actrec.storage.imports import TRUST
from actrec.storage.specs import to_spec

_UNFINISHED = ".actrec-unfinished-"


def export(recognizer: Recognizer, folder: Path) -> None:
    """Fill a new or empty folder. Nothing shows in it until all is written, and the manifest comes last."""
    if folder.is_file():
        raise BadFile(folder, "it is a file", "Give a new or empty folder")
    _require_empty(folder)
    with writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for killed in folder.glob(f"{_UNFINISHED}*"):
            shutil.rmtree(killed)
        with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=folder) as name:
            write_json((scratch := Path(name)) / MANIFEST, _write(recognizer, scratch))
            _require_empty(folder)
            for each in sorted(scratch.iterdir(), key=lambda each: each.name == MANIFEST):
                each.rename(folder / each.name)


def _require_empty(folder: Path) -> None:
    if other := min((each for each in folder.glob("*") if not each.name.startswith(_UNFINISHED)), default=None):
        raise BadFile(folder, f"it already holds files, such as {other.name}", "Give a new or empty folder")


def _write(recognizer: Recognizer, folder: Path) -> dict[str, Any]:
    run, extractors = recognizer.run, recognizer.extractors
    estimators = {part for each in extractors.values() for part in vars(each).values() if isinstance(part, Estimator)}
    if recognizer.uses_joints and (recognizer.source.estimator or recognizer.estimate_joints):
        estimators.add(recognizer.estimator)

    modules = {type(each).__module__ for each in [*extractors.values(), recognizer.estimator, *estimators]}
    if outside := write_sources(folder, modules):
        say(
            f"Copy {', '.join(outside)} into the export yourself, and run it with {TRUST}={','.join(outside)}: "
            "its extractors or its estimator are not a part of actrec."
        )
    for estimator in estimators:
        estimator.bundle(folder)
    write_fusion(folder / "fusion.onnx", [model.blend for model in recognizer.ensemble.models])
    recognizer.axes.save(folder / "axes.npz")
    neighbours = dict(zip((f"neighbours/{k}.npz" for k in recognizer.folds), recognizer.neighbours, strict=False))
    for file, each in neighbours.items():
        save_neighbours(folder / file, {name: found for name, found in each.items() if name in extractors})
    return {
        "format": FORMAT,
        "name": run.manifest["name"],
        "classes": run.labels.names,
        "multilabel": run.labels.multilabel,
        "folds": [run.manifest["folds"][number] for number in recognizer.folds],
        "joints": to_spec(recognizer.source),
        "estimate_joints": recognizer.estimate_joints,
        "pose_weights": WEIGHTS_FOLDER if estimators else None,
        "backbones": [_backbone(folder, each) for each in recognizer.backbones],
        "branches": [_branch(folder, recognizer, name) for name in extractors],
        "fusion": "fusion.onnx",
        "clip_seconds": recognizer.clip_seconds,
        "long_seconds": recognizer.long_seconds,
        "neighbours": list(neighbours),
        "axes": "axes.npz",
    }


def _backbone(folder: Path, backbone: Backbone) -> dict[str, Any]:
    say(f"Exporting {backbone.name} at {backbone.size} pixels.")
    file = f"backbones/{backbone.file_stem}.onnx"
    write_backbone(folder / file, backbone)
    return {"backbone": to_spec(backbone), "file": file}


def _branch(folder: Path, recognizer: Recognizer, name: str) -> dict[str, Any]:
    say(f"Exporting {name}.")
    folds = zip(recognizer.folds, recognizer.ensemble.models, strict=True)
    models = {f"branches/{name}-{number}.onnx": model.classifiers.get(name) for number, model in folds}
    extractor, shape = recognizer.extractors[name], recognizer.run.manifest["shapes"][name]
    if trained := {folder / file: model for file, model in models.items() if model is not None}:
        write_branch(trained, shape, extractor.most_frames)
    files = [None if model is None else file for file, model in models.items()]
    first = next(other for other, each in recognizer.extractors.items() if each == extractor)
    graph = None if load_network(extractor, CPU.device) is None else f"extractors/{first}.onnx"
    if graph and first == name:
        write_extractor(folder / graph, extractor, recognizer.source)
    described = {"name": name, "extractor": to_spec(extractor), "extractor_file": graph}
    return described | {"shape": shape, "most_frames": extractor.most_frames, "files": files}
