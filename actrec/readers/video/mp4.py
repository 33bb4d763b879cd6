"""The frame count in an MP4 or MOV header. FFmpeg builds an index of that size before anything can be asked of it."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

Span = tuple[int, int]  # of a box's content, in bytes
_MOST_BOXES = 1000  # that are looked at side by side; a fragmented file has its header before the rest


def claimed_frames(path: Path) -> int:
    """The most of any video track. 0 for another kind of file."""
    counts = [0]
    with path.open("rb") as file:
        for media in _find(file, (0, path.stat().st_size), b"moov", b"trak", b"mdia", b"minf"):
            if any(_find(file, media, b"vmhd")):  # uncompressed sound counts each of its samples
                for start, _ in _find(file, media, b"stbl", b"stsz"):
                    file.seek(start + 8)  # past the flags and the size of a frame
                    counts.append(int.from_bytes(file.read(4)))
    return max(counts)


def _find(file: BinaryIO, span: Span, name: bytes, *inner: bytes) -> Iterator[Span]:
    """A box is its size, its name and its content. Size 1: a long size follows. Size 0: it reaches the end."""
    at, end = span
    for _ in range(_MOST_BOXES):
        if at + 8 > end:
            return
        file.seek(at)
        size, found, long_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        start, size = (at + 16, long_size) if size == 1 else (at + 8, size or end - at)
        at = min(max(at + size, start), end)
        if found == name:
            yield from _find(file, (start, at), *inner) if inner else [(start, at)]
