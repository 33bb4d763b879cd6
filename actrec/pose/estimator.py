"""The contract of a pose estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from actrec.errors import ActrecError, require_within
from actrec.layouts import Layout
from actrec.pose.clips import track_clip
from actrec.pose.detection import Detection
from actrec.pose.squares import Square
from actrec.pose.tracking import MAX_PEOPLE, Tracker
from actrec.records import Skeleton
from actrec.storage.specs import Part

WEIGHTS_FOLDER = "pose"  # in a run or an export

_PASSES = 3  # over one person in one frame, each on the square that the last one gave
_LEAST_JOINTS = 1 / 3  # the share of the joints that must be in sight
_WIDER = 1.25  # a network squeezes a body into too small a square, which would then never grow again
_LEAST_SIDE = 16  # pixels


@dataclass(frozen=True, kw_only=True)
class Estimator(Part):
    """Gives joints from RGB frames. A subclass gives `layout` and `locate`, and the tracker does the rest.

    Args:
        frames: How many frames of a clip to estimate, evenly spaced in time. `--data.pose_frames` sets it.
        people: The most people to follow at once. `--data.people` sets it.
    """

    frames: int = 40
    people: int = 1

    def __post_init__(self) -> None:
        if "__init__" in vars(kind := type(self)) and "__dataclass_fields__" not in vars(kind):
            raise ActrecError(
                f"{kind.__name__} has its own __init__, so a run cannot rebuild it. "
                "Make its settings the fields of a @dataclass(frozen=True, kw_only=True)."
            )
        require_within("people", self.people, 1, MAX_PEOPLE)
        require_within("frames", self.frames, 1)

    @property
    def layout(self) -> Layout:
        """The joints' names."""
        raise NotImplementedError

    @property
    def spaces(self) -> tuple[str, ...]:
        """Add "3D joints" if `locate` gives `world`: metres, with x to the picture's left, y up and z away."""
        return ("2D joints",)

    def locate(self, rgb: np.ndarray, square: Square) -> Skeleton:
        """The one person in a square of an (H, W, 3) uint8 frame, in the frame's pixels. Threads call it at once.

        Its arrays have one person and one frame. A joint that is out of sight has confidence 0.
        """
        raise NotImplementedError

    def detect(self, rgb: np.ndarray, view: Square) -> list[Square]:
        """Give a square for each candidate person in `view`, the likeliest first."""
        square = self._square_of(self.locate(rgb, view))
        return [square] if square else []

    def follow(self, rgb: np.ndarray, square: Square) -> Detection | None:
        """Give the pose of the person in or near `square`, if there is one."""
        for _ in range(_PASSES):
            if (found := self._square_of(skeleton := self.locate(rgb, square))) is None:
                return None
            looked, square = square, found
            if square.matches(looked):
                break
        return Detection(skeleton, square)

    def _square_of(self, skeleton: Skeleton) -> Square | None:
        """Where to look for this person next. None if nobody is there."""
        shape, seen = (1, 1, len(self.layout)), skeleton.confidence > 0
        if skeleton.image is None or (seen.shape, skeleton.image.shape) != (shape, (*shape, 2)):
            raise ActrecError(f"{type(self).__name__}.locate must give confidence {shape} and image {(*shape, 2)}.")
        if seen.mean() < _LEAST_JOINTS:
            return None
        square = Square.holding(skeleton.image[seen], _LEAST_SIDE)
        return replace(square, side=_WIDER * square.side)

    def tracker(self) -> Tracker:
        return Tracker(self)

    def estimate(self, frames: Sequence[np.ndarray]) -> Skeleton:
        """Give the joints in a clip's (H, W, 3) uint8 frames. Where nobody is seen, all arrays hold 0."""
        return track_clip(self.tracker(), frames)

    def fingerprint(self) -> str:
        """Identify the weights, if the fields and the class's file do not."""
        return ""

    @property
    def learnt(self) -> list[dict[str, Any]]:
        """The clips that it was trained on, where they are known."""
        return []

    def store(self, run: Path) -> None:
        """Put into a run's folder any weights that another machine could not download."""

    def bundle(self, export: Path) -> None:
        """Put all of the weights into an export's folder."""
        self.store(export)

    def restore(self, folder: Path) -> Self:
        """The estimator with the weights that a run or an export holds. Its fields alone only name them."""
        return self
