"""Feature cubes, for the attention branch (paper A, equations 1 and 2), its baselines and the probe."""

from dataclasses import dataclass
from typing import Any

from actrec.features.backbones import Backbone
from actrec.features.base import Crops, FrameExtractor, Inputs, Sample
from actrec.features.regions import Region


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
    def uses_joints(self) -> bool:
        return self.person_backbone is not None

    @property
    def grids(self) -> dict[Region, int]:
        return {"frame": self.grid, "person": self.person_grid} if self.person_backbone else {"frame": self.grid}

    def prepare(self, sample: Sample) -> Inputs:
        inputs: Inputs = {}
        for region, backbone in zip(self.grids, self.backbones.values(), strict=True):
            images = [frame.crop(region, backbone.size) for frame in sample.frames]
            inputs[f"{region}_maps"] = Crops(backbone, images, "maps")
            inputs[f"{region}_summaries"] = Crops(backbone, images, "summaries")
        return inputs

    def network(self) -> Any:
        from actrec.branches.attention.network import GridPooling

        return GridPooling(self.grid, self.person_grid)
