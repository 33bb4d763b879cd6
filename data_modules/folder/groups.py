"""The groups of users' clips: from a manifest's cells, from a pattern in the names, or from their file."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from actrec.errors import ActrecError
from actrec.records import Recording
from data_modules.folder.user_clips import UserClips, composed, some, spellings, tidy

FILES_TO_SPLIT = 3  # one each to train, validate and test on


def _source(clip: Recording) -> Path:
    source = clip.video or clip.skeleton
    assert source is not None
    return source


def compile_pattern(pattern: str | None) -> re.Pattern[str] | None:
    if pattern is None:
        return None
    example = "For anna_walk.mp4, '^([^_]+)_' gives anna"
    try:
        compiled = re.compile(composed(pattern))
    except re.error as error:
        raise ActrecError(f"--data.group_pattern {pattern} is invalid: {error}. {example}.") from error
    if not compiled.groups:
        raise ActrecError(f"--data.group_pattern {pattern} has no capture in parentheses. {example}.")
    return compiled


def fill_groups(clips: UserClips, pattern: re.Pattern[str] | None) -> list[Recording]:
    """Give a group to each clip with none: its file's, else the pattern's, else that of the row above.

    A spreadsheet exports merged cells with the group on their first row alone.
    """
    recordings = _from_the_same_file(clips.recordings)
    recordings = _from_the_name(recordings, pattern) if pattern else _from_above(recordings, clips.splits)
    filled = [new for old, new in zip(clips.recordings, recordings, strict=True) if new.group and not old.group]
    if filled and any(clip.group for clip in clips.recordings):
        origin = "its file's other rows, or else from " + ("its name" if pattern else "the row above")
        examples = some((f"{clip.id} is in {clip.group}" for clip in filled), 2)
        clips.notes.append(f"A clip with an empty group takes one from {origin}: {examples}.")
    spelling = spellings((clip.group for clip in recordings if clip.group), clips.notes)
    recordings = [replace(clip, group=clip.group and spelling[clip.group]) for clip in recordings]
    _check_shared_files(recordings, clips.notes)
    return recordings


def _from_the_same_file(recordings: list[Recording]) -> list[Recording]:
    """The nearest group above, or for a file's first rows the nearest below."""
    current = {_source(clip): clip.group for clip in reversed(recordings) if clip.group}
    filled = []
    for clip in recordings:
        if clip.group:
            current[_source(clip)] = clip.group
        filled.append(replace(clip, group=current.get(_source(clip))))
    return filled


def _from_above(recordings: list[Recording], splits: dict[str, str]) -> list[Recording]:
    """A group never reaches into another split, and a file whose rows lie apart keeps the group of its first."""
    filled: list[Recording] = []
    of_file: dict[Path, str | None] = {}
    for clip in recordings:
        above = filled[-1].group if filled and splits.get(filled[-1].id) == splits.get(clip.id) else None
        filled.append(replace(clip, group=clip.group or of_file.setdefault(_source(clip), above)))
    return filled


def _from_the_name(recordings: list[Recording], pattern: re.Pattern[str]) -> list[Recording]:
    """If the manifest puts anna_1.mp4 in `Anna Berg`, then the capture `anna` stands for that group."""

    def capture(clip: Recording) -> str:
        match = pattern.search(composed(_source(clip).name))
        return tidy(match[1] or "") if match else ""

    typed = defaultdict(set)
    for clip in recordings:
        if clip.group and capture(clip):
            typed[capture(clip).casefold()].add(clip.group)
    alias = {name: groups.pop() for name, groups in typed.items() if len(groups) == 1}
    grouped = [replace(c, group=c.group or alias.get(capture(c).casefold(), capture(c))) for c in recordings]
    if unmatched := [_source(clip).name for clip in grouped if not clip.group]:
        raise ActrecError(
            f"--data.group_pattern {pattern.pattern} finds no group in {len(unmatched):,} of "
            f"{len(grouped):,} names: {some(unmatched)}. Change the pattern, or rename the files."
        )
    return grouped


def _check_shared_files(recordings: list[Recording], notes: list[str]) -> None:
    """People may take turns in one file, but no frame may belong to two groups."""
    furthest: dict[Path, Recording] = {}
    shared = {}
    for clip in sorted(recordings, key=lambda clip: clip.start or 0):
        last = furthest.setdefault(_source(clip), clip)
        if last.group != clip.group:
            if (clip.start or 0) < (last.end or math.inf):
                raise ActrecError(
                    f"{last.id} and {clip.id} share frames, but are in the groups {last.group} and {clip.group}, "
                    "so a model could be tested on what it learnt. Give them one group, or times that do not overlap."
                )
            shared[_source(clip)] = _source(clip).name
        furthest[_source(clip)] = max(last, clip, key=lambda each: each.end or math.inf)
    if shared:
        names = some(shared.values())
        notes.append(f"These files hold several groups, so each can lie on both sides of a split: {names}.")


def group_by_file(recordings: list[Recording], splits: dict[str, str], notes: list[str]) -> list[Recording]:
    """Make each file that was cut into several ungrouped clips a group, since its clips look alike."""
    parts, homes = defaultdict(list), defaultdict(set)
    for clip in recordings:
        if clip.group is None:
            parts[_source(clip)].append(clip)
        for label in clip.labels:
            homes[label].add(_source(clip))
    cut = {file: clips for file, clips in parts.items() if len(clips) > 1}
    if not cut:
        return recordings
    risk = "Clips of one file look alike, so the score may be too high"
    confined = sum(len(files) == 1 for files in homes.values())
    if len(set(map(_source, recordings))) < FILES_TO_SPLIT or confined > len(homes) / 2:
        notes.append(f"The clips come from too few files to keep each file on one side of a split. {risk}.")
        return recordings
    if crossing := [file for file, clips in cut.items() if len({splits.get(clip.id) for clip in clips}) > 1]:
        notes.append(f"The given split cuts through {some(file.name for file in crossing)}. {risk}.")
    whole = cut.keys() - set(crossing)
    # A part's id is its file's, then @start-end. The last of a file's clips is always a part.
    groups = {clip.id: cut[file][-1].id.rpartition("@")[0] for file in whole for clip in cut[file]}
    if groups:
        notes.append(f"Clips with no group are kept together with the rest of their file: {len(whole):,} files.")
    return [replace(clip, group=groups.get(clip.id, clip.group)) for clip in recordings]
