"""Cached features as a torch dataset."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, Sampler

from actrec.branches.base import Batch
from actrec.features.cache import load_features

_MEMORY = 2**28  # bytes of features that are kept once read; the rest are read each time that they are used


@dataclass(eq=False)
class Clips(Dataset):
    """The clips of one split that one branch has features for."""

    ids: list[str]
    paths: list[str]
    targets: np.ndarray  # (clips, classes); zeros for test clips, whose labels a fit is never given
    groups: np.ndarray  # (clips,)
    supervision: list[str | None] | None = None  # paths, for a branch that has further targets

    def __post_init__(self) -> None:
        self.release()

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> int:
        return index  # `collate` gathers a whole batch at once

    def collate(self, indices: list[int]) -> Batch:
        features = [self._read(index) for index in indices]
        batch = Batch(
            features=pad_sequence(features, batch_first=True),
            lengths=torch.tensor([len(each) for each in features]),
            targets=torch.from_numpy(self.targets[indices]),
            groups=torch.from_numpy(self.groups[indices]),
        )
        if self.supervision:
            blank = torch.from_numpy(load_features(next(filter(None, self.supervision))))[:0]
            rows = [torch.from_numpy(load_features(path)) if (path := self.supervision[i]) else blank for i in indices]
            batch["supervision"] = pad_sequence(
                [batch["features"].new_zeros(batch["features"].shape[1], *blank.shape[1:]), *rows], batch_first=True
            )[1:]
        return batch

    def release(self) -> None:
        """Free the features now. A trainer's cycles would keep them until a full garbage collection."""
        self._held: dict[int, Tensor] = {}
        self._room = _MEMORY

    def _read(self, index: int) -> Tensor:
        if index in self._held:
            return self._held[index]
        features = torch.from_numpy(load_features(self.paths[index]))
        if features.nbytes <= self._room:
            self._held[index], self._room = features, self._room - features.nbytes
        return features


class Passes(Sampler[int]):
    """`draws` indices an epoch, from as many shuffled passes over the clips as that takes.

    The order depends on the seed and the epoch alone, so every rank and a resumed fit see the same.
    """

    def __init__(self, clips: int, draws: int, seed: int) -> None:
        self.clips, self.draws, self.seed, self.epoch = clips, draws, seed, 0

    def __len__(self) -> int:
        return self.draws

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self.seed, self.epoch])
        passes = [random.permutation(self.clips) for _ in range(0, self.draws, self.clips)]
        return iter(np.concatenate(passes)[: self.draws].tolist())
