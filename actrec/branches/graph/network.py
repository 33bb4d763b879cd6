"""A small graph network over joints and time.

Tensors are (channels, joints, clips, steps). In that order, mixing the channels, the joints or the steps
is one matrix product with no copy, which is what makes the network fast on a CPU.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.branches.graph.convolution import TemporalConvolution, invariant_features
from actrec.layers.skeleton.body import Poses, mix, norm, standardiser
from actrec.layers.skeleton.network import SkeletonNet

_TAPS = 5


class Normalise(nn.BatchNorm1d):
    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.reshape(1, self.num_features, -1)).reshape_as(values)


class MixChannels(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, values: Tensor) -> Tensor:
        return (self.weight @ values.flatten(1)).unflatten(1, values.shape[1:])


class Block(nn.Module):
    """Each channel has its own graph, which starts from the bones, and its own filter over time."""

    def __init__(self, inputs: int, width: int, links: Tensor, steps: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.enter, self.leave = MixChannels(inputs, width), MixChannels(width, width)
        self.skip = MixChannels(inputs, width) if inputs != width else nn.Identity()
        self.inner, self.outer = Normalise(width), Normalise(width)
        nn.init.constant_(self.outer.weight, 0.5)
        own, linked = 0.5 * torch.randn(2, width, 1, 1)
        noise = 0.05 * torch.randn(width, *links.shape)
        self.graphs = nn.Parameter(own * torch.eye(len(links)) + linked * links + noise)
        self.filters = nn.Parameter(0.3 * torch.randn(width, _TAPS))
        source = torch.arange(0, steps, stride) + torch.arange(_TAPS)[:, None] - _TAPS // 2
        shifts = torch.eye(steps)[source.clamp(0, steps - 1)].mT.contiguous()
        self.shifts: Tensor = nn.Buffer(shifts, persistent=False)  # (taps, steps in, steps out)

    def forward(self, values: Tensor) -> Tensor:
        hidden = self.inner(mix(self.graphs, self.enter(values))).relu()
        filters = (self.filters @ self.shifts.flatten(1)).unflatten(1, self.shifts.shape[1:])
        hidden = (hidden.flatten(1, 2) @ filters).unflatten(1, hidden.shape[1:3])
        return (self.outer(self.leave(hidden)) + self.skip(values[..., :: self.stride])).relu()


@dataclass(kw_only=True, eq=False)
class GraphNet(SkeletonNet):
    """Its nodes are the main joints. The second person comes in as more channels of the same nodes.

    Beside the graph runs a convolution on features that are the same from any side, which errs on other clips.
    Their logits are averaged.
    """

    widths: tuple[int, ...]
    dropout: float
    convolution: int

    def __post_init__(self) -> None:
        super().__post_init__()
        body = self.body.anatomy
        links = torch.tensor(body.links)
        links /= links.sum(1, keepdim=True).clamp(min=1)
        self.ends: Tensor = nn.Buffer(self._from_ends(links), persistent=False)
        nodes, invariants = self.features(self.blank())
        channels, joints, *_ = nodes.shape
        if self.convolution:
            self.beside = TemporalConvolution(len(invariants), self.convolution, self.classes, self.dropout)
        width, steps = self.widths[0], self.steps
        self.standardise = standardiser(Normalise, channels * joints)
        self.embed, self.normalise = MixChannels(channels, width), Normalise(width)
        self.which = nn.Parameter(0.3 * torch.randn(width, joints, 1, 1))
        self.when = nn.Parameter(0.5 * torch.randn(width, 1, 1, 1))
        self.blocks = nn.Sequential()
        for depth, wider in enumerate(self.widths):
            stride = 2 - depth % 2
            self.blocks.append(Block(width, wider, links, steps, stride))
            width, steps = wider, -(-steps // stride)
        self.head = nn.Sequential(nn.Dropout(self.dropout), nn.Linear(width, self.classes))

    @staticmethod
    def _from_ends(links: Tensor) -> Tensor:
        """The matrix that gives the vector to each joint from the five least linked: head, hands and feet."""
        each = torch.eye(len(links))
        ends = (links > 0).sum(1).argsort(stable=True)[:5]
        return (each - each[ends, None]).flatten(0, 1)

    def features(self, poses: Poses) -> tuple[Tensor, Tensor]:
        motion = self.body.kinematics(poses)
        distances = norm(mix(self.ends, motion.places))[0].unflatten(0, (-1, len(self.body.main)))
        plain = [motion.places, motion.bones, motion.velocities, motion.centre.expand_as(motion.places)]
        nodes = torch.cat([*plain, distances, self.body.sort_joints(motion.from_any_side()), motion.partner])
        return nodes, invariant_features(self.body, motion)

    def path_logits(self, features: tuple[Tensor, Tensor]) -> Tensor:
        """(clips, paths, classes)."""
        nodes, invariants = features
        time = torch.linspace(-1, 1, self.steps, device=nodes.device)
        hidden = self.embed(self.standardise(nodes)) + (self.which + self.when * time)
        graph = self.head(self.blocks(self.normalise(hidden).relu()).mean((1, 3)).T)
        return torch.stack([graph, self.beside(invariants)] if self.convolution else [graph], 1)

    def logits(self, features: tuple[Tensor, Tensor], mask: Tensor) -> Tensor:
        return self.path_logits(features).mean(1)
