"""Feature scaling that travels with the weights."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """Centres each channel on its training mean, and gives the channels unit variance on average."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean: Tensor = nn.Buffer(torch.zeros(channels))
        self.scale: Tensor = nn.Buffer(torch.ones(channels))

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Learn from (..., channels) tensors. Rows of zeros are padding or unseen parts, and are ignored."""
        count, total, squares = 0, torch.zeros_like(self.mean), torch.zeros_like(self.mean)
        for batch in batches:
            rows = batch[batch.any(-1)].float()
            count, total, squares = count + len(rows), total + rows.sum(0), squares + rows.square().sum(0)
        self.mean = total / max(count, 1)
        variance = (squares / max(count, 1) - self.mean.square()).clamp(min=0)
        # Half of each variance is the channels' mean, so that a nearly dead channel is not blown up.
        self.scale = ((variance + variance.mean()) / 2 + 1e-12).rsqrt()

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale
