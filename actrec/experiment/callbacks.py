"""Callbacks and checkpoints with which an interrupted fit ends as an unbroken one would."""

import csv
import io
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer, seed_everything
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins import TorchCheckpointIO

from actrec.console import say
from actrec.runs import METRICS
from actrec.storage.files import write_bytes
from actrec.storage.outputs import Output

_WORK_PER_SAVE = 100  # saving takes a hundredth of the time at most
_QUICKEST_SAVE = 0.02  # seconds


def drop_if_damaged(checkpoint: Path) -> None:
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            if archive.testzip() is None:
                return
    except FileNotFoundError:
        return
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        pass
    say(f"{checkpoint} is damaged, so that fit starts again.")
    checkpoint.unlink()


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own saves go through the system's temporary folder, and so are not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        torch.save(checkpoint, buffer := io.BytesIO())
        return write_bytes(Path(path), buffer.getvalue())


class ResumeCheckpoint(ModelCheckpoint):
    """Saves one file, at the end of an epoch. Each epoch is seeded anew, so that no random state need be saved."""

    def __init__(self, file: Path, seed: int) -> None:
        super().__init__(file.parent, file.stem, save_on_train_epoch_end=True, enable_version_counter=False)
        self.seed, self.due = seed, time.monotonic() + _WORK_PER_SAVE * _QUICKEST_SAVE

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        entropy = np.random.SeedSequence([self.seed, 1 + trainer.current_epoch, trainer.global_rank])
        seed_everything(int(entropy.generate_state(1)[0]), verbose=False)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        _ = trainer.callback_metrics  # the first rank's progress bar is waiting for the others' share of them
        ends = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs  # a resumed fit would go on
        if trainer.strategy.broadcast((started := time.monotonic()) > self.due) and not ends:
            super().on_train_epoch_end(trainer, module)
            self.due = time.monotonic() + _WORK_PER_SAVE * max(time.monotonic() - started, _QUICKEST_SAVE)


class Curves(Callback):
    """Gives the logger of a fit's metrics.csv, records that file as actrec's, and keeps its rows on resuming."""

    def __init__(self, folder: Path, resumed: bool) -> None:
        self.file = folder / METRICS
        self.rows = self.file.read_text() if resumed and self.file.exists() else ""  # a new logger deletes them
        self.logger = CSVLogger(folder, name="", version="", flush_logs_every_n_steps=1)
        self.logger.log_hyperparams = lambda *_, **__: None  # type: ignore[method-assign]  # config.yaml has them
        if output := Output.run_holding(self.file):
            output.expect(self.file)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for row in csv.DictReader(self.rows.split("\n")[:-1]):  # the last line may be half written
            if int(row.get("epoch") or trainer.current_epoch) < trainer.current_epoch:
                values: dict[str, Any] = {name: value for name, value in row.items() if value}
                self.logger.log_metrics(values, int(row["step"]))

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if output := Output.run_holding(self.file):
            self.logger.save()
            output.adopt([self.file])


class StopAfter(Callback):
    """Ends a fit after some epochs, and leaves its learning-rate schedule that of the whole length."""

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop |= trainer.current_epoch + 1 >= self.epochs
