"""The cache's files. Each is named by all that went into it, so an entry is never stale."""

import io
import math
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np

from actrec.errors import ActrecError
from actrec.records import Skeleton
from actrec.storage.files import NUMPY_HEADERS, atomic, cache_folder, digest, write_bytes

Kind = Literal["features", "poses", "pictures", "skeletons", "facts", "surveys"]
FORMAT = 2  # raise it when a reader or an extractor gives other numbers for the same input
_UNREADABLE = (OSError, ValueError, EOFError, SyntaxError, TokenError, BadZipFile)  # missing or damaged: made again
_HEADER, _CHECK = 128, 4  # bytes; NumPy pads the header of any array of up to five axes to this


class DamagedEntry(ActrecError):
    """An entry whose checksum failed. It has been removed."""


def entry(kind: Kind, key: object, suffix: str) -> Path:
    name = digest(key)
    return cache_folder() / f"v{FORMAT}/{kind}/{name[:2]}/{name}{suffix}"


def save_features(path: Path, features: np.ndarray) -> None:
    """An .npy file, with its checksum after it."""
    np.save(buffer := io.BytesIO(), np.ascontiguousarray(features))
    write_bytes(path, (content := buffer.getvalue()) + _checksum(content))


def load_features(path: Path | str) -> np.ndarray:
    content = memoryview(Path(path).read_bytes())
    if _checksum(content[:-_CHECK]) != content[-_CHECK:]:
        Path(path).unlink(missing_ok=True)
        raise DamagedEntry(f"The cache entry {path} was damaged, and is now removed. Run the same command again.")
    shape, kind = _described(bytes(content[:_HEADER]))
    return np.frombuffer(content[_HEADER:-_CHECK], kind).reshape(shape).copy()


def remove_damaged(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(DamagedEntry, FileNotFoundError):
            load_features(path)


def features_shape(path: Path, frame: tuple[int, ...] = ()) -> tuple[int, ...] | None:
    """None unless the entry is there in full. Only its header is read.

    Given the shape of a float16 frame, a file of whole frames is not even opened: on a cold disk that is most
    of a warm start. Its checksum still guards it.
    """
    try:
        if frame:
            frames, rest = divmod(path.stat().st_size - _HEADER - _CHECK, 2 * math.prod(frame))
            if frames > 0 and not rest:
                return frames, *frame
        with path.open("rb", buffering=0) as file:
            shape, kind = _described(file.read(_HEADER))
            whole = _HEADER + math.prod(shape) * kind.itemsize + _CHECK == file.seek(0, io.SEEK_END)
    except _UNREADABLE:
        return None
    return shape if whole else None


@lru_cache(maxsize=1024)  # parsing a header takes longer than reading the file, and few differ
def _described(header: bytes) -> tuple[tuple[int, ...], np.dtype]:
    np.lib.format.read_magic(file := io.BytesIO(header))
    with NUMPY_HEADERS:
        shape, _, kind = np.lib.format.read_array_header_1_0(file)
    return shape, kind


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECK)


def save_skeleton(path: Path, skeleton: Skeleton) -> None:
    values = {field.name: getattr(skeleton, field.name) for field in fields(skeleton)}
    with atomic(path) as scratch:
        np.savez(scratch, **{name: value for name, value in values.items() if value is not None})


def load_skeleton(path: Path) -> Skeleton | None:
    try:
        with path.open("rb") as file, NUMPY_HEADERS:
            values: dict[str, Any] = dict(np.load(file))
    except _UNREADABLE:
        return None
    for name in values.keys() & {"layout", "image_size"}:
        values[name] = tuple(values[name].tolist())
    values["fps"] = float(values["fps"])
    return Skeleton(**values)
