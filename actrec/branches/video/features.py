"""Windows of a clip, for a video model."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from actrec.features.backbones.video import VideoBackbone
from actrec.features.base import STILL, Crops, Extractor, Inputs, Sample, Sampling
from actrec.features.frames import Frame
from actrec.features.regions import Box, crop
from actrec.layouts import Layout
from actrec.readers.video.pixels import resize

_CELLS = 64  # of the thumbnails in which motion is looked for
_NOISE = 12  # levels of 255


def square_box(window: Sequence[np.ndarray], zoom: float) -> Box:
    """The model's own centre crop of these frames, unless another square holds twice as much of their motion.

    A fixed camera's actor may be at the side of a wide picture, and squeezing all of it in costs accuracy.
    """
    size = np.array(window[0].shape[1::-1])
    side, axis = max(round(size.min() * zoom), 1), int(size.argmax())
    corner = (size - side) // 2
    small = np.stack([cv2.resize(rgb, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA) for rgb in window])
    motion = (np.ptp(small, axis=0).max(-1) > _NOISE).sum(axis)
    held = np.convolve(motion, np.ones(max(_CELLS * side // size[axis], 1), int), "valid")
    if held.max() > 2 * held[len(held) // 2] + 2:
        corner[axis] = min(np.flatnonzero(held == held.max()).mean() * size[axis] / _CELLS, size[axis] - side)
    left, top = corner.tolist()
    return left, top, left + side, top + side


@dataclass(frozen=True, kw_only=True)
class WindowExtractor(Extractor):
    """A step is a window: one of up to `windows` equal parts of the clip, of about `seconds` each."""

    backbone: VideoBackbone
    seconds: float
    windows: int

    @property
    def sampling(self) -> Sampling:
        frames = self.backbone.frames
        return Sampling(frames * self.windows, frames / self.seconds, multiple=frames)

    @property
    def most_frames(self) -> int:
        return self.windows

    def split(self, sample: Sample) -> list[list[Frame]]:
        count = self.backbone.frames
        return [sample.frames[first : first + count] for first in range(0, len(sample.frames), count)]

    def pictures(self, window: list[Frame]) -> np.ndarray:
        """(frames, size, size, 3) uint8."""
        # One of several people has a part of the picture whose size changes from frame to frame.
        height, width, _ = window[0].rgb.shape
        frames = [resize(frame.rgb, (width, height)) for frame in window]
        box = square_box(frames, self.backbone.zoom)
        return np.stack([crop(rgb, box, self.backbone.size) for rgb in frames])


@dataclass(frozen=True, kw_only=True)
class VideoFeatures(WindowExtractor):
    """(windows, regions, steps, 1, D): the frame's features and, with `person`, the person's crop's or zeros."""

    person: bool = False

    @property
    def uses_joints(self) -> bool:
        return self.person

    def prepare(self, sample: Sample) -> Inputs:
        regions = (self.pictures, self._of_person)[: 1 + self.person]
        images = [region(window) for window in self.split(sample) for region in regions]
        return {"features": Crops(self.backbone, images, "maps", (len(regions),))}

    def _of_person(self, window: list[Frame]) -> np.ndarray | None:
        """A frame without them takes the box of the nearest one with them."""
        boxes = {row: box for row, frame in enumerate(window) if (box := frame.box("person"))}
        if not boxes:
            return None
        nearest = (boxes[min(boxes, key=lambda other: abs(other - row))] for row in range(len(window)))
        return np.stack([crop(frame.rgb, box, self.backbone.size) for frame, box in zip(window, nearest, strict=True)])

    def profile(self, features: np.ndarray, layout: Layout) -> list[np.ndarray]:
        """What the whole frames show, and how much that changes within a window."""
        steps = features[:, 0, :, 0].astype(np.float32)
        steps /= max(np.abs(steps).mean(), 1e-6)
        return [steps.mean((0, 1)), np.log(steps.std(1).mean(0) + STILL)]


@dataclass(frozen=True, kw_only=True)
class VideoFrames(WindowExtractor):
    """(windows, frames, size, size, 3) from 0 to 255, for a branch that holds the backbone itself."""

    runs_backbones = False

    def prepare(self, sample: Sample) -> Inputs:
        return {"features": np.array([self.pictures(window) for window in self.split(sample)], np.float16)}

    def profile(self, features: np.ndarray, layout: Layout) -> list[np.ndarray]:
        """Bare pixels do not tell a known action from another."""
        return []
