"""What the three skeleton branches share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, autocast

from actrec.branches.base import Batch, Branch, Mapped, Task
from actrec.errors import ActrecError
from actrec.features.base import Extractor
from actrec.features.joints import Joints
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Segments
from actrec.layers.skeleton.network import Clips, SkeletonNet
from actrec.layers.skeleton.augment import Augment


@dataclass(kw_only=True, eq=False)
class SkeletonBranch(Branch):
    """A branch that sees only joints.

    Args:
        joints: Which coordinates, how many people and how many frames are kept.
        augment: How training varies the view and the body. None leaves them as they are.
        mirror: Train and predict on mirror images too, for each class where held-out training
            clips show that this is safe.
        steps: The number of equal parts of a clip, each of which gives one frame.
        crop: Training sees a random stretch of at least this share of a clip.
        views: The number of samplings of a clip that prediction averages.
        statistics: A linear model on statistics of the whole clip stands beside the network. With n
            training clips a class, it gives 0.9 / (1 + (n / statistics)²) of the logits, so it carries
            a small dataset and fades on a large one. 0 leaves the network alone.
    """

    joints: Joints = field(default_factory=Joints)
    augment: Augment | None = field(default_factory=Augment)
    mirror: bool = True
    steps: int = 24
    crop: float = 0.6
    views: int = 2
    statistics: float = 100.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in {"steps": 2, "views": 1}.items():
            if getattr(self, name) < least:
                raise ActrecError(f"{name} is {getattr(self, name)}. Make it at least {least}.")
        if not 0 < self.crop <= 1:
            raise ActrecError(f"crop is {self.crop}. Give a share of the clip, above 0 and up to 1.")

    def extractor(self) -> Extractor:
        return self.joints

    def epochs(self, clips: int) -> int:
        return min(max(clips // 35, 6), 30)

    def make_net(self, shared: dict[str, Any]) -> SkeletonNet:
        """Make the network, given the fields of `SkeletonNet`."""
        raise NotImplementedError

    def make_sampler(self) -> Segments:
        return Segments(self.steps, self.views, self.crop)

    def make_classifier(self, task: Task) -> Classifier:
        shared = {
            "classes": len(task.labels.names),
            "multilabel": task.labels.multilabel,
            "layout": task.layout,
            "shape": task.shape,
            "steps": self.steps,
            "mirror": self.mirror,
            "statistics": self.statistics,
        }
        return Classifier(self.make_sampler(), self.make_net(shared))

    @property
    def net(self) -> SkeletonNet:
        return cast(SkeletonNet, self.classifier.net)

    def _middle_view(self, batch: Batch) -> Clips:
        inputs, mask = self.classifier.sample(batch["features"], batch["lengths"])
        return inputs[:, self.views // 2].contiguous(), mask[:, self.views // 2], batch["targets"]

    def calibrate(self, batches: Iterable[Batch]) -> None:
        parts = [(self._middle_view(batch)[0], batch["targets"], batch["groups"]) for batch in batches]
        self.net.calibrate(*map(torch.cat, zip(*parts, strict=True)))

    def fit_head(self, batches: Iterable[Batch]) -> None:
        self.net.fit_head(Mapped(self._middle_view, batches))

    def training_features(self, inputs: Tensor, targets: Tensor) -> Any:
        body = self.net.body
        with autocast(inputs.device.type, enabled=False):
            upright = body(inputs)
            flip = (torch.rand(len(inputs), device=inputs.device) < 0.5) & self.net.mirrorable(targets)
            upright = torch.where(flip[:, None, None, None, None], body.mirror(upright), upright)
            if self.augment is not None:
                upright[..., :-2] = self.augment(upright[..., :-2], body.anatomy)
            return self.net.features(upright)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        return self.cross_entropy(self.net.logits(self.training_features(inputs, targets), mask), targets).mean()
