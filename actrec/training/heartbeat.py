"""A sign of life from a long fit."""

import time

from pytorch_lightning import Callback, LightningModule, Trainer

from actrec.console import say

_SECONDS = 60


class Heartbeat(Callback):
    def __init__(self, title: str) -> None:
        self.title, self.last = title, time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero and time.monotonic() - self.last > _SECONDS:
            self.last = time.monotonic()
            say(f"{self.title}: epoch {trainer.current_epoch + 1} of {trainer.max_epochs}")
