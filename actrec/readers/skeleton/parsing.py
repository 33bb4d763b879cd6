"""Parsing skeleton files within limits.

A format's reader raises `ValueError` with the cause, and `read_skeleton` adds the file and the remedy.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

MAX_BYTES = 256 * 2**20
MAX_JSON_BYTES = 16 * 2**20  # parsing can take forty times as much
MAX_FRAMES = 200_000
MAX_JOINTS = 1000
MAX_NUMBERS = 30_000_000  # in one array
MAX_LINES, MAX_LINE = 3_000_000, 10_000  # in a text file, and characters in each
MAX_BODIES = 10  # in one frame; a Kinect tracks 6
MAX_TRACKS = 100  # in one clip


def count(text: str | int, what: str, limit: int) -> int:
    """Read a count that a file claims, before anything of that size is made."""
    if not str(text).strip().isdecimal():
        raise ValueError(f"it has {str(text)[:40]!r} where the number of {what} should be")
    if int(text) > limit:
        raise ValueError(f"it claims {int(text):,} {what}, and the limit is {limit:,}")
    return int(text)


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """The parsers of zipfile, NumPy and SciPy raise a dozen kinds of error for a damaged file."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"it is not a whole {kind} ({error})") from error


def table(lines: Sequence[str], columns: Sequence[int], delimiter: str | None = None) -> np.ndarray:
    """Parse some columns of lines of numbers, as (lines, columns)."""
    if not lines:
        return np.zeros((0, len(columns)))
    try:
        return np.loadtxt(lines, usecols=columns, delimiter=delimiter, comments=None, ndmin=2)
    except ValueError as error:
        raise ValueError(f"a line of joints is cut short or is not numbers ({error})") from error


def read_json(path: Path) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_JSON_BYTES >> 20} MiB for JSON")
    return json.loads(path.read_bytes())


def read_lines(path: Path) -> Iterator[str]:
    """Stripped lines. Each costs memory however short it is, so the file's size alone is no bound."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 2), "")):
            if number >= MAX_LINES or len(line) > MAX_LINE + 1:
                raise ValueError(f"{path.name} passes the limit of {MAX_LINES:,} lines of {MAX_LINE:,} characters")
            yield line.strip()


def filled_lines(path: Path) -> Iterator[str]:
    return filter(None, read_lines(path))
