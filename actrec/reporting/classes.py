"""Scores by clip and by class, from (clips, classes) logits and targets. A row of NaN is an abstention."""

import numpy as np
from scipy.sparse import csr_array

from actrec.records import Labels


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


def top_classes(logits: np.ndarray) -> np.ndarray:
    """-1 for an abstention."""
    return np.where(np.isnan(logits).any(-1), -1, logits.argmax(-1))


def hits(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Whether each clip's top class is one of its labels. An abstention is wrong."""
    return (targets[np.arange(len(targets)), logits.argmax(-1)] > 0) & ~np.isnan(logits).any(-1)


def average_precisions(logits: np.ndarray, targets: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(classes, draws), where each clip counts as often as its group is in (groups, draws) `counts`."""
    precisions = []
    for scores, positive in zip(np.nan_to_num(logits, nan=-np.inf).T, targets.T, strict=True):
        # Precision matters only where recall rises, so a clip is counted at the next lower score of a positive.
        levels = np.unique(-scores[positive > 0])
        cells, shape = (np.searchsorted(levels, -scores), groups), (len(levels) + 1, len(counts))
        found, seen = (csr_array((each, cells), shape)[:-1] @ counts for each in (positive, np.ones_like(positive)))
        precisions.append(ratio(np.nansum(found * ratio(found.cumsum(0), seen.cumsum(0)), 0), found.sum(0)))
    return np.array(precisions)


def ratio(part: np.ndarray, whole: np.ndarray | int) -> np.ndarray:
    """NaN where there is nothing to divide."""
    with np.errstate(invalid="ignore"):
        return part / whole


def _predicted(logits: np.ndarray, labels: Labels) -> np.ndarray:
    """The (clips, classes) that are given as labels."""
    return logits > 0 if labels.multilabel else np.arange(len(labels.names)) == top_classes(logits)[:, None]


def _share(part: float, whole: float) -> float | None:
    return round(float(part / whole), 6) if whole else None
