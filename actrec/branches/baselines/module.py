"""The attention branch's baselines (paper A §4.2). With its backbone, size, grid and frames, they share its cubes."""

from dataclasses import dataclass

from actrec.branches.attention.module import CubeLSTMBranch, CubeNetBranch
from actrec.branches.baselines.network import AveragePooled, CubeRegression, MaxPooled


@dataclass(kw_only=True, eq=False)
class SoftmaxRegression(CubeNetBranch):
    """Softmax regression on the whole cube, at each step."""

    network = CubeRegression


@dataclass(kw_only=True, eq=False)
class AverageLSTM(CubeLSTMBranch):
    """The attention branch's LSTM, on the mean of each frame's slices."""

    network = AveragePooled


@dataclass(kw_only=True, eq=False)
class MaxLSTM(CubeLSTMBranch):
    """The attention branch's LSTM, on the maximum of each frame's slices."""

    network = MaxPooled
