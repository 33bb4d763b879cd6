"""How many clips a second a branch trains on."""

import time
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from actrec.branches.base import Batch


class Throughput(Callback):
    """Over all devices, with the loading of batches and without validation."""

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.clips, self.started = 0, time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, _: Any, batch: Batch, index: int) -> None:
        self.clips += len(batch["lengths"]) * trainer.world_size
        self.ended = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.clips and trainer.optimizers and trainer.loggers:
            module.log("train/clips_per_second", self.clips / (self.ended - self.started), rank_zero_only=True)
