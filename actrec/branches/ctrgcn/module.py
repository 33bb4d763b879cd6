"""The CTR-GCN branch (Chen et al., ICCV 2021)."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from actrec.branches.ctrgcn.network import CTRGCNNet, Stream
from actrec.branches.skeleton import SkeletonBranch
from actrec.errors import ActrecError
from actrec.layers.skeleton.augment import Augment

_EPOCHS, _WARM_UP = 65, 5


@dataclass(kw_only=True, eq=False)
class CTRGCN(SkeletonBranch):
    """The graph network that skeleton papers compare with. The defaults are its published settings for NTU RGB+D.

    Args:
        streams: A network is trained on each, with a loss of its own.
        width: The channels of the first four blocks, a multiple of 4.
        optimizer: "sgd" is the paper's: Nesterov's momentum, 5 epochs of warm-up in 65, and the `drops`.
        drops: The epochs of 65 after which the rate falls to a tenth. Another length stretches them.
    """

    streams: tuple[Stream, ...] = get_args(Stream)
    width: int = 64
    optimizer: Literal["sgd", "adamw", "adam"] = "sgd"  # type: ignore[assignment]
    drops: tuple[int, ...] = (35, 55)
    lr: float = 0.1
    weight_decay: float = 4e-4
    label_smoothing: float = 0.0
    steps: int = 64
    views: int = 1
    mirror: bool = False
    crop: float = 0.5
    augment: Augment | None = field(default_factory=partial(Augment, yaw=0.3, tilt=0.3, stretch=0.0, build=0.0))

    network = CTRGCNNet

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 4 or not self.streams:
            raise ActrecError(
                f"width is {self.width}, with {len(self.streams)} streams. Give a multiple of 4, and some."
            )

    def epochs(self, clips: int) -> int:
        return _EPOCHS

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        logits = self.net.stream_logits(self.training_features(inputs, targets))
        return self.cross_entropy(logits, targets).sum(1).mean()

    def make_optimizer(self) -> torch.optim.Optimizer:
        if self.optimizer != "sgd":
            return super().make_optimizer()
        return torch.optim.SGD(self.parameters(), self.lr, 0.9, weight_decay=self.weight_decay, nesterov=True)

    def configure_optimizers(self) -> Any:
        if self.optimizer != "sgd":
            return super().configure_optimizers()
        optimizer, steps = self.make_optimizer(), self.trainer.estimated_stepping_batches

        def share(step: int) -> float:
            epoch = step * _EPOCHS // steps if steps > 0 else _WARM_UP
            return min((epoch + 1) / _WARM_UP, 1) * 0.1 ** sum(epoch >= drop for drop in self.drops)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
