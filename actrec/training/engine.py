"""Lightning's trainer as every fit sets it up: with its curves, its precision and its checkpoints."""

import logging
import multiprocessing
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, Trainer, seed_everything
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from torch.utils.data import DataLoader

from actrec.errors import ActrecError
from actrec.training.heartbeat import Heartbeat
from actrec.experiment.callbacks import Resumable
from actrec.experiment.stage import StageConfig


def quieten_lightning() -> None:
    """Its advice is about choices made here on purpose, and would repeat for every fold."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*(configure_optimizers` returned `None|log directory.*exists|LeafSpec)")
    warnings.filterwarnings("ignore", message=".*(Total length of|no positive samples|was `nan`|Experiment logs)")


class Engine:
    """A stage's fresh module and trainer. It writes in the checkpoint's folder, and resumes from that file."""

    def __init__(self, stage: StageConfig, checkpoint: Path, seed: int, title: str, **settings: Any) -> None:
        # Python 3.14 starts a loader's processes from a fork server. Otherwise each would import torch anew.
        multiprocessing.set_forkserver_preload(["__main__", __name__])
        quieten_lightning()
        seed_everything(seed, verbose=False)
        self.stage, self.checkpoint = stage, checkpoint
        callbacks = [Resumable(checkpoint, seed), Heartbeat(title)]
        given = stage.settings["trainer"]
        if given["logger"] is None:
            settings["logger"] = CSVLogger(checkpoint.parent, name="", version="", flush_logs_every_n_steps=1)
        if given["accelerator"] != "cpu" and torch.cuda.is_available() and given["precision"] is None:
            settings["precision"] = "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
        self.trainer: Trainer
        self.module, self.trainer = stage.build(default_root_dir=checkpoint.parent, **settings)
        self.trainer.callbacks += callbacks  # type: ignore[attr-defined]

    def fit(self, data: LightningDataModule | DataLoader, epochs: int, rate_setting: str) -> None:
        """Train for `epochs`, unless the trainer's settings give a length."""
        if self.trainer.max_epochs is None and self.trainer.max_steps < 0:
            self.trainer.fit_loop.max_epochs = epochs
        begun = self.checkpoint if self.checkpoint.exists() else None
        try:
            self.trainer.fit(self.module, data, ckpt_path=begun, weights_only=True)
        except SIGTERMException:  # Lightning would exit with status 0
            sys.exit(128 + signal.SIGTERM)
        if not all(value.isfinite().all() for value in self.module.state_dict().values()):
            raise ActrecError(f"{self.stage.key} diverged. Lower {rate_setting}.")
