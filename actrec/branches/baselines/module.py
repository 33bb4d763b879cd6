"""The attention branch's baselines (paper A §4.2). With its backbone, size, grid and frames, they share its cubes."""

from dataclasses import dataclass
from typing import Any

from actrec.branches.attention.module import CubeBranch, CubeLSTMBranch
from actrec.branches.baselines.network import AveragePooled, CubeRegression, MaxPooled


@dataclass(kw_only=True, eq=False)
class SoftmaxRegression(CubeBranch):
    """Softmax regression on the whole cube, at each step."""

    def make_net(self, shared: dict[str, Any]) -> CubeRegression:
        return CubeRegression(**shared)


@dataclass(kw_only=True, eq=False)
class AverageLSTM(CubeLSTMBranch):
    """The attention branch's LSTM, on the mean of each frame's slices."""

    def make_net(self, shared: dict[str, Any]) -> AveragePooled:
        return AveragePooled(**shared)


@dataclass(kw_only=True, eq=False)
class MaxLSTM(CubeLSTMBranch):
    """The attention branch's LSTM, on the maximum of each frame's slices."""

    def make_net(self, shared: dict[str, Any]) -> MaxPooled:
        return MaxPooled(**shared)
