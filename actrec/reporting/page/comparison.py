"""Several runs side by side."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import yaml
from scipy.special import bdtr

from actrec.reporting.analysis import Analysis
from actrec.reporting.classes import hits
from actrec.reporting.results import Outcome
from actrec.reporting.seeds import seed_run, with_spread
from actrec.reporting.sheets import Cell, Sheet, points
from actrec.runs import Run
from actrec.scores import Scores


def run_titles(analyses: Sequence[Analysis]) -> list[str]:
    """The runs' folders, without the part of the path that they share."""
    roots = [each.run.root.resolve() for each in analyses]
    shared = os.path.commonpath([root.parent for root in roots])
    return [root.relative_to(shared).as_posix() for root in roots]


def comparison_sheets(analyses: Sequence[Analysis]) -> dict[str, Sheet]:
    titles = run_titles(analyses)
    stages = dict.fromkeys(s for key in ("branches", "fusions") for each in analyses for s in each.run.manifest[key])
    scores: list[list[Cell]] = [[s, *(_score(each, s) for each in analyses)] for s in stages]
    scores.append(["(test clips)", *(len(each.ids) for each in analyses)])
    settings = [dict(_flatten(yaml.safe_load(each.run.config_file.read_bytes()), "")) for each in analyses]
    values = {key: [each.get(key) for each in settings] for run in settings for key in run}
    differences = [[key, *row] for key, row in values.items() if len(set(row) - {None}) > 1 or _is_partial(key, values)]
    sheets = {"comparison": Sheet(["stage", *titles], scores), "differences": Sheet(["setting", *titles], differences)}
    return sheets | ({"ablation": _ablation(analyses)} if same_test(analyses) else {})


def _score(analysis: Analysis, stage: str) -> Cell:
    results = analysis.over_seeds
    return with_spread(results, stage) if "seeds" in results else points(results["scores"].get(stage))


def _ablation(analyses: Sequence[Analysis]) -> Sheet:
    """Each run's main stage against the first run's, with McNemar's exact test on the clips where they differ."""
    (first, *others), titles = analyses, run_titles(analyses)
    base, rows = _right(first), list[list[Cell]]([[titles[0], _score(first, first.main), None, None, None, None]])
    for title, each in zip(titles[1:], others, strict=True):
        leads = np.array([right - base[clip] for clip, right in _right(each).items()]).round(6)
        won, lost = int((leads > 0).sum()), int((leads < 0).sum())
        chance = min(2 * bdtr(min(won, lost), won + lost, 0.5), 1) if won + lost else 1
        lead = (each.over_seeds["scores"][each.main] or 0) - (first.over_seeds["scores"][first.main] or 0)
        rows.append([title, _score(each, each.main), points(lead), won, lost, float(f"{chance:.2g}")])
    return Sheet(["run", first.results["metric"], "change", "clips won", "clips lost", "p"], rows)


def _right(analysis: Analysis) -> dict[str, float]:
    """How often each test clip's top class is right, over the seeds and the folds that test it."""
    further = (seed_run(analysis.run, seed) for seed in list(analysis.results.get("seeds", ()))[1:])
    right = defaultdict(list)
    for outcome in [analysis.outcome, *(Outcome(Run.finished(run.root)) for run in further)]:
        scores = Scores.join(outcome.test(analysis.main))
        for clip, hit in zip(scores.ids, hits(scores.logits, outcome.targets(scores.ids)), strict=True):
            right[clip].append(hit)
    return {clip: float(np.mean(each)) for clip, each in right.items()}


def same_test(analyses: Sequence[Analysis]) -> bool:
    """Whether the scores are of the same clips and labels, by the same metric."""
    tests = [(each.multilabel, {clip: each.labels(row) for row, clip in enumerate(each.ids)}) for each in analyses]
    return all(test == tests[0] for test in tests)


def _is_partial(key: str, values: dict[str, list[str | None]]) -> bool:
    """A stage that only some runs have gets one row, for its model, and not one for each of its settings."""
    return None in values[key] and key.endswith(".model")


def _flatten(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Settings under the names of their overrides."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten(inner, key if name in ("class_path", "init_args") else f"{key}.{name}".lstrip("."))
    else:
        yield key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
