"""Pictures with joints, for `actrec pose`, and batches that mix several sources of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler

from actrec.layouts import Layout
from actrec.pose.squares import Square
from actrec.pose.trainable.crops import random_squares, true_squares
from actrec.pose.trainable.targets import KNOWN, KNOWN_3D, as_fractions, matching
from actrec.readers.video.frame_folder import read_image
from actrec.training.history import Content

_LEAST_JOINTS = 4  # to tell where a person is, and how large


class PoseBatch(TypedDict):
    crops: Tensor  # (pictures, size, size, 3), uint8
    squares: Tensor  # (pictures, 4): where each crop was cut
    targets: Tensor  # (pictures, joints, 7) in the whole picture: see `actrec.pose.trainable.targets`


@dataclass(frozen=True)
class Pictures:
    """Image files, with the joints of one person in each."""

    paths: list[str]
    targets: np.ndarray  # (pictures, joints, 7) in pixels: see `actrec.pose.trainable.targets`
    layout: Layout

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Sequence[int]) -> "Pictures":
        return Pictures([self.paths[row] for row in rows], self.targets[list(rows)], self.layout)

    def named(self, layout: Layout) -> "Pictures":
        """In another layout, matched by name, without the pictures that then have too few joints."""
        targets = matching(self.layout, layout) @ self.targets
        enough = targets[..., KNOWN].sum(1) >= min(_LEAST_JOINTS, len(layout) or 1)
        return Pictures(self.paths, targets, layout).take(np.flatnonzero(enough).tolist())

    @property
    def in_3d(self) -> int:
        return int(self.targets[..., KNOWN_3D].any(1).sum())


@dataclass(frozen=True)
class Examples:
    """One source's training and held-out pictures."""

    train: Pictures
    held_out: Pictures
    labelled_by: str  # where the joints came from
    learnt: list[Content] = field(default_factory=list)  # the clips behind `train`
    notes: list[str] = field(default_factory=list)


class PictureData:
    """A dataset of single pictures with joints."""

    def examples(self) -> Examples:
        raise NotImplementedError


def _crop(pictures: Pictures, row: int, size: int, generator: torch.Generator | None) -> PoseBatch:
    """In a random square or, without a generator, in that round the true joints."""
    rgb = read_image(Path(pictures.paths[row]))
    height, width, _ = rgb.shape
    targets, whole = torch.from_numpy(as_fractions(pictures.targets[row], width, height)), Square.whole(width, height)
    square = (random_squares(targets[None], generator) if generator else true_squares(targets[None]))[0]
    (x, y), (side, angle) = whole.to_image(square[:2].numpy()), square[2:].tolist()
    crop = Square(x, y, side * whole.side, angle).cut(rgb, size)
    return PoseBatch(crops=torch.from_numpy(crop), squares=square, targets=targets)


@dataclass(eq=False)
class MixedCrops(Dataset):
    """Random crops, each decided by its number. The sources take turns, so every batch holds the set shares."""

    sources: Sequence[tuple[Pictures, float]]  # each with its share
    size: int
    draws: int
    seed: int

    def __post_init__(self) -> None:
        due = [(np.arange(self.draws) + 0.5) / share for _, share in self.sources]  # when each source's draws fall
        self.turns = np.argsort(due, axis=None, kind="stable")[: self.draws] // self.draws

    def __getitem__(self, index: int) -> PoseBatch:
        random, (pictures, _) = np.random.default_rng([self.seed, index]), self.sources[self.turns[index % self.draws]]
        generator = torch.Generator().manual_seed(int(random.integers(2**32)))
        return _crop(pictures, int(random.integers(len(pictures))), self.size, generator)


class FreshDraws(DistributedSampler):
    """Numbers the draws of `MixedCrops` anew for each epoch and rank. Lightning would shuffle any other sampler."""

    def __iter__(self) -> Iterator[int]:
        first = (self.epoch * self.num_replicas + self.rank) * self.num_samples
        return iter(range(first, first + self.num_samples))


@dataclass(eq=False)
class Centred(Dataset):
    """Each picture once, in the square round its true joints."""

    pictures: Pictures
    size: int

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, index: int) -> PoseBatch:
        return _crop(self.pictures, index, self.size, None)
