"""Joints from RGB frames, with Google's BlazePose."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.layouts import BLAZEPOSE33, Layout
from actrec.pose.estimator import PEAKS, WEIGHTS_FOLDER, Estimator
from actrec.pose.networks import JOINTS, Pose
from actrec.pose.tracking import Tracker, check_people, follow, same_person
from actrec.pose.weights import SHA256, read_weights
from actrec.records import Skeleton
from actrec.storage import write_bytes

__all__ = ["BlazePose", "Tracker"]

_SHAPES = {"confidence": (), "world": (3,), "image": (2,), "heat": (PEAKS, 3)}  # of one joint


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
        return Tracker(self.people)

    def bundle(self, export: Path) -> None:
        for name in SHA256:
            write_bytes(export / WEIGHTS_FOLDER / name, read_weights(name))

    def estimate(self, frames: Sequence[np.ndarray]) -> Skeleton:
        """Give the joints in a clip's (H, W, 3) uint8 frames. Several threads may call this at once.

        `world` is in metres about the hips, on a Kinect's axes: x to the picture's left, y up, z away.
        `confidence` is the probability that a joint is visible. Where nobody is seen, all arrays hold 0.
        """
        tracker = self.tracker()
        poses = [tracker.poses(rgb) for rgb in frames]
        self._follow_backwards(frames, poses)
        arrays = {
            name: np.zeros((self.people, len(frames), JOINTS, *shape), np.float32) for name, shape in _SHAPES.items()
        }
        for (person, frame), pose in assign_rows(poses, self.people).items():
            for name, array in arrays.items():
                array[person, frame] = getattr(pose.skeleton, name)[0, 0]
        return Skeleton(self.layout, arrays["confidence"], arrays["world"], arrays["image"], heat=arrays["heat"])

    def _follow_backwards(self, frames: Sequence[np.ndarray], poses: list[dict[int, Pose]]) -> None:
        """Fill in the frames before each detection: following succeeds in many where detecting fails."""
        for index in reversed(range(len(frames) - 1)):
            here = poses[index]
            for track, later in poses[index + 1].items():
                if track not in here and len(here) < self.people:
                    pose = follow(frames[index], later.square)
                    if pose and not any(same_person(pose, other) for other in here.values()):
                        here[track] = pose


def assign_rows(poses: list[dict[int, Pose]], people: int) -> dict[tuple[int, int], Pose]:
    """Key each frame's poses by (person, frame). The track that is largest for longest comes first.

    A track keeps one row. Tracks that are never seen together may share it.
    """
    tracks: dict[int, dict[int, Pose]] = defaultdict(dict)
    for frame, found in enumerate(poses):
        for track, pose in found.items():
            tracks[track][frame] = pose
    rows: dict[tuple[int, int], Pose] = {}
    for seen in sorted(tracks.values(), key=lambda seen: -sum(pose.square.side for pose in seen.values())):
        clashes = [sum((person, frame) in rows for frame in seen) for person in range(people)]
        person = clashes.index(min(clashes))
        rows = {(person, frame): pose for frame, pose in seen.items()} | rows
    return rows
