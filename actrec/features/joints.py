"""A skeleton as the input of a network."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from actrec.errors import ActrecError
from actrec.features.base import Extractor, Inputs, Sample
from actrec.layouts import Layout
from actrec.pose.anatomy import Anatomy, anatomy
from actrec.records import Skeleton

_LIMIT = 100.0  # limb lengths; keeps a wild joint finite in float16, and its square too
_JITTER, _STILL = 0.03, 0.003  # limb lengths: a tracker's own spread, and its speed


@dataclass(frozen=True, kw_only=True)
class Joints(Extractor):
    """Joints without gaps, measured in limb lengths from the main person's usual position.

    A joint's channels are its 2 or 3 coordinates, its confidence, and its speed about the hips,
    which is taken before frames are dropped. A person who is absent is all zeros.

    Args:
        dimensions: 2 takes the image coordinates and 3 the world coordinates. None takes the world
            coordinates where there are any, and adds the image's motion if they follow the hips.
        people: How many people to keep, the main one first.
        max_frames: A longer clip keeps this many frames, evenly spaced.
        speed_rate: A speed is the distance moved in 1 / speed_rate seconds, whatever the frame rate.
            None: in one frame.
    """

    dimensions: Literal[2, 3] | None = None
    people: Literal[1, 2] = 2
    max_frames: int = 128
    speed_rate: float | None = 30.0

    def __post_init__(self) -> None:
        if self.speed_rate is not None and self.speed_rate <= 0:
            raise ActrecError(f"speed_rate is {self.speed_rate}. Make it more than 0.")

    @property
    def needs(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({f"{self.dimensions}D joints" if self.dimensions else "joints"})

    @property
    def most_frames(self) -> int:
        return self.max_frames

    def prepare(self, sample: Sample) -> Inputs:
        assert sample.skeleton is not None
        return {"features": self.describe(sample.skeleton)}

    def describe(self, skeleton: Skeleton) -> np.ndarray:
        """Give float16 (frames, people, joints, channels), with no frames if nobody was seen."""
        body = anatomy(skeleton.layout)
        in_2d = self.dimensions == 2 or (self.dimensions is None and skeleton.world is None)
        source = skeleton.image if in_2d else skeleton.world
        if source is None:
            raise ActrecError(
                f"The skeleton has no {'2D' if in_2d else '3D'} joints. "
                "Give joints of the kind that the model takes, or train with `dimensions` unset."
            )
        seen = skeleton.confidence > 0
        people = np.flatnonzero(seen.any((1, 2)))[: self.people]
        frames = np.flatnonzero(seen[people].any((0, 2)))
        if not len(frames):
            return np.zeros((0, self.people, len(skeleton.layout), source.shape[-1] + 2), np.float16)
        span = people, slice(frames[0], frames[-1] + 1)
        points = _fill(source[span], seen[span], body)
        if in_2d:
            points[..., 1] *= -1  # rows count downwards
        elif self.dimensions is None and skeleton.image is not None and _follows_hips(points, body):
            points = _place(points, _fill(skeleton.image[span], seen[span], body), body)

        centre = body.mean(body.centre) @ points
        size = _size(points[0], body)
        speed = _speeds((points - centre) / size, self._clock(skeleton)[span[1]])
        points = (points - np.median(centre[0], axis=0)) / size
        channels = np.concatenate([points, skeleton.confidence[span][..., None], speed[..., None]], axis=-1)

        length = channels.shape[1]
        count = min(length, self.max_frames)
        described = np.zeros((count, self.people, *channels.shape[2:]), np.float16)
        kept = (2 * np.arange(count) + 1) * length // (2 * count)
        described[:, : len(people)] = channels[:, kept].swapaxes(0, 1).clip(-_LIMIT, _LIMIT)
        return described

    def profile(self, features: np.ndarray, layout: Layout) -> list[np.ndarray]:
        """The main person's distances, heights, speeds and path: the same from any side, and for either hand."""
        body, person = anatomy(layout), features[:, 0].astype(np.float32)
        centre = body.mean(body.centre) @ person[..., :-2]
        first, second = np.triu_indices(len(body.main), 1)
        sides = []
        for joints in (list(body.main), [body.mirror[joint] for joint in body.main]):
            places = person[:, joints, :-2] - centre
            distances = np.linalg.norm(places[:, first] - places[:, second], axis=-1)
            sides.append([distances, places[..., 1], person[:, joints, -1]])
        distances, heights, speeds = (np.hstack([np.maximum(*s), np.minimum(*s)]) for s in zip(*sides, strict=True))
        path = centre[:, 0].std(0)
        spreads = distances.std(0), heights.std(0), np.array([path[1], np.linalg.norm(path[::2])])
        logs = [np.log(spread + _JITTER) for spread in spreads]
        return [distances.mean(0), heights.mean(0), *logs, np.log(speeds.mean(0) + _STILL)]

    def _clock(self, skeleton: Skeleton) -> np.ndarray:
        """Each frame's time, in the unit that speeds are measured over."""
        if self.speed_rate:
            return skeleton.seconds * self.speed_rate
        return np.arange(skeleton.confidence.shape[1]) if skeleton.frames is None else skeleton.frames


def _speeds(points: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """(people, frames, joints) distances moved in one unit of the clock.

    Each is measured from about a unit before, at least, so that a tracker's jitter does not grow with the frame rate.
    """
    before = np.searchsorted(clock, clock - 0.75, side="right") - 1
    if not (later := np.flatnonzero(before >= 0)).size:
        return np.zeros(points.shape[:-1])
    now = np.maximum(np.arange(len(clock)), later[0])
    return np.linalg.norm(points[:, now] - points[:, before[now]], axis=-1) / (clock[now] - clock[before[now]])[:, None]


def _fill(points: np.ndarray, seen: np.ndarray, body: Anatomy) -> np.ndarray:
    """Interpolate unseen (people, frames, joints, coordinates) over time.

    A joint that was never seen takes its twin's place, which hides it in a side view, or else its parent's.
    """
    points = points.astype(np.float64)
    time = np.arange(points.shape[1])
    for person, visible in zip(points, seen, strict=True):
        known = visible.any(0)
        for joint in np.flatnonzero(known & ~visible.all(0)):
            when = visible[:, joint]
            for track in person[:, joint].T:
                track[:] = np.interp(time, time[when], track[when])
        for joint in np.flatnonzero(~known):
            near: tuple[int, ...] = (body.mirror[joint],)
            for _ in body.parents:
                if known[list(near)].any():
                    break
                near = tuple({parent for other in near for parent in body.parents[other]})
            stand_ins = [other for other in near if known[other]] or np.flatnonzero(known)
            person[:, joint] = person[:, stand_ins].mean(1)
    return points


def _size(points: np.ndarray, body: Anatomy) -> float:
    """The typical length of a limb's bone in (frames, joints, coordinates); never 0."""
    lengths = np.linalg.norm(body.bones[list(body.limbs)] @ points, axis=-1)
    return float(np.median(lengths.mean(-1)) or np.ptp(points, axis=(0, 1)).max() or 1)


def _follows_hips(world: np.ndarray, body: Anatomy) -> bool:
    """Whether the origin of the coordinates moves with the person, as an estimator's does."""
    offset = np.linalg.norm(body.mean(body.centre) @ world[0], axis=-1)
    return bool(np.median(offset) < 0.2 * _size(world[0], body))


def _place(world: np.ndarray, image: np.ndarray, body: Anatomy) -> np.ndarray:
    """Move each 3D joint by the least that puts it on its image point, so that only its depth stays.

    The camera is the scaled rotation that best projects the main person's 3D poses onto the 2D ones.
    """
    poses_3d, poses_2d = (points[0] - points[0].mean(1, keepdims=True) for points in (world, image))
    projection = np.linalg.lstsq(poses_3d.reshape(-1, 3), poses_2d.reshape(-1, 2))[0]
    u, spread, vt = np.linalg.svd(projection, full_matrices=False)
    if not spread.any():
        return world
    camera = u @ vt
    zoom = np.linalg.norm(poses_2d) / np.linalg.norm(poses_3d @ camera)
    return world + (image / zoom - world @ camera) @ camera.T
