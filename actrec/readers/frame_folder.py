"""A folder of pictures as a video."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted, ns
from PIL import Image, ImageOps

from actrec.errors import BadFile
from actrec.readers.pixels import check_resolution, resize, shrink

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
FOLDER_FPS = 30


def list_frames(folder: Path) -> list[Path]:
    """Give a folder's frames in natural order, so that 2 comes before 10."""
    images = [p for p in folder.iterdir() if p.suffix.lower() in IMAGE_SUFFIXES and not p.name.startswith(".")]
    # NW-UCLA and CAD-60 keep depth maps and masks beside their colour frames.
    colour = [p for p in images if p.stem.lower().endswith("_rgb") or p.stem.lower().startswith("rgb_")]
    return natsorted(sorted(colour or images), key=lambda p: p.stem, alg=ns.IGNORECASE)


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
