"""What prediction needs beside the weights: the classes, the extractors, and some of the training clips."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actrec.features.base import Extractor
from actrec.features.familiarity import save_neighbours
from actrec.records import Fold
from actrec.runs import FORMAT, Run
from actrec.storage.files import write_json
from actrec.storage.specs import to_spec
from actrec.training.dataset import DataSpec
from actrec.training.prepared import PreparedData
from actrec.training.references import fit_neighbours


def write_manifest(
    run: Run, prepared: PreparedData, extractors: Mapping[str, Extractor], folds: Sequence[Fold], **more: Any
) -> None:
    labels, source = prepared.splits.labels, prepared.source
    manifest = {
        "format": FORMAT,
        "classes": labels.names,
        "multilabel": labels.multilabel,
        "joints": to_spec(source),
        "branches": {name: to_spec(prepared.pinned[each]) for name, each in extractors.items()},
        "shapes": {name: prepared.features[each].shape for name, each in extractors.items()},
        "folds": [fold.name for fold in folds],
    }
    write_json(run.manifest_file, manifest | prepared.durations | more)


def write_references(
    run: Run, prepared: PreparedData, extractors: Mapping[str, Extractor], folds: Sequence[Fold]
) -> None:
    if prepared.source.estimator:
        prepared.source.estimator.store(run.root)
    prepared.axes.save(run.axes_file)
    found = fit_neighbours(prepared.splits, folds, extractors, prepared.features, prepared.source.layout)
    for number, neighbours in enumerate(found):
        save_neighbours(run.neighbours_file(number), neighbours)


def pack_run(prepared: PreparedData, split: Fold, spec: DataSpec, name: str) -> bytes:
    """A run of one branch, without its weights, as a zip file for a checkpoint to carry."""
    assert spec.extractor is not None
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(Path(scratch, "run"))
        write_manifest(run, prepared, {name: spec.extractor}, [split], name=name, fusions=[])
        write_references(run, prepared, {name: spec.extractor}, [split])
        return Path(shutil.make_archive(str(run.root), "zip", run.root)).read_bytes()
