"""Running a backbone in torch. The rest of `features` is NumPy, so an export can use it without torch."""

import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.features.backbone import GOOGLENET, Backbone, import_timm, timm_config, weights_file

_BATCH = 40
_loading = threading.Lock()


@dataclass(frozen=True)
class TorchEncode:
    device: torch.device

    def __call__(self, backbone: Backbone, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with _loading:
            encoder = load_encoder(backbone, self.device)
        with torch.inference_mode(), torch.autocast("cuda", enabled=self.device.type == "cuda"):
            batches = [encoder(batch.to(self.device)) for batch in torch.from_numpy(images).split(_BATCH)]
        maps, summaries = (torch.cat(parts).float().cpu().numpy() for parts in zip(*batches, strict=True))
        return maps, summaries


class Encoder(nn.Module):
    """A timm model with its own preprocessing. The summary is its class token, or else the maps' mean."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", 255 * torch.tensor(model.pretrained_cfg["mean"]))
        self.register_buffer("std", 255 * torch.tensor(model.pretrained_cfg["std"]))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model.forward_features(rearrange((images - self.mean) / self.std, "n h w c -> n c h w"))
        if output.ndim == 3:
            prefix = getattr(self.model, "num_prefix_tokens", 0)
            side = round((output.shape[1] - prefix) ** 0.5)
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
    return Encoder(model.to(memory_format=torch.channels_last)).eval().requires_grad_(False).to(device)


def _googlenet(backbone: Backbone) -> Any:
    from actrec.features.googlenet import GoogLeNetFeatures  # late, as torchvision takes seconds to import

    return GoogLeNetFeatures(backbone.pretrained)


def _timm_model(backbone: Backbone) -> Any:
    options: dict[str, Any] = {}
    if timm_config(backbone.name).fixed_input_size:
        options["img_size"] = backbone.size
    if backbone.pretrained:
        options["pretrained_cfg_overlay"] = {"file": weights_file(backbone.name)}
    return import_timm().create_model(backbone.name, pretrained=backbone.pretrained, num_classes=0, **options)
