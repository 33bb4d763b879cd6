"""Users' clips as the rows of a CSV file."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from actrec.errors import BadFile
from actrec.readers.skeleton import PLAIN_SKELETON_SUFFIXES, is_skeleton, skeleton_beside
from actrec.readers.skeleton.keypoints import is_coco_results, is_openpose
from actrec.records import Recording
from data_modules.folder.lists import is_list, read_kinetics, read_list
from data_modules.folder.sheet import NoHeader, Row, Unit, read_sheet
from data_modules.folder.times import Times
from data_modules.folder.user_clips import SPLITS, UserClips, composed, spellings, tidy


def read_manifest(
    manifest: Path, root: Path | None, separators: str, unit: Unit | None = None, names: dict[int, str] | None = None
) -> UserClips:
    """Paths start from `root` or from the manifest's folder, whichever holds more of them. `names` is a label map."""
    clips, locate = UserClips(), _locator()
    bases = list(dict.fromkeys([root or manifest.parent, manifest.parent]))
    try:
        rows, delimiter, unit = read_sheet(manifest, unit, clips.notes)
    except NoHeader:
        listed = read_kinetics(manifest, bases[0], clips.notes)
        if listed is None and not is_list(manifest):
            raise
        rows = listed or read_list(manifest, names, lambda clip: any(locate(b, clip).is_dir() for b in bases))
        delimiter, unit, separators = ",", "seconds", ""
    base = max(bases, key=lambda base: sum(os.path.lexists(locate(base, row.path)) for row in rows[:100]))
    times = Times(manifest, rows, delimiter, unit, clips.notes)
    split_given = any(row.split for row in rows)
    groups = spellings((tidy(row.group) for row in rows), clips.notes)

    found: dict[str, tuple[Recording, Row]] = {}
    for row in rows:
        if not row.path:
            raise BadFile(manifest, f"line {row.line} has no path", "Fill it in, or remove the row")
        if split_given and row.split.lower() not in SPLITS:
            cause = f"line {row.line} has " + (f"the split `{row.split}`" if row.split else "no split")
            raise BadFile(manifest, cause, "Write train, val or test in every row, or in none")
        whole = _recording(locate(base, row.path), base)
        clip = _part(whole, *times.seconds(row, whole))
        cells = (re.split(f"[{re.escape(separators)}]", cell) if separators else [cell] for cell in row.labels)
        labels = [label for cell in cells for part in cell if (label := tidy(part))]
        first, first_row = found.get(clip.id, (clip, row))
        clip = replace(clip, group=groups[tidy(row.group)] or first.group)
        moved = SPLITS.get(first_row.split.lower()) != SPLITS.get(row.split.lower())
        if moved or first.group not in (None, clip.group):
            cause = f"lines {first_row.line} and {row.line} put {clip.id} in different groups or splits"
            raise BadFile(manifest, cause, "Keep one of them")
        found[clip.id] = replace(clip, labels=(*first.labels, *labels)), first_row

    clips.recordings = [clip for clip, _ in found.values()]
    clips.splits = {clip.id: SPLITS[row.split.lower()] for clip, row in found.values() if split_given}
    if len(found) < len(rows):
        clips.notes.append(f"{len(rows) - len(found):,} rows repeat a clip. It is used once, with all its labels.")
    if unit != "frames" and any(clip.video is None and (clip.start or clip.end) for clip in clips.recordings):
        clips.notes.append("A skeleton alone counts 30 frames a second, unless it is an .npz file with `fps`.")
    if blank := [row.line for clip, row in found.values() if not clip.labels]:
        if not any(len(set(clip.labels)) > 1 for clip in clips.recordings):
            raise BadFile(manifest, f"line {blank[0]} has no label", "Fill it in, or remove the row")
        clips.notes.append(f"{len(blank):,} clips have no label, and are taken to show none of the classes.")
    return clips


def _recording(path: Path, base: Path) -> Recording:
    name = composed((path.relative_to(base) if path.is_relative_to(base) else path).as_posix())
    if is_skeleton(path):
        return Recording(name, skeleton=path)
    beside = skeleton_beside(path) if os.path.lexists(path) else None
    plain = beside is not None and (
        beside.suffix.lower() in PLAIN_SKELETON_SUFFIXES or is_openpose(beside) or is_coco_results(beside)
    )
    return Recording(name, video=path, skeleton=beside if plain else None)


def _part(whole: Recording, start: float | None, end: float | None) -> Recording:
    if not start and not end:
        return whole
    name = f"{whole.id}@{start or 0:.10g}-{'' if end is None else f'{end:.10g}'}"
    return replace(whole, id=name, start=start or None, end=end)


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
