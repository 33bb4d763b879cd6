"""Videos put together from clips, and a server on loopback that streams them. The tests use these too."""

import io
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import av
import numpy as np

from actrec import read_frames

Truth = list[tuple[float, float, str]]  # start, end and label


def write_video(path: Path, frames: Iterable[np.ndarray], fps: int, **options: str) -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, {"preset": "veryfast", "crf": "18", "threads": "1"} | options)
        for index, rgb in enumerate(frames):
            if not index:
                stream.height, stream.width = rgb.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())
    return path


def join(clips: Sequence[Path], fps: int) -> tuple[np.ndarray, Truth]:
    """The clips' frames end to end, and when each plays. A clip's label is its folder's name."""
    parts = [read_frames(clip) for clip in clips]
    edges = (np.cumsum([0, *map(len, parts)]) / fps).tolist()
    return np.concatenate(parts), [(edges[i], edges[i + 1], clip.parent.name) for i, clip in enumerate(clips)]


def side_by_side(left: Path, right: Path) -> np.ndarray:
    """As long as the shorter clip."""
    return np.stack([np.hstack(pair) for pair in zip(read_frames(left), read_frames(right), strict=False)])


def loop(video: Path, path: Path, seconds: float) -> Path:
    """Repeat a video's packets, with no encoding, for at least this long."""
    with av.open(video) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(p), p.pts, p.dts, p.is_keyframe) for p in source.demux(video=0) if p.size]
        length, tick = source.streams.video[0].duration, source.streams.video[0].time_base
        for offset in range(0, round(seconds / tick), length):
            for data, pts, dts, key in packets:
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = stream, tick, key
                packet.pts, packet.dts = pts + offset, dts + offset
                target.mux(packet)
    return path


def transport_chunks(frames: Iterable[np.ndarray], fps: int) -> list[bytes]:
    """MPEG-TS as a camera sends it, in one chunk for each frame."""
    buffer, chunks = io.BytesIO(), []
    options = {"preset": "veryfast", "tune": "zerolatency", "g": str(fps), "threads": "1"}
    with av.open(buffer, "w", "mpegts", options={"flush_packets": "1", "max_delay": "0"}) as container:
        stream = container.add_stream("libx264", fps, options)
        for index, rgb in enumerate(frames):
            if not index:
                stream.height, stream.width = rgb.shape[:2]
            picture = av.VideoFrame.from_ndarray(rgb, "rgb24")
            picture.pts, picture.time_base = index, Fraction(1, fps)
            before = buffer.tell()
            container.mux(stream.encode(picture))
            chunks.append(buffer.getvalue()[before:])
    return chunks


@contextmanager
def serving(
    chunks: Sequence[bytes],
    fps: float | None = None,
    stall: bool = False,
    length: int | None = None,
    orderly: bool = False,
) -> Iterator[tuple[str, list[float]]]:
    """Yield a URL, and a list that receives the time at which each chunk is due to be sent.

    Args:
        chunks: The body.
        fps: Chunks a second. None: all at once.
        stall: Stay silent after the last chunk, and do not hang up.
        length: The bytes that the header promises. None: a live stream, of no known length.
        orderly: Mark the end of a live stream before hanging up.
    """
    sent: list[float] = []
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            if length is not None:
                self.send_header("Content-Length", str(length))
            if orderly:
                self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            started = time.monotonic()
            with suppress(ConnectionError):
                for index, chunk in enumerate([*chunks, b""] if orderly else chunks):
                    sent.append(started + (index / fps if fps else 0))
                    done.wait(sent[-1] - time.monotonic())
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if orderly else chunk)
            if stall:
                done.wait()

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/live", sent
        finally:
            done.set()
            server.shutdown()
