"""What the skeleton networks share: upright axes, mirror images and the statistics head."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, autocast

from actrec.layouts import Layout
from actrec.nets.base import Net
from actrec.nets.body import Body
from actrec.nets.rows import Rows
from actrec.nets.statistics import Ridge, importance, measure, summarise

Clips = tuple[Tensor, Tensor, Tensor]  # inputs, mask and targets
SHARPNESS = 6.0  # turns a linear model's scores between 0 and 1 into roughly calibrated logits
_MOST_SHARE = 0.9  # of the logits that the ridge can take, however few the clips


@dataclass(kw_only=True, eq=False)
class SkeletonNet(Net):
    """Takes (views, steps, people, joints, channels). A subclass gives `features` and `logits`.

    joints ─▶ upright ─┬─▶ features ─▶ logits ─▶ mean with the mirror image's ─┬─▶ weighted sum
                       └─▶ statistics ─▶ maximum with the mirror image's ─▶ ridge ─┘
    """

    layout: Layout
    shape: tuple[int, ...]  # of one frame: people, joints, channels
    steps: int
    mirror: bool = True
    statistics: float = 0.0  # the clips a class at which the ridge's share has halved; 0: no ridge

    def __post_init__(self) -> None:
        super().__post_init__()
        self.body = Body(self.layout, self.shape)
        self.ridge = Ridge(importance(measure(self.body, self.blank())), self.classes)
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
            linear = SHARPNESS * (self.ridge(self._summary(sides)) - 0.5) if self.statistics else 0
        logits = self.logits(features, mask.repeat(len(sides), 1)).float()
        return (1 - self.share) * logits.unflatten(0, sides.shape[:2]).mean(0) + self.share * linear

    def sides(self, inputs: Tensor) -> Tensor:
        """Stack the upright clips and, where those have the same label, their mirror images."""
        upright = self.body(inputs)
        if not self.mirror:
            return upright[None]
        return torch.stack([upright, torch.where(self.body.symmetric, self.body.mirror(upright), upright)])

    def _summary(self, sides: Tensor) -> Tensor:
        """The maximum is the same for either hand, yet keeps the active hand apart from the idle one."""
        return summarise(measure(self.body, sides.flatten(0, 1))).unflatten(0, sides.shape[:2]).amax(0)

    def calibrate(self, inputs: Tensor, targets: Tensor) -> None:
        self.body.calibrate(inputs)
        has_twins = self.body.anatomy.mirror != tuple(range(len(self.layout)))
        self.body.symmetric.fill_(False)  # the test must see left and right as they are
        self.body.symmetric.fill_(self.mirror and has_twins and not self._has_sides(inputs, targets))

    def _has_sides(self, inputs: Tensor, targets: Tensor) -> bool:
        """Whether two classes are each other's mirror image, as waving the left and the right hand are."""
        parts = self.body(inputs).split(32)
        plain = torch.cat([self._summary(part[None]) for part in parts])
        mirrored = torch.cat([self._summary(self.body.mirror(part)[None]) for part in parts])
        scores = copy.deepcopy(self.ridge).fit(plain, targets)(mirrored)
        taken_for = targets.float().T @ scores / targets.sum(0).clamp(min=1)[:, None]
        swapped = taken_for - taken_for.diagonal()[:, None] > 0.3
        return bool((swapped & swapped.T).any())

    def fit_head(self, batches: Iterable[Clips]) -> None:
        if self.statistics:
            summaries, targets = Rows(), []
            for inputs, _, labels in batches:
                summaries.append(self._summary(self.sides(inputs)))
                targets.append(labels)
            self.ridge.fit(summaries, torch.cat(targets))
            self.share.fill_(_MOST_SHARE / (1 + (len(summaries) / self.classes / self.statistics) ** 2))
