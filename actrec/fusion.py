"""Fusion of the frozen branches' logits."""

from dataclasses import dataclass
from functools import partial

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from actrec.metrics import cross_entropy
from actrec.layers.balance import class_weights
from actrec.layers.blend import Blend
from actrec.records import Labels


@dataclass(kw_only=True, eq=False)
class Fusion(LightningModule):
    """A weighted mean of logits, learnt on validation clips that the branches were not trained on.

    A Gaussian prior holds each log weight and log temperature near zero. Its pull is fixed while the
    evidence grows with the clips, so with few clips the result stays close to the plain mean.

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

    def __post_init__(self) -> None:
        super().__init__()

    def build(self, branches: tuple[str, ...], labels: Labels) -> None:
        self.blend = Blend(classes=len(labels.names), multilabel=labels.multilabel, branches=branches)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """One batch holds every clip: (clips, branches, classes) logits and (clips, classes) targets."""
        logits, targets = batch
        answered = ~logits.isnan().any(-1)
        weights = class_weights(targets) if self.balance else None
        loss = partial(cross_entropy, targets=targets, multilabel=self.blend.multilabel, weights=weights)
        fused, alone = loss(self.blend(logits, answered)), loss(self.blend.calibrated(logits)) * answered
        prior = torch.stack([value.square().sum() for value in self.parameters()]).sum() / (2 * self.spread**2)
        return (fused.sum() + alone.sum() + prior) / len(logits)

    def predict_step(self, logits: Tensor) -> Tensor:
        return self.blend(logits, ~logits.isnan().any(-1))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.LBFGS(self.parameters(), max_iter=100, line_search_fn="strong_wolfe")
