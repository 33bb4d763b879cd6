"""Getting a run folder ready. Files that actrec did not write stay where they are."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, product
from pathlib import Path

from filelock import FileLock, Timeout

from actrec.console import say
from actrec.errors import ActrecError, BadFile
from actrec.experiment.callbacks import drop_if_damaged
from actrec.experiment.config import Experiment
from actrec.experiment.fit import Fit
from actrec.runs import METRICS, Run
from actrec.storage.files import SCRATCH, writing_in
from actrec.storage.outputs import Output
from actrec.storage.run_files import (
    ESTIMATOR_FILES,
    REPORT,
    STAGE_FILES,
    TOP_FILES,
    files_in,
    report_output,
    stage_folders,
    tables_folder,
    unrecorded_run,
)

_LOCK = ".actrec-lock"
# W&B writes these itself. Our runs' ids have 12 digits, and those that W&B makes up have 8.
_WANDB_RUN = re.compile(r"(offline-)?run-\d{8}_\d{6}-[0-9a-f]{12}")
_WANDB = re.compile(rf"{_WANDB_RUN.pattern}/(run-\w+\.wandb.*|(files|logs|tmp)/.+)")
_WANDB_LINKS = ("latest-run", "debug.log", "debug-internal.log")


@contextmanager
def reserved(run: Run, unrecorded: Iterable[Path] | None = None) -> Iterator[Path]:
    """Keep the folder for this experiment alone, and yield its lock. A folder of other files is refused.

    Until the lock is released, `storage.atomic` records all that it writes in the run.

    Args:
        run: The folder.
        unrecorded: The files to adopt if the folder has no record. None: those of an experiment.
    """
    output, lock = Output.of_run(run.root), FileLock(path := run.root / _LOCK, blocking=False)
    adopted = [] if output.record.exists() else list(unrecorded_run(run) if unrecorded is None else unrecorded)
    is_ours = adopted or output.written([run.manifest_file])
    if run.root.is_file() or (any(run.root.glob("[!.]*")) and not is_ours):
        raise BadFile(run.root, "it holds other files than a run's", "Give --out a new or empty folder")
    with writing_in(run.root):
        try:
            lock.acquire()
        except Timeout:
            raise BadFile(run.root, "another experiment is running in it", "Give another --out") from None
    try:
        with writing_in(run.root):
            output.adopt(adopted)
            output.record.touch()
        yield path
    finally:
        path.unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # they go only if the experiment stopped before writing anything
            if not output.record.stat().st_size:
                output.record.unlink()
            run.root.rmdir()


def require_room(run: Run, experiment: Experiment) -> None:
    """Refuse, before any work, a file of the user's that lies where the experiment will write."""
    names = TOP_FILES + (ESTIMATOR_FILES if experiment.data.estimator else ())
    folders = stage_folders(run, [*experiment.branches, *experiment.fusions])
    paths = {run.root / name for name in names} | {folder / name for folder, name in product(folders, STAGE_FILES)}
    Output.of_run(run.root).require_free(paths - set(_damaged(run)))


def prepare_output(run: Run, fits: Sequence[Fit]) -> list[Fit]:
    """Move a finished run aside, keep the work of every fit whose inputs are unchanged, and return those not done."""
    output = Output.of_run(run.root)
    with writing_in(run.root):
        run.root.mkdir(parents=True, exist_ok=True)
        for path in run.root.glob("folds/*/*/.*"):
            if SCRATCH.fullmatch(path.name):  # left by a process that was killed
                path.unlink()
        if (damaged := _damaged(run)) or run.results_file.exists():
            _move_aside(run, damaged)
        pending = [fit for fit in fits if not fit.is_done()]
        for fit in pending:
            drop_if_damaged(fit.checkpoint)
        begun = {fit.folder for fit in pending if fit.checkpoint.exists()}
        done = {fit.folder for fit in fits} - {fit.folder for fit in pending}
        kept = done | begun
        stale = [path for path in run.root.glob("folds/**/*") if kept.isdisjoint(path.absolute().parents)]
        output.remove(output.unchanged(stale))
    if done:
        say(f"{len(done)} of {len(fits)} fits are unchanged, and are kept.")
    if begun:
        say(f"{len(begun)} of {len(fits)} fits go on from their last checkpoint.")
    return pending


def _damaged(run: Run) -> list[Path]:
    """The changed files of models and scores. They are made again, but kept with the earlier run."""
    output = Output.of_run(run.root)
    parts = (path for path in run.root.glob("folds/**/*") if path.name != METRICS and path.suffix != ".ckpt")
    return output.in_the_way(output.written(parts))


def _move_aside(run: Run, damaged: list[Path]) -> None:
    """Nothing leaves the folder until its copy is whole, so an interruption at any point loses nothing."""
    output, report = Output.of_run(run.root), report_output(page := run.root / REPORT)
    output.require_free([run.results_file])
    files = output.unchanged(files_in(run.root)) + _wandb_files(run.root / "wandb")
    pages = report.unchanged([page, *tables_folder(page).rglob("*")])
    seeds = [Run(each) for each in run.root.glob("seeds/*/") if Run(each).results_file.exists()]
    theirs = [path for each in seeds for path in _own_files(each)]
    aside = _copy(run.root, [*files, *theirs, *damaged, *pages, *filter(Path.exists, [output.record, report.record])])
    if run.results_file.exists():
        say(f"The finished run in {run.root} was moved to {aside}.")
        run.results_file.unlink()  # first, as it marks the run as finished
        files.remove(run.results_file)
        for each in seeds:  # their fits stay, to be used again
            own = Output.of_run(each.root)
            own.remove(own.unchanged([each.results_file]))
        report.remove(pages)
        output.remove([path for path in files if path != run.manifest_file and run.root / "folds" not in path.parents])
        for folder in sorted(run.root.glob("wandb/*/**/"), reverse=True):
            if _WANDB_RUN.match(folder.relative_to(run.root / "wandb").as_posix()) and not any(folder.iterdir()):
                folder.rmdir()
    else:
        say(f"{damaged[0]} was changed or damaged, so the run was copied to {aside} as it is.")
    output.remove(damaged)


def _own_files(seed: Run) -> list[Path]:
    """Those of a further seed's run."""
    output = Output.of_run(seed.root)
    return [
        *output.unchanged(files_in(seed.root)),
        *filter(Path.exists, [output.record]),
        *_wandb_files(seed.root / "wandb"),
    ]


def _copy(root: Path, files: list[Path]) -> Path:
    """To the first of RUN.1, RUN.2 and so on that is free."""
    real = root.resolve()
    aside = next(path for n in count(1) if not os.path.lexists(path := real.with_name(f"{real.name}.{n}")))
    shutil.rmtree(scratch := real.with_name(f".{real.name}.actrec-copy"), ignore_errors=True)
    try:
        for path in files:
            (copy := scratch / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy, follow_symlinks=False)
    except OSError as error:
        shutil.rmtree(scratch, ignore_errors=True)
        cause = f"The run in {root} cannot be copied to {aside}, so it stays as it is"
        raise ActrecError(f"{cause}. Make room there, or give another --out.") from error
    return scratch.rename(aside)


def _wandb_files(folder: Path) -> list[Path]:
    found = [path for path in folder.rglob("*") if _WANDB.fullmatch(path.relative_to(folder).as_posix())]
    links = [path for name in _WANDB_LINKS if found and (path := folder / name).is_symlink()]
    return [path for path in found if path.is_symlink() or path.is_file()] + links
