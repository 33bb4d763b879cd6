"""Digests of the code behind a result, so that it is made again when that code is edited."""

import marshal
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

import actrec
from actrec.storage.files import digest, file_digest

_HOME = Path(actrec.__file__).parent
_AFTER_TRAINING = ("commands", "export", "inference", "reporting")


def own_code(kind: type) -> list[str]:
    """The file of a user's own extractor or estimator. The cache's format stands for the code of actrec's."""
    if file := _file(kind.__module__):
        return [] if file.is_relative_to(_HOME) else [file_digest(file)]
    members = (getattr(each, "fget", each) for each in vars(kind).values())  # in a notebook, its methods stand in
    return [digest([marshal.dumps(each.__code__, 2).hex() for each in members if hasattr(each, "__code__")])]


@cache
def training_code(module: str) -> str:
    """The part of actrec that a fit runs and, for a user's own module, its package or the loaded modules beside it."""
    files = {file for file in _HOME.rglob("*.py") if file.relative_to(_HOME).parts[0] not in _AFTER_TRAINING}
    top = _file(module.partition(".")[0]) or _file(module)
    if top and top.parent != _HOME:
        beside = {file for file in map(_file, list(sys.modules)) if file and file.parent == top.parent}
        files |= set(top.parent.rglob("*.py")) if top.stem == "__init__" else beside
    return digest(version("torch"), sorted(map(file_digest, files)))


def _file(module: str) -> Path | None:
    name = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return Path(name) if isinstance(name, str) and Path(name).is_file() else None
