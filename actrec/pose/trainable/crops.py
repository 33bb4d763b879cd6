"""Crops of frames, their augmentation, and the pose targets that go with them.

A square is (x, y, side, angle), as `actrec.pose.squares.Square` is, in fractions of a square frame.
"""

import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.layouts import Layout
from actrec.pose.anatomy import anatomy
from actrec.pose.trainable.targets import LOCATION, POINT


def _turn(vectors: Tensor, angle: Tensor) -> Tensor:
    (x, y), cos, sin = vectors.unbind(-1), angle.cos(), angle.sin()
    return torch.stack([cos * x - sin * y, sin * x + cos * y], -1)


def to_frame(points: Tensor, squares: Tensor) -> Tensor:
    """(n, points, 2) fractions of (n, 4) squares, to fractions of their frames."""
    squares = squares[:, None]
    return _turn(points - 0.5, squares[..., 3]) * squares[..., 2:3] + squares[..., :2]


def to_crop(targets: Tensor, squares: Tensor) -> Tensor:
    """(n, joints, 7) targets in frames, as the crops of (n, 4) squares show them."""
    squares, moved = squares[:, None], targets.clone()
    moved[..., POINT] = _turn(targets[..., POINT] - squares[..., :2], -squares[..., 3]) / squares[..., 2:3] + 0.5
    moved[..., LOCATION][..., :2] = _turn(targets[..., LOCATION][..., :2], -squares[..., 3])
    return moved


def cut(frames: Tensor, squares: Tensor, size: int) -> Tensor:
    """(n, side, side, 3) frames and (n, 4) squares, to (n, size, size, 3). Beyond the frame is black."""
    centres = (torch.arange(size, device=frames.device) + 0.5) / size
    pixels = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1).reshape(1, -1, 2)
    grid = (2 * to_frame(pixels, squares) - 1).reshape(-1, size, size, 2)
    crops = nn.functional.grid_sample(rearrange(frames, "n h w c -> n c h w"), grid, align_corners=False)
    return rearrange(crops, "n c h w -> n h w c").contiguous()


def recolour(pictures: Tensor) -> Tensor:
    """Give each of (n, ..., 3) a random saturation, tint, contrast and brightness."""

    def draw(spread: float, channels: int = 1) -> Tensor:
        return pictures.new_empty(len(pictures), *[1] * (pictures.ndim - 2), channels).uniform_(-spread, spread)

    pictures = pictures + draw(0.5) * (pictures - pictures.mean(-1, keepdim=True))
    return ((pictures - 128) * (1 + draw(0.3)) + 128 + draw(25) + draw(15, 3)).clamp(0, 255)


def mirror_some(crops: Tensor, targets: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Mirror a random half of (n, size, size, 3) crops and their targets. A left wrist becomes a right one."""
    twins = anatomy(layout).mirror
    mirrored = targets[:, list(twins)]
    mirrored[..., POINT.start] = 1 - mirrored[..., POINT.start]
    mirrored[..., LOCATION.start] *= -1
    chosen = torch.rand(len(crops), 1, 1, device=crops.device) < 0.5
    return crops.flip(2).where(chosen[..., None], crops), mirrored.where(chosen, targets)
