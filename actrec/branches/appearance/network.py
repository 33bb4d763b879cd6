"""Prediction blocks over an image of time × joints (paper A §3.3)."""

from dataclasses import dataclass

import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from actrec.layers.base import Net
from actrec.layers.standardise import Standardise

_SPREAD = 0.5  # of the Gaussian round each peak, in cells


class JointPooling(nn.Module):
    """The network of `actrec.JointFeatures`: V[j, d] = Σ M[j, h, w] · F[h, w, d] over the grid."""

    def forward(self, maps: Tensor, peaks: Tensor) -> Tensor:
        """(frames, H, W, D) and (frames, joints, peaks, 3) to (frames, joints, D). An unseen joint's M is zero."""

        def gaussian(fractions: Tensor, cells: int) -> Tensor:
            distances = fractions[..., None] * cells - (torch.arange(cells, device=maps.device) + 0.5)
            return (-0.5 * (distances / _SPREAD) ** 2).softmax(-1)

        x, y, probability = peaks.unbind(-1)
        heat = (probability[..., None] * gaussian(y, maps.shape[1])).mT @ gaussian(x, maps.shape[2])
        return einsum(heat, maps, "n j h w, n h w d -> n j d")


def max_plus_min(maps: Tensor) -> Tensor:
    """(views, channels, steps, joints) to (views, channels)."""
    return maps.amax((2, 3)) + maps.amin((2, 3))


class PredictionBlock(nn.Module):
    """Refines the features, and reads a map for each class from them."""

    def __init__(self, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.refine = nn.Sequential(nn.GroupNorm(1, width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1))
        self.read = nn.Sequential(
            nn.GroupNorm(1, width), nn.ReLU(), nn.Dropout2d(dropout), nn.Conv2d(width, classes, 1)
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        features = features + self.refine(features)
        return features, self.read(features)


@dataclass(kw_only=True, eq=False)
class AppearanceBlocks(Net):
    joints: int
    features: int
    width: int
    blocks: int
    dropout: float

    def __post_init__(self) -> None:
        self.standardise = Standardise(self.features)
        self.drop = nn.Dropout(self.dropout)
        self.reduce = nn.Linear(self.features, self.width)  # the 1 × 1 convolution
        self.joint_code = nn.Parameter(torch.zeros(self.joints, self.width))
        self.stack = nn.ModuleList(
            PredictionBlock(self.width, self.classes, self.dropout / 2) for _ in range(self.blocks)
        )
        self.feed_back = nn.ModuleList(nn.Conv2d(self.classes, self.width, 1) for _ in self.stack[1:])

    def block_logits(self, appearance: Tensor) -> Tensor:
        """(views, steps, joints, D) to (views, blocks, classes)."""
        seen = appearance.amax(-1, keepdim=True) != 0
        channels = self.drop(torch.ones_like(appearance[:, :1, :1]))  # a clip loses the same channels throughout
        image = self.reduce(self.standardise(appearance) * channels) * seen + self.joint_code
        features, logits = rearrange(image, "n t j d -> n d t j"), []
        for index, block in enumerate(self.stack):
            features, maps = block(features)
            logits.append(max_plus_min(maps))
            if index < len(self.feed_back):
                features = features + self.feed_back[index](maps)
        return torch.stack(logits, 1)

    def forward(self, appearance: Tensor, mask: Tensor) -> Tensor:
        return self.block_logits(appearance)[:, -1]
