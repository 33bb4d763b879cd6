"""The tables of one run. Scores are in percent."""

from collections import Counter

import numpy as np

from actrec.reporting.analysis import Analysis
from actrec.reporting.page.suspects import suspects
from actrec.reporting.seeds import with_spread
from actrec.reporting.sheets import Cell, Sheet, points
from actrec.reporting.subsets import best_subsets

NO_ANSWER = "(no answer)"
_MOST_PAIRS = 10


def run_sheets(analysis: Analysis) -> dict[str, Sheet]:
    """By the name of their files."""
    added, lost = analysis.contributions
    alone = {stage: analysis.per_class(logits) for stage, logits in analysis.logits.items()}
    sheets = {
        "scores": _scores(analysis),
        "classes": _by_class(analysis, alone),
        "precision": _precision(analysis),
        "confusion": _confusion(analysis),
        "pairs": _pairs(analysis),
        "folds": _folds(analysis),
        "suspects": suspects(analysis),
    }
    if "seeds" in analysis.results:
        sheets["seeds"] = _seeds(analysis)
    if subsets := best_subsets(analysis):
        rows: list[list[Cell]] = [
            [number, ", ".join(each.branches), round(each.seconds, 3), points(each.validation), points(each.test)]
            for number, each in enumerate(subsets, 1)
        ]
        sheets["subsets"] = Sheet(["subset", "branches", "seconds a clip", "validation", "test"], rows)
    return sheets | ({"added": _by_class(analysis, added), "lost": _by_class(analysis, lost)} if added else {})


def clip_sheet(analysis: Analysis) -> Sheet:
    """Every test clip, with each stage's top class."""
    folds, clips = analysis.run.manifest["folds"], analysis.outcome.clips
    rows: list[list[Cell]] = [
        [
            *(clip, folds[analysis.fold_of[row]], clips[clip]["group"], "; ".join(analysis.labels(row))),
            *(int(analysis.right[row]), points(analysis.confidence[row])),
            *(analysis.answers[stage][row] for stage in analysis.stages),
        ]
        for row, clip in enumerate(analysis.ids)
    ]
    return Sheet(["clip", "fold", "group", "label", "right", "confidence", *analysis.stages], rows)


def _scores(analysis: Analysis) -> Sheet:
    results, intervals = analysis.results, {stage: each for stage, each in analysis.intervals.items() if each}
    shares = {
        "95% low": {stage: low for stage, (low, _) in intervals.items()},
        "95% high": {stage: high for stage, (_, high) in intervals.items()},
        "balanced": analysis.balanced,
        "without copies": results.get("scores_without_duplicates"),
        "validation": results["validation"],
        "coverage": results["coverage"],
        "weight": analysis.weights,
    }
    known = {title: each for title, each in shares.items() if each and set(each.values()) != {None}}
    columns, costs = {results["metric"]: results["scores"]} | known, results.get("seconds_per_clip", {})
    rows = [
        [
            name,
            *(points(each.get(stage)) for each in columns.values()),
            results["seconds"].get(stage),
            costs.get(stage) and round(costs[stage], 3),
        ]
        for stage, name in analysis.shown.items()
    ]
    return Sheet(["stage", *columns, "seconds", "seconds a clip"], rows)


def _seeds(analysis: Analysis) -> Sheet:
    seeds = analysis.results["seeds"]
    rows = [
        [name, with_spread(analysis.over_seeds, stage), *(points(each["scores"][stage]) for each in seeds.values())]
        for stage, name in analysis.shown.items()
    ]
    return Sheet(["stage", "mean ± sd", *(f"seed {seed}" for seed in seeds)], rows)


def _by_class(analysis: Analysis, columns: dict[str, np.ndarray]) -> Sheet:
    sizes = analysis.targets.sum(0)
    rows: list[list[Cell]] = [
        [name, int(sizes[index]), *(points(values[index]) for values in columns.values())]
        for index, name in enumerate(analysis.names)
    ]
    rows.append(["(all)", len(analysis.ids), *(points(analysis.overall(values)) for values in columns.values())])
    return Sheet(["class", "clips", *columns], rows)


def _precision(analysis: Analysis) -> Sheet:
    classes = analysis.outcome.classes(analysis.tests[analysis.main]).items()
    rows = [[name, each["count"], points(each["precision"]), points(each["recall"])] for name, each in classes]
    return Sheet(["class", "clips", "precision", "recall"], rows)


def _confusion(analysis: Analysis) -> Sheet:
    answers = [*analysis.names, NO_ANSWER] if analysis.confusion[:, -1].any() else analysis.names
    counts = analysis.confusion[:, : len(answers)].tolist()
    return Sheet(["label", *answers], [[name, *row] for name, row in zip(analysis.names, counts, strict=True)])


def _pairs(analysis: Analysis) -> Sheet:
    counts, names, sizes = analysis.confusion, [*analysis.names, NO_ANSWER], analysis.targets.sum(0)
    wrong = Counter({(label, top): int(counts[label, top]) for label, top in np.argwhere(counts) if label != top})
    rows: list[list[Cell]] = [
        [names[label], names[top], count, points(count / sizes[label])]
        for (label, top), count in wrong.most_common(_MOST_PAIRS)
    ]
    return Sheet(["label", "taken for", "clips", "% of label"], rows)


def _folds(analysis: Analysis) -> Sheet:
    rows = [
        [fold["name"], len(fold["test"]), *map(points, analysis.results["folds"][fold["name"]].values())]
        for fold in analysis.outcome.folds
    ]
    return Sheet(["fold", "clips", *analysis.stages], rows)
