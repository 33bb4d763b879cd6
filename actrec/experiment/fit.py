"""Training one branch on one split, and saving its scores."""

import copy
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from threadpoolctl import threadpool_limits

from actrec.branches.base import Branch, Task
from actrec.features.threads import library_threads
from actrec.layers.saving import save_net
from actrec.runs import MODEL, RECEIPT, WEIGHTS
from actrec.scores import Scores
from actrec.storage.files import file_digest, read_json, write_json, writing_in
from actrec.training.dataset import Clips
from actrec.training.data import ActionData
from actrec.training.engine import Engine
from actrec.experiment.fine_tune import Start
from actrec.experiment.stage import StageConfig
from actrec.training.throughput import Throughput


@dataclass(frozen=True)
class Fit:
    """All that one fit needs, so that it can run in another process."""

    branch: str
    fold: int
    title: str  # "final", or which validation round
    stage: StageConfig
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


def run_fit(fit: Fit, threads: int) -> None:
    own = copy.deepcopy(fit)  # Lightning ties itself to the data, and the plan is kept to the end
    with library_threads(threads), threadpool_limits(threads), writing_in(fit.folder):
        _train(own)
    for clips in filter(None, (own.data.train, own.data.val, own.test)):
        clips.release()


def _train(fit: Fit) -> None:
    started, cpu_started = time.perf_counter(), time.process_time()
    engine = Engine(
        fit.stage, fit.checkpoint, fit.seed, f"{fit.branch}, fold {fit.fold}, {fit.title}", **_devices(fit.stage)
    )
    branch, trainer = engine.module, engine.trainer
    trainer.callbacks.append(Throughput())  # type: ignore[attr-defined]
    branch.build(fit.task)
    if fit.start:
        branch.start = fit.start.weights_for(branch.classifier.net, fit.task.labels.names)
    trained = len(fit.data.train) > 0  # with no person in any training clip, it abstains on everything
    if trained:
        engine.fit(fit.data, branch.epochs(len(fit.data.train)), f"--{fit.stage.key}.model.lr")
    if not trainer.is_global_zero:
        return
    for split, clips in (("held_out", fit.data.val), ("test", fit.test)):
        if clips is not None:
            _score(branch, trainer, fit.data, clips if trained else None).save(fit.folder / f"{split}.npz")
    if trained and fit.test is not None:
        save_net(fit.folder, branch.classifier.net, branch.classifier.sampler)
    seconds = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu_started}
    receipt = {"key": fit.key, "files": _digests(fit.folder), "train_clips": len(fit.data.train)}
    write_json(fit.folder / RECEIPT, receipt | seconds)
    fit.checkpoint.unlink(missing_ok=True)


def _devices(stage: StageConfig) -> dict[str, Any]:
    """A branch that takes no steps runs on the first of its devices alone."""
    branch, trainer = stage.build(logger=False)
    if branch.takes_steps:
        return {}
    on_cpu = trainer.strategy.root_device.type == "cpu"
    return {"devices": 1 if on_cpu else trainer.device_ids[:1], "num_nodes": 1, "strategy": "auto"}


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
