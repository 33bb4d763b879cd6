"""The deep-temporal branch's network: an LSTM that classifies at every step, and an SVM on its states."""

from dataclasses import dataclass

import torch
from torch import Tensor

from actrec.layers.skeleton.lstm import SkeletonLSTM, last_step
from actrec.layers.svm import LinearSVM
from actrec.pose.geometry import hip_axes, length

_LOGITS_PER_MARGIN = 3.0


@dataclass(kw_only=True, eq=False)
class TemporalLSTM(SkeletonLSTM):
    """Without an SVM, the last step's logits are the clip's."""

    svm_c: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.make_layers()
        if self.svm_c is not None:
            self.svm = LinearSVM(self.steps * self.hidden, self.classes)

    def coordinates(self, points: Tensor) -> Tensor:
        """Put the origin at the hips, X from the right hip to the left, and Y up the spine, its length 1."""
        centre, _, above, left, right = (self.body.landmarks @ points[:, :, 0]).unbind(2)
        spine = above - centre if self.body.anatomy.spine else torch.zeros_like(centre)
        size = length(spine).mean(1)  # over the clip, as one frame's spine can point at the camera
        size = torch.where(size > 0.01, size, 1)
        turned = (points.flatten(2, 3) - centre[:, :, None]) @ hip_axes(left - right, spine).mT
        return (turned / size[:, None, None, None]).reshape_as(points)

    def step_logits(self, features: Tensor) -> Tensor:
        """(clips, steps, classes)."""
        return self.head(self.drop(self.states(features)))

    def svm_inputs(self, features: Tensor, mask: Tensor) -> Tensor:
        """Every step's state, side by side."""
        return (self.states(features) * mask[..., None]).flatten(1) / (self.steps * self.hidden) ** 0.5

    def logits(self, features: Tensor, mask: Tensor) -> Tensor:
        if self.svm_c is None:
            return self.head(last_step(self.states(features), mask))
        return _LOGITS_PER_MARGIN * self.svm(self.svm_inputs(features, mask))
