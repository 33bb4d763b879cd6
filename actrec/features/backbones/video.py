"""The name and the weights of a network that reads a window of frames. `video_encoders.py` runs it."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from actrec.errors import ActrecError
from actrec.features.backbones import GOOGLENET, HUB_PREFIX, Backbone, Pin, hub, timm_config
from actrec.storage.files import digest, file_digest

_IMAGE_MODELS = {"frames": 8, "size": 224}  # the most pixels, as some were trained on far larger pictures
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "zoom": 1.0}


@dataclass(frozen=True)
class VideoBackbone(Backbone):
    """A video model of Hugging Face transformers, or a timm model on each frame.

    A `size` or `frames` of 0 stands for the model's own, which `pinned` fills in.
    """

    frames: int = 0
    zoom: float = 1.0  # the share of a picture's shorter side that the centre crop keeps

    @property
    def is_timm(self) -> bool:
        return self.name.startswith(HUB_PREFIX) or not ("/" in self.name or Path(self.name).is_absolute())

    @property
    def takes_low_precision(self) -> bool:
        return not self.is_timm

    @property
    def file_stem(self) -> str:
        """Without the place of a folder."""
        return f"{Backbone(Path(self.name).name, self.size, self.pretrained).file_stem}-{digest(vars(self))[:8]}"

    @property
    def blank(self) -> np.ndarray:
        return np.full((self.frames, self.size, self.size, 3), 128, np.uint8)

    @property
    def folder(self) -> Path:
        return hub.model_folder(self.name, self.pin, self.pretrained)

    def settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its config and its preprocessing. The default model's are transformers' defaults, and need no download."""
        if self.name == hub.XCLIP and not self.pretrained:
            return {"model_type": "xclip"}, _IMAGENET
        return hub.read_config(self.name, self.folder), hub.read_preprocessor(self.folder)

    def weights(self) -> Path:
        """With a pin, any other weights than its own are refused."""
        file = hub.find(self.folder, hub.WEIGHTS)
        assert file is not None
        if self.pin and file_digest(file) != self.pin.digest:
            raise ActrecError(
                f"{file.resolve()} holds other weights than the run was trained on. Put those back or, if it was "
                "downloaded, delete it; or train the run again."
            )
        return file

    def fingerprint(self) -> str:
        if self.is_timm:
            return super().fingerprint()
        return digest(self.settings(), file_digest(self.weights()) if self.pretrained else version("transformers"))

    def like(self, other: Backbone) -> "VideoBackbone":
        return replace(self, pin=other.pin if other.name == self.name else None).pinned()

    def pinned(self) -> "VideoBackbone":
        if self.is_timm:
            own = 224 if self.name == GOOGLENET else timm_config(self.name, self.pin).input_size[-1]
            size, frames = self.size or min(own, _IMAGE_MODELS["size"]), self.frames or _IMAGE_MODELS["frames"]
            return replace(self, size=size, frames=frames, pin=super().pinned().pin)
        (config, preprocessing), pin = self.settings(), self.pin
        vision = config.get("vision_config") or config
        frames = vision.get("frames_per_clip") or vision.get("num_frames", 8)
        size = vision.get("crop_size") or vision.get("image_size", 224)
        if config["model_type"] != "vjepa2" and (self.frames or frames, self.size or size) != (frames, size):
            raise ActrecError(
                f"{self.name} has learnt its positions for {frames} frames of {size} pixels. "
                "Leave num_frames and crop_size unset, or choose V-JEPA 2 or a timm model."
            )
        if self.pretrained and not pin:
            source = () if Path(self.name).is_absolute() else (self.name.partition("@")[0], self.folder.name)
            pin = Pin(file_digest(self.weights()), *source)
        return replace(self, size=self.size or size, frames=self.frames or frames, zoom=preprocessing["zoom"], pin=pin)
