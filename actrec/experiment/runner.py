"""The experiment driver: check, extract, split, fit, fuse. Every rank runs it, and the first alone writes the run."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pytorch_lightning.loggers import Logger

from actrec.console import say
from actrec.errors import ActrecError
from actrec.experiment.config import Experiment
from actrec.experiment.fine_tune import FineTune
from actrec.experiment.fit import Fit
from actrec.experiment.output import prepare_output
from actrec.experiment.plan import plan_fits
from actrec.experiment.recipe import write_config
from actrec.experiment.schedule import run_fits, start_workers
from actrec.experiment.stage import StageConfig
from actrec.features.backbones.pinning import pinned
from actrec.features.base import Extractor
from actrec.features.cache import DamagedEntry, remove_damaged
from actrec.fusion import BranchScores
from actrec.layers.saving import save_net
from actrec.records import Recording
from actrec.runs import Run, main_stage
from actrec.scores import Scores
from actrec.storage.files import write_json
from actrec.training.duplicates import exact_copies
from actrec.training.extraction import Strategy
from actrec.training.history import content_of
from actrec.training.joint_source import note_learnt_poses
from actrec.training.prepared import PreparedData
from actrec.training.run_folder import write_manifest, write_references


@dataclass(frozen=True)
class Plan:
    """An experiment whose features are extracted."""

    experiment: Experiment
    run: Run
    extractors: dict[str, Extractor]  # of the branches that can run
    left_out: dict[str, str]  # why the others cannot
    tune: FineTune | None
    fits: list[Fit]
    seconds: float


def make_plan(experiment: Experiment, run: Run, strategy: Strategy) -> Plan:
    started = time.perf_counter()
    tune = None if experiment.init_from is None else FineTune(Run.finished(experiment.init_from))
    prepared, modules = experiment.data.scan(strategy), {n: each.module() for n, each in experiment.branches.items()}
    start_workers(len(prepared.catalog.recordings), strategy, experiment.workers)
    left_out = {name: cause for name, each in modules.items() if (cause := prepared.lacks(each.extractor()))}
    for name, cause in left_out.items():
        say(f"Leaving out {name}: {cause}.")
    if not (extractors := {name: each.extractor() for name, each in modules.items() if name not in left_out}):
        raise ActrecError("No branch can run on this data. Add what they need, or choose another experiment.")
    if tune:
        inherited = tune.check(extractors, prepared.source, prepared.catalog)
        prepared.pinned |= {extractors[name]: pinned(each) for name, each in inherited.items()}
    supervision = [each for name in extractors if (each := modules[name].supervision())]
    prepared.extract(list(extractors.values()), strategy, supervision)
    for name, each in ((name, each) for name, each in extractors.items() if not prepared.features[each].paths):
        left_out[name] = "no clip shows a person" if each.uses_joints else "its extractor abstains on every clip"
    if not (extractors := {name: each for name, each in extractors.items() if name not in left_out}):
        raise ActrecError(f"No branch can run, as {[*left_out.values()][-1]}. Add the attention branch.")
    if tune:
        prepared.splits = tune.without_leaks(prepared.splits, prepared.catalog)
    networks = [prepared.source.estimator, *(getattr(modules[name], "pose_start", None) for name in extractors)]
    note_learnt_poses(networks, prepared.catalog, [clip for fold in prepared.splits.folds for clip in fold.test])
    fits = plan_fits(experiment, run, extractors, tune)
    strategy.barrier()  # the run that a fine-tune starts from may be moved next
    return Plan(experiment, run, extractors, left_out, tune, fits, time.perf_counter() - started)


def with_seed(plan: Plan, seed: int, run: Run) -> Plan:
    """The same experiment on the same features, in another folder."""
    experiment = replace(plan.experiment, seed=seed, settings=plan.experiment.settings | {"seed_everything": seed})
    return replace(plan, experiment=experiment, run=run, fits=plan_fits(experiment, run, plan.extractors, plan.tune))


def open_run(plan: Plan) -> list[Fit]:
    """Write all of the run but its fits, and give those that are not done yet."""
    experiment, run, extractors, tune = plan.experiment, plan.run, plan.extractors, plan.tune
    prepared, pending = experiment.data.prepared, prepare_output(run, plan.fits)
    catalog, folds = prepared.catalog, prepared.splits.folds
    if tune:
        experiment.settings["init_from"] = tune.follow_move()
    fused = {name: each.module().branches or list(extractors) for name, each in experiment.fusions.items()}
    fusions = [name for name, chosen in fused.items() if set(chosen) & set(extractors)]
    write_manifest(
        run,
        prepared,
        extractors,
        folds,
        name=experiment.name,
        fusions=fusions,
        closed_form=[name for name in extractors if experiment.branches[name].module().closed_form],
        mean_over_folds=catalog.listing.mean_over_folds,
        synthetic=experiment.data.synthetic,
        found_clips=len(catalog.listing.recordings),
        expected_clips=catalog.listing.expected_clips,
        skipped=[{"path": str(bad.path), "cause": bad.cause} for bad in catalog.problems.values()],
        notes=catalog.notes,
        left_out=plan.left_out,
        incomplete={name: lacking for name in fusions if (lacking := [n for n in fused[name] if n not in extractors])},
        extraction_seconds=plan.seconds,
    )
    predicting = fused[main_stage(fusions)] if fusions else extractors
    with _mending_the_cache(prepared):
        write_references(run, prepared, {n: each for n, each in extractors.items() if n in predicting}, folds)
    write_json(run.clips_file, _clips(prepared) | {"inherited": tune.inherited() if tune else []})
    write_config(run.config_file, experiment.settings)
    return pending


def fit_branches(
    plans: Sequence[Plan], pending: Sequence[Fit], strategy: Strategy, loggers: Callable[[Fit], list[Logger]]
) -> None:
    """The plans differ only in their seeds."""
    with _mending_the_cache((experiment := plans[0].experiment).data.prepared):
        run_fits([fit for plan in plans for fit in plan.fits], pending, strategy, experiment.workers, loggers)


def fit_fusions(plan: Plan) -> None:
    """Each branch's validation scores, from all its rounds, are put beside its test scores first."""
    run = plan.run
    for final in (fit for fit in plan.fits if fit.title == "final"):
        rounds = [fit for fit in plan.fits if (fit.fold, fit.branch) == (final.fold, final.branch)]
        scores = Scores.join([Scores.load(fit.folder / "held_out.npz") for fit in rounds])
        scores.select(sorted(set(scores.ids))).save(final.folder / "val.npz")
    for fold in range(len(run.manifest["folds"])):
        for name in run.manifest["fusions"]:
            _fuse(run, fold, name, plan.experiment.fusions[name])


def _fuse(run: Run, fold: int, name: str, stage: StageConfig) -> None:
    fusion, data = stage.module(), BranchScores.from_run(run.root, fold)
    fusion.branches = [each for each in fusion.branches or () if each in run.manifest["branches"]]  # not those left out
    fusion.fit(data)
    for split in ("val", "test"):
        fusion.score(data, split).save(run.stage(fold, name) / f"{split}.npz")
    save_net(run.stage(fold, name), fusion.blend)


@contextmanager
def _mending_the_cache(prepared: PreparedData) -> Iterator[None]:
    """Where one entry is damaged there may be more, and one more attempt should be enough."""
    try:
        yield
    except DamagedEntry:
        remove_damaged({path for index in prepared.features.values() for path in index.paths.values()})
        raise


def _clips(prepared: PreparedData) -> dict[str, object]:
    catalog, splits = prepared.catalog, prepared.splits

    def describe(recording: Recording) -> dict[str, object]:
        values = {
            key: str(each.absolute()) if isinstance(each, Path) else each for key, each in vars(recording).items()
        }
        group = int(splits.groups[splits.row[recording.id]])
        return values | {"split_group": group, "digests": content_of(recording, catalog).digests}

    return {
        "clips": [describe(each) for each in catalog.recordings],
        "folds": [vars(fold) for fold in splits.folds],
        "copies": exact_copies({each.id: catalog.metadata[each.id] for each in catalog.recordings}),
    }
