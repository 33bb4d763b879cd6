"""A linear head on a video model's features, and the same with the model before it."""

from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor, nn

from actrec.features.backbones.encoder import build_encoder
from actrec.features.backbones.video import VideoBackbone
from actrec.features.backbones.video_encoders import VideoEncoder
from actrec.layers.base import Net
from actrec.layers.standardise import Standardise

_WEIGHTS = (1.0, 0.5, 0.35)  # of the mean, the slope and the spread


@dataclass(kw_only=True, eq=False)
class VideoHead(Net):
    """Reads each region's mean, slope and spread over the time of a window."""

    features: int
    regions: int = 1

    def __post_init__(self) -> None:
        self.standardise = Standardise(size := self.regions * len(_WEIGHTS) * self.features)
        self.linear = nn.Linear(size, self.classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def pool(self, windows: Tensor) -> Tensor:
        """(views, 1, regions, steps, 1, D) to (views, regions, 3, D), in lengths of the mean."""
        steps = windows[:, 0, :, :, 0]
        mean, time = steps.mean(2), torch.linspace(-1, 1, steps.shape[2], device=steps.device)[:, None]
        change = steps - mean[:, :, None]
        pooled = torch.stack([mean, (change * time).mean(2), (change.square().mean(2) + 1e-12).sqrt()], 2)
        length = mean.square().sum(-1).sqrt()[..., None, None]
        return pooled / length.clamp(min=1e-6) * (length > 0)

    def fit_scales(self, pooled: Tensor, regions: Tensor) -> None:
        """Centre each part, and scale it so that a clip's descriptor has unit length with these (regions,) weights."""
        present = pooled[:, :, :1].any(-1, keepdim=True)
        count = present.sum(0).clamp(min=1)
        centre = pooled.sum(0) / count
        spread = (((pooled - centre) * present).square().sum((0, 3))[..., None] / count).sqrt()
        weights = regions[:, None, None] * pooled.new_tensor(_WEIGHTS)[:, None]
        self.standardise.mean = centre.flatten()
        self.standardise.scale = (weights / weights.norm() / spread.clamp(min=1e-3)).expand_as(centre).flatten()

    def descriptor(self, pooled: Tensor) -> Tensor:
        """A region that was not seen counts as the training clips' mean."""
        present = pooled[:, :, :1].abs().amax(-1, keepdim=True) > 0
        return (self.standardise(pooled.flatten(1)).reshape_as(pooled) * present).flatten(1)

    @torch.no_grad()
    def add_text(self, text: Tensor) -> None:
        """Add to the logits the products of (classes, D) vectors with the whole frames' unit video vector."""
        self.linear.weight[:, : self.features] += text / self.standardise.scale[: self.features]
        self.linear.bias.add_(text @ self.standardise.mean[: self.features])

    def forward(self, windows: Tensor, mask: Tensor) -> Tensor:
        with torch.autocast(windows.device.type, enabled=False):  # the logits are small differences of large sums
            return self.linear(self.descriptor(self.pool(windows)))


@dataclass(kw_only=True, eq=False)
class TunedVideoNet(Net):
    """A backbone whose last `blocks` learn, and a head. Its state dict leaves out the weights that do not."""

    backbone: VideoBackbone
    blocks: int | None  # None: all of them, and the stem

    def __post_init__(self) -> None:
        self.encoder = cast(VideoEncoder, build_encoder(self.backbone))
        self.head = VideoHead(classes=self.classes, multilabel=self.multilabel, features=self.encoder.width)
        depths = self.encoder.depths()
        self.below_top = {f"encoder.{name}": max(depths.values()) - depth for name, depth in depths.items()}
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(self.blocks is None or self.below_top.get(name, 0) < self.blocks)
        learning = {name for name, parameter in self.named_parameters() if parameter.requires_grad}
        self.fixed = self.encoder.state_dict(prefix="encoder.").keys() - learning
        self.register_state_dict_post_hook(_drop_fixed)
        self.register_load_state_dict_pre_hook(_keep_fixed)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Batch statistics stay as they were pretrained: the frames of a few clips are too alike."""
        super().train(mode)
        for module in self.encoder.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def encode(self, windows: Tensor) -> Tensor:
        """(views, 1, frames, size, size, 3) to the head's input."""
        return self.encoder(windows[:, 0])[0][:, None, None]

    def forward(self, windows: Tensor, mask: Tensor) -> Tensor:
        return self.head(self.encode(windows), mask)


def _drop_fixed(net: TunedVideoNet, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in net.fixed:
        del state[prefix + name]


def _keep_fixed(net: TunedVideoNet, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    own = net.encoder.state_dict(prefix="encoder.")
    state.update({prefix + name: own[name] for name in net.fixed})
