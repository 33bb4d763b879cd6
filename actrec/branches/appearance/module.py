"""The appearance branch (paper A §3.3)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from actrec.branches.appearance.features import JointFeatures
from actrec.branches.appearance.network import AppearanceBlocks
from actrec.branches.base import BackboneBranch, Branch
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Windows
from actrec.training.dataset import Batch, DataSpec


@dataclass(kw_only=True, eq=False)
class Appearance(BackboneBranch, Branch):
    """What the picture shows at each joint, over time.

    Args:
        region: Run the backbone on a crop of the person, or on the whole frame.
        window: T, the frames that the blocks read at a time.
        multi_clip: Test on windows T/2 apart and average them. False: only on the middle window.
        width: Channels after the 1 × 1 convolution.
        blocks: K, the prediction blocks.
        dropout: The share of the backbone's channels dropped in training.
    """

    size: int = 112
    region: Literal["person", "frame"] = "person"
    window: int = 4
    multi_clip: bool = True
    width: int = 64
    blocks: int = 2
    dropout: float = 0.3

    def extractor(self) -> JointFeatures:
        return self.make_extractor(JointFeatures, region=self.region)

    def make_classifier(self, spec: DataSpec) -> Classifier:
        joints, features = spec.shape
        net = self.make_net(AppearanceBlocks, spec, joints=joints, features=features)
        return Classifier(Windows(self.window, max(self.window // 2, 1) if self.multi_clip else None), net)

    def calibrate(self, batches: Iterable[Batch]) -> None:
        self.net.standardise.fit(batch["features"] for batch in batches)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """Every block is supervised."""
        return self.cross_entropy(self.net.block_logits(inputs), targets).mean()
