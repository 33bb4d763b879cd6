"""Training one branch on one split, and saving its scores."""

import copy
import logging
import signal
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from threadpoolctl import threadpool_limits

from actrec.branches.base import Branch, Task
from actrec.errors import ActrecError
from actrec.features.threads import library_threads
from actrec.nets.store import save_net
from actrec.runs import MODEL, RECEIPT, WEIGHTS
from actrec.scores import Scores
from actrec.storage import file_digest, read_json, write_json, writing_in
from actrec.training.clips import Clips
from actrec.training.data import ActionData
from actrec.training.fine_tune import Start
from actrec.training.heartbeat import Heartbeat
from actrec.training.resume import Resumable
from actrec.training.stage import Stage
from actrec.training.throughput import Throughput


@dataclass(frozen=True)
class Fit:
    """All that one fit needs, so that it can run in another process."""

    branch: str
    fold: int
    title: str  # "final", or which validation round
    stage: Stage
    data: ActionData  # serving the training and validation clips
    test: Clips | None  # None in a round that only yields validation scores
    task: Task
    seed: int
    folder: Path
    key: str  # a digest of all that decides the result
    start: Start | None = None

    @property
    def checkpoint(self) -> Path:
        return self.folder / f"{self.key}.ckpt"

    def is_done(self) -> bool:
        """Whether the folder holds this very fit, undamaged."""
        try:
            receipt = read_json(self.folder / RECEIPT)
            return receipt["key"] == self.key and receipt["files"] == _digests(self.folder)
        except (OSError, ValueError, KeyError, TypeError):
            return False


def _digests(folder: Path) -> dict[str, str]:
    paths = (folder / name for name in (MODEL, WEIGHTS, "held_out.npz", "test.npz"))
    return {path.name: file_digest(path) for path in paths if path.exists()}


def quieten_lightning() -> None:
    """Its advice is about choices made here on purpose, and would repeat for every fold."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*(configure_optimizers` returned `None|log directory.*exists|LeafSpec)")
    warnings.filterwarnings("ignore", message=".*(Total length of|no positive samples|was `nan`)")


def run_fit(fit: Fit, threads: int) -> None:
    quieten_lightning()
    own = copy.deepcopy(fit)  # Lightning ties itself to the data, and the plan is kept to the end
    with library_threads(threads), threadpool_limits(threads), writing_in(fit.folder):
        _train(own)
    for clips in filter(None, (own.data.train, own.data.val, own.test)):
        clips.release()


def _train(fit: Fit) -> None:
    started, cpu_started = time.perf_counter(), time.process_time()
    seed_everything(fit.seed, verbose=False)
    callbacks = [Resumable(fit.checkpoint, fit.seed), Heartbeat(f"{fit.branch}, fold {fit.fold}, {fit.title}")]
    branch, trainer = fit.stage.build(**_trainer_settings(fit))
    trainer.callbacks += [Throughput(), *callbacks]  # type: ignore[attr-defined]
    branch.build(fit.task)
    if trainer.max_epochs is None and trainer.max_steps < 0:
        trainer.fit_loop.max_epochs = branch.epochs(len(fit.data.train))
    if fit.start:
        branch.start = fit.start.weights_for(branch.classifier.net, fit.task.labels.names)
    trained = len(fit.data.train) > 0  # with no person in any training clip, it abstains on everything
    if trained:
        try:
            begun = fit.checkpoint if fit.checkpoint.exists() else None
            trainer.fit(branch, datamodule=fit.data, ckpt_path=begun, weights_only=True)
        except SIGTERMException:  # Lightning would exit with status 0
            sys.exit(128 + signal.SIGTERM)
    if not trainer.is_global_zero:
        return
    if not all(value.isfinite().all() for value in branch.state_dict().values()):
        raise ActrecError(f"{fit.stage.key} diverged. Lower --{fit.stage.key}.model.lr.")
    for split, clips in (("held_out", fit.data.val), ("test", fit.test)):
        if clips is not None:
            _score(branch, trainer, fit.data, clips if trained else None).save(fit.folder / f"{split}.npz")
    if trained and fit.test is not None:
        save_net(fit.folder, branch.classifier.net, branch.classifier.sampler)
    seconds = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu_started}
    receipt = {"key": fit.key, "files": _digests(fit.folder), "train_clips": len(fit.data.train)}
    write_json(fit.folder / RECEIPT, receipt | seconds)
    fit.checkpoint.unlink(missing_ok=True)


def _trainer_settings(fit: Fit) -> dict[str, object]:
    given = fit.stage.settings["trainer"]
    settings: dict[str, object] = {"default_root_dir": fit.folder}
    if not fit.stage.module().takes_steps:
        settings |= {"devices": 1, "num_nodes": 1, "strategy": "auto"}
    if given["logger"] is None:
        settings["logger"] = CSVLogger(fit.folder, name="", version="", flush_logs_every_n_steps=1)
    on_gpu = given["accelerator"] != "cpu" and torch.cuda.is_available()
    if on_gpu and given["precision"] is None:
        settings["precision"] = "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    return settings


@torch.inference_mode()
def _score(branch: Branch, trainer: Trainer, data: ActionData, clips: Clips | None) -> Scores:
    """On one device and in full precision, as prediction does, so each clip is scored exactly once."""
    classes = branch.task.labels.names
    if not clips:
        return Scores((), classes, np.empty((0, len(classes)), np.float32))
    device = trainer.strategy.root_device
    branch.eval().float().to(device)
    batches = (branch.transfer_batch_to_device(batch, device, 0) for batch in data.in_order(clips))
    return Scores(tuple(clips.ids), classes, torch.cat([branch.predict_step(b).cpu() for b in batches]).numpy())
