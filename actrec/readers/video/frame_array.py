"""Frames in memory as a video."""

import math
from collections.abc import Iterator

import numpy as np

from actrec.errors import ActrecError
from actrec.readers.video.pixels import resize, shrink


class FrameArray:
    def __init__(self, frames: np.ndarray, fps: float | None) -> None:
        if not isinstance(frames, np.ndarray):
            raise ActrecError(f"The frames are a {type(frames).__name__}. Give a NumPy array, (T, H, W, 3) uint8 RGB.")
        if frames.ndim != 4 or frames.shape[-1] != 3 or frames.dtype != np.uint8 or not frames.size:
            raise ActrecError(f"The frames are {frames.dtype} of shape {frames.shape}. Give uint8 RGB, (T, H, W, 3).")
        if fps is None or not 0 < fps < math.inf:
            raise ActrecError(f"fps is {fps}. Give the frames' rate, as in predict(frames, fps=30).")
        self._frames, self.size = frames, (frames.shape[2], frames.shape[1])
        self.edges, self.end = np.arange(len(frames) + 1) / fps, len(frames) / fps

    def pictures(self, indices: np.ndarray, max_side: int | None) -> Iterator[np.ndarray]:
        return (resize(np.ascontiguousarray(self._frames[index]), shrink(self.size, max_side)) for index in indices)

    def count(self) -> int:
        return len(self._frames)
