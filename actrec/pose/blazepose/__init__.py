"""Joints from RGB frames, with Google's BlazePose."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.layouts import BLAZEPOSE33, Layout
from actrec.pose.blazepose import networks
from actrec.pose.blazepose.weights import SHA256, read_weights
from actrec.pose.detection import Detection
from actrec.pose.estimator import WEIGHTS_FOLDER, Estimator
from actrec.pose.squares import Square
from actrec.storage.files import write_bytes


@dataclass(frozen=True, kw_only=True)
class BlazePose(Estimator):
    """33 joints in 2D and 3D. `world` is in metres about the hips, and `confidence` is the chance of being visible."""

    @property
    def layout(self) -> Layout:
        return BLAZEPOSE33

    @property
    def spaces(self) -> tuple[str, ...]:
        return "2D joints", "3D joints"

    def detect(self, rgb: np.ndarray, view: Square) -> list[Square]:
        return networks.detect(rgb, view)

    def follow(self, rgb: np.ndarray, square: Square) -> Detection | None:
        return networks.follow(rgb, square)

    def fingerprint(self) -> str:
        """No other weights ever load, so this need not fetch them."""
        return hashlib.sha256("".join(SHA256.values()).encode()).hexdigest()

    def bundle(self, export: Path) -> None:
        for name in SHA256:
            write_bytes(export / WEIGHTS_FOLDER / name, read_weights(name))
