"""Tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from actrec.runs import main_stage


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], lines: Iterable[str] = ()) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    columns = [
        Column(header[0], overflow="fold", min_width=len("with_trajectories")),
        *(Column(name, justify="right") for name in header[1:]),
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(str, row))
    console.print(title, soft_wrap=True)
    console.print(table)
    for line in lines:
        console.print(line, soft_wrap=True)


def print_scores(
    title: str, results: dict[str, Any], stages: dict[str, str], columns: dict[str, Any], lines: Iterable[str]
) -> None:
    """A named row for each stage, with `columns` of shares by stage; then the main stage's classes, and the lines."""
    classes, seed = results["classes"].items(), " under the first seed" * ("seeds" in results)
    rows = [[name, *(percent(column[stage]) for column in columns.values())] for stage, name in stages.items()]
    print_table(f"{results['name']}: {results['test_clips']} {title}, in percent", ["", *columns], rows)
    rows = [[name, each["count"], percent(each["precision"]), percent(each["recall"])] for name, each in classes]
    print_table(f"{main_stage(list(stages))}, by class{seed}", ["", "clips", "precision", "recall"], rows, lines)


def percent(value: float | str | None) -> str:
    """Text stays as it is."""
    return "–" if value is None else value if isinstance(value, str) else f"{100 * value:.1f}"
