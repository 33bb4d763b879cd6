"""The rows of a manifest, as a spreadsheet saves them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from actrec.errors import BadFile
from data_modules.files import read_text
from data_modules.folder.user_clips import some, tidy

MAX_BYTES = 64 * 2**20
TITLE_ROWS = 50  # the header is looked for this far down
DELIMITERS = ",;\t|"
Unit = Literal["seconds", "milliseconds", "frames"]
UNITS: dict[Unit, str] = {"seconds": "s|secs?|seconds", "milliseconds": "ms|msecs?|milliseconds", "frames": "frames?"}
_UNIT = rf"[(\[]?({'|'.join(UNITS.values())})[)\]]?"
COLUMNS = {
    "path": r"path|file( ?(name|path))?|video( ?path)?",
    "label": r"(labels?|class(es)?|actions?)( ?\d+)?",
    "group": r"group",
    "split": r"split",
    "start": rf"start( ?time)?( ?{_UNIT})?|frame start",
    "end": rf"end( ?time)?( ?{_UNIT})?|frame end",
}
Records = Iterator[tuple[int, list[str]]]  # each row's line and cells
Table = tuple[list[str], Records, str]
QUOTE = "Put quotes round any cell that holds the separator"


class NoHeader(BadFile):
    """The file is no manifest of ours, and may be another tool's list."""


@dataclass(frozen=True)
class Row:
    line: int
    labels: tuple[str, ...]  # the cells of the label columns
    path: str
    group: str = ""
    split: str = ""
    start: str = ""
    end: str = ""


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The header, the rows below it with their lines, and the delimiter. None if no row is the header."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise BadFile(path, f"it is larger than the limit of {MAX_BYTES >> 20} MiB", "Give a CSV file of clips")
    text = read_text(path)
    for delimiter in DELIMITERS:
        records = _records(text, delimiter)
        try:
            header = next((cells for _, cells in islice(records, TITLE_ROWS) if is_header(cells)), None)
        except csv.Error:
            continue  # quotes make no sense under the wrong delimiter
        if header:
            return header, _below(header, records, path), delimiter
    return None


def _below(header: list[str], records: Records, path: Path) -> Records:
    """Each row has as many cells as the header, at least."""
    try:
        for line, cells in records:
            if cells == header:
                continue  # two sheets pasted together
            if any(cells[len(header) :]):
                raise BadFile(path, f"line {line} has more cells than the header's {len(header)}", QUOTE)
            yield line, cells + [""] * (len(header) - len(cells))
    except csv.Error as error:
        raise BadFile(path, str(error), QUOTE) from error


def read_sheet(path: Path, unit: Unit | None, notes: list[str]) -> tuple[list[Row], str, Unit]:
    """Give the rows below the header, the delimiter, and the unit of the times: that of their headings, or `unit`."""
    if not (table := read_table(path, _is_header)):
        remedy = "Start it with the line path,label; group, split, start and end are optional"
        raise NoHeader(path, "it has no header row with the columns `path` and `label`", remedy)
    header, records, delimiter = table
    columns, rows = _columns(header, path, notes), []
    for line, cells in records:
        labels = tuple(cells[index] for index in columns["label"])
        others = {name: cells[found[0]] for name, found in columns.items() if name != "label"}
        if any("\n" in cell for cell in (*labels, *others.values())):
            raise BadFile(path, f"line {line} has a line break inside quotes", "Remove it, or the quotes")
        rows.append(Row(line, labels, **others))
    if not rows:
        raise BadFile(path, "it has no rows below its header", "Add a row for each clip")
    times = [header[index] for name in ("start", "end") for index in columns.get(name, ())]
    return rows, delimiter, _unit(times, unit, path)


def _named_unit(cell: str) -> Unit | None:
    words = re.split(r"start|end|time|\W", heading(cell))
    return next((unit for unit, name in UNITS.items() if any(re.fullmatch(name, word) for word in words)), None)


def _unit(headings: list[str], given: Unit | None, path: Path) -> Unit:
    units = {unit for unit in (given, *map(_named_unit, headings)) if unit}
    if len(units) > 1:
        sources = some([*(f"`{cell}`" for cell in headings), *([f"--data.time_unit {given}"] if given else [])])
        raise BadFile(path, f"its times are in {' and in '.join(sorted(units))} ({sources})", "Use one unit")
    return units.pop() if units else "seconds"


def _records(text: str, delimiter: str) -> Records:
    """Yield each row that is not blank, with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line} has a quote that does not close at the end of its cell") from error


def heading(cell: str) -> str:
    return tidy(re.sub(r"[_*:#-]", " ", cell)).lower()


def _meaning(cell: str) -> str | None:
    return next((name for name, pattern in COLUMNS.items() if re.fullmatch(pattern, heading(cell))), None)


def _is_header(cells: list[str]) -> bool:
    return {"path", "label"} <= set(map(_meaning, cells))


def _columns(header: list[str], path: Path, notes: list[str]) -> dict[str, list[int]]:
    """Give the positions of each column. Its own name beats another name for it, and seconds beat other units."""
    columns = {}
    for name in COLUMNS:
        found = [index for index, cell in enumerate(header) if _meaning(cell) == name]
        found = [index for index in found if heading(header[index]).startswith(name)] or found
        if name in ("start", "end"):
            found = [index for index in found if _named_unit(header[index]) in (None, "seconds")] or found
        if len(found) > 1 and name != "label":
            raise BadFile(path, f"it has {len(found)} columns for `{name}`", "Remove or rename all but one")
        if found:
            columns[name] = found
    used = {index for found in columns.values() for index in found}
    unused = [cell for index, cell in enumerate(header) if cell and index not in used]
    for cell in unused:
        if (word := heading(cell).partition(" ")[0]) in ("start", "end") and word not in columns:
            remedy = f"Call it `{word}` for seconds, `{word} ms` or `{word} frame`"
            raise BadFile(path, f"its column `{cell}` may not be in seconds", remedy)
    if unused:
        notes.append(f"Manifest columns not used: {some(unused)}. Those used are {', '.join(COLUMNS)}.")
    return columns
