"""CTR-GCN: Channel-wise Topology Refinement Graph Convolution (Chen et al., ICCV 2021).

Tensors are (people of all clips, channels, steps, joints).
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from einops import einsum, rearrange, reduce
from torch import Tensor, nn

from actrec.layers.skeleton.body import Poses
from actrec.layers.skeleton.network import SkeletonNet

Stream = Literal["joint", "bone", "joint_motion", "bone_motion"]
_BLOCKS = (1, 1, 1, 1, 2, 2, 2, 4, 4, 4)  # each one's channels, in widths; the steps halve where they double
_REDUCTION = 8  # r


def _normalised(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, dilation: int = 1) -> nn.Module:
    """A convolution over time, and batch normalisation."""
    convolution = nn.Conv2d(inputs, outputs, (kernel, 1), (stride, 1), (dilation * (kernel // 2), 0), (dilation, 1))
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class RefinedGraphs(nn.Module):
    """The sum of three CTR-GCs (§3.2). Each channel's graph is R = A + α ξ(tanh(ψ(xᵢ) − φ(xⱼ))), over the mean step."""

    def __init__(self, inputs: int, outputs: int, graphs: Tensor) -> None:
        super().__init__()
        count, hidden = len(graphs), max(inputs // _REDUCTION, 8)
        self.graphs, self.alpha = nn.Parameter(graphs.clone()), nn.Parameter(torch.zeros(()))
        self.compare = nn.Conv1d(inputs, 2 * count * hidden, 1)  # ψ and φ
        self.widen = nn.Conv2d(count * hidden, count * outputs, 1, groups=count)  # ξ
        self.transform = nn.Conv2d(inputs, count * outputs, 1)
        self.normalise = nn.BatchNorm2d(outputs)
        self.skip = nn.Identity() if inputs == outputs else _normalised(inputs, outputs)
        nn.init.constant_(self.normalise.weight, 1e-6)  # a block starts as its shortcut

    def forward(self, values: Tensor) -> Tensor:
        own, other = self.compare(values.mean(2)).chunk(2, 1)
        refinement = self.widen((own[..., None] - other[:, :, None]).tanh()).unflatten(1, (len(self.graphs), -1))
        graphs = self.graphs[:, None] + self.alpha * refinement
        transformed = self.transform(values).unflatten(1, (len(self.graphs), -1))
        mixed = einsum(graphs, transformed, "n k c i j, n k c t j -> n c t i")
        return (self.normalise(mixed) + self.skip(values)).relu()


class MultiScale(nn.Module):
    """The temporal module (§3.4): two dilated convolutions, a max-pool and a shortcut, side by side."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        part = width // 4
        pool = nn.Sequential(nn.MaxPool2d((3, 1), (stride, 1), (1, 0)), nn.BatchNorm2d(part))
        ends = [*(_normalised(part, part, 5, stride, dilation) for dilation in (1, 2)), pool]
        self.paths = nn.ModuleList(nn.Sequential(_normalised(width, part), nn.ReLU(), end) for end in ends)
        self.paths.append(_normalised(width, part, stride=stride))

    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([path(values) for path in self.paths], 1)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, graphs: Tensor, first: bool) -> None:
        super().__init__()
        stride = 1 if first or inputs == outputs else 2
        self.layers = nn.Sequential(RefinedGraphs(inputs, outputs, graphs), MultiScale(outputs, stride))
        self.skip = None if first else nn.Identity() if stride == 1 else _normalised(inputs, outputs, stride=stride)

    def forward(self, values: Tensor) -> Tensor:
        return (self.layers(values) + (0 if self.skip is None else self.skip(values))).relu()


class StreamNet(nn.Module):
    """(clips, steps, people, joints, coordinates) to (clips, classes)."""

    def __init__(self, shape: tuple[int, ...], width: int, classes: int, graphs: Tensor) -> None:
        super().__init__()
        self.normalise = nn.BatchNorm1d(math.prod(shape))
        widths = [shape[-1], *(width * each for each in _BLOCKS)]
        self.blocks = nn.Sequential(*(Block(widths[i], widths[i + 1], graphs, i == 0) for i in range(len(_BLOCKS))))
        self.head = nn.Linear(widths[-1], classes)
        for module in self.modules():
            if isinstance(module, nn.Conv1d | nn.Conv2d):  # He's, by the outputs of one of the merged convolutions
                merged = 6 if isinstance(module, nn.Conv1d) else 1 if module.out_channels % 3 else 3
                nn.init.normal_(module.weight, std=math.sqrt(2 * merged / module.weight[:, 0].numel()))
        nn.init.normal_(self.head.weight, std=math.sqrt(2 / classes))

    def forward(self, points: Tensor) -> Tensor:
        points = self.normalise(points.flatten(2).mT).mT.reshape_as(points)
        values = self.blocks(rearrange(points, "n t p j c -> (n p) c t j"))
        return self.head(reduce(values, "(n p) c t j -> n c", "mean", p=points.shape[2]))


@dataclass(kw_only=True, eq=False)
class CTRGCNNet(SkeletonNet):
    """A network for each stream. Their logits are averaged."""

    streams: tuple[Stream, ...]
    width: int

    def __post_init__(self) -> None:
        super().__post_init__()
        own = torch.eye(len(self.layout))
        parents = torch.from_numpy(self.body.anatomy.mean(*self.body.anatomy.parents) > 0) * (1 - own)
        graphs = torch.stack([own, parents, parents.T])
        graphs /= graphs.sum(1, keepdim=True).clamp(min=1)
        shape = (*self.shape[:2], self.shape[2] - 2)
        self.nets = nn.ModuleList(StreamNet(shape, self.width, self.classes, graphs) for _ in self.streams)

    def features(self, poses: Poses) -> list[Tensor]:
        inputs = []
        for stream in self.streams:
            points = self.body.all_bones @ poses.points if stream.startswith("bone") else poses.points
            moves = torch.cat([points[:, 1:], points[:, -1:]], 1) - points
            inputs.append(moves if stream.endswith("motion") else points)
        return inputs

    def stream_logits(self, features: list[Tensor]) -> Tensor:
        """(clips, streams, classes)."""
        return torch.stack([net(each) for net, each in zip(self.nets, features, strict=True)], 1)

    def logits(self, features: list[Tensor], mask: Tensor) -> Tensor:
        return self.stream_logits(features).mean(1)
