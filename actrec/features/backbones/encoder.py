"""Running a backbone in torch. The rest of `features` is NumPy, so an export can use it without torch."""

import threading
from dataclasses import dataclass, replace
from functools import cache
from math import isqrt
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.features.backbones import GOOGLENET, Backbone, create_timm_model, weights_file
from actrec.features.backbones.sizes import require_size

_BATCH = 40
_loading = threading.Lock()


@dataclass(frozen=True)
class TorchEncode:
    """An `Encode` on a torch device. Its features are always finite."""

    device: torch.device

    @property
    def precision(self) -> str:
        """The arithmetic that it uses. Features differ by it, so it is a part of their cache key."""
        return "16-mixed" if self.device.type == "cuda" else "32"

    def __call__(self, backbone: Backbone, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with _loading:
            encoder = load_encoder(backbone, self.device)
        with torch.inference_mode():
            batches = [self._encode(encoder, batch) for batch in torch.from_numpy(images).split(_BATCH)]
        maps, summaries = (torch.cat(parts).cpu().numpy() for parts in zip(*batches, strict=True))
        if not (np.isfinite(maps).all() and np.isfinite(summaries).all()):
            raise ActrecError(
                f"{backbone.name} gives features that are not finite, even in float32. "
                "Its weights are damaged or untrained: choose another backbone."
            )
        return maps, summaries

    def _encode(self, encoder: nn.Module, images: Tensor) -> list[Tensor]:
        """A batch that overflows float16 is run again in float32."""
        images, mixed = images.to(self.device), self.precision == "16-mixed"
        with torch.autocast(self.device.type, torch.float16, enabled=mixed):
            features = encoder(images)
        if mixed and not all(each.isfinite().all() for each in features):
            features = encoder(images)
        return [each.float() for each in features]


class Encoder(nn.Module):
    """A timm model with its own preprocessing: (N, size, size, 3) pixels to (N, H, W, D) maps and (N, D) summaries.

    In readout 1, the summary is the class token, or else the maps' mean. In readout 2, a transformer or an
    attention-pooled network gives the summary that its own head pools, and PiT gives its last stage's map.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, readout: int) -> None:
        super().__init__()
        self.model, self.readout = model, readout
        self.register_buffer("mean", 255 * torch.tensor(model.pretrained_cfg["mean"]))
        self.register_buffer("std", 255 * torch.tensor(model.pretrained_cfg["std"]))
        self.only_class_tokens = type(model).__name__.endswith("PoolingVisionTransformer")
        self.attention_head = "AttentionPool" in type(getattr(model, "head", None)).__name__

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pictures = rearrange((images - self.mean) / self.std, "n h w c -> n c h w")
        if self.readout > 1 and self.only_class_tokens:
            output, [last] = self.model.forward_intermediates(pictures, indices=1)
            return rearrange(last, "n d h w -> n h w d"), self.model.forward_head(output, pre_logits=True)
        output = self.model.forward_features(pictures)
        maps, summaries = self._split(output)
        if self.readout > 1 and (output.ndim == 3 or self.attention_head):
            summaries = self.model.forward_head(output, pre_logits=True)
        return maps, summaries

    def _split(self, output: Tensor) -> tuple[Tensor, Tensor]:
        if output.ndim == 3:
            prefix = getattr(self.model, "num_prefix_tokens", 0)
            side = isqrt(int(output.shape[1]) - prefix)
            if self.readout > 1:  # CaiT and others do not declare their class token
                prefix = output.shape[1] - side**2
            maps = rearrange(output[:, prefix:], "n (h w) d -> n h w d", h=side)
            return maps, output[:, 0] if prefix else maps.mean((1, 2))
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        maps = output if channels_last else rearrange(output, "n d h w -> n h w d")
        return maps, maps.mean((1, 2))


@cache
def load_encoder(backbone: Backbone, device: torch.device) -> Encoder:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = _googlenet(backbone) if backbone.name == GOOGLENET else _timm_model(backbone)
    encoder = Encoder(model.to(memory_format=torch.channels_last), backbone.readout)
    return encoder.eval().requires_grad_(False).to(device)


def require_usable(backbone: Backbone, device: torch.device) -> None:
    """Run it on one picture, and name the cause and a size that works if it fails. It stays loaded."""

    def trial(size: int) -> None:
        maps, summaries = TorchEncode(device)(replace(backbone, size=size), np.full((1, size, size, 3), 128, np.uint8))
        if maps.shape[-1:] != summaries.shape[1:]:
            raise ValueError(f"its maps have {maps.shape[-1]} channels and its summary has {summaries.shape[-1]}")

    require_size(backbone, trial)


def _googlenet(backbone: Backbone) -> Any:
    from actrec.features.backbones.googlenet import GoogLeNetFeatures  # late, as torchvision takes seconds to import

    return GoogLeNetFeatures(weights_file(GOOGLENET, backbone.pin) if backbone.pretrained else None)


def _timm_model(backbone: Backbone) -> Any:
    return create_timm_model(backbone.name, backbone.size, backbone.pretrained, backbone.pin, num_classes=0)
