"""A run's results, worked out from its saved scores."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from actrec.inference.cost import cost_of
from actrec.metrics import measure, metric_name
from actrec.records import Labels
from actrec.reporting.classes import balanced_accuracy, class_scores
from actrec.reporting.seeds import with_spread
from actrec.reporting.tables import print_scores
from actrec.runs import RECEIPT, Run, main_stage
from actrec.scores import Scores
from actrec.storage.files import read_json

Metric = Callable[[np.ndarray, np.ndarray, Labels], float]  # of (clips, classes) logits and targets


class Outcome:
    """A run's scores, joined to the labels by clip id."""

    def __init__(self, run: Run) -> None:
        self.run, self.labels = run, run.labels
        stored = read_json(run.clips_file)
        self.clips = {clip["id"]: clip for clip in stored["clips"]}
        self.folds, self.copies = stored["folds"], stored["copies"]
        self.stages = [*run.manifest["branches"], *run.manifest["fusions"]]

    def targets(self, ids: Sequence[str]) -> np.ndarray:
        return self.labels.encode([self.clips[clip]["labels"] for clip in ids])

    def test(self, stage: str, copies: bool = True) -> list[Scores]:
        """Each fold's scores on its test clips, with or without the copies of training clips."""
        kept = ([c for c in fold["test"] if copies or c not in self.copied[k]] for k, fold in enumerate(self.folds))
        return [self.run.scores(k, stage, "test").select(ids) for k, ids in enumerate(kept)]

    def validation(self, stage: str) -> list[Scores]:
        return [self.run.scores(k, stage, "val").select(ids) for k, ids in enumerate(self._validation_ids)]

    @cached_property
    def _validation_ids(self) -> list[list[str]]:
        folds = range(len(self.folds))
        return [sorted({clip for s in self.stages for clip in self.run.scores(k, s, "val").ids}) for k in folds]

    @cached_property
    def copied(self) -> list[set[str]]:
        """Each fold's test clips that have an exact copy among the clips it learnt from."""
        leaks = []
        for fold in self.folds:
            learnt, tested = {*fold["train"], *fold["val"]}, set(fold["test"])
            leaks.append({clip for same in self.copies if learnt.intersection(same) for clip in same} & tested)
        return leaks

    def score(self, folds: Sequence[Scores], metric: Metric = measure) -> float | None:
        """The protocol's aggregate, or None where there is no labelled clip."""
        parts = folds if self.run.manifest["mean_over_folds"] else [Scores.join(folds)]
        pairs = [(part.logits, self.targets(part.ids)) for part in parts]
        values = [metric(logits, targets, self.labels) for logits, targets in pairs if targets.any()]
        return round(float(np.mean(values)), 6) if values else None

    def classes(self, folds: Sequence[Scores]) -> dict[str, dict[str, float | None]]:
        pooled = Scores.join(folds)
        return class_scores(pooled.logits, self.targets(pooled.ids), self.labels)


def summarise(run: Run, cost: dict[str, Any] | None = None) -> dict[str, Any]:
    outcome, manifest = Outcome(run), run.manifest
    tests = {stage: outcome.test(stage) for stage in outcome.stages}
    found, expected = manifest["found_clips"], manifest["expected_clips"]
    results = {
        "name": manifest["name"],
        "metric": metric_name(run.labels),
        "test_clips": sum(len(fold["test"]) for fold in outcome.folds),
        "scores": {stage: outcome.score(folds) for stage, folds in tests.items()},
        "balanced_accuracy": {stage: outcome.score(folds, balanced_accuracy) for stage, folds in tests.items()},
        "classes": outcome.classes(tests[main_stage(outcome.stages)]),
        "coverage": {stage: round(float(Scores.join(folds).answered.mean()), 6) for stage, folds in tests.items()},
        "validation": {stage: outcome.score(outcome.validation(stage)) for stage in outcome.stages},
        "folds": {
            fold["name"]: {stage: outcome.score([folds[k]]) for stage, folds in tests.items()}
            for k, fold in enumerate(outcome.folds)
        },
        "duplicate_test_clips": sum(map(len, outcome.copied)),
        "partial": {"clips": found, "expected_clips": expected} if expected and found < expected else None,
        "seconds": {"extraction": round(manifest["extraction_seconds"], 1)}
        | {branch: _seconds(run, branch) for branch in manifest["branches"]},
    }
    measured = {
        name for part in (cost["parts"] if cost else ()) for name in part["branches"]
    }  # those that the run predicts with
    needs = {name: [name] for name in measured} | {main_stage(manifest["fusions"] or ["fusion"]): list(measured)}
    per_clip = {stage: cost_of(cost, needs[stage]) if cost and stage in needs else None for stage in outcome.stages}
    results |= {"seconds_per_clip": per_clip, "cost": cost}
    if results["duplicate_test_clips"]:
        results["scores_without_duplicates"] = {stage: outcome.score(outcome.test(stage, False)) for stage in tests}
    return results | {key: manifest[key] for key in ("incomplete", "synthetic", "left_out", "skipped", "notes")}


def _seconds(run: Run, branch: str) -> float:
    receipts = (path for path in run.root.glob(f"folds/*/*/{RECEIPT}") if path.parent.name.split(".")[0] == branch)
    return round(sum(read_json(path)["seconds"] for path in receipts), 1)


def caveats(results: dict[str, Any]) -> list[str]:
    """What a reader must know to judge the figures."""
    lines = ["The data is synthetic."] if results["synthetic"] else []
    if partial := results["partial"]:
        lines.append(f"Partial data: {partial['clips']} of the dataset's {partial['expected_clips']} clips.")
    if copies := results["duplicate_test_clips"]:
        lines.append(f"{copies} of the {results['test_clips']} test clips are exact copies of a training clip.")
    for name, lacking in results.get("incomplete", {}).items():
        lines.append(f"{name} lacks {', '.join(lacking)}, so it is not the whole method.")
    lines += [f"Left out {name}: {reason}." for name, reason in results["left_out"].items()]
    lines += [f"Skipped {clip['path']}: {clip['cause']}." for clip in results["skipped"]]
    return lines + results["notes"]


def row_names(results: dict[str, Any], branches: Collection[str]) -> dict[str, str]:
    """The stages to show, with what a fusion lacks. The fusion of a run's only branch would repeat that one."""
    lacking = {name: f" (no {', '.join(each)})" for name, each in results.get("incomplete", {}).items()}
    return {
        stage: stage + lacking.get(stage, "") for stage in results["scores"] if stage in branches or len(branches) > 1
    }


def print_results(results: dict[str, Any], branches: Collection[str]) -> None:
    titles = {
        "scores": f"test {results['metric']}",
        "balanced_accuracy": "balanced",
        "scores_without_duplicates": "without copies",
        "validation": "validation",
        "coverage": "coverage",
    }
    columns = {title: results[key] for key, title in titles.items() if key in results}
    costs = results["seconds_per_clip"].items()
    columns["s a clip"] = {stage: None if seconds is None else f"{seconds:.3f}" for stage, seconds in costs}
    columns[titles["scores"]] = {stage: with_spread(results, stage) for stage in results["scores"]}
    folds = f" in {len(results['folds'])} folds" if len(results.get("folds", ())) > 1 else ""
    seeds = f", mean ± sd of {len(results['seeds'])} seeds" if "seeds" in results else ""
    print_scores(f"test clips{folds}{seeds}", results, row_names(results, branches), columns, caveats(results))
