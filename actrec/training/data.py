"""The base class of every dataset. A subclass only lists its recordings."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from joblib import cpu_count
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from actrec.errors import ActrecError, require_within
from actrec.features.base import Extractor
from actrec.features.joints import Joints
from actrec.pose.estimator import Estimator
from actrec.records import Fold, Listing
from actrec.training.dataset import ClipDataset, LateLoader, RepeatSampler, already_batched
from actrec.training.extraction import ONE_CPU, Strategy
from actrec.training.prepared import PreparedData

_LOADING = {"val_parts", "val_rounds", "refit", "batch_size", "epoch_clips", "num_workers"}  # no part of a scan
_MOST_DECODERS = 8  # for each GPU


@dataclass(kw_only=True, eq=False)
class ActionData(LightningDataModule):
    """A dataset of labelled clips. It serves the features that the trainer's branch asks for.

    Args:
        root: The dataset's folder.
        fold: Which fold of the protocol, counted from 0. None: the first under a `Trainer`, and all in an experiment.
        joints: Where joints come from: skeleton files, or the pose estimator. "auto" takes the
            files, unless more clips have a video than a skeleton.
        estimator: An `actrec.Estimator`, or a folder that `actrec pose` wrote. None: BlazePose.
        pose_frames: Frames of a clip that the estimator reads, evenly in time.
        people: People that the estimator follows.
        skip_unreadable: Leave out clips that cannot be read, and list them in the results.
        val_parts: The training groups are dealt into this many parts, and one is for validation.
        val_rounds: How many of those parts take a turn as validation clips. 0: no validation.
        refit: Once fusion has its validation scores, train each branch again on all training clips.
        batch_size: Clips in a batch.
        epoch_clips: An epoch repeats a smaller training set until it has drawn this many clips.
        num_workers: Processes that decode clips, and that load batches too large to hold in memory.
    """

    root: Path | None = None
    fold: int | None = None
    joints: Literal["auto", "files", "estimated"] = "auto"
    estimator: Estimator | Path | None = None
    pose_frames: int = 40
    people: int = 1
    skip_unreadable: bool = False
    val_parts: int = 5
    val_rounds: int = 1
    refit: bool = True
    batch_size: int = 32
    epoch_clips: int = 256
    num_workers: int = 0

    drops_empty_skeletons: ClassVar[bool] = False  # the protocol ignores clips with no body
    synthetic: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__init__()
        self._prepared: PreparedData | None = None
        self._split: Fold | None = None
        if self.root is not None:
            self.root = Path(self.root).expanduser()
        for name, least in {"pose_frames": 1, "people": 1, "val_parts": 2, "batch_size": 1}.items():
            require_within(f"--data.{name}", getattr(self, name), least)

    def find(self) -> Listing:
        """List the recordings and the protocol's folds, without opening any clip."""
        raise NotImplementedError

    def scan(self, strategy: Strategy = ONE_CPU) -> PreparedData:
        """Check the clips and split them, once for these settings. Every rank of the strategy calls it."""
        if self._prepared is None or self._scanned != self._data_settings():
            self._prepared = PreparedData(self, strategy)
            self._scanned: list[object] = self._data_settings()
        return self._prepared

    def _data_settings(self) -> list[object]:
        return [getattr(self, each.name) for each in fields(self) if each.init and each.name not in _LOADING]

    @property
    def prepared(self) -> PreparedData:
        return self.scan()

    def with_split(self, split: Fold, batch_size: int | None = None) -> Self:
        """A copy that shares this one's features, and serves these training, validation and test clips."""
        self.scan()
        data = copy.copy(self)
        data._split, data.batch_size = split, batch_size or self.batch_size
        return data

    def _extract(self, stage: str | None) -> tuple[Extractor, Extractor | None]:
        """The module's extractor and, for a fit, its supervision. A module that names none gets the joints."""
        module, strategy = (self.trainer.lightning_module, self.trainer.strategy) if self.trainer else (None, ONE_CPU)
        extractor = getattr(getattr(module, "spec", None), "extractor", None) or getattr(module, "extractor", Joints)()
        supervision = getattr(module, "supervision", lambda: None)() if stage == "fit" else None
        self.scan(strategy).extract([extractor], strategy, [supervision] if supervision else [])
        return extractor, supervision

    def prepare_data(self) -> None:
        """Lightning calls this on one process, so several ranks share the extraction out in `setup` instead."""
        if not self.trainer or self.trainer.world_size == 1:
            self._extract(self.trainer.state.fn if self.trainer else None)

    def setup(self, stage: str | None = None) -> None:
        self.serve(*self._extract(stage))
        if stage == "fit" and not self.train_set:
            raise ActrecError("No training clip shows a person, which this branch needs. Use actrec.Attention.")
        if self.trainer and (size_for := getattr(self.trainer.lightning_module, "size_for", None)):
            size_for(self.spec)

    def serve(self, extractor: Extractor, supervision: Extractor | None = None) -> None:
        """Make the loaders give this extractor's features. Under a trainer, `setup` does it."""
        self.prepared.extract([extractor], ONE_CPU)
        splits, features = self.prepared.splits, self.prepared.features
        fold = self._split or splits.folds[0]
        self.split = self._split or next(iter(splits.validation_rounds(fold, self.val_parts)[: self.val_rounds]), fold)
        self.spec = self.prepared.spec(extractor)
        device = self.trainer.strategy.root_device if self.trainer and not self.num_workers else torch.device("cpu")

        def dataset(ids: Sequence[str], further: Extractor | None = None) -> ClipDataset:
            rows, index = splits.rows(ids), features[further] if further else None
            return ClipDataset(ids, splits.targets[rows], splits.groups[rows], features[extractor], index, device)

        answered = features[extractor].paths
        self.train_set = dataset([clip for clip in self.split.train if clip in answered], supervision)
        self.val_set = dataset([clip for clip in self.split.val if clip in answered])
        self.test_set = dataset(self.split.test)  # an abstention counts as a mistake

    def train_dataloader(self) -> DataLoader:
        draws = max(len(self.train_set), self.epoch_clips)
        decoded, workers = self._decoded(), self.num_workers
        if decoded and not workers and self.trainer and self.trainer.strategy.root_device.type != "cpu":
            workers = min(max(cpu_count() // self.trainer.num_devices, 1), _MOST_DECODERS)
        return LateLoader(
            decoded or self.train_set,
            batch_size=self.batch_size,
            sampler=RepeatSampler(len(self.train_set), draws, torch.initial_seed(), numbered=bool(decoded)),
            collate_fn=already_batched,  # type: ignore[arg-type]
            drop_last=draws >= 8 * self.batch_size,  # a last batch of a few clips is a noisy step
            num_workers=workers,
            persistent_workers=workers > 0,
            generator=torch.Generator(),  # starting workers must not move the global one
        )

    def _decoded(self) -> Dataset | None:
        """The training set of a branch that reads the videos itself."""
        if not (make := getattr(self.trainer and self.trainer.lightning_module, "training_set", None)):
            return None
        recordings = {each.id: each for each in self.prepared.catalog.recordings}
        return make(self.train_set, [recordings[clip] for clip in self.train_set.ids])

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        return self.in_order(self.val_set) if self.val_set else []

    def test_dataloader(self) -> DataLoader:
        return self.in_order(self.test_set)

    def predict_dataloader(self) -> DataLoader:
        """The test clips, in the order of `test_set.ids`."""
        return self.in_order(self.test_set)

    def training_clips(self, most: int | None = None) -> DataLoader:
        """Each training clip once, or a fixed random `most` of them, for what is fitted without gradients."""
        rows = np.random.default_rng(0).permutation(len(self.train_set))[:most]  # a stride could hit few classes
        return self.in_order(self.train_set, sorted(rows.tolist()))

    def in_order(self, clips: ClipDataset, rows: list[int] | None = None) -> DataLoader:
        return DataLoader(
            clips,
            batch_size=self.batch_size,
            sampler=rows,
            collate_fn=already_batched,  # type: ignore[arg-type]
            num_workers=self.num_workers,
            generator=torch.Generator(),
        )
