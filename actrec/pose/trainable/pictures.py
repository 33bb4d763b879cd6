"""Pictures with joints, for `actrec pose`, and batches that mix several sources of them."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler

from actrec.layouts import Layout
from actrec.pose.squares import Square
from actrec.pose.trainable.module import PoseBatch
from actrec.pose.trainable.targets import KNOWN, KNOWN_3D, as_fractions, matching, person_square, random_square
from actrec.readers.video.frame_folder import read_image
from actrec.training.history import Content

_LEAST_JOINTS = 4  # to tell where a person is, and how large


@dataclass(frozen=True)
class Pictures:
    """One person in each."""

    paths: list[str]
    targets: np.ndarray  # (pictures, joints, 7) in pixels: see `actrec.pose.trainable.targets`
    layout: Layout

    def __len__(self) -> int:
        return len(self.paths)

    def named(self, layout: Layout) -> "Pictures":
        """In another layout, matched by name, without the pictures that then have too few joints."""
        targets = matching(self.layout, layout) @ self.targets
        kept = np.flatnonzero(targets[..., KNOWN].sum(1) >= min(_LEAST_JOINTS, len(layout)))
        return Pictures([self.paths[row] for row in kept], targets[kept], layout)

    @property
    def in_3d(self) -> int:
        return int(self.targets[..., KNOWN_3D].any(1).sum())


@dataclass(frozen=True)
class Examples:
    """What one source gives."""

    train: Pictures
    held_out: Pictures
    labelled_by: str  # where the joints came from
    learnt: list[Content] = field(default_factory=list)  # the clips behind `train`
    notes: list[str] = field(default_factory=list)


class PoseData:
    """A dataset of single pictures with joints."""

    def examples(self) -> Examples:
        raise NotImplementedError


def _view(pictures: Pictures, row: int, size: int, random: np.random.Generator | None) -> PoseBatch:
    rgb = read_image(Path(pictures.paths[row]))
    height, width, _ = rgb.shape
    targets, whole = as_fractions(pictures.targets[row], width, height), Square.whole(width, height)
    square = person_square(targets) if random is None else random_square(targets, random)
    x, y = whole.to_image(np.array([square.x, square.y]))
    crop = replace(square, x=x, y=y, side=square.side * whole.side).cut(rgb, size)
    squares = torch.tensor(astuple(square), dtype=torch.float32)
    return PoseBatch(crops=torch.from_numpy(crop), squares=squares, targets=torch.from_numpy(targets))


@dataclass(eq=False)
class Mixture(Dataset):
    """Random views, each decided by its number. The sources take turns, so every batch holds the set shares."""

    sources: Sequence[Pictures]
    shares: Sequence[float]
    size: int
    draws: int
    seed: int

    def __post_init__(self) -> None:
        shares = np.array(self.shares) / sum(self.shares)
        due = (np.arange(self.draws) + 0.5) / shares[:, None]  # when each source's draws fall
        self.turns = np.argsort(due, axis=None, kind="stable")[: self.draws] // self.draws

    def __len__(self) -> int:
        return self.draws

    def __getitem__(self, index: int) -> PoseBatch:
        random, pictures = np.random.default_rng([self.seed, index]), self.sources[self.turns[index % self.draws]]
        return _view(pictures, int(random.integers(len(pictures))), self.size, random)


class FreshDraws(Sampler[int]):
    """Numbers a `Mixture`'s draws in order, and anew for each epoch and rank."""

    def __init__(self, draws: int, rank: int, ranks: int) -> None:
        self.draws, self.rank, self.ranks, self.epoch = draws, rank, ranks, 0

    def __len__(self) -> int:
        return self.draws

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        first = (self.epoch * self.ranks + self.rank) * self.draws
        return iter(range(first, first + self.draws))


@dataclass(eq=False)
class Centred(Dataset):
    """Each picture once, in the square round its true joints."""

    pictures: Pictures
    size: int

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, index: int) -> PoseBatch:
        return _view(self.pictures, index, self.size, None)
