"""The core types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from actrec.layouts import Layout

SKELETON_FPS = 30  # of a skeleton file that gives no rate and has no video beside it
WINDOW_SHARE = 0.75  # of a typical training clip: a window that long also fits inside the shorter actions
JOINT_ARRAYS = ("confidence", "world", "image", "heat")  # a skeleton's fields with axes of people and frames


@dataclass(frozen=True)
class Recording:
    """One clip: where it is stored, and what it shows."""

    id: str
    labels: tuple[str, ...] = ()
    video: Path | None = None  # a video file or a folder of frames
    skeleton: Path | None = None
    group: str | None = None  # a person or a source video: no group lies on both sides of a split
    start: float | None = None  # seconds, where the clip is a part of its files
    end: float | None = None


@dataclass(frozen=True)
class Skeleton:
    """Joints over time, the main person first. It has `world` or `image` coordinates, or both.

    Every number is finite. A joint or a person that was not seen has confidence 0.
    """

    layout: Layout
    confidence: np.ndarray  # (people, frames, joints), from 0 to 1
    world: np.ndarray | None = None  # (people, frames, joints, 3)
    image: np.ndarray | None = None  # (people, frames, joints, 2), pixels from the top left
    image_size: tuple[int, int] | None = None  # (width, height) behind `image`, if not the video's own
    frames: np.ndarray | None = None  # (frames,) index in the video; None: spread evenly over it
    heat: np.ndarray | None = None  # (people, frames, joints, peaks, 3): x, y in pixels, and probability
    times: np.ndarray | None = None  # (frames,) seconds, where a video or a stream gives them
    fps: float = SKELETON_FPS  # where nothing gives `times`

    @property
    def seconds(self) -> np.ndarray:
        """When each frame was taken."""
        if self.times is not None:
            return self.times
        return (np.arange(self.confidence.shape[1]) if self.frames is None else self.frames) / self.fps

    def take(self, rows: np.ndarray) -> "Skeleton":
        """Keep these frames."""
        arrays = {name: getattr(self, name) for name in JOINT_ARRAYS}
        kept = {name: array[:, rows] for name, array in arrays.items() if array is not None}
        kept |= {name: array[rows] for name in ("frames", "times") if (array := getattr(self, name)) is not None}
        return replace(self, **kept)


@dataclass(frozen=True)
class Labels:
    """The label space."""

    names: tuple[str, ...]
    multilabel: bool = False

    def encode(self, clips: Sequence[Sequence[str]]) -> np.ndarray:
        """Each clip's labels as a row of (clips, classes) zeros and ones."""
        column = {name: index for index, name in enumerate(self.names)}
        targets = np.zeros((len(clips), len(self.names)), np.float32)
        for row, labels in enumerate(clips):
            targets[row, [column[label] for label in labels]] = 1
        return targets


@dataclass(frozen=True)
class Fold:
    """One split of a protocol, as recording ids. Without `val`, validation clips are drawn from `train`."""

    name: str
    train: tuple[str, ...]
    test: tuple[str, ...]
    val: tuple[str, ...] = ()


@dataclass(frozen=True)
class Listing:
    """What a data module finds on disk, before any clip is opened."""

    recordings: list[Recording]
    labels: Labels
    folds: list[Fold] | None = None  # None: split automatically
    layout: Layout | None = None  # of the skeleton files
    expected_clips: int | None = None  # in the whole dataset; fewer marks the result as partial
    mean_over_folds: bool = False  # the protocol averages the folds' scores and does not pool their clips
    notes: tuple[str, ...] = ()  # for the user, kept in the results
