"""The files of a video model of Hugging Face transformers, from a folder or from the hub. None of them is code."""

from functools import cache
from pathlib import Path
from typing import Any

from actrec.errors import ActrecError, BadFile, stored
from actrec.features.backbones import Pin
from actrec.storage.files import read_json

XCLIP = "microsoft/xclip-base-patch32"
FAMILIES = {"xclip": "X-CLIP", "vjepa2": "V-JEPA 2", "videomae": "VideoMAE", "timesformer": "TimeSformer"}
WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # transformers reads the second with `weights_only`
PREPROCESSORS = ("video_preprocessor_config.json", "preprocessor_config.json")
_TOKENIZERS = ("tokenizer.json", "vocab.json")
_AGAIN = "Save the model and its processor there with `save_pretrained`, or delete it if it was downloaded"


def find(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


@cache
def model_folder(name: str, pin: Pin | None, weights: bool = True) -> Path:
    """The folder of a whole model of a known family. The hub is asked only for what is not on this machine."""
    if Path(name).is_absolute() or name.startswith((".", "~")):
        if not (folder := Path(name)).is_dir():
            raise BadFile(name, "there is no such folder", "Give that of a video model, or a name on the hub")
    elif not (cached := _cached(name, pin)) or _lacking(name, folder := cached, weights):
        folder = _download(name, pin, ["*.json", "merges.txt"])
        if (folder / "config.json").is_file():
            read_config(name, folder)  # a model that cannot be used is refused before its weights are fetched
            for file in WEIGHTS if weights else ():
                if not find(folder, WEIGHTS):
                    _download(name, Pin("", name, folder.name), [file])
    if lacking := _lacking(name, folder, weights):
        raise BadFile(name, f"it has no {lacking}", "Choose another model, or save all of it with `save_pretrained`")
    return folder


def read_config(name: str, folder: Path) -> dict[str, Any]:
    with stored(folder / "config.json", AttributeError, remedy=_AGAIN):
        config = read_json(folder / "config.json")
        family = str(config.get("model_type"))
    remedy = f"Choose a model of {', '.join(FAMILIES.values())}, such as {XCLIP}"
    if config.get("auto_map"):
        raise BadFile(name, "it needs code from its repository, which actrec never runs", remedy)
    if family not in FAMILIES:
        raise BadFile(name, f"its model_type is {family}, which is no video model that actrec knows", remedy)
    return config


def read_preprocessor(folder: Path) -> dict[str, Any]:
    """The pixels' `mean` and `std`, and `zoom`: the share of a picture's shorter side that the centre crop keeps."""

    def side(size: Any) -> int:
        return size.get("shortest_edge") or size["height"] if isinstance(size, dict) else size

    with stored(file := find(folder, PREPROCESSORS) or folder, ArithmeticError, AttributeError, remedy=_AGAIN):
        settings = read_json(file)
        crops = settings.get("do_center_crop", True) and "crop_size" in settings
        zoom = side(settings["crop_size"]) / side(settings["size"]) if crops else 1.0
        return {"mean": settings["image_mean"], "std": settings["image_std"], "zoom": min(zoom, 1.0)}


def _lacking(name: str, folder: Path, weights: bool) -> str | None:
    if not (folder / "config.json").is_file():
        return "config.json"
    with_text = read_config(name, folder)["model_type"] == "xclip"
    wanted = [PREPROCESSORS, *[WEIGHTS] * weights, *[_TOKENIZERS] * (weights and with_text)]
    return next((" or ".join(names) for names in wanted if not find(folder, names)), None)


def _source(name: str, pin: Pin | None) -> tuple[str, str | None]:
    repository, _, revision = name.partition("@")
    return repository, pin.revision if pin else revision or None


def _cached(name: str, pin: Pin | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _source(name, pin)
    try:
        config = try_to_load_from_cache(repository, "config.json", revision=revision)
    except ValueError:
        raise BadFile(name, "it is neither a folder nor a name on the hub", f"Give one such as {XCLIP}") from None
    return Path(config).parent if isinstance(config, str) else None


def _download(name: str, pin: Pin | None, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    repository, revision = _source(name, pin)
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=files))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        raise ActrecError(
            f"{repository}{f' at revision {revision}' if revision else ''} is not on this machine, and could not be "
            f"downloaded ({type(error).__name__}). Check its name and the network, or give a folder that holds it."
        ) from error
