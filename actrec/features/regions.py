"""Boxes round the parts of a person, and crops of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from actrec.layouts import Layout

Region = Literal["left_hand", "right_hand", "upper_body", "full_body", "frame", "person"]
Box = tuple[int, int, int, int]  # left, top, right, bottom

_UNIT_HEIGHT = 200  # pixels of a person whose scale is 1
_HAND_REACH, _BODY_MARGIN = 40, 30
_SURROUNDINGS = 1.25  # body lengths to each side of one of several people
_LEGS = ("knee", "ankle", "heel", "foot", "toe")
GREY = 128


@dataclass(frozen=True)
class Person:
    """One person in one frame, in that frame's pixels."""

    layout: Layout
    seen: np.ndarray  # (joints,) bool
    points: np.ndarray  # (joints, 2)
    heat: np.ndarray  # (joints, peaks, 3): each joint's probability map, as x, y and probability
    world: np.ndarray | None = None  # (joints, 3)


def find_box(region: Region, frame: np.ndarray, person: Person | None) -> Box | None:
    """The region's box, which may reach outside the frame, or None if that part was not seen."""
    if region == "frame":
        return 0, 0, frame.shape[1], frame.shape[0]
    if person is None:
        return None
    points = person.points[person.seen & _members(region, person.layout)]
    if not len(points):
        return None
    extent = min(np.ptp(person.points[person.seen], axis=0).max(), 2 * max(frame.shape))
    scale = max(extent, 16) / _UNIT_HEIGHT
    low, high, margin = points.min(0), points.max(0), _BODY_MARGIN * scale
    if region.endswith("hand"):
        low = high = points.mean(0)
        margin = _HAND_REACH * scale
    elif region == "person":  # square, so that the body keeps its proportions
        low = high = (low + high) / 2
        margin += extent / 2
    limit = 2 * max(frame.shape)  # a stray joint must not ask for a huge crop
    left, top = np.floor(low - margin).clip(-limit, limit - 1).astype(int)
    right, bottom = np.ceil(high + margin).clip(1 - limit, limit).astype(int)
    return left, top, right, bottom


def surroundings(frame: np.ndarray, person: Person, others: Sequence[Person]) -> Box:
    """A box in the frame that holds the person's body, and reaches up to half way to each of the others."""
    points = person.points[person.seen]
    centre, extent = (points.min(0) + points.max(0)) / 2, max(np.ptp(points, axis=0).max(), 16)
    low, high = centre - _SURROUNDINGS * extent, centre + _SURROUNDINGS * extent
    for other in others:
        theirs = other.points[other.seen]
        apart = (theirs.min(0) + theirs.max(0)) / 2 - centre
        axis = np.abs(apart).argmax()
        edge, nearer = (high, min) if apart[axis] > 0 else (low, max)
        edge[axis] = nearer(edge[axis], centre[axis] + apart[axis] / 2)
    margin = _BODY_MARGIN * extent / _UNIT_HEIGHT
    corners = np.array([np.minimum(low, points.min(0) - margin), np.maximum(high, points.max(0) + margin)])
    left, top, right, bottom = corners.clip(0, frame.shape[1::-1]).round().astype(int).ravel().tolist()
    return left, top, right, bottom


def _members(region: Region, layout: Layout) -> np.ndarray:
    if region.endswith("hand"):
        return np.isin(layout, [region, region.replace("hand", "wrist"), region.replace("hand", "index")])
    return np.array([region != "upper_body" or not name.endswith(_LEGS) for name in layout])


def crop(image: np.ndarray, box: Box, size: int) -> np.ndarray:
    """Cut out the box and resize it to (size, size, 3). Outside the image is grey."""
    left, top, right, bottom = box
    canvas = np.full((bottom - top, right - left, 3), GREY, np.uint8)
    inside = image[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    if inside.size:
        row, column = max(-top, 0), max(-left, 0)
        canvas[row : row + inside.shape[0], column : column + inside.shape[1]] = inside
    shrinks = min(canvas.shape[:2]) >= size
    return cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)
