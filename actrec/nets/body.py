"""Measurements of a moving body, which the skeleton networks take as their inputs."""

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.layouts import Layout
from actrec.pose.anatomy import anatomy
from actrec.pose.geometry import axes

_STILL = 0.003  # limb lengths a frame: a sensor's own jitter


@dataclass(frozen=True)
class Cues:
    """Each is (channels, main joints or 1, clips, steps), since short last axes are slow to compute on."""

    centre: Tensor  # the hip centre's path
    places: Tensor  # about the hip centre
    bones: Tensor  # unit vectors
    velocities: Tensor  # between steps
    speeds: Tensor  # logarithms, between the source's own frames
    partner: Tensor  # the second person's places about the first one's hips, and speeds; else zeros


def norm(vectors: Tensor) -> Tensor:
    """The lengths of vectors that lie along the first axis, which is kept."""
    return (vectors.square().sum(0, keepdim=True) + 1e-6).sqrt()


def change(values: Tensor) -> Tensor:
    """The difference from the step before, along the last axis; 0 at the first step."""
    return values - torch.cat([values[..., :1], values[..., :-1]], -1)


def mix(matrix: Tensor, values: Tensor) -> Tensor:
    """Combine the joints of (channels, joints, clips, steps) by a (rows, joints) matrix."""
    return (matrix @ values.flatten(2)).unflatten(2, values.shape[2:])


class Body(nn.Module):
    """Works on (clips, steps, people, joints, channels), as `Joints` describes them."""

    upright: Tensor  # turns the data's own axes so that Y points up
    people: Tensor  # 1 for each person that training saw, so that a passer-by changes nothing
    symmetric: Tensor  # whether a mirror image keeps its label
    twins: Tensor
    signs: Tensor
    landmarks: Tensor
    main: Tensor
    bones: Tensor
    pairs: Tensor

    def __init__(self, layout: Layout, shape: tuple[int, ...]) -> None:
        super().__init__()
        body = self.anatomy = anatomy(layout)
        people, _, channels = shape
        self.register_buffer("upright", torch.eye(channels - 2))
        self.register_buffer("people", torch.ones(people))
        self.register_buffer("symmetric", torch.tensor(False))
        each = torch.eye(len(body.main))
        first, second = torch.triu_indices(len(each), len(each), 1)
        constants = {
            "twins": body.mirror,
            "signs": [-1.0] + [1.0] * (channels - 1),
            "landmarks": body.mean(body.centre, body.top, body.spine, body.left[:1], body.right[:1]),
            "main": body.main,
            "bones": body.bones[list(body.main)],
            "pairs": each[first] - each[second],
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

    def cues(self, inputs: Tensor) -> Cues:
        first, *others = rearrange(inputs, "n t p j c -> p c j n t").contiguous()
        centre, main = mix(self.landmarks[:1], first[:-2]), first.index_select(1, self.main)
        bones = mix(self.bones, first[:-2])
        partner = main[:0]
        if others:
            second = others[0].index_select(1, self.main)
            partner = torch.cat([second[:-2] - centre, second[-1:].sqrt()]) * (second[-2:-1] > 0)
        speeds = (main[-1:] + _STILL).log()
        return Cues(centre, main[:-2] - centre, bones / norm(bones), change(main[:-2]), speeds, partner)
