"""A folder of pictures as a video."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted, ns
from PIL import Image, ImageOps

from actrec.errors import BadFile
from actrec.readers.video.pixels import check_resolution, resize, shrink

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
FOLDER_FPS = 30
# Words in the names of pictures that datasets and tools keep beside the frames.
_COLOUR = {"rgb", "color", "colour"}
_DERIVED = {"flow", "x", "y", "u", "v", "depth", "disparity", "ir", "thermal", "mask", "maskedrgb", "seg", "label"}
_DERIVED |= {"heatmap", "pose", "skeleton", "rendered", "vis", "thumb", "thumbnail", "preview"}
_WORD, _NUMBER = re.compile(r"[^\W\d_]+"), re.compile(r"\d+")


def list_frames(folder: Path) -> list[Path]:
    """Give a folder's colour frames in natural order, so that 2 comes before 10."""
    images = [p for p in folder.iterdir() if p.suffix.lower() in IMAGE_SUFFIXES and not p.name.startswith(".")]
    numbered = [p for p in images if _NUMBER.search(p.stem)]
    if len(numbered) > len(images) / 2:  # the others are covers and plots
        images = numbered
    words = {p: set(_WORD.findall(p.stem.lower())) for p in images}
    shared = set.intersection(*words.values()) if words else set()  # the clip's own name may be "yoga flow"
    plain = [p for p in images if not (words[p] - shared) & _DERIVED] or images
    frames = natsorted(sorted([p for p in plain if words[p] & _COLOUR] or plain), lambda p: p.stem, alg=ns.IGNORECASE)
    _require_one_sequence(folder, frames)
    return frames


def _require_one_sequence(folder: Path, frames: list[Path]) -> None:
    by_number = defaultdict(list)
    for frame in frames:
        by_number[tuple(_NUMBER.findall(frame.stem))].append(frame.name)
    repeated = [names for number, names in by_number.items() if number and len(names) > 1]
    if len(repeated) > max(len(by_number) / 2, 1):
        cause = f"it holds more than one sequence of pictures: {repeated[0][0]} and {repeated[0][1]} have one number"
        raise BadFile(folder, cause, "Give each sequence a folder of its own, or put `rgb` in the frames' names")


class FrameFolder:
    def __init__(self, path: Path) -> None:
        self._files = list_frames(path)
        if not self._files:
            raise BadFile(path, "the folder holds no pictures", "Give a video, or a folder of JPEG or PNG frames")
        for file in self._files:
            if not file.is_file() or not file.stat().st_size:
                raise BadFile(file, "the frame is empty or is not a file", "Copy it again, or remove it")
        height, width, _ = read_image(self._files[0]).shape
        self.size = width, height
        self.edges = np.arange(len(self._files) + 1) / FOLDER_FPS
        self.end = len(self._files) / FOLDER_FPS

    def pictures(self, indices: np.ndarray, max_side: int | None) -> Iterator[np.ndarray]:
        for index in indices:
            yield resize(read_image(self._files[index]), shrink(self.size, max_side))

    def count(self) -> int:
        for file in self._files:
            read_image(file)
        return len(self._files)


def read_image(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            check_resolution(path, image.size)
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
                return cv2.cvtColor((np.asarray(upright) >> 8).astype(np.uint8), cv2.COLOR_GRAY2RGB)
            return np.asarray(upright.convert("RGB"))
    except Image.DecompressionBombError:
        raise BadFile(path, "it is larger than 8K, the limit", "Scale it down") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise BadFile(path, f"it cannot be read as a picture ({error})", "Copy it again, or remove it") from None
