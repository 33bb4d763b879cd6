import json
import signal
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import torch
from joblib import cpu_count
from rich.live import Live

from actrec.console import messages, say
from actrec.errors import ActrecError, BadFile
from actrec.features.threads import library_threads
from actrec.inference.recognizer import Recognizer
from actrec.inference.render import Movie, TimelineMovie, caption
from actrec.inference.timeline import Timeline
from actrec.inference.timeline.segment_files import clock, write_csv, write_vtt
from actrec.inference.timeline.segments import Segment
from actrec.inference.timeline.watch import Watch
from actrec.readers.video.stream import TimedFrame, VideoSource
from actrec.storage.files import scratch_for
from actrec.storage.outputs import Output, free_names

_ROW = "{:<12}  {:<12}  {:>6}  {:>5}  {}"


def main(args: Namespace) -> int:
    source = VideoSource.parse(args.source)
    _check(args, source)
    recognizer = Recognizer.load(args.run, args.fold, args.estimate_joints, not args.no_axes_check, args.branches)
    watch = Watch(recognizer, source, args.timeout)
    timeline = Timeline(
        recognizer,
        people=args.people if args.per_person else None,
        window=args.window,
        threshold=args.threshold,
        label_unfamiliar=args.label_unfamiliar,
        recorded=watch.recorded,
        explain=bool(args.render),
    )
    with ExitStack() as stack:
        signals = stack.enter_context(_stopping(watch.stop))
        # Decoding and pose need a core of their own. Torch's spinning threads would take it.
        stack.enter_context(library_threads(max(min(torch.get_num_threads(), cpu_count() - 2), 1)))
        files = {path: stack.enter_context(scratch_for(path)) for path in _paths(args)}
        printer = stack.enter_context(closing(_Printer(args.json)))
        say(f"Reading {source.name}: window {timeline.window:.1f} s, threshold {timeline.threshold:.2f}.")
        with Movie(files[args.render]) if args.render else nullcontext() as movie:
            failure = _follow(watch, timeline, printer, TimelineMovie(timeline, movie, watch.plain) if movie else None)
        if printer.frames:
            for path, write in ((args.csv, write_csv), (args.vtt, write_vtt)):
                if path:
                    write(files[path], sorted(printer.segments, key=lambda each: each.start))
            # A camera or a stream has no end but the one that the user gives it.
            _keep(files, whole=not failure and not (signals and source.path))
    if failure:
        raise failure
    ending = "closed the stream" if printer.last and printer.last.live else "ended"
    say(f"{'Interrupted' if signals else f'{source.name} {ending}'} after {printer.summary()}")
    return 128 + signals[0] if signals else 0


def _follow(watch: Watch, timeline: Timeline, printer: "_Printer", movie: TimelineMovie | None) -> ActrecError | None:
    """Return the source's failure, if any: what was found before it still counts."""
    failure = None
    try:
        with closing(watch.moments(timeline)) as moments:
            for moment in moments:
                printer.add(timeline.take(moment))
                printer.note(moment.frame, timeline)
                if movie:
                    movie.add(moment.frame)
    except ActrecError as error:
        failure = error
    printer.add(timeline.finish())
    if movie:
        movie.finish()
    return failure


def _keep(files: dict[Path, Path], whole: bool) -> None:
    """Move the scratch files into place. The results of a part of the source replace no earlier ones."""
    for path, scratch in files.items():
        place = path
        if Output.at(path).in_the_way([path]) or (path.exists() and not whole):
            place = next(free_names(path if whole else path.with_stem(f"{path.stem}.partial")))
            say(f"{path} stays as it is, and what was found is in {place}.")
        Output.at(place).place({place: scratch})


def _paths(args: Namespace) -> list[Path]:
    return [path for path in (args.csv, args.vtt, args.render) if path]


def _check(args: Namespace, source: VideoSource) -> None:
    if not 0 < args.timeout <= 3600:
        raise ActrecError(f"--timeout is {args.timeout}. Give seconds, above 0 and up to 3600.")
    taken = [source.path.resolve()] if source.path else []
    for path in _paths(args):
        if path.resolve() in taken or path.is_dir():
            raise BadFile(path, "it is a folder, the source or another output", "Give each output a file of its own")
        Output.at(path).require_free([path])
        taken.append(path.resolve())
    if args.render and args.render.suffix.lower() != ".mp4":
        raise BadFile(args.render, "a rendered video is an MP4 file", "End its name in .mp4")


class _Printer:
    """Prints each segment as it closes, and keeps them for the files."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.segments: list[Segment] = []
        self.frames = self.damaged = 0
        self.last: TimedFrame | None = None
        self.status = Live("", console=messages, transient=True, redirect_stdout=False, redirect_stderr=False)

    def add(self, segments: Sequence[Segment]) -> None:
        for each in segments:
            self.status.stop()
            if not self.segments and not self.as_json:
                print(_ROW.format("start", "end", "person", "score", "label"))
            self.segments.append(each)
            person = "" if each.person is None else each.person
            row = _ROW.format(clock(each.start), clock(each.end), person, f"{each.score:.0%}", each.label)
            print(json.dumps(asdict(each)) if self.as_json else row, flush=True)

    def note(self, frame: TimedFrame, timeline: Timeline) -> None:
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
