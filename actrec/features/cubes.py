"""Feature cubes, for the attention branch (paper A, equations 1 and 2)."""

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from actrec.features.backbone import Backbone
from actrec.features.shots import Look, Seen, Shot, VideoExtractor


@dataclass(frozen=True, kw_only=True)
class Cubes(VideoExtractor):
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

    def describe_shot(self, shot: Shot) -> Tensor:
        parts: list[Tensor] = []
        for look, grid in zip(self.looks, self.grids, strict=True):
            seen = shot.seen[look]
            parts.append(_slices(seen, grid) if seen else torch.zeros(grid**2 + 1, parts[0].shape[1]))
        return torch.cat(parts)


def _slices(seen: Seen, grid: int) -> Tensor:
    pooled = adaptive_avg_pool2d(rearrange(seen.maps, "h w d -> d h w"), grid)
    return torch.cat([rearrange(pooled, "d h w -> (h w) d"), seen.summary[None]])
