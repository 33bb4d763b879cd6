"""The fits that an experiment consists of."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from actrec.errors import ActrecError
from actrec.experiment.config import Experiment
from actrec.experiment.fine_tune import FineTune
from actrec.experiment.fit import Fit
from actrec.experiment.stage import StageConfig, monitored
from actrec.features.base import Extractor
from actrec.features.store import FeatureIndex
from actrec.records import Fold
from actrec.runs import Run
from actrec.storage.code import training_code
from actrec.storage.files import digest
from actrec.storage.specs import to_spec
from actrec.training.data import ActionData
from actrec.training.splits import Splits


def plan_fits(
    experiment: Experiment, run: Run, extractors: Mapping[str, Extractor], tune: FineTune | None
) -> list[Fit]:
    data, prepared, fits = experiment.data, experiment.data.prepared, list[Fit]()
    modules = {name: experiment.branches[name].module() for name in extractors}
    code = {name: [training_code(type(each).__module__), each.start_digest] for name, each in modules.items()}
    for number, fold in enumerate(prepared.splits.folds):
        rounds = list(_rounds(data, fold))
        for branch, extractor in extractors.items():
            stage, spec, first = experiment.branches[branch], prepared.spec(extractor), len(fits)
            indices = [prepared.features[each] for each in (extractor, modules[branch].supervision()) if each]
            start = tune.start(number, branch, stage, spec) if tune else None
            settings = [stage.settings, data.batch_size, data.epoch_clips, experiment.seed, to_spec(spec), code[branch]]
            for title, split in rounds:
                follows = [] if split.val or modules[branch].closed_form else _followed(stage, fits[first:])
                contents = [_contents(prepared.splits, split, index) for index in indices]
                key = digest(title, contents, settings, start and start.key, [each.key for each in follows])
                folder = run.stage(number, branch if title == "final" else f"{branch}.{title}").absolute()
                clips, leaders = sum(c in indices[0].paths for c in split.train), tuple(f.folder for f in follows)
                fits.append(
                    Fit(branch, number, title, stage, data, split, clips, experiment.seed, folder, key, start, leaders)
                )
    return fits


def _rounds(data: ActionData, fold: Fold) -> Iterator[tuple[str, Fold]]:
    """The final fit comes last, and scores the test clips. A user's own validation clips are never trained on."""
    rounds = [fold] if fold.val else data.prepared.splits.validation_rounds(fold, data.val_parts)[: data.val_rounds]
    final = rounds.pop(0) if rounds and (fold.val or not data.refit) else fold
    yield from ((f"round{number + 1}", replace(each, test=())) for number, each in enumerate(rounds))
    yield "final", final


def _followed(stage: StageConfig, rounds: list[Fit]) -> list[Fit]:
    """The validation fits from which a fit with no validation clips takes its length."""
    if monitored(stage.settings.get("lr_scheduler")) == "val":
        cause = f"{stage.key}: its lr_scheduler monitors validation clips, and the final fit has none"
        raise ActrecError(f"{cause}. Give --data.refit=false, or monitor train/loss.")
    if (watched := "val" in map(monitored, stage.specs("callbacks"))) and not rounds:
        cause = f"{stage.key}: a callback monitors validation clips, and none are held out"
        raise ActrecError(f"{cause}. Give --data.val_rounds=1, or monitor train/loss.")
    return rounds if watched else []


def _contents(splits: Splits, split: Fold, index: FeatureIndex) -> str:
    """The test clips' labels take no part, as a fit never reads them."""
    parts = [[(clip, index.paths.get(clip, "")[-36:]) for clip in ids] for ids in (split.train, split.val, split.test)]
    rows = splits.rows([*split.train, *split.val])
    return digest(parts, [each.tolist() for each in (*splits.targets[rows].nonzero(), splits.groups[rows])])
