"""Feature cubes, for the attention branch (paper A, equations 1 and 2)."""

from dataclasses import dataclass

import numpy as np

from actrec.features.backbones import Backbone
from actrec.features.frames import Look, Seen, Shot, FrameExtractor


@dataclass(frozen=True, kw_only=True)
class Cubes(FrameExtractor):
    """(frames, slices, D): the frame's grid and its summary, then the same of the person's crop.

    The person's slices are zero in a frame with no person.
    """

    backbone: Backbone
    grid: int
    person_backbone: Backbone | None = None
    person_grid: int = 4

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"video"})

    @property
    def looks(self) -> tuple[Look, ...]:
        frame = Look(self.backbone, "frame")
        return (frame, Look(self.person_backbone, "person")) if self.person_backbone else (frame,)

    @property
    def grids(self) -> tuple[int, ...]:
        return (self.grid, self.person_grid)[: len(self.looks)]

    def describe_shot(self, shot: Shot) -> np.ndarray:
        parts: list[np.ndarray] = []
        for look, grid in zip(self.looks, self.grids, strict=True):
            seen = shot.seen[look]
            parts.append(_slices(seen, grid) if seen else np.zeros((grid**2 + 1, parts[0].shape[1])))
        return np.concatenate(parts)


def _slices(seen: Seen, grid: int) -> np.ndarray:
    rows = [part.mean(0) for part in _cells(seen.maps, grid)]
    return np.stack([*(part.mean(0) for row in rows for part in _cells(row, grid)), seen.summary])


def _cells(values: np.ndarray, count: int) -> list[np.ndarray]:
    """Cover the first axis with `count` even stretches, which overlap where it does not divide."""
    return [values[i * len(values) // count : -(-(i + 1) * len(values) // count)] for i in range(count)]
