"""The contract of an extractor."""

from dataclasses import dataclass

import numpy as np

from actrec.readers.video import Video
from actrec.specs import Part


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


@dataclass(frozen=True, kw_only=True)
class FootageExtractor(Extractor):
    """Reads the video itself, as it needs more than a few frames, each on its own."""

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"video"})

    def describe(self, video: Video) -> np.ndarray:
        raise NotImplementedError
