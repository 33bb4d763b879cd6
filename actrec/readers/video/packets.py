"""What a video file's packets tell, with only its first frame decoded."""

import errno
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from actrec.errors import BadFile
from actrec.readers.shared import read_once
from actrec.readers.video.bookmarks import Bookmarks
from actrec.readers.video.hdr import HLG, PQ
from actrec.readers.video.mp4 import claimed_frames
from actrec.readers.video.pixels import DECODER_LIMIT, Canvas, Size, check_resolution, orientation
from actrec.storage.files import Stamp, stamp

COPY_AGAIN = "Copy or download it again, or re-encode it with ffmpeg"
MAX_FRAMES, MAX_HOURS = 6_000_000, 24
PYAV_18 = av.__version__.startswith("18.")

# FFmpeg also knows playlists and name patterns, which would make it open other files or the network.
_FORMATS = (
    "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,mxf,dv,gif,ivf,yuv4mpegpipe,h264,hevc,m4v,mpegvideo,mjpeg,jpeg_pipe"
)
_STAMPED_FORMATS = {"mov", "matroska", "mpegts", "flv"}  # these store when each frame is shown
_MISSING = np.iinfo(np.int64).min
_PACKET = np.dtype([("pts", "i8"), ("dts", "i8"), ("length", "i8"), ("key", "?"), ("hidden", "?")])
_PACKED = struct.Struct("=qqq??")


@dataclass(frozen=True)
class Scan:
    canvas: Canvas
    edges: np.ndarray  # (frames + 1,) seconds on a player's clock at which each frame starts, and the last one ends
    end: float  # on the same clock, of the picture or the sound, whichever is later
    stamps: np.ndarray | None  # (frames,) time stamps; None where they do not identify the frames
    keys: np.ndarray  # (key frames,) packets, with fields "pts" and "dts"
    plain: bool  # decord returns the right frames, with the same pixels
    bookmarks: Bookmarks = field(default_factory=Bookmarks)  # filled as the file is decoded


def open_container(
    url: str, options: dict[str, str], timeout: float | None = None, io_open: Callable | None = None
) -> InputContainer:
    # PyAV 18 fails on tags that are not UTF-8 unless it is told not to. 19 reads them, and has no such argument.
    tags: dict = {"metadata_errors": "replace"} if PYAV_18 else {}
    return av.open(url, options=DECODER_LIMIT, container_options=options, timeout=timeout, io_open=io_open, **tags)


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open a local file's main video stream. FFmpeg's errors, here or in the block, become BadFile."""
    try:
        _check_length(path, claimed_frames(path) if path.is_file() else 0)
        container = open_container(f"file:{path.absolute()}", {"format_whitelist": _FORMATS})
    except OSError as error:
        raise BadFile(path, f"it cannot be read ({error.strerror})", "Check the file and its permissions") from None
    except av.FFmpegError:
        raise BadFile(path, "it is not a video, or it is cut short and has no index", COPY_AGAIN) from None
    with container:
        streams = [s for s in container.streams.video if not s.disposition & s.disposition.attached_pic]
        if not streams:
            raise BadFile(path, "it has no video stream", "Give a file with pictures in it")
        stream = streams[0]
        if stream.codec_context is None:
            raise BadFile(path, "there is no decoder for its video", "Re-encode it as H.264")
        check_resolution(path, (stream.codec_context.width, stream.codec_context.height))
        stream.codec_context.thread_count = 1
        stream.codec_context.options = dict(DECODER_LIMIT)
        try:
            yield container, stream
        except av.FFmpegError as error:
            why = ", or passes the limit of 8K" if error.errno == errno.EINVAL else f" ({error.strerror})"
            raise BadFile(path, f"its picture data is damaged{why}", COPY_AGAIN) from None


def _check_length(path: Path, frames: int, seconds: float = 0) -> None:
    if frames > MAX_FRAMES:
        raise BadFile(path, f"it claims {frames:,} frames, and the limit is {MAX_FRAMES:,}", "Cut it into parts")
    if seconds > 3600 * MAX_HOURS:
        cause = f"it claims to last {seconds / 3600:,.1f} hours, and the limit is {MAX_HOURS}"
        raise BadFile(path, cause, "Cut it into parts, or re-encode it with ffmpeg if its times are wrong")


def scan(path: Path) -> Scan:
    if not path.stat().st_size:
        raise BadFile(path, "the file is empty", "Copy or download it again")
    return _scan(path, stamp(path))


@read_once  # a long file is opened once for each of its parts
def _scan(path: Path, _version: Stamp) -> Scan:
    with open_video(path) as (container, stream):
        _check_length(path, 0, promised_end(container, stream, 0) - _origin(container))
        packets, first, end = _read_packets(path, container, stream)
        kind = container.format.name.split(",")[0]
        reordered = stream.codec_context.has_b_frames
        pts, dts = packets["pts"], packets["dts"]
        # Joined recordings start their clock again, and bare streams have none.
        timed = _MISSING not in pts and bool((np.diff(dts[dts != _MISSING]) >= 0).all())
        stamped = (
            timed
            and (kind in _STAMPED_FORMATS or (kind == "avi" and not reordered))
            and len(np.unique(pts)) == len(pts)
            and first.pts in pts
        )
        # A file that starts between key frames begins with packets that never become frames.
        begun = pts >= first.pts if stamped else np.arange(len(pts)) >= packets["key"].argmax()
        shown = np.sort(packets[begun & ~packets["hidden"]], order="pts")
        canvas = Canvas(first, stream.sample_aspect_ratio)
        check_resolution(path, canvas.size)
        plain = (
            stamped
            and kind in {"mov", "matroska", "avi"}
            and container.duration is not None
            and not reordered
            and len(shown) == len(packets)
            and len(container.streams.video) == 1
            and _plain_pixels(first, canvas.size)
        )
        keys = np.sort(packets[packets["key"]], order="pts")
        keys["dts"] = np.where(keys["dts"] == _MISSING, keys["pts"], keys["dts"])
        edges = _edges(shown, stream, timed) + picture_start(container, first)
        _check_length(path, len(shown), edges[-1])
        end = max(edges[-1], end - _origin(container))
        return Scan(canvas, edges, end, shown["pts"].copy() if stamped else None, keys, plain)


def _read_packets(
    path: Path, container: InputContainer, stream: av.VideoStream
) -> tuple[np.ndarray, av.VideoFrame, float]:
    """Give the stream's packets in file order, its first frame, and the second at which the last stream ends."""
    rows, count = bytearray(), 0
    frames: list = []
    end, broken_off = 0.0, False
    for packet in container.demux():
        if packet.size:
            broken_off = packet.is_corrupt
            if packet.pts is not None:
                end = max(end, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream is not stream:
            continue
        if packet.size:
            stamps = (_MISSING if each is None else each for each in (packet.pts, packet.dts))
            rows += _PACKED.pack(*stamps, packet.duration or 0, packet.is_keyframe, packet.is_discard)
            _check_length(path, count := count + 1)
        frames = frames or decode_leading(packet)
    if broken_off or end < promised_end(container, stream, count):
        raise BadFile(path, f"it is cut short after {count} frames", COPY_AGAIN)
    if not frames:
        raise BadFile(path, "none of its frames can be decoded", COPY_AGAIN)
    return np.frombuffer(rows, _PACKET), frames[0], end


def decode_leading(packet: av.Packet) -> list:
    """Decode a packet before the first frame. It may refer to data from before the recording began."""
    try:
        return packet.decode()
    except av.InvalidDataError:
        if packet.is_keyframe:
            raise
        return []


def promised_end(container: InputContainer, stream: av.VideoStream, packets: int) -> float:
    """Give the second that the header says the packets reach, less some slack."""
    kind, tick = container.format.name, float(stream.time_base or 0)
    if kind == "avi" and stream.frames < 2**30:  # a piped AVI has a huge placeholder
        # The count includes empty packets, which repeat a frame and may end the file.
        return stream.frames * tick - 0.5
    if kind.startswith("mov") and packets < stream.frames:  # an edit list also leaves packets out
        return ((stream.start_time or 0) + (stream.duration or 0)) * tick - 0.2
    if kind.startswith("matroska") or kind == "flv":
        return (container.duration or 0) / av.time_base - max(0.2, 2 / frame_rate(stream))
    return 0.0


def picture_start(container: InputContainer, first: av.VideoFrame) -> float:
    """Give the time of the first frame on a player's clock, which starts with the earliest stream."""
    if first.time is None or container.start_time is None or container.format.name == "avi":  # its streams start as one
        return 0.0
    return max(round(first.time - _origin(container), 5), 0.0)  # the origin is rounded to a microsecond


def _origin(container: InputContainer) -> float:
    return (container.start_time or 0) / av.time_base


def frame_rate(stream: av.VideoStream) -> float:
    return float(stream.guessed_rate or stream.average_rate or 25)


def _edges(shown: np.ndarray, stream: av.VideoStream, timed: bool) -> np.ndarray:
    pts = shown["pts"]
    if not timed or pts[-1] == pts[0]:
        return np.arange(len(shown) + 1) / frame_rate(stream)
    last = shown["length"][-1] or np.median(np.diff(pts))
    return np.append(pts - pts[0], pts[-1] - pts[0] + last) * float(stream.time_base or 0)


def _plain_pixels(frame: av.VideoFrame, size: Size) -> bool:
    """Is it upright, with square pixels, even sides, and limited-range BT.601 colour?"""
    return (
        size == (frame.width, frame.height)
        and frame.width % 2 == frame.height % 2 == 0
        and orientation(frame) == (False, 1, 1)
        and frame.format.name == "yuv420p"
        and frame.colorspace in (2, 5, 6)  # unspecified, and the two names of BT.601
        and frame.color_range != 2
        and frame.color_trc not in (PQ, HLG)
    )
