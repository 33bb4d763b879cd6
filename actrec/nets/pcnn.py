"""Max-min pooled part features and a linear SVM (paper B §3.2)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from actrec.nets.base import Net
from actrec.nets.svm import LOGITS_PER_MARGIN, LinearSVM


@dataclass(kw_only=True, eq=False)
class PartSVM(Net):
    parts: int
    streams: int
    features: int
    gap: int  # steps between the frames that are subtracted

    def __post_init__(self) -> None:
        super().__post_init__()
        self.register_buffer("norm", torch.ones(self.parts, self.streams, 2, 1))
        self.register_buffer("chosen", torch.ones(self.parts, dtype=torch.bool))
        self.svm = LinearSVM(self.parts * self.streams * 4 * self.features, self.classes)

    def pool(self, frames: Tensor) -> Tensor:
        """(views, steps, parts, streams, D) to (views, parts, streams, 2, 2 D).

        The minimum and maximum over time, of the features and then of their differences.
        """
        gap = min(self.gap, frames.shape[1] - 1)
        changes = frames[:, gap:] - frames[:, : frames.shape[1] - gap]
        return torch.stack([torch.cat([x.amin(1), x.amax(1)], -1) for x in (frames, changes)], -2)

    def descriptor(self, pooled: Tensor, chosen: Tensor) -> Tensor:
        """The chosen parts over their mean training norms, and zero for the others: (views, features)."""
        weight = chosen / (2 * self.streams * chosen.sum()) ** 0.5
        return (pooled / self.get_buffer("norm") * weight[:, None, None, None]).flatten(1)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        return LOGITS_PER_MARGIN * self.svm(self.descriptor(self.pool(frames), self.get_buffer("chosen")))
