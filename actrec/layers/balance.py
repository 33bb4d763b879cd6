"""Giving a rare class as fair a chance as a common one."""

import torch
from torch import Tensor


def rarity(targets: Tensor) -> Tensor:
    """How many times smaller each of the (clips, classes) is than the class of the median label, and at least 1.

    Against the largest class, one large class would make all others rare. A class with no clip has 1.
    """
    counts = targets.sum(0)
    sizes = counts.sort().values
    usual = sizes[(2 * sizes.cumsum(0) < sizes.sum()).sum()]
    return torch.where(counts > 0, usual / counts, 1).clamp(min=1)


def class_weights(targets: Tensor) -> Tensor:
    """The (classes,) weights with which a rare class counts as much as a usual one. Their mean over the labels is 1."""
    weights = rarity(targets)
    return weights * targets.sum().clamp(min=1) / (targets @ weights).sum().clamp(min=1)


def score_gains(targets: Tensor) -> Tensor:
    """The (classes,) factors for a linear model's scores from 0 to 1.

    With more features than clips, it fits its training clips whatever they weigh, and yet gives new clips of a rare
    class low scores. Unlike an offset, a factor leaves a score of 0 alone, so a class of one clip cannot win them all.
    """
    return rarity(targets).sqrt()
