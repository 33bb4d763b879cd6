"""Crops of frames, their augmentation, and the pose targets that go with them.

A square is (x, y, side, angle), as `actrec.pose.squares.Square` is, in fractions of a square frame.
"""

import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.pose.squares import ROOM
from actrec.pose.trainable.targets import KNOWN, LOCATION, POINT


def in_sight(targets: Tensor) -> Tensor:
    """Which of (..., 7) targets in whole frames are known and lie in the picture."""
    return (targets[..., KNOWN] > 0) & (targets[..., POINT.start] >= 0)


def bounds(points: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    """The least and greatest x and y of (..., joints, 2) fractions. With no joint seen, they are 1 and 0."""
    return points.where(seen[..., None], 1.0).amin(-2), points.where(seen[..., None], 0.0).amax(-2)


def upright_squares(centres: Tensor, extents: Tensor, least: float) -> Tensor:
    """Squares at (..., 2) with room for bodies of (..., 1) extent. A negative extent gives the frame's side."""
    side = (ROOM * extents).clamp(min=least).where(extents >= 0, 1.0)
    return torch.cat([centres, side, torch.zeros_like(side)], -1)


def true_squares(targets: Tensor) -> Tensor:
    """The (n, 4) squares round the joints in sight of (n, joints, 7). With none, the whole frame."""
    low, high = bounds(targets[..., POINT], in_sight(targets))
    return upright_squares((low + high) / 2, (high - low).amax(-1, keepdim=True), 0.02)


def random_squares(targets: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Training views. A network needs all three kinds: to place the joints, to find a person, and to find nobody."""

    def uniform(low: float, high: float, count: int = 1) -> Tensor:
        return targets.new_empty(len(targets), count).uniform_(low, high, generator=generator)

    centre, side, upright = true_squares(targets).split([2, 1, 1], -1)
    shift, tilt = targets.new_empty(len(targets), 3).normal_(generator=generator).split([2, 1], -1)
    close_side = side * uniform(-0.2, 0.3).exp()
    close = torch.cat([centre + 0.06 * shift * close_side, close_side, 0.15 * tilt], -1)
    wide_side = side * (1.1 / side).clamp(min=1) ** uniform(0, 1).sqrt()
    wide = torch.cat([centre + uniform(-0.5, 0.5, 2) * (wide_side - 0.7 * side), wide_side, upright], -1)
    anywhere, kind = torch.cat([uniform(0.1, 0.9, 2), side * uniform(0.5, 1.5), upright], -1), uniform(0, 1)
    return close.where(kind < 0.6, wide.where(kind < 0.9, anywhere))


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


def mirror_some(crops: Tensor, targets: Tensor, twins: Tensor) -> tuple[Tensor, Tensor]:
    """Mirror a random half of (n, size, size, 3) crops and their targets. Each joint becomes its one of `twins`."""
    mirrored = targets.index_select(1, twins)
    mirrored[..., POINT.start] = 1 - mirrored[..., POINT.start]
    mirrored[..., LOCATION.start] *= -1
    chosen = torch.rand(len(crops), 1, 1, device=crops.device) < 0.5
    return crops.flip(2).where(chosen[..., None], crops), mirrored.where(chosen, targets)
