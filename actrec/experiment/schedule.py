"""Where each fit runs: on all ranks together, or side by side with others on one machine's cores."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor

import torch
from joblib import Parallel, cpu_count, delayed
from pytorch_lightning.loggers import Logger

from actrec.console import progress, say
from actrec.errors import ActrecError
from actrec.experiment.fit import Fit, run_fit
from actrec.experiment.launch import end_with, leave
from actrec.training.extraction import Strategy
from actrec.training.module import quieten_lightning

_MOST_WORKERS = 8  # each holds its own torch and features, about 1 GB
_LARGE, _WORKERS_IF_LARGE = 10_000, 2  # training clips, from which a fit takes some GB and minutes


def run_fits(
    fits: Sequence[Fit],
    pending: Sequence[Fit],
    strategy: Strategy,
    workers: int | None,
    loggers: Callable[[Fit], list[Logger]],
) -> None:
    """Only the first rank goes on after the distributed fits. Small networks use one core far better than several."""
    clips = max(fit.train_clips for fit in fits)
    workers = min(_workers(clips, strategy, workers), len(fits))
    # Sums round otherwise on other threads, so their number must not depend on how many fits are left.
    threads = max(min(torch.get_num_threads(), cpu_count() // workers), 1)

    def one_by_one(some: list[Fit], threads: int) -> None:
        for fit in some:
            if shown := sys.stderr.isatty() or clips >= _LARGE:
                say(f"Fit {pending.index(fit) + 1} of {len(pending)}: {fit.branch}, fold {fit.fold}, {fit.title}")
            run_fit(fit, threads, loggers(fit), shown)
            if fit.stage in shared:
                strategy.barrier()  # the next fit may read what this one wrote

    stages = {fit.stage for fit in pending if torch.distributed.is_initialized()}
    shared = {each for each in stages if not each.module().closed_form and each.bare_trainer().world_size > 1}
    one_by_one([fit for fit in pending if fit.stage in shared], torch.get_num_threads())
    leave(strategy)
    alone = [fit for fit in pending if fit.stage not in shared and strategy.is_global_zero]
    if min(workers, len(alone)) <= 1:
        one_by_one(alone, threads)
        return
    pool = Parallel(min(workers, len(alone)), return_as="generator_unordered", batch_size=1)
    waves = ([fit for fit in alone if bool(fit.follows) == later] for later in (False, True))
    tasks = ([delayed(_in_worker)(fit, threads, loggers(fit), os.getpid()) for fit in wave] for wave in waves)
    try:
        with progress() as bar:
            list(bar.track((ended for wave in tasks for ended in pool(wave)), len(alone), description="Training"))
    except BrokenExecutor as error:
        cause = "A fit's process was killed, most likely for want of memory"
        raise ActrecError(f"{cause}. Run the same command with --workers 1.") from error


def start_workers(clips: int, strategy: Strategy, workers: int | None) -> None:
    """A worker takes seconds to import torch. With many clips, they can pass while the fits are being planned."""
    if clips >= _LARGE and not torch.distributed.is_initialized() and (count := _workers(clips, strategy, workers)) > 1:
        threading.Thread(target=Parallel(count), args=[[delayed(_get_ready)(os.getpid())] * count], daemon=True).start()


def _workers(clips: int, strategy: Strategy, given: int | None) -> int:
    most = _WORKERS_IF_LARGE if clips >= _LARGE else _MOST_WORKERS
    return (given or min(cpu_count(), most)) if strategy.root_device.type == "cpu" else 1


def _in_worker(fit: Fit, threads: int, loggers: list[Logger], driver: int) -> None:
    _get_ready(driver)
    multiprocessing.set_start_method(None, force=True)  # a DataLoader cannot use joblib's
    run_fit(fit, threads, loggers, fit.train_clips >= _LARGE and not sys.stderr.isatty())


def _get_ready(driver: int) -> None:
    """To call this, a worker must import this module, and so all that a fit needs."""
    end_with(driver)
    quieten_lightning()
