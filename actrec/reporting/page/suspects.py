"""The clips that are most likely mislabelled, by models that did not train on them."""

from collections import defaultdict

import numpy as np
from scipy.special import expit, softmax

from actrec.reporting.analysis import Analysis
from actrec.reporting.sheets import Cell, Sheet, points

_MOST = 20


def held_out(analysis: Analysis) -> dict[str, np.ndarray]:
    """Each clip's mean probabilities where it was tested or, if it never was, where it served for validation."""
    found: dict[str, np.ndarray] = {}
    for folds in (analysis.outcome.validation(analysis.main), analysis.tests[analysis.main]):
        rows = defaultdict(list)
        for scores in folds:
            logits = scores.logits[scores.answered].astype(float)
            probabilities = expit(logits) if analysis.multilabel else softmax(logits, -1) if len(logits) else logits
            for clip, row in zip(np.array(scores.ids, object)[scores.answered], probabilities, strict=True):
                rows[clip].append(row)
        found |= {clip: np.mean(each, 0) for clip, each in rows.items()}
    return found


def suspects(analysis: Analysis) -> Sheet:
    """Those whose own labels are least likely come first. With several labels, a clip counts by its worst one."""
    ranked, names = [], analysis.names
    for clip, probabilities in held_out(analysis).items():
        labels = analysis.outcome.clips[clip]["labels"]
        given = np.isin(names, labels)
        if analysis.multilabel:
            agreement = np.where(given, probabilities, 1 - probabilities)
            worst = int(agreement.argmin())
            chance, other, doubted = agreement[worst], "not " * int(given[worst]) + names[worst], agreement[worst] < 0.5
        else:
            top = int(probabilities.argmax())
            chance, other, doubted = probabilities[given].sum(), names[top], not given[top]
        if doubted:
            ranked.append((chance, clip, "; ".join(labels), other))
    rows: list[list[Cell]] = [[*text, points(chance)] for chance, *text in sorted(ranked)[:_MOST]]
    return Sheet(["clip", "label", "more likely", "chance of its label"], rows)
