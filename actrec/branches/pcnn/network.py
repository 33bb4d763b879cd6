"""Max-min pooled part features, and linear SVMs on the regions that are chosen (paper B §3.2 and §5)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.branches.pcnn.gate import Gate
from actrec.layers.base import Net
from actrec.layers.svm import LOGITS_PER_MARGIN, LinearSVM


@dataclass(kw_only=True, eq=False)
class PartNet(Net):
    parts: int
    streams: int
    features: int
    gap: int  # steps between the frames that are subtracted

    def __post_init__(self) -> None:
        self.norm: Tensor = nn.Buffer(torch.ones(self.parts, self.streams, 2, 1))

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
        return (pooled / self.norm * weight[:, None, None, None]).flatten(1)


@dataclass(kw_only=True, eq=False)
class PartSVM(PartNet):
    """Reads the same regions of every clip."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.chosen: Tensor = nn.Buffer(torch.ones(self.parts, dtype=torch.bool))
        self.svm = LinearSVM(self.parts * self.streams * 4 * self.features, self.classes)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        return LOGITS_PER_MARGIN * self.svm(self.descriptor(self.pool(frames), self.chosen))


@dataclass(kw_only=True, eq=False)
class GatedParts(PartNet):
    """Each region has its own SVM, and a gate says which of them answers for a clip."""

    together: bool  # all the regions at once are one more candidate

    def __post_init__(self) -> None:
        super().__post_init__()
        self.spans = [(0, self.parts)] * self.together + [(part, part + 1) for part in range(self.parts)]
        members = [[first <= part < end for part in range(self.parts)] for first, end in self.spans]
        self.members: Tensor = nn.Buffer(torch.tensor(members), persistent=False)
        size = self.streams * 4 * self.features
        self.experts = nn.ModuleList(LinearSVM((end - first) * size, self.classes) for first, end in self.spans)
        self.gate = Gate(len(self.spans), self.classes)

    def candidate(self, pooled: Tensor, index: int) -> Tensor:
        """The descriptor of one candidate, without the other parts' zeros."""
        first, end = self.spans[index]
        scale = self.norm[first:end] * (2 * self.streams * (end - first)) ** 0.5
        return (pooled[:, first:end] / scale).flatten(1)

    def seen(self, pooled: Tensor) -> Tensor:
        """The (views, candidates) that were in sight in any frame."""
        parts = pooled.flatten(2).abs().amax(-1)
        return (parts[:, None] * self.members).amax(-1) > 0

    def regions(self, frames: Tensor) -> Tensor:
        """The (views, parts) that decide each view's class."""
        return self.members[self._answers(frames)[1]]

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        logits, choice = self._answers(frames)
        return logits.gather(1, choice[:, None, None].expand(-1, 1, self.classes))[:, 0]

    def _answers(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Every candidate's (views, candidates, classes) logits, and the (views,) that the gate chooses."""
        pooled = self.pool(frames)
        margins = [expert(self.candidate(pooled, index)) for index, expert in enumerate(self.experts)]
        logits = LOGITS_PER_MARGIN * torch.stack(margins, 1)
        return logits, self.gate(logits, self.seen(pooled)).argmax(-1)
