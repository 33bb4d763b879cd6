"""The pose branch's network: alignment, expansion and a stacked LSTM."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.layers.skeleton.lstm import SkeletonLSTM, last_step
from actrec.pose.geometry import best_rotation, mean_shape


@dataclass(kw_only=True, eq=False)
class PoseLSTM(SkeletonLSTM):
    """x̃ = tanh(W x + b) (equation 15), hᴸ = LSTM(x̃) (16), and the logits are W hₙᴸ + b (17)."""

    align: bool
    tanh_logits: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reference: Tensor = nn.Buffer(torch.zeros(len(self.body.main), self.shape[-1] - 2))
        self.make_layers()
        # Only the last step is read, so the cells start out slow to overwrite and slow to forget.
        for layer in range(self.layers):
            input_gate, forget_gate, *_ = getattr(self.lstm, f"bias_hh_l{layer}").detach().chunk(4)
            input_gate -= 1
            forget_gate += 2

    def _first_poses(self, points: Tensor) -> Tensor:
        return points[:, 0, 0].index_select(1, self.body.main)

    def calibrate(self, inputs: Tensor, targets: Tensor, groups: Tensor) -> None:
        super().calibrate(inputs, targets, groups)
        self.reference.copy_(mean_shape(self._first_poses(self.body(inputs[:, :1]).points)))

    def coordinates(self, points: Tensor) -> Tensor:
        """Centre each pose, and turn them all as the first one turns onto the reference (equation 13)."""
        points = points - points[:, :, :1].mean(3, keepdim=True)
        if not self.align:
            return points
        rotation = best_rotation(self.reference, self._first_poses(points))
        return (points.flatten(1, 3) @ rotation.mT).reshape_as(points)

    def logits(self, features: Tensor, mask: Tensor) -> Tensor:
        logits = self.head(self.drop(last_step(self.states(features), mask)))
        return logits.tanh() if self.tanh_logits else logits
