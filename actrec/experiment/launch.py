"""The ranks of an experiment. Each runs the same command, started by torchrun, SLURM or Lightning itself."""

import atexit
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy, SingleDeviceStrategy
from pytorch_lightning import Trainer

from actrec.console import messages
from actrec.errors import ActrecError
from actrec.experiment.stage import StageConfig
from actrec.training.extraction import Strategy

_STARTER = "ACTREC_STARTED_BY"  # the process that started this rank, unless a launcher did
_PATIENCE = timedelta(days=7)  # one rank may wait while another extracts or scores; one that dies ends the wait
_SPECIAL_STEPS = 0xFFFFFFF0  # from here up, SLURM's step ids are those of a batch script or of salloc's shell


@contextmanager
def launch(stages: Iterable[StageConfig]) -> Iterator[Strategy]:
    """Start the ranks that the stages' trainers ask for. Those trainers then find them running."""
    trainers = [stage.bare_trainer() for stage in stages]
    widest = max(trainers, key=_asked)
    _check(widest, trainers)
    if widest.world_size == 1:
        yield SingleDeviceStrategy(trainers[0].strategy.root_device)
        return
    kind = widest.strategy.parallel_devices[0].type  # type: ignore[attr-defined]
    devices, strategy = widest.num_devices if kind == "cpu" else widest.device_ids, DDPStrategy(timeout=_PATIENCE)
    fabric = Fabric(accelerator=kind, devices=devices, num_nodes=widest.num_nodes, strategy=strategy)
    if not strategy.cluster_environment.creates_processes_externally:  # type: ignore[union-attr]
        os.environ[_STARTER] = str(os.getpid())
    end_with(int(os.environ.get(_STARTER, os.getpid())))
    try:
        fabric.launch()
    except (ValueError, RuntimeError) as error:
        raise ActrecError(f"The ranks could not be started: {error}") from error
    for child in getattr(strategy.launcher, "procs", ()):
        atexit.register(child.kill)  # after a failure they may be waiting for this process
    messages.quiet = not strategy.is_global_zero
    try:
        yield strategy
    except RuntimeError as error:
        if not isinstance(error, torch.distributed.DistError) and "gloo" not in str(error):  # Gloo's have no type
            raise
        raise ActrecError("Another rank has stopped. Mend the cause that it printed, and run again.") from error


def leave(strategy: Strategy) -> None:
    """End the group of ranks. While it lasts, torchmetrics would wait for the others in any fit."""
    if isinstance(strategy, DDPStrategy):
        strategy.barrier()
        torch.distributed.destroy_process_group()
        for child in getattr(strategy.launcher, "procs", ()):
            child.wait()


@cache
def end_with(parent: int) -> None:
    """Exit when the parent does. After `kill -9` a helper would hold a GPU, or write into the next attempt's folder."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.getpid() != parent:
        threading.Thread(target=watch, daemon=True).start()


def _asked(trainer: Trainer) -> int:
    """The ranks that the settings ask for. Under SLURM, `world_size` is the job's tasks instead."""
    return trainer.num_devices * trainer.num_nodes


def _check(widest: Trainer, trainers: Sequence[Trainer]) -> None:
    if len({(each.num_nodes, tuple(each.device_ids)) for each in trainers if _asked(each) > 1}) > 1:
        raise ActrecError("The branches ask for different sets of devices. Give each the same set, or a single device.")
    if SLURMEnvironment.detect() and not TorchElasticEnvironment.detect():
        _check_slurm(widest)
    elif widest.num_nodes > 1 and not {"NODE_RANK", "LOCAL_RANK"} & os.environ.keys():
        raise ActrecError("--trainer.num_nodes needs a launcher. Start the command on each node with torchrun or srun.")
    started = int(os.environ.get("WORLD_SIZE", widest.world_size))
    if started != widest.world_size:
        raise ActrecError(
            f"The launcher started {started} ranks, and the settings ask for {widest.world_size}. "
            "Make --trainer.devices its processes on a node, and --trainer.num_nodes its nodes."
        )


def _check_slurm(trainer: Trainer) -> None:
    """In a SLURM job Lightning starts no process: it takes each of the job's tasks for a rank."""
    tasks, asked = int(os.environ["SLURM_NTASKS"]), _asked(trainer)
    if asked == trainer.world_size == 1:
        return
    srun = f"`srun --nodes {trainer.num_nodes} --ntasks-per-node {trainer.num_devices} actrec ...`"
    if tasks != asked:
        raise ActrecError(
            f"The SLURM job has {tasks} task{'s' * (tasks != 1)}, each of which is one rank, and --trainer.devices "
            f"and --trainer.num_nodes ask for {asked}. Give the job a task for each device, and start it with {srun}."
        )
    if int(os.environ.get("SLURM_STEP_ID", _SPECIAL_STEPS)) >= _SPECIAL_STEPS:
        raise ActrecError(
            f"The SLURM job has {tasks} tasks, but srun did not start this command, "
            f"so it would wait for ever for the other ranks. Start it with {srun}."
        )
