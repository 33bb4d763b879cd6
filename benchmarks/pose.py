"""How well the estimator follows people. See docs/pose.md.

python -m benchmarks.pose falls DIR                 # videos, and events.csv with each fall's start and end
python -m benchmarks.pose bystanders DIR [--run RUN] # Weizmann, as <class>/<person>_<class>.avi
python -m benchmarks.pose cost DIR [--every N]      # any videos
"""

import argparse
import csv
import json
import math
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from actrec.features.clip import MAX_SIDE, spread_times
from actrec.pose.blazepose import BlazePose
from actrec.readers.video import Video, read_frames
from benchmarks.footage import write_video

STREAM_FPS, WEIZMANN_FPS = 10, 25
MODES = "clip", "stream"


def sample(seconds: float, mode: str) -> np.ndarray:
    """The times of the frames that `predict` or `timeline` would give the estimator."""
    return spread_times(seconds, BlazePose().frames) if mode == "clip" else np.arange(0, seconds, 1 / STREAM_FPS)


def follow(frames: np.ndarray, mode: str) -> np.ndarray:
    """(frames, joints, 2) pixels, NaN where there is no pose."""
    if mode == "clip":
        skeleton = BlazePose().estimate(frames)
        return np.where(skeleton.confidence[0, ..., None] > 0, skeleton.image[0], np.nan)
    tracker, points = BlazePose().tracker(), np.full((len(frames), len(BlazePose().layout), 2), np.nan)
    for index, rgb in enumerate(frames):
        for skeleton in tracker.step(rgb).values():
            points[index] = skeleton.image[0, 0]
    return points


def show(rows: dict[tuple[str, ...], list[bool]]) -> None:
    for name, hits in rows.items():
        print(f"{', '.join(name):48}{sum(hits):5} of {len(hits):5}  {np.mean(hits):6.1%}")


def falls(folder: Path) -> None:
    rows = defaultdict(list)
    for event in csv.DictReader((folder / "events.csv").read_text().splitlines()):
        video = Video(folder / event["path"])
        start, end = (float(event[name] or math.inf) for name in ("start", "end"))
        for mode in MODES:
            indices = video.at(sample(video.duration, mode))
            found = np.isfinite(follow(video.read(indices, MAX_SIDE), mode)).all(axis=(1, 2))
            for part, since in {"all": -math.inf, "from mid-fall": (start + end) / 2, "from the end": end}.items():
                rows[mode, part] += found[video.times[indices] >= since].tolist()
    show(rows)


@dataclass(frozen=True)
class Scene:
    """Where a frozen person is pasted: `beside` the clip, or into its middle behind whoever passes."""

    beside: bool = True
    sway: float = 0.0  # of their height, at the head, each way, every two seconds
    pan: float = 0.0  # pixels that the camera swings each way, every three seconds


SCENES = {
    "still": Scene(),
    "swaying": Scene(sway=0.03),
    "moving camera": Scene(sway=0.03, pan=12),
    "in the way": Scene(beside=False),
}


def cut_out(folder: Path, person: str) -> tuple[np.ndarray, np.ndarray]:
    """The first frame of a person's wave, and their (joints, 2) points in it."""
    frame = read_frames(folder / "wave1" / f"{person}_wave1.avi", [0])
    return frame[0], follow(frame, "clip")[0]


def paste_bystander(
    frames: np.ndarray, actor: np.ndarray, frozen: tuple[np.ndarray, np.ndarray], scene: Scene, variant: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the frames with a bystander, and how far (frames, 2) the clip has been shifted in each.

    `variant` goes through both sides, and sizes of 0.8, 1.2 and 1.6 times the original.
    """
    count, height, width, _ = frames.shape
    picture, points = frozen
    on_left, zoom = variant % 2 == 0, (0.8, 1.2, 1.6)[variant % 3]
    feet = np.array([points[:, 0].mean(), points[:, 1].max()])
    made, shifts = [], np.zeros((count, 2))
    x = width / 2
    if not scene.beside and np.ptp(actor[..., 0].mean(axis=1)) < 30:  # not on top of one who acts on the spot
        x = (np.mean(actor[..., 0]) + width / 2 + (-20 if on_left else 20)) % width
        x = float(np.clip(x, 25, width - 25))
    background = np.median(frames, axis=0)
    for index, rgb in enumerate(frames):
        seconds = index / WEIZMANN_FPS
        shape = zoom * np.array([[1, scene.sway * math.sin(math.pi * seconds)], [0, 1]])
        matrix = np.column_stack([shape, (x, height - 10) - shape @ feet])
        pasted = cv2.warpAffine(picture, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        if scene.beside:
            rgb = np.hstack([pasted, rgb] if on_left else [rgb, pasted])
        else:
            rgb = np.where(
                np.abs(rgb - background).max(axis=2, keepdims=True) > 25,
                rgb,
                _inset(rgb, pasted, points @ matrix[0, :2] + matrix[0, 2]),
            )
        pan = scene.pan * math.sin(2 * math.pi * seconds / 3) * np.array([1, 0.3])
        made.append(
            cv2.warpAffine(rgb, np.column_stack([np.eye(2), pan]), rgb.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        )
        shifts[index] = pan + np.array([width * (scene.beside and on_left), 0])
    return np.stack(made), shifts


def _inset(rgb: np.ndarray, pasted: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Blend in the strip that holds a person whose joints are at these x."""
    columns = np.arange(rgb.shape[1])
    weight = np.clip(2 + np.minimum(columns - across.min(), across.max() - columns) / 5, 0, 1)[:, None]
    return (weight * pasted + (1 - weight) * rgb).astype(np.uint8)


def bystanders(folder: Path, people: list[str], scenes: list[str], run: Path | None) -> None:
    """A pose is on the actor if its middle is within a fifth of a body of the pose in the plain clip."""
    everyone = sorted({path.name.split("_")[0] for path in folder.glob("*/*.avi")})
    rows = defaultdict(list)
    for person in people or everyone:
        fold = everyone.index(person)
        frozen = cut_out(folder, everyone[fold - 1])
        with tempfile.TemporaryDirectory() as scratch:
            written = {}
            for variant, path in enumerate(sorted(folder.glob(f"*/{person}_*.avi")), fold):
                video = Video(path)
                frames, written[path] = read_frames(path), ("none", path.parent.name)
                indices = {mode: video.at(sample(video.duration, mode)) for mode in MODES}
                truth = {mode: follow(frames[each], mode) for mode, each in indices.items()}
                actor = truth["clip"][np.isfinite(truth["clip"]).all(axis=(1, 2))]
                for name in scenes:
                    made, shifts = paste_bystander(frames, actor, frozen, SCENES[name], variant)
                    if run:
                        file = write_video(Path(scratch) / f"{name} {path.stem}.mp4", made, WEIZMANN_FPS)
                        written[file] = name, path.parent.name
                    for mode, each in indices.items():
                        gaps = (follow(made[each], mode) - truth[mode]).mean(axis=1) - shifts[each]
                        near = np.linalg.norm(gaps, axis=1) < 0.2 * np.ptp(actor[..., 1], axis=1).max()
                        rows["on the actor", name, mode] += near[np.isfinite(truth[mode]).all(axis=(1, 2))].tolist()
            if run:
                for (name, label), answer in zip(written.values(), predict(run, fold, list(written)), strict=True):
                    rows["right label", name].append(answer == label)
    show(rows)


def predict(run: Path, fold: int, clips: list[Path]) -> list[str]:
    command = [sys.executable, "-m", "actrec", "predict", run, *clips, f"--fold={fold}", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return [json.loads(line)["label"] for line in done.stdout.splitlines()]


def cost(folder: Path, every: int) -> None:
    follow(np.zeros((1, 8, 8, 3), np.uint8), "clip")  # loads the detector
    found, seconds = [], 0.0
    for path in sorted(folder.rglob("*.avi"))[::every]:
        video = Video(path)
        frames = video.read(np.unique(video.at(sample(video.duration, "clip"))), MAX_SIDE)
        started = time.process_time()
        found.append(np.isfinite(follow(frames, "clip")).all(axis=(1, 2)))
        seconds += time.process_time() - started
    frames = np.concatenate(found)
    print(
        f"{len(found)} clips, {sum(not each.any() for each in found)} with no pose. {frames.mean():.1%} of "
        f"{len(frames)} frames have one, at {1000 * seconds / len(frames):.1f} CPU ms a frame."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["falls", "bystanders", "cost"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--run", type=Path, help="a run on these clips that leaves out one person a fold")
    parser.add_argument("--people", nargs="*", default=[], help="the actors (default: all)")
    parser.add_argument("--scenes", nargs="*", choices=SCENES, default=list(SCENES))
    parser.add_argument("--every", type=int, default=1, help="take one clip in this many")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    if args.what == "falls":
        falls(args.folder)
    elif args.what == "cost":
        cost(args.folder, args.every)
    else:
        bystanders(args.folder, args.people, args.scenes, args.run)


if __name__ == "__main__":
    main()
