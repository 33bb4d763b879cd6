"""The attention branch (paper A §3.1), and what it shares with its baselines."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from actrec.branches.attention.features import Cubes
from actrec.branches.attention.network import AttentionLSTM, CubeNet, attention_penalty
from actrec.branches.base import BackboneBranch, Branch
from actrec.features.backbones import Backbone
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Windows
from actrec.training.dataset import Batch, DataSpec

_CALIBRATION_FRAMES = 1024  # at a time; a batch of the paper's cubes would take 8 GB in single precision


@dataclass(kw_only=True, eq=False)
class CubeBranch(BackboneBranch):
    """A model of a window of feature cubes.

    Args:
        grid: The frame's features are pooled to this many cells a side.
        person_size: Also read a crop of the person, of this side. None: whole frames only.
        window: Frames that the network reads at a time. Scores are averaged over every window.
    """

    grid: int = 5
    person_size: int | None = 112
    window: int = 8

    def extractor(self) -> Cubes:
        person = Backbone(self.backbone, self.person_size, self.pretrained) if self.person_size else None
        return self.make_extractor(Cubes, grid=self.grid, person_backbone=person)


@dataclass(kw_only=True, eq=False)
class CubeNetBranch(CubeBranch, Branch):
    """A network that classifies each frame of the window. A subclass names its `network`.

    Args:
        cells_only: The network reads the frame's cells alone, as in the paper, and not its summary or the person.
    """

    cells_only: bool = False

    network: ClassVar[type[CubeNet]]

    def make_classifier(self, spec: DataSpec) -> Classifier:
        (slices, features), cells_read = spec.shape, self.grid**2 if self.cells_only else None
        net = self.make_net(self.network, spec, slices=slices, features=features, cells_read=cells_read)
        return Classifier(Windows(self.window, stride=1), net)

    def calibrate(self, batches: Iterable[Batch]) -> None:
        parts = (part for batch in batches for part in batch["features"].flatten(0, 1).split(_CALIBRATION_FRAMES))
        self.net.standardise.fit(self.net.inputs(part.float()) for part in parts)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """The first term of equation 12. Its last is the optimiser's weight decay."""
        return self.cross_entropy(self.net.step_logits(inputs), targets).sum(1).mean()


@dataclass(kw_only=True, eq=False)
class CubeLSTMBranch(CubeNetBranch):
    """A deep LSTM on one vector of each cube.

    Args:
        hidden: The size of the LSTM's state.
        layers: LSTM layers.
        dropout: Dropout before each layer.
    """

    hidden: int = 128
    layers: int = 2
    dropout: float = 0.3


@dataclass(kw_only=True, eq=False)
class Attention(CubeLSTMBranch):
    """An LSTM that chooses where to look in each frame.

    Args:
        content: The attention sees the current features, and not only the hidden state.
        penalty: λ, the weight of the doubly stochastic penalty.
    """

    content: bool = True
    penalty: float = 0.0

    network = AttentionLSTM

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """Equation 12. Its last term is the optimiser's weight decay."""
        logits, attention = self.net.unroll(inputs)
        penalty = attention_penalty(attention[..., : self.net.cells_read])
        return (self.cross_entropy(logits, targets).sum(1) + self.penalty * penalty).mean()
