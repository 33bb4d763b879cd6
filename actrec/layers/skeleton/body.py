"""Measurements of a moving body, which the skeleton networks take as their inputs."""

from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.layouts import Layout
from actrec.pose.anatomy import anatomy
from actrec.pose.geometry import axes

_STILL = 0.003  # limb lengths a frame: a sensor's own jitter
_SLOW = 0.1  # limb lengths a step: slower motion has no clear direction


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
    """Works on (clips, steps, people, joints, channels), as `Joints` describes them."""

    upright: Tensor  # turns the data's own axes so that Y points up
    people: Tensor  # 1 for each person that training saw, so that a passer-by changes nothing
    symmetric: Tensor  # whether a mirror image keeps its label, for any class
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

    def __init__(self, layout: Layout, shape: tuple[int, ...]) -> None:
        super().__init__()
        body = self.anatomy = anatomy(layout)
        people, _, channels = shape
        self.register_buffer("upright", torch.eye(channels - 2))
        self.register_buffer("people", torch.ones(people))
        self.register_buffer("symmetric", torch.tensor(False))
        each = np.eye(len(body.main), dtype=np.float32)
        first, second = np.triu_indices(len(each), 1)
        twins = np.array([body.main.index(body.mirror[joint]) for joint in body.main])
        pair_of = np.zeros(each.shape, int)
        pair_of[first, second] = pair_of[second, first] = range(len(first))
        minor = np.setdiff1d(range(len(layout)), body.main)
        constants = {
            "twins": body.mirror,
            "signs": [-1.0] + [1.0] * (channels - 1),
            "landmarks": body.mean(body.centre, body.top, body.spine, body.left[:1], body.right[:1]),
            "main": body.main,
            "bones": body.bones[list(body.main)],
            "pairs": each[first] - each[second],
            "pair_ends": np.stack([first, second]),
            "main_twins": twins,
            "pair_twins": pair_of[twins[first], twins[second]],
            "minor": minor,
            "minor_bones": body.bones[minor],
        }
        for name, value in constants.items():
            self.register_buffer(name, torch.as_tensor(value), persistent=False)

    def calibrate(self, inputs: Tensor) -> None:
        self.people.copy_((inputs[..., -2] > 0).any(3).any(1).float().mean(0) >= 0.02)
        if self.anatomy.top and len(self.upright) == 3:
            centre, top, *_ = (self.landmarks @ inputs[:, :, 0, :, :3].mean(1)).unbind(1)
            self.upright.copy_(axes(torch.zeros_like(top[0]), (top - centre).median(0).values))

    def forward(self, inputs: Tensor) -> Tensor:
        turned = torch.cat([inputs[..., :-2] @ self.upright.T, inputs[..., -2:]], -1)
        return turned * self.people[:, None, None]

    def mirror(self, inputs: Tensor) -> Tensor:
        return inputs.index_select(-2, self.twins) * self.signs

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

    def cues(self, inputs: Tensor) -> Kinematics:
        first, *others = rearrange(inputs, "n t p j c -> p c j n t").contiguous()
        centre, main = mix(self.landmarks[:1], first[:-2]), first.index_select(1, self.main)
        bones = mix(self.bones, first[:-2])
        partner = main[:0]
        if others:
            second = others[0].index_select(1, self.main)
            offsets = second[:-2] - centre
            partner = torch.cat([offsets, norm(offsets), second[-1:].sqrt()]) * (second[-2:-1] > 0)
        speeds = (main[-1:] + _STILL).log()
        trunk = mix(self.landmarks[1:2], first[:-2]) - centre if self.anatomy.top else torch.zeros_like(centre)
        places = main[:-2] - centre
        return Kinematics(centre, trunk / norm(trunk), places, bones / norm(bones), change(main[:-2]), speeds, partner)

    def relations(self, cues: Kinematics) -> list[Tensor]:
        """For each pair of joints: its distance, its level distance, its slope, and whether the two move as one."""
        between = mix(self.pairs, cues.places)
        distances = norm(between)
        headings = heading(change(cues.places))
        together = dot(*(headings.index_select(1, end) for end in self.pair_ends))
        kinds = distances, norm(between[::2]), between[1:2].abs() / distances, together
        return [self.sort_pairs(kind) for kind in kinds]

    def details(self, inputs: Tensor) -> Tensor:
        """The bones and speeds of the first person's other joints, laid out as a cue is."""
        first = rearrange(inputs[:, :, 0], "n t j c -> c j n t").contiguous()
        bones = mix(self.minor_bones, first[:-2])
        return torch.cat([bones / norm(bones), (first[-1:].index_select(1, self.minor) + _STILL).log()])
