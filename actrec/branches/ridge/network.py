"""Ridge regression on statistics of a whole clip's joints."""

from dataclasses import dataclass

import torch
from torch import Tensor

from actrec.layers.ridge import LOGITS_PER_SCORE
from actrec.layers.skeleton.network import SkeletonNet


@dataclass(kw_only=True, eq=False)
class RidgeNet(SkeletonNet):
    """A class that is `sided` takes a second ridge, which also reads how the clip and its mirror image differ."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ridge, self.sided_ridge = self.make_ridges()

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        both = self.statistics(inputs)
        scores = torch.where(self.sided, self.sided_ridge(both), self.ridge(both.chunk(2, 1)[0]))
        return LOGITS_PER_SCORE * (scores - 0.5)
