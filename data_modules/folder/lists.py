"""Other tools' lists of clips, as a manifest's rows: `path label` lines, and Kinetics' CSV."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from actrec.errors import BadFile
from actrec.readers.video import VIDEO_SUFFIXES, Video
from data_modules.files import entries, is_folder, read_text
from data_modules.folder.sheet import Row, heading, read_table
from data_modules.folder.user_clips import tidy

_SUFFIXES = (".txt", ".list", ".lst")
_SLACK = 2  # seconds by which a trimmed video may pass its interval
_NUMBERED = re.compile(r"(\d{1,6})[\s,;]+(\S.*)")
_LINE = re.compile(r"(.*?)((?:\s+\d{1,9})*)")
_UCF = re.compile(r"(v_[A-Za-z]+_g\d\d)_c\d\d\b")  # the clips of a group are cut from one video
_KINETICS = ("label", "youtube id", "time start", "time end")


def read_label_map(path: Path) -> dict[int, str]:
    """A name a line, counted from 0; or a number and a name, as in UCF-101's classInd.txt."""
    lines = read_text(path).rstrip().splitlines()
    filled = [tidy(line) for line in lines if line.strip()]
    filled = (
        filled[1:] if filled and re.fullmatch(r"(id|index)[\s,;]+(name|label|class)", filled[0].lower()) else filled
    )
    if filled and all(numbered := [_NUMBERED.fullmatch(line) for line in filled]):
        names = {int(found[1]): found[2].strip('"') for found in numbered if found}
    elif len(filled) == len(lines):
        names = dict(enumerate(filled))
    else:
        raise BadFile(
            path, "it has a blank line, so the classes' numbers are in doubt", "Remove it, or number each line"
        )
    if not names or len(set(names.values())) < len(filled):
        raise BadFile(path, "it is empty, or repeats a number or a name", "Give each class one line")
    return names


def is_list(path: Path) -> bool:
    """By its suffix or, as SlowFast's lists are called .csv, by a space and a number at the end of every line."""
    lines = read_text(path).strip().splitlines()
    return path.suffix.lower() in _SUFFIXES or (bool(lines) and all(re.search(r"[^,;\s] \d+\s*$", x) for x in lines))


def read_list(path: Path, names: dict[int, str] | None, is_frames: Callable[[str], bool]) -> list[Row]:
    """A line is a path and its labels' numbers. A folder of frames may give their count first.

    A line with no number takes its folder's name, as in UCF-101's test lists.
    """
    if names is None and (beside := path.with_name("classInd.txt")).is_file():
        names = read_label_map(beside)
    lines = [_LINE.fullmatch(text.strip()) for text in read_text(path).splitlines()]
    rows, has_frames = [], any(found and len(found[2].split()) > 1 and is_frames(found[1]) for found in lines)
    for line, found in enumerate(lines, 1):
        if not found or not found[0]:
            continue
        clip, numbers = found[1], [int(each) for each in found[2].split()]
        if len(numbers) > 1 and has_frames and Path(clip).suffix.lower() not in VIDEO_SUFFIXES:
            numbers = numbers[1:]  # also for a folder that is missing
        if unknown := [each for each in numbers if names and each not in names]:
            cause = f"line {line} has the label {unknown[0]}, which the label map lacks"
            raise BadFile(path, cause, "Give --data.label_map the map of this list")
        folder = Path(clip.replace("\\", "/")).parent.name
        if not numbers and folder not in (names or {}).values():
            raise BadFile(
                path, f"line {line} has no label", "Write each line as `path 3`, or start a CSV file with path,label"
            )
        labels = tuple(names[each] if names else f"{each:03}" for each in numbers) or (folder,)
        rows.append(Row(line, labels, clip, group=source[1] if (source := _UCF.search(clip)) else ""))
    if not rows:
        raise BadFile(path, "it lists no clips", "Write a line for each, as `path 3`")
    return rows


def read_kinetics(path: Path, root: Path, notes: list[str]) -> list[Row] | None:
    """None for another kind of file. A video is ID_START_END or ID, at any depth, and may be missing."""
    if not (table := read_table(path, lambda cells: set(_KINETICS) <= set(map(heading, cells)))):
        return None
    videos, rows, listed = _videos(root), [], 0
    for line, values in table[1]:
        cells = dict(zip(map(heading, table[0]), values, strict=False))
        label, video, *times = (cells[name] for name in _KINETICS)
        if not label or not all(re.fullmatch(r"\d+([.,]0*)?", each) for each in times):
            raise BadFile(path, f"line {line} lacks its label or its whole seconds", "Download the file again")
        start, end, listed = *(int(re.split("[.,]", each)[0]) for each in times), listed + 1
        if file := videos.get(f"{video}_{start:06}_{end:06}") or videos.get(video):
            split = cells.get("split", "").lower().replace("validate", "val")
            cut = (str(start), str(end)) if file.stem == video and _is_longer(file, end - start + _SLACK) else ()
            rows.append(Row(line, (label,), str(file), video, split, *cut))
    if not rows:
        raise BadFile(
            path, f"none of its videos is in {root}", "Give --data.root the folder of the ID_START_END.mp4 files"
        )
    if len(rows) < listed:
        notes.append(f"Partial data: {len(rows):,} of the {listed:,} videos of {path.name} are here.")
    return rows


def _is_longer(file: Path, seconds: float) -> bool:
    with suppress(BadFile):  # it is listed later, with all that cannot be read
        return Video(file).duration > seconds
    return False


def _videos(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for each in entries(folder):
        if is_folder(each):
            found |= _videos(Path(each.path))
        elif Path(each.name).suffix.lower() in VIDEO_SUFFIXES:
            found[Path(each.name).stem] = Path(each.path)
    return found
