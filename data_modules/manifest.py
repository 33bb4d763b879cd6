"""Users' clips as the rows of a CSV file."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from actrec.errors import BadFile
from actrec.readers.skeleton import PLAIN_SKELETON_SUFFIXES, SKELETON_SUFFIXES, skeleton_beside
from actrec.records import Recording
from data_modules.sheet import Row, read_sheet
from data_modules.user_clips import SPLITS, UserClips, composed, spellings, tidy

TIME = re.compile(r"((?:\d{1,4}:){0,2})((?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e[+-]?0?\d)?)s?", re.IGNORECASE)
THOUSANDS = re.compile(r"\s(?=\d{3}\b|s$)|,(?=\d{3}\.)|\.(?=\d{3},)")  # a mark is sure to be one if the other follows


def read_manifest(manifest: Path, root: Path | None, separators: str) -> UserClips:
    """Paths start from `root` or from the manifest's folder, whichever holds more of them."""
    clips = UserClips()
    rows, delimiter = read_sheet(manifest, clips.notes)
    locate = _locator()
    bases = list(dict.fromkeys([root or manifest.parent, manifest.parent]))
    base = max(bases, key=lambda base: sum(os.path.lexists(locate(base, row.path)) for row in rows[:100]))
    comma_decimals = any("," in row.start + row.end for row in rows)
    doubtful = "," if delimiter == "," else "." if comma_decimals else None
    split_given = any(row.split for row in rows)
    groups = spellings((tidy(row.group) for row in rows), clips.notes)

    found: dict[str, tuple[Recording, Row]] = {}
    for row in rows:
        if not row.path:
            raise BadFile(manifest, f"line {row.line} has no path", "Fill it in, or remove the row")
        if split_given and row.split.lower() not in SPLITS:
            cause = f"line {row.line} has " + (f"the split `{row.split}`" if row.split else "no split")
            raise BadFile(manifest, cause, "Write train, val or test in every row, or in none")
        start, end = (_seconds(text, doubtful, manifest, row.line) for text in (row.start, row.end))
        if end is not None and end <= (start or 0):
            cause = f"line {row.line} ends at {end:g} s, which is not after its start"
            raise BadFile(manifest, cause, "Give the time at which the clip ends, not its length")
        clip = _recording(locate(base, row.path), base, start, end)
        cells = (re.split(f"[{re.escape(separators)}]", cell) if separators else [cell] for cell in row.labels)
        labels = [label for cell in cells for part in cell if (label := tidy(part))]
        clip = replace(clip, group=groups[tidy(row.group)] or None)
        first, first_row = found.get(clip.id, (clip, row))
        if first.group != clip.group or SPLITS.get(first_row.split.lower()) != SPLITS.get(row.split.lower()):
            cause = f"lines {first_row.line} and {row.line} put {clip.id} in different groups or splits"
            raise BadFile(manifest, cause, "Keep one of them")
        found[clip.id] = replace(clip, labels=(*first.labels, *labels)), first_row

    clips.recordings = [clip for clip, _ in found.values()]
    clips.splits = {clip.id: SPLITS[row.split.lower()] for clip, row in found.values() if split_given}
    if len(found) < len(rows):
        clips.notes.append(f"{len(rows) - len(found):,} rows repeat a clip. It is used once, with all its labels.")
    if any(clip.video is None and (clip.start or clip.end) for clip in clips.recordings):
        clips.notes.append("A skeleton alone has no frame rate, so its times assume 30 frames a second.")
    if blank := [row.line for clip, row in found.values() if not clip.labels]:
        if not any(len(set(clip.labels)) > 1 for clip in clips.recordings):
            raise BadFile(manifest, f"line {blank[0]} has no label", "Fill it in, or remove the row")
        clips.notes.append(f"{len(blank):,} clips have no label, and are taken to show none of the classes.")
    return clips


def _recording(path: Path, base: Path, start: float | None, end: float | None) -> Recording:
    name = composed((path.relative_to(base) if path.is_relative_to(base) else path).as_posix())
    if start or end:
        name += f"@{start or 0:.10g}-{'' if end is None else f'{end:.10g}'}"
    if path.suffix.lower() in SKELETON_SUFFIXES and not os.path.isdir(path):  # noqa: PTH112  it never raises
        return Recording(name, skeleton=path, start=start or None, end=end)
    beside = skeleton_beside(path) if os.path.lexists(path) else None
    plain = beside is not None and beside.suffix.lower() in PLAIN_SKELETON_SUFFIXES
    return Recording(name, video=path, skeleton=beside if plain else None, start=start or None, end=end)


def _locator() -> Callable[[Path, str], Path]:
    """Give a function that finds a path as Windows or macOS would, whatever its case and Unicode form."""

    @cache
    def children(folder: Path) -> dict[str, Path]:
        try:
            return {tidy(child.name).casefold(): child for child in sorted(folder.iterdir())}
        except (OSError, ValueError):
            return {}

    def locate(base: Path, text: str) -> Path:
        path = Path(os.path.normpath(base / os.path.expanduser(text.replace("\\", "/"))))  # noqa: PTH111  as above
        if os.path.lexists(path):
            return path
        found = Path(path.anchor)
        for part in path.parts[1:]:
            exact = found / part
            found = exact if os.path.lexists(exact) else children(found).get(tidy(part).casefold(), exact)
        return found

    return locate


def _seconds(text: str, doubtful: str | None, manifest: Path, line: int) -> float | None:
    """Read 90, 1.5, 1,5, 1:30 or 0:01:30. The mark `doubtful` may, in this file, set off thousands."""
    if not text:
        return None
    if doubtful and re.fullmatch(rf"[1-9]\d{{0,2}}[{doubtful}]\d{{3}}", text):
        cause = f"line {line} has the time `{text}`, which may be thousands or a decimal"
        raise BadFile(manifest, cause, "Write every time with a decimal point and no thousands mark")
    if not (match := TIME.fullmatch(THOUSANDS.sub("", text).replace(",", "."))):
        raise BadFile(manifest, f"line {line} has the time `{text}`", "Write seconds, as in 90.5, or 0:01:30.5")
    minutes = sum(int(part) * 60**power for power, part in enumerate(reversed(match[1].split(":")[:-1])))
    return 60 * minutes + float(match[2])
