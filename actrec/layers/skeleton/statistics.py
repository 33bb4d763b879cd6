"""Statistics of a whole clip's joints, for a linear model."""

import torch
from einops import rearrange
from torch import Tensor

from actrec.layers.skeleton.body import Body, Poses, change, mix, norm

_COARSE = 10  # parts of a clip whose means give the extremes, so that one bad frame does not


def measure(body: Body, poses: Poses) -> list[Tensor]:
    """Give each kind of measurement, as (channels, joints or pairs, clips, steps)."""
    motion = body.kinematics(poses)
    between = mix(body.pairs, motion.places)
    return [
        torch.cat([motion.centre, norm(change(motion.centre))]),
        *body.sort_joints(motion.posture()).split(1),
        motion.speeds,
        torch.cat([motion.velocities[1:2], norm(motion.velocities).sqrt()]),
        between / norm(between),
        *body.relations(motion),
        body.sort_joints(motion.places[1:2] + motion.centre[1:2]),
        body.details(poses),
        motion.partner,
    ]


def summarise(kinds: list[Tensor]) -> Tensor:
    """Give (clips, features): each series' mean in each third, its extremes and its slope's, and how it varies."""
    series = torch.cat([kind.flatten(0, 1) for kind in kinds])
    series = rearrange(series, "measurement clip step -> step clip measurement").contiguous()
    thirds, coarse = _part_means(series, 3), _part_means(series, _COARSE)
    slope = coarse[1:] - coarse[:-1]
    spread = (series - series.mean(0)).square().mean(0).sqrt()
    unrest = [(values.abs().mean(0) + 0.002).log() for values in (series[1:] - series[:-1], slope)]
    extremes = [coarse.amin(0), coarse.amax(0), slope.amin(0), slope.amax(0)]
    return torch.cat([*thirds.unbind(), *extremes, (spread + 0.01).log(), *unrest], 1)


def importance(kinds: list[Tensor]) -> Tensor:
    """Weigh the features of `summarise` so that a kind's variance goes as the root of its size.

    Otherwise the many pairs of joints would drown the few measurements of the hips' path.
    """
    sizes = torch.tensor([len(kind.flatten(0, 1)) for kind in kinds])
    weights = (sizes**-0.25).repeat_interleave(sizes)
    return weights.repeat(summarise(kinds).shape[1] // len(weights))


def _part_means(series: Tensor, count: int) -> Tensor:
    """Average `count` equal parts of the first axis; a step on a border is shared."""
    steps = len(series)
    pieces = torch.eye(steps, device=series.device)[..., None].expand(-1, -1, count)
    means = pieces.reshape(steps, count, steps).mean(-1).T
    return (means @ series.flatten(1)).unflatten(1, series.shape[1:])
