"""Segments as CSV and as WebVTT subtitles."""

import csv
import html
from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path

from actrec.inference.timeline.segments import Segment
from actrec.storage.files import inert


def write_csv(path: Path, segments: Sequence[Segment]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [[field.name for field in fields(Segment)], *map(astuple, segments)]
        csv.writer(file).writerows(map(inert, row) for row in rows)


def write_vtt(path: Path, segments: Sequence[Segment]) -> None:
    cues = ["WEBVTT\n"]
    for segment in segments:
        who = "" if segment.person is None else f"#{segment.person} "
        text = html.escape(" ".join(segment.label.split()), quote=False)
        cues.append(f"{clock(segment.start)} --> {clock(segment.end)}\n{who}{text}\n")
    path.write_text("\n".join(cues), encoding="utf-8")


def clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
