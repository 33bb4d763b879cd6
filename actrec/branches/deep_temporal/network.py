"""The deep-temporal branch's network: an LSTM that classifies at every step, and an SVM on its states."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from actrec.layers.matrix import FeatureMatrix
from actrec.layers.skeleton.network import SHARPNESS, Clips
from actrec.layers.skeleton.lstm import SkeletonLSTM, last_step
from actrec.layers.svm import LinearSVM
from actrec.pose.geometry import hip_axes, length


@dataclass(kw_only=True, eq=False)
class TemporalLSTM(SkeletonLSTM):
    """Without an SVM, or until that is fitted, the last step's logits are the clip's."""

    svm_c: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.make_layers()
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

    def _joined(self, states: Tensor, mask: Tensor) -> Tensor:
        return (states * mask[..., None]).flatten(1) / (self.steps * self.hidden) ** 0.5

    def logits(self, features: Tensor, mask: Tensor) -> Tensor:
        states = self.states(features)
        logits = self.head(last_step(states, mask))
        if self.svm_c is None:
            return logits
        margins = self.svm(self._joined(states, mask))  # from −1 to 1
        return torch.where(self.svm.weight.abs().max() > 0, SHARPNESS / 2 * margins, logits)

    def fit_head(self, batches: Iterable[Clips]) -> None:
        super().fit_head(batches)
        if self.svm_c is not None:
            states, targets = FeatureMatrix(), []
            for inputs, mask, labels in batches:
                sides = self.sides(inputs)
                for side in sides.where(self.mirrorable(labels)[:, None, None, None, None], sides[0]):
                    states.append(self._joined(self.states(self.features(side)), mask))
                    targets.append(labels)
            self.svm.fit(states, torch.cat(targets), self.svm_c)
