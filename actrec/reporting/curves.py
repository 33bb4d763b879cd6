"""Learning curves, from the CSV file that each fit writes as it goes."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from actrec.runs import METRICS, Run

Curve = dict[int, float]  # by epoch, counted from 1


def read_rows(folder: Path) -> list[dict[str, float]]:
    path = folder / METRICS
    text = path.read_text() if path.is_file() else ""
    rows = csv.DictReader(text[: text.rfind("\n") + 1].splitlines())  # the last line may be half written
    values = [{key: float(value) for key, value in row.items() if value and key != "step"} for row in rows]
    return [row | {"epoch": row["epoch"] + 1} for row in values if "epoch" in row]


def read_curves(run: Run, branch: str) -> dict[str, list[Curve]]:
    """Each metric's curve in every fit of the branch that has one."""
    curves: dict[str, dict[Path, Curve]] = defaultdict(lambda: defaultdict(dict))
    for folder in sorted(run.root.glob("folds/*/*")):
        for row in read_rows(folder) if folder.name.split(".")[0] == branch else ():
            epoch = int(row.pop("epoch"))
            for metric, value in row.items():
                curves[metric][folder][epoch] = value
    return {metric: list(fits.values()) for metric, fits in curves.items()}


def mean_curve(curves: list[Curve]) -> Curve:
    epochs = sorted({epoch for curve in curves for epoch in curve})
    return {epoch: float(np.mean([curve[epoch] for curve in curves if epoch in curve])) for epoch in epochs}
