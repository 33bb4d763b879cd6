"""What paper A §4.2 compares attention with: the same cubes, read without choosing where to look."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.branches.attention.network import CubeLSTM, CubeNet


@dataclass(kw_only=True, eq=False)
class CubeRegression(CubeNet):
    """One linear layer on each frame's whole cube."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.linear = nn.Linear((self.cells_read or self.slices) * self.features, self.classes)

    def step_logits(self, cubes: Tensor) -> Tensor:
        cubes, present = self.read(cubes)
        return self.linear((self.standardise(cubes) * present[..., None]).flatten(2))


@dataclass(kw_only=True, eq=False)
class AveragePooled(CubeLSTM):
    """Equation 9 with equal weights, and all else as in `AttentionLSTM`."""

    def pool(self, cubes: Tensor, present: Tensor) -> Tensor:
        """(..., slices, D) to (..., D)."""
        return cubes.sum(-2) / present.sum(-1, keepdim=True).clamp(min=1)

    def step_logits(self, cubes: Tensor) -> Tensor:
        pooled = self.pool(*self.read(cubes))
        state = self.first_state(pooled.mean(1))
        return self.head(torch.stack([self.step(vector, state) for vector in pooled.unbind(1)], 1))


@dataclass(kw_only=True, eq=False)
class MaxPooled(AveragePooled):
    """Each channel's maximum over the slices."""

    def pool(self, cubes: Tensor, present: Tensor) -> Tensor:
        return cubes.masked_fill(~present[..., None], -torch.inf).amax(-2).nan_to_num(neginf=0)

    def inputs(self, cubes: Tensor) -> Tensor:
        """Maxima lie far above the slices' mean, so they are standardised by their own."""
        return self.pool(*self.read(cubes))
