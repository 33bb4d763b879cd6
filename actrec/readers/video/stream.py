"""Frames in order, from a file of any length, a stream's URL or a camera. Nothing is kept of earlier frames."""

import errno
import re
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer

from actrec.errors import ActrecError, BadFile
from actrec.readers.video import IMAGE_SUFFIXES
from actrec.readers.video.frame_folder import FOLDER_FPS, FrameFolder
from actrec.readers.video.packets import (
    COPY_AGAIN,
    PYAV_18,
    frame_rate,
    open_container,
    open_video,
    picture_start,
    promised_end,
)
from actrec.readers.video.pixels import DECODER_LIMIT, Canvas, check_resolution, resize, shrink
from actrec.readers.video.tls import HlsFetcher, trusted_file

TIMEOUT = 10.0  # seconds of silence after which a stream counts as stalled

_SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "srt", "tcp", "udp")
_STREAM_OPTIONS = {
    "protocol_whitelist": ",".join((*_SCHEMES, "tls", "rtp", "crypto", "httpproxy")),  # a playlist must not name files
    "analyzeduration": "500000",  # microseconds
    "rtsp_flags": "prefer_tcp",
    "tls_verify": "1",  # the default only from PyAV 19 on
}
_BROKEN = (av.FFmpegError, OSError)  # the second is from `HlsFetcher`
_CATCH_UP = 1.05  # a stream's backlog is played this much faster than it was filmed
_JUMP = 1.0  # seconds by which time stamps must leap to count as a new clock


@dataclass(frozen=True, eq=False)
class TimedFrame:
    seconds: float  # on a player's clock; for a live source, since its first frame
    fps: float
    convert: Callable[[], np.ndarray] | None  # None for a row of a skeleton file
    live: bool = False  # the source does not wait
    damaged: bool = False
    arrived: float = field(default_factory=time.monotonic)

    @cached_property
    def rgb(self) -> np.ndarray | None:
        """(H, W, 3) uint8. Most frames are never looked at, so they are never converted."""
        return self.convert() if self.convert else None


@dataclass(frozen=True)
class VideoSource:
    """A file, a camera or a URL. `name` is safe to print."""

    name: str
    path: Path | None = None
    camera: int | str | None = None
    url: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str) -> "VideoSource":
        """Whatever exists on disk is a file, however its name looks."""
        path = Path(text).expanduser()
        try:
            device, exists = path.is_char_device(), path.exists()
        except OSError:  # a URL can be too long for a file's name
            device = exists = False
        if device or (not exists and re.fullmatch(r"[0-9]{1,3}", text)):
            return cls(f"camera {text}", camera=str(path) if device else int(text))
        if exists or not (url := re.match(r"\s*([a-zA-Z][\w+.-]*)://(?:.*@)?([\w.:\[\]-]*)", text, re.DOTALL)):
            return cls(text, path=path)
        scheme = url[1].lower()
        name = f"{scheme}://{url[2]}"  # passwords also hide in paths and queries
        if scheme not in _SCHEMES:
            raise ActrecError(
                f"{name} is not a kind of stream that can be read. Give a file, or {', '.join(_SCHEMES)}."
            )
        return cls(name, url=scheme + text.strip()[len(scheme) :])

    def frames(self, max_side: int, timeout: float = TIMEOUT) -> Iterator[TimedFrame]:
        if self.url:
            return _stream(self.url, self.name, max_side, timeout)
        if self.camera is not None:
            return _camera(self.camera, self.name, max_side)
        assert self.path is not None
        return _folder(self.path, max_side) if self.path.is_dir() else _file(self.path, max_side)


def _folder(path: Path, max_side: int) -> Iterator[TimedFrame]:
    folder = FrameFolder(path)

    def picture(index: int) -> np.ndarray:
        return next(folder.pictures(np.array([index]), max_side))

    for index, seconds in enumerate(folder.edges[:-1].tolist()):
        yield TimedFrame(seconds, FOLDER_FPS, partial(picture, index))


def _file(path: Path, max_side: int) -> Iterator[TimedFrame]:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise BadFile(path, "it is a single picture", "Give a video, or the folder that holds the frames")
    with open_video(path) as (container, stream):
        decoder = _Decoder(container, stream, str(path), max_side, live=False)
        for frames in decoder:
            yield from frames
        if decoder.cut_short():
            raise BadFile(path, f"it is cut short after {decoder.seconds:.1f} s", COPY_AGAIN)
        if not decoder.count:
            raise BadFile(path, "none of its frames can be decoded", COPY_AGAIN)


def _connect(url: str, name: str, timeout: float) -> InputContainer:
    """FFmpeg's errors hold the whole URL, so none is passed on."""
    options, fetcher = _STREAM_OPTIONS | {"ca_file": trusted_file()}, None
    secure = name.partition(":")[0].endswith("s")
    if secure and not Path(trusted_file()).is_file():
        raise BadFile(trusted_file(), "there is no such file", "Set SSL_CERT_FILE to a PEM file, or unset it")
    try:
        if re.match(r"https:[^?#]*\.m3u8?\b", url, re.IGNORECASE) and not PYAV_18:  # 18 does not check segments
            options, fetcher = options | {"http_persistent": "0", "http_multiple": "0"}, HlsFetcher(timeout)
        return open_container(url, options, timeout, fetcher)
    except _BROKEN as error:
        cause, remedy = getattr(error, "strerror", None) or getattr(error, "reason", error), ""
        if isinstance(error, av.ExitError):
            cause = f"it sent no video for {timeout:g} s"
        elif isinstance(cause, ssl.SSLError) or (secure and getattr(error, "errno", None) == errno.EIO):
            cause = "the secure connection failed, as it does when the certificate is not trusted"
            remedy = " If it signs its own certificate, set SSL_CERT_FILE to a PEM file of that."
        raise ActrecError(f"{name} cannot be opened: {cause}. Check the address and the server.{remedy}") from None


def _stream(url: str, name: str, max_side: int, timeout: float) -> Iterator[TimedFrame]:
    started = time.monotonic()
    with _connect(url, name, timeout) as container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise ActrecError(f"{name} sends no video that can be decoded. Check the address.")
        stream = container.streams.video[0]
        check_resolution(name, (stream.codec_context.width, stream.codec_context.height))
        stream.codec_context.options = dict(DECODER_LIMIT)
        live = container.duration is None and (not container.size or container.format.name == "hls")
        decoder = _Decoder(container, stream, name, max_side, live)
        heard, broke = time.monotonic(), False
        try:
            for frames in decoder:
                for frame in frames:
                    if live:
                        started = _wait_for(frame, started, in_bursts=container.format.name == "hls")
                    yield frame
                    heard, broke = time.monotonic(), frame.damaged  # a last frame that is not whole was cut off
                if time.monotonic() - heard >= timeout:  # the sound may go on without the picture
                    break
        except _BROKEN:
            broke = True
        where = f"after {decoder.seconds:.1f} s of video"
        if decoder.longest_wait >= timeout or time.monotonic() - heard >= timeout:
            raise ActrecError(f"{name} stalled {where}: nothing came for {timeout:g} s. Check it, or raise --timeout.")
        if broke or not decoder.count or (not live and decoder.cut_short()):
            raise ActrecError(f"{name} dropped the connection {where}. Check the server and the network.")


def _wait_for(frame: TimedFrame, started: float, in_bursts: bool) -> float:
    """Hold a frame until a player would show it, as a burst would otherwise be dropped. Give the clock's new start."""
    early = started + frame.seconds / _CATCH_UP - time.monotonic()
    if early > _JUMP or (early < 0 and in_bursts):
        return started - early
    time.sleep(max(early, 0))
    return started


class _Decoder:
    """Yields the frames of each packet, of any stream. A damaged packet is skipped and the next frame says so."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, name: str, max_side: int, live: bool) -> None:
        self.container, self.stream, self.name, self.max_side, self.live = container, stream, name, max_side, live
        self.fps = frame_rate(stream)
        self.count, self.seconds, self.longest_wait = 0, 0.0, 0.0
        self._packets, self._end, self._broken_off, self._skipped = 0, 0.0, False, False
        self._origin: float | None = None

    def __iter__(self) -> Iterator[list[TimedFrame]]:
        asked = time.monotonic()
        for packet in self.container.demux():
            self.longest_wait = max(self.longest_wait, time.monotonic() - asked)
            if packet.size:
                self._broken_off = packet.is_corrupt
                if packet.pts is not None:
                    self._end = max(self._end, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            yield self._decode(packet) if packet.stream is self.stream else []
            asked = time.monotonic()

    def cut_short(self) -> bool:
        return self._broken_off or self._end < promised_end(self.container, self.stream, self._packets)

    def _decode(self, packet: av.Packet) -> list[TimedFrame]:
        self._packets += bool(packet.size)
        try:
            pictures: list = packet.decode()
        except av.InvalidDataError:
            self._skipped = self.count > 0  # a stream is usually joined between two key frames
            return []
        return [self._frame(picture) for picture in pictures]

    def _frame(self, picture: av.VideoFrame) -> TimedFrame:
        if not self.count:
            self._canvas = Canvas(picture, self.stream.sample_aspect_ratio)
            check_resolution(self.name, self._canvas.size)
            self.seconds = 0.0 if self.live else picture_start(self.container, picture)
        self._canvas.note(picture, self.stream)
        self.seconds = self._time(picture)
        damaged, self._skipped, self.count = self._skipped or picture.is_corrupt, False, self.count + 1
        return TimedFrame(
            self.seconds, self.fps, partial(self._canvas.draw, picture, self.max_side), self.live, damaged
        )

    def _time(self, picture: av.VideoFrame) -> float:
        """Times always rise, though joined recordings start their clock again and bare streams have none."""
        expected = self.seconds + 1 / self.fps if self.count else self.seconds
        if self.live and "jpeg" in self.container.format.name:  # FFmpeg stamps these at 25 fps, whatever their rate
            self._origin = self._origin or time.monotonic()
            return time.monotonic() - self._origin
        unordered = self.container.format.name == "avi" and self.stream.codec_context.has_b_frames
        if picture.time is None or unordered:
            return expected
        if self._origin is None or picture.time - self._origin <= self.seconds:
            self._origin = picture.time - expected
        return picture.time - self._origin


def _camera(device: int | str, name: str, max_side: int) -> Iterator[TimedFrame]:
    capture = cv2.VideoCapture(device)
    try:
        if not capture.isOpened():
            raise ActrecError(f"{name} cannot be opened. Check that it is plugged in, allowed and not in use.")
        fps, started = max(capture.get(cv2.CAP_PROP_FPS), 0) or 30.0, 0.0
        for index in count():
            works, bgr = capture.read()
            if not works:
                raise ActrecError(f"{name} stopped after {index} frames. Check its cable.")
            started = started or time.monotonic()
            yield TimedFrame(time.monotonic() - started, fps, partial(_from_bgr, bgr, max_side), live=True)
    finally:
        capture.release()


def _from_bgr(bgr: np.ndarray, max_side: int) -> np.ndarray:
    return cv2.cvtColor(resize(bgr, shrink((bgr.shape[1], bgr.shape[0]), max_side)), cv2.COLOR_BGR2RGB)
