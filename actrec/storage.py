"""Where actrec keeps things between runs, and how it writes them."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

Stamp = tuple[str, int, int, int, int]


def cache_folder() -> Path:
    return _folder("ACTREC_CACHE", "features")


def models_folder() -> Path:
    return _folder("ACTREC_MODELS", "models")


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or user_cache_path("actrec") / default).expanduser().absolute()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch name beside `path`, and move it into place once it is written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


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
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def inert(cell: object) -> object:
    """A CSV cell that stays text. A spreadsheet runs one that begins like a formula, even a quoted one."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-+=@]", cell) else cell
