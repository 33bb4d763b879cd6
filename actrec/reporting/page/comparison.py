"""Several runs side by side."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from actrec.reporting.analysis import Analysis
from actrec.reporting.sheets import Cell, Sheet, points


def run_titles(analyses: Sequence[Analysis]) -> list[str]:
    """The runs' folders, without the part of the path that they share."""
    roots = [each.run.root.resolve() for each in analyses]
    shared = os.path.commonpath([root.parent for root in roots])
    return [root.relative_to(shared).as_posix() for root in roots]


def comparison_sheets(analyses: Sequence[Analysis]) -> dict[str, Sheet]:
    titles = run_titles(analyses)
    stages = dict.fromkeys(s for key in ("branches", "fusions") for each in analyses for s in each.run.manifest[key])
    scores: list[list[Cell]] = [[s, *(points(each.results["scores"].get(s)) for each in analyses)] for s in stages]
    scores.append(["(test clips)", *(len(each.ids) for each in analyses)])
    settings = [dict(_flatten(yaml.safe_load(each.run.config_file.read_bytes()), "")) for each in analyses]
    values = {key: [each.get(key) for each in settings] for run in settings for key in run}
    differences = [[key, *row] for key, row in values.items() if len(set(row) - {None}) > 1 or _is_partial(key, values)]
    return {"comparison": Sheet(["stage", *titles], scores), "differences": Sheet(["setting", *titles], differences)}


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
