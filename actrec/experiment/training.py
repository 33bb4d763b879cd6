"""Fitting one module in a folder of its own, with its curves, its checkpoints and the user's callbacks and loggers."""

import multiprocessing
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningDataModule, Trainer, seed_everything
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar, RichProgressBar, TQDMProgressBar
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from pytorch_lightning.utilities.rank_zero import rank_zero_only

from actrec.errors import ActrecError
from actrec.experiment.callbacks import AtomicCheckpointIO, Curves, ResumeCheckpoint
from actrec.experiment.stage import StageConfig, monitored
from actrec.training.module import BaseModule, quieten_lightning


def train(
    stage: StageConfig,
    module: BaseModule,
    data: LightningDataModule,
    checkpoint: Path,
    seed: int,
    epochs: int,
    name: str = "",
    validates: bool = False,
    progress_bar: bool = False,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> Trainer:
    """Fit the module in the checkpoint's folder, going on from that file if it is there.

    Args:
        stage: The trainer's settings.
        module: A fresh module.
        data: Its data.
        checkpoint: The file to resume from, which is named by all that decides the fit.
        seed: Of the weights, the order of the data and the augmentation.
        epochs: The length, unless the trainer's settings give one.
        name: The fit's own folder within any that the user gave a callback or a logger.
        validates: Whether the data has validation clips. Without them, what monitors those is left out.
        progress_bar: Whether to show one, unless the trainer's settings say.
        callbacks: Beside the user's.
        loggers: Beside metrics.csv and the user's.
    """
    # Python 3.14 starts a loader's processes from a fork server. Otherwise each would import torch anew.
    multiprocessing.set_forkserver_preload(["__main__", __name__])
    quieten_lightning()
    seed_everything(seed, verbose=False)
    given, folder = stage.settings["trainer"], checkpoint.parent
    resumed = checkpoint.exists() and not given["fast_dev_run"]
    unlogged = {"train", "val"} if module.closed_form else set() if validates else {"val"}
    arguments = stage.trainer_arguments(
        callbacks=[_within(each, name, folder) for each in _usable(stage.specs("callbacks"), unlogged)],
        logger=[_within(each, name, folder) for each in stage.specs("logger")],
    )
    theirs, callbacks = arguments["logger"], [*arguments["callbacks"], *callbacks]
    if given["logger"] is not False and not given["fast_dev_run"] and getattr(rank_zero_only, "rank", 0) == 0:
        callbacks.append(curves := Curves(folder, resumed))
        loggers = [curves.logger, *loggers]
    if given["enable_checkpointing"] and not _any(callbacks, ModelCheckpoint):
        callbacks.append(ModelCheckpoint(folder / "checkpoints"))
    shown = progress_bar and not module.closed_form and given["enable_progress_bar"] is not False
    if (shown or given["enable_progress_bar"]) and not _any(callbacks, ProgressBar):
        callbacks.append(RichProgressBar() if sys.stderr.isatty() else TQDMProgressBar(refresh_rate=50))
    if not isinstance(plugins := arguments["plugins"] or [], list):
        plugins = [plugins]
    arguments |= {
        "callbacks": [*callbacks, ResumeCheckpoint(checkpoint, seed)],
        "logger": [*loggers, *theirs] or False,
        "plugins": plugins if _any(plugins, CheckpointIO) else [*plugins, AtomicCheckpointIO()],
        "enable_checkpointing": True,
        "enable_progress_bar": _any(callbacks, ProgressBar),
        "default_root_dir": folder,
    }
    trainer = stage.trainer(**arguments | _defaults(stage, module, epochs, validates))
    try:
        with redirect_stdout(sys.stderr):  # standard output holds the results alone
            trainer.fit(module, data, ckpt_path=checkpoint if resumed else None, weights_only=True)
    except SIGTERMException:  # Lightning would exit with status 0
        sys.exit(128 + signal.SIGTERM)
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "Early stopping conditioned" not in str(error):
            raise
        raise ActrecError(f"{stage.key}: {error}") from error
    for logger in (each for each in theirs if isinstance(each, WandbLogger)):
        logger.experiment.finish()  # or the next fit would log to the same run
    if not all(value.isfinite().all() for value in module.state_dict().values()):
        raise ActrecError(f"{stage.key} diverged. Lower --{f'{stage.key}.' * ('.' in stage.key)}model.lr.")
    return trainer


def _defaults(stage: StageConfig, module: BaseModule, epochs: int, validates: bool) -> dict[str, Any]:
    """The trainer's settings that depend on the module and the machine."""
    given, chosen = stage.settings["trainer"], dict[str, Any]()
    if given["max_epochs"] is None and given["max_steps"] < 0:
        chosen["max_epochs"] = epochs
    if given["accelerator"] != "cpu" and torch.cuda.is_available() and given["precision"] is None:
        chosen["precision"] = "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    if module.closed_form or not validates:
        chosen["check_val_every_n_epoch"] = 1
    elif given["check_val_every_n_epoch"] is None:
        watched = any(map(given.get, ("callbacks", "enable_checkpointing", "val_check_interval")))
        chosen["check_val_every_n_epoch"] = 1 if watched or stage.settings.get("lr_scheduler") else 2
    if module.closed_form:  # it runs once, on the first of its devices alone
        trainer = stage.bare_trainer()
        devices = 1 if trainer.strategy.root_device.type == "cpu" else trainer.device_ids[:1]
        chosen |= {"devices": devices, "num_nodes": 1, "strategy": "auto", "min_epochs": None, "min_steps": None}
    return chosen


def _any(objects: Sequence[object], kind: type) -> bool:
    return any(isinstance(each, kind) for each in objects)


def _usable(callbacks: list[dict[str, Any]], unlogged: set[str]) -> list[dict[str, Any]]:
    """Leave out those that monitor what this fit does not log. A checkpoint callback keeps the last epoch instead."""
    kept = [each for each in callbacks if monitored(each) not in unlogged]
    saving = [each for each in callbacks if "save_top_k" in each.get("init_args", {})]
    if saving and not any(each in kept and not monitored(each) for each in saving) and saving[0] not in kept:
        kept.append(saving[0] | {"init_args": saving[0]["init_args"] | {"monitor": None, "save_top_k": 1}})
    return kept


def _within(spec: dict[str, Any], name: str, folder: Path) -> dict[str, Any]:
    """A callback or a logger that writes in the fit's own folder, or in a folder for the fit within the user's."""
    settings = spec.get("init_args", {})
    moved = {key: f"{settings[key]}/{name}" for key in ("dirpath", "save_dir") if name and settings.get(key)}
    own = {"dirpath": str(folder / "checkpoints")} if "save_top_k" in settings and not settings.get("dirpath") else {}
    if spec["class_path"].endswith(".WandbLogger"):  # with our runs open, it would take one, and ignore `offline`
        kwargs = {"reinit": "create_new"} | ({"mode": "offline"} if settings.get("offline") else {})
        spec = spec | {"dict_kwargs": kwargs | spec.get("dict_kwargs", {})}
    return spec | {"init_args": settings | moved | own}
