"""Decoding a video file: in order, which is always right, or from key frames, where that is safe."""

from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from actrec.errors import BadFile
from actrec.readers.video.bookmarks import Bookmark, Place, checksum, packets_from, placed_packets
from actrec.readers.video.packets import COPY_AGAIN, decode_leading, open_video, scan
from actrec.readers.video.pixels import shrink

_SPARSE = 100  # frames in the file for each one that is read


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._scan = scan(path)
        self.size, self.edges, self.end = self._scan.canvas.size, self._scan.edges, self._scan.end

    def pictures(self, indices: np.ndarray, max_side: int | None) -> Iterator[np.ndarray]:
        """Yield the frames at `indices`, which rise strictly."""
        if self._suits_decord(indices, max_side) and (frames := self._by_decord(indices)) is not None:
            yield from frames
            return
        done = 0
        for frame in self._by_seeking(indices):
            yield self._scan.canvas.draw(frame, max_side)
            done += 1
        for frame in self._by_walking(indices[done:]):
            yield self._scan.canvas.draw(frame, max_side)

    def count(self) -> int:
        """Decode everything, and give the number of frames that a player shows."""
        return max(index for index, _ in self._in_order()) + 1

    def _suits_decord(self, indices: np.ndarray, max_side: int | None) -> bool:
        """A few frames from all over a long, plain file. decord indexes the whole file, and scales differently."""
        total = len(self.edges) - 1
        sparse = 1 < len(indices) <= total / _SPARSE and np.ptp(indices) > total / 2
        return bool(self._scan.plain and sparse and shrink(self.size, max_side) == self.size)

    def _by_decord(self, indices: np.ndarray) -> np.ndarray | None:
        """None leaves a failure for PyAV to explain. The reader is dropped at once, as an idle one decodes on."""
        import decord

        try:
            reader = decord.VideoReader(str(self.path.absolute()), num_threads=1)
            return reader.get_batch(indices.tolist()).asnumpy() if len(reader) == len(self.edges) - 1 else None
        except (decord.DECORDError, RuntimeError):
            return None

    def _in_order(self, mark: Bookmark | None = None) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield every frame with its index. A packet that only holds the picture still leaves a gap.

        From a bookmark, nothing is yielded unless its frame is found again, with the same pixels.
        """
        stamps, index = self._scan.stamps, -1
        with open_video(self.path) as (container, stream):
            for frame, place in _decode_in_order(container, stream, mark and mark.place, stamps is not None):
                if mark and index < 0:
                    if place is None:  # it is shown before the key frame
                        continue
                    if not place.matches(mark.place) or checksum(frame) != mark.checksum:
                        return
                    index = mark.frame - 1
                index += 1
                if stamps is not None and frame.pts is not None:
                    index = int(stamps.searchsorted(frame.pts))
                if frame.is_corrupt:
                    raise BadFile(self.path, f"its picture data is damaged at frame {index}", COPY_AGAIN)
                if place:
                    self._scan.bookmarks.add(index, place, frame)
                self._scan.canvas.note(frame, stream)
                yield index, frame
        promised = len(self.edges) - 1
        # A few packets may hold no picture: every HMDB-51 clip has one.
        if index < 0 or index + 1 < 0.9 * promised - 2:
            raise BadFile(self.path, f"only {index + 1} of its {promised} frames can be decoded", COPY_AGAIN)

    def _by_walking(self, indices: np.ndarray) -> Iterator[av.VideoFrame]:
        if not len(indices):
            return
        frames = self._in_order(self._scan.bookmarks.before(indices[0]))
        try:
            at, shown = next(frames)
        except (StopIteration, BadFile):  # a fault of the file shows again, and one of seeking does not
            frames = self._in_order()
            at, shown = next(frames)
        coming = None
        for index in indices:
            while at < index and (coming := coming or next(frames, None)) and coming[0] <= index:
                (at, shown), coming = coming, None
            yield shown

    def _by_seeking(self, indices: np.ndarray) -> Iterator[av.VideoFrame]:
        """Yield frames, each proved by its time stamp. Stop at the first doubt, for walking to settle."""
        stamps, keys = self._scan.stamps, self._scan.keys
        if stamps is None:
            return
        owners = keys["pts"].searchsorted(stamps[indices], side="right") - 1
        with open_video(self.path) as (container, stream):
            for owner, group in groupby(zip(owners, stamps[indices].tolist(), strict=True), lambda pair: pair[0]):
                if owner < 0:
                    return
                wanted = {stamp for _, stamp in group}
                key = keys[owner]
                try:
                    if owner > 0:  # the earlier stamp, as containers differ in which one they index
                        container.seek(int(key["dts"]), stream=stream)
                    for frame in _decode_from(container.demux(stream), stream, int(key["pts"]), wanted):
                        if frame.is_corrupt or frame.pts is None or frame.pts > min(wanted):
                            return
                        if frame.pts in wanted:
                            self._scan.canvas.note(frame, stream)
                            yield frame
                            wanted.remove(frame.pts)
                        if not wanted:
                            break
                except av.FFmpegError:
                    return
                if wanted:
                    return


def _decode_in_order(
    container: InputContainer, stream: av.VideoStream, start: Place | None, stamped: bool
) -> Iterator[tuple[av.VideoFrame, Place | None]]:
    """Yield the frames, and with each key frame the place of its packet."""
    packets = placed_packets(container, stream)
    if start:
        any(decode_leading(packet) for packet, _ in packets)  # the first frame tells the decoder the encoder's quirks
        packets = packets_from(container, stream, start)
    keys: dict[int | None, Place] = {}
    begun = False
    for number, (packet, place) in enumerate(packets):
        if not stamped:
            packet.pts = number  # a frame comes out later, with its packet's stamp
        if packet.is_keyframe:
            keys[packet.pts] = place
        frames: list = packet.decode() if begun else decode_leading(packet)
        begun = begun or bool(frames)
        yield from ((frame, keys.pop(frame.pts, None) if frame.key_frame else None) for frame in frames)


def _decode_from(
    packets: Iterator[av.Packet], stream: av.VideoStream, start: int, wanted: set[int]
) -> Iterator[av.VideoFrame]:
    """Decode from a key frame on, leaving out unwanted frames that no other frame refers to."""
    codec = stream.codec_context
    skippable = codec.name in {"h264", "mpeg2video", "mpeg4"}
    first = next((packet for packet in packets if packet.pts == start or (packet.dts or start) > start), None)
    if first is None or first.pts != start:  # the seek went too far
        return
    for packet in chain([first], packets):
        if skippable:
            codec.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
        yield from (frame for frame in codec.decode(packet) if frame.pts is None or frame.pts >= start)
