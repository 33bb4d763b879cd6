"""Getting a run folder ready, without losing what it held."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from actrec.console import say
from actrec.errors import BadFile
from actrec.runs import Run
from actrec.training.fit import Fit

_LOCK = ".lock"


@contextmanager
def reserved(run: Run) -> Iterator[None]:
    """Keep the folder for this experiment alone. A folder of other files is refused."""
    lock = FileLock(run.root / _LOCK, blocking=False)
    if run.root.is_file() or (any(run.root.glob("[!.]*")) and not run.manifest_file.is_file()):
        raise BadFile(run.root, "it holds other files than a run's", "Give --out a new or empty folder")
    try:
        lock.acquire()
    except Timeout:
        raise BadFile(run.root, "another experiment is running in it", "Give another --out") from None
    try:
        yield
    finally:
        (run.root / _LOCK).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # it goes only if the experiment stopped before writing anything
            run.root.rmdir()


def prepare_output(run: Run, fits: Sequence[Fit]) -> list[Fit]:
    """Move a finished run aside, keep every fit whose inputs are unchanged, and return the others."""
    if run.results_file.exists():
        root = run.root.resolve()
        aside = next(path for n in count(1) if not (path := root.with_name(f"{root.name}.{n}")).exists())
        aside.mkdir()
        for each in sorted(set(root.iterdir()) - {root / _LOCK}, key=lambda path: path.name == run.results_file.name):
            shutil.move(each, aside)
        say(f"The finished run in {run.root} was moved to {aside}.")
        _copy_unchanged(fits, aside, run.root.absolute())
    done = {fit.folder for fit in fits if fit.is_done_in(fit.folder)}
    for folder in run.root.absolute().glob("folds/*/*"):
        if folder.is_dir() and folder not in done:
            shutil.rmtree(folder)
    if done:
        say(f"{len(done)} of {len(fits)} fits are unchanged, and are kept.")
    return [fit for fit in fits if fit.folder not in done]


def _copy_unchanged(fits: Sequence[Fit], earlier: Path, root: Path) -> None:
    for fit in fits:
        if fit.is_done_in(source := earlier / fit.folder.relative_to(root)):
            shutil.copytree(source, scratch := fit.folder.with_name(f"{fit.folder.name}.copying"))
            scratch.rename(fit.folder)
