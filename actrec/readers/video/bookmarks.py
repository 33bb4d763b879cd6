"""Key frames that were passed while decoding in order, so that a later read need not start from the beginning.

This is how parts are found in files whose time stamps do not identify the frames: AVI with B-frames, MPEG, WMV,
bare streams, and recordings that were joined.
"""

import zlib
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import av
from av.container import InputContainer
from av.format import Flags

from actrec.readers.video.pixels import to_rgb

_APART = 10  # frames, at least
_NO_CLOCK: int = Flags.ts_discont.value | Flags.no_timestamps.value  # type: ignore[assignment]


class Place(NamedTuple):
    """Where a packet is. One that starts inside a block of the container takes the position of the one before."""

    position: int  # bytes
    size: int
    dts: int
    run_up: int  # a position a few packets earlier, as the first ones after a seek by bytes are torn

    def matches(self, other: "Place") -> bool:
        """Time stamps may be guessed, and so differ after a seek."""
        return (self.position, self.size) == (other.position, other.size)


class Bookmark(NamedTuple):
    frame: int  # its index
    place: Place
    checksum: int  # of its pixels


class Bookmarks:
    def __init__(self) -> None:
        self._marks: list[Bookmark] = []

    def add(self, index: int, place: Place, frame: av.VideoFrame) -> None:
        if index >= _APART + (self._marks[-1].frame if self._marks else 0):
            insort(self._marks, Bookmark(index, place, checksum(frame)))

    def before(self, index: int) -> Bookmark | None:
        count = bisect_right(self._marks, index, key=lambda mark: mark.frame)
        return self._marks[count - 1] if count else None


def checksum(frame: av.VideoFrame) -> int:
    return zlib.crc32(to_rgb(frame, 128).tobytes())


def placed_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[av.Packet, Place]]:
    positions = deque([0], maxlen=3)
    for packet in container.demux(stream):
        if packet.pos:
            positions.append(packet.pos)
        yield packet, Place(positions[-1], packet.size, packet.dts or 0, positions[0])


def packets_from(container: InputContainer, stream: av.VideoStream, start: Place) -> Iterator[tuple[av.Packet, Place]]:
    """Yield the packets from this key frame on, or none if seeking misses it."""
    if container.format.flags & _NO_CLOCK:
        container.seek(start.run_up, unsupported_byte_offset=True)
    else:
        container.seek(start.dts, stream=stream)
    packets = placed_packets(container, stream)
    for packet, place in packets:
        if place.position > start.position:
            return
        if packet.is_keyframe and place.matches(start):
            yield packet, place
            yield from packets
