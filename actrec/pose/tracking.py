"""Following people through a stream of frames."""

import math
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from actrec.errors import ActrecError
from actrec.layouts import BLAZEPOSE33
from actrec.pose.networks import Pose, detect, locate
from actrec.pose.search import Search
from actrec.pose.squares import Square
from actrec.records import Skeleton

MAX_PEOPLE = 16
MAX_GAP = 15  # steps for which a lost person keeps their id
SEARCH_EVERY = 5  # steps between searches for more people, while somebody is being followed

_RETRIES = 4  # steps for which a person is looked for where they were last seen
_MIN_SCORE = 0.5
# The person score stays high on benches, trees and horses, where the heat maps are flat.
_CLARITY_TO_START = 0.45
_CLARITY_TO_START_LYING = 0.55  # most false detections lie along a fence or a horizon
_CLARITY_TO_KEEP = 0.36
_MAX_CANDIDATES = 2  # false detections tried in one view
_TRUNK = [BLAZEPOSE33.index(f"{side}_{part}") for part in ("shoulder", "hip") for side in ("left", "right")]


@dataclass
class _Track:
    pose: Pose
    step: int  # when it was last seen


class Tracker:
    """Follows up to `people` people. One tracker serves one stream, from one thread at a time."""

    def __init__(self, people: int = 1) -> None:
        check_people(people)
        self.people = people
        self._tracks: dict[int, _Track] = {}
        self._ids = count()
        self._step = -1
        self._search: Search | None = None

    def step(self, rgb: np.ndarray) -> dict[int, Skeleton]:
        """Take the next (H, W, 3) uint8 frame. Give one-frame skeletons by track id, the largest person first."""
        poses = sorted(self.poses(rgb).items(), key=lambda item: -item[1].square.side)
        return {track: pose.skeleton for track, pose in poses}

    def poses(self, rgb: np.ndarray) -> dict[int, Pose]:
        """As `step`, with each person's score and square."""
        check_frame(rgb)
        self._step += 1
        self._tracks = {i: track for i, track in self._tracks.items() if self._step - track.step <= MAX_GAP + 1}
        found: dict[int, Pose] = {}
        lost = []
        # Where two tracks meet, the one seen last wins, and then the older.
        for i, track in sorted(self._tracks.items(), key=lambda item: -item[1].step):
            if self._step - track.step <= _RETRIES and len(found) < self.people:
                pose = follow(rgb, track.pose.square)
                if pose and not any(same_person(pose, other) for other in found.values()):
                    found[i] = pose
                else:
                    lost.append(track.pose.square)
        if len(found) < self.people and (lost or not found or self._step % SEARCH_EVERY == 0):
            self._find_more(rgb, found, lost)
        self._tracks.update({i: _Track(pose, self._step) for i, pose in found.items()})
        return found

    def _find_more(self, rgb: np.ndarray, found: dict[int, Pose], lost: list[Square]) -> None:
        height, width, _ = rgb.shape
        if self._search is None or self._search.size != (width, height):
            self._search = Search(width, height)
        nearby = [replace(square, side=1.6 * square.side, angle=0.0) for square in lost]
        for view in nearby + self._search.views(rgb, [pose.square for pose in found.values()]):
            failures = 0
            for square in detect(rgb, view):
                if any(square.offset(other.square) < 0.1 for other in found.values()):
                    continue
                start = _CLARITY_TO_START if math.cos(square.angle) > 0.5 else _CLARITY_TO_START_LYING
                pose = follow(rgb, square, _CLARITY_TO_KEEP if view in nearby else start)
                if pose and not any(same_person(pose, other) for other in found.values()):
                    found[self._identify(pose, found)] = pose
                    if len(found) == self.people:
                        return
                elif (failures := failures + 1) == _MAX_CANDIDATES:
                    break

    def _identify(self, pose: Pose, found: dict[int, Pose]) -> int:
        """Give the id of the nearest lost person within reach, or a new one."""
        offsets = {i: pose.square.offset(track.pose.square) for i, track in self._tracks.items() if i not in found}
        nearest = min(offsets, key=offsets.__getitem__, default=None)
        return nearest if nearest is not None and offsets[nearest] < 1 else next(self._ids)


def follow(rgb: np.ndarray, square: Square, clarity: float = _CLARITY_TO_KEEP) -> Pose | None:
    """Give the pose of a person in or near `square`. If they have moved, centre them and look again."""
    pose = locate(rgb, square)
    if pose.score >= _MIN_SCORE and not pose.square.matches(square):
        pose = locate(rgb, pose.square)
    return pose if pose.score >= _MIN_SCORE and pose.clarity >= clarity else None


def same_person(one: Pose, other: Pose) -> bool:
    """Do the trunks lie on each other? Either may have left and right swapped, so pairs are averaged."""
    assert one.skeleton.image is not None and other.skeleton.image is not None
    gaps = (one.skeleton.image - other.skeleton.image)[0, 0, _TRUNK].reshape(2, 2, 2).mean(axis=1)
    return bool(np.linalg.norm(gaps, axis=1).min() < 0.08 * max(one.square.side, other.square.side))


def check_people(people: int) -> None:
    if not 1 <= people <= MAX_PEOPLE:
        raise ActrecError(f"people is {people}. Give a number from 1 to {MAX_PEOPLE}.")


def check_frame(rgb: np.ndarray) -> None:
    if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8 or not rgb.size:
        raise ActrecError(f"A frame is {rgb.dtype} of shape {rgb.shape}. Give uint8 RGB, (height, width, 3).")
