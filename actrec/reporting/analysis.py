"""What a run's saved test scores say about its classes, its branches and its confidence. Nothing is fitted here."""

from functools import cache, cached_property
from itertools import permutations

import numpy as np
import torch
from scipy.special import expit, softmax

from actrec.layers.blend import Blend
from actrec.layers.saving import load_net
from actrec.reporting.classes import average_precisions, balanced_accuracy, hits, ratio, top_classes
from actrec.reporting.intervals import Interval, Resampling, binomial_interval, paired_interval, widest
from actrec.reporting.results import Outcome, row_names
from actrec.runs import Run, main_stage
from actrec.scores import Scores
from actrec.storage.files import read_json

_MOST_EXACT = 7  # branches whose every order is tried
_SAMPLED_ORDERS = 100
_BINS = 10


class Analysis:
    """The test clips of all folds in one list. `main` is the stage that is explained: fusion, if there is one."""

    def __init__(self, run: Run) -> None:
        self.run, self.outcome, self.over_seeds = run, Outcome(run), read_json(run.results_file)
        self.results = self.over_seeds | next(iter(self.over_seeds.get("seeds", {}).values()), {})  # the first seed's
        self.shown = row_names(self.results, run.manifest["branches"])
        self.stages, self.names, self.multilabel = self.outcome.stages, run.labels.names, run.labels.multilabel
        self.main = main_stage(self.stages)
        self.tests = {stage: self.outcome.test(stage) for stage in self.stages}
        self.logits = {stage: Scores.join(folds).logits for stage, folds in self.tests.items()}
        self.ids = [clip for fold in self.outcome.folds for clip in fold["test"]]
        self.fold_of = [k for k, fold in enumerate(self.outcome.folds) for _ in fold["test"]]
        self.targets = self.outcome.targets(self.ids)
        self.right = hits(self.logits[self.main], self.targets)
        self.resampling = Resampling(self.outcome)
        self.draws = {stage: self.resampling.scores(folds) for stage, folds in self.tests.items()}
        self.intervals = {stage: self._interval(stage) for stage in self.stages}
        self.balanced = {stage: self.outcome.score(folds, balanced_accuracy) for stage, folds in self.tests.items()}

    def _interval(self, stage: str) -> Interval | None:
        score = self.results["scores"][stage]
        return None if score is None else widest(self.draws[stage], binomial_interval(score, len(set(self.ids))))

    def lead_interval(self, other: str) -> Interval:
        """Of the main stage's score less another's."""
        lead = self.results["scores"][self.main] - self.results["scores"][other]
        differ = float((self.right != hits(self.logits[other], self.targets)).mean())
        return widest(self.draws[self.main] - self.draws[other], paired_interval(lead, differ, len(set(self.ids))))

    def labels(self, row: int) -> list[str]:
        return self.outcome.clips[self.ids[row]]["labels"]

    @cached_property
    def answers(self) -> dict[str, list[str | None]]:
        """Each stage's top class for each clip; None where it abstains."""
        return {
            stage: [self.names[top] if top >= 0 else None for top in top_classes(logits)]
            for stage, logits in self.logits.items()
        }

    @cached_property
    def probabilities(self) -> np.ndarray:
        logits = self.logits[self.main].astype(float)
        return expit(logits) if self.multilabel else softmax(logits, -1)

    def per_class(self, logits: np.ndarray) -> np.ndarray:
        """Each class's share of clips named rightly, or its average precision. NaN for a class with no test clip."""
        if self.multilabel:
            return average_precisions(logits, self.targets, np.zeros(len(logits), int), np.ones((1, 1)))[:, 0]
        return ratio(hits(logits, self.targets) @ self.targets.astype(float), self.targets.sum(0))

    def overall(self, per_class: np.ndarray) -> float:
        """The metric over the pooled clips."""
        weights = self.targets.any(0) if self.multilabel else self.targets.sum(0)
        return float(ratio(np.nansum(per_class * weights), weights.sum()))

    @cached_property
    def confusion(self) -> np.ndarray:
        """(label, top class) counts. The last column is for no answer. A right answer counts for its own class only."""
        answers = np.eye(len(self.names) + 1, dtype=np.float32)[top_classes(self.logits[self.main])]
        return (np.where(self.right[:, None], answers[:, :-1], self.targets).T @ answers).astype(int)

    @cached_property
    def calibration(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per filled bin: mean confidence, share right, and size. Multi-label runs count every class of every clip."""
        answered = ~np.isnan(self.probabilities).any(-1)
        stated, true = (self.probabilities, self.targets) if self.multilabel else (self.confidence, self.right)
        stated, true = stated[answered].ravel(), true[answered].ravel()
        bins = np.minimum(stated * _BINS, _BINS - 1).astype(int)
        filled, sizes = np.unique(bins, return_counts=True)
        return np.bincount(bins, stated)[filled] / sizes, np.bincount(bins, true)[filled] / sizes, sizes

    @property
    def calibration_error(self) -> float:
        stated, true, sizes = self.calibration
        return float(ratio(np.abs(stated - true) @ sizes, sizes.sum()))

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(-1)

    @cached_property
    def blends(self) -> list[Blend]:
        """Each fold's saved fusion; none if the run has no fusion."""
        folds = range(len(self.outcome.folds)) if self.main in self.run.manifest["fusions"] else ()
        return [blend for k in folds if isinstance(blend := load_net(self.run.stage(k, self.main)), Blend)]

    @cached_property
    def weights(self) -> dict[str, float]:
        """Each branch's share of the factors on the logits, weight over temperature, as a mean over the folds."""
        if not self.blends:
            return {}
        shares = torch.stack([blend.shares for blend in self.blends]).mean(0)
        return dict(zip(self.blends[0].branches, shares.tolist(), strict=True))

    @cached_property
    def contributions(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Per class, what each branch adds to fusion and what is lost without it.

        The first is the Shapley value: the gain when the branch joins, as a mean over the orders of joining.
        A branch that is left out abstains, and the others keep their saved weights.
        """
        branches = list(self.weights)
        if len(branches) < 2:
            return {}, {}
        folds = [np.stack([self.tests[name][k].logits for name in branches], 1) for k in range(len(self.blends))]
        inputs = [(torch.from_numpy(each), torch.from_numpy(~np.isnan(each).any(-1))) for each in folds]

        @cache
        @torch.no_grad()
        def score(kept: frozenset[str]) -> np.ndarray:
            mask = torch.tensor([name in kept for name in branches])
            fused = [blend(x, answered & mask) for blend, (x, answered) in zip(self.blends, inputs, strict=True)]
            return self.per_class(torch.cat(fused).numpy())

        gains: dict[str, list[np.ndarray]] = {name: [] for name in branches}
        for order in _orders(branches):
            for place, name in enumerate(order):
                gains[name].append(score(frozenset(order[: place + 1])) - score(frozenset(order[:place])))
        every = frozenset(branches)
        added = {name: np.mean(gains[name], 0) for name in branches}
        return added, {name: score(every) - score(every - {name}) for name in branches}


def _orders(branches: list[str]) -> list[tuple[str, ...]]:
    if len(branches) <= _MOST_EXACT:
        return list(permutations(branches))
    random = np.random.default_rng(0)
    return [tuple(random.permutation(branches).tolist()) for _ in range(_SAMPLED_ORDERS)]
