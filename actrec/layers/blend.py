"""The weighted mean of the branches' calibrated logits."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.layers.base import Net


@dataclass(kw_only=True, eq=False)
class Blend(Net):
    """With every parameter at zero it is the plain mean of the branches that answered."""

    branches: tuple[str, ...]

    def __post_init__(self) -> None:
        self.log_temperature = nn.Parameter(torch.zeros(len(self.branches)))
        self.log_weight = nn.Parameter(torch.zeros(len(self.branches)))
        self.log_sharpness = nn.Parameter(torch.zeros(()))

    @property
    def shares(self) -> Tensor:
        """Each branch's share of the factors on the logits."""
        return (self.log_weight - self.log_temperature).detach().softmax(0)

    def calibrated(self, logits: Tensor) -> Tensor:
        """Each branch's own (clips, branches, classes) logits over its temperature."""
        return logits.nan_to_num(0) / self.log_temperature.exp()[:, None]

    def forward(self, logits: Tensor, answered: Tensor) -> Tensor:
        """A clip that no branch answered gets a row of NaN."""
        weights = (self.log_weight.exp() * answered)[..., None]
        return self.log_sharpness.exp() * (weights * self.calibrated(logits)).sum(1) / weights.sum(1)
