"""Paper A's backbone. timm lacks it, so torchvision's is given the members of a timm model that we use."""

from itertools import takewhile
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn
from torchvision.models import GoogLeNet


class GoogLeNetFeatures(nn.Module):
    # The weights were ported from TensorFlow, and take pixels from −1 to 1.
    pretrained_cfg: ClassVar = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
    num_features = 1024

    def __init__(self, weights: Path | None) -> None:
        super().__init__()
        whole = GoogLeNet(init_weights=False)
        if weights:
            whole.load_state_dict(torch.load(weights, "cpu", weights_only=True))
        else:
            for weight in (each for each in whole.parameters() if each.ndim == 4):
                nn.init.kaiming_normal_(weight)  # under torchvision's own, the features vanish in float16
        self.layers = nn.Sequential(*takewhile(lambda layer: layer is not whole.aux1, whole.children()))

    def forward_features(self, images: Tensor) -> Tensor:
        """(N, 3, 224, 224) to the last convolution's (N, 1024, 7, 7)."""
        return self.layers(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_features(images).mean((2, 3))
