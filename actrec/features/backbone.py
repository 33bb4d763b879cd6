"""The name and the weights of a frozen network. `encoder.py` runs it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np

from actrec.errors import ActrecError, BadFile
from actrec.specs import Part
from actrec.storage import file_digest, models_folder, write_bytes

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
MOBILENET = "mobilenetv3_large_100.ra_in1k"
GOOGLENET = "googlenet"  # torchvision's; every other name is timm's
GOOGLENET_URL = "https://download.pytorch.org/models/googlenet-1378be20.pth"


@dataclass(frozen=True)
class Backbone(Part):
    name: str
    size: int  # of the square input, in pixels
    pretrained: bool = True  # False gives fixed random weights, to try the wiring without a download

    def fingerprint(self) -> str:
        """Identify the weights, fetching them if need be."""
        if self.pretrained:
            return file_digest(googlenet_file() if self.name == GOOGLENET else weights_file(self.name))
        if self.name != GOOGLENET:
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


def googlenet_file() -> Path:
    """torchvision names a file by the start of its SHA-256."""
    path = models_folder() / GOOGLENET_URL.rpartition("/")[2]
    if not path.is_file():
        try:
            with urlopen(GOOGLENET_URL, timeout=30) as response:
                content = response.read()
        except (OSError, HTTPException) as error:
            raise ActrecError(
                f"The weights of {GOOGLENET} could not be downloaded ({type(error).__name__}). "
                f"Check the network, put {GOOGLENET_URL} in {path.parent}, or choose another backbone."
            ) from error
        write_bytes(path, content)
    if not file_digest(path).startswith(path.stem.rpartition("-")[2]):
        raise BadFile(path, "its checksum is wrong", "Delete it, and it is downloaded again")
    return path
