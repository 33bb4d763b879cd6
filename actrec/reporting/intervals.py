"""95% intervals.

Whole groups are drawn again, as clips of one person or video are not independent. That alone has no width where
every group scores alike, so an interval always holds the binomial one too.
"""

import math

import numpy as np
from scipy.special import betaincinv

from actrec.reporting.classes import average_precisions, hits, ratio
from actrec.reporting.results import Outcome
from actrec.scores import Scores

DRAWS = 1000
_TAIL = 0.025

Interval = tuple[float, float]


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


def widest(draws: np.ndarray, least: Interval) -> Interval:
    """The middle 95% of the draws, widened to hold `least`."""
    low, high = least if np.isnan(draws).all() else np.nanquantile(draws, [_TAIL, 1 - _TAIL])
    return min(float(low), least[0]), max(float(high), least[1])


def binomial_interval(share: float, clips: int) -> Interval:
    """Clopper and Pearson's exact interval."""
    right, wrong = share * clips, (1 - share) * clips
    low = betaincinv(right, wrong + 1, _TAIL) if right > 0 else 0
    high = betaincinv(right + 1, wrong, 1 - _TAIL) if wrong > 0 else 1
    return float(low), float(high)


def paired_interval(lead: float, differ: float, clips: int) -> Interval:
    """Of one score's lead over another, where only one of the two is right on the share `differ` of the clips.

    The binomial intervals of the clips won and lost are added in quadrature.
    """
    won, lost = (min((max(differ, abs(lead)) + each) / 2, 1) for each in (lead, -lead))
    (won_low, won_high), (lost_low, lost_high) = binomial_interval(won, clips), binomial_interval(lost, clips)
    return lead - math.hypot(won - won_low, lost_high - lost), lead + math.hypot(won_high - won, lost - lost_low)
