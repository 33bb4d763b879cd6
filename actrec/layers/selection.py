"""Choosing a linear model's inputs by cross-validation within the training clips."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from actrec.layers.svm import LinearSVM
from actrec.metrics import measure
from actrec.partition import partition
from actrec.records import Labels

_FOLDS = 3


def choose(
    candidates: Iterable[Tensor],
    describe: Callable[[Tensor], Tensor],
    targets: Tensor,
    groups: Tensor,
    labels: Labels,
    c: float,
) -> Tensor:
    """The first candidate whose (clips, features) let an SVM score best on groups that it was not fitted to."""

    def held_out_score(candidate: Tensor) -> float:
        margins = held_out_margins(describe(candidate), targets, groups, c)
        return measure(margins.cpu().numpy(), targets.cpu().numpy(), labels)

    return max(candidates, key=held_out_score).clone()


def held_out_margins(features: Tensor, targets: Tensor, groups: Tensor, c: float) -> Tensor:
    """Each clip's (clips, classes) margins, from an SVM that was not fitted to its group."""
    part = torch.from_numpy(partition(groups.cpu().numpy(), targets.cpu().numpy(), _FOLDS))
    features, margins = features[:, features.any(0)], torch.zeros_like(targets)
    for held in (part == number for number in part.unique()):
        if not held.all():  # one group leaves nothing to validate on
            svm = LinearSVM(features.shape[1], targets.shape[1]).fit(features[~held], targets[~held], c)
            margins[held] = svm(features[held]).float()
    return margins
