"""Where each fit runs: on all ranks together, or side by side with others on one machine's cores."""

import multiprocessing
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial

import torch
from joblib import Parallel, cpu_count, delayed

from actrec.errors import ActrecError
from actrec.training.engine import quieten_lightning
from actrec.experiment.fit import Fit, run_fit
from actrec.training.orphans import end_with
from actrec.experiment.launch import Ranks

_MOST_WORKERS = 8  # each holds its own torch and features, about 1 GB
_LARGE, _WORKERS_IF_LARGE = 10_000, 2  # training clips, from which a fit takes some GB


def run_fits(fits: Sequence[Fit], pending: Sequence[Fit], ranks: Ranks, workers: int | None) -> Iterator[None]:
    """Yield as each pending fit ends. Small networks use one core far better than several."""
    for fit in pending:
        if fit.stage.is_distributed:
            ranks.run([partial(_on_rank, fit)] * ranks.count)
            yield
    ranks.dismiss()

    workers = min(_workers(max(len(fit.data.train) for fit in fits), ranks, workers), len(fits))
    # Sums round otherwise on other threads, so their number must not depend on how many fits are left.
    threads = max(min(torch.get_num_threads(), cpu_count() // workers), 1)
    alone = [delayed(_in_worker)(fit, threads, os.getpid()) for fit in pending if not fit.stage.is_distributed]
    try:
        yield from Parallel(max(min(workers, len(alone)), 1), return_as="generator_unordered", batch_size=1)(alone)
    except BrokenExecutor as error:
        cause = "A fit's process was killed, most likely for want of memory"
        raise ActrecError(f"{cause}. Run the same command with --workers 1.") from error


def start_workers(clips: int, ranks: Ranks, workers: int | None) -> None:
    """A worker takes seconds to import torch. With many clips, they can pass while the fits are being planned."""
    if clips >= _LARGE and ranks.count == 1 and (count := _workers(clips, ranks, workers)) > 1:
        threading.Thread(target=Parallel(count), args=[[delayed(_get_ready)(os.getpid())] * count], daemon=True).start()


def _workers(clips: int, ranks: Ranks, given: int | None) -> int:
    most = _WORKERS_IF_LARGE if clips >= _LARGE else _MOST_WORKERS
    return (given or min(cpu_count(), most)) if ranks.device.type == "cpu" else 1


def _on_rank(fit: Fit, _: torch.device) -> None:
    run_fit(fit, torch.get_num_threads())


def _in_worker(fit: Fit, threads: int, driver: int) -> None:
    _get_ready(driver)
    if os.getpid() != driver:  # joblib makes its own start method the default, and a DataLoader cannot use it
        multiprocessing.set_start_method(None, force=True)
    run_fit(fit, threads)


def _get_ready(driver: int) -> None:
    """To call this, a worker must import this module, and so all that a fit needs."""
    end_with(driver)
    quieten_lightning()
