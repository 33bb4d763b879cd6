"""A linear SVM on the mean and the spread of a clip's feature cubes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.layers.base import Net
from actrec.layers.svm import LOGITS_PER_MARGIN, LinearSVM


@dataclass(kw_only=True, eq=False)
class ProbeNet(Net):
    """Reads two views: the whole frame's summary, and the slices of the person that follow it.

    Each gives its mean and its spread over time, centred on the training clips and scaled to unit length.
    """

    summary: int  # the slice that sums up the frame
    slices: int
    features: int

    def __post_init__(self) -> None:
        self.sizes = [size for size in (self.features, (self.slices - self.summary - 1) * self.features) if size]
        self.centre: Tensor = nn.Buffer(torch.zeros(2, sum(self.sizes)))
        self.chosen: Tensor = nn.Buffer(torch.ones(len(self.sizes), dtype=torch.bool))
        self.svm = LinearSVM(2 * sum(self.sizes), self.classes)

    def pool(self, cubes: Tensor) -> Tensor:
        """(views, steps, slices, D) to (views, 2, features), over the steps at which each slice is present."""
        slices = cubes[:, :, self.summary :]
        present = slices.amax(-1, keepdim=True) != 0
        count = present.sum(1).clamp(min=1)
        mean = slices.sum(1) / count
        spread = (((slices - mean[:, None]) * present).square().sum(1) / count).sqrt()
        return torch.stack([mean, spread], 1).flatten(2)

    def fit_centre(self, pooled: Tensor) -> None:
        self.centre = pooled.sum(0) / (pooled[:, :1] != 0).sum(0).clamp(min=1)

    def descriptor(self, pooled: Tensor, chosen: Tensor) -> Tensor:
        views = ((pooled - self.centre) * (pooled[:, :1] != 0)).split(self.sizes, -1)
        unit = [nn.functional.normalize(view, dim=-1) * chosen[index] for index, view in enumerate(views)]
        return torch.cat(unit, -1).flatten(1) / (2 * chosen.sum()) ** 0.5

    def forward(self, cubes: Tensor, mask: Tensor) -> Tensor:
        return LOGITS_PER_MARGIN * self.svm(self.descriptor(self.pool(cubes), self.chosen))
