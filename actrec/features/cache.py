"""The cache's files. Each is named by all that went into it, so an entry is never stale."""

from dataclasses import fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from actrec.records import Skeleton
from actrec.storage import atomic, cache_folder, digest

FORMAT = 1  # raise it when a reader or an extractor gives other numbers for the same input
_UNREADABLE = (OSError, ValueError, EOFError, BadZipFile)  # missing or damaged, so it is made again


def entry(kind: str, key: object, suffix: str) -> Path:
    name = digest(key)
    return cache_folder().joinpath(f"v{FORMAT}", kind, name[:2], name + suffix)


def save_features(path: Path, features: np.ndarray) -> None:
    with atomic(path) as scratch:
        np.save(scratch, features)


def features_shape(path: Path) -> tuple[int, ...] | None:
    try:
        return np.load(path, mmap_mode="r").shape
    except _UNREADABLE:
        return None


def save_skeleton(path: Path, skeleton: Skeleton) -> None:
    values = {field.name: getattr(skeleton, field.name) for field in fields(skeleton)}
    with atomic(path) as scratch:
        np.savez(scratch, **{name: value for name, value in values.items() if value is not None})


def load_skeleton(path: Path) -> Skeleton | None:
    try:
        with path.open("rb") as file:
            values: dict[str, Any] = dict(np.load(file))
    except _UNREADABLE:
        return None
    for name in values.keys() & {"layout", "image_size"}:
        values[name] = tuple(values[name].tolist())
    return Skeleton(**values)
