"""A pose network (paper A §2.3, §3.3): a backbone, prediction blocks, soft-argmax and location maps."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from einops import rearrange
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from actrec.errors import ActrecError, stored
from actrec.features.backbones import Backbone, create_timm_model
from actrec.features.backbones.sizes import require_size
from actrec.layouts import Layout
from actrec.pose.anatomy import anatomy
from actrec.pose.trained import TrainedPose
from actrec.runs import WEIGHTS
from actrec.storage.specs import Part

_LEAST_CELLS = 4


@dataclass(frozen=True)
class PoseDesign(Part):
    """All that rebuilds a pose network but its weights. `PoseModule` and `PoseEstimator` describe the fields."""

    joints: Layout
    backbone: str
    size: int
    stride: int
    deepest: int
    width: int
    blocks: int

    def __post_init__(self) -> None:
        if min(self.stride, self.width, self.blocks) < 1:
            raise ActrecError("The pose network's stride, width and blocks must each be at least 1.")
        if self.size < max(_LEAST_CELLS * self.stride, 32):
            raise ActrecError(f"size is {self.size}. Make it at least 32, and {_LEAST_CELLS} times the stride.")


class Estimate(NamedTuple):
    """One block's answer for (pictures, joints)."""

    log_maps: Tensor  # (..., cells, cells): the logarithm of each joint's probability map
    points: Tensor  # (..., 2): x and y as fractions of the picture
    locations: Tensor  # (..., 3): metres from the hips, to the right, down and away
    in_sight: Tensor  # (...): a logit


def cell_centres(maps: Tensor) -> Tensor:
    return (torch.arange(maps.shape[-1], device=maps.device) + 0.5) / maps.shape[-1]


def soft_argmax(maps: Tensor) -> Tensor:
    """The expected (x, y) under (..., cells, cells) probability maps: an argmax that has a gradient."""
    return (torch.stack([maps.sum(-2), maps.sum(-1)], -2) * cell_centres(maps)).sum(-1)


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _resize(features: Tensor, cells: int) -> Tensor:
    return nn.functional.interpolate(features, (cells, cells), mode="bilinear")


class PoseBlock(nn.Module):
    """Refines the features at three scales, and reads five maps a joint: heat, X, Y, Z, and whether it is in sight."""

    def __init__(self, width: int, joints: int) -> None:
        super().__init__()
        self.halve, self.quarter = _layer(width, width, stride=2), _layer(width, width, stride=2)
        self.coarse, self.middle, self.fine = (_layer(width, width) for _ in range(3))
        self.heat, self.values = nn.Conv2d(width, joints, 1), nn.Conv2d(width, 4 * joints, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Estimate]:
        halved = self.halve(features)
        halved = self.middle(halved + _resize(self.coarse(self.quarter(halved)), halved.shape[-1]))
        features = features + self.fine(features + _resize(halved, features.shape[-1]))
        heat = self.heat(features).float()  # positions need more digits than mixed precision has
        log_maps = heat.flatten(2).log_softmax(-1).reshape_as(heat)
        maps = log_maps.exp()
        # Location maps are read at the joint's 2D position, as VNect reads them; softly, so that gradients pass.
        values = (rearrange(self.values(features), "n (c j) h w -> n c j h w", c=4) * maps[:, None]).sum((-2, -1)).mT
        return features, Estimate(log_maps, soft_argmax(maps), values[..., :3], values[..., 3])


class PoseNet(nn.Module):
    def __init__(self, design: PoseDesign, pretrained: bool = False) -> None:
        super().__init__()
        self.design, self.backbone = design, _backbone(design, pretrained)
        self.mean: Tensor = nn.Buffer(255 * torch.tensor(self.backbone.pretrained_cfg["mean"]))
        self.std: Tensor = nn.Buffer(255 * torch.tensor(self.backbone.pretrained_cfg["std"]))
        self.twins: Tensor = nn.Buffer(torch.tensor(anatomy(design.joints).mirror), persistent=False)
        self.channels = sum(self.backbone.feature_info.channels())
        self.entry = _layer(self.channels, design.width, kernel=1)
        self.stack = nn.ModuleList(PoseBlock(design.width, len(design.joints)) for _ in range(design.blocks))
        self.feed_back = nn.ModuleList(nn.Conv2d(len(design.joints), design.width, 1) for _ in self.stack[1:])

    def forward(self, pictures: Tensor) -> tuple[Tensor, list[Estimate]]:
        """(pictures, size, size, 3) from 0 to 255, to the backbone's features and each block's estimate.

        The features are (pictures, channels, cells, cells), on the grid of the probability maps.
        """
        levels = self.backbone(rearrange((pictures - self.mean) / self.std, "n h w c -> n c h w"))
        visual = torch.cat([_resize(level, self.design.size // self.design.stride) for level in levels], 1)
        features, estimates = self.entry(visual), []
        for index, block in enumerate(self.stack):
            features, estimate = block(features)
            estimates.append(estimate)
            if index < len(self.feed_back):
                peaked = (estimate.log_maps - estimate.log_maps.amax((-2, -1), keepdim=True)).exp()
                features = features + self.feed_back[index](peaked)
        return visual, estimates


@cache
def require_buildable(design: PoseDesign, pretrained: bool) -> None:
    """Refuse a backbone that cannot run, before any clip is read. It leaves the random generator as it was."""
    with torch.random.fork_rng([]):
        _backbone(design, pretrained)


def _backbone(design: PoseDesign, pretrained: bool) -> Any:
    """The design's backbone, which has been seen to run at the design's size."""
    built = []

    def trial(size: int) -> None:
        built.append(model := _feature_maps(design, size, pretrained))
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, size, size))

    require_size(Backbone(design.backbone, design.size, pretrained), trial)
    return built[0].train()


def _feature_maps(design: PoseDesign, size: int, pretrained: bool) -> Any:
    """A timm model that gives its feature maps from `stride` to `deepest`, and has no layer past those."""
    create = partial(create_timm_model, design.backbone, size, features_only=True, feature_cls="getter")
    with torch.device("meta"):
        levels = create(pretrained=False).feature_info
    strides = dict(zip(levels.out_indices, levels.reduction(), strict=True))
    wanted = [index for index, stride in strides.items() if design.stride <= stride <= design.deepest]
    if not wanted:
        raise ActrecError(
            f"{design.backbone} has feature maps at strides {sorted(set(strides.values()))}, and none from "
            f"{design.stride} to {design.deepest}. Change `stride` or `deepest`."
        )
    return create(pretrained=pretrained, out_indices=wanted)


def load_pose_net(folder: Path) -> PoseNet:
    """The network that `actrec pose` wrote."""
    trained = TrainedPose.load(folder)
    net = PoseNet(PoseDesign(**trained.held.card["net"] | {"joints": trained.joints}))
    with stored(folder / WEIGHTS, RuntimeError, SafetensorError, remedy="Give all of `actrec pose`'s folder"):
        net.load_state_dict(load_file(folder / WEIGHTS))
    return net
