"""A skeleton as the input of a network."""

from dataclasses import dataclass

import numpy as np

from actrec.features.base import Extractor
from actrec.records import Skeleton


@dataclass(frozen=True, kw_only=True)
class Joints(Extractor):
    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"joints"})

    def describe(self, skeleton: Skeleton) -> np.ndarray:
        """Give float16 (frames, people, joints, channels), with no frames if nobody was seen."""
        raise NotImplementedError
