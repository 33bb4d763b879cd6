"""The P-CNN branch (paper B §3.2)."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from actrec.branches.base import Batch, Branch, Task
from actrec.features.backbone import MOBILENET, Backbone
from actrec.features.parts import PartFeatures
from actrec.metrics import measure
from actrec.nets.classifier import Classifier
from actrec.nets.pcnn import PartSVM
from actrec.nets.sampling import Segments
from actrec.nets.svm import LinearSVM
from actrec.partition import partition

_SELECTION_FOLDS = 3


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
        rows = [
            (self.net.pool(self.classifier.sample(b["features"], b["lengths"])[0][:, 0]), b["targets"], b["groups"])
            for b in batches
        ]
        pooled, targets, groups = (torch.cat(column) for column in zip(*rows, strict=True))
        self.net.norm = pooled.norm(dim=-1, keepdim=True).mean(0).clamp(min=1e-6)
        chosen = self._choose(pooled, targets, groups) if self.select else self.net.get_buffer("chosen")
        self.net.chosen = chosen
        self.net.svm.fit(self.net.descriptor(pooled, chosen), targets, self.c)

    def _choose(self, pooled: Tensor, targets: Tensor, groups: Tensor) -> Tensor:
        """The parts whose SVM scores best on training clips that it was not fitted to."""
        alone = torch.eye(self.net.parts, dtype=torch.bool, device=pooled.device)
        together = alone.any(0)
        part = torch.from_numpy(partition(groups.cpu().numpy(), targets.cpu().numpy(), _SELECTION_FOLDS))
        if not part.any():  # one group leaves nothing to validate on
            return together

        def held_out_score(chosen: Tensor) -> float:
            features = self.net.descriptor(pooled, chosen)
            features, margins = features[:, features.any(0)], torch.zeros_like(targets)
            for held in (part == number for number in part.unique()):
                svm = LinearSVM(features.shape[1], self.net.classes).fit(features[~held], targets[~held], self.c)
                margins[held] = svm(features[held]).float()
            return measure(margins.cpu().numpy(), targets.cpu().numpy(), self.task.labels)

        return max([together, *alone] if self.all_can_win else alone, key=held_out_score).clone()
