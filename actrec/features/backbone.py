"""Frozen timm networks that turn pictures into feature maps."""

import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from einops import rearrange
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.specs import Part
from actrec.storage import file_digest

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
MOBILENET = "mobilenetv3_large_100.ra_in1k"
_BATCH = 40
_loading = threading.Lock()


@dataclass(frozen=True)
class Backbone(Part):
    name: str
    size: int  # of the square input, in pixels
    pretrained: bool = True  # False gives fixed random weights, to try the wiring without a download

    def fingerprint(self) -> str:
        """Identify the weights, fetching them if need be."""
        if self.pretrained:
            return file_digest(_weights(self.name))
        _pretrained_config(self.name)
        return torch.__version__

    def __call__(self, images: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
        """(N, size, size, 3) uint8 to (N, H, W, D) maps and (N, D) summaries, on the CPU."""
        with _loading:
            encoder = load_encoder(self, device)
        with torch.inference_mode(), torch.autocast(device.type, enabled=device.type == "cuda"):
            batches = [encoder(batch.to(device)) for batch in torch.from_numpy(images).split(_BATCH)]
        maps, summaries = (torch.cat(parts).float().cpu() for parts in zip(*batches, strict=True))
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
            maps = rearrange(output[:, prefix:], "n (h w) d -> n h w d", h=round((output.shape[1] - prefix) ** 0.5))
            return maps, output[:, 0] if prefix else maps.mean((1, 2))
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        maps = output if channels_last else rearrange(output, "n d h w -> n h w d")
        return maps, maps.mean((1, 2))


@cache
def load_encoder(backbone: Backbone, device: torch.device) -> Encoder:
    import timm  # slow to import, and skeleton models never need it

    options: dict[str, Any] = {}
    if _pretrained_config(backbone.name).fixed_input_size:
        options["img_size"] = backbone.size
    if backbone.pretrained:
        options["pretrained_cfg_overlay"] = {"file": _weights(backbone.name)}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = timm.create_model(backbone.name, pretrained=backbone.pretrained, num_classes=0, **options)
    return Encoder(model).eval().requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _pretrained_config(name: str) -> Any:
    import timm

    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        raise ActrecError(f"timm has no backbone named {name!r}. Use a name such as {DINOV2}.")
    return config


@cache
def _weights(name: str) -> Path:
    """The weights' file. The hub is asked only if it is not on this machine yet."""
    local = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
    if isinstance(local, str):
        return Path(local)
    repository = _pretrained_config(name).hf_hub_id
    local = try_to_load_from_cache(repository, "model.safetensors") if repository else None
    try:
        return Path(local if isinstance(local, str) else hf_hub_download(repository, "model.safetensors"))
    except Exception as error:
        raise ActrecError(
            f"The weights of {name} could not be downloaded ({type(error).__name__}). "
            "Check the network, or choose another backbone."
        ) from error
