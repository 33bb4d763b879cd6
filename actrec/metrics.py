"""The loss and the metric: accuracy, or mean average precision where a clip can have several labels."""

import warnings

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torchmetrics import Metric
from torchmetrics.classification import MulticlassAccuracy, MultilabelAveragePrecision
from torchmetrics.utilities import dim_zero_cat

from actrec.records import Labels


def cross_entropy(
    logits: Tensor, targets: Tensor, multilabel: bool, smoothing: float = 0.0, weights: Tensor | None = None
) -> Tensor:
    """(clips, ..., classes) logits against (clips, classes) targets, to (clips, ...) losses.

    A clip counts as much as its class does in the (classes,) `weights` or, with several labels, each label does.
    """
    targets = targets.reshape(len(targets), *[1] * (logits.ndim - 2), logits.shape[-1]).expand_as(logits)
    smooth = targets * (1 - smoothing) + smoothing / logits.shape[-1]
    extra = targets * (0 if weights is None else weights - 1)
    if multilabel:
        return (binary_cross_entropy_with_logits(logits, smooth, reduction="none") * (1 + extra)).sum(-1)
    return -(smooth * logits.log_softmax(-1)).sum(-1) * (1 + extra.sum(-1))


def metric_name(labels: Labels) -> str:
    return "mAP" if labels.multilabel else "accuracy"


class MeanAveragePrecision(MultilabelAveragePrecision):
    """A class with no positive clip has no precision, and is left out."""

    def compute(self) -> Tensor:  # type: ignore[override]
        present = dim_zero_cat(self.target).any(0)
        with warnings.catch_warnings(action="ignore"):
            return MultilabelAveragePrecision.compute(self)[present].mean()


def make_metric(labels: Labels) -> Metric:
    if labels.multilabel:
        return MeanAveragePrecision(len(labels.names), average=None)
    return MulticlassAccuracy(len(labels.names) + 1, average="micro")  # the extra class is "no answer"


def update_metric(metric: Metric, logits: Tensor, targets: Tensor) -> None:
    """A row of NaN is an abstention: it is wrong, and ranks below every answer."""
    if isinstance(metric, MeanAveragePrecision):  # a sigmoid would tie the surest answers
        metric.update((0.5 + logits.atan() / 4).nan_to_num(0), targets.long())
    else:
        answers = torch.where(logits.isnan().any(-1), logits.shape[-1], logits.argmax(-1))
        metric.update(answers, targets.argmax(-1))


def measure(logits: np.ndarray, targets: np.ndarray, labels: Labels) -> float:
    """Score (clips, classes) logits."""
    update_metric(metric := make_metric(labels), torch.from_numpy(logits), torch.from_numpy(targets))
    return float(metric.compute())
