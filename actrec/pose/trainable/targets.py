"""Joints of any source in one form, as targets for a pose network.

A joint's target has 7 channels: x and y in the picture; whether those are known; X, Y and Z in metres from the
hips, along the picture's right, its down and away from the camera; and whether those are known.
"""

import numpy as np

from actrec.errors import ActrecError
from actrec.features.frames import plain_names
from actrec.layouts import KINECT20, KINECT25, LAYOUTS, Layout
from actrec.pose.anatomy import anatomy
from actrec.pose.squares import Square

POINT, KNOWN, LOCATION, KNOWN_3D = slice(0, 2), 2, slice(3, 6), 6
CHANNELS = 7

_OUT_OF_SIGHT = -9.0  # outside any square that a network is shown
_MIRRORED = (KINECT20, KINECT25)  # a Kinect's pictures are mirror images
_LEAST_CORRELATION = 0.7
_METRES = (0.2, 3.0)  # the extent of a body


def make_targets(layout: Layout, seen: np.ndarray, image: np.ndarray, world: np.ndarray | None) -> np.ndarray:
    """(pictures, joints) flags, with (..., 2) pixels and (..., 3) metres, to (pictures, joints, 7).

    Sources point their axes either way, so each picture's own 2D joints give the signs. Where the 3D joints do not
    run along the picture's axes, or are not in metres, they count as unknown.
    """
    body = anatomy(layout)
    targets = np.zeros((*seen.shape, CHANNELS), np.float32)
    targets[..., POINT], targets[..., KNOWN] = np.where(seen[..., None], image, 0), seen
    if world is not None:
        world = np.where(seen[..., None], world - body.mean(body.centre) @ world, 0)
        poses_2d, poses_3d = _centred(targets[..., POINT], seen), _centred(world, seen)[..., :2]
        correlation = (poses_2d * poses_3d).sum(1) / (
            np.linalg.norm(poses_2d, axis=1) * np.linalg.norm(poses_3d, axis=1) + 1e-9
        )
        right, down = np.sign(correlation).T
        away = right * down * (-1 if layout in _MIRRORED else 1)
        extent = np.ptp(world, axis=1).max(-1)
        usable = (np.abs(correlation) > _LEAST_CORRELATION).all(-1) & (extent > _METRES[0]) & (extent < _METRES[1])
        targets[..., KNOWN_3D] = seen & (usable & seen[:, list(body.centre)].all(-1))[:, None]
        targets[..., LOCATION] = world * np.stack([right, down, away], -1)[:, None] * targets[..., KNOWN_3D, None]
    return targets[:, list(body.mirror)] if layout in _MIRRORED else targets


def _centred(points: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return (points - points.sum(1, keepdims=True) / seen.sum(1).clip(1)[:, None, None]) * seen[..., None]


def named_joints(joints: list[str] | str) -> Layout:
    if isinstance(joints, str) and joints not in LAYOUTS:
        raise ActrecError(f"joints is {joints!r}. Give a list of names, or one of {', '.join(LAYOUTS)}.")
    layout = plain_names(LAYOUTS[joints] if isinstance(joints, str) else tuple(joints))
    if len(set(layout)) < max(len(layout), 2):
        raise ActrecError(f"joints is {list(layout)}. Name two joints or more, each once.")
    return layout


def matching(layout: Layout, wanted: Layout) -> np.ndarray:
    """The (wanted, layout) matrix that picks joints by name. A joint that `layout` lacks gets zeros: unknown."""
    names = plain_names(layout)
    columns = [names.index(name) if name in names else -1 for name in plain_names(wanted)]
    return np.equal.outer(columns, range(len(names))).astype(np.float32)


def as_fractions(targets: np.ndarray, width: int, height: int) -> np.ndarray:
    """Turn (joints, 7) from pixels into fractions of the square that holds the whole picture."""
    whole, points = Square.whole(width, height), targets[:, POINT]
    inside = ((points >= 0) & (points <= (width, height))).all(-1, keepdims=True)
    moved = targets.copy()
    moved[:, POINT] = np.where(inside, (points - (whole.x, whole.y)) / whole.side + 0.5, _OUT_OF_SIGHT)
    return moved
