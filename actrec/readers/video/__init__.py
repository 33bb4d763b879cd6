"""Frames from a video file or a folder of pictures: upright RGB, as a player shows them."""

import copy
import math
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from actrec.errors import ActrecError, BadFile, accessing, require_within
from actrec.readers.video.frame_array import FrameArray
from actrec.readers.video.frame_folder import IMAGE_SUFFIXES, FrameFolder
from actrec.readers.video.pixels import shrink
from actrec.readers.video.video_file import VideoFile

__all__ = ["IMAGE_SUFFIXES", "VIDEO_SUFFIXES", "FrameArray", "Video", "read_frames"]

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov"}
    | {".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
    | {".264", ".265", ".avc", ".h264", ".h265", ".hevc", ".ivf", ".m1v", ".m2v", ".mjpeg", ".mjpg"}  # bare streams
    | {".f4v", ".m2t", ".qt"}
)
MAX_READ_BYTES = 4 * 2**30

# Matroska rounds times to milliseconds, so a frame counts as on screen this much before its stamp.
_SLACK = 0.00051


class Video:
    """A video, or the frames of it that start from `start` and before `end`, in seconds on a player's clock.

    Indices and `times` count from the part's first frame, which a player shows at `offset`. That is not 0 even for a
    whole file, if its sound starts first. No file stays open between calls.
    """

    def __init__(self, path: Path | str | FrameArray, start: float | None = None, end: float | None = None) -> None:
        self.path = Path("the frames" if isinstance(path, FrameArray) else path)
        self._source = path if isinstance(path, FrameArray) else _open(self.path)
        self.size: tuple[int, int] = self._source.size  # upright width and height
        self.edges: np.ndarray = self._source.edges  # when each frame of the whole file starts, and the last ends
        self.total: int = len(self.edges) - 1  # frames in the whole file
        self.file_end: float = self._source.end  # where a player stops
        self._cut(start, end)

    def part(self, start: float | None, end: float | None) -> "Video":
        """Give `Video(path, start, end)`, without opening the file or listing the folder again."""
        part = copy.copy(self)
        part._cut(start, end)
        return part

    def _cut(self, start: float | None, end: float | None) -> None:
        edges = self.edges
        bounds = np.array([start or 0.0, math.inf if end is None else end])
        first, stop = edges[:-1].searchsorted(bounds - _SLACK).tolist()
        if first >= stop or np.isnan(bounds).any():
            cause = f"it has no frame from {bounds[0]:g} s to {'its end' if end is None else f'{end:g} s'}"
            raise BadFile(self.path, cause, f"Give a start and a later end from {edges[0]:g} s to {edges[-1]:g} s")
        self.first: int = first  # the index, in the whole file, of the part's first frame
        self.offset = float(edges[first])
        self.times: np.ndarray = edges[first:stop] - edges[first]
        self.duration = float(edges[stop] - edges[first])

    def __len__(self) -> int:
        return len(self.times)

    def at(self, seconds: ArrayLike) -> np.ndarray:
        """Give the index of the frame on screen at each time. Outside the video it is the nearest frame."""
        return np.maximum(self.times.searchsorted(np.asarray(seconds) + _SLACK, side="right") - 1, 0)

    def read(self, indices: ArrayLike, max_side: int | None = None) -> np.ndarray:
        """Give (T, H, W, 3) uint8, scaled down to `max_side`. Indices may repeat and come in any order.

        Where the packets promise a frame more than decodes, the last real frame stands in for it.
        """
        require_within("max_side", 1 if max_side is None else max_side, 1)
        wanted = self._checked(indices)
        width, height = self._size_within_limit(len(wanted), max_side)
        frames = np.empty((len(wanted), height, width, 3), np.uint8)
        distinct = np.unique(wanted)
        for index, rgb in zip(distinct, self._source.pictures(distinct + self.first, max_side), strict=True):
            frames[wanted == index] = rgb
        return frames

    def check(self) -> None:
        """Decode the whole file, and raise BadFile if any of it is damaged."""
        self._source.count()

    def _checked(self, indices: ArrayLike) -> np.ndarray:
        wanted = np.asarray(indices)
        if wanted.ndim != 1 or (wanted.size and wanted.dtype.kind not in "iu"):
            raise ActrecError(f"{self.path}: the frame indices are not a list of whole numbers. Give one.")
        outside = wanted[(wanted < 0) | (wanted >= len(self))]
        if outside.size:
            raise BadFile(self.path, f"it has no frame {outside[0]}", f"Ask for frames 0 to {len(self) - 1}")
        return wanted.astype(np.int64)

    def _size_within_limit(self, count: int, max_side: int | None) -> tuple[int, int]:
        width, height = shrink(self.size, max_side)
        needed = count * height * width * 3
        if needed > MAX_READ_BYTES:
            cause = (
                f"{count} frames of {width} × {height} need {needed / 2**30:.1f} GiB, "
                f"and one read is limited to {MAX_READ_BYTES // 2**30} GiB"
            )
            raise BadFile(self.path, cause, "Ask for fewer frames at a time")
        return width, height


def read_frames(path: Path | str, indices: ArrayLike | None = None) -> np.ndarray:
    """Give the frames at `indices`, or all of them, as upright RGB: (T, H, W, 3) uint8."""
    video = Video(path)
    if indices is None:
        video._size_within_limit(len(video), None)
        indices = range(min(len(video), video._source.count()))
    return video.read(indices)


def _open(path: Path) -> VideoFile | FrameFolder:
    with accessing(path):
        if path.is_dir():
            return FrameFolder(path)
        if not path.is_file():
            cause = "it is not an ordinary file" if path.exists() else "there is no such file or folder"
            raise BadFile(path, cause, "Check the path")
        if path.suffix.lower() in IMAGE_SUFFIXES:
            raise BadFile(path, "it is a single picture", "Give a video, or the folder that holds the frames")
        return VideoFile(path)
