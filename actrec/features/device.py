"""Running backbones and extractors' networks in torch."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.features.backbones import Backbone
from actrec.features.backbones.encoder import load_encoder
from actrec.features.backbones.precision import cpu_precision
from actrec.features.backbones.sizes import require_size
from actrec.features.base import Extractor
from actrec.features.batch import Backend

_loading = threading.Lock()
_AUTOCASTS: dict[str, list[torch.dtype | None]] = {"16-mixed": [torch.float16, None], "bf16": [torch.bfloat16]}


@dataclass(frozen=True)
class TorchBackend(Backend):
    """Feature maps stay on the device, and only pooled features come back. They are always finite."""

    device: torch.device

    def precision(self, backbones: Iterable[Backbone]) -> str:
        """Their arithmetic. Features differ by it, so it is a part of their cache key."""
        if self.device.type != "cpu":
            return "16-mixed" if self.device.type == "cuda" else "32"
        return cpu_precision() if any(each.takes_low_precision for each in backbones) else "32"

    def place(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array).to(self.device, non_blocking=self.device.type == "cuda")

    @torch.no_grad()
    def encode(self, backbone: Backbone, images: np.ndarray) -> list[Tensor]:
        """Pictures that overflow float16 are run again in float32."""
        with _loading:
            encoder = load_encoder(backbone, self.device, precision := self.precision([backbone]))
        pictures = 40 if self.device.type == "cpu" else 256
        batches = self.place(images).split(max(pictures // math.prod(images.shape[1:-3]), 1))
        for kind in _AUTOCASTS.get(precision, [None]):
            with torch.autocast(self.device.type, kind, enabled=kind is not None):
                outputs = [torch.cat(parts).float() for parts in zip(*map(encoder, batches), strict=True)]
            if all(each.isfinite().all() for each in outputs):
                return outputs
        raise _not_finite(backbone.name)

    @torch.no_grad()
    def forward(self, extractor: Extractor, inputs: dict[str, Any]) -> np.ndarray:
        with _loading:
            network = load_network(extractor, self.device)
        if network is None:
            [features] = inputs.values()
        elif not (features := network(**{name: self.place(x) for name, x in inputs.items()})).isfinite().all():
            raise _not_finite(type(extractor).__name__)
        return torch.as_tensor(features).cpu().numpy()

    def require_usable(self, backbone: Backbone) -> None:
        """Run it on one picture, and name the cause and a size that works if it fails. It stays loaded."""

        def trial(size: int) -> None:
            maps, summaries = self.encode(resized := replace(backbone, size=size), resized.blank[None])
            if maps.shape[-1:] != summaries.shape[1:]:
                raise ValueError(f"its maps have {maps.shape[-1]} channels and its summary has {summaries.shape[-1]}")

        require_size(backbone, trial)


CPU = TorchBackend(torch.device("cpu"))


@cache
def load_network(extractor: Extractor, device: torch.device) -> nn.Module | None:
    """Random weights are the same in every process."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        network = extractor.network()
    return None if network is None else network.eval().requires_grad_(False).to(device)


def _not_finite(name: str) -> ActrecError:
    return ActrecError(
        f"{name} gives features that are not finite, even in float32. "
        "Its weights are damaged or untrained: choose another backbone."
    )
