"""Where actrec keeps things between runs, and how it writes them."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path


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
