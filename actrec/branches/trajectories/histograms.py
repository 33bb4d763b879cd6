"""Histograms of gradients, of flow and of motion boundaries, for any patch of a frame."""

from collections.abc import Sequence
from functools import reduce
from operator import iadd

import cv2
import numpy as np

PATCH = 32  # pixels, in 2 × 2 cells
BINS = {"hog": 8, "hof": 9, "mbh_x": 8, "mbh_y": 8}  # bin k is k × 45° from the x axis; HOF's last is "no motion"
_BLOCK = 4  # pixels are summed in squares of this side, so a patch lies within 2 pixels of its point
_CELL = PATCH // 2 // _BLOCK
_SLOWEST = 0.4  # pixels of flow


def cell_histograms(grey: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """(H, W) and (H, W, 2) to (H / 4, W / 4, 33): the histograms of the cell whose top left block is there."""
    inside = tuple(slice(side - side % _BLOCK) for side in grey.shape)
    across, down = cv2.split(flow[inside])
    moving = (cv2.magnitude(across, down) > _SLOWEST).astype(np.float32)
    hog = _directions(*_gradient(grey[inside]))
    hof = [*_directions(across * moving, down * moving), 1 - _blocks(moving)]
    stacked = cv2.merge([*hog, *hof, *_directions(*_gradient(across)), *_directions(*_gradient(down))])
    return cv2.boxFilter(stacked, -1, (_CELL, _CELL), anchor=(0, 0), normalize=False)


def sum_patches(cells: Sequence[np.ndarray], points: np.ndarray) -> np.ndarray:
    """(N, 2 × 2, 33): the sum over some frames of the patches round (N, frames, 2) points, moved inside the picture."""
    rows, columns, bins = cells[0].shape
    corners = np.rint((points + 0.5 - PATCH / 2) / _BLOCK).astype(int).clip(0, np.array([columns, rows]) - 2 * _CELL)
    index = (corners @ [1, columns]).T[..., None] + _CELL * np.array([0, 1, columns, columns + 1])
    return reduce(iadd, (frame.reshape(-1, bins).take(at, 0) for frame, at in zip(cells, index, strict=True)))


def _gradient(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Sobel(image, cv2.CV_32F, 1, 0, ksize=1), cv2.Sobel(image, cv2.CV_32F, 0, 1, ksize=1)


def _directions(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Each block's mean in 8 directions. A vector is split into its parts along the two nearest, with no angles."""
    left, up, wide, tall = -x, -y, np.abs(x), np.abs(y)
    straight = x - tall, y - wide, left - tall, up - wide
    slanted = cv2.min(x, y), cv2.min(left, y), cv2.min(left, up), cv2.min(x, up)
    planes = []
    for along, between in zip(straight, slanted, strict=True):
        planes += [_blocks(_positive(along)), _blocks(_positive(between)) * np.float32(2**0.5)]
    return planes


def _positive(plane: np.ndarray) -> np.ndarray:
    return cv2.threshold(plane, 0, 0, cv2.THRESH_TOZERO, plane)[1]


def _blocks(plane: np.ndarray) -> np.ndarray:
    """Halving twice is several times faster than one step."""
    for _ in range(2):
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return plane
