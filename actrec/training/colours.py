"""A clip's colours, by which clips of one scene are found. No network is run, so every recipe splits alike."""

from dataclasses import dataclass

import cv2
import numpy as np

from actrec.features.base import FootageExtractor
from actrec.features.clip import spread_times
from actrec.readers.video import Video

_FRAMES, _SIDE, _BANDS = 4, 160, 3
_BINS, _RANGES = [16, 4, 4], [0, 180, 0, 256, 0, 256]  # of hue, saturation and value


@dataclass(frozen=True, kw_only=True)
class Colours(FootageExtractor):
    """(1, 768): the roots of the colour histograms of the picture's top, middle and bottom, over a few frames."""

    @property
    def most_frames(self) -> int:
        return 1

    def describe(self, video: Video) -> np.ndarray:
        frames = video.read(video.at(spread_times(video.duration, _FRAMES)), _SIDE)
        bands = (band.reshape(-1, 1, 3) for band in np.array_split(frames, _BANDS, 1))
        counts = np.stack([_histogram(band if band.size else frames.reshape(-1, 1, 3)) for band in bands])
        return np.sqrt(counts / counts.sum(1, keepdims=True)).reshape(1, -1).astype(np.float16)


def _histogram(pixels: np.ndarray) -> np.ndarray:
    return cv2.calcHist([cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)], [0, 1, 2], None, _BINS, _RANGES).ravel()
