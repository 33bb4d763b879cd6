"""Telling that a skeleton file has other axes than the training files had.

Only the upright axis is compared: an exchange of the level ones is a person seen from another side.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.errors import BadFile
from actrec.pose.anatomy import anatomy
from actrec.records import Skeleton
from actrec.storage.arrays import load_arrays, save_arrays

_SPACES = ("world", "image")
_TRAINING_FRAMES, _CHECKED_FRAMES = 6, 32  # of each clip
_FAR_BETTER = 0.6  # times the distance to the training poses
_LEAST_MISFIT = 0.1  # in standard deviations of a pose's joints; a nearer pose is plausible as it is


@dataclass(frozen=True)
class _Upright:
    axis: np.ndarray  # (), along which the training poses are longest
    heights: np.ndarray  # (poses, joints) along it


@dataclass(frozen=True)
class Axes:
    """Poses of the training files, in each kind of coordinates that they have."""

    spaces: dict[str, _Upright]

    @classmethod
    def fit(cls, skeletons: Iterable[Skeleton]) -> "Axes":
        found = [{space: _poses(each, space, _TRAINING_FRAMES) for space in _SPACES} for each in skeletons]
        spaces = {}
        for space in _SPACES:
            if clips := [each[space] for each in found if len(each[space])]:
                poses = np.nan_to_num(np.concatenate(clips))
                axis = np.square(poses.mean(0)).sum(0).argmax()
                spaces[space] = _Upright(axis, poses[..., axis].astype(np.float16))
        return cls(spaces)

    @classmethod
    def load(cls, path: Path) -> "Axes":
        return cls({space: _Upright(**arrays) for space, arrays in load_arrays(path).items()})

    def save(self, path: Path) -> None:
        save_arrays(path, {space: vars(each) for space, each in self.spaces.items()})

    def check(self, skeleton: Skeleton, path: Path) -> None:
        """Refuse the file if another of its axes, in either direction, fits the training poses far better."""
        for space, upright in self.spaces.items():
            if not len(poses := _poses(skeleton, space, _CHECKED_FRAMES)):
                continue
            own, size = int(upright.axis), poses.shape[-1]
            candidates = [(axis, sign) for axis in range(size) for sign in (1, -1)]
            misfits = {(axis, sign): _misfit(sign * poses[..., axis], upright.heights) for axis, sign in candidates}
            axis, sign = min(misfits, key=misfits.__getitem__)
            if misfits[own, 1] > _LEAST_MISFIT and misfits[axis, sign] < _FAR_BETTER * misfits[own, 1]:
                raise _refusal(path, list("xyz"[:size]), own, axis, sign)


def _refusal(path: Path, names: list[str], own: int, axis: int, sign: int) -> BadFile:
    fitting = f"{'-' * (sign < 0)}{names[axis]}"
    cause = (
        f"its {len(names)}D joints seem to have other axes than the training files, "
        f"as its {fitting} fits their upright axis, {names[own]}, far better than its {names[own]} does"
    )
    names[axis], names[own] = names[own], fitting
    if len(names) == 3 and (axis != own) == (sign > 0):  # a turn, so that left and right stay as they are
        other = axis if axis != own else 2 if own < 2 else 1
        names[other] = f"-{names[other]}"
    return BadFile(path, cause, f"Save it as ({', '.join(names)}) or, if the pose is real, pass --no-axes-check")


def _poses(skeleton: Skeleton, space: str, most: int) -> np.ndarray:
    """The main person's main joints in evenly spaced frames, centred and of unit spread. An unseen joint is NaN."""
    main = list(anatomy(skeleton.layout).main)
    seen = skeleton.confidence[0][:, main] > 0
    frames = np.flatnonzero(seen.mean(1) > 0.75)
    if (points := getattr(skeleton, space)) is None or not len(frames):
        return np.empty(0)
    frames = np.unique(frames[(2 * np.arange(most) + 1) * len(frames) // (2 * most)])
    poses = np.where(seen[frames, :, None], points[0, frames][:, main], np.nan)
    poses -= np.nanmean(poses, 1, keepdims=True)
    return poses / np.sqrt(np.nanmean(np.square(poses).sum(-1), 1))[:, None, None].clip(min=1e-9)


def _misfit(heights: np.ndarray, training: np.ndarray) -> float:
    """The median distance of (poses, joints) from the nearest training pose."""
    seen, known, training = np.isfinite(heights), np.nan_to_num(heights), training.astype(np.float32)
    squares = np.square(known).sum(1, keepdims=True) - 2 * known @ training.T + seen @ np.square(training).T
    return float(np.median(np.sqrt(squares.min(1).clip(min=0) / seen.sum(1))))
