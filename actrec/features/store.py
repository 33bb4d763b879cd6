"""Features packed into one tensor, so that a batch is one indexing operation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from actrec.features.cache import load_features

MEMORY = 2**28  # bytes of one split that are packed on the host; on a GPU, up to a quarter of what is free


@dataclass
class FeatureIndex:
    """One extractor's cache entries, by clip id. A clip on which it abstains has none."""

    paths: dict[str, str] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    shape: tuple[int, ...] = ()  # of one step's features


class FeatureStore:
    """Some clips' features, on `device` if they fit. A larger set is packed a batch at a time, from the cache."""

    def __init__(self, index: FeatureIndex, ids: Sequence[str], device: torch.device) -> None:
        self.paths, self.shape = [index.paths.get(clip) for clip in ids], index.shape
        self.lengths = np.array([index.lengths.get(clip, 0) for clip in ids], int)
        room = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else MEMORY
        fits = 2 * self.lengths.sum() * np.prod(self.shape) <= room
        self.packed = self._pack(np.arange(len(ids)), device) if fits else None

    def _pack(self, clips: np.ndarray, device: torch.device) -> tuple[Tensor, np.ndarray]:
        """All the clips' steps after one of zeros, and the row at which each clip starts."""
        starts = 1 + self.lengths[clips].cumsum() - self.lengths[clips]
        values = torch.zeros(1 + self.lengths[clips].sum(), *self.shape, dtype=torch.float16, device=device)
        for clip, start in zip(clips, starts, strict=True):
            if path := self.paths[clip]:
                values[start : start + self.lengths[clip]] = torch.from_numpy(load_features(path))
        return values, starts

    def batch(self, clips: np.ndarray, steps: int) -> Tensor:
        """(clips, steps, ...), padded with zeros."""
        values, starts = self.packed or self._pack(clips, torch.device("cpu"))
        starts, step = starts[clips] if self.packed else starts, np.arange(steps)
        rows = torch.from_numpy(np.where(step < self.lengths[clips, None], starts[:, None] + step, 0))
        return values.index_select(0, rows.flatten().to(values.device, non_blocking=True)).unflatten(0, rows.shape)
