"""The figures in docs/robustness.md: the default recipe on data that is unlike the public protocols.

python -m benchmarks.robustness [--weizmann RUN] [--nw-ucla RUN] [--penn-action RUN] PART...

`long`, `frozen` and `rates` take a run on Weizmann, and `axes` those on NW-UCLA and Penn Action.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from actrec import Recognizer, Timeline, read_frames
from actrec.errors import BadFile
from actrec.pose.anatomy import anatomy
from actrec.readers.skeleton import read_skeleton
from actrec.storage.files import read_json
from benchmarks.cost import ACTREC
from benchmarks.footage import write_video
from data_modules import NWUCLA, MSRDaily

FPS = 25  # Weizmann's
SIDES = ("left", "right")


def experiment(scratch: Path, *options: object) -> dict:
    out = Path(tempfile.mkdtemp(dir=scratch))
    command = [*ACTREC, "experiment", "folder", "--out", out, "--no-report", *options]
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    return read_json(out / "results.json")


def tested(run: Path, fold: int) -> Iterator[tuple[Path, str]]:
    """A fold's test clips and their labels."""
    stored = read_json(run / "clips.json")
    for clip in stored["clips"]:
        if clip["id"] in stored["folds"][fold]["test"]:
            yield Path(clip["video"] or clip["skeleton"]), clip["labels"][0]


def sides(args: argparse.Namespace, scratch: Path) -> None:
    """40 of NW-UCLA's throws, mirrored so that the wrist that moves more is the left in 20 and the right in 20."""
    listing, random = NWUCLA().find(), np.random.default_rng(0)
    throws = [each for each in listing.recordings if each.labels == ("throw",)]
    for number, index in enumerate(random.permutation(len(throws))[:40]):
        world = read_skeleton(throws[index].skeleton).world[0]
        left, right = (np.ptp(world[:, listing.layout.index(f"{side}_wrist")], axis=0).sum() for side in SIDES)
        if (left > right) == number % 2:
            world = world[:, list(anatomy(listing.layout).mirror)] * (-1, 1, 1)
        (folder := scratch / "sides" / SIDES[number % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{throws[index].id}.npy", world)
    for options in ([], ["--model.mirror=false"]):
        results = experiment(scratch, "--data.root", scratch / "sides", "--data.layout=kinect20", *options)
        print(f"{' '.join(options) or 'default'}: {round(40 * results['scores']['fusion'])} of 40")


def rare(args: argparse.Namespace, scratch: Path) -> None:
    """MSRDailyActivity3D's 20 clips of `call cellphone` against the other 300, in five folds by subject."""
    rows = [
        f"{each.skeleton},{each.labels[0] if each.labels == ('call cellphone',) else 'other'},{each.group}"
        for each in MSRDaily().find().recordings
    ]
    (scratch / "rare.csv").write_text("\n".join(["path,label,group", *rows]))
    results = experiment(scratch, "--data.manifest", scratch / "rare.csv")
    print(f"accuracy {results['scores']['fusion']:.1%}, balanced {results['balanced_accuracy']['fusion']:.1%}")
    print(results["classes"])


def long(args: argparse.Namespace, scratch: Path) -> None:
    """The first person's ten clips, each from second 3 of 20 s. The first and last frames fill the rest."""
    recognizer, right = Recognizer.load(args.weizmann, 0), Counter()
    for path, label in tested(args.weizmann, 0):
        frames = read_frames(path)
        padded = frames[(np.arange(20 * FPS) - 3 * FPS).clip(0, len(frames) - 1)]
        right["by windows"] += (
            recognizer.predict(video := write_video(scratch / "long.mp4", padded, FPS)).label == label
        )
        whole = recognizer.score(recognizer.features(recognizer.open(video)))
        right["as one clip"] += recognizer.name("", whole).label == label
    print(dict(right))


def frozen(args: argparse.Namespace, scratch: Path) -> None:
    """The middle frame of each of the first person's clips, held for 4 s."""
    recognizer, labelled = Recognizer.load(args.weizmann, 0), Counter()
    for path, _ in tested(args.weizmann, 0):
        frames = read_frames(path)
        for name, label_unfamiliar in {"default": False, "with --label-unfamiliar": True}.items():
            timeline = Timeline(recognizer, fps=5, label_unfamiliar=label_unfamiliar)
            found = [each for _ in range(20) for each in timeline.push(frames[len(frames) // 2])] + timeline.finish()
            labelled[name] += round(sum(each.end - each.start for each in found), 1)
    print(f"seconds labelled, of 40: {dict(labelled)}")


def rates(args: argparse.Namespace, scratch: Path) -> None:
    """The last two people's clips, with frames dropped or repeated to reach other frame rates."""
    right: dict[int, Counter] = {fps: Counter() for fps in (10, 25, 50)}
    for fold in (4, 5):
        recognizer = Recognizer.load(args.weizmann, fold)
        for path, label in tested(args.weizmann, fold):
            frames = read_frames(path)
            for fps, counts in right.items():
                retimed = frames[np.arange(len(frames) * fps // FPS) * FPS // fps]
                answer = recognizer.predict(write_video(scratch / "rate.mp4", retimed, fps))
                counts.update({"fusion": answer.label == label, "graph": answer.votes["graph"] == label})
    print(f"right of 20, by frame rate: { {fps: dict(counts) for fps, counts in right.items()} }")


def axes(args: argparse.Namespace, scratch: Path) -> None:
    """Every fourth test clip as it is, and with two axes exchanged."""
    for run, space, order in ((args.nw_ucla, "world", [0, 2, 1]), (args.penn_action, "image", [1, 0])):
        recognizer, outcomes = Recognizer.load(run), Counter()
        for path, label in list(tested(run, 0))[::4]:
            skeleton = read_skeleton(path)
            arrays = {name: array for name in ("world", "image") if (array := getattr(skeleton, name)) is not None}
            for form, changed in {"as it is": {}, "exchanged": {space: arrays[space][..., order]}}.items():
                np.savez(scratch / "a.npz", joints=skeleton.layout, confidence=skeleton.confidence, **arrays | changed)
                try:
                    answer = recognizer.predict(scratch / "a.npz")
                    outcome = ("right" if answer.label == label else "wrong") + ", unfamiliar" * answer.unfamiliar
                except BadFile:
                    outcome = "refused"
                outcomes[f"{form}: {outcome}"] += 1
        print(run.name, dict(sorted(outcomes.items())))


PARTS = {part.__name__: part for part in (sides, rare, long, frozen, rates, axes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    for name in ("weizmann", "nw_ucla", "penn_action"):
        parser.add_argument(f"--{name.replace('_', '-')}", type=Path, default=Path("runs", name), metavar="RUN")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.parts:
            print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
            PARTS[name](args, Path(scratch))


if __name__ == "__main__":
    main()
