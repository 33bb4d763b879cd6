"""What the skeleton networks share: upright axes and mirror images."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, autocast, nn

from actrec.layers.base import Net
from actrec.layers.ridge import Ridge
from actrec.layers.skeleton.body import Body, Poses
from actrec.layers.skeleton.mirroring import held_out_parts, sided_classes
from actrec.layers.skeleton.statistics import importance, measure, summarise
from actrec.layouts import Layout


@dataclass(kw_only=True, eq=False)
class SkeletonNet(Net):
    """Takes (views, steps, people, joints, channels). A subclass gives `logits`, and perhaps `features`.

    joints ─▶ upright poses ─▶ features ─▶ logits ─▶ mean with the mirror image's, for each class that is not `sided`
    """

    layout: Layout
    shape: tuple[int, ...]  # of one frame: people, joints, channels
    steps: int
    mirror: bool

    def __post_init__(self) -> None:
        self.body = Body(self.layout, self.shape)
        self.sided: Tensor = nn.Buffer(torch.zeros(self.classes, dtype=torch.bool))

    def blank(self) -> Poses:
        """An input from which to learn the sizes of the features."""
        return Poses.of(self.body.people.new_zeros(1, self.steps, *self.shape))

    def features(self, poses: Poses) -> Any:
        """The network's input, by default (clips, steps, people, joints, coordinates). It runs in full precision."""
        return poses.points

    def logits(self, features: Any, mask: Tensor) -> Tensor:
        """(clips, classes). The (clips, steps) mask is false for padding."""
        raise NotImplementedError

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        with autocast(inputs.device.type, enabled=False):
            features = self.features(self._sides(inputs))
        logits = self.logits(features, mask.repeat(1 + self.mirror, 1)).float().unflatten(0, (1 + self.mirror, -1))
        return torch.where(self.sided, logits[0], logits.mean(0))

    def _sides(self, inputs: Tensor) -> Poses:
        """The upright clips and then, with `mirror`, their images: the clips again if no class is mirrored."""
        poses = self.body(inputs)
        if not self.mirror:
            return poses
        return Poses(*map(torch.cat, zip(poses, self.body.mirror(poses, self.body.symmetric), strict=True)))

    def mirrorable(self, targets: Tensor) -> Tensor:
        """The (clips,) whose mirror images keep their (clips, classes) labels."""
        return self.body.symmetric & ~((targets > 0) & self.sided).any(1)

    def statistics(self, inputs: Tensor) -> Tensor:
        """(clips, 2 × features): the maximum of each statistic over the two sides, and then their difference.

        The maximum is the same for either hand, yet keeps the active hand apart from the idle one.
        """
        each = summarise(measure(self.body, self._sides(inputs))).unflatten(0, (1 + self.mirror, -1))
        return torch.cat([each.amax(0), each[0] - each[-1]], 1)

    def make_ridges(self) -> tuple[Ridge, Ridge]:
        """For the first half of `statistics`, which merges the sides, and for all of it."""
        scales = importance(measure(self.body, self.blank())).to(self.sided.device)
        return Ridge(scales, self.classes), Ridge(scales.repeat(2), self.classes)

    def calibrate(self, inputs: Tensor, targets: Tensor, groups: Tensor) -> None:
        """Find the data's axes, and the classes that may be mirrored."""
        self.body.calibrate(inputs)
        self.body.symmetric.fill_(self.mirror and self.body.anatomy.mirror != tuple(range(len(self.layout))))
        if self.body.symmetric:
            both = torch.cat([self.statistics(part) for part in inputs.split(32)])
            parts, pairs = (
                held_out_parts(groups, targets),
                zip(self.make_ridges(), (both.chunk(2, 1)[0], both), strict=True),
            )
            merged, apart = (ridge.held_out(features, targets, parts) for ridge, features in pairs)
            sided = sided_classes(merged, apart, targets, parts)
            self.body.symmetric.copy_((~sided & targets.any(0)).any())  # with none to mirror, no input hides a side
            self.sided.copy_(sided & self.body.symmetric)
