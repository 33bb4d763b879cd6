"""Deciding, on held-out training clips, which classes must keep left and right apart."""

import torch
from torch import Tensor

from actrec.partition import partition

_PARTS = 10  # that the training groups are dealt into, each held out in turn
_CONFUSED = 0.5  # the shares of two classes that are taken for each other, added up: 1 for mirror images
_WORSE = 1.05  # times the squared error; within this, validation cannot tell two models apart


def held_out_parts(groups: Tensor, targets: Tensor) -> Tensor:
    """A part for each clip. Groups stay whole."""
    return torch.from_numpy(partition(groups.cpu().numpy(), targets.cpu().numpy(), _PARTS)).to(targets.device)


def sided_classes(merged: Tensor, apart: Tensor, targets: Tensor, parts: Tensor) -> Tensor:
    """The (classes,) whose clips must not be mirrored.

    `merged` and `apart` are held-out (clips, classes) scores from 0 to 1, of a model that merges the sides and of one
    that does not. Two classes that the first confuses keep their sides, unless the second does worse on them. So
    does a class that lies in one part only, as it cannot be validated.
    """
    only = targets[:, :, None] * (1 - targets[:, None])  # (clips, a, b): the clip shows a and not b
    taken_for = (only * (merged[:, None] >= merged[:, :, None])).sum(0) / only.sum(0).clamp(min=1)
    errors = [(scores.clamp(0, 1) - targets).square().sum(0) for scores in (merged, apart)]
    gain = _WORSE * errors[0] - errors[1]
    pairs = (taken_for + taken_for.T >= _CONFUSED) & (gain[:, None] + gain >= 0)
    spread = (torch.nn.functional.one_hot(parts).T.float() @ targets > 0).sum(0)
    return pairs.any(1) | (spread == 1)
