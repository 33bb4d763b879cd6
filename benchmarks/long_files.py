"""The cost of a manifest row that cuts a long file, at two lengths. It should not grow with the length.

    python -m benchmarks.long_files FOLDER [--rows 40 400]

Each row is two seconds of a generated file. The cost is that of listing the rows, checking them and extracting their
features with an empty cache: joints for a skeleton, and three frames' mean colour for video, so that reading dominates.
"""

import argparse
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image

from actrec.features.base import Extractor, Inputs, Sample
from actrec.features.clip import JointSource
from actrec.features.joints import Joints
from actrec.layouts import COCO17
from actrec.training.catalog import read_catalog
from actrec.training.extraction import ONE_CPU, extract_all
from data_modules import Folder

FPS, ROW_SECONDS = 30, 2
CODECS = {"mp4": "libx264", "avi": "mpeg4", "mts": "libx264", "mpg": "mpeg2video"}
KINDS = ("npy", *CODECS, "frames")
TEXTURE = np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)


@dataclass(frozen=True)
class MeanColour(Extractor):
    scope = "clip"

    def prepare(self, sample: Sample) -> Inputs:
        video = sample.video
        return {"features": video.read([0, len(video) // 2, len(video) - 1]).mean(axis=(1, 2))}


def picture(index: int) -> np.ndarray:
    return np.roll(TEXTURE, (index // 7, index), (0, 1))


def write_long(path: Path, frames: int) -> Path:
    """Video has B-frames and a key frame each second. The MTS file is two recordings joined, so its clock restarts."""
    kind = path.suffix[1:]
    if kind == "npy":
        np.save(path, np.random.default_rng(0).uniform(50, 300, (frames, len(COCO17), 2)).astype(np.float32))
    elif kind == "frames":
        path.mkdir(exist_ok=True)
        for index in range(frames):
            Image.fromarray(picture(index)).save(path / f"{index}.jpg")
    else:
        with av.open(path, "w") as container:
            stream = container.add_stream(CODECS.get(kind, "libx264"), FPS, {"g": str(FPS), "bf": "2", "threads": "1"})
            stream.codec_context.height, stream.codec_context.width, _ = TEXTURE.shape
            for index in range(frames // 2 if kind == "mts" else frames):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(index), "rgb24")))
            container.mux(stream.encode())
        if kind == "mts":
            path.write_bytes(2 * path.read_bytes())
    return path


def write_manifest(folder: Path, kind: str, rows: int) -> Path:
    file, manifest = folder / f"long{rows}.{kind}", folder / f"{kind}{rows}.csv"
    if not file.exists():
        write_long(file, rows * ROW_SECONDS * FPS)
    lines = (f"{file.name},{'ab'[n % 2]},{n * ROW_SECONDS},{(n + 1) * ROW_SECONDS}" for n in range(rows))
    manifest.write_text("\n".join(["path,label,start,end", *lines]))
    return manifest


def read_rows(manifest: Path) -> None:
    catalog = read_catalog(Folder(manifest=manifest, layout="coco17"))
    extractor = MeanColour() if catalog.offered()["video"] else Joints()
    extract_all(catalog, [extractor], JointSource(COCO17, ("2D joints",)), ONE_CPU)
    catalog.require_readable(skip=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[40, 400])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    print(f"| File | {' | '.join(f'{rows} rows' for rows in args.rows)} |\n|{' --- |' * (len(args.rows) + 1)}")
    for kind in args.kinds:
        cells = []
        for rows in (2, *args.rows):  # the first only warms the program up
            manifest = write_manifest(args.folder, kind, rows)
            with tempfile.TemporaryDirectory(dir=args.folder) as os.environ["ACTREC_CACHE"]:
                started = time.process_time()
                read_rows(manifest)
                cells.append(f"{1000 * (time.process_time() - started) / rows:.1f} CPU ms")
        print(f"| {kind} | {' | '.join(cells[1:])} |", flush=True)


if __name__ == "__main__":
    main()
