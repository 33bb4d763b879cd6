"""What every network has in common."""

import math
from dataclasses import dataclass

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

    def __post_init__(self) -> None:
        super().__init__()

    def average(self, logits: Tensor, mask: Tensor) -> Tensor:
        """The logits of the mean probability: (batch, items, classes) to (batch, classes)."""
        if self.multilabel:
            yes, no = nn.functional.logsigmoid(logits), nn.functional.logsigmoid(-logits)
            return _log_mean(yes, mask) - _log_mean(no, mask)
        return _log_mean(logits.log_softmax(-1), mask)


def _log_mean(logs: Tensor, mask: Tensor) -> Tensor:
    total = torch.logsumexp(logs.masked_fill(~mask[..., None], -math.inf), 1)
    return total - mask.sum(1, keepdim=True).log()
