"""One person in one frame, as an estimator gives them to the tracker."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from actrec.pose.squares import Square
from actrec.records import Skeleton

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
