"""Scores that show a rare class, which plain accuracy hides."""

from collections.abc import Iterable

import numpy as np

from actrec.records import Labels
from actrec.reporting.tables import percent, print_table


def class_scores(logits: np.ndarray, targets: np.ndarray, labels: Labels) -> dict[str, dict[str, float | None]]:
    """Each class's precision (None if it is never predicted), recall (None if it has no clip) and count of clips."""
    predicted = _predicted(logits, labels)
    counts = zip(labels.names, (predicted * targets).sum(0), predicted.sum(0), targets.sum(0), strict=True)
    return {
        name: {"precision": _share(right, given), "recall": _share(right, true), "count": int(true)}
        for name, right, given, true in counts
    }


def balanced_accuracy(logits: np.ndarray, targets: np.ndarray, labels: Labels) -> float:
    """The mean recall of the classes that have a clip.

    Where a clip can have several labels, each class is two: with it, and without it.
    """
    predicted, true = _predicted(logits, labels), targets > 0
    if labels.multilabel:
        present = true.any(0)
        predicted, true = (np.hstack([each[:, present], ~each[:, present]]) for each in (predicted, true))
    present = true.any(0)
    return float(((predicted & true).sum(0)[present] / true.sum(0)[present]).mean())


def print_classes(title: str, classes: dict[str, dict[str, float | None]], lines: Iterable[str]) -> None:
    rows = [
        [name, each["count"], percent(each["precision"]), percent(each["recall"])] for name, each in classes.items()
    ]
    print_table(title, ["", "clips", "precision", "recall"], rows, lines)


def _predicted(logits: np.ndarray, labels: Labels) -> np.ndarray:
    """The (clips, classes) that are given as labels. An abstention gives none."""
    if labels.multilabel:
        return logits > 0
    return (np.arange(len(labels.names)) == logits.argmax(1)[:, None]) & ~np.isnan(logits)


def _share(part: float, whole: float) -> float | None:
    return round(float(part / whole), 6) if whole else None
