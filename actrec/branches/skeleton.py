"""Base LightningModules for the branches that see only joints."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, autocast

from actrec.branches.base import BaseBranch, Branch
from actrec.errors import ActrecError, require_within
from actrec.features.base import Extractor
from actrec.features.joints import Joints
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Segments
from actrec.layers.skeleton.augment import Augment
from actrec.layers.skeleton.network import SkeletonNet
from actrec.training.dataset import Batch, DataSpec


@dataclass(kw_only=True, eq=False)
class JointBranch(BaseBranch):
    """A model of joints. A subclass names its `network`, whose fields take the settings of the same names.

    Args:
        joints: Which coordinates, how many people and how many frames are kept.
        mirror: Train and predict on mirror images too, for each class where held-out training
            clips show that this is safe.
        steps: The number of equal parts of a clip, each of which gives one frame.
        views: The number of samplings of a clip that prediction averages.
    """

    joints: Joints = field(default_factory=Joints)
    mirror: bool = True
    steps: int = 24
    views: int = 2

    network: ClassVar[type[SkeletonNet]]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("steps", self.steps, 2)

    def extractor(self) -> Extractor:
        return self.joints

    def make_sampler(self) -> Segments:
        return Segments(self.steps, self.views)

    def make_classifier(self, spec: DataSpec) -> Classifier:
        return Classifier(self.make_sampler(), self.make_net(self.network, spec, layout=spec.layout, shape=spec.shape))

    def middle_view(self, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs, mask = self.classifier.sample(batch["features"], batch["lengths"])
        return inputs[:, self.views // 2].contiguous(), mask[:, self.views // 2]

    def calibrate(self, batches: Iterable[Batch]) -> None:
        parts = [(self.middle_view(batch)[0], batch["targets"], batch["groups"]) for batch in batches]
        self.net.calibrate(*map(torch.cat, zip(*parts, strict=True)))


@dataclass(kw_only=True, eq=False)
class SkeletonBranch(JointBranch, Branch):
    """A network on joints, trained on random views of them.

    Args:
        augment: How training varies the view and the body. None leaves them as they are.
        crop: Training sees a random stretch of at least this share of a clip.
    """

    augment: Augment | None = field(default_factory=Augment)
    crop: float = 0.6

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.crop <= 1:
            raise ActrecError(f"crop is {self.crop}. Give a share of the clip, above 0 and up to 1.")

    def epochs(self, clips: int) -> int:
        return min(max(clips // 35, 15), 30)

    def make_sampler(self) -> Segments:
        return Segments(self.steps, self.views, self.crop)

    def training_features(self, inputs: Tensor, targets: Tensor) -> Any:
        body = self.net.body
        with autocast(inputs.device.type, enabled=False):
            flip = (torch.rand(len(inputs), device=inputs.device) < 0.5) & self.net.mirrorable(targets)
            poses = body.mirror(body(inputs), flip)
            return self.net.features(poses._replace(points=self.augment(poses.points, body)) if self.augment else poses)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        return self.cross_entropy(self.net.logits(self.training_features(inputs, targets), mask), targets).mean()


@dataclass(kw_only=True, eq=False)
class LSTMBranch(SkeletonBranch):
    """A stacked LSTM on joints, as in both papers.

    Args:
        cues: Give the LSTM heights, bones, distances and motion beside the main joints, all
            standardised. Without them it sees the coordinates of all joints, as in the papers.
        pad: Pad a clip that is shorter than `steps`, as the papers do, and do not repeat its frames.
    """

    cues: bool = True
    pad: bool = False

    def make_sampler(self) -> Segments:
        return Segments(self.steps, self.views, self.crop, self.pad)
