"""Taking up an interrupted fit at the end of an epoch, so that it ends as an unbroken one would."""

import csv
import io
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer, seed_everything
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins import TorchCheckpointIO

from actrec.console import say
from actrec.storage.outputs import Output
from actrec.runs import METRICS
from actrec.storage.files import write_bytes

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


class Resumable(Callback):
    """Saves checkpoints, and seeds each epoch anew so that no random state need be saved."""

    def __init__(self, checkpoint: Path, seed: int) -> None:
        self.checkpoint, self.seed = checkpoint, seed
        self.due = time.monotonic() + _WORK_PER_SAVE * _QUICKEST_SAVE
        curves = checkpoint.with_name(METRICS)  # read now, as a new logger deletes it
        self.curves = curves.read_text() if checkpoint.exists() and curves.exists() else ""

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        trainer.strategy.checkpoint_io = _WholeFiles()
        if output := self._output(trainer):
            output.expect(self.checkpoint.with_name(METRICS))

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if output := self._output(trainer):
            trainer.loggers[0].save()
            output.adopt([self.checkpoint.with_name(METRICS)])

    def _output(self, trainer: Trainer) -> Output | None:
        """The run to record the curves in, if this process's logger writes them there."""
        logs = trainer.is_global_zero and isinstance(trainer.logger, CSVLogger)
        return Output.run_holding(self.checkpoint) if logs else None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if isinstance(trainer.logger, CSVLogger):
            for row in csv.DictReader(self.curves.split("\n")[:-1]):  # the last line may be half written
                if int(row.get("epoch") or trainer.current_epoch) < trainer.current_epoch:
                    values = {name: value for name, value in row.items() if value}
                    trainer.logger.log_metrics(values, int(row["step"]))  # type: ignore[arg-type]

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._reseed(1 + trainer.current_epoch, trainer.global_rank)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.strategy.broadcast((started := time.monotonic()) > self.due):
            trainer.save_checkpoint(self.checkpoint)
            self.due = time.monotonic() + _WORK_PER_SAVE * max(time.monotonic() - started, _QUICKEST_SAVE)

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._reseed(0, 0)

    def _reseed(self, epoch: int, rank: int) -> None:
        seed_everything(int(np.random.SeedSequence([self.seed, epoch, rank]).generate_state(1)[0]), verbose=False)


class _WholeFiles(TorchCheckpointIO):
    """Lightning's own saves go through the system's temporary folder, and so are not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        torch.save(checkpoint, buffer := io.BytesIO())
        write_bytes(Path(path), buffer.getvalue())
