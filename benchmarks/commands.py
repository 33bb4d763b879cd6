"""The tables in docs/performance.md: every command, and the Python API beside MMAction2's.

python -m benchmarks.commands [commands] [api] [--run RUN]...

$MMACTION_PYTHON names the interpreter of an environment that has MMAction2. The API is timed on UCF-11 if
$ACTREC_DATA holds it, and else on the demo's clips.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from actrec import read_frames
from benchmarks.cost import ACTREC, cost
from benchmarks.footage import loop, write_video
from data_modules import Demo

_CLIPS = 12


def row(title: str, *args: object) -> None:
    spent = cost([*ACTREC, *args])
    print(f"| {title} | {spent.seconds:.2f} | {spent.cpu_seconds:.1f} | {spent.megabytes:.0f} |", flush=True)


def long_video(clip: Path, scratch: Path) -> Path:
    """A minute of 1080p."""
    frames = (cv2.resize(frame, (1920, 1080)) for frame in read_frames(clip)[:30])
    return loop(write_video(scratch / "second.mp4", frames, 30), scratch / "minute.mp4", 60)


def commands(scratch: Path) -> None:
    data, run = scratch / "demo", scratch / "run"
    print("| command | seconds | CPU seconds | peak MB |\n| --- | ---: | ---: | ---: |")
    row("`--help`", "--help")
    row("`experiment demo`, cold cache", "experiment", "demo", "--data.root", data, "--out", run)
    row("`experiment demo`, nothing changed", "experiment", "demo", "--data.root", data, "--out", run)
    clip = data / "wave/actor02_take0.mp4"
    large = long_video(clip, scratch)
    with np.load(clip.with_suffix(".npz")) as file:  # the same loop, for its joints
        world, image = (np.tile(file[name][:30], (60, 1, 1)) for name in ("world", "image"))
        np.savez(large.with_suffix(".npz"), joints=file["joints"], world=world, image=image * [7.5, 5.625])
    row("`inspect`, 192 clips", "inspect", "demo", "--data.root", data)
    row("`predict`, a clip", "predict", run, clip)
    row("`predict`, 24 clips", "predict", run, clip.parent)
    row("`predict`, a minute of 1080p", "predict", run, large)
    row("`timeline`, a clip", "timeline", run, clip)
    row("`timeline`, a minute of 1080p", "timeline", run, large)
    row("`evaluate`, 192 cached clips", "evaluate", run, "--data.root", data)
    row("`report`", "report", run)
    row("`export`", "export", run, scratch / "export")


def api(scratch: Path, runs: list[Path]) -> None:
    videos = sorted(Path(os.environ.get("ACTREC_DATA", scratch), "ucf11").rglob("*.avi"))
    if not videos:
        videos = [each.video for each in Demo(root=scratch / "demo").find().recordings]
    if not runs:
        runs = [scratch / "fast"]
        cost([*ACTREC, "experiment", "fast", "--data.root", scratch / "demo", "--out", runs[0], "--no-report"])
    videos = [*videos[:: len(videos) // _CLIPS][:_CLIPS], long_video(videos[0], scratch)]
    models = {f"`Recognizer.predict`, {run.name}": [sys.executable, run] for run in runs}
    if peer := os.environ.get("MMACTION_PYTHON"):
        models["MMAction2, TSN ResNet-50"] = [peer, "mmaction2"]
    print(f"\nCPU seconds on {_CLIPS} clips such as {videos[0].name}")
    print("| model | a clip | range | a minute of 1080p | peak MB |\n| --- | ---: | ---: | ---: | ---: |")
    for title, (python, model) in models.items():
        spent = cost([python, Path(__file__).with_name("per_clip.py"), model, *videos])
        *small, large = json.loads(spent.output.splitlines()[-1])
        spread = f"{statistics.mean(small):.2f} | {min(small):.2f}–{max(small):.2f}"
        print(f"| {title} | {spread} | {large:.2f} | {spent.megabytes:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["commands", "api"])
    parser.add_argument("--run", type=Path, action="append", default=[], help="time the API with this run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["ACTREC_CACHE"] = str(scratch / "cache")
        if "commands" in args.parts:
            commands(scratch)
        if "api" in args.parts:
            if not args.run:
                Demo(root=scratch / "demo").find()
            api(scratch, args.run)


if __name__ == "__main__":
    main()
