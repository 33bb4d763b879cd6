"""A row of features for each clip, in bounded memory however many clips there are."""

import copy
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import torch
from torch import Tensor

from actrec.storage.files import cache_folder, writing_in

MEMORY = 2**28  # bytes
_BLOCKS = 16  # a block that is read back takes this share of the memory


class FeatureMatrix:
    """A float32 (clips, ...) tensor that is appended to, and then read in blocks of rows.

    While it fits in `memory` bytes it is one block. Past that it moves, in half precision, to a nameless
    file in the cache's folder, since the system's temporary folder is often held in memory itself.
    """

    def __init__(self, parts: Iterable[Tensor] = (), memory: int = MEMORY) -> None:
        self._memory, self._count = memory, 0
        self._held: list[Tensor] = []
        self._file: IO[bytes] | None = None
        self._functions: tuple[Callable[[Tensor], Tensor], ...] = ()
        for part in parts:
            self.append(part)

    def __len__(self) -> int:
        return self._count

    @property
    def in_memory(self) -> bool:
        return self._file is None

    def append(self, part: Tensor) -> None:
        self._shape, self._device = part.shape[1:], part.device
        self._count += len(part)
        self._held.append(part.float())
        if self._count > self._rows_in(self._memory):
            self._move_to_disk()

    def __iter__(self) -> Iterator[Tensor]:
        if self._file is None:
            if len(self._held) > 1:
                self._held = [torch.cat(self._held)]
            yield from self._held
            return
        size = self._rows_in(self._memory // _BLOCKS)
        for first in range(0, self._count, size):
            stored = torch.empty(min(size, self._count - first), *self._shape, dtype=torch.float16)
            self._file.seek(first * stored[0].nbytes)
            self._file.readinto(stored.numpy())  # type: ignore[attr-defined]
            block = stored.to(self._device).float()
            for function in self._functions:
                block = function(block)
            yield block

    def beside(self, other: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each block, with the same rows of a (clips, ...) tensor."""
        first = 0
        for block in self:
            yield block, other[first : (first := first + len(block))]

    def map(self, function: Callable[[Tensor], Tensor]) -> "FeatureMatrix":
        """Transform each row. Rows on disk are transformed whenever they are read."""
        mapped = copy.copy(self)
        if self.in_memory:
            mapped._held = [function(block) for block in self]
        else:
            mapped._functions = (*self._functions, function)
            mapped._owner = self  # type: ignore[attr-defined]  # the file closes with it
        return mapped

    def mean(self) -> Tensor:
        return sum((block.mean(0) * (len(block) / self._count) for block in self), torch.tensor(0.0))

    def sample(self, *others: Tensor) -> tuple[Tensor, ...]:
        """A fixed random choice of as many rows as fit in memory, and the same rows of the other tensors."""
        if self.in_memory:
            return *self, *others
        order = torch.randperm(self._count, generator=torch.Generator().manual_seed(0))
        kept = order < self._rows_in(self._memory)
        return torch.cat([block[rows] for block, rows in self.beside(kept)]), *(other[kept] for other in others)

    def _rows_in(self, size: int) -> int:
        return max(size // (4 * max(self._shape.numel(), 1)), 1)

    def _move_to_disk(self) -> None:
        with writing_in(folder := cache_folder()):
            if self._file is None:
                folder.mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.writelines(part.half().cpu().contiguous().numpy().data for part in self._held)
            self._file.flush()
        self._held = []


def as_matrix(features: Tensor | FeatureMatrix) -> FeatureMatrix:
    return features if isinstance(features, FeatureMatrix) else FeatureMatrix([features])
