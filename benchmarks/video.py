"""The video model's figures in docs/video-models.md, on JHMDB under $ACTREC_DATA.

python -m benchmarks.video labels|speed
"""

import argparse
import csv
import json
import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import torch

from actrec import Recognizer, cli
from actrec.features.backbones.hub import XCLIP
from actrec.features.backbones.precision import cpu_precision
from actrec.features.clip import spread_times
from actrec.readers.video import Video
from actrec.records import Fold, Listing
from actrec.storage.files import read_json
from data_modules import JHMDB

DRAWS = 3  # of the labelled clips, in each split


def actrec(*args: object) -> str:
    with redirect_stdout(printed := StringIO()):
        assert cli.run(list(map(str, args))) == 0
    return printed.getvalue()


def manifest(path: Path, listing: Listing, fold: Fold, shots: int, seed: int, codes: bool = False) -> Path:
    """The fold's test clips, and `shots` training clips of each class. With `codes`, the classes are a01 and so on."""
    clips, by_class = {each.id: each for each in listing.recordings}, defaultdict(list)
    for clip in random.Random(seed).sample(fold.train, len(fold.train)):
        by_class[clips[clip].labels].append(clip)
    sides = {"train": [clip for each in by_class.values() for clip in each[:shots]], "test": fold.test}
    names = {name: f"a{index + 1:02}" if codes else name for index, name in enumerate(listing.labels.names)}
    rows = [(clips[c].video, names[clips[c].labels[0]], clips[c].group, side) for side in sides for c in sides[side]]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group", "split"), *rows])
    return path


def labels(scratch: Path) -> None:
    listing, scores = JHMDB().find(), defaultdict(list)
    actrec("zero-shot", "--classes", *listing.labels.names, "--out", scratch / "names")
    for fold in listing.folds or ():
        tested = manifest(scratch / "clips.csv", listing, fold, 0, 0)
        evaluated = json.loads(actrec("evaluate", scratch / "names", "--data.manifest", tested, "--json"))
        scores["names alone"].append(evaluated["scores"]["video"])
        for shots, seed in ((shots, seed) for shots in (1, 4) for seed in range(DRAWS)):
            for title, codes, text in (("", False, True), (", no text", False, False), (", as a01", True, True)):
                clips, out = (
                    manifest(scratch / "clips.csv", listing, fold, shots, seed, codes),
                    tempfile.mkdtemp(dir=scratch),
                )
                actrec(
                    "experiment",
                    "fast",
                    "--data.manifest",
                    clips,
                    f"--model.text={text}",
                    "--out",
                    out,
                    "--no-report",
                    "--workers=1",
                )
                scores[f"{shots} a class{title}"].append(read_json(Path(out, "results.json"))["scores"]["fusion"])
    for name, values in scores.items():
        print(f"{name}: {100 * statistics.mean(values):.1f} ({100 * min(values):.1f}–{100 * max(values):.1f})")


def plain_xclip() -> Callable[[Path], object]:
    """transformers' own processor and video tower in float32, after the same decoding."""
    from transformers import VideoMAEImageProcessor, XCLIPModel

    model = XCLIPModel.from_pretrained(XCLIP, use_kernels=False).eval()
    processor = VideoMAEImageProcessor.from_pretrained(XCLIP)

    @torch.inference_mode()
    def encode(path: Path) -> object:
        frames = (video := Video(path)).read(video.at(spread_times(video.duration, 8)))
        tokens = model.vision_model(processor(list(frames), return_tensors="pt").pixel_values[0]).pooler_output
        return model.mit(model.visual_projection(tokens)[None]).pooler_output

    return encode


def speed(scratch: Path) -> None:
    """The two take turns on each clip, so that both meet the same load."""
    torch.set_num_threads(1)
    listing = JHMDB().find()
    actrec("zero-shot", "--classes", *listing.labels.names, "--out", scratch / "run")  # it runs what `fast` runs
    models, seconds = (
        {cpu_precision(): Recognizer.load(scratch / "run").predict, "plain": plain_xclip()},
        defaultdict(list),
    )
    for clip in listing.recordings[::44]:
        for name, predict in models.items():
            started = time.process_time()
            predict(clip.video)
            seconds[name].append(time.process_time() - started)
    means = {name: np.mean(each[1:]) for name, each in seconds.items()}  # the first loads the model
    print(*(f"{name}: {each:.3f} CPU s a clip, {each / means['plain']:.2f}" for name, each in means.items()), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["labels", "speed"])
    with tempfile.TemporaryDirectory() as folder:
        {"labels": labels, "speed": speed}[parser.parse_args().name](Path(folder))
