"""Kernel ridge regression on the joints' paths, in the camera's own axes."""

from dataclasses import dataclass

import torch
from einops import einsum, reduce
from torch import Tensor, nn

from actrec.layers.matrix import FeatureMatrix
from actrec.layers.ridge import LOGITS_PER_SCORE
from actrec.layers.skeleton.network import SkeletonNet

_POINTS, _STAGES = 16, 3  # along a path, and the parts of it that each count directions
_WEIGHTS = (1, 1, 1, 1, 2, 1)  # of the kinds of `PathNet.describe`, in the squared distance
_PENALTY = 0.01


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(-1, keepdim=True) + 1e-12).sqrt()


def _compressed(vectors: Tensor, least: float) -> Tensor:
    """With about the root of their length, so that a small movement counts beside a large one."""
    return vectors / (_length(vectors) + least).sqrt()


def by_distance(points: Tensor, count: int) -> Tensor:
    """(clips, steps, joints, C) at `count` equal steps of the distance that the body moves, whatever its pace."""
    padded = torch.cat([points[:, :1], points, points[:, -1:]], 1)
    points = (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / 3
    moves = points[:, 1:] - points[:, :-1]
    lengths = _length(moves.flatten(2)).mT + 1e-4  # (clips, 1, steps − 1)
    wanted = torch.linspace(0, 1, count, device=points.device)[:, None] * lengths.sum(-1, keepdim=True)
    made = ((wanted - lengths.cumsum(-1)) / lengths + 1).clamp(0, 1)  # the share of each move that lies before
    return points[:, :1] + einsum(made, moves, "n k t, n t j c -> n k j c")


class KernelRidge(nn.Module):
    """Least squares on targets of 0 and 1, over Gaussian kernels at some training clips (Nyström's method)."""

    def __init__(self, features: int, centres: int, classes: int) -> None:
        super().__init__()
        self.centres: Tensor = nn.Buffer(torch.zeros(centres, features))
        self.weight: Tensor = nn.Buffer(torch.zeros(centres, classes))
        self.bias: Tensor = nn.Buffer(torch.zeros(classes))

    def kernels(self, features: Tensor) -> Tensor:
        squares = features.square().sum(1, keepdim=True) + self.centres.square().sum(1) - 2 * features @ self.centres.T
        return (-squares).exp()

    def forward(self, features: Tensor) -> Tensor:
        return self.kernels(features) @ self.weight + self.bias

    def amplify(self, gains: Tensor) -> None:
        self.weight, self.bias = self.weight * gains, self.bias * gains

    def fit(self, rows: FeatureMatrix, targets: Tensor, centres: Tensor) -> None:
        """With fewer centres than it has room for, the others keep a weight of 0."""
        count, self.bias = len(centres), targets.mean(0)
        self.centres = torch.cat([centres, centres.new_zeros(len(self.centres) - count, centres.shape[1])])
        gram = _PENALTY * self.kernels(centres)[:, :count].double() + 1e-6 * torch.eye(count, device=centres.device)
        right = gram.new_zeros(count, targets.shape[1])
        for block, wanted in rows.beside(targets - self.bias):
            kernels = self.kernels(block)[:, :count].double()
            gram, right = gram + kernels.T @ kernels, right + kernels.T @ wanted.double()
        self.weight = torch.zeros_like(self.weight)
        self.weight[:count] = torch.linalg.solve(gram, right)


@dataclass(kw_only=True, eq=False)
class PathNet(SkeletonNet):
    """It keeps the direction and the side of a movement, which the other skeleton models give up for new views."""

    centres: int
    mirror: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sizes = [kind.shape[1] for kind in self.describe(torch.zeros(1, self.steps, *self.shape))]
        self.mean: Tensor = nn.Buffer(torch.zeros(sum(self.sizes)))
        self.scale: Tensor = nn.Buffer(torch.ones(sum(self.sizes)))
        self.ridge = KernelRidge(sum(self.sizes), self.centres, self.classes)

    def describe(self, inputs: Tensor) -> list[Tensor]:
        """The main person's sway about the mean pose, moves, turning, directions, bones and reach, each (clips, n)."""
        points = self.body(inputs).points[:, :, 0]
        path = by_distance(points - (self.body.landmarks[:1] @ points).mean(1, keepdim=True), _POINTS)
        sway, moves, bones = path - path.mean(1, keepdim=True), path[:, 1:] - path[:, :-1], self.body.all_bones @ path
        swept = (sway[:, 1:] * moves.roll(1, -1) - sway[:, 1:].roll(1, -1) * moves).mean(1)  # areas, by plane
        ways = torch.cat([_compressed(moves, 0.05), -_compressed(moves, 0.05)], -1).clamp(min=0)
        directions = reduce(ways, "n (s t) j c -> n s j c", "mean", s=_STAGES).sqrt()
        reach = torch.stack([path.amin(1), path.amax(1)], 1)
        kinds = sway, moves, _compressed(swept, 0.01), directions, bones / (_length(bones) + 0.2), reach
        return [kind.flatten(1) for kind in kinds]

    def fit_scales(self, described: Tensor) -> None:
        """Two training clips then lie at a squared distance of 1 on average, to which each kind adds its weight."""
        self.mean = described.mean(0)
        variances = [kind.square().sum(1).mean() + 1e-6 for kind in (described - self.mean).split(self.sizes, 1)]
        scales = [
            (weight / sum(_WEIGHTS) / (2 * each)).sqrt() for weight, each in zip(_WEIGHTS, variances, strict=True)
        ]
        self.scale = torch.cat([scale.expand(size) for scale, size in zip(scales, self.sizes, strict=True)])

    def scaled(self, described: Tensor) -> Tensor:
        return (described - self.mean) * self.scale

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return LOGITS_PER_SCORE * (self.ridge(self.scaled(torch.cat(self.describe(inputs), 1))) - 0.5)
