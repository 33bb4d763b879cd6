"""Fitting a fusion to one fold's saved scores."""

from collections.abc import Sequence

import torch
from torch.utils.data import DataLoader

from actrec.layers.saving import save_net
from actrec.runs import Run
from actrec.scores import Scores
from actrec.experiment.fit import Fit
from actrec.training.splits import Splits
from actrec.experiment.stage import StageConfig


def collect_validation(run: Run, fits: Sequence[Fit]) -> None:
    """Put each branch's validation scores, from all its rounds, beside its test scores."""
    for final in (fit for fit in fits if fit.title == "final"):
        rounds = [fit for fit in fits if (fit.fold, fit.branch) == (final.fold, final.branch)]
        scores = Scores.join([Scores.load(fit.folder / "held_out.npz") for fit in rounds])
        scores.select(sorted(set(scores.ids))).save(run.stage(final.fold, final.branch) / "val.npz")


def fuse(run: Run, fold: int, name: str, stage: StageConfig, branches: Sequence[str], splits: Splits) -> None:
    fusion, trainer = stage.build(accelerator="cpu", max_epochs=1, logger=False)
    fused = tuple(branch for branch in branches if branch in (fusion.branches or branches))
    fusion.build(fused, splits.labels)

    stacked = {split: run.stacked(fold, fused, split) for split in ("val", "test")}
    ids, logits = stacked["val"]
    if ids and fusion.learn:
        batch = torch.from_numpy(logits), torch.from_numpy(splits.targets[splits.rows(ids)])
        trainer.fit(fusion, DataLoader([batch], batch_size=None))  # type: ignore[arg-type]
    for split, (ids, logits) in stacked.items():
        with torch.no_grad():
            scores = Scores(ids, splits.labels.names, fusion.predict_step(torch.from_numpy(logits)).numpy())
        scores.save(run.stage(fold, name) / f"{split}.npz")
    save_net(run.stage(fold, name), fusion.blend)
