"""Getting a run folder ready, without losing what it held."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from actrec.console import say
from actrec.errors import ActrecError, BadFile
from actrec.runs import Run
from actrec.storage import writing_in
from actrec.training.fit import Fit
from actrec.training.resume import drop_if_damaged

_LOCK = ".lock"


@contextmanager
def reserved(run: Run) -> Iterator[Path]:
    """Keep the folder for this experiment alone, and yield its lock. A folder of other files is refused."""
    lock = FileLock(path := run.root / _LOCK, blocking=False)
    if run.root.is_file() or (any(run.root.glob("[!.]*")) and not run.manifest_file.is_file()):
        raise BadFile(run.root, "it holds other files than a run's", "Give --out a new or empty folder")
    with writing_in(run.root):
        try:
            lock.acquire()
        except Timeout:
            raise BadFile(run.root, "another experiment is running in it", "Give another --out") from None
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # it goes only if the experiment stopped before writing anything
            run.root.rmdir()


def prepare_output(run: Run, fits: Sequence[Fit]) -> list[Fit]:
    """Move a finished run aside, keep the work of every fit whose inputs are unchanged, and return those not done."""
    if run.results_file.exists():
        _move_aside(run)
    pending = [fit for fit in fits if not fit.is_done()]
    for fit in pending:
        drop_if_damaged(fit.checkpoint)
    begun = {fit.folder for fit in pending if fit.checkpoint.exists()}
    done = {fit.folder for fit in fits} - {fit.folder for fit in pending}
    for folder in run.root.absolute().glob("folds/*/*/"):
        if folder not in done | begun:
            shutil.rmtree(folder)
    if done:
        say(f"{len(done)} of {len(fits)} fits are unchanged, and are kept.")
    if begun:
        say(f"{len(begun)} of {len(fits)} fits go on from their last checkpoint.")
    return pending


def _move_aside(run: Run) -> None:
    """Nothing leaves the folder until its copy is whole, so an interruption at any point loses nothing."""
    root = run.root.resolve()
    aside = next(path for n in count(1) if not (path := root.with_name(f"{root.name}.{n}")).exists())
    shutil.rmtree(scratch := root.with_name(f".{root.name}.copying"), ignore_errors=True)
    try:
        shutil.copytree(root, scratch, symlinks=True, ignore=shutil.ignore_patterns(_LOCK))
    except OSError as error:
        shutil.rmtree(scratch, ignore_errors=True)
        cause = f"The finished run in {run.root} cannot be copied to {aside}, so it stays as it is"
        raise ActrecError(f"{cause}. Make room there, or give another --out.") from error
    scratch.rename(aside)
    say(f"The finished run in {run.root} was moved to {aside}.")
    run.results_file.unlink()
    for each in root.iterdir():
        if each.name in (_LOCK, run.manifest_file.name, "folds"):
            continue
        if each.is_dir() and not each.is_symlink():
            shutil.rmtree(each)
        else:
            each.unlink()
