"""The square parts of a picture that a pose network looks at.

Coordinates run from the picture's top left corner, so the first pixel's centre is (0.5, 0.5).
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

MARGIN = 1.25  # of a person's square, beyond the circle that holds them
ROOM = 1.4  # a trained network's square, over the longer side of the joints' bounds


@dataclass(frozen=True)
class Square:
    x: float
    y: float
    side: float
    angle: float = 0.0  # radians clockwise on screen

    @classmethod
    def around(cls, hips: np.ndarray, top: np.ndarray) -> "Square":
        """Give the square in which a person stands upright. `top` lies above the head, on their circle."""
        right, down = (top - hips).tolist()
        side = max(2 * MARGIN * math.hypot(right, down), 1.0)
        return cls(float(hips[0]), float(hips[1]), side, math.atan2(right, -down))

    @classmethod
    def holding(cls, points: np.ndarray, least: float) -> "Square":
        """Give the upright square with room for a body whose joints are at (joints, 2) `points`."""
        x, y = ((points.min(0) + points.max(0)) / 2).tolist()
        return cls(x, y, max(ROOM * float(np.ptp(points, axis=0).max()), least))

    @classmethod
    def whole(cls, width: int, height: int) -> "Square":
        return cls(width / 2, height / 2, max(width, height))

    @property
    def rotation(self) -> np.ndarray:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cos, -sin], [sin, cos]])

    def to_image(self, points: np.ndarray) -> np.ndarray:
        """Turn (..., 2) fractions of the square's side into pixels of the picture."""
        return (points - 0.5) @ self.rotation.T * self.side + (self.x, self.y)

    def peaks(self, maps: np.ndarray, count: int) -> np.ndarray:
        """Give the strongest cells of (joints, cells, cells) maps as (joints, count, 3): x, y, probability."""
        cells, flat = maps.shape[-1], maps.reshape(len(maps), -1)
        strongest = np.argsort(-flat, axis=1, kind="stable")[:, :count]
        mass = np.take_along_axis(flat, strongest, axis=1)
        centres = (np.stack([strongest % cells, strongest // cells], -1) + 0.5) / cells
        return np.dstack([self.to_image(centres), mass / mass.sum(axis=1, keepdims=True)])

    def cut(self, rgb: np.ndarray, size: int, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
        """Give (size, size, 3). Beyond the picture is black, or as OpenCV's `border` says."""
        fine = size * min(max(round(self.side / size), 1), 4)  # sample finely and average, against aliasing
        origin = self.to_image(np.full(2, 0.5 / fine)) - 0.5  # OpenCV counts from pixel centres
        matrix = np.column_stack([self.rotation * self.side / fine, origin])
        pixels = cv2.warpAffine(
            rgb, matrix, (fine, fine), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border
        )
        return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)

    def offset(self, other: "Square") -> float:
        """Give the distance between the centres, in sides of the larger square."""
        return math.hypot(self.x - other.x, self.y - other.y) / max(self.side, other.side)

    def matches(self, other: "Square") -> bool:
        """Would the two show a person in much the same way?"""
        return (
            self.offset(other) < 0.08
            and 0.8 < self.side / other.side < 1.25
            and math.cos(self.angle - other.angle) > 0.9
        )


def tiles(width: int, height: int, side: float) -> list[Square]:
    """Cover a picture with squares that overlap by a third or more, those nearest its middle first."""

    def centres(length: int) -> list[float]:
        if length <= side:
            return [length / 2]
        return np.linspace(side / 2, length - side / 2, math.ceil(1.5 * (length - side) / side) + 1).tolist()

    squares = [Square(x, y, side) for y in centres(height) for x in centres(width)]
    return sorted(squares, key=Square(width / 2, height / 2, side).offset)
