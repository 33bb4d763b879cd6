"""Features under each joint's probability map, for the appearance branch (paper A §3.3)."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from actrec.features.backbones import Backbone
from actrec.features.base import Crops, FrameExtractor, Inputs, Sample
from actrec.features.regions import Box, Person
from actrec.pose.detection import PEAKS

# Joints that share a cell of the feature map with a larger one, and would only repeat its features.
_DETAILS = ("eye", "eyeinner", "eyeouter", "ear", "mouth", "pinky", "thumb", "index", "heel")


@dataclass(frozen=True, kw_only=True)
class JointFeatures(FrameExtractor):
    """(frames, joints, D), for the frames that show a person."""

    backbone: Backbone
    region: Literal["person", "frame"] = "person"

    needs = frozenset({"video", "2D joints"})

    def prepare(self, sample: Sample) -> Inputs:
        shown = [(f, f.person, box) for f in sample.frames if f.person and (box := f.box(self.region))]
        return {
            "maps": Crops(self.backbone, [frame.crop(self.region, self.backbone.size) for frame, *_ in shown], "maps"),
            "peaks": np.array([_peaks(person, box) for _, person, box in shown], np.float32),
        }

    def network(self) -> Any:
        from actrec.branches.appearance.network import JointPooling

        return JointPooling()


def _peaks(person: Person, box: Box) -> np.ndarray:
    """(joints, PEAKS, 3): x and y as fractions of the box, and probability."""
    left, top, right, bottom = box
    heat = person.heat[[i for i, name in enumerate(person.layout) if not name.endswith(_DETAILS)] or [0], :PEAKS]
    peaks = (heat - (left, top, 0)) / (right - left, bottom - top, 1)
    return np.pad(peaks, [(0, 0), (0, PEAKS - peaks.shape[1]), (0, 0)])
