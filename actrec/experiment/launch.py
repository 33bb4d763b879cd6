"""The processes of an experiment on several devices.

Each runs the same command, started by torchrun, SLURM or Lightning itself. The first drives the experiment
and alone writes the run. The others do the tasks that it sends: a share of the extraction, or their part of a fit.
"""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy
from pytorch_lightning import Trainer

from actrec.console import messages
from actrec.errors import ActrecError
from actrec.training.orphans import end_with
from actrec.experiment.stage import StageConfig

Task = Callable[[torch.device], object]
_STARTER = "ACTREC_STARTED_BY"  # the process that started this rank, unless a launcher did
_PATIENCE = timedelta(days=7)  # one rank may wait while another extracts or scores; one that dies ends the wait
_SPECIAL_STEPS = 0xFFFFFFF0  # from here up, SLURM's step ids are those of a batch script or of salloc's shell


class Ranks:
    def __init__(self, device: torch.device, fabric: Fabric | None = None) -> None:
        self.device, self._fabric = device, fabric

    @classmethod
    def launch(cls, stages: Iterable[StageConfig]) -> "Ranks":
        trainers = [stage.build(logger=False)[1] for stage in stages]
        widest = max(trainers, key=_asked)
        _check(widest, trainers)
        if widest.world_size == 1:
            return cls(trainers[0].strategy.root_device)
        kind = widest.strategy.parallel_devices[0].type  # type: ignore[attr-defined]
        devices = widest.num_devices if kind == "cpu" else widest.device_ids
        strategy = DDPStrategy(timeout=_PATIENCE)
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
        return cls(fabric.device, fabric)

    @property
    def count(self) -> int:
        return self._fabric.world_size if self._fabric else 1

    @property
    def is_first(self) -> bool:
        return self._fabric is None or self._fabric.is_global_zero

    def run(self, tasks: Sequence[Task]) -> None:
        """Give each rank its task, and wait for them all."""
        if self._fabric is None:
            tasks[0](self.device)
            return
        with _lost_ranks():
            self._fabric.broadcast(tasks)
            tasks[0](self.device)
            self._fabric.barrier()

    def require_shared(self, paths: Sequence[Path]) -> None:
        self.run([partial(_require, [path.absolute() for path in paths])] * self.count)

    def serve(self) -> None:
        """What every rank but the first does, until it is dismissed."""
        assert self._fabric is not None
        messages.quiet = True
        with _lost_ranks():
            while tasks := self._fabric.broadcast(list[Task]()):
                tasks[self._fabric.global_rank](self.device)
                self._fabric.barrier()
        torch.distributed.destroy_process_group()

    def dismiss(self) -> None:
        """Go on alone. While the group lasts, torchmetrics would wait for the others in any fit."""
        if self._fabric:
            with _lost_ranks():
                self._fabric.broadcast([])
            torch.distributed.destroy_process_group()
            for child in getattr(self._fabric.strategy.launcher, "procs", ()):
                child.wait()
            self._fabric = None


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


def _require(paths: Sequence[Path], _: torch.device) -> None:
    for path in paths:
        if not path.exists():
            raise ActrecError(
                f"A rank cannot see {path}. Put the data, --out and $ACTREC_CACHE where all nodes share them."
            )


@contextmanager
def _lost_ranks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.distributed.DistError) and "gloo" not in str(error):  # Gloo's have no type
            raise
        raise ActrecError("Another rank has stopped. Mend the cause that it printed, and run again.") from error
