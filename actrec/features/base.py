"""The contract of an extractor."""

from dataclasses import dataclass

import numpy as np

from actrec.layouts import Layout
from actrec.readers.video import Video
from actrec.storage.specs import Part

_STILL = 0.003  # of the features' size: what compression changes in a still picture


@dataclass(frozen=True, kw_only=True)
class Extractor(Part):
    """Turns a clip into one float16 array, (frames, ...). No frames means that the branch abstains.

    It is frozen and deterministic, and its fields are its cache key.
    """

    @property
    def needs(self) -> frozenset[str]:
        """Which of "video", "joints" (of any kind), "2D joints" (in the image) and "3D joints"."""
        raise NotImplementedError

    @property
    def uses_joints(self) -> bool:
        """Whether joints change its output. It may use them without needing them."""
        return bool(self.needs - {"video"})

    @property
    def most_frames(self) -> int:
        """The longest that its output can be."""
        raise NotImplementedError

    def fingerprint(self) -> list[str]:
        """Identify the weights that it runs."""
        return []

    def profile(self, features: np.ndarray, layout: Layout) -> list[np.ndarray]:
        """A few vectors that sum up any number of frames, for comparing clips: their mean, and how much they change."""
        values = features.astype(np.float32).reshape(len(features), -1, features.shape[-1])
        change = values.std(0).mean(0) / max(np.abs(values).mean(), 1e-6)
        return [values.mean((0, 1)), np.log(change + _STILL)]


@dataclass(frozen=True, kw_only=True)
class FootageExtractor(Extractor):
    """Reads the video itself, as it needs more than a few frames, each on its own."""

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"video"})

    def describe(self, video: Video) -> np.ndarray:
        raise NotImplementedError
