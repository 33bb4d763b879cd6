"""A table of plain values, which the page, CSV, LaTeX and W&B all take."""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from actrec.storage.files import inert

Cell = str | int | float | None

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ or a rule, these would start its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\textquotedbl{}", "±": r"$\pm$"}
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
)


@dataclass(frozen=True)
class Sheet:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def is_text(self, column: int) -> bool:
        return not any(isinstance(row[column], int | float) for row in self.rows)

    def save_csv(self, path: Path) -> None:
        with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark to read UTF-8
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows([inert(cell) for cell in row] for row in (self.header, *self.rows))

    def save_latex(self, path: Path) -> None:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "".join("l" if self.is_text(column) else "r" for column in range(len(self.header)))
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        path.write_text("\n".join([*lines, "\\end{tabular}\n"]), "utf-8")


def points(share: float | None) -> float | None:
    """In percent. Adding zero drops the sign of -0.0."""
    return None if share is None or math.isnan(share) else round(100 * float(share), 1) + 0.0


def _latex(cell: Cell) -> str:
    if isinstance(cell, str):
        return re.sub(r"([-',])(?=\1)", r"\1{}", cell.translate(_LATEX))  # a pair of these is a ligature
    return "--" if cell is None else str(cell).replace("-", "$-$")
