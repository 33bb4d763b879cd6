"""The fits that an experiment consists of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from actrec.branches.base import Task
from actrec.layouts import Layout
from actrec.records import Fold
from actrec.runs import Run
from actrec.storage.files import digest
from actrec.training.dataset import Clips
from actrec.experiment.config import Experiment
from actrec.training.extraction import Features
from actrec.experiment.fine_tune import FineTune
from actrec.experiment.fit import Fit
from actrec.storage.code import training_code
from actrec.training.splits import Splits
from actrec.experiment.stage import StageConfig


def plan_fits(
    experiment: Experiment,
    run: Run,
    splits: Splits,
    features: dict[str, Features],
    supervision: dict[str, Features],
    layout: Layout,
    tune: FineTune | None,
) -> list[Fit]:
    def clips(branch: str, ids: Sequence[str], labelled: bool = True) -> Clips:
        paths = features[branch].paths
        rows = splits.rows(kept := [clip for clip in ids if clip in paths])
        return Clips(kept, [paths[clip] for clip in kept], splits.targets[rows] * labelled, splits.groups[rows])

    def supervised(branch: str, train: Clips) -> Clips:
        paths = [supervision[branch].paths.get(clip) for clip in train.ids] if branch in supervision else []
        return replace(train, supervision=paths) if any(paths) else train

    fits = []
    for number, fold in enumerate(splits.folds):
        for title, split in _rounds(experiment, splits, fold):
            for branch in features:
                stage, final = experiment.branches[branch], title == "final"
                train, val = supervised(branch, clips(branch, split.train)), clips(branch, split.val)
                data = experiment.data.serving(train, val, stage.settings["data"]["batch_size"])
                test = clips(branch, fold.test, labelled=False) if final else None
                task = Task(splits.labels, features[branch].shape, layout)
                inputs = [_contents(each) for each in (train, val, test) if each]
                start = tune.start(number, branch, stage, task) if tune else None
                settings = [stage.settings, data.batch_size, data.epoch_clips, experiment.seed, task]
                key = digest(title, inputs, settings, _sources(stage), start and start.key)
                folder = run.stage(number, branch if final else f"{branch}.{title}").absolute()
                fits.append(Fit(branch, number, title, stage, data, test, task, experiment.seed, folder, key, start))
    return fits


def _rounds(experiment: Experiment, splits: Splits, fold: Fold) -> Iterator[tuple[str, Fold]]:
    """The final fit scores the test clips. A user's own validation clips are never trained on."""
    rounds = splits.validation_rounds(fold, experiment.data)
    if rounds and (fold.val or not experiment.data.refit):
        yield "final", rounds.pop(0)
    else:
        yield "final", replace(fold, val=())
    yield from ((f"round{number + 1}", each) for number, each in enumerate(rounds))


def _contents(clips: Clips) -> str:
    names = [path and path.rpartition("/")[2] for path in [*clips.paths, *(clips.supervision or ())]]
    return digest(clips.ids, names, [each.tolist() for each in (*clips.targets.nonzero(), clips.groups)])


@cache
def _sources(stage: StageConfig) -> list[str | None]:
    """The code that a fit runs, and any weights that it starts from."""
    branch = stage.module()
    return [training_code(type(branch).__module__), branch.start_digest]
