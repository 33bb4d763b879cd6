"""What moves in a stream, from frame differences and background subtraction on a thumbnail."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from actrec.pose.squares import Square

_CELLS = 160 * 120  # of the thumbnail
_MOVED = 12  # levels of 255 between two frames, above a camera's noise
_FOREGROUND = 24  # levels between a frame and the background, above most shadows
_LEAST_CELLS = 6  # fewer that change are noise
_GRID = 12  # points each way that are followed to find the camera's motion
_STEADY = 0.3  # cells that a steady camera may seem to move
_IDENTITY = np.eye(2, 3)
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_JOINED = np.ones((9, 9), np.uint8)  # the limbs of a body whose trunk keeps still make one patch


class Motion:
    """The newest frame of a stream, against the one before and against the empty scene. Points are in pixels.

    The background is known only where it has been seen with nobody in front, and since the camera last moved.
    Elsewhere, under a steady camera, the foreground is what moves.
    """

    def __init__(self, rgb: np.ndarray) -> None:
        self.size = rgb.shape[1], rgb.shape[0]
        self._scale = math.sqrt(_CELLS / math.prod(self.size))
        self._shape = tuple(max(round(side * self._scale), 1) for side in self.size)
        self.picture = self._thumbnail(rgb)
        self._camera = _IDENTITY
        self._background = self.picture.copy()
        self._moved, self._known, self._foreground = np.zeros((3, *self.picture.shape[:2]), bool)

    def advance(self, rgb: np.ndarray) -> None:
        before, self.picture = self.picture, self._thumbnail(rgb)
        self._camera = _camera_motion(before, self.picture)
        if self._camera is not _IDENTITY:
            before = cv2.warpAffine(
                before, self._camera, self._shape, self.picture.copy(), borderMode=cv2.BORDER_TRANSPARENT
            )
        self._moved = _differs(self.picture, before, _MOVED)
        self._known &= self.steady
        unlike = _differs(self.picture, self._background, _FOREGROUND)
        self._foreground = np.where(self._known, unlike, self._moved & self.steady)

    @property
    def steady(self) -> bool:
        """Did the camera, and most of the picture, stay as they were?"""
        return self._camera is _IDENTITY and self._moved.mean() < 0.2

    def learn_background(self, people: Iterable[np.ndarray]) -> None:
        """Take all that is at rest for background, but for the surroundings of each person's (joints, 2) points."""
        empty = ~self._moved & ~self._covered(people)
        cv2.copyTo(self.picture, empty.view(np.uint8), self._background)
        self._known |= empty

    def forget_background(self, person: np.ndarray) -> None:
        self._known &= ~self._covered([person])

    def with_camera(self, points: np.ndarray) -> np.ndarray:
        """Give the places that (..., 2) points of the scene have come to, since the frame before."""
        return points @ self._camera[:, :2].T + self._camera[:, 2] / self._scale

    def moved(self, points: np.ndarray) -> np.ndarray:
        """Say for each of (n, 2) points whether the picture changed beside it."""
        return self._beside(self._moved, points)

    def stirs(self, person: np.ndarray) -> bool:
        """Does anything move within reach of a person's points, before a steady camera?"""
        return self.steady and self._moved[self._covered([person], 0.3)].sum() > _LEAST_CELLS

    def in_foreground(self, points: np.ndarray) -> float:
        """Give the share of (n, 2) points that lie on something which is no part of the background."""
        return float(self._beside(self._foreground, points).mean())

    def in_background(self, points: np.ndarray) -> float:
        """Give the share of (n, 2) points that lie on something which was there before."""
        return float((~self._beside(self._foreground | ~self._known, points)).mean())

    def unchanged(self, person: np.ndarray, earlier: np.ndarray) -> bool:
        """Is the picture round a person's points as it was in an earlier `picture`?"""
        changed = _differs(self.picture, earlier, _FOREGROUND)[self._covered([person])]
        return bool(changed.sum() < 0.1 * changed.size)

    def moving_patches(self, people: Iterable[np.ndarray]) -> list[Square]:
        """Give squares round the three largest things that move, apart from these people."""
        return self._patches(self._moved & ~self._covered(people), _LEAST_CELLS, 3)

    def foreground_patch(self, near: Square, people: Iterable[np.ndarray]) -> Square | None:
        """Give the square round the largest thing in or beside `near` that may be a body, apart from these people."""
        reach = np.array([near.x, near.y]) + np.array([[-0.5], [0.5]]) * near.side
        mask = self._foreground & self._covered([reach]) & ~self._covered(people)
        return next(iter(self._patches(mask, 0.015 * (near.side * self._scale) ** 2, 1)), None)

    def _thumbnail(self, rgb: np.ndarray) -> np.ndarray:
        return cv2.blur(cv2.resize(rgb, self._shape, interpolation=cv2.INTER_AREA), (3, 3))

    def _beside(self, mask: np.ndarray, points: np.ndarray) -> np.ndarray:
        x, y = (points * self._scale).clip(0, np.array(self._shape) - 1).astype(int).T
        return cv2.dilate(mask.view(np.uint8), _NEIGHBOURS)[y, x] > 0

    def _covered(self, people: Iterable[np.ndarray], room: float = 0.15) -> np.ndarray:
        mask = np.zeros_like(self._moved)
        for points in people:
            margin = room * np.ptp(points, axis=0).max()
            corners = np.array([points.min(0) - margin, points.max(0) + margin]) * self._scale + [[0], [1]]
            (left, top), (right, bottom) = corners.clip(0, self._shape).astype(int)
            mask[top:bottom, left:right] = True
        return mask

    def _patches(self, mask: np.ndarray, least: float, most: int) -> list[Square]:
        """Give squares round the `most` largest connected parts that have over `least` cells."""
        labels = cv2.connectedComponents(cv2.dilate(mask.view(np.uint8), _JOINED))[1] * mask
        areas = np.bincount(labels[mask])
        parts = [np.argwhere(labels == label) for label in np.argsort(-areas)[:most] if areas[label] > least]
        return [Square.holding((cells[:, ::-1] + 0.5) / self._scale, 1.0) for cells in parts]


def _differs(picture: np.ndarray, other: np.ndarray, levels: int) -> np.ndarray:
    """Compare two thumbnails, allowing for a change of exposure."""
    gain = np.median((picture[::4, ::4] + 1.0) / (other[::4, ::4] + 1.0)).clip(0.8, 1.25)
    red, green, blue = cv2.split(cv2.absdiff(picture, cv2.convertScaleAbs(other, alpha=float(gain))))
    return (red > levels) | (green > levels) | (blue > levels)


def _camera_motion(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Give the (2, 3) pan, turn and zoom that a third of the picture or more agrees on."""
    before, after = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (before, after))
    steps = (np.arange(_GRID) + 0.5) / _GRID
    grid = (np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2) * before.shape[::-1]).astype(np.float32)
    ends, status, _ = cv2.calcOpticalFlowPyrLK(before, after, grid, grid.copy(), winSize=(11, 11), maxLevel=2)
    found = status[:, 0] > 0
    if found.mean() < 1 / 3:
        return _IDENTITY
    camera, agree = cv2.estimateAffinePartial2D(grid[found], ends[found], ransacReprojThreshold=0.5)
    if camera is None or agree.sum() < len(grid) / 3:
        return _IDENTITY
    shifts = grid @ camera[:, :2].T + camera[:, 2] - grid
    return _IDENTITY if np.abs(shifts).max() < _STEADY else camera
