"""The attention branch (paper A §3.1)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from actrec.branches.base import Batch, Branch, Task
from actrec.branches.selection import choose
from actrec.features.backbone import DINOV2, Backbone
from actrec.features.cubes import Cubes
from actrec.nets.attention import AttentionLSTM, attention_penalty
from actrec.nets.classifier import Classifier
from actrec.nets.sampling import Windows

_PROBE_C = 1.0


@dataclass(kw_only=True, eq=False)
class Attention(Branch):
    """An LSTM that chooses where to look in each frame.

    Args:
        backbone: A timm model.
        pretrained: False uses fixed random weights, and downloads nothing.
        size: The side of the backbone's input for the whole frame.
        grid: The frame's features are pooled to this many cells a side.
        person_size: Also attend over a crop of the person, of this side. None: whole frames only.
        frames: Frames taken from a clip, evenly in time.
        fps: Take frames at this rate, and `frames` of them at most.
        window: Frames that the LSTM reads at a time. Scores are averaged over every window.
        hidden: The size of the LSTM's state.
        layers: LSTM layers.
        dropout: Dropout before each layer.
        content: The attention sees the current features, and not only the hidden state.
        penalty: λ, the weight of the doubly stochastic penalty.
        probe: A linear model on the cubes stands beside the LSTM, and counts for more the fewer clips there
            are. With this many training clips a class, the two count equally. 0 leaves the LSTM alone.
    """

    backbone: str = DINOV2
    pretrained: bool = True
    size: int = 140
    grid: int = 5
    person_size: int | None = 112
    frames: int = 8
    fps: float | None = None
    window: int = 8
    hidden: int = 128
    layers: int = 2
    dropout: float = 0.3
    content: bool = True
    penalty: float = 0.0
    probe: float = 100.0

    def extractor(self) -> Cubes:
        person = Backbone(self.backbone, self.person_size, self.pretrained) if self.person_size else None
        frame = Backbone(self.backbone, self.size, self.pretrained)
        return Cubes(frames=self.frames, fps=self.fps, backbone=frame, grid=self.grid, person_backbone=person)

    def make_classifier(self, task: Task) -> Classifier:
        slices, features = task.shape
        net = AttentionLSTM(
            classes=len(task.labels.names),
            multilabel=task.labels.multilabel,
            slices=slices,
            features=features,
            hidden=self.hidden,
            layers=self.layers,
            dropout=self.dropout,
            content=self.content,
            summary=self.grid**2 if self.probe else None,
        )
        return Classifier(Windows(self.window, stride=1), net)

    @property
    def net(self) -> AttentionLSTM:
        assert isinstance(self.classifier.net, AttentionLSTM)
        return self.classifier.net

    def calibrate(self, batches: Iterable[Batch]) -> None:
        self.net.standardise.fit(batch["features"] for batch in batches)

    def fit_head(self, batches: Iterable[Batch]) -> None:
        if not self.probe:
            return
        probe = self.net.probe
        pooled, targets, groups = self.summarise(batches, probe.pool)
        probe.fit_centre(pooled)
        views = torch.eye(len(probe.sizes), dtype=torch.bool, device=pooled.device)
        if len(views) > 1:  # the scene tells some actions apart, and only the body others
            describe = partial(probe.descriptor, pooled)
            probe.chosen = choose([views.any(0), *views], describe, targets, groups, self.task.labels, _PROBE_C)
        probe.svm.fit(probe.descriptor(pooled, probe.chosen), targets, _PROBE_C)
        self.net.share = torch.tensor(1 / (1 + (len(targets) / self.net.classes / self.probe) ** 2))

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """Equation 12. Its last term is the optimiser's weight decay."""
        logits, attention = self.net.unroll(inputs)
        return (self.cross_entropy(logits, targets).sum(1) + self.penalty * attention_penalty(attention)).mean()
