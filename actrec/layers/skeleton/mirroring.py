"""Deciding, on held-out training clips, which classes must keep left and right apart."""

import torch
from torch import Tensor

from actrec.partition import partition

_PARTS = 10  # that the training groups are dealt into, each held out in turn
# The shares of two classes that are taken for each other, added up. For mirror images it is about 1, as by chance.
_CONFUSED, _NEAR_CHANCE = 0.5, 0.8
_ALIKE = 0.05  # of the squared error: within this, validation cannot tell two models apart


def held_out_parts(groups: Tensor, targets: Tensor) -> Tensor:
    """A part for each clip. Groups stay whole."""
    return torch.from_numpy(partition(groups.cpu().numpy(), targets.cpu().numpy(), _PARTS)).to(targets.device)


def sided_classes(merged: Tensor, apart: Tensor, targets: Tensor, parts: Tensor) -> Tensor:
    """The (classes,) whose clips must not be mirrored.

    `merged` and `apart` are held-out (clips, classes) scores from 0 to 1, of a model that merges the sides and of one
    that does not. Two classes that the first confuses keep their sides if the second does better on them. Where
    validation cannot tell, they keep them too: if the first is near chance and the second no worse, or if a class
    lies in one part only.
    """
    only = targets[:, :, None] * (1 - targets[:, None])  # (clips, a, b): the clip shows a and not b
    taken_for = (only * (merged[:, None] >= merged[:, :, None])).sum(0) / only.sum(0).clamp(min=1)
    confusion = taken_for + taken_for.T
    errors = torch.stack([(scores.clamp(0, 1) - targets).square().sum(0) for scores in (merged, apart)])
    if_merged, if_apart = errors[:, :, None] + errors[:, None]  # of each pair of classes
    allowed = torch.where(confusion >= _NEAR_CHANCE, 1 + _ALIKE, 1 - _ALIKE)
    pairs = (confusion >= _CONFUSED) & (if_apart <= allowed * if_merged)
    spread = (torch.nn.functional.one_hot(parts).T.float() @ targets > 0).sum(0)
    return pairs.any(1) | (spread == 1)
