"""Features of five regions in RGB and in flow, for P-CNN (paper B, equation 3)."""

from dataclasses import dataclass

import numpy as np
from einops import rearrange

from actrec.features.backbones import Backbone
from actrec.features.regions import Region
from actrec.features.frames import Look, Shot, FrameExtractor

PARTS: tuple[Region, ...] = ("left_hand", "right_hand", "upper_body", "full_body", "frame")


@dataclass(frozen=True, kw_only=True)
class PartFeatures(FrameExtractor):
    """(frames, parts, streams, D), for the frames that show a person. An unseen part is zero."""

    backbone: Backbone
    flow: bool = True

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"video", "2D joints"})

    @property
    def looks(self) -> tuple[Look, ...]:
        streams = (False, True) if self.flow else (False,)
        return tuple(Look(self.backbone, part, flow) for part in PARTS for flow in streams)

    def describe_shot(self, shot: Shot) -> np.ndarray:
        found = [shot.seen[look] for look in self.looks]
        blank = np.zeros_like(next(seen for seen in found if seen).summary)
        summaries = [seen.summary if seen else blank for seen in found]
        return rearrange(summaries, "(part stream) d -> part stream d", part=len(PARTS))
