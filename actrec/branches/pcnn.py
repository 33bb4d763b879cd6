"""The P-CNN branch (paper B §3.2)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch

from actrec.branches.base import Batch, Branch, Task
from actrec.branches.selection import choose
from actrec.features.backbone import MOBILENET, Backbone
from actrec.features.parts import PartFeatures
from actrec.nets.classifier import Classifier
from actrec.nets.pcnn import PartSVM
from actrec.nets.sampling import Segments


@dataclass(kw_only=True, eq=False)
class PCNN(Branch):
    """A linear SVM on the hands, the upper body, the body and the frame. It takes no gradient steps.

    Args:
        backbone: A timm model, for both the pictures and their flow.
        pretrained: False uses fixed random weights, and downloads nothing.
        size: The side of each crop.
        frames: Frames taken from a clip, evenly in time.
        fps: Take frames at this rate, and `frames` of them at most.
        flow: Add the optical flow's features.
        gap: Steps between the frames that are subtracted.
        select: Keep the region that cross-validates best within the training clips. False keeps all five.
        all_can_win: Keep all five unless one region alone does better.
        c: The SVM's penalty on errors.
    """

    backbone: str = MOBILENET
    pretrained: bool = True
    size: int = 96
    frames: int = 8
    fps: float | None = None
    flow: bool = True
    gap: int = 3
    select: bool = True
    all_can_win: bool = True
    c: float = 10.0

    takes_steps: ClassVar[bool] = False

    def extractor(self) -> PartFeatures:
        backbone = Backbone(self.backbone, self.size, self.pretrained)
        return PartFeatures(frames=self.frames, fps=self.fps, backbone=backbone, flow=self.flow)

    def make_classifier(self, task: Task) -> Classifier:
        parts, streams, features = task.shape
        net = PartSVM(
            classes=len(task.labels.names),
            multilabel=task.labels.multilabel,
            parts=parts,
            streams=streams,
            features=features,
            gap=self.gap,
        )
        return Classifier(Segments(self.frames), net)

    @property
    def net(self) -> PartSVM:
        assert isinstance(self.classifier.net, PartSVM)
        return self.classifier.net

    def configure_optimizers(self) -> None:
        return None

    def on_fit_start(self) -> None:
        self.trainer.fit_loop.max_epochs = self.trainer.num_sanity_val_steps = 0

    def fit_head(self, batches: Iterable[Batch]) -> None:
        pooled, targets, groups = self.summarise(batches, self.net.pool)
        self.net.norm = pooled.norm(dim=-1, keepdim=True).mean(0).clamp(min=1e-6)
        describe = partial(self.net.descriptor, pooled)
        alone = torch.eye(self.net.parts, dtype=torch.bool, device=pooled.device)
        chosen = alone.any(0)
        if self.select:
            candidates = [chosen, *alone] if self.all_can_win else alone
            chosen = choose(candidates, describe, targets, groups, self.task.labels, self.c)
        self.net.chosen = chosen
        self.net.svm.fit(describe(chosen), targets, self.c)
