"""The experiment driver: check, extract, split, fit, fuse."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from actrec.console import progress, say
from actrec.errors import ActrecError
from actrec.features.base import Extractor
from actrec.features.cache import DamagedEntry, remove_damaged
from actrec.features.clip import JointSource
from actrec.runs import FORMAT, Run, main_stage
from actrec.storage.specs import to_spec
from actrec.storage.files import write_json
from actrec.features.backbones.pinning import inherit_backbones, pin_backbones
from actrec.experiment.config import Experiment
from actrec.training.catalog import Catalog, read_catalog
from actrec.training.duplicates import exact_copies
from actrec.training.extraction import extract_all
from actrec.experiment.fine_tune import FineTune
from actrec.experiment.fit import Fit
from actrec.training.fusing import collect_validation, fuse
from actrec.training.history import content_of
from actrec.training.joint_source import choose_joints, note_learnt_poses, unusable_clips
from actrec.experiment.output import prepare_output
from actrec.experiment.plan import plan_fits
from actrec.experiment.launch import Ranks
from actrec.experiment.recipe import write_config
from actrec.training.references import write_axes, write_neighbours
from actrec.experiment.schedule import run_fits, start_workers
from actrec.training.splits import Splits, require_two_classes, split_clips

_LONG = 3  # times the median clip: a longer one is predicted by windows, unless training had such clips too


@dataclass(frozen=True)
class Prepared:
    """An experiment whose features are extracted and whose run folder is ready."""

    experiment: Experiment
    run: Run
    splits: Splits
    fits: list[Fit]
    pending: list[Fit]


def prepare(experiment: Experiment, run: Run, ranks: Ranks) -> Prepared:
    started = time.perf_counter()
    tune = None if experiment.init_from is None else FineTune(Run.finished(experiment.init_from))
    catalog = read_catalog(experiment.data)
    ranks.require_shared([path for each in catalog.recordings[:1] for path in (each.video, each.skeleton) if path])
    catalog.require_readable(experiment.data.skip_unreadable)
    require_two_classes(catalog)
    start_workers(len(catalog.recordings), ranks, experiment.workers)
    source, offers = choose_joints(experiment.data, catalog)
    extractors, left_out = _usable(experiment, offers)
    splits = split_clips(catalog, ranks, experiment.data.skip_unreadable)
    catalog.set_aside(unusable_clips(catalog, source, extractors.values()))
    catalog.require_readable(experiment.data.skip_unreadable)
    extractors = inherit_backbones(extractors, tune.source if tune else None)
    if tune:
        tune.check(extractors, source, catalog)
    extractors = pin_backbones(extractors, ranks.device)

    teachers = {name: each for name in extractors if (each := experiment.branches[name].module().supervision())}
    found = extract_all(catalog, [*extractors.values(), *teachers.values()], source, ranks)
    catalog.require_readable(experiment.data.skip_unreadable)
    left_out |= {name: "no clip shows a person" for name, each in extractors.items() if not found[each].paths}
    extractors = {name: each for name, each in extractors.items() if name not in left_out}
    if not extractors:
        raise ActrecError("No clip shows a person, which every branch needs. Add the attention branch.")
    splits = splits.without(catalog.problems)
    if tune:
        splits = tune.without_leaks(splits, catalog)
    branches = [experiment.branches[name].module() for name in extractors]
    note_learnt_poses(source, branches, catalog, [clip for fold in splits.folds for clip in fold.test])
    features = {name: found[each] for name, each in extractors.items()}
    supervision = {name: found[each] for name, each in teachers.items()}
    fits = plan_fits(experiment, run, splits, features, supervision, source.layout, tune)

    pending = prepare_output(run, fits)
    if tune:
        experiment.settings["init_from"] = tune.follow_move()
    manifest = _manifest(experiment, catalog, splits, source, extractors)
    manifest["shapes"] = {name: each.shape for name, each in features.items()}
    write_json(
        run.manifest_file, manifest | {"left_out": left_out, "extraction_seconds": time.perf_counter() - started}
    )
    if source.estimator:
        source.estimator.store(run.root)
    with _mending_the_cache(fits):
        write_neighbours(run, splits, _predicting(experiment, run, extractors), features, source)
    write_axes(run, splits, catalog, source)
    write_json(run.clips_file, _clips(catalog, splits) | {"inherited": tune.inherited() if tune else []})
    write_config(run.config_file, experiment.settings)
    return Prepared(experiment, run, splits, fits, pending)


def train(prepared: Prepared, ranks: Ranks) -> None:
    run, experiment = prepared.run, prepared.experiment
    with progress() as bar, _mending_the_cache(prepared.pending):
        ended = run_fits(prepared.fits, prepared.pending, ranks, experiment.workers)
        list(bar.track(ended, len(prepared.pending), description="Training"))
    collect_validation(run, prepared.fits)
    for fold in range(len(prepared.splits.folds)):
        for name in run.manifest["fusions"]:
            fuse(run, fold, name, experiment.fusions[name], list(run.manifest["branches"]), prepared.splits)


@contextmanager
def _mending_the_cache(fits: Sequence[Fit]) -> Iterator[None]:
    """Where one entry is damaged there may be more, and one more attempt should be enough."""
    try:
        yield
    except DamagedEntry:
        sets = [clips for fit in fits for clips in (fit.data.train, fit.data.val, fit.test) if clips]
        remove_damaged({path for clips in sets for path in [*clips.paths, *(clips.supervision or ())] if path})
        raise


def _predicting(experiment: Experiment, run: Run, extractors: dict[str, Extractor]) -> dict[str, Extractor]:
    """The branches of the fusion that the run predicts with."""
    fusions = run.manifest["fusions"]
    chosen = fusions and experiment.fusions[main_stage(fusions)].settings["model"]["init_args"]["branches"]
    return {name: each for name, each in extractors.items() if name in (chosen or extractors)}


def _usable(experiment: Experiment, offers: set[str]) -> tuple[dict[str, Extractor], dict[str, str]]:
    """The extractors of the branches whose needs the data meets, and why the others are left out."""
    extractors, left_out = {}, {}
    for name, stage in experiment.branches.items():
        extractor = stage.module().extractor()
        if missing := extractor.needs - offers:
            left_out[name] = f"it needs {'video' if 'video' in missing else min(missing)}, which most clips lack"
            say(f"Leaving out {name}: {left_out[name]}.")
        else:
            extractors[name] = extractor
    if not extractors:
        raise ActrecError("No branch can run on this data. Add what they need, or choose another experiment.")
    return extractors, left_out


def _manifest(
    experiment: Experiment, catalog: Catalog, splits: Splits, source: JointSource, extractors: dict[str, Extractor]
) -> dict[str, object]:
    fusions = {name: stage.settings["model"]["init_args"]["branches"] for name, stage in experiment.fusions.items()}
    seconds = [catalog.metadata[each.id].seconds for each in catalog.recordings]
    return {
        "format": FORMAT,
        "name": experiment.name,
        "classes": splits.labels.names,
        "multilabel": splits.labels.multilabel,
        "joints": to_spec(source),
        "branches": {name: to_spec(extractor) for name, extractor in extractors.items()},
        "fusions": [name for name, chosen in fusions.items() if set(chosen or extractors) & set(extractors)],
        "folds": [fold.name for fold in splits.folds],
        "mean_over_folds": catalog.listing.mean_over_folds,
        "clip_seconds": float(np.median(seconds)),
        "long_seconds": float(max(_LONG * np.median(seconds), np.quantile(seconds, 0.99))),
        "synthetic": experiment.data.synthetic,
        "found_clips": len(catalog.listing.recordings),
        "expected_clips": catalog.listing.expected_clips,
        "skipped": [{"path": str(bad.path), "cause": bad.cause} for bad in catalog.problems.values()],
        "notes": catalog.notes,
    }


def _clips(catalog: Catalog, splits: Splits) -> dict[str, object]:
    def describe(recording: dict[str, object]) -> dict[str, object]:
        return {key: str(value.absolute()) if hasattr(value, "absolute") else value for key, value in recording.items()}

    return {
        "clips": [
            describe(vars(each))
            | {"split_group": int(splits.groups[splits.row[each.id]]), "digests": content_of(each, catalog).digests}
            for each in catalog.recordings
        ],
        "folds": [vars(fold) for fold in splits.folds],
        "copies": exact_copies({each.id: catalog.metadata[each.id] for each in catalog.recordings}),
    }
