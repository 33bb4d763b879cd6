"""Joints from RGB frames, with Google's BlazePose."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.layouts import BLAZEPOSE33, Layout
from actrec.pose import networks
from actrec.pose.clips import track_clip
from actrec.pose.estimator import WEIGHTS_FOLDER, Estimator
from actrec.pose.tracking import Tracker, check_people
from actrec.pose.blazepose.weights import SHA256, read_weights
from actrec.records import Skeleton
from actrec.storage.files import write_bytes


@dataclass(frozen=True, kw_only=True)
class BlazePose(Estimator):
    def __post_init__(self) -> None:
        super().__post_init__()
        check_people(self.people)

    @property
    def layout(self) -> Layout:
        return BLAZEPOSE33

    def fingerprint(self) -> str:
        """Identify the weights. No others ever load, so this need not fetch them."""
        return hashlib.sha256("".join(SHA256.values()).encode()).hexdigest()

    def tracker(self) -> Tracker:
        return Tracker(networks, self.people)

    def bundle(self, export: Path) -> None:
        for name in SHA256:
            write_bytes(export / WEIGHTS_FOLDER / name, read_weights(name))

    def estimate(self, frames: Sequence[np.ndarray]) -> Skeleton:
        """Give the joints in a clip's (H, W, 3) uint8 frames. Several threads may call this at once.

        `world` is in metres about the hips, on a Kinect's axes: x to the picture's left, y up, z away.
        `confidence` is the probability that a joint is visible. Where nobody is seen, all arrays hold 0.
        """
        return track_clip(self.tracker(), frames, self.layout)
