"""The contract of a pose estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.layouts import Layout
from actrec.records import Skeleton
from actrec.specs import Part


@dataclass(frozen=True, kw_only=True)
class Estimator(Part):
    """Gives joints from RGB frames.

    Args:
        frames: How many frames of a clip to estimate, evenly spaced in time.
        people: The most people to follow at once.
    """

    frames: int = 40
    people: int = 1

    @property
    def layout(self) -> Layout:
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Identify the weights."""
        raise NotImplementedError

    def estimate(self, frames: Sequence[np.ndarray]) -> Skeleton:
        """Give the joints in a clip's (H, W, 3) uint8 frames. Several threads may call this at once."""
        raise NotImplementedError

    def store(self, run: Path) -> None:
        """Put into a run's folder any weights that another machine could not download."""
