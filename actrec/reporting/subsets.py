"""The subsets of a run's branches that do best for their cost. They are chosen on validation clips."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch

from actrec.fusion import BranchScores, refit
from actrec.inference.cost import cost_of
from actrec.reporting.analysis import Analysis
from actrec.reporting.classes import hits
from actrec.scores import Scores

_MOST_BRANCHES, _MOST_CLIPS = 12, 2000  # that every subset is tried with
_MOST_SUBSETS = 6


@dataclass(frozen=True)
class Subset:
    branches: tuple[str, ...]
    seconds: float  # a clip
    validation: float | None
    test: float | None


def best_subsets(analysis: Analysis) -> list[Subset]:
    """From the cheapest to all of the branches, each with its fusion fitted again. None if no cost was measured."""
    run, cost, branches = analysis.run, analysis.results.get("cost"), tuple(analysis.weights)
    if not cost or len(branches) < 2 or analysis.results["validation"][analysis.main] is None:
        return []
    folds = [BranchScores.from_run(run.root, fold) for fold in range(len(analysis.blends))]
    subsets = []
    for chosen in _front(analysis, folds, cost):
        fusions = [refit(run, data, chosen) for data in folds]
        validation = [fusion.score(data, "val") for fusion, data in zip(fusions, folds, strict=True)]
        test: list[Scores] = [
            fusion.score(data, "test").select(whole.ids)
            for fusion, data, whole in zip(fusions, folds, analysis.tests[analysis.main], strict=True)
        ]
        subsets.append(Subset(chosen, cost_of(cost, chosen), *map(analysis.outcome.score, (validation, test))))
    whole = (analysis.results[key][analysis.main] for key in ("validation", "scores"))
    return [*subsets, Subset(branches, cost_of(cost, branches), *whole)]


@torch.no_grad()
def _front(analysis: Analysis, folds: list[BranchScores], cost: dict) -> list[tuple[str, ...]]:
    """Those that beat every cheaper one. There are too many to fit, so they are ranked by their calibrated mean."""
    branches, calibrated, targets = list(analysis.weights), [], []
    for blend, data in zip(analysis.blends, folds, strict=True):
        batch = data.batch("val")
        calibrated.append(blend.calibrated(torch.stack([batch.logits[name] for name in branches], 1)))
        targets.append(batch.targets)
    rows = np.random.default_rng(0).permutation(sum(map(len, targets)))[:_MOST_CLIPS]
    logits, truth = torch.cat(calibrated).numpy()[rows], torch.cat(targets).numpy()[rows]

    def right(subset: tuple[str, ...]) -> int:
        total = logits[:, [branches.index(name) for name in subset]].sum(1)
        return int((hits(total, truth) & total.any(1)).sum())

    strongest = sorted(branches, key=lambda name: -right((name,)))[:_MOST_BRANCHES]
    subsets = [each for size in range(1, len(branches)) for each in combinations(strongest, size)]
    gains, best = {}, 0
    for subset in sorted(subsets, key=lambda each: cost_of(cost, each)):
        if (score := right(subset)) > best:
            gains[subset], best = score - best, score
    kept = {*sorted(gains, key=lambda each: -gains[each])[: _MOST_SUBSETS - 1], *list(gains)[-1:]}
    return [subset for subset in gains if subset in kept]
