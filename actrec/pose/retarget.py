"""Estimated joints in the layout of a sensor, matched by name."""

from dataclasses import replace

import numpy as np
from einops import einsum

from actrec.errors import ActrecError
from actrec.layouts import Layout
from actrec.pose.anatomy import side_and_part
from actrec.records import Skeleton

# A part that the estimator lacks is the mean of these, on its own side if it has one.
_STAND_INS = {
    "pelvis": ("hip",),
    "spine": ("hip", "shoulder"),
    "thorax": ("shoulder",),
    "neck": ("shoulder", "ear"),
    "head": ("ear",),
    "hand": ("index", "pinky"),
    "toe": ("foot",),
}


def retarget(skeleton: Skeleton, layout: Layout) -> Skeleton:
    names = [side_and_part(name) for name in skeleton.layout]
    mix = np.zeros((len(layout), len(names)), np.float32)
    for row, name in zip(mix, layout, strict=True):
        side, part = side_and_part(name)
        parts = (part,) if (side, part) in names else _STAND_INS.get(part, ())
        row[:] = [other in parts and side in ("", its_side) for its_side, other in names]
        if not row.any():
            raise ActrecError(f"The estimator has no joint like {name!r}. Train with --data.joints=estimated.")
    mix /= mix.sum(1, keepdims=True)

    def mixed(joints: np.ndarray) -> np.ndarray:
        return einsum(mix, joints, "new old, p t old ... -> p t new ...")

    return replace(
        skeleton,
        layout=layout,
        confidence=mixed(skeleton.confidence),
        world=None if skeleton.world is None else mixed(skeleton.world),
        image=None if skeleton.image is None else mixed(skeleton.image),
        heat=None,
    )
