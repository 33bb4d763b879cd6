"""The figures in docs/using-a-model.md, on $ACTREC_DATA/weizmann.

python -m benchmarks.realtime [--run RUN] [PART...]
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import torch

from actrec import Recognizer, Timeline, read_frames
from actrec.inference.timeline.segments import Segment, Segmenter
from actrec.inference.timeline.watch import Watch
from actrec.readers.video import Video
from actrec.readers.video.stream import VideoSource
from actrec.storage.files import read_json
from benchmarks.cost import ACTREC
from benchmarks.footage import Truth, join, loop, serving, side_by_side, transport_chunks, write_video

FPS = 25  # Weizmann's


@dataclass
class Bench:
    data: Path
    scratch: Path
    given: Path | None
    people: list[str]
    memory_fps: int

    @cached_property
    def run(self) -> Path:
        return self.given or train(self.data, self.scratch / "run")

    def clips(self, person: str) -> list[Path]:
        """In an order that is random, and the same every time."""
        clips = sorted(self.data.glob(f"*/{person}_*"))
        random.Random(person).shuffle(clips)
        return clips

    def in_720p(self, fps: int) -> Iterator[np.ndarray]:
        """One person's clips, enlarged to fill the height. Grain gives the decoder a camera's work to do."""
        frames, _ = join(self.clips(self.people[-1]), FPS)
        grain = np.random.default_rng(0).integers(0, 6, (760, 1280, 3), np.uint8)
        for index in range(len(frames) * fps // FPS):
            large = cv2.resize(frames[index * FPS // fps], (900, 720), interpolation=cv2.INTER_CUBIC)
            yield cv2.add(cv2.copyMakeBorder(large, 0, 0, 190, 190, cv2.BORDER_REPLICATE), grain[index % 40 :][:720])


def train(data: Path, out: Path) -> Path:
    options = ["--data.root", data, "--data.group_pattern", "^([a-z]+)_", "--out", out, "--no-report", "--workers=1"]
    subprocess.run([*ACTREC, "experiment", "realtime", *options], check=True, stdout=sys.stderr)
    return out


def stranger(run: Path, person: str) -> Recognizer:
    """The model of the fold that was tested on this person."""
    clips = read_json(run / "clips.json")
    ids = {clip["id"] for clip in clips["clips"] if clip["group"] == person}
    return Recognizer.load(run, next(k for k, fold in enumerate(clips["folds"]) if ids & set(fold["test"])))


def segments_of(recognizer: Recognizer, frames: np.ndarray) -> dict[str, list[Segment]]:
    """The timeline's own segments, and those that other thresholds would make of the same probabilities."""
    timeline, found, ticks = Timeline(recognizer, fps=FPS), [], {}
    for rgb in frames:
        found += timeline.push(rgb)
        ticks[timeline.ticks[None]] = None
    results = {"default": found + timeline.finish()}
    steps = [(t.start, t.leading(recognizer.labels)) for t in ticks]
    for threshold in (0.5, 0.7, 0.8, 0.9):
        segmenter = Segmenter(None, threshold)
        closed = [each for step in [*steps, (len(frames) / FPS, {})] for each in segmenter.add(*step)]
        results[f"threshold {threshold}"] = closed + segmenter.expire(np.inf)
    return results


def overlaps(found: Sequence[Segment], truth: Truth) -> np.ndarray:
    """(true segments, found segments) seconds that the two share, where their labels agree."""
    return np.array(
        [
            [max(min(end, s.end) - max(start, s.start), 0) * (s.label == label) for s in found]
            for start, end, label in truth
        ]
    )


def segments(bench: Bench) -> None:
    """Each person's ten clips end to end: the time labelled right, and the clips that one segment covers most of."""
    right, seconds = Counter(), 0.0
    for person in bench.people:
        frames, truth = join(bench.clips(person), FPS)
        found = segments_of(stranger(bench.run, person), frames)
        times = {name: overlaps(each, truth).sum() for name, each in found.items()}
        longest = overlaps(found["default"], truth).max(1, initial=0)
        recovered = (longest > [(end - start) / 2 for start, end, _ in truth]).sum()
        right.update(times)
        seconds += truth[-1][1]
        print(f"{person}: {shares(times, truth[-1][1])}; {recovered} clips in {len(found['default'])} segments")
    print(f"all: {shares(right, seconds)}")


def shares(times: Mapping[str, float], seconds: float) -> str:
    return ", ".join(f"{name} {part / seconds:.1%}" for name, part in times.items()) + f" of {seconds:.0f} s"


def people(bench: Bench) -> None:
    """Each person's ten clips in five pairs, side by side. A track is on the side where it is first seen."""
    right = pairs = two_tracks = 0
    for person in bench.people:
        recognizer, clips = stranger(bench.run, person), bench.clips(person)
        for pair in zip(clips[::2], clips[1::2], strict=True):
            frames, timeline, sides, found = side_by_side(*pair), Timeline(recognizer, fps=FPS, people=4), {}, []
            for rgb in frames:
                found += timeline.push(rgb)
                for track, tick in timeline.ticks.items():
                    if seen := tick.people[0]:
                        sides.setdefault(track, int(np.median(seen.image[..., 0]) > rgb.shape[1] / 2))
            longest = {
                each.person: each.label for each in sorted(found + timeline.finish(), key=lambda s: s.end - s.start)
            }
            labels = sorted((sides[track], label) for track, label in longest.items())
            wanted = [(side, clip.parent.name) for side, clip in enumerate(pair)]
            pairs, two_tracks, right = pairs + 1, two_tracks + (len(sides) == 2), right + (labels == wanted)
            if labels != wanted:
                print(f"{person}: {wanted} came back as {labels}")
    print(f"{two_tracks} of {pairs} pairs give exactly two tracks, and {right} have both labels right")


def alarms(bench: Bench) -> None:
    """Train on half of the people, without every third action. The others' clips go through a timeline one by one."""
    unknown = sorted(folder.name for folder in bench.data.iterdir() if folder.is_dir())[::3]
    tested = bench.people[len(bench.people) // 2 :]
    for person in bench.people:
        for clip in (clip for clip in bench.clips(person) if clip.parent.name not in unknown):
            folder = bench.scratch / "known" / ("test" if person in tested else "train") / clip.parent.name
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(clip, folder)
    recognizer = Recognizer.load(train(bench.scratch / "known", bench.scratch / "known_run"))
    labelled, seconds = defaultdict(Counter), Counter()
    for clip in (clip for person in tested for clip in bench.clips(person)):
        frames, label = read_frames(clip), clip.parent.name
        kind = f"{', '.join(unknown)} labelled falsely" if label in unknown else "the others labelled right"
        seconds[kind] += len(frames) / FPS
        for name, found in segments_of(recognizer, frames).items():
            labelled[kind][name] += sum(s.end - s.start for s in found if label in unknown or s.label == label)
    print(f"default threshold: {Timeline(recognizer).threshold:.2f}")
    for kind, times in labelled.items():
        print(f"{kind}: {shares(times, seconds[kind])}")


def measured(*args: object) -> tuple[float, float, float]:
    """Run `actrec timeline`, and give its wall seconds, CPU seconds and peak MB."""
    # A child's peak starts from its parent's size, so a small process stands between.
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); print([used.ru_utime + used.ru_stime, used.ru_maxrss])"
    )
    started = time.perf_counter()
    cpu, peak = json.loads(subprocess.check_output([sys.executable, "-c", code, *ACTREC, "timeline", *map(str, args)]))
    return time.perf_counter() - started, cpu, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def speed(bench: Bench) -> None:
    """The whole command on 720p at 30 fps, start-up included, with all folds."""
    once = write_video(bench.scratch / "720p.mp4", bench.in_720p(30), 30, crf="20", maxrate="4M", bufsize="4M")
    video = loop(once, bench.scratch / "720p_long.mp4", 100)
    seconds = len(Video(video)) / 30
    wall, cpu, peak = measured(bench.run, video)
    print(f"{seconds:.0f} s at {video.stat().st_size * 8 / seconds / 1e6:.1f} Mbit/s, on {os.cpu_count()} cores:")
    print(f"{wall:.1f} s, or {seconds / wall:.2f} times as fast as it plays; {cpu:.1f} CPU s; {peak:.0f} MB")


def lag(bench: Bench) -> None:
    """From the server sending a window's last frame to the window's label, on a 720p stream at 30 fps."""
    chunks, recognizer, lags, used = transport_chunks(bench.in_720p(30), 30), Recognizer.load(bench.run), {}, 0
    with serving(chunks, 30, orderly=True) as (url, sent):
        timeline = Timeline(recognizer)
        for moment in Watch(recognizer, VideoSource.parse(url)).moments(timeline):
            timeline.take(moment)
            used += 1
            for reading in timeline.current.values():
                lags.setdefault(reading.seconds, time.monotonic() - sent[round(reading.seconds * 30)])
    median, high, worst = np.quantile(list(lags.values()), [0.5, 0.95, 1])
    print(f"{len(lags)} windows: median {median:.2f} s, 95th percentile {high:.2f} s, worst {worst:.2f} s")
    print(f"{used} of {len(chunks)} frames were taken")


def memory(bench: Bench) -> None:
    """Peak memory with one fold, on clips looped to 6 and to 60 minutes. Below 25 fps they play in slow motion."""
    frames, _ = join(bench.clips(bench.people[-1]), FPS)
    frames = islice(cycle(frames), 360 * bench.memory_fps)
    once = write_video(bench.scratch / "once.mp4", frames, bench.memory_fps)
    peaks = []
    for minutes in (6, 60):
        _, cpu, peak = measured(bench.run, loop(once, bench.scratch / f"{minutes}.mp4", 60 * minutes), "--fold=0")
        peaks.append(peak)
        print(f"{minutes} minutes at {bench.memory_fps} fps: {peak:.0f} MB, {cpu:.0f} CPU s")
    print(f"growth: {peaks[1] / peaks[0] - 1:+.1%}")


def faults(bench: Bench) -> None:
    """A server that sends 4 s of video, and then goes silent or hangs up."""
    chunks = transport_chunks(join(bench.clips(bench.people[-1]), FPS)[0][: 4 * FPS], FPS)
    for fault, stall in (("stalls", True), ("drops", False)):
        with serving(chunks, FPS, stall) as (url, sent):
            done = subprocess.run([*ACTREC, "timeline", bench.run, url, "--json"], capture_output=True, text=True)
            waited = time.monotonic() - sent[-1]
        print(f"{fault}: status {done.returncode} after {waited:.1f} s, {len(done.stdout.splitlines())} segments kept")
        print(done.stderr.splitlines()[-1])


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part for part in (segments, people, alarms, speed, lag, memory, faults)
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--run", type=Path, help="a finished `realtime` run on Weizmann (default: train one)")
    parser.add_argument("--people", type=lambda text: text.split(","), help="such as ira,moshe (default: all)")
    parser.add_argument("--memory-fps", type=int, default=1, help="the frame rate of the long videos (default: 1)")
    args = parser.parse_args(argv)
    data = Path(os.environ.get("ACTREC_DATA", "")) / "weizmann"
    if not data.is_dir() or set(args.parts) - set(PARTS):
        parser.error(f"it needs $ACTREC_DATA/weizmann, and its parts are {', '.join(PARTS)}")
    everyone = sorted({clip.name.partition("_")[0] for clip in data.glob("*/*_*")})
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(data, Path(scratch), args.run, args.people or everyone, args.memory_fps)
        for name in args.parts or PARTS:
            print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
            PARTS[name](bench)


if __name__ == "__main__":
    main()
