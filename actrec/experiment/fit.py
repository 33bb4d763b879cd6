"""Training one branch on one split, and saving its scores."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger
from threadpoolctl import threadpool_limits

from actrec.branches.base import BaseBranch
from actrec.experiment.callbacks import StopAfter
from actrec.experiment.fine_tune import Start
from actrec.experiment.stage import StageConfig
from actrec.experiment.training import train
from actrec.features.threads import library_threads
from actrec.layers.saving import save_net
from actrec.records import Fold
from actrec.runs import MODEL, RECEIPT, WEIGHTS
from actrec.scores import Scores
from actrec.storage.files import file_digest, read_json, write_json, writing_in
from actrec.training.data import ActionData


@dataclass(frozen=True, eq=False)
class Fit:
    """All that one fit needs, so that it can run in another process."""

    branch: str
    fold: int
    title: str  # "final", or which validation round
    stage: StageConfig
    data: ActionData
    split: Fold  # a validation round has no test clips
    train_clips: int  # those that the branch has features for
    seed: int
    folder: Path
    key: str  # a digest of all that decides the result
    start: Start | None = None
    follows: tuple[Path, ...] = ()  # the validation fits whose stopping or picking it repeats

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


def run_fit(fit: Fit, threads: int, loggers: Sequence[Logger] = (), progress_bar: bool = False) -> None:
    with library_threads(threads), threadpool_limits(threads), writing_in(fit.folder):
        started, cpu_started = time.perf_counter(), time.process_time()
        data = fit.data.with_split(fit.split, fit.stage.settings["data"]["batch_size"])
        if fit.train_clips:
            lengths = _train(fit, branch := fit.stage.module(), data, loggers, progress_bar)
            if not branch.trainer.is_global_zero or branch.trainer.fast_dev_run:
                return
            branch.to(branch.trainer.strategy.root_device)
            val, test = (branch.score(data.in_order(clips)) for clips in (data.val_set, data.test_set))
            for clips in (data.train_set, data.val_set, data.test_set):
                vars(clips).pop("stores", None)  # a trainer's cycles would keep them until a full garbage collection
            if fit.split.test:
                save_net(fit.folder, branch.net, branch.classifier.sampler)
        else:  # with no person in any training clip, it abstains on everything
            classes, lengths = data.prepared.splits.labels.names, {}
            val = test = Scores((), classes, np.empty((0, len(classes)), np.float32))
        val.save(fit.folder / "held_out.npz")
        if fit.split.test:
            test.save(fit.folder / "test.npz")
        seconds = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu_started}
        receipt = {"key": fit.key, "files": _digests(fit.folder), "train_clips": fit.train_clips}
        write_json(fit.folder / RECEIPT, receipt | lengths | seconds)
        fit.checkpoint.unlink(missing_ok=True)


def _train(fit: Fit, branch: BaseBranch, data: ActionData, loggers: Sequence[Logger], bar: bool) -> dict[str, int]:
    """Give the epochs that were planned, and those behind the weights that the branch now holds."""
    if fit.start:
        branch.initial_weights = partial(fit.start.weights_for, classes=data.prepared.splits.labels.names)
    planned, stops = branch.epochs(fit.train_clips), []
    if followed := [each for each in (read_json(folder / RECEIPT) for folder in fit.follows) if "epochs" in each]:
        planned, stops = followed[0]["max_epochs"], [StopAfter(round(mean(each["epochs"] for each in followed)))]
    answered = data.prepared.features[branch.extractor()].paths
    trainer = train(
        fit.stage,
        branch,
        data,
        fit.checkpoint,
        fit.seed,
        planned,
        name=f"fold{fit.fold}/{fit.folder.name}",
        validates=any(clip in answered for clip in fit.split.val),
        progress_bar=bar,
        callbacks=stops,
        loggers=loggers,
    )
    return {"max_epochs": planned, "epochs": _keep_best(trainer, branch)}


def _keep_best(trainer: Trainer, branch: BaseBranch) -> int:
    """Load the weights that a checkpoint callback picked, if one did, and give their epochs."""
    for callback in trainer.checkpoint_callbacks:
        if getattr(callback, "monitor", None) and (path := getattr(callback, "best_model_path", "")):
            best = trainer.strategy.checkpoint_io.load_checkpoint(path, torch.device("cpu"), weights_only=True)
            branch.load_state_dict(best["state_dict"])
            return best["epoch"] + 1
    return trainer.current_epoch
