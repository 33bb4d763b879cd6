"""Writing an export's folder. docs/export.md describes the files."""

import tempfile
from pathlib import Path
from typing import Any

from actrec.console import say
from actrec.errors import BadFile
from actrec.export.graphs import write_backbone, write_branch, write_fusion
from actrec.export.runtime import FORMAT, MANIFEST
from actrec.export.sources import write_sources
from actrec.features.backbone import Backbone
from actrec.features.extract import JointSource
from actrec.features.joints import Joints
from actrec.features.shots import VideoExtractor
from actrec.inference.ensemble import Ensemble
from actrec.pose.weights import SHA256, read_weights
from actrec.runs import Run
from actrec.specs import from_spec, to_spec
from actrec.storage import write_json


def export(run: Run, folder: Path, fold: int | None = None, estimate_joints: bool = False) -> None:
    """Fill a new or empty folder. An export that fails leaves it empty."""
    if folder.is_file():
        raise BadFile(folder, "it is a file", "Give a new or empty folder")
    if folder.is_dir() and (other := min(folder.iterdir(), default=None)):
        raise BadFile(folder, f"it already holds files, such as {other.name}", "Give a new or empty folder")
    ensemble = Ensemble(run, fold)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder) as scratch:
        manifest = _write(run, ensemble, Path(scratch), fold, estimate_joints)
        for each in list(Path(scratch).iterdir()):
            each.rename(folder / each.name)
    write_json(folder / MANIFEST, manifest)


def _write(run: Run, ensemble: Ensemble, folder: Path, fold: int | None, estimate_joints: bool) -> dict[str, Any]:
    extractors = {name: from_spec(run.manifest["branches"][name]) for name in ensemble.branches}
    looks = [look for each in extractors.values() if isinstance(each, VideoExtractor) for look in each.looks]
    folds = list(range(len(ensemble.models))) if fold is None else [fold]
    source: JointSource = from_spec(run.manifest["joints"])
    estimates = (source.estimator or estimate_joints) and any(each.uses_joints for each in extractors.values())

    modules = {type(each).__module__ for each in extractors.values()}
    write_sources(folder, modules)
    if outside := sorted(module for module in modules if not module.startswith("actrec.")):
        say(f"Copy {', '.join(outside)} into the export yourself: its extractors are not a part of actrec.")
    if estimates:
        (folder / "pose").mkdir()
        for name in SHA256:
            (folder / "pose" / name).write_bytes(read_weights(name))
    write_fusion(folder / "fusion.onnx", [model.blend for model in ensemble.models])
    return {
        "format": FORMAT,
        "name": run.manifest["name"],
        "classes": run.labels.names,
        "multilabel": run.labels.multilabel,
        "folds": [run.manifest["folds"][number] for number in folds],
        "joints": to_spec(source),
        "estimate_joints": estimate_joints,
        "pose_weights": "pose" if estimates else None,
        "backbones": [_backbone(folder, each) for each in dict.fromkeys(look.backbone for look in looks)],
        "branches": [_branch(folder, run, ensemble, folds, name, each) for name, each in extractors.items()],
        "fusion": "fusion.onnx",
    }


def _backbone(folder: Path, backbone: Backbone) -> dict[str, Any]:
    say(f"Exporting {backbone.name} at {backbone.size} pixels.")
    file = f"backbones/{backbone.name}-{backbone.size}{'' if backbone.pretrained else '-random'}.onnx"
    (folder / file).parent.mkdir(exist_ok=True)
    write_backbone(folder / file, backbone)
    return {"backbone": to_spec(backbone), "file": file}


def _branch(
    folder: Path, run: Run, ensemble: Ensemble, folds: list[int], name: str, extractor: Joints | VideoExtractor
) -> dict[str, Any]:
    say(f"Exporting {name}.")
    models = {f"branches/{name}-{k}.onnx": m.classifiers.get(name) for k, m in zip(folds, ensemble.models, strict=True)}
    shape = run.manifest["shapes"][name]
    most_frames = extractor.max_frames if isinstance(extractor, Joints) else extractor.frames
    (folder / "branches").mkdir(exist_ok=True)
    if trained := {folder / file: model for file, model in models.items() if model is not None}:
        write_branch(trained, shape, most_frames)
    files = [None if model is None else file for file, model in models.items()]
    return {"name": name, "extractor": to_spec(extractor), "shape": shape, "most_frames": most_frames, "files": files}
