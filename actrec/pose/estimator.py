"""The contract of a pose estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from actrec.errors import ActrecError
from actrec.layouts import Layout
from actrec.records import Skeleton
from actrec.specs import Part

WEIGHTS_FOLDER = "pose"  # in a run or an export
PEAKS = 8  # of each joint's probability map, that a skeleton keeps


class Follower(Protocol):
    """Follows people through one stream, from one thread at a time."""

    def step(self, rgb: np.ndarray) -> dict[int, Skeleton]:
        """Take the next (H, W, 3) uint8 frame. Give one-frame skeletons by track id, the largest person first."""


@dataclass(frozen=True, kw_only=True)
class Estimator(Part):
    """Gives joints from RGB frames.

    Args:
        frames: How many frames of a clip to estimate, evenly spaced in time.
        people: The most people to follow at once.
    """

    frames: int = 40
    people: int = 1

    def __post_init__(self) -> None:
        if self.frames < 1:
            raise ActrecError(f"frames is {self.frames}. Give 1 or more.")

    @property
    def layout(self) -> Layout:
        raise NotImplementedError

    @property
    def spaces(self) -> tuple[str, ...]:
        return "2D joints", "3D joints"

    def fingerprint(self) -> str:
        """Identify the weights."""
        raise NotImplementedError

    def estimate(self, frames: Sequence[np.ndarray]) -> Skeleton:
        """Give the joints in a clip's (H, W, 3) uint8 frames. Several threads may call this at once."""
        raise NotImplementedError

    def tracker(self) -> Follower:
        raise NotImplementedError

    def store(self, run: Path) -> None:
        """Put into a run's folder any weights that another machine could not download."""

    def bundle(self, export: Path) -> None:
        """Put all of the weights into an export's folder."""
        self.store(export)

    def restore(self, folder: Path) -> Self:
        """The estimator with the weights that a run or an export holds. Its fields alone only name them."""
        return self
