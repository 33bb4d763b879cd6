import json
import signal
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict

import torch
from joblib import cpu_count
from rich.live import Live

from actrec.console import messages, say
from actrec.errors import ActrecError, BadFile
from actrec.features.threads import library_threads
from actrec.inference.recognizer import Recognizer
from actrec.inference.render import Movie, TimelineMovie, caption
from actrec.inference.segment_files import clock, write_csv, write_vtt
from actrec.inference.segments import Segment
from actrec.inference.timeline import Timeline
from actrec.inference.watch import Watch
from actrec.readers.stream import Frame, Source

_ROW = "{:<12}  {:<12}  {:>6}  {:>5}  {}"


def main(args: Namespace) -> int:
    source = Source.parse(args.source)
    _check(args, source)
    recognizer = Recognizer.load(args.run, args.fold, args.estimate_joints)
    watch = Watch(recognizer, source, args.timeout)
    timeline = Timeline(
        recognizer,
        people=args.people if args.per_person else None,
        window=args.window,
        threshold=args.threshold,
        recorded=watch.recorded,
        explain=bool(args.render),
    )
    with ExitStack() as stack:
        signals = stack.enter_context(_stopping(watch.stop))
        # Decoding and pose need a core of their own. Torch's spinning threads would take it.
        stack.enter_context(library_threads(max(min(torch.get_num_threads(), cpu_count() - 2), 1)))
        movie = args.render and TimelineMovie(timeline, stack.enter_context(Movie(args.render)), watch.plain)
        output = stack.enter_context(closing(_Output(args)))
        say(f"Reading {source.name}: window {timeline.window:.1f} s, threshold {timeline.threshold:.2f}.")
        try:
            for moment in stack.enter_context(closing(watch.moments(timeline))):
                output.add(timeline.take(moment))
                output.note(moment.frame, timeline)
                if movie:
                    movie.add(moment.frame)
        except ActrecError:  # what was found before the source failed still counts
            _finish(timeline, output, movie)
            raise
        _finish(timeline, output, movie)
    ending = "closed the stream" if output.last and output.last.live else "ended"
    say(f"{'Interrupted' if signals else f'{source.name} {ending}'} after {output.summary()}")
    return 128 + signals[0] if signals else 0


def _finish(timeline: Timeline, output: "_Output", movie: TimelineMovie | None) -> None:
    output.add(timeline.finish())
    if movie:
        movie.finish()


def _check(args: Namespace, source: Source) -> None:
    if not 0 < args.timeout <= 3600:
        raise ActrecError(f"--timeout is {args.timeout}. Give seconds, above 0 and up to 3600.")
    taken = [source.path.resolve()] if source.path else []
    for path in filter(None, (args.csv, args.vtt, args.render)):
        if path.resolve() in taken or path.is_dir():
            raise BadFile(path, "it is a folder, the source or another output", "Give each output a file of its own")
        taken.append(path.resolve())


class _Output:
    """Prints each segment as it closes. The files are written in order of time, at the end."""

    def __init__(self, args: Namespace) -> None:
        self.args = args
        self.segments: list[Segment] = []
        self.frames = self.damaged = 0
        self.last: Frame | None = None
        self.status = Live("", console=messages, transient=True, redirect_stdout=False, redirect_stderr=False)

    def add(self, segments: Sequence[Segment]) -> None:
        for each in segments:
            self.status.stop()
            if not self.segments and not self.args.json:
                print(_ROW.format("start", "end", "person", "score", "label"))
            self.segments.append(each)
            person = "" if each.person is None else each.person
            row = _ROW.format(clock(each.start), clock(each.end), person, f"{each.score:.0%}", each.label)
            print(json.dumps(asdict(each)) if self.args.json else row, flush=True)

    def note(self, frame: Frame, timeline: Timeline) -> None:
        if not self.frames:
            self._save()  # a folder that cannot be written is found now, and not after an hour
        self.frames, self.damaged, self.last = self.frames + 1, self.damaged + frame.damaged, frame
        if messages.is_terminal:
            now = (caption(reading.labels, person) for person, reading in timeline.current.items())
            self.status.update("  ".join([clock(frame.seconds), *now]))
            self.status.start()

    def summary(self) -> str:
        seconds = self.last.seconds + 1 / self.last.fps if self.last else 0
        text = f"{seconds:.1f} s, with {len(self.segments)} segment{'s' * (len(self.segments) != 1)}."
        if self.last and self.last.live:
            text += f" {self.frames} of about {round(seconds * self.last.fps)} frames came in time to be used."
        return text + (f" The picture was damaged in {self.damaged} frames." if self.damaged else "")

    def close(self) -> None:
        self.status.stop()
        if self.frames:
            self._save()

    def _save(self) -> None:
        for path, write in ((self.args.csv, write_csv), (self.args.vtt, write_vtt)):
            if path:
                write(path, sorted(self.segments, key=lambda each: each.start))


@contextmanager
def _stopping(stop: threading.Event) -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM stops between two frames, so that nothing is left half done. The second is usual."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    caught: list[int] = []

    def handle(number: int, _: object) -> None:
        caught.append(number)
        stop.set()
        signal.signal(number, before[signal.Signals(number)])

    for number in before:
        signal.signal(number, handle)
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
