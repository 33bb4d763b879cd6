"""The attention branch (paper A §3.1), and what it shares with its baselines."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from actrec.branches.base import Batch, Branch, Task
from actrec.layers.selection import choose
from actrec.features.backbones import DINOV2, Backbone
from actrec.branches.attention.features import Cubes
from actrec.branches.attention.network import AttentionLSTM, CubeNet, attention_penalty
from actrec.layers.balance import typical_count
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Windows

_PROBE_C = 1.0
_CALIBRATION_FRAMES = 1024  # at a time; a batch of the paper's cubes would take 8 GB in single precision


@dataclass(kw_only=True, eq=False)
class CubeBranch(Branch):
    """A branch that classifies each frame of a window of feature cubes.

    Args:
        backbone: A timm model, or googlenet.
        pretrained: False uses fixed random weights, and downloads nothing.
        size: The side of the backbone's input for the whole frame.
        grid: The frame's features are pooled to this many cells a side.
        person_size: Also read a crop of the person, of this side. None: whole frames only.
        cells_only: The network reads the frame's cells alone, as in the paper, and not its summary or the person.
        frames: Frames taken from a clip, evenly in time.
        fps: Take frames at this rate, and `frames` of them at most.
        window: Frames that the network reads at a time. Scores are averaged over every window.
    """

    backbone: str = DINOV2
    pretrained: bool = True
    size: int = 140
    grid: int = 5
    person_size: int | None = 112
    cells_only: bool = False
    frames: int = 8
    fps: float | None = None
    window: int = 8

    def extractor(self) -> Cubes:
        person = Backbone(self.backbone, self.person_size, self.pretrained) if self.person_size else None
        frame = Backbone(self.backbone, self.size, self.pretrained)
        return Cubes(frames=self.frames, fps=self.fps, backbone=frame, grid=self.grid, person_backbone=person)

    def net_settings(self, task: Task) -> dict[str, Any]:
        slices, features = task.shape
        return {
            "classes": len(task.labels.names),
            "multilabel": task.labels.multilabel,
            "slices": slices,
            "features": features,
            "cells_read": self.grid**2 if self.cells_only else None,
        }

    def make_net(self, shared: dict[str, Any]) -> CubeNet:
        """Make the network, given `net_settings`."""
        raise NotImplementedError

    def make_classifier(self, task: Task) -> Classifier:
        return Classifier(Windows(self.window, stride=1), self.make_net(self.net_settings(task)))

    @property
    def net(self) -> CubeNet:
        return cast(CubeNet, self.classifier.net)

    def calibrate(self, batches: Iterable[Batch]) -> None:
        parts = (part for batch in batches for part in batch["features"].flatten(0, 1).split(_CALIBRATION_FRAMES))
        self.net.standardise.fit(self.net.inputs(part.float()) for part in parts)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """The first term of equation 12. Its last is the optimiser's weight decay."""
        return self.cross_entropy(self.net.step_logits(inputs), targets).sum(1).mean()


@dataclass(kw_only=True, eq=False)
class CubeLSTMBranch(CubeBranch):
    """A deep LSTM on one vector of each cube.

    Args:
        hidden: The size of the LSTM's state.
        layers: LSTM layers.
        dropout: Dropout before each layer.
    """

    hidden: int = 128
    layers: int = 2
    dropout: float = 0.3

    def net_settings(self, task: Task) -> dict[str, Any]:
        return super().net_settings(task) | {"hidden": self.hidden, "layers": self.layers, "dropout": self.dropout}


@dataclass(kw_only=True, eq=False)
class Attention(CubeLSTMBranch):
    """An LSTM that chooses where to look in each frame.

    Args:
        content: The attention sees the current features, and not only the hidden state.
        penalty: λ, the weight of the doubly stochastic penalty.
        probe: A linear model on the cubes stands beside the LSTM, and counts for more the fewer clips there
            are. With this many training clips a class, the two count equally. 0 leaves the LSTM alone.
    """

    content: bool = True
    penalty: float = 0.0
    probe: float = 100.0

    def make_net(self, shared: dict[str, Any]) -> AttentionLSTM:
        return AttentionLSTM(**shared, content=self.content, summary=self.grid**2 if self.probe else None)

    @property
    def net(self) -> AttentionLSTM:
        return cast(AttentionLSTM, self.classifier.net)

    def fit_head(self, batches: Iterable[Batch]) -> None:
        if not self.probe:
            return
        probe = self.net.probe
        rows, targets, groups = self.pool_clips(batches, probe.pool)
        pooled, its_targets, its_groups = rows.sample(targets, groups)
        probe.fit_centre(pooled)
        views = torch.eye(len(probe.sizes), dtype=torch.bool, device=pooled.device)
        if len(views) > 1:  # the scene tells some actions apart, and only the body others
            describe, candidates = partial(probe.descriptor, pooled), [views.any(0), *views]
            probe.chosen = choose(candidates, describe, its_targets, its_groups, self.task.labels, _PROBE_C)
        probe.svm.fit(rows.map(partial(probe.descriptor, chosen=probe.chosen)), targets, _PROBE_C)
        self.net.share = torch.tensor(1 / (1 + (typical_count(targets) / self.probe) ** 2))

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """Equation 12. Its last term is the optimiser's weight decay."""
        logits, attention = self.net.unroll(inputs)
        penalty = attention_penalty(attention[..., : self.net.cells_read])
        return (self.cross_entropy(logits, targets).sum(1) + self.penalty * penalty).mean()
