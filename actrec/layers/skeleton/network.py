"""What the skeleton networks share: upright axes, mirror images and the statistics head."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, autocast

from actrec.layouts import Layout
from actrec.layers.balance import typical_count
from actrec.layers.base import Net
from actrec.layers.skeleton.body import Body
from actrec.layers.skeleton.mirroring import held_out_parts, sided_classes
from actrec.layers.matrix import FeatureMatrix
from actrec.layers.skeleton.statistics import Ridge, importance, measure, summarise

Clips = tuple[Tensor, Tensor, Tensor]  # inputs, mask and targets
SHARPNESS = 6.0  # turns a linear model's scores between 0 and 1 into roughly calibrated logits
_MOST_SHARE = 0.9  # of the logits that the ridge can take, however few the clips


@dataclass(kw_only=True, eq=False)
class SkeletonNet(Net):
    """Takes (views, steps, people, joints, channels). A subclass gives `features` and `logits`.

    joints ─▶ upright ─┬─▶ features ─▶ logits ─▶ mean with the mirror image's ─┬─▶ weighted sum
                       └─▶ statistics ─▶ maximum with the mirror image's ─▶ ridge ─┘

    A class that is `sided` takes the clip's own logits, and a ridge that also reads how the clip and its image differ.
    """

    layout: Layout
    shape: tuple[int, ...]  # of one frame: people, joints, channels
    steps: int
    mirror: bool = True
    statistics: float = 0.0  # the clips a class at which the ridge's share has halved; 0: no ridge

    def __post_init__(self) -> None:
        super().__post_init__()
        self.body = Body(self.layout, self.shape)
        scales = importance(measure(self.body, self.blank()))
        self.ridge, self.sided_ridge = Ridge(scales, self.classes), Ridge(scales.repeat(2), self.classes)
        self.sided: Tensor
        self.register_buffer("sided", torch.zeros(self.classes, dtype=torch.bool))
        self.share: Tensor  # the ridge's, of the logits
        self.register_buffer("share", torch.tensor(0.0))

    def blank(self) -> Tensor:
        """An input from which to learn the sizes of the features."""
        return torch.zeros(1, self.steps, *self.shape)

    def features(self, upright: Tensor) -> Any:
        """The network's input. It has no parameters, and is always computed in full precision."""
        raise NotImplementedError

    def logits(self, features: Any, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        with autocast(inputs.device.type, enabled=False):
            sides = self.sides(inputs)
            features = self.features(sides.flatten(0, 1))
            linear = SHARPNESS * (self._linear(self._summaries(sides)) - 0.5) if self.statistics else 0
        logits = self.logits(features, mask.repeat(len(sides), 1)).float().unflatten(0, sides.shape[:2])
        return (1 - self.share) * torch.where(self.sided, logits[0], logits.mean(0)) + self.share * linear

    def sides(self, inputs: Tensor) -> Tensor:
        """Stack the upright clips and, if any class is mirrored, their mirror images."""
        upright = self.body(inputs)
        if not self.mirror:
            return upright[None]
        return torch.stack([upright, torch.where(self.body.symmetric, self.body.mirror(upright), upright)])

    def mirrorable(self, targets: Tensor) -> Tensor:
        """The (clips,) whose mirror images keep their (clips, classes) labels."""
        return self.body.symmetric & ~((targets > 0) & self.sided).any(1)

    def _summaries(self, sides: Tensor) -> Tensor:
        """(clips, 2 × features): the maximum over the sides, and then their difference.

        The maximum is the same for either hand, yet keeps the active hand apart from the idle one.
        """
        each = summarise(measure(self.body, sides.flatten(0, 1))).unflatten(0, sides.shape[:2])
        return torch.cat([each.amax(0), each[0] - each[-1]], 1)

    def _merged(self, summaries: Tensor) -> Tensor:
        return summaries[:, : len(self.ridge.mean)]

    def _linear(self, summaries: Tensor) -> Tensor:
        return torch.where(self.sided, self.sided_ridge(summaries), self.ridge(self._merged(summaries)))

    def calibrate(self, inputs: Tensor, targets: Tensor, groups: Tensor) -> None:
        self.body.calibrate(inputs)
        self.body.symmetric.fill_(self.mirror and self.body.anatomy.mirror != tuple(range(len(self.layout))))
        if self.body.symmetric:
            summaries = torch.cat([self._summaries(self.sides(part)) for part in inputs.split(32)])
            parts = held_out_parts(groups, targets)
            merged = self.ridge.held_out(self._merged(summaries), targets, parts)
            sided = sided_classes(merged, self.sided_ridge.held_out(summaries, targets, parts), targets, parts)
            self.body.symmetric.copy_((~sided & targets.any(0)).any())  # with none to mirror, no input hides a side
            self.sided.copy_(sided & self.body.symmetric)

    def fit_head(self, batches: Iterable[Clips]) -> None:
        if self.statistics:
            merged, both, targets, any_sided = FeatureMatrix(), FeatureMatrix(), [], bool(self.sided.any())
            for inputs, _, labels in batches:
                merged.append(self._merged(summaries := self._summaries(self.sides(inputs))).clone())
                targets.append(labels)
                if any_sided:
                    both.append(summaries)
            self.ridge.fit(merged, torch.cat(targets))
            if any_sided:
                self.sided_ridge.fit(both, torch.cat(targets))
            self.share.fill_(_MOST_SHARE / (1 + (typical_count(torch.cat(targets)) / self.statistics) ** 2))
