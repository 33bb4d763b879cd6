"""A linear model on a clip's feature cubes. It needs far fewer clips than the LSTM does."""

import torch
from torch import Tensor, nn

from actrec.layers.svm import LOGITS_PER_MARGIN, LinearSVM


class CubeProbe(nn.Module):
    """Reads two views: the whole frame's summary, and the slices of the person that follow it.

    Each gives its mean and its spread over time, centred on the training clips and scaled to unit length.
    """

    centre: Tensor
    chosen: Tensor

    def __init__(self, summary: int, slices: int, features: int, classes: int) -> None:
        super().__init__()
        self.summary = summary
        self.sizes = [size for size in (features, (slices - summary - 1) * features) if size]
        self.register_buffer("centre", torch.zeros(2, sum(self.sizes)))
        self.register_buffer("chosen", torch.ones(len(self.sizes), dtype=torch.bool))
        self.svm = LinearSVM(2 * sum(self.sizes), classes)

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

    def forward(self, cubes: Tensor) -> Tensor:
        return LOGITS_PER_MARGIN * self.svm(self.descriptor(self.pool(cubes), self.chosen))
