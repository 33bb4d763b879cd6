"""Training a pose network on pictures with 2D or 3D joints, of any layouts (paper A §3.2, §3.3)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.layouts import Layout
from actrec.pose.squares import ROOM
from actrec.pose.trainable.crops import in_sight, mirror_some, recolour, to_crop
from actrec.pose.trainable.data import PoseData
from actrec.pose.trainable.network import Estimate, PoseDesign, PoseNet, cell_centres
from actrec.pose.trainable.pictures import PoseBatch
from actrec.pose.trainable.targets import KNOWN, KNOWN_3D, LOCATION, POINT, named_joints
from actrec.training.module import GradientModule

PCK = {"PCK@0.05": 0.05, "PCK@0.2": 0.2}  # tolerances, in longer sides of the true joints' bounds

_SPREAD = 0.6  # of the Gaussian that a probability map is drawn towards, in cells
_POINT_WEIGHT, _LOCATION_WEIGHT = 10.0, 3.0  # errors in fractions and in metres, beside two cross-entropies


def pose_loss(estimates: Sequence[Estimate], targets: Tensor) -> Tensor:
    """The mean over the blocks, against (pictures, joints, 7). What a picture's source lacks is masked out."""
    points, known = targets[..., POINT], targets[..., KNOWN]
    inside = known * ((points >= 0) & (points <= 1)).all(-1)
    centres = cell_centres(estimates[0].log_maps)
    across, down = (-0.5 * ((points[..., None] - centres) * len(centres) / _SPREAD) ** 2).softmax(-1).unbind(-2)
    gaussians = down[..., None] * across[..., None, :]

    def block_loss(estimate: Estimate) -> Tensor:
        maps = -(gaussians * estimate.log_maps).sum((-2, -1))
        in_2d = (estimate.points - points).abs().sum(-1)
        in_3d = (estimate.locations - targets[..., LOCATION]).abs().sum(-1)
        sight = nn.functional.binary_cross_entropy_with_logits(estimate.in_sight, inside, reduction="none")
        return (
            _mean(maps + _POINT_WEIGHT * in_2d, inside)
            + _LOCATION_WEIGHT * _mean(in_3d, inside * targets[..., KNOWN_3D])
            + _mean(sight, known)
        )

    return torch.stack([block_loss(estimate) for estimate in estimates]).mean()


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def augmented_loss(net: PoseNet, batch: PoseBatch) -> Tensor:
    """`pose_loss` on crops that are recoloured and mirrored at random."""
    targets = to_crop(batch["targets"], batch["squares"])
    crops, targets = mirror_some(recolour(batch["crops"].float()), targets, net.twins)
    return pose_loss(net(crops)[1], targets)


@dataclass(kw_only=True, eq=False)
class PoseModule(GradientModule):
    """Base of the modules that train a pose network.

    Args:
        joints: The joints to learn: a layout such as penn13, or a list of names. None: the data decides.
        backbone: A timm model.
        pretrained: False starts from random weights, and downloads nothing.
        size: The side of the pose network's input.
        stride: Pixels of that input to a cell of the probability maps.
        deepest: The stride of the backbone's last feature maps that are read. Later layers are dropped.
    """

    joints: list[str] | str | None = None
    backbone: str = "mobilenetv3_small_100.lamb_in1k"
    pretrained: bool = True
    size: int = 96
    stride: int = 4
    deepest: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        self.design(named_joints(self.joints or "penn13"))  # to refuse bad settings before the data is read

    def design(self, layout: Layout = ()) -> PoseDesign:
        raise NotImplementedError


@dataclass(kw_only=True, eq=False)
class PoseEstimator(PoseModule):
    """A pose network. It trains on `actrec.PoseData`, and `actrec pose` saves it as an estimator.

    Args:
        width: Channels in the prediction blocks.
        blocks: K, the prediction blocks.
    """

    width: int = 32
    blocks: int = 2
    lr: float = 4e-3
    weight_decay: float = 0.01

    @property
    def layout(self) -> Layout:
        """Its joints. It is empty until the data decides them."""
        return self.net.design.joints if self.parts else named_joints(self.joints) if self.joints else ()

    def design(self, layout: Layout = ()) -> PoseDesign:
        return PoseDesign(layout, self.backbone, self.size, self.stride, self.deepest, self.width, self.blocks)

    def build(self, design: PoseDesign, pretrained: bool = False) -> None:  # type: ignore[override]
        super().build(design)
        self.net = PoseNet(design, pretrained)

    def setup(self, stage: str) -> None:
        if not self.parts:
            if not isinstance(data := self.trainer.datamodule, PoseData):  # type: ignore[attr-defined]
                raise ActrecError("A pose network is sized by its data. Give trainer.fit an actrec.PoseData.")
            self.build(self.design(data.layout), self.pretrained)

    def forward(self, crops: Tensor) -> Estimate:
        """The last block's estimate for (pictures, size, size, 3), from 0 to 255."""
        return self.net(crops.float())[1][-1]

    def training_step(self, batch: PoseBatch) -> Tensor:
        return self.log_loss(augmented_loss(self.net, batch), len(batch["crops"]))

    def test_step(self, batch: PoseBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        """PCK in 2D, and MPJPE in millimetres from the hips, over the joints in sight. With none, a score is NaN."""
        estimate, targets = self(batch["crops"]), to_crop(batch["targets"], batch["squares"])
        seen, errors = in_sight(batch["targets"]), ROOM * (estimate.points - targets[..., POINT]).norm(dim=-1)
        millimetres = 1000 * (estimate.locations - targets[..., LOCATION]).norm(dim=-1)
        scores = {name: (errors <= most, seen) for name, most in PCK.items()}
        for name, (values, mask) in (scores | {"MPJPE": (millimetres, seen & (targets[..., KNOWN_3D] > 0))}).items():
            self.log(f"test/{name}", _mean(values, mask), batch_size=int(mask.sum()), sync_dist=True)

    def predict_step(self, batch: PoseBatch, batch_idx: int, dataloader_idx: int = 0) -> Estimate:
        return self(batch["crops"])
