"""The name and the weights of a frozen network. `encoder.py` runs it."""

import re
import sys
from dataclasses import dataclass, replace
from functools import cache
from http.client import HTTPException
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np

from actrec.errors import ActrecError, BadFile
from actrec.storage.files import file_digest, models_folder, write_bytes
from actrec.storage.specs import Part

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
MOBILENET = "mobilenetv3_large_100.ra_in1k"
GOOGLENET = "googlenet"  # torchvision's; every other name is timm's
GOOGLENET_URL = "https://download.pytorch.org/models/googlenet-1378be20.pth"
HUB_PREFIX = "hf-hub:"


@dataclass(frozen=True)
class Pin(Part):
    """The very weights that a run was trained on. GoogLeNet's are not on the hub, and have only a digest."""

    digest: str  # the first half of the file's SHA-256
    repository: str | None = None
    revision: str | None = None  # a commit of the repository


@dataclass(frozen=True)
class Backbone(Part):
    """A frozen image network. The data module sets `pin` before it extracts."""

    name: str
    size: int  # of the square input, in pixels
    pretrained: bool = True  # False gives fixed random weights, to try the wiring without a download
    pin: Pin | None = None
    readout: int = 2  # the version of the rule that takes maps and a summary from the network; see `Encoder`

    @property
    def file_stem(self) -> str:
        """A name for it that any file system takes."""
        return re.sub(r"[^\w.-]", "_", f"{self.name}-{self.size}{'' if self.pretrained else '-random'}")

    @property
    def takes_low_precision(self) -> bool:
        """Whether it runs in bfloat16 or int8 on a CPU."""
        return False

    @property
    def blank(self) -> np.ndarray:
        """A grey input."""
        return np.full((self.size, self.size, 3), 128, np.uint8)

    def fingerprint(self) -> str:
        """Identify the weights, fetching them if need be."""
        if self.pretrained:
            return file_digest(weights_file(self.name, self.pin))
        if self.name != GOOGLENET:
            timm_config(self.name)
        return version("torch") + version("timm")

    def like(self, other: "Backbone") -> "Backbone":
        """With the weights and the readout of a stored backbone."""
        return replace(self, pin=other.pin, readout=other.readout)

    def pinned(self) -> "Backbone":
        """Tied to the weights that its name gives on this machine, unless it is tied to some already."""
        if self.pin or not self.pretrained:
            return self
        file = weights_file(self.name)
        hub = () if self.name == GOOGLENET else (_hub_source(self.name)[0], file.parent.name)
        return replace(self, pin=Pin(file_digest(file), *hub))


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


def create_timm_model(name: str, size: int, pretrained: bool, pin: Pin | None = None, **options: Any) -> Any:
    """A timm model for square pictures of this size. `options` are those of `timm.create_model`."""
    config = timm_config(name, pin)
    if config.fixed_input_size and tuple(config.input_size[1:]) != (size, size):
        options["img_size"] = size
    if pretrained:  # with a `source`, timm would ignore the file
        options["pretrained_cfg_overlay"] = {"file": weights_file(name, pin), "source": None}
    return import_timm().create_model(_exact_name(name, pin), pretrained=pretrained, **options)


def timm_config(name: str, pin: Pin | None = None) -> Any:
    """timm's `PretrainedCfg` for a name in its registry, or for hf-hub:OWNER/REPOSITORY[@REVISION]."""
    timm = import_timm()
    if name.startswith(HUB_PREFIX):
        try:
            config, architecture, _ = timm.models.load_model_config_from_hf(
                _exact_name(name, pin).removeprefix(HUB_PREFIX)
            )
            if timm.is_model(architecture):
                return timm.models.PretrainedCfg(**config)
        except (KeyError, TypeError, ValueError):
            pass
        raise ActrecError(
            f"The config.json of {name} describes no model that timm {timm.__version__} has. "
            "Choose a repository of a timm model, or upgrade timm."
        )
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        raise ActrecError(
            f"timm has no backbone named {name!r}. Use a name such as {DINOV2}, or {HUB_PREFIX}OWNER/REPOSITORY."
        )
    return config


def weights_file(name: str, pin: Pin | None = None) -> Path:
    """The file of a backbone's weights. With a pin, any other weights than its own are refused."""
    file = googlenet_file() if name == GOOGLENET else _hub_file(name, "model.safetensors", pin)
    if pin and file_digest(file) != pin.digest:
        raise ActrecError(
            f"{file.resolve()} holds other weights of {name} than the run was trained on (its digest is "
            f"{file_digest(file)}, not {pin.digest}). Delete it, and they are downloaded again; or train the run again."
        )
    return file


def _exact_name(name: str, pin: Pin | None) -> str:
    """A hub name with its commit, which timm then finds on this machine without asking the hub."""
    if not name.startswith(HUB_PREFIX):
        return name
    return f"{HUB_PREFIX}{_hub_source(name)[0]}@{_hub_file(name, 'config.json', pin).parent.name}"


def _hub_source(name: str) -> tuple[str, str | None]:
    """The repository that a name stands for, and the revision if it gives one."""
    source = name.removeprefix(HUB_PREFIX) if name.startswith(HUB_PREFIX) else timm_config(name).hf_hub_id
    if not source:
        raise ActrecError(f"timm has no weights for {name}. Choose another backbone, or set `pretrained` to false.")
    repository, _, revision = source.partition("@")
    return repository, revision or None


def _hub_file(name: str, filename: str, pin: Pin | None) -> Path:
    """A file in the folder of its commit. The hub is asked only if the file is not on this machine yet."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, revision = (pin.repository, pin.revision) if pin and pin.repository else _hub_source(name)
    try:
        local = try_to_load_from_cache(repository, filename, revision=revision)
        return Path(local if isinstance(local, str) else hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        if pin:
            raise ActrecError(
                f"The run was trained on revision {revision} of {repository}, whose {filename} is not on this machine "
                f"and could not be downloaded ({type(error).__name__}). Check the network, copy the Hugging Face "
                "cache of the machine that trained it, or train the run again."
            ) from error
        raise ActrecError(
            f"The {filename} of {name} could not be downloaded ({type(error).__name__}). "
            f"Check the network and that {repository} has such a file, or choose another backbone."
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
