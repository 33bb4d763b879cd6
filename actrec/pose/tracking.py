"""Following people through a stream of frames."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from actrec.errors import ActrecError
from actrec.pose.actor import Activity
from actrec.pose.detection import Detection
from actrec.pose.motion import Motion
from actrec.pose.search import Search
from actrec.pose.squares import Square
from actrec.records import Skeleton

if TYPE_CHECKING:
    from actrec.pose.estimator import Estimator

MAX_PEOPLE = 16
MAX_GAP = 15  # steps for which a lost person keeps their id
SEARCH_EVERY = 5  # steps between searches for more people, while somebody is being followed

_RETRIES = 4  # steps for which a person is looked for where they were last seen
# The person score stays high on benches, trees and horses, where the heat maps are flat.
_CLARITY_TO_START = 0.45
_CLARITY_TO_START_UNLIKELY = 0.55  # undetected, or lying: most false detections lie along a fence or a horizon
_CLARITY_TO_CONFIRM = 0.48
_CLARITY_TO_KEEP = 0.36
_CLARITY_IN_FOREGROUND = 0.25  # where the picture itself shows that a lost person is still there
_MOST_JOINTS = 0.7  # the share that must move, or lie in the picture or the background, for a pose to do so
_MAX_CANDIDATES = 2  # false detections tried in one view
_TURN = 3 * math.pi / 4  # between tries at a body that may lie any way round; eight tries go through all ways


@dataclass
class Track:
    pose: Detection
    step: int  # when it was last seen
    picture: np.ndarray  # the thumbnail in which the network gave `pose`
    activity: Activity
    stood_out: float = -math.inf  # the last step at which they had moved, and were unlike the background
    beside: set[int] = field(default_factory=set)  # the tracks that it has been seen together with


class Tracker:
    """Follows up to `estimator.people` people, those who act first. It serves one stream, from one thread at a time.

    While one of them keeps still and something else moves, it looks there, and may follow one person in reserve.
    """

    def __init__(self, estimator: "Estimator") -> None:
        self.estimator, self.people = estimator, estimator.people
        self.tracks: dict[int, Track] = {}
        self._shown: list[int] = []
        self._ids = count()
        self._step = -1
        self._size = 0, 0
        self._next_look, self._vain_looks = 0, 0

    def step(self, rgb: np.ndarray) -> dict[int, Skeleton]:
        """Take the next (H, W, 3) uint8 frame. Give one-frame skeletons by track id, the person who acts first."""
        poses = self.poses(rgb)
        return {i: poses[i].skeleton for i in self._shown}

    def poses(self, rgb: np.ndarray) -> dict[int, Detection]:
        """Take the next frame, and give the pose of everyone who is followed, in reserve or not."""
        self._advance(rgb)
        self._follow_tracks(rgb)
        lost = self._lost(_RETRIES)
        if len(self._choose()) < self.people and (lost or not self._choose() or self._step % SEARCH_EVERY == 0):
            self._find_more(rgb, lost)
        for i in self._lost(MAX_GAP):
            if len(self._choose()) < self.people:
                self._find_fallen(rgb, i)
        if len(self._choose()) == self.people:
            self._find_actor(rgb)
        for i in self._ranked()[self.people + 1 :]:
            del self.tracks[i]
        self._shown = self._choose()
        found = self._found
        for i in found:
            self.tracks[i].beside = (self.tracks[i].beside | found.keys()) & self.tracks.keys() - {i}
        if not self._lost(MAX_GAP):  # or they would become background as soon as they lay still
            self._motion.learn_background(pose.points for pose in found.values())
        return found

    def follow(self, rgb: np.ndarray, square: Square, clarity: float = _CLARITY_TO_KEEP) -> Detection | None:
        """Give the pose of a person in or near `square`, if it is this clear."""
        pose = self.estimator.follow(rgb, square)
        return pose if pose and pose.clarity >= clarity else None

    @property
    def _found(self) -> dict[int, Detection]:
        return {i: track.pose for i, track in self.tracks.items() if track.step == self._step}

    def _lost(self, steps: int) -> list[int]:
        return [i for i, track in self.tracks.items() if 0 < self._step - track.step <= steps]

    def _advance(self, rgb: np.ndarray) -> None:
        check_frame(rgb)
        self._step += 1
        if self._size == rgb.shape[1::-1]:
            self._motion.advance(rgb)
        else:
            self._size = rgb.shape[1], rgb.shape[0]
            self._motion: Motion = Motion(rgb)
            self._search = Search(*self._size)
            for track in self.tracks.values():
                track.picture = self._motion.picture
        self.tracks = {i: track for i, track in self.tracks.items() if self._step - track.step <= MAX_GAP + 1}
        for track in self.tracks.values():
            track.activity.advance(self._motion)

    def _ranked(self) -> list[int]:
        """Give the ids of those in this frame: bystanders last, then by their order so far, then the largest first."""
        found = {i: self.tracks[i] for i in self._found}

        def rank(i: int) -> tuple[bool, int, float]:
            stands_by = any(found[i].activity.stands_by(other.activity) for other in found.values())
            return stands_by, [*self._shown, i].index(i), -found[i].pose.square.side

        return sorted(found, key=rank)

    def _choose(self) -> list[int]:
        """Give the ids to report. A bystander does not take the place of an actor who has only just been lost."""
        lost = self._lost(MAX_GAP)
        chosen: list[int] = []
        for i in self._ranked():
            track = self.tracks[i]
            awaited = sum(j in track.beside and track.activity.stands_by(self.tracks[j].activity) for j in lost)
            if len(chosen) + awaited < self.people:
                chosen.append(i)
        return chosen

    def _follow_tracks(self, rgb: np.ndarray) -> None:
        poses = {}
        for i in self._lost(_RETRIES):
            track = self.tracks[i]
            in_reserve = i not in self._shown and track.step == self._step - 1
            if in_reserve and (self._at_rest(track) or self._is_passed(track)):
                poses[i] = track.pose
            elif pose := self.follow(rgb, track.pose.square):
                poses[i] = pose
        # Where two tracks meet, the one seen last wins, and then the one that this pose is nearest to.
        for i in sorted(poses, key=lambda i: (-self.tracks[i].step, poses[i].distance(self.tracks[i].pose))):
            if self._is_new(poses[i]):
                self._add(poses[i], i)

    def _at_rest(self, track: Track) -> bool:
        points = track.pose.points
        return not self._motion.moved(points).any() and self._motion.unchanged(points, track.picture)

    def _is_passed(self, track: Track) -> bool:
        """Is someone who acts so near this bystander that the network would mix the two up?"""
        return any(
            track.activity.stands_by(other.activity) and track.pose.square.offset(other.pose.square) < 0.4
            for other in self.tracks.values()
        )

    def _find_more(self, rgb: np.ndarray, lost: list[int]) -> None:
        nearby = [replace(square := self.tracks[i].pose.square, side=1.6 * square.side, angle=0.0) for i in lost]
        for view in nearby + self._search.views(rgb, [pose.square for pose in self._found.values()]):
            for pose in self._people(rgb, self.estimator.detect(rgb, view), view in nearby):
                self._add(pose, self._identify(pose))
                if len(self._choose()) == self.people:
                    return

    def _people(self, rgb: np.ndarray, detections: list[Square], expected: bool = False) -> Iterator[Detection]:
        """Give the poses of those detections that are people, and not yet in this frame."""
        failures = 0
        for square in detections:
            if any(square.offset(other.square) < 0.1 for other in self._found.values()):
                continue
            pose = self.follow(rgb, square)
            if pose and self._is_new(pose) and (expected or self._is_person(rgb, square, pose)):
                yield pose
            elif (failures := failures + 1) == _MAX_CANDIDATES:
                return

    def _is_person(self, rgb: np.ndarray, detection: Square, pose: Detection) -> bool:
        """Is this pose clear enough to start a track? One that lies must be clearer, or pass a second look."""
        if pose.clarity < _CLARITY_TO_START:
            return False
        if math.cos(detection.angle) > 0.5 or pose.clarity >= _CLARITY_TO_START_UNLIKELY:
            return True
        if ((pose.points >= 0) & (pose.points < self._size)).all(axis=1).mean() < _MOST_JOINTS:
            return False
        _, drop = pose.joints(("ankle",)).mean(axis=0) - pose.joints(("hip",)).mean(axis=0)
        if drop > 0.2 * pose.square.side:  # on their feet, so they only stoop
            return True
        again = self.follow(rgb, pose.square, _CLARITY_TO_CONFIRM) if self._motion.steady else None
        return again is not None and again.square.matches(pose.square)

    def _find_fallen(self, rgb: np.ndarray, i: int) -> None:
        """Look for a lost person in the foreground. The networks know few bodies that lie, or that hide their face."""
        track, motion = self.tracks[i], self._motion
        points = track.pose.points
        lies_still = motion.in_foreground(points) > 1 - _MOST_JOINTS and motion.unchanged(points, track.picture)
        if lies_still and track.stood_out == track.step and self._is_new(track.pose):
            self._add(track.pose, i)
        elif patch := motion.foreground_patch(track.pose.square, (pose.points for pose in self._found.values())):
            turned = [replace(patch, angle=(2 * self._step + turn) % 8 * _TURN) for turn in range(2)]
            poses = [self.follow(rgb, each, _CLARITY_IN_FOREGROUND) for each in (track.pose.square, *turned)]
            if fitting := [pose for pose in poses if pose and self._is_fallen(pose, track)]:
                self._add(max(fitting, key=lambda pose: pose.clarity), i)

    def _is_fallen(self, pose: Detection, track: Track) -> bool:
        """Is this the lost person? After a gap, an unclear pose must move, or it may be something that they left."""
        motion, points = self._motion, pose.points
        alive = track.step == self._step - 1 or motion.moved(points).mean() > 1 - _MOST_JOINTS
        stands_out = motion.in_foreground(points) >= 0.5 and motion.in_background(points) <= 1 - _MOST_JOINTS
        return (alive or pose.clarity >= _CLARITY_TO_KEEP) and stands_out and self._is_new(pose)

    def _find_actor(self, rgb: np.ndarray) -> None:
        """If someone does little while something else moves, look there. Each look in vain lengthens the wait."""
        if self._step < self._next_look or all(self.tracks[i].activity.busy for i in self._choose()):
            return
        patches = self._motion.moving_patches(pose.points for pose in self._found.values())
        if not patches:
            return
        patch = patches[self._vain_looks % len(patches)]  # the largest may be a curtain or a screen
        for pose in self._people_at(rgb, patch):
            if not any(other.holds(pose) for other in self._found.values()):  # or it is a misreading of them
                self._add(pose, self._identify(pose))
                self._vain_looks = 0
                return
        self._next_look = self._step + min(1 + self._vain_looks, 2 * SEARCH_EVERY)
        self._vain_looks += 1

    def _people_at(self, rgb: np.ndarray, patch: Square) -> Iterator[Detection]:
        """A small patch is a limb. A large one may be a body, which the detector overlooks beside a plainer one."""
        for share in (1.0, 0.6):
            view = replace(patch, side=max(patch.side, share * min(self._size)))
            near = [each for each in self.estimator.detect(rgb, view) if each.offset(patch) < 0.5]
            yield from self._people(rgb, near)
        if patch.side > 0.5 * min(self._size):
            pose = self.follow(rgb, patch, _CLARITY_TO_START_UNLIKELY)
            if pose and self._is_new(pose):
                yield pose

    def _is_new(self, pose: Detection) -> bool:
        """Is this nobody who is already in this frame? One who moves may pass before a bystander's held pose."""
        others = [self.tracks[i] for i in self._found]
        if self._motion.moved(pose.points).mean() >= _MOST_JOINTS:
            others = [track for track in others if track.picture is self._motion.picture]
        return not any(pose.coincides(track.pose) for track in others)

    def _identify(self, pose: Detection) -> int | None:
        """Give the id of the nearest lost person within reach."""
        offsets = {i: pose.square.offset(self.tracks[i].pose.square) for i in self._lost(MAX_GAP + 1)}
        nearest = min(offsets, key=offsets.__getitem__, default=None)
        return nearest if nearest is not None and offsets[nearest] < 1 else None

    def _add(self, pose: Detection, i: int | None) -> None:
        """Give track `i` this pose, or start a track. Someone who stood there all along is not the one who moved."""
        motion, track = self._motion, None if i is None else self.tracks[i]
        in_background = motion.in_background(pose.points)
        was_there = in_background >= _MOST_JOINTS and pose.clarity >= _CLARITY_TO_CONFIRM
        if track is None or (was_there and self._step - track.stood_out <= MAX_GAP):
            track = Track(pose, self._step, motion.picture, Activity(pose.points, pose.square.side))
            track.beside = set(self.tracks) if was_there else set()
            self.tracks[next(self._ids)] = track
            motion.forget_background(pose.points)
        elif pose is not track.pose:
            track.pose, track.picture = pose, motion.picture
        track.activity.add(pose, motion)
        if track.activity.acted and in_background <= 1 - _MOST_JOINTS < motion.in_foreground(pose.points):
            track.stood_out = self._step
        track.step = self._step


def check_frame(rgb: np.ndarray) -> None:
    if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8 or not rgb.size:
        raise ActrecError(f"A frame is {rgb.dtype} of shape {rgb.shape}. Give uint8 RGB, (height, width, 3).")
