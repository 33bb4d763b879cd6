"""A backbone as a torch module."""

from functools import cache
from math import isqrt
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.features.backbones import GOOGLENET, Backbone, create_timm_model, weights_file
from actrec.features.backbones.precision import lower_precision
from actrec.features.backbones.video import VideoBackbone
from actrec.features.backbones.video_encoders import FrameEncoder, video_encoder


class Encoder(nn.Module):
    """A timm model with its own preprocessing: (N, size, size, 3) pixels to (N, H, W, D) maps and (N, D) summaries.

    In readout 1, the summary is the class token, or else the maps' mean. In readout 2, a transformer or an
    attention-pooled network gives the summary that its own head pools, and PiT gives its last stage's map.
    """

    def __init__(self, model: Any, readout: int) -> None:
        super().__init__()
        self.model, self.readout = model, readout
        self.mean: Tensor = nn.Buffer(255 * torch.tensor(model.pretrained_cfg["mean"]))
        self.std: Tensor = nn.Buffer(255 * torch.tensor(model.pretrained_cfg["std"]))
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


def build_encoder(backbone: Backbone) -> nn.Module:
    """Random weights are the same in every process."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        if isinstance(backbone, VideoBackbone) and not backbone.is_timm:
            return video_encoder(backbone)
        if backbone.name == GOOGLENET:
            from actrec.features.backbones.googlenet import GoogLeNetFeatures  # late: torchvision imports slowly

            model: Any = GoogLeNetFeatures(weights_file(GOOGLENET, backbone.pin) if backbone.pretrained else None)
        else:
            model = create_timm_model(backbone.name, backbone.size, backbone.pretrained, backbone.pin, num_classes=0)
    model = model.to(memory_format=torch.channels_last)
    return FrameEncoder(model) if isinstance(backbone, VideoBackbone) else Encoder(model, backbone.readout)


@cache
def load_encoder(backbone: Backbone, device: torch.device, precision: str = "32") -> nn.Module:
    lower_precision(encoder := build_encoder(backbone).eval().requires_grad_(False), precision)
    return encoder.to(device)
