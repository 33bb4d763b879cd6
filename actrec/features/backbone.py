"""The name and the weights of a frozen timm network. `encoder.py` runs it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from actrec.errors import ActrecError
from actrec.specs import Part
from actrec.storage import file_digest

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
MOBILENET = "mobilenetv3_large_100.ra_in1k"


@dataclass(frozen=True)
class Backbone(Part):
    name: str
    size: int  # of the square input, in pixels
    pretrained: bool = True  # False gives fixed random weights, to try the wiring without a download

    def fingerprint(self) -> str:
        """Identify the weights, fetching them if need be."""
        if self.pretrained:
            return file_digest(weights_file(self.name))
        timm_config(self.name)
        return version("torch") + version("timm")


# Runs a backbone on (N, size, size, 3) uint8, and gives (N, H, W, D) maps and (N, D) summaries.
Encode = Callable[[Backbone, np.ndarray], tuple[np.ndarray, np.ndarray]]


@cache
def import_timm() -> Any:
    """Late, as skeleton models never need it, and without the W&B client that it would load if it could."""
    loaded = sys.modules.setdefault("wandb", None)  # type: ignore[arg-type]
    try:
        import timm
    finally:
        if loaded is None:
            sys.modules.pop("wandb", None)
    return timm


def timm_config(name: str) -> Any:
    timm = import_timm()
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        raise ActrecError(f"timm has no backbone named {name!r}. Use a name such as {DINOV2}.")
    return config


@cache
def weights_file(name: str) -> Path:
    """The hub is asked only if the file is not on this machine yet."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = timm_config(name).hf_hub_id
    if not repository:
        raise ActrecError(f"timm has no weights for {name}. Choose another backbone, or set `pretrained` to false.")
    local = try_to_load_from_cache(repository, "model.safetensors")
    try:
        return Path(local if isinstance(local, str) else hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        raise ActrecError(
            f"The weights of {name} could not be downloaded ({type(error).__name__}). "
            "Check the network, or choose another backbone."
        ) from error
