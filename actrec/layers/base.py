"""What every network has in common."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from actrec.storage.specs import Part


@dataclass(kw_only=True, eq=False)
class Net(nn.Module, Part):
    """Its fields and its state dict rebuild it. A subclass makes its layers in `__post_init__`.

    `forward(inputs, mask)` takes (views, steps, ...) features and a (views, steps) mask of the
    steps that are not padding, and gives (views, classes) logits.
    """

    classes: int
    multilabel: bool = False

    def __new__(cls, *_: object, **__: object) -> Self:
        """A field may be a module, which torch takes only after `Module.__init__`."""
        nn.Module.__init__(net := super().__new__(cls))
        return net

    def __post_init__(self) -> None:
        """Make the layers."""

    def average(self, logits: Tensor, mask: Tensor) -> Tensor:
        """The logits of the mean probability: (batch, items, classes) to (batch, classes)."""
        if self.multilabel:
            yes, no = nn.functional.logsigmoid(logits), nn.functional.logsigmoid(-logits)
            return _log_mean(yes, mask) - _log_mean(no, mask)
        return _log_mean(logits.log_softmax(-1), mask)


@dataclass(kw_only=True, eq=False)
class Mixture(Net):
    """A fixed mix of two models' logits, which is what a network with a linear model was in a run of format 1."""

    network: Net
    linear: Net

    def __post_init__(self) -> None:
        self.share: Tensor = nn.Buffer(torch.tensor(0.0))

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return self.network(inputs, mask).lerp(self.linear(inputs, mask), self.share)


def _log_mean(logs: Tensor, mask: Tensor) -> Tensor:
    total = torch.logsumexp(logs.masked_fill(~mask[..., None], -math.inf), 1)
    return total - mask.sum(1, keepdim=True).log()
