"""Telling the person who acts from bystanders, by how far their joints travel."""

from dataclasses import dataclass

import numpy as np

from actrec.pose.detection import Detection
from actrec.pose.motion import Motion

_SWAY = 0.05  # of a person's square. Less than this is swaying, or the network's jitter
_LEAP = 0.2  # of the square. More than this in one step is mostly the network's error
_ACTING = 0.1  # of the square: the recent travel of a person who acts
_MEMORY = 0.9  # the share of the recent travel that is left after a step
_BYSTANDER = 1 / 3  # of the travel of the person who acts


@dataclass
class Activity:
    """How far one person's joints have travelled through the scene, in pixels."""

    rest: np.ndarray  # (joints, 2): where they were after the last movement
    side: float  # of the person's square
    recent: float = 0.0
    total: float = 0.0
    stirs: int = 0  # steps in which the picture changed round them

    @property
    def acting(self) -> bool:
        return self.recent >= _ACTING * self.side

    @property
    def busy(self) -> bool:
        """Do they do so much that nobody else need be looked for?"""
        return self.recent >= _ACTING / _BYSTANDER * self.side

    @property
    def acted(self) -> bool:
        return self.total >= _ACTING * self.side

    def advance(self, motion: Motion) -> None:
        self.rest = motion.with_camera(self.rest)
        self.recent *= _MEMORY

    def add(self, pose: Detection, motion: Motion) -> None:
        """Count the joint that went farthest, among those where the picture changed too.

        Each is measured from the nearest joint at rest, so a network that swaps left and right adds nothing.
        """
        self.side, self.stirs = pose.square.side, self.stirs + motion.stirs(pose.points)
        distances = np.linalg.norm(pose.points[:, None] - self.rest, axis=2).min(axis=1)
        travel = float((distances * motion.moved(pose.points)).max())
        if travel > _SWAY * self.side:
            travel = min(travel, _LEAP * self.side)
            self.rest, self.recent, self.total = pose.points, self.recent + travel, self.total + travel

    def stands_by(self, other: "Activity") -> bool:
        """Is this person a bystander to what the other does now?"""
        return (other.acting and self.recent < _BYSTANDER * other.recent) or self._stiller(other)

    def stood_by(self, other: "Activity") -> bool:
        """Was this person a bystander to all that the other has done?"""
        return (other.acted and self.total < _BYSTANDER * other.total) or self._stiller(other)

    def _stiller(self, other: "Activity") -> bool:
        """Where the joints show nothing, as with small movements or a limb that the network misses, pixels decide."""
        return not self.acted and self.stirs + 1 < _BYSTANDER * other.stirs
