"""The contract of a pose estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from actrec.errors import ActrecError
from actrec.layouts import Layout
from actrec.pose.squares import Square
from actrec.records import Skeleton
from actrec.storage.specs import Part

WEIGHTS_FOLDER = "pose"  # in a run or an export
PEAKS = 8  # of each joint's probability map, that a skeleton keeps
MAIN_JOINTS = "nose", "head", "shoulder", "elbow", "wrist", "hip", "knee", "ankle"  # the ends of their names


@dataclass(frozen=True)
class Detection:
    """One person in one frame."""

    skeleton: Skeleton
    square: Square  # where to look for them next
    score: float = 1.0  # the probability that a person is there
    clarity: float = 1.0  # the mean height of the heat maps' peaks, over the main joints inside the picture

    @cached_property
    def points(self) -> np.ndarray:
        """(joints, 2) pixels of the main joints in sight, or of all in sight where the layout names none."""
        return self.joints(MAIN_JOINTS)

    def joints(self, parts: tuple[str, ...]) -> np.ndarray:
        assert self.skeleton.image is not None
        seen = self.skeleton.confidence[0, 0] > 0
        named = seen & [name.endswith(parts) for name in self.skeleton.layout]
        return self.skeleton.image[0, 0, named if named.any() else seen]

    def distance(self, other: "Detection") -> float:
        return float(np.linalg.norm(self.points.mean(axis=0) - other.points.mean(axis=0)))

    def holds(self, other: "Detection") -> bool:
        """Does the middle of the other lie within the bounds of these joints?"""
        middle = other.points.mean(axis=0)
        return bool(((self.points.min(axis=0) <= middle) & (middle <= self.points.max(axis=0))).all())

    def coincides(self, other: "Detection") -> bool:
        """Do the trunks lie on each other? Either may have left and right swapped, so pairs are averaged."""
        gaps = [self.joints((part,)).mean(axis=0) - other.joints((part,)).mean(axis=0) for part in ("shoulder", "hip")]
        return bool(np.linalg.norm(gaps, axis=1).min() < 0.08 * max(self.square.side, other.square.side))


class Network(Protocol):
    """What the tracker needs of a pose network."""

    def detect(self, rgb: np.ndarray, view: Square) -> list[Square]:
        """Give a square for each candidate person in `view`, the likeliest first."""

    def follow(self, rgb: np.ndarray, square: Square) -> Detection | None:
        """Give the pose of the person in or near `square`, if there is one."""


class Follower(Protocol):
    """Follows people through one stream, from one thread at a time."""

    def step(self, rgb: np.ndarray) -> dict[int, Skeleton]:
        """Take the next (H, W, 3) uint8 frame. Give one-frame skeletons by track id, the person who acts first."""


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
