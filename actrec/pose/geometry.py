"""Rotations of poses, in operations that ONNX has.

Points are rows, (..., joints, 2 or 3). A rotation is a matrix R that turns them by `points @ R.mT`.
"""

import torch
from torch import Tensor

_TINY = 1e-4


def length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1).sqrt()


def direction(vectors: Tensor) -> Tensor:
    """Unit vectors, except that a zero vector stays zero."""
    return vectors / length(vectors)[..., None].clamp(min=_TINY)


def _matrix(*rows: list[Tensor]) -> Tensor:
    return torch.stack([torch.stack(row, -1) for row in rows], -2)


def _or(vectors: Tensor, fallback: Tensor) -> Tensor:
    return torch.where(length(vectors)[..., None] > _TINY, vectors, fallback)


def axes(across: Tensor, up: Tensor) -> Tensor:
    """The rotation that turns `up` onto the Y axis and `across` as near to the X axis as it then can.

    In the plane, `up` alone settles it. Where a vector gives no direction, the old axis stands in.
    """
    eye = torch.eye(up.shape[-1], dtype=up.dtype, device=up.device)
    y = direction(_or(up, eye[1]))
    if up.shape[-1] == 2:
        return _matrix([y[..., 1], -y[..., 0]], [y[..., 0], y[..., 1]])
    across, old_x, old_z = (v - (v * y).sum(-1, keepdim=True) * y for v in (across, eye[0], eye[2]))
    x = direction(_or(across, _or(old_x, old_z)))
    return torch.stack([x, y, torch.linalg.cross(x, y)], -2)


def best_rotation(reference: Tensor, pose: Tensor) -> Tensor:
    """The rotation R that minimises ‖x₁ − R x₂‖² for the centred `reference` x₁ and `pose` x₂.

    With U Σ Vᵀ = x₁ x₂ᵀ it is U Vᵀ, corrected so that it is never a reflection. ONNX has no SVD, so
    this takes Horn's route to the same matrix: its quaternion is the leading eigenvector of a
    symmetric 4 × 4 matrix, and squaring that matrix again and again leaves only this vector.
    """
    reference, pose = (points - points.mean(-2, keepdim=True) for points in (reference, pose))
    products = direction((pose.mT @ reference).flatten(-2)).unbind(-1)
    if pose.shape[-1] == 2:
        xx, xy, yx, yy = products
        up = torch.stack([xy - yx, xx + yy], -1)
        return axes(up, up)
    xx, xy, xz, yx, yy, yz, zx, zy, zz = products
    shift = 2  # puts every eigenvalue above 0, so that the largest is also the largest in size
    power = _matrix(
        [shift + xx + yy + zz, yz - zy, zx - xz, xy - yx],
        [yz - zy, shift + xx - yy - zz, xy + yx, zx + xz],
        [zx - xz, xy + yx, shift - xx + yy - zz, yz + zy],
        [xy - yx, zx + xz, yz + zy, shift - xx - yy + zz],
    )
    for _ in range(14):
        power = direction((power @ power).flatten(-2)).reshape_as(power)
    longest = length(power).argmax(-1)[..., None, None].expand_as(power[..., :1, :])
    return from_quaternion(power.gather(-2, longest)[..., 0, :])


def from_quaternion(quaternion: Tensor) -> Tensor:
    """(..., 4) quaternions of any length, the real part first, to (..., 3, 3) rotations."""
    w, x, y, z = direction(quaternion).unbind(-1)
    return 2 * _matrix(
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    )


def hip_axes(hips: Tensor, spine: Tensor) -> Tensor:
    """The rotation that lays the X axis along `hips` and the Y axis towards `spine`."""
    if spine.shape[-1] == 2:  # seen from the side, the hips give no direction
        return axes(hips, spine)
    y, x, minus_z = axes(spine, hips).unbind(-2)
    return torch.stack([x, y, -minus_z], -2)


def mean_shape(poses: Tensor) -> Tensor:
    """The mean of (poses, joints, coordinates) after each is turned onto it, by Procrustes' method."""
    poses = poses - poses.mean(-2, keepdim=True)
    shape = poses[0]
    for _ in range(3):
        shape = (poses @ best_rotation(shape, poses).mT).mean(0)
    return shape @ best_rotation(poses.mean(0), shape).mT
