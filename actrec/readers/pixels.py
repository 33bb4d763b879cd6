"""One picture as upright RGB, at the size that a player shows or smaller."""

import threading
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from actrec.errors import BadFile

Size = tuple[int, int]  # width, height

MAX_PIXELS = 8192 * 4320
# For a decoder, which would otherwise allocate whatever a frame claims. It counts its padding too.
DECODER_LIMIT = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 10)}


class _Scaler(threading.local):
    """Setting a scaler up costs more than converting a small frame, so each thread keeps one."""

    def __init__(self) -> None:
        self.reformatter = VideoReformatter()


_scaler = _Scaler()


def to_rgb(frame: av.VideoFrame, max_side: int | None = None, size: Size | None = None) -> np.ndarray:
    """Give (H, W, 3) uint8, upright, with no side longer than `max_side`.

    Pass the `upright_size` of a stream's first frame as `size`, to honour its pixel shape and to keep
    one size throughout.
    """
    transposed, down, right = orientation(frame)
    width, height = shrink(size or upright_size(frame), max_side)
    if transposed:
        width, height = height, width
    rgb = _scaler.reformatter.reformat(frame, width, height, "rgb24", interpolation="BICUBIC", threads=1)
    pixels = rgb.to_ndarray()
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::right])


def upright_size(frame: av.VideoFrame, pixel_aspect: Fraction | None = None) -> Size:
    """Give the size on screen. `pixel_aspect` is the stream's `sample_aspect_ratio`."""
    width = max(1, round(frame.width * (pixel_aspect or 1)))
    return (frame.height, width) if orientation(frame)[0] else (width, frame.height)


def orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Say whether to transpose the stored picture, and then the steps (±1) along its rows and columns."""
    # `frame.rotation` hides mirroring, and `frame.side_data` makes a cycle that keeps the frame in memory.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()  # (x, y) goes to (ax + cy, bx + dy)
    transposed = abs(b) > abs(a)
    down, right = (b, c) if transposed else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if right < 0 else 1


def shrink(size: Size, max_side: int | None) -> Size:
    if max_side is None or max(size) <= max_side:
        return size
    width, height = (max(1, round(side * max_side / max(size))) for side in size)
    return width, height


def resize(rgb: np.ndarray, size: Size) -> np.ndarray:
    """Resize with antialiasing."""
    smaller = size[0] < rgb.shape[1]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if smaller else cv2.INTER_LINEAR)


def check_resolution(path: Path | str, size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise BadFile(path, f"{size[0]} × {size[1]} pixels is more than 8K, the limit", "Scale it down")
