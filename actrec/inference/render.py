"""Videos with the overlays drawn on, as MP4 files that browsers play."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np

from actrec.features.clip import ClipReader
from actrec.inference.explain import ClipView, Overlay, PlainView, paint, plain_view
from actrec.inference.people import clip_frames
from actrec.inference.recognizer import Recognizer
from actrec.inference.timeline import Timeline
from actrec.inference.timeline.windows import Tick
from actrec.readers.video.stream import TimedFrame
from actrec.skeletons import assemble
from actrec.storage.files import atomic
from actrec.storage.outputs import Output

_TICK = Fraction(1, 90_000)
_BT601 = 6  # the colours that FFmpeg converts to; a browser would guess others for a large picture


class Movie:
    """H.264 in yuv420p, with its index at the front. Each frame keeps its own time."""

    def __init__(self, path: Path) -> None:
        self._container = av.open(f"file:{path.absolute()}", "w", "mp4", options={"movflags": "faststart"})
        self._stream: av.VideoStream | None = None
        self._stamp = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._container:
            if self._stream:
                self._container.mux(self._stream.encode())

    def write(self, rgb: np.ndarray, seconds: float, fps: float) -> None:
        even = np.pad(rgb, [(0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)], "edge")
        if self._stream is None:
            options = {"preset": "veryfast", "crf": "21", "threads": "1", "bf": "0"}
            self._stream = self._container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
            self._stream.height, self._stream.width = even.shape[:2]
            self._stream.pix_fmt = "yuv420p"
            self._stream.codec_context.time_base, self._stream.codec_context.colorspace = _TICK, _BT601
        picture = av.VideoFrame.from_ndarray(even, "rgb24")
        self._stamp = max(round(seconds / _TICK), self._stamp + 1)
        picture.pts, picture.time_base = self._stamp, _TICK
        self._container.mux(self._stream.encode(picture))


def caption(labels: dict[str, float], person: int | None) -> str:
    text = ", ".join(f"{label} {score:.0%}" for label, score in labels.items())
    return text if person is None else f"#{person} {text}"


def render_clip(
    recognizer: Recognizer,
    clip: ClipReader,
    subjects: Sequence[tuple[int | None, ClipReader, dict[str, float]]],
    path: Path,
) -> None:
    """Draw each subject on the clip. A subject is a person's number or None, their own clip, and their labels."""
    plain = plain_view(clip)
    views = [(ClipView(recognizer, own, plain), caption(labels, person), person) for person, own, labels in subjects]
    with atomic(path, Output.at(path)) as scratch, Movie(scratch) as movie:
        for frame in clip_frames(clip):
            overlays = [
                replace(view.overlay(view.at(frame.seconds - view.offset)), label=label, personal=person is not None)
                for view, label, person in views
            ]
            movie.write(paint(_picture(frame, plain), overlays), frame.seconds, frame.fps)


def _picture(frame: TimedFrame, plain: PlainView | None) -> np.ndarray:
    return plain.frame() if plain else np.asarray(frame.rgb)


class TimelineMovie:
    """Holds each frame back until its labels are settled, so that the video agrees with the segments."""

    def __init__(self, timeline: Timeline, movie: Movie, plain: PlainView | None) -> None:
        self.timeline, self.movie, self.plain = timeline, movie, plain
        self._frames: deque[tuple[np.ndarray, float, float]] = deque()
        self._ticks: deque[dict[int | None, Tick]] = deque()  # of the waiting frames, one each
        self._newest: dict[int | None, Tick] = {}

    def add(self, frame: TimedFrame) -> None:
        """Call it once the timeline has taken the frame."""
        if (ticks := self.timeline.ticks) is not self._newest:
            self._newest, start = ticks, min((tick.start for tick in ticks.values()), default=frame.seconds)
            for index, (_, seconds, _) in enumerate(self._frames):
                if seconds >= start:  # nearer to the new tick than to the last
                    self._ticks[index] = ticks
        self._frames.append((_picture(frame, self.plain), frame.seconds, frame.fps))
        self._ticks.append(ticks)
        while len(self._frames) > 1 and all(tick.labels is not None for tick in self._ticks[0].values()):
            self._write()

    def finish(self) -> None:
        while self._frames:
            self._write()

    def _write(self) -> None:
        (rgb, seconds, fps), overlays = self._frames.popleft(), []
        for person, tick in self._ticks.popleft().items():
            if (skeleton := assemble([tick.people])) and self.plain:
                skeleton = self.plain.place(skeleton)
            label = caption(tick.labels or {}, person)
            regions = () if self.plain else tick.regions
            overlays.append(Overlay(skeleton, tick.attention, regions, label, person is not None))
        self.movie.write(paint(rgb, overlays), seconds, fps)
