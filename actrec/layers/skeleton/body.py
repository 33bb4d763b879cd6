"""Measurements of a moving body, which the skeleton networks take as their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.layouts import Layout
from actrec.pose.anatomy import anatomy
from actrec.pose.geometry import axes

_STILL = 0.003  # limb lengths a frame: a sensor's own jitter
_SLOW = 0.1  # limb lengths a step: slower motion has no clear direction


class Poses(NamedTuple):
    """The channels of `actrec.Joints`, by name. A person who is absent is all zeros."""

    points: Tensor  # (clips, steps, people, joints, 2 or 3), in limb lengths
    confidence: Tensor  # (clips, steps, people, joints, 1)
    speed: Tensor  # (clips, steps, people, joints, 1)

    @classmethod
    def of(cls, features: Tensor) -> "Poses":
        return cls(*features.split([features.shape[-1] - 2, 1, 1], -1))

    def joints_first(self) -> list["Poses"]:
        """Each person's, as (channels, joints, clips, steps)."""
        fields = (rearrange(each, "n t p j c -> p c j n t").contiguous() for each in self)
        return [Poses(*person) for person in zip(*fields, strict=True)]


@dataclass(frozen=True)
class Kinematics:
    """Each is (channels, main joints or 1, clips, steps), since short last axes are slow to compute on."""

    centre: Tensor  # the hip centre's path
    trunk: Tensor  # the unit vector from there to the chest, or zeros
    places: Tensor  # about the hip centre
    bones: Tensor  # unit vectors
    velocities: Tensor  # between steps
    speeds: Tensor  # logarithms, between the source's own frames
    partner: Tensor  # the second person's places, distances from the first one's hips and speeds, or zeros

    def from_any_side(self) -> Tensor:
        """What stays the same when the camera circles the person: heights, reach and motion."""
        heights = [self.places[1:2], self.places[1:2] + self.centre[1:2], self.bones[1:2], self.velocities[1:2]]
        return torch.cat([*heights, norm(self.places[::2]), norm(self.velocities).sqrt(), self.speeds])

    def posture(self) -> Tensor:
        """How far each joint is ahead on the person's way, along the trunk, and above the lowest joint.

        None of them needs to know which way the person faces, which trackers often get wrong.
        """
        path = self.centre[::2]
        way = heading(change(path) - change(path.flip(-1)).flip(-1))  # from the step before to the step after
        ahead = dot(self.places[::2], way)
        heights = self.places[1:2]
        return torch.cat([ahead, dot(self.places, self.trunk), heights - heights.amin(1, keepdim=True)])


def norm(vectors: Tensor) -> Tensor:
    """The lengths of vectors that lie along the first axis, which is kept."""
    return (vectors.square().sum(0, keepdim=True) + 1e-6).sqrt()


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(0, keepdim=True)


def heading(motion: Tensor) -> Tensor:
    """Unit vectors for fast motion, which shrink to zero at rest."""
    return motion / (norm(motion) + _SLOW)


def change(values: Tensor) -> Tensor:
    """The difference from the step before, along the last axis; 0 at the first step."""
    return values - torch.cat([values[..., :1], values[..., :-1]], -1)


def mix(matrix: Tensor, values: Tensor) -> Tensor:
    """Combine the joints of (channels, joints, clips, steps) by a (rows, joints) matrix."""
    return (matrix @ values.flatten(2)).unflatten(2, values.shape[2:])


def standardiser(kind: type[nn.BatchNorm1d], size: int) -> nn.Module:
    """Standardises a network's inputs, and clips them so that a lost joint does little harm."""
    return nn.Sequential(kind(size, eps=1e-4, affine=False), nn.Hardtanh(-3, 3))


class Body(nn.Module):
    """Turns the features of `actrec.Joints` upright, mirrors them and measures them. It has no parameters."""

    twins: Tensor
    signs: Tensor
    landmarks: Tensor
    main: Tensor
    bones: Tensor
    pairs: Tensor
    pair_ends: Tensor
    main_twins: Tensor
    pair_twins: Tensor
    minor: Tensor
    minor_bones: Tensor
    all_bones: Tensor
    from_bones: Tensor

    def __init__(self, layout: Layout, shape: tuple[int, ...]) -> None:
        super().__init__()
        body = self.anatomy = anatomy(layout)
        people, _, channels = shape
        self.upright: Tensor = nn.Buffer(torch.eye(channels - 2))  # turns the data's own axes so that Y points up
        self.people: Tensor = nn.Buffer(torch.ones(people))  # 1 for those that training saw: a passer-by has 0
        self.symmetric: Tensor = nn.Buffer(torch.tensor(False))  # whether a mirror image keeps its label, for any class
        each = np.eye(len(body.main), dtype=np.float32)
        first, second = np.triu_indices(len(each), 1)
        twins = np.array([body.main.index(body.mirror[joint]) for joint in body.main])
        pair_of = np.zeros(each.shape, int)
        pair_of[first, second] = pair_of[second, first] = range(len(first))
        minor = np.setdiff1d(range(len(layout)), body.main)
        constants = {
            "twins": body.mirror,
            "signs": [-1.0] + [1.0] * (channels - 3),
            "landmarks": body.mean(body.centre, body.top, body.spine, body.left[:1], body.right[:1]),
            "main": body.main,
            "bones": body.bones[list(body.main)],
            "pairs": each[first] - each[second],
            "pair_ends": np.stack([first, second]),
            "main_twins": twins,
            "pair_twins": pair_of[twins[first], twins[second]],
            "minor": minor,
            "minor_bones": body.bones[minor],
            "all_bones": body.bones,
            "from_bones": body.from_bones,
        }
        self._constants = tuple(constants)  # no buffers: averaging a model's weights would round the indices down
        vars(self).update({name: torch.as_tensor(value) for name, value in constants.items()})

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        vars(self).update({name: fn(getattr(self, name)) for name in self._constants})
        return super()._apply(fn, recurse)

    def calibrate(self, features: Tensor) -> None:
        poses = Poses.of(features)
        self.people.copy_((poses.confidence > 0).any((1, 3, 4)).float().mean(0) >= 0.02)
        if self.anatomy.top and len(self.upright) == 3:
            centre, top, *_ = (self.landmarks @ poses.points[:, :, 0].mean(1)).unbind(1)
            self.upright.copy_(axes(torch.zeros_like(top[0]), (top - centre).median(0).values))

    def forward(self, features: Tensor) -> Poses:
        """(clips, steps, people, joints, channels) to poses with Y upwards."""
        poses = Poses.of(features * self.people[:, None, None])
        return poses._replace(points=poses.points @ self.upright.T)

    def mirror(self, poses: Poses, chosen: Tensor) -> Poses:
        """Replace the `chosen` clips, (clips,) or (), by their mirror images."""
        image = Poses(*(each.index_select(-2, self.twins) for each in poses))
        pairs = zip(image._replace(points=image.points * self.signs), poses, strict=True)
        return Poses(*(torch.where(chosen.reshape(-1, 1, 1, 1, 1), *pair) for pair in pairs))

    def sort_joints(self, values: Tensor) -> Tensor:
        """Swap the values of twin joints so that the larger comes first, at each step.

        Trackers confuse left and right when a person turns, and this hides the confusion.
        """
        return self._sort(values, self.main_twins)

    def sort_pairs(self, values: Tensor) -> Tensor:
        return self._sort(values, self.pair_twins)

    def _sort(self, values: Tensor, twins: Tensor) -> Tensor:
        own = torch.arange(len(twins), device=twins.device)
        other = values.index_select(1, torch.where(self.symmetric, twins, own))
        return (values + other + (twins - own).sign()[:, None, None] * (values - other).abs()) / 2

    def kinematics(self, poses: Poses) -> Kinematics:
        first, *others = poses.joints_first()
        centre, main = mix(self.landmarks[:1], first.points), first.points.index_select(1, self.main)
        bones = mix(self.bones, first.points)
        partner = main[:0]
        if others:
            second = Poses(*(each.index_select(1, self.main) for each in others[0]))
            offsets = second.points - centre
            partner = torch.cat([offsets, norm(offsets), second.speed.sqrt()]) * (second.confidence > 0)
        speeds = (first.speed.index_select(1, self.main) + _STILL).log()
        trunk = mix(self.landmarks[1:2], first.points) - centre if self.anatomy.top else torch.zeros_like(centre)
        places = main - centre
        return Kinematics(centre, trunk / norm(trunk), places, bones / norm(bones), change(main), speeds, partner)

    def relations(self, motion: Kinematics) -> list[Tensor]:
        """For each pair of joints: its distance, its level distance, its slope, and whether the two move as one."""
        between = mix(self.pairs, motion.places)
        distances = norm(between)
        headings = heading(change(motion.places))
        together = dot(*(headings.index_select(1, end) for end in self.pair_ends))
        kinds = distances, norm(between[::2]), between[1:2].abs() / distances, together
        return [self.sort_pairs(kind) for kind in kinds]

    def details(self, poses: Poses) -> Tensor:
        """The bones and speeds of the first person's other joints, as (channels, joints, clips, steps)."""
        [first] = Poses(*(each[:, :, :1] for each in poses)).joints_first()
        bones = mix(self.minor_bones, first.points)
        return torch.cat([bones / norm(bones), (first.speed.index_select(1, self.minor) + _STILL).log()])
