"""Features of five regions in RGB and in flow, for P-CNN (paper B, equation 3)."""

from dataclasses import dataclass
from itertools import product

from actrec.features.backbones import Backbone
from actrec.features.base import Crops, FrameExtractor, Inputs, Sample, Sampling
from actrec.features.regions import Region

PARTS: tuple[Region, ...] = ("left_hand", "right_hand", "upper_body", "full_body", "frame")


@dataclass(frozen=True, kw_only=True)
class PartFeatures(FrameExtractor):
    """(frames, parts, streams, D), for the frames that show a person. An unseen part is zero."""

    backbone: Backbone
    flow: bool = True

    needs = frozenset({"video", "2D joints"})

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.frames, self.fps, self.flow)

    def prepare(self, sample: Sample) -> Inputs:
        frames, streams = [each for each in sample.frames if each.person], [False, True][: 1 + self.flow]
        images = [frame.crop(part, self.backbone.size, flow) for frame, part, flow in product(frames, PARTS, streams)]
        return {"features": Crops(self.backbone, images, "summaries", (len(PARTS), len(streams)))}
