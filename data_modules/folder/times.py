"""A manifest's `start` and `end` cells, as seconds on a player's clock."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from actrec.errors import BadFile
from actrec.readers.skeleton import read_skeleton
from actrec.readers.video import Video
from actrec.records import SKELETON_FPS, Recording
from data_modules.folder.sheet import Row, Unit

TIME = re.compile(r"((?:\d{1,4}:){0,2})((?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e[+-]?0?\d)?)(m?s)?", re.IGNORECASE)
THOUSANDS = re.compile(r"\s(?=\d{3}\b|m?s$)|,(?=\d{3}\.)|\.(?=\d{3},)")  # a mark is sure to be one if the other follows
GROUPED = re.compile(r"[1-9]\d{0,2}([,.\s]\d{3}){1,2}")  # in a frame number, a mark can only set off thousands
SPARE_FRAMES = 2  # a header often counts a few more than there are


class Times:
    """Frame numbers include both ends. They count from 1, or from 0 if any row has a frame 0."""

    def __init__(self, manifest: Path, rows: list[Row], delimiter: str, unit: Unit, notes: list[str]) -> None:
        self.manifest, self.unit = manifest, unit
        comma_decimals = any("," in row.start + row.end for row in rows)
        self._doubtful = "," if delimiter == "," else "." if comma_decimals else None  # it may set off thousands
        self._edges, self._fps = lru_cache(1024)(_edges), lru_cache(1024)(_fps)
        if unit == "frames":
            self._first = 0 if any(self._frame(row.start, row) == 0 for row in rows) else 1
            notes.append(f"Frames are counted from {self._first}, and a clip includes its start and its end.")

    def seconds(self, row: Row, whole: Recording) -> tuple[float | None, float | None]:
        if self.unit == "frames":
            return self._of_frames(row, whole)
        start, end = self._time(row.start, row), self._time(row.end, row)
        if end is not None and end <= (start or 0):
            raise self._backwards(row, f"{end:g} s")
        return start, end

    def _of_frames(self, row: Row, whole: Recording) -> tuple[float | None, float | None]:
        start, end = self._frame(row.start, row), self._frame(row.end, row)
        first, stop = (start or self._first) - self._first, None if end is None else end - self._first + 1
        if stop is not None and stop <= first:
            raise self._backwards(row, f"frame {end}")
        edges = self._edges(whole.video) if whole.video and (first or stop) else None
        if edges is None:
            fps = self._fps(whole.skeleton)
            return first / fps, stop and stop / fps
        total = len(edges) - 1
        if first >= total or (stop or 0) > total + SPARE_FRAMES:
            cause = f"line {row.line} reaches frame {end or start}, and {whole.id} has {total:,} frames"
            raise BadFile(self.manifest, cause, "Correct it, or the unit; an empty `end` means the end of the file")
        return float(edges[first]) if first else None, stop and float(edges[min(stop, total)])

    def _frame(self, text: str, row: Row) -> int | None:
        if not text:
            return None
        match = TIME.fullmatch(re.sub(r"\D", "", text) if GROUPED.fullmatch(text) else text.replace(",", "."))
        if not match or match[1] or match[3] or not float(match[2]).is_integer():
            raise BadFile(self.manifest, f"line {row.line} has the frame `{text}`", "Write a whole number")
        return int(float(match[2]))

    def _time(self, text: str, row: Row) -> float | None:
        """Read 90, 1.5, 1,5, 1:30, 0:01:30 or 1500 ms. A cell that shows its unit is in that unit."""
        if not text:
            return None
        doubtful = ",." if self.unit == "milliseconds" or text.lower().endswith("ms") else self._doubtful
        if doubtful and re.fullmatch(rf"[1-9]\d{{0,2}}[{doubtful}]\d{{3}}( ?ms)?", text):
            cause = f"line {row.line} has the time `{text}`, which may be thousands or a decimal"
            form = "as a whole number" if doubtful == ",." else "with a decimal point"
            raise BadFile(self.manifest, cause, f"Write every time {form} and with no thousands mark")
        if not (match := TIME.fullmatch(THOUSANDS.sub("", text).replace(",", "."))):
            remedy = f"Write {self.unit}, as in 90.5, or 0:01:30.5"
            raise BadFile(self.manifest, f"line {row.line} has the time `{text}`", remedy)
        clock, number, mark = match.groups(default="")
        if not clock and (mark.lower() == "ms" or (not mark and self.unit == "milliseconds")):
            return float(number) / 1000
        minutes = sum(int(part) * 60**power for power, part in enumerate(reversed(clock.split(":")[:-1])))
        return 60 * minutes + float(number)

    def _backwards(self, row: Row, end: str) -> BadFile:
        cause = f"line {row.line} ends at {end}, which is not after its start"
        return BadFile(self.manifest, cause, "Give the time at which the clip ends, not its length")


def _edges(video: Path) -> np.ndarray | None:
    """None for a video that cannot be read. It is reported with the others, when the clips are checked."""
    try:
        return Video(video).edges
    except BadFile:
        return None


def _fps(skeleton: Path | None) -> float:
    """Only an .npz file can give its own. One that cannot be read is reported later, as a video is."""
    try:
        return read_skeleton(skeleton).fps if skeleton and skeleton.suffix.lower() == ".npz" else SKELETON_FPS
    except BadFile:
        return SKELETON_FPS
