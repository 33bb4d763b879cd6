"""Where actrec keeps things between runs, and how it writes them."""

import errno
import hashlib
import json
import os
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from actrec.errors import ActrecError
from actrec.storage.outputs import Output

_FULL = "Free some space, or choose another disk, and run the same command again"
_LOCKED = "Choose a folder that you may write to"
_REMEDIES = dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], _FULL) | {errno.EROFS: _LOCKED}

# NumPy parses an array's header with `ast`, which Python 3.11 can fail to do in two threads at once.
NUMPY_HEADERS = threading.Lock()

SCRATCH = re.compile(r"\.[0-9a-f]{32}(\.\w+)?")  # the name of a file that is still being written

Stamp = tuple[str, int, int, int, int]


def cache_folder() -> Path:
    return _folder("ACTREC_CACHE", "features")


def models_folder() -> Path:
    return _folder("ACTREC_MODELS", "models")


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or user_cache_path("actrec") / default).expanduser().absolute()


@contextmanager
def atomic(path: Path, output: Output | None = None) -> Iterator[Path]:
    """Yield a scratch name beside `path`, and move it into place once it is written whole.

    A file of `output`, or of a run, is recorded there and replaces nothing of the user's.
    The others lie in actrec's own stores, such as the cache.
    """
    with scratch_for(path) as scratch:
        yield scratch
        if output := output or Output.run_holding(path):
            output.place({path: scratch})
        else:
            scratch.replace(path)


@contextmanager
def scratch_for(path: Path) -> Iterator[Path]:
    """An empty hidden file beside `path`, which is deleted unless it has been moved."""
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    with writing_in(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            scratch.touch()
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    with scratch_for(path):
        pass


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Name the folder and the remedy if a write is refused. It is no BadFile, as no clip is at fault."""
    try:
        yield
    except OSError as error:
        if remedy := _LOCKED if isinstance(error, PermissionError) else _REMEDIES.get(error.errno or 0):
            moves = " ($ACTREC_CACHE moves the cache)" * folder.is_relative_to(cache_folder())
            raise ActrecError(f"Cannot write in {folder}: {str(error.strerror).lower()}. {remedy}{moves}.") from error
        raise


def write_bytes(path: Path, content: bytes) -> None:
    """NumPy, torch and safetensors hide why a write failed, so they write to memory and this to the disk."""
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def digest(*parts: object) -> str:
    """A name for values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def stamp(path: Path) -> Stamp:
    """What changes when a file does or another takes its name, read without opening it."""
    status = path.stat()
    return str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def file_digest(path: Path) -> str:
    return _content_digest(stamp(path))


@lru_cache(maxsize=256)  # the segments of one long video share its digest
def _content_digest(stamped: Stamp) -> str:
    with Path(stamped[0]).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(value, indent=1) + "\n").encode())


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def inert(cell: object) -> object:
    """A CSV cell that stays text. A spreadsheet runs one that begins like a formula, even a quoted one."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-+=@]", cell) else cell
