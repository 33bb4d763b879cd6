"""What the branches share: the steps, the optimiser and the metric."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, Literal, NotRequired, TypedDict, TypeVar

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from actrec.errors import ActrecError
from actrec.features.base import Extractor
from actrec.layouts import Layout
from actrec.metrics import cross_entropy, make_metric, metric_name, update_metric
from actrec.layers.balance import class_weights, score_gains
from actrec.layers.classifier import Classifier
from actrec.layers.matrix import FeatureMatrix
from actrec.layers.skeleton.statistics import Ridge
from actrec.layers.svm import LinearSVM
from actrec.records import Labels

_COUNTS = {"blocks", "frames", "gap", "grid", "hidden", "layers", "size", "width", "window"}
_CALIBRATION_CLIPS = 2048

Item = TypeVar("Item")


class Batch(TypedDict):
    features: Tensor  # (clips, frames, ...), float16, padded with zeros
    lengths: Tensor  # (clips,), frames before the padding
    targets: Tensor  # (clips, classes), 0 or 1
    groups: Tensor  # (clips,), equal for clips that must stay on one side of a split
    supervision: NotRequired[Tensor]  # (clips, frames, ...): see `Branch.supervision`


@dataclass(frozen=True)
class Mapped(Generic[Item]):
    """Like `map`, but it can be gone through again, without keeping its items."""

    function: Callable[[Any], Item]
    items: Iterable[Any]

    def __iter__(self) -> Iterator[Item]:
        return map(self.function, self.items)


@dataclass(frozen=True)
class Task:
    """What a branch must know of the data to size its network."""

    labels: Labels
    shape: tuple[int, ...]  # of one frame's features
    layout: Layout | None


@dataclass(kw_only=True, eq=False)
class Branch(LightningModule):
    """One cue. A subclass says what it extracts, which network it trains and, if need be, its loss.

    Args:
        lr: The peak learning rate.
        weight_decay: The strength of the weight decay.
        optimizer: "adamw" decouples the decay and has a warm-up and a cosine schedule. "adam" is
            the papers' own: an L2 penalty and a constant rate.
        label_smoothing: The share of each target that is spread over all classes.
        balance: Let a rare class count as much as a usual one. False favours the common classes, which
            can raise plain accuracy.
    """

    lr: float = 2e-3
    weight_decay: float = 0.05
    optimizer: Literal["adamw", "adam"] = "adamw"
    label_smoothing: float = 0.1
    balance: bool = True

    takes_steps: ClassVar[bool] = True  # without gradient steps, there is nothing for several devices to share

    def __post_init__(self) -> None:
        super().__init__()
        for setting in fields(self):
            value, least = getattr(self, setting.name), int(setting.name in _COUNTS)
            if isinstance(value, int | float) and value < least:
                raise ActrecError(f"{setting.name} is {value}. Make it at least {least}.")
            if setting.name in ("dropout", "label_smoothing") and value >= 1:
                raise ActrecError(f"{setting.name} is {value}. Give a share below 1.")

    def extractor(self) -> Extractor:
        raise NotImplementedError

    def supervision(self) -> Extractor | None:
        """Extracts further targets of the training clips. Prediction never runs it. They are zero where it abstains."""
        return None

    @property
    def start_digest(self) -> str | None:
        """Identify the weights that training starts from, if they are not random."""
        return None

    def make_classifier(self, task: Task) -> Classifier:
        raise NotImplementedError

    def epochs(self, clips: int) -> int:
        """How long to train unless `trainer.max_epochs` says. On few clips, more epochs only memorise them."""
        return min(max(clips // 100, 6), 20)

    def build(self, task: Task) -> None:
        self.task = task
        self.start: dict[str, Tensor] = {}  # weights to fine-tune, with the buffers that they were trained with
        self.classifier = self.make_classifier(task)
        self.metric = make_metric(task.labels)
        self.class_weights: Tensor
        self.register_buffer("class_weights", torch.ones(len(task.labels.names)))

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Fit buffers to the training clips, or a sample of many, in evaluation mode, before the gradient steps."""

    def fit_head(self, batches: Iterable[Batch]) -> None:
        """Fit buffers to the training clips, in evaluation mode, after the gradient steps.

        The batches can be gone through several times. Collect features in `FeatureMatrix`, as all may not fit in memory.
        """

    def pool_clips(self, batches: Iterable[Batch], pool: Callable[[Tensor], Tensor]) -> tuple[FeatureMatrix, Tensor, Tensor]:
        """Each clip's mean of `pool` over its test views, its targets and its group."""
        rows, targets, groups = FeatureMatrix(), [], []
        for batch in batches:
            inputs, mask = self.classifier.sample(batch["features"], batch["lengths"])
            pooled = [pool(views[real.any(-1)]).mean(0) for views, real in zip(inputs, mask, strict=True)]
            rows.append(torch.stack(pooled))
            targets.append(batch["targets"])
            groups.append(batch["groups"])
        return rows, torch.cat(targets), torch.cat(groups)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """The loss on one training view of each clip: (clips, steps, ...) and (clips, steps)."""
        return self.cross_entropy(self.classifier.net(inputs, mask), targets).mean()

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(logits, targets, self.task.labels.multilabel, self.label_smoothing, self.class_weights)

    def training_step(self, batch: Batch) -> Tensor:
        inputs, mask = self.classifier.sample(batch["features"], batch["lengths"])
        loss = self.loss(inputs[:, 0], mask[:, 0], batch["targets"])
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(inputs), sync_dist=True)
        return loss

    def validation_step(self, batch: Batch) -> None:
        logits = self.predict_step(batch)
        update_metric(self.metric, logits, batch["targets"])
        loss = self.cross_entropy(logits, batch["targets"]).mean()
        self.log("val/loss", loss, batch_size=len(logits), sync_dist=True)
        self.log(f"val/{metric_name(self.task.labels)}", self.metric)

    def predict_step(self, batch: Batch) -> Tensor:
        return self.classifier(batch["features"], batch["lengths"])

    def on_fit_start(self) -> None:
        if self.trainer.ckpt_path:  # the checkpoint holds the calibration, and weights that are further on
            return
        if self.balance:
            self.class_weights.copy_(class_weights(self._training_targets()))
        self.eval()
        with torch.no_grad():
            self.calibrate(self._training_clips(_CALIBRATION_CLIPS))
        self.classifier.net.load_state_dict(self.start, strict=False)
        self.train()

    def on_fit_end(self) -> None:
        self.eval().to(self.trainer.strategy.root_device)  # Lightning has moved it back to the CPU
        with torch.no_grad():
            self.fit_head(self._training_clips())
        self.cpu()
        for head in self.modules():
            if self.balance and isinstance(head, LinearSVM | Ridge):
                head.amplify(score_gains(self._training_targets()))

    def _training_targets(self) -> Tensor:
        return torch.from_numpy(self.trainer.datamodule.train.targets)  # type: ignore[attr-defined]

    def _training_clips(self, most: int | None = None) -> Iterable[Batch]:
        """The same on every rank, so that all fit the same buffers."""
        loader = self.trainer.datamodule.training_clips(most)  # type: ignore[attr-defined]
        return Mapped(lambda batch: self.transfer_batch_to_device(batch, self.device, 0), loader)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        if self.optimizer == "adam":
            return torch.optim.Adam(self.parameters(), self.lr, weight_decay=self.weight_decay, foreach=True)
        groups = [
            {"params": [p for p in self.parameters() if p.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [p for p in self.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        optimizer = torch.optim.AdamW(
            groups, self.lr, fused=self.device.type == "cpu" and self.trainer.precision == "32-true"
        )
        steps = max(self.trainer.estimated_stepping_batches, 1)

        def rate(step: int) -> float:
            return min(1, (step + 1) / (0.1 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
