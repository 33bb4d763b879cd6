"""The attention branch (paper A §3.1)."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from actrec.branches.base import Batch, Branch, Task
from actrec.features.backbone import DINOV2, Backbone
from actrec.features.cubes import Cubes
from actrec.nets.attention import AttentionLSTM, attention_penalty
from actrec.nets.classifier import Classifier
from actrec.nets.sampling import Windows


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
    """

    backbone: str = DINOV2
    pretrained: bool = True
    size: int = 224
    grid: int = 7
    person_size: int | None = 112
    frames: int = 8
    fps: float | None = None
    window: int = 6
    hidden: int = 128
    layers: int = 2
    dropout: float = 0.3
    content: bool = True
    penalty: float = 0.0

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
        )
        return Classifier(Windows(self.window, stride=1), net)

    @property
    def net(self) -> AttentionLSTM:
        assert isinstance(self.classifier.net, AttentionLSTM)
        return self.classifier.net

    def calibrate(self, batches: Iterable[Batch]) -> None:
        self.net.standardise.fit(batch["features"] for batch in batches)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """Equation 12. Its last term is the optimiser's weight decay."""
        logits, attention = self.net.unroll(inputs)
        return (self.cross_entropy(logits, targets).sum(1) + self.penalty * attention_penalty(attention)).mean()
