"""Tables for the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], lines: Iterable[str] = ()) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    columns = [Column(header[0], overflow="fold"), *(Column(name, justify="right") for name in header[1:])]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(str, row))
    console.print(title, soft_wrap=True)
    console.print(table)
    for line in lines:
        console.print(line, soft_wrap=True)


def percent(value: float | None) -> str:
    return "–" if value is None else f"{100 * value:.1f}"
