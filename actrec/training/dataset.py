"""Cached features as a torch dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from actrec.errors import ActrecError
from actrec.features.base import Extractor
from actrec.features.store import FeatureIndex, FeatureStore
from actrec.layouts import Layout
from actrec.records import Labels
from actrec.storage.specs import Part


class Batch(TypedDict):
    features: Tensor  # (clips, steps, ...), float16, padded with zeros
    lengths: Tensor  # (clips,), steps before the padding; 0 for a test clip on which the extractor abstains
    targets: Tensor  # (clips, classes), 0 or 1
    groups: Tensor  # (clips,), equal for clips that must stay on one side of a split
    supervision: NotRequired[Tensor]  # (clips, steps, ...): see `BaseBranch.supervision`


@dataclass(frozen=True, kw_only=True)
class DataSpec(Part):
    """What a branch must know of the data to size its network."""

    classes: tuple[str, ...]
    shape: tuple[int, ...]  # of one step's features
    layout: Layout = ()
    multilabel: bool = False
    extractor: Extractor | None = None  # with its weights pinned

    @property
    def labels(self) -> Labels:
        return Labels(self.classes, self.multilabel)

    def require_like(self, data: "DataSpec") -> None:
        for name in ("classes", "shape", "layout")[: 2 + bool(self.extractor and self.extractor.uses_joints)]:
            if (learnt := getattr(self, name)) != (given := getattr(data, name)):
                raise ActrecError(
                    f"The model was built for the {name} {learnt}, and the data has {given}. Train a new model, "
                    "or score a run on other classes with `actrec evaluate`."
                )


@dataclass(eq=False)
class ClipDataset(Dataset):
    """The clips of one split, with one extractor's features. A loader asks it for whole batches."""

    ids: Sequence[str]
    targets: np.ndarray  # (clips, classes)
    groups: np.ndarray  # (clips,)
    features: FeatureIndex
    supervision: FeatureIndex | None
    device: torch.device

    @cached_property
    def stores(self) -> list[FeatureStore]:
        indices = (self.features, self.supervision)
        return [FeatureStore(each, self.ids, self.device) for each in indices if each and each.shape]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])

    def __getitems__(self, indices: list[int]) -> Batch:
        rows, (store, *further) = np.array(indices), self.stores
        steps = max(store.lengths[rows].max(), 1)
        batch = Batch(
            features=store.batch(rows, steps),
            lengths=torch.from_numpy(store.lengths[rows]),
            targets=torch.from_numpy(self.targets[rows]),
            groups=torch.from_numpy(self.groups[rows]),
        )
        if further and further[0].lengths.any():
            batch["supervision"] = further[0].batch(rows, steps)
        return batch


def already_batched(batch: Batch) -> Batch:
    return batch


class LateLoader(DataLoader):
    """Starts at its first batch. On resuming, Lightning makes the iterator before it gives the sampler its epoch."""

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        yield from super().__iter__()


class RepeatSampler(Sampler[int]):
    """`draws` indices an epoch, from as many shuffled passes over the clips as that takes.

    The order depends on the seed and the epoch alone, so every rank and a resumed fit see the same.
    `numbered` adds a multiple of `clips` to each index, which no other draw of the fit has.
    """

    def __init__(self, clips: int, draws: int, seed: int, numbered: bool = False) -> None:
        self.clips, self.draws, self.seed, self.numbered, self.epoch = clips, draws, seed, numbered, 0

    def __len__(self) -> int:
        return self.draws

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self.seed, self.epoch])
        passes = [random.permutation(self.clips) for _ in range(0, self.draws, self.clips)]
        numbers = self.numbered * (self.epoch * self.draws + np.arange(self.draws))
        return iter((np.concatenate(passes)[: self.draws] + self.clips * numbers).tolist())
