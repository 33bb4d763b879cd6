"""The base class of every dataset. A subclass only lists its recordings."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from actrec.branches.base import Batch
from actrec.errors import ActrecError
from actrec.records import Listing
from actrec.training.dataset import Clips, Passes


class LateLoader(DataLoader):
    """Starts at its first batch. On resuming, Lightning makes the iterator before it gives the sampler its epoch."""

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        yield from super().__iter__()


@dataclass(kw_only=True, eq=False)
class ActionData(LightningDataModule):
    """A dataset of labelled clips.

    Args:
        root: The dataset's folder.
        joints: Where joints come from: skeleton files, or the pose estimator. "auto" takes the
            files, unless more clips have a video than a skeleton.
        estimator: A folder that `actrec pose` wrote, to estimate joints with. None: BlazePose.
        pose_frames: Frames of a clip that the estimator reads, evenly in time.
        people: People that the estimator follows.
        skip_unreadable: Leave out clips that cannot be read, and list them in the results.
        val_parts: The training groups are dealt into this many parts, and one is for validation.
        val_rounds: How many of those parts take a turn as validation clips. 0: no validation.
        refit: Once fusion has its validation scores, train each branch again on all training clips.
        batch_size: Clips in a batch.
        epoch_clips: An epoch repeats a smaller training set until it has drawn this many clips.
        num_workers: Processes that load batches, for sets too large to hold in memory.
    """

    root: Path | None = None
    joints: Literal["auto", "files", "estimated"] = "auto"
    estimator: Path | None = None
    pose_frames: int = 40
    people: int = 1
    skip_unreadable: bool = False
    val_parts: int = 5
    val_rounds: int = 1
    refit: bool = True
    batch_size: int = 32
    epoch_clips: int = 256
    num_workers: int = 0

    train: Clips = field(init=False, repr=False)
    val: Clips = field(init=False, repr=False)

    drops_empty_skeletons: ClassVar[bool] = False  # the protocol ignores clips with no body
    synthetic: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__init__()
        if self.root is not None:
            self.root = Path(self.root).expanduser()
        for name, least in {"pose_frames": 1, "people": 1, "val_parts": 2, "batch_size": 1}.items():
            if getattr(self, name) < least:
                raise ActrecError(f"--data.{name} is {getattr(self, name)}. Make it at least {least}.")

    def find(self) -> Listing:
        """List the recordings and the protocol's folds, without opening any clip."""
        raise NotImplementedError

    def serving(self, train: Clips, val: Clips, batch_size: int | None) -> Self:
        """A copy whose loaders give one branch's features for one split."""
        data = copy.copy(self)
        data.train, data.val = train, val
        data.batch_size = batch_size or self.batch_size
        return data

    def train_dataloader(self) -> DataLoader:
        draws = max(len(self.train), self.epoch_clips)
        return LateLoader(
            self.train,
            self.batch_size,
            sampler=Passes(len(self.train), draws, torch.initial_seed()),
            collate_fn=self.train.collate,
            drop_last=draws >= 8 * self.batch_size,  # a last batch of a few clips is a noisy step
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
            generator=torch.Generator(),  # starting workers must not move the global one
        )

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        return self.in_order(self.val) if self.val else []

    def training_clips(self, most: int | None = None) -> DataLoader:
        """Each training clip once, or a fixed random `most` of them, for what is fitted without gradients."""
        rows = np.random.default_rng(0).permutation(len(self.train))[:most]  # a stride could hit few classes
        return self.in_order(self.train, sorted(rows.tolist()))

    def in_order(self, clips: Clips, rows: list[int] | None = None) -> DataLoader:
        return DataLoader(clips, self.batch_size, sampler=rows, collate_fn=clips.collate, num_workers=self.num_workers)
