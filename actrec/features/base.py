"""The contract of an extractor.

clip ─▶ sampling ─▶ prepare ─▶ backbones ─▶ network ─▶ float16 (steps, ...) features
        (which frames) (CPU, one clip)  (on the device, a batch of clips)
"""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal

import numpy as np

from actrec.features.backbones import Backbone
from actrec.features.frames import Frame
from actrec.layouts import Layout
from actrec.readers.video import Video
from actrec.records import Skeleton
from actrec.storage.specs import Part

STILL = 0.003  # of the features' size: what compression changes in a still picture


@dataclass(frozen=True)
class Sampling:
    """Which frames of a clip an extractor wants."""

    count: int  # evenly in time; a shorter clip gives all of its own, repeated up to `count` for a "window"
    fps: float | None = None  # take frames at this rate, and `count` of them at most
    flow: bool = False  # also decode the frame after each, for its optical flow
    multiple: int = 0  # with `fps`: take a multiple of this many frames, and never none

    def taken(self, seconds: float) -> int:
        """How many frames are taken of a clip of this length, if it has them."""
        unit = self.multiple or 1
        return self.count if self.fps is None else min(max(round(seconds * self.fps / unit), 1) * unit, self.count)


@dataclass(frozen=True)
class Sample:
    """What an extractor is given of a clip, or of a timeline's window."""

    frames: list[Frame]
    skeleton: Skeleton | None = None  # if it uses joints
    video: Video | None = None  # None in a timeline


@dataclass(frozen=True)
class Crops:
    """Pictures that a backbone encodes. A picture that several extractors ask for is encoded once."""

    backbone: Backbone
    images: list[np.ndarray | None]  # (size, size, 3) uint8, step by step; None gives zeros
    output: Literal["maps", "summaries"]  # (H, W, D) or (D,) for each
    each: tuple[int, ...] = ()  # the shape of one step's pictures, if there are several

    def __len__(self) -> int:
        return len(self.images) // int(np.prod(self.each))


Inputs = dict[str, np.ndarray | Crops]  # by argument of the network; the first axis of each counts the steps


@dataclass(frozen=True, kw_only=True)
class Extractor(Part):
    """Turns a clip into float16 (steps, ...) features. It is deterministic, and its fields are its cache key.

    This half needs no torch, so that loader processes start quickly and an export can carry it.
    """

    # What one call must see. Overlapping windows of a timeline share the features of a "frame" extractor, and
    # a timeline goes without one that reads the whole "clip" from its file.
    scope: ClassVar[Literal["frame", "window", "clip"]] = "window"
    needs: ClassVar[frozenset[str]] = frozenset({"video"})  # of "video", "joints", "2D joints" and "3D joints"
    runs_backbones: ClassVar[bool] = True  # False: it only names them, for a branch that trains them

    @property
    def uses_joints(self) -> bool:
        """Whether joints change its output. It may use them without needing them."""
        return bool(self.needs - {"video"})

    @property
    def sampling(self) -> Sampling | None:
        return None

    @property
    def most_frames(self) -> int:
        """The most steps that its features can have."""
        return self.sampling.count if self.sampling else 1

    def prepare(self, sample: Sample) -> Inputs:
        """Give the network's inputs for one clip. With no inputs or no steps, the branch abstains."""
        raise NotImplementedError

    def network(self) -> Any:
        """The frozen `nn.Module` that maps a batch of steps to their features. None: the one input is the features."""
        return None

    def inputs(self, sample: Sample) -> Inputs:
        """`prepare`, unless the sample lacks what that needs. Windows are made equally long, so that they batch."""
        lacks = (self.sampling and not sample.frames) or (self.scope == "clip" and sample.video is None)
        if lacks or (self.needs - {"video"} and sample.skeleton is None):
            return {}
        if self.scope == "window" and (sampling := self.sampling) and (sampling.multiple or not sampling.fps):
            count = replace(sampling, fps=sampling.fps and 1).taken(len(sample.frames))
            rows = (2 * np.arange(count) + 1) * len(sample.frames) // (2 * count)
            sample = replace(sample, frames=[sample.frames[row] for row in rows])
        return self.prepare(sample)

    @property
    def backbones(self) -> dict[str, Backbone]:
        """By field."""
        return {each.name: value for each in fields(self) if isinstance(value := getattr(self, each.name), Backbone)}

    def fingerprint(self) -> list[str]:
        """Identify the weights that it runs."""
        return [backbone.fingerprint() for backbone in self.backbones.values()]

    def layout(self, run: Layout) -> Layout:
        """The joints that its features describe, given the run's."""
        return run

    def profile(self, features: np.ndarray, layout: Layout) -> list[np.ndarray]:
        """A few vectors that sum up any number of steps, for comparing clips: their mean, and how much they change.

        With none, it does not tell unfamiliar clips.
        """
        values = features.astype(np.float32).reshape(len(features), -1, features.shape[-1])
        change = values.std(0).mean(0) / max(np.abs(values).mean(), 1e-6)
        return [values.mean((0, 1)), np.log(change + STILL)]


@dataclass(frozen=True, kw_only=True)
class FrameExtractor(Extractor):
    """An extractor whose steps are frames, each described on its own."""

    frames: int
    fps: float | None = None

    scope = "frame"

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.frames, self.fps)
