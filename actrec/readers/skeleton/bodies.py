"""From a sensor's bodies to a skeleton: the Kinect's camera, and choosing the people in a clip."""

from collections.abc import Sequence

import numpy as np

from actrec.layouts import Layout
from actrec.readers.skeleton.parsing import MAX_FRAMES, MAX_TRACKS, count
from actrec.records import Skeleton

PEOPLE = 2
UNSURE = 0.1  # the confidence of a position that its source marks as a guess

KINECT_SIZE = (640, 480)
COLOUR_FOCAL, DEPTH_FOCAL = 531.15, 571.26  # pixels at that size: the nominal values in the Kinect SDK
STEP = 1.0  # metres: a body that appears this near to where one vanished is the same person


def project(world: np.ndarray, focal: float = COLOUR_FOCAL, size: tuple[int, int] = KINECT_SIZE) -> np.ndarray:
    """Give the pixels in a Kinect's colour picture, (..., 2), of points in its camera space, (..., 3)."""
    depth = np.maximum(world[..., 2:], 0.1)
    return np.array(size) / 2 + focal * world[..., :2] * (1, -1) / depth


def placed(points: np.ndarray) -> np.ndarray:
    """Tell which points, (..., coordinates), hold a position: trackers write a lost one as zeros or NaN."""
    return np.logical_and(np.isfinite(points.astype(np.float32)).all(axis=-1), points.any(axis=-1))


def assemble(
    layout: Layout,
    confidence: np.ndarray,
    world: np.ndarray | None = None,
    image: np.ndarray | None = None,
    image_size: tuple[int, int] | None = None,
) -> Skeleton:
    """Make a skeleton of finite float32, from arrays of (people, frames, joints, ...).

    It keeps the first two people who were ever seen, and at least one person and one frame.
    """
    count(confidence.shape[1], "frames", MAX_FRAMES)
    seen = confidence > 0
    for points in (world, image):
        if points is not None:
            seen &= np.isfinite(points.astype(np.float32)).all(axis=-1)
    people = np.flatnonzero(seen.any(axis=(1, 2)))[:PEOPLE]

    def clean(values: np.ndarray) -> np.ndarray:
        if not len(people):
            return np.zeros((1, max(seen.shape[1], 1), *values.shape[2:]), np.float32)
        return np.where(seen[people, ..., None], values[people], 0).astype(np.float32)

    return Skeleton(
        layout=layout,
        confidence=clean(np.minimum(confidence, 1)[..., None])[..., 0],
        world=None if world is None else clean(world),
        image=None if image is None else clean(image),
        image_size=image_size,
    )


def from_bodies(
    layout: Layout,
    length: int,
    frames: Sequence[int],
    world: np.ndarray,
    confidence: np.ndarray,
    image: np.ndarray,
    image_size: tuple[int, int] = KINECT_SIZE,
    ids: Sequence[str] | None = None,
) -> Skeleton:
    """Make a skeleton of `length` frames from a sensor's bodies, (bodies, joints, ...), in metres.

    `frames` gives each body's frame, in order. Without the sensor's `ids`, bodies are followed by position.
    """
    seen = placed(world)
    confidence = np.where(seen, np.fmax(confidence, UNSURE), 0)
    world = np.where(seen[..., None], world, np.nan)
    rows = np.flatnonzero(seen.any(axis=1))
    frame_of = np.array(frames, dtype=int)
    centres = np.nansum(world, axis=1) / np.maximum(seen.sum(axis=1), 1)[:, None]
    owners = _follow(frame_of[rows], centres[rows]) if ids is None else np.array(ids)[rows]
    names = np.unique(owners)
    count(len(names), "different bodies", MAX_TRACKS)
    tracks = _join([rows[owners == name] for name in names], frame_of, centres)
    if len(tracks) > 1:
        tracks = _without_ghosts(tracks, frame_of, centres, world, confidence)

    def spread(values: np.ndarray) -> np.ndarray:
        dense = np.zeros((len(tracks), length, *values.shape[1:]))
        for person, track in zip(dense, tracks, strict=True):
            person[frame_of[track]] = values[track]
        return dense

    return assemble(layout, spread(confidence), spread(world), spread(image), image_size)


def _follow(frames: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Number the bodies so that each number moves as little as possible."""
    owners = np.zeros(len(frames), dtype=int)
    _, starts, sizes = np.unique(frames, return_index=True, return_counts=True)
    if sizes.max(initial=1) == 1:
        return owners
    from scipy.optimize import linear_sum_assignment

    last = np.full((sizes.max(), 3), np.nan)
    for start, size in zip(starts, sizes, strict=True):
        here = slice(start, start + size)
        distance = np.linalg.norm(centres[here, None] - last, axis=-1)
        _, owners[here] = linear_sum_assignment(np.nan_to_num(distance, nan=STEP))
        last[owners[here]] = centres[here]
    return owners


def _join(tracks: list[np.ndarray], frames: np.ndarray, centres: np.ndarray) -> list[np.ndarray]:
    """Join the tracks of one person, whom the sensor lost and found again under a new id."""
    people: list[np.ndarray] = []
    for track in sorted(tracks, key=lambda rows: rows[0]):
        gaps = {
            index: float(np.linalg.norm(centres[rows[rows < track[0]][-1]] - centres[track[0]]))
            for index, rows in enumerate(people)
            if not np.isin(frames[track], frames[rows]).any()
        }
        nearest = min(gaps, key=gaps.__getitem__, default=None)
        if nearest is not None and gaps[nearest] < STEP:
            people[nearest] = np.union1d(people[nearest], track)
        else:
            people.append(track)
    return people


def _without_ghosts(
    tracks: list[np.ndarray], frames: np.ndarray, centres: np.ndarray, world: np.ndarray, confidence: np.ndarray
) -> list[np.ndarray]:
    """Give the person who moves most, and the next real one.

    A ghost is brief, or as wide as it is tall (furniture), or a second fit to the main person. The file's
    name would tell how many people there are, but it holds the label, so it is not used.
    """

    def squat(rows: np.ndarray) -> bool:
        extent = np.nanmax(world[rows], axis=1) - np.nanmin(world[rows], axis=1)
        return bool(np.mean(extent[:, 0] > 0.8 * extent[:, 1]) > 0.7)

    def activity(rows: np.ndarray) -> float:
        seen = np.maximum((confidence[rows] > 0).sum(axis=0), 1)[:, None]
        travel = np.linalg.norm(world[rows] - np.nansum(world[rows], axis=0) / seen, axis=-1)
        return float(np.nansum(travel * confidence[rows] ** 2))  # guessed joints jitter

    def double(rows: np.ndarray, main: np.ndarray) -> bool:
        _, own, other = np.intersect1d(frames[rows], frames[main], return_indices=True)
        apart = np.linalg.norm(centres[rows[own]] - centres[main[other]], axis=-1)
        return bool(len(apart) and np.median(apart) < 0.1)

    longest = max(map(len, tracks))
    lasting = [rows for rows in tracks if len(rows) >= 0.2 * longest]
    # Someone who lies down is squat too, so shape only counts against being the main person.
    main, *others = sorted(lasting, key=lambda rows: -activity(rows) * (0.2 if squat(rows) else 1))
    return [main, *(rows for rows in others if not squat(rows) and not double(rows, main))][:PEOPLE]
