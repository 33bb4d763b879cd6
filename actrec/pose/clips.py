"""Following people through a whole clip, where later frames can correct earlier ones."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from actrec.pose.detection import PEAKS, Detection
from actrec.pose.tracking import Track, Tracker
from actrec.records import Skeleton

_SHAPES = {"confidence": (), "world": (3,), "image": (2,), "heat": (PEAKS, 3)}  # of one joint


def track_clip(tracker: Tracker, frames: Sequence[np.ndarray]) -> Skeleton:
    """Give the joints of a new tracker's people in these frames. Where nobody is seen, all arrays hold 0."""
    poses, tracks = [], {}
    beside: dict[int, set[int]] = defaultdict(set)  # a track itself forgets those that have ended
    for rgb in frames:
        poses.append(tracker.poses(rgb))
        for i, track in tracker.tracks.items():
            tracks[i] = track
            beside[i] |= track.beside
    _follow_backwards(tracker, frames, poses, tracks)
    layout, in_3d = tracker.estimator.layout, "3D joints" in tracker.estimator.spaces
    shape = tracker.people, len(frames), len(layout)
    arrays = {name: np.zeros(shape + each, np.float32) for name, each in _SHAPES.items() if in_3d or name != "world"}
    for (person, frame), pose in _assign_rows(poses, tracks, beside, tracker.people).items():
        for name, array in list(arrays.items()):
            if (values := getattr(pose.skeleton, name)) is None:  # not every estimator has heat maps
                del arrays[name]
            else:
                array[person, frame] = values[0, 0]
    return Skeleton(layout, **arrays)  # type: ignore[arg-type]


def _follow_backwards(
    tracker: Tracker, frames: Sequence[np.ndarray], poses: list[dict[int, Detection]], tracks: dict[int, Track]
) -> None:
    """Fill in the frames before each detection: following succeeds in many where detecting fails."""
    for index in reversed(range(len(frames) - 1)):
        here = poses[index]
        for i, later in poses[index + 1].items():
            ahead = sum(not tracks[j].activity.stood_by(tracks[i].activity) for j in here)
            if i not in here and ahead < tracker.people:
                pose = tracker.follow(frames[index], later.square)
                if pose and not any(pose.coincides(other) for other in here.values()):
                    here[i] = pose


def _assign_rows(
    poses: list[dict[int, Detection]], tracks: dict[int, Track], beside: dict[int, set[int]], people: int
) -> dict[tuple[int, int], Detection]:
    """Key each frame's poses by (person, frame). Of those who act, the one who is largest for longest comes first.

    A track keeps one row. Tracks may share it, but a bystander never fills the gaps of the person who acts.
    """
    seen: dict[int, dict[int, Detection]] = defaultdict(dict)
    for frame, found in enumerate(poses):
        for i, pose in found.items():
            seen[i][frame] = pose

    def stood_by(i: int, j: int) -> bool:
        together = j in beside[i] or seen[i].keys() & seen[j].keys()
        return bool(together) and tracks[i].activity.stood_by(tracks[j].activity)

    def rank(i: int) -> tuple[bool, float]:
        return any(stood_by(i, j) for j in seen), -sum(pose.square.side for pose in seen[i].values())

    rows: dict[tuple[int, int], Detection] = {}
    holders: dict[int, list[int]] = {person: [] for person in range(people)}
    for i in sorted(seen, key=rank):
        if free := [person for person, held in holders.items() if not any(stood_by(i, j) for j in held)]:
            person = min(free, key=lambda person: sum((person, frame) in rows for frame in seen[i]))
            rows = {(person, frame): pose for frame, pose in seen[i].items()} | rows
            holders[person].append(i)
    return rows
