"""One picture as upright RGB, at the size that a player shows or smaller."""

import threading
from pathlib import Path
from typing import SupportsFloat

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from actrec.errors import BadFile
from actrec.readers.video.hdr import HLG, PQ, tone_map

Size = tuple[int, int]  # width, height

MAX_PIXELS = 8192 * 4320
# For a decoder, which would otherwise allocate whatever a frame claims. It counts its padding too.
DECODER_LIMIT = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 10)}


class _Scaler(threading.local):
    """Setting a scaler up costs more than converting a small frame, so each thread keeps one."""

    def __init__(self) -> None:
        self.reformatter = VideoReformatter()


_scaler = _Scaler()


class Canvas:
    """The one size at which a stream's frames are shown: that of the first."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: SupportsFloat | None) -> None:
        self.size = upright_size(first, pixel_aspect)
        self._aspects = {(first.width, first.height): pixel_aspect}

    def note(self, frame: av.VideoFrame, stream: av.VideoStream) -> None:
        """Call it as a frame is decoded. Pixels may change shape with the size, and only the decoder says so."""
        if (stored := (frame.width, frame.height)) not in self._aspects:
            self._aspects[stored] = stream.codec_context.sample_aspect_ratio

    def draw(self, frame: av.VideoFrame, max_side: int | None) -> np.ndarray:
        return to_rgb(frame, max_side, self.size, self._aspects[frame.width, frame.height])


def to_rgb(
    frame: av.VideoFrame,
    max_side: int | None = None,
    size: Size | None = None,
    pixel_aspect: SupportsFloat | None = None,
) -> np.ndarray:
    """Give (H, W, 3) uint8, upright, with no side longer than `max_side`. Given a `size`, it is fitted into that."""
    transposed, down, right = orientation(frame)
    own = upright_size(frame, pixel_aspect)
    size = shrink(size or own, max_side)
    width, height = _fitted(own, size)[:: -1 if transposed else 1]
    hdr = frame.color_trc in (PQ, HLG)
    form = "rgb48le" if hdr else "rgb24"
    pixels = _scaler.reformatter.reformat(frame, width, height, form, interpolation="BICUBIC", threads=1).to_ndarray()
    if hdr:
        pixels = tone_map(pixels, frame.color_trc, frame.color_primaries)
    return _padded(np.ascontiguousarray((pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::right]), size)


def upright_size(frame: av.VideoFrame, pixel_aspect: SupportsFloat | None = None) -> Size:
    """Give the size on screen. `pixel_aspect` is the stream's `sample_aspect_ratio`."""
    width = max(1, round(frame.width * float(pixel_aspect or 1)))
    return (frame.height, width) if orientation(frame)[0] else (width, frame.height)


def orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Say whether to transpose the stored picture, and then the steps (±1) along its rows and columns."""
    # `frame.rotation` hides mirroring, and `frame.side_data` makes a cycle that keeps the frame in memory.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # (x, y) goes to (ax + cy, bx + dy)
    transposed = abs(b) > abs(a)
    down, right = (b, c) if transposed else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if right < 0 else 1


def shrink(size: Size, max_side: int | None) -> Size:
    if max_side is None or max(size) <= max_side:
        return size
    width, height = (max(1, round(side * max_side / max(size))) for side in size)
    return width, height


def resize(rgb: np.ndarray, size: Size) -> np.ndarray:
    """Resize with antialiasing. A picture of another shape keeps its proportions, between black bars."""
    fitted = _fitted((rgb.shape[1], rgb.shape[0]), size)
    smaller = fitted[0] < rgb.shape[1]
    return _padded(cv2.resize(rgb, fitted, interpolation=cv2.INTER_AREA if smaller else cv2.INTER_LINEAR), size)


def _fitted(own: Size, size: Size) -> Size:
    """Give the largest size with the proportions of `own` inside `size`, or `size` if only rounding parts them."""
    if abs(own[0] * size[1] - own[1] * size[0]) <= sum(own):
        return size
    scale = min(size[0] / own[0], size[1] / own[1])
    return max(1, round(own[0] * scale)), max(1, round(own[1] * scale))


def _padded(rgb: np.ndarray, size: Size) -> np.ndarray:
    across, down = size[0] - rgb.shape[1], size[1] - rgb.shape[0]
    if not across and not down:
        return rgb
    return np.pad(rgb, [(down // 2, down - down // 2), (across // 2, across - across // 2), (0, 0)])


def check_resolution(path: Path | str, size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise BadFile(path, f"{size[0]} × {size[1]} pixels is more than 8K, the limit", "Scale it down")
