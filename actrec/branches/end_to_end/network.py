"""Pose and action in one network (paper A §1, §3.3).

frames ─▶ box ─▶ crops ─▶ backbone ─┬─▶ probability maps ─▶ soft-argmax ─▶ pose head ───────┬─▶ action
                                    └────────────┴─▶ features under each joint ─▶ appearance head ─┘
"""

from dataclasses import dataclass

import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from actrec.branches.appearance.network import AppearanceBlocks
from actrec.layers.base import Net
from actrec.pose.trainable.crops import bounds, cut, to_frame, upright_squares
from actrec.pose.trainable.network import PoseDesign, PoseNet

_LEAST_SIDE = 0.1  # of the frame


def person_squares(points: Tensor, seen: Tensor, steps: int, follow: bool) -> Tensor:
    """From the joints in the first, middle and last frames, (views, 3, joints, ...), to (views, steps, 4) squares.

    One square holds all three poses or, with `follow`, glides through them. With no joint seen, it is the frame.
    """
    low, high = bounds(points, seen)
    lowest, highest = low.amin(1, keepdim=True).expand_as(low), high.amax(1, keepdim=True).expand_as(high)
    centres = ((low + high).where((high >= low) & follow, lowest + highest)) / 2
    extent = (high - low if follow else highest - lowest).amax((1, 2), keepdim=True).expand(-1, steps, 1)
    time = torch.arange(steps, device=points.device)[:, None] * 2 / max(steps - 1, 1)
    weights = (1 - (time - torch.arange(3, device=points.device)).abs()).clamp(min=0)
    return upright_squares((weights[..., None] * centres[:, None]).sum(2), extent, _LEAST_SIDE)


@dataclass(kw_only=True, eq=False)
class EndToEndNet(Net):
    """A pose network and two action heads. `actrec.EndToEnd` describes the fields."""

    design: PoseDesign
    pose_head: bool
    dimensions: int
    follow: bool
    width: int
    blocks: int
    dropout: float

    def __post_init__(self) -> None:
        self.pose, joints = PoseNet(self.design), len(self.design.joints)
        self.whole_frame: Tensor = nn.Buffer(torch.tensor([0.5, 0.5, 1, 0]), persistent=False)
        # What the heads read changes as the pose network learns, so it cannot be standardised beforehand.
        if self.pose_head:
            coordinates = 4 if self.dimensions == 2 else 7
            self.scale_pose = nn.BatchNorm1d(joints * coordinates, affine=False)
            self.by_pose = self._head(coordinates, 0.0)
        self.scale_appearance = nn.BatchNorm1d(self.pose.channels, affine=False)
        self.by_appearance = self._head(self.pose.channels, self.dropout)

    def _head(self, features: int, dropout: float) -> AppearanceBlocks:
        return AppearanceBlocks(
            classes=self.classes,
            joints=len(self.design.joints),
            features=features,
            width=self.width,
            blocks=self.blocks,
            dropout=dropout,
        )

    @torch.no_grad()
    def find(self, frames: Tensor) -> Tensor:
        """The person's (views, steps, 4) squares in (views, steps, side, side, 3), from three whole frames."""
        views, steps = frames.shape[:2]
        three = torch.stack([frames[:, step] for step in (0, steps // 2, steps - 1)], 1)
        whole = self.whole_frame.expand(views, 3, 4)
        estimate = self.pose(self.crop(three, whole).flatten(0, 1))[1][-1]
        points, seen = estimate.points.unflatten(0, (views, 3)), estimate.in_sight.unflatten(0, (views, 3)) > 0
        return person_squares(points, seen, steps, self.follow)

    def crop(self, frames: Tensor, squares: Tensor) -> Tensor:
        return cut(frames.flatten(0, 1), squares.flatten(0, 1), self.design.size).unflatten(0, frames.shape[:2])

    def describe(self, crops: Tensor, squares: Tensor) -> tuple[Tensor, Tensor]:
        """Two (views, steps, joints, D) images, from one pass of the backbone.

        The pose's D holds each joint's place in the box, its step across the frame, and perhaps its 3D location.
        The appearance is V[j, d] = Σ M[j, h, w] · F[d, h, w] over the grid.
        """
        visual, (*_, estimate) = self.pose(crops.flatten(0, 1))
        shape = crops.shape[:2]
        travel = to_frame(estimate.points, squares.flatten(0, 1)).unflatten(0, shape) / squares[..., 2:3, None]
        motion = travel - torch.cat([travel[:, :1], travel[:, :-1]], 1)
        pose = torch.cat([estimate.points, motion.flatten(0, 1), *[estimate.locations] * (self.dimensions == 3)], -1)
        appearance = einsum(estimate.log_maps.exp(), visual, "n j h w, n d h w -> n j d").float()
        return pose.unflatten(0, shape), appearance.unflatten(0, shape)

    def block_logits(self, pose: Tensor, appearance: Tensor) -> Tensor:
        """(views, outputs, classes): the pose head's blocks, the appearance head's, and last both heads together."""
        appearance = self.scale_appearance(appearance.flatten(0, 2)).reshape_as(appearance)
        by_appearance = self.by_appearance.block_logits(appearance)
        if not self.pose_head:
            return by_appearance
        pose = self.scale_pose(rearrange(pose, "n t j d -> (n t) (j d)")).reshape_as(pose)
        by_pose = self.by_pose.block_logits(pose)
        return torch.cat([by_pose, by_appearance, (by_pose[:, -1:] + by_appearance[:, -1:]) / 2], 1)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        squares = self.find(frames)
        return self.block_logits(*self.describe(self.crop(frames, squares), squares))[:, -1]
