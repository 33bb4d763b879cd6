"""What actrec's LightningModules share: hyperparameters, rebuilding from weights, and the optimiser."""

import json
import logging
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from timm.optim import param_groups_weight_decay
from timm.scheduler import CosineLRScheduler
from torch import Tensor

from actrec.errors import ActrecError, require_within
from actrec.storage.specs import from_spec, to_spec

_COUNTS = {
    "blocks",
    "crop_size",
    "frames",
    "num_frames",
    "gap",
    "grid",
    "hidden",
    "layers",
    "size",
    "views",
    "width",
    "window",
}
_WARM_UP = 0.1  # of the steps


def quieten_lightning() -> None:
    """Its advice is about choices made here on purpose, and would repeat for every fold."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*(`? ?returned `None|directory.*exists|LeafSpec|Experiment logs)")
    warnings.filterwarnings("ignore", message=".*(Total length of|no positive samples|was `nan`)")


@dataclass(kw_only=True, eq=False)
class BaseModule(LightningModule):
    """A LightningModule whose fields are its hyperparameters, and whose network is sized by its data.

    `setup` calls `build` with the network's parts. The state dict names them, so loading it builds the network too.
    """

    closed_form: ClassVar[bool] = False  # it is fitted without gradient steps

    def __post_init__(self) -> None:
        super().__init__()
        self.parts: tuple[Any, ...] = ()
        for name in (each.name for each in fields(self)):
            if isinstance(value := getattr(self, name), dict) and "class_path" in value:  # from a checkpoint
                setattr(self, name, from_spec(value))
            if isinstance(value, int | float):
                require_within(name, value, int(name in _COUNTS))
            if name in ("dropout", "label_smoothing") and isinstance(value, int | float) and value >= 1:
                raise ActrecError(f"{name} is {value}. Give a share below 1.")
        self.record_settings()

    def record_settings(self) -> None:
        """As plain values, so that a checkpoint loads with `weights_only`."""
        self.save_hyperparameters({each.name: to_spec(getattr(self, each.name)) for each in fields(self) if each.init})

    def build(self, *parts: Any) -> None:
        """Make the network from parts that `to_spec` can write. A subclass passes them on to this."""
        self.parts = parts

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.record_settings()  # they may have been assigned since
        checkpoint |= {self.CHECKPOINT_HYPER_PARAMS_KEY: dict(self.hparams), "actrec_class": type(self).__name__}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (saved := checkpoint.get("actrec_class", "object")) not in (each.__name__ for each in type(self).__mro__):
            raise ActrecError(f"The checkpoint holds a {saved}, not a {type(self).__name__}. Load it with that class.")

    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(json.dumps(to_spec(self.parts)).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        """`load_state_dict` has read it already."""

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        if "_extra_state" in state_dict and not self.parts:
            self.build(*from_spec(json.loads(bytes(state_dict["_extra_state"].tolist()))))
        return super().load_state_dict(state_dict, strict, assign)


@dataclass(kw_only=True, eq=False)
class GradientModule(BaseModule):
    """A module that is trained by gradient steps.

    Args:
        lr: The peak learning rate.
        weight_decay: The strength of the weight decay.
        optimizer: "adamw" decouples the decay and has a warm-up and a cosine schedule. "adam" is
            the papers' own: an L2 penalty and a constant rate.
    """

    lr: float = 2e-3
    weight_decay: float = 0.05
    optimizer: Literal["adamw", "adam"] = "adamw"

    def parameter_groups(self) -> list[dict[str, Any]]:
        if self.optimizer == "adam":
            return [{"params": self.parameters(), "weight_decay": self.weight_decay}]
        return param_groups_weight_decay(self, self.weight_decay)

    def make_optimizer(self) -> torch.optim.Optimizer:
        groups = self.parameter_groups()
        if self.optimizer == "adam":
            return torch.optim.Adam(groups, self.lr, foreach=True)
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = self.trainer.precision == "32-true" or not self.trainer.gradient_clip_val
        return torch.optim.AdamW(groups, self.lr, fused=fused)

    def configure_optimizers(self) -> Any:
        optimizer, steps = self.make_optimizer(), self.trainer.estimated_stepping_batches
        if self.optimizer == "adam" or not 1 < steps < float("inf"):
            return optimizer
        warm_up: Any = max(_WARM_UP * steps, 1)  # timm takes a fraction of a step too
        first = min(group["lr"] for group in optimizer.param_groups) / warm_up
        schedule = CosineLRScheduler(optimizer, int(steps), warmup_t=warm_up, warmup_lr_init=first, t_in_epochs=False)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        """A checkpoint restores the schedule of its own length, which would hold a longer fit at a rate of 0."""
        for schedule in (each.scheduler for each in self.trainer.lr_scheduler_configs):
            if isinstance(schedule, CosineLRScheduler) and self.trainer.ckpt_path:
                schedule.t_initial = int(self.trainer.estimated_stepping_batches)
                self.lr_scheduler_step(schedule, None)

    def schedule_position(self) -> float:
        """Where the next step stands on the cosine schedule, in steps."""
        return self.global_step

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler):
            super().lr_scheduler_step(scheduler, metric)
        else:
            scheduler.step_update(self.schedule_position())

    def on_train_epoch_start(self) -> None:
        self._items, self._rates, self._started = 0, list[float](), time.perf_counter()

    def log_loss(self, loss: Tensor, items: int, name: str = "train/loss") -> Tensor:
        self.log(name, loss, prog_bar=True, on_step=False, on_epoch=True, batch_size=items, sync_dist=True)
        self._rates.append(self.trainer.optimizers[0].param_groups[0]["lr"])
        self._items, self._ended = self._items + items * self.trainer.world_size, time.perf_counter()
        return loss

    def on_train_epoch_end(self) -> None:
        """Lightning's `ThroughputMonitor` would wait for the GPU at every step, so the speed is measured here."""
        if self._items:
            speed, rate = self._items / (self._ended - self._started), sum(self._rates) / len(self._rates)
            self.log_dict({"train/clips_per_second": speed, "train/lr": rate}, sync_dist=True)
