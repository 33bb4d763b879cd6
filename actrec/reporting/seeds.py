"""One experiment under several seeds. The first seed's run holds the others, and their mean."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actrec.runs import Run

_AVERAGED = ("scores", "balanced_accuracy", "validation", "scores_without_duplicates")


def seed_run(run: Run, seed: int | str) -> Run:
    return Run(Path(run.root, "seeds", str(seed)))


def average(results: Mapping[int, dict[str, Any]]) -> dict[str, Any]:
    """The first seed's results with the seeds' mean scores, their sample standard deviation, and each seed's own."""
    first = next(iter(results.values()))
    if len(results) == 1:
        return first
    keys = [key for key in _AVERAGED if key in first]

    def over_seeds(key: str, summary: Any) -> dict[str, float | None]:
        values = {stage: [each[key][stage] for each in results.values()] for stage in first[key]}
        return {stage: None if None in each else round(summary(each), 6) for stage, each in values.items()}

    seeds = {str(seed): {key: each[key] for key in keys} for seed, each in results.items()}
    means = {key: over_seeds(key, statistics.mean) for key in keys}
    return first | means | {"scores_sd": over_seeds("scores", statistics.stdev), "seeds": seeds}


def with_spread(results: dict[str, Any], stage: str) -> str | None:
    """A stage's score in percent, as mean ± sd where there are several seeds."""
    score, spread = results["scores"].get(stage), results.get("scores_sd", {}).get(stage)
    return None if score is None else f"{100 * score:.1f}" + ("" if spread is None else f" ± {100 * spread:.1f}")
