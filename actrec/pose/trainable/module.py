"""Training a pose network on pictures with 2D or 3D joints, of any layouts (paper A §3.2, §3.3)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.features.frames import plain_names
from actrec.layouts import LAYOUTS, Layout
from actrec.pose.trainable.crops import mirror_some, recolour, to_crop
from actrec.pose.trainable.network import Estimate, PoseDesign, PoseNet, cell_centres
from actrec.pose.trainable.targets import KNOWN, KNOWN_3D, LOCATION, POINT

SMALL_MOBILENET = "mobilenetv3_small_100.lamb_in1k"

_SPREAD = 0.6  # of the Gaussian that a probability map is drawn towards, in cells
_POINT_WEIGHT, _LOCATION_WEIGHT = 10.0, 3.0  # errors in fractions and in metres, beside two cross-entropies


class PoseBatch(TypedDict):
    crops: Tensor  # (pictures, size, size, 3), uint8
    squares: Tensor  # (pictures, 4): where each crop was cut
    targets: Tensor  # (pictures, joints, 7) in the whole picture: see `actrec.pose.trainable.targets`


def pose_loss(estimates: Sequence[Estimate], targets: Tensor) -> Tensor:
    """The mean over the blocks, against (pictures, joints, 7). What a picture's source lacks is masked out."""
    points, known = targets[..., POINT], targets[..., KNOWN]
    inside = known * ((points >= 0) & (points <= 1)).all(-1)
    centres = cell_centres(estimates[0].log_maps)
    across, down = (-0.5 * ((points[..., None] - centres) * len(centres) / _SPREAD) ** 2).softmax(-1).unbind(-2)
    gaussians = down[..., None] * across[..., None, :]

    def block_loss(estimate: Estimate) -> Tensor:
        maps = -(gaussians * estimate.log_maps).sum((-2, -1))
        flat = (estimate.points - points).abs().sum(-1)
        solid = (estimate.locations - targets[..., LOCATION]).abs().sum(-1)
        in_sight = nn.functional.binary_cross_entropy_with_logits(estimate.in_sight, inside, reduction="none")
        return (
            _mean(maps + _POINT_WEIGHT * flat, inside)
            + _LOCATION_WEIGHT * _mean(solid, inside * targets[..., KNOWN_3D])
            + _mean(in_sight, known)
        )

    return torch.stack([block_loss(estimate) for estimate in estimates]).mean()


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def augmented_loss(net: PoseNet, crops: Tensor, squares: Tensor, targets: Tensor) -> Tensor:
    """`pose_loss` on the parts of a `PoseBatch`, recoloured and mirrored at random."""
    crops, targets = mirror_some(recolour(crops.float()), to_crop(targets, squares), net.design.joints)
    return pose_loss(net(crops)[1], targets)


def warm_cosine(done: float) -> float:
    """The share of the peak learning rate, when this share of the steps is done."""
    return min(0.1 + 9 * done, 1) * (1 + math.cos(math.pi * done)) / 2


def named_joints(joints: list[str] | str) -> Layout:
    if isinstance(joints, str) and joints not in LAYOUTS:
        raise ActrecError(f"joints is {joints!r}. Give a list of names, or one of {', '.join(LAYOUTS)}.")
    layout = plain_names(LAYOUTS[joints] if isinstance(joints, str) else tuple(joints))
    if len(set(layout)) < max(len(layout), 2):
        raise ActrecError(f"joints is {list(layout)}. Name two joints or more, each once.")
    return layout


@dataclass(kw_only=True, eq=False)
class PoseEstimator(LightningModule):
    """A pose network, for `actrec pose`.

    Args:
        joints: The joints to learn: a layout such as penn13, or a list of names. None: those of the sources that
            have 3D joints or, if none has, of all sources.
        backbone: A timm model.
        pretrained: False starts from random weights, and downloads nothing.
        size: The side of the network's input.
        stride: Pixels of the input to a cell of the probability maps.
        deepest: The stride of the backbone's last feature maps that are read. Later layers are dropped.
        width: Channels in the prediction blocks.
        blocks: K, the prediction blocks.
        lr: The peak learning rate of AdamW, which has a warm-up and a cosine schedule.
        weight_decay: The strength of the weight decay.
    """

    joints: list[str] | str | None = None
    backbone: str = SMALL_MOBILENET
    pretrained: bool = True
    size: int = 96
    stride: int = 4
    deepest: int = 16
    width: int = 32
    blocks: int = 2
    lr: float = 4e-3
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        super().__init__()
        if self.lr <= 0 or self.weight_decay < 0:
            raise ActrecError("Make lr more than 0, and weight_decay at least 0.")
        self.design(named_joints(self.joints or "penn13"))  # to refuse bad settings before the data is read

    def design(self, layout: Layout) -> PoseDesign:
        return PoseDesign(
            joints=layout,
            backbone=self.backbone,
            size=self.size,
            stride=self.stride,
            deepest=self.deepest,
            width=self.width,
            blocks=self.blocks,
        )

    def build(self, layout: Layout) -> None:
        self.net = PoseNet(self.design(layout), self.pretrained)

    def training_step(self, batch: PoseBatch) -> Tensor:
        loss = augmented_loss(self.net, batch["crops"], batch["squares"], batch["targets"])
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(batch["crops"]), sync_dist=True)
        return loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(self.parameters(), self.lr, weight_decay=self.weight_decay, foreach=True)
        steps = max(self.trainer.estimated_stepping_batches, 1)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: warm_cosine(step / steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
