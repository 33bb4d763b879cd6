"""95% intervals from drawing whole groups again, as clips of one person or video are not independent."""

import numpy as np
from scipy.sparse import csr_array

from actrec.reporting.results import Outcome
from actrec.scores import Scores

DRAWS = 1000


class Resampling:
    """One set of draws for every stage of a run, so that two stages can be compared draw by draw."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        groups = sorted({outcome.clips[clip]["split_group"] for fold in outcome.folds for clip in fold["test"]})
        self.row = {group: row for row, group in enumerate(groups)}
        self.groups = len(groups)
        draws = np.random.default_rng(0).multinomial(self.groups, [1 / self.groups] * self.groups, DRAWS)
        self.counts = np.ascontiguousarray(draws.T, np.float32)  # (groups, draws)

    def scores(self, folds: list[Scores]) -> np.ndarray:
        """The protocol's aggregate in each draw. A fold counts as often as its clips were drawn."""
        values, weights = [], []
        for part in folds if self.outcome.run.manifest["mean_over_folds"] else [Scores.join(folds)]:
            groups = np.array([self.row[self.outcome.clips[clip]["split_group"]] for clip in part.ids], int)
            targets = self.outcome.targets(part.ids)
            drawn = np.bincount(groups, minlength=self.groups) @ self.counts
            if self.outcome.labels.multilabel:
                each = average_precisions(part.logits, targets, groups, self.counts)
                values.append(ratio(np.nansum(each, 0), np.isfinite(each).sum(0)))
            else:
                values.append(ratio(np.bincount(groups, hits(part.logits, targets), self.groups) @ self.counts, drawn))
            weights.append(ratio(drawn, len(groups)))
        weighted = np.array(values) * weights
        return ratio(np.nansum(weighted, 0), np.sum(weights, 0, where=np.isfinite(weighted)))

    def interval(self, scores: np.ndarray) -> tuple[float, float] | None:
        if self.groups < 2 or np.isnan(scores).all():
            return None
        low, high = np.nanpercentile(scores, [2.5, 97.5])
        return float(low), float(high)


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
