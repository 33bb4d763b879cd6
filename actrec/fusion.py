"""Fusion of the frozen branches' logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from actrec.branches.base import BaseBranch
from actrec.errors import ActrecError
from actrec.layers.balance import class_weights
from actrec.layers.blend import Blend
from actrec.metrics import cross_entropy, make_metric, metric_name, update_metric
from actrec.records import Labels
from actrec.runs import Run
from actrec.scores import Scores
from actrec.storage.files import read_json
from actrec.training.data import ActionData
from actrec.training.module import BaseModule


class ScoreBatch(NamedTuple):
    logits: dict[str, Tensor]  # (clips, classes) by branch; a row of NaN is an abstention
    targets: Tensor  # (clips, classes)


class BranchScores(LightningDataModule):
    """Frozen branches' scores on one fold, joined by clip id. Fusion learns from those of the validation clips."""

    def __init__(
        self, val: Mapping[str, Scores], test: Mapping[str, Scores], labels: Labels, truth: Mapping[str, Sequence[str]]
    ) -> None:
        super().__init__()
        self.scores, self.labels, self.truth = {"val": val, "test": test}, labels, truth

    @classmethod
    def from_run(cls, folder: Path | str, fold: int = 0) -> Self:
        """The scores that an experiment saved."""
        run = Run(Path(folder).expanduser())
        val, test = ({name: run.scores(fold, name, s) for name in run.manifest["branches"]} for s in ("val", "test"))
        return cls(val, test, run.labels, {clip["id"]: clip["labels"] for clip in read_json(run.clips_file)["clips"]})

    @classmethod
    def from_branches(cls, branches: Mapping[str, BaseBranch], data: ActionData) -> Self:
        """Score branches that were fitted to this data module."""
        val, test = {}, {}
        for name, branch in branches.items():
            data.serve(branch.spec.extractor or branch.extractor())
            val[name], test[name] = (branch.score(data.in_order(each)) for each in (data.val_set, data.test_set))
        return cls(val, test, data.spec.labels, {each.id: each.labels for each in data.prepared.catalog.recordings})

    def ids(self, split: str) -> tuple[str, ...]:
        return tuple(sorted({clip for each in self.scores[split].values() for clip in each.ids}))

    def batch(self, split: str) -> ScoreBatch:
        ids = self.ids(split)
        logits = {name: torch.from_numpy(each.select(ids).logits) for name, each in self.scores[split].items()}
        return ScoreBatch(logits, torch.from_numpy(np.array(self.labels.encode([self.truth[clip] for clip in ids]))))

    def train_dataloader(self) -> DataLoader:
        return DataLoader([self.batch("val")], batch_size=None)  # type: ignore[arg-type]

    def test_dataloader(self) -> DataLoader:
        return DataLoader([self.batch("test")], batch_size=None)  # type: ignore[arg-type]

    predict_dataloader = test_dataloader


@dataclass(kw_only=True, eq=False)
class Fusion(BaseModule):
    """A weighted mean of logits, learnt on validation clips that the branches were not trained on.

    Args:
        learn: Learn a temperature and a weight for each branch. False: the plain mean.
        spread: The standard deviation of the prior.
        branches: The branches to fuse. None: all of them.
        balance: Let a rare class count as much as a usual one.
    """

    learn: bool = True
    spread: float = 0.5
    branches: list[str] | None = None
    balance: bool = True

    def build(self, blend: Blend, labels: Sequence[str]) -> None:  # type: ignore[override]
        super().build(blend, labels)
        self.blend, self.labels = blend, Labels(tuple(labels), blend.multilabel)
        self.metric = make_metric(self.labels)

    def setup(self, stage: str) -> None:
        if not self.parts:
            if not isinstance(data := self.trainer.datamodule, BranchScores):  # type: ignore[attr-defined]
                raise ActrecError("Fusion reads the branches' scores. Give it an actrec.BranchScores as its data.")
            names, labels = tuple(n for n in data.scores["val"] if n in (self.branches or [n])), data.labels
            self.build(Blend(classes=len(labels.names), multilabel=labels.multilabel, branches=names), labels.names)

    def forward(self, logits: Tensor) -> Tensor:
        """(clips, branches, classes) to (clips, classes)."""
        return self.blend(logits, ~logits.isnan().any(-1))

    def _stacked(self, batch: ScoreBatch) -> Tensor:
        return torch.stack([batch.logits[name] for name in self.blend.branches], 1)

    def training_step(self, batch: ScoreBatch) -> Tensor:
        """One batch holds every clip, and L-BFGS converges within the step."""
        self.trainer.should_stop = True
        logits, targets = self._stacked(batch), batch.targets
        answered = ~logits.isnan().any(-1)
        logits, targets, answered = (each[answered.any(1) & self.learn] for each in (logits, targets, answered))
        weights = class_weights(targets) if self.balance else None
        loss = partial(cross_entropy, targets=targets, multilabel=self.blend.multilabel, weights=weights)
        prior = torch.stack([value.square().sum() for value in self.parameters()]).sum() / (2 * self.spread**2)
        if not len(logits):
            return prior
        fused, alone = loss(self.blend(logits, answered)), loss(self.blend.calibrated(logits)) * answered
        return (fused.sum() + alone.sum() + prior) / len(logits)

    def test_step(self, batch: ScoreBatch) -> None:
        update_metric(self.metric, self.predict_step(batch), batch.targets)
        self.log(f"test/{metric_name(self.labels)}", self.metric, batch_size=len(batch.targets))

    def predict_step(self, batch: ScoreBatch) -> Tensor:
        return self(self._stacked(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.LBFGS(self.parameters(), max_iter=100, line_search_fn="strong_wolfe")
