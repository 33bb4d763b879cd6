"""Features under each joint's probability map, for the appearance branch (paper A §3.3)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from einops import einsum

from actrec.features.backbones import Backbone
from actrec.features.regions import Box
from actrec.features.frames import Look, Shot, FrameExtractor

# Joints that share a cell of the feature map with a larger one, and would only repeat its features.
_DETAILS = ("eye", "eyeinner", "eyeouter", "ear", "mouth", "pinky", "thumb", "index", "heel")
_SPREAD = 0.5  # of the Gaussian round each peak, in cells


@dataclass(frozen=True, kw_only=True)
class JointFeatures(FrameExtractor):
    """(frames, joints, D), for the frames that show a person."""

    backbone: Backbone
    region: Literal["person", "frame"] = "person"

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"video", "2D joints"})

    @property
    def looks(self) -> tuple[Look, ...]:
        return (Look(self.backbone, self.region),)

    def describe_shot(self, shot: Shot) -> np.ndarray | None:
        seen, person = shot.seen[self.looks[0]], shot.person
        if seen is None or person is None:
            return None
        kept = [i for i, name in enumerate(person.layout) if not name.endswith(_DETAILS)] or [0]
        return pool_under(probability_maps(person.heat[kept], seen.box, *seen.maps.shape[:2]), seen.maps)


def probability_maps(heat: np.ndarray, box: Box, height: int, width: int) -> np.ndarray:
    """Draw (joints, peaks, 3) peaks on the (height, width) grid that covers the box.

    A seen joint's map sums to 1, and an unseen joint's to 0.
    """
    left, top, right, bottom = box

    def spread(position: np.ndarray, cells: int) -> np.ndarray:
        distance = position[..., None] * cells - (np.arange(cells) + 0.5)
        energy = 0.5 * (distance / _SPREAD) ** 2
        weights = np.exp(energy.min(-1, keepdims=True) - energy)
        return weights / weights.sum(-1, keepdims=True)

    across = spread((heat[..., 0] - left) / (right - left), width)
    down = spread((heat[..., 1] - top) / (bottom - top), height)
    return einsum(heat[..., 2], down, across, "j k, j k h, j k w -> j h w")


def pool_under(maps: np.ndarray, features: np.ndarray) -> np.ndarray:
    """V[j, d] = Σ M[j, h, w] · F[h, w, d] over the grid."""
    return np.tensordot(maps.astype(features.dtype), features, 2)
