"""Each branch's cost, and using some of a run's branches."""

import csv
import json

import numpy as np
import pytest

from actrec import Recognizer
from actrec.inference.cost import cost_of
from actrec.runs import Run
from tests.export.test_export import assert_matches
from tests.running import BY_ACTOR, actrec, experiment, only

CLIP = "wave/actor01_take0.mp4"
BRANCHES = ["attention", "pose", "ridge", "probe"]


@pytest.fixture(scope="module")
def validated(figures, tmp_path_factory):
    """Three folds, each with validation clips."""
    experiment("folder", figures, out := tmp_path_factory.mktemp("validated") / "run", *BY_ACTOR, *only(*BRANCHES))
    return out


def test_a_part_that_branches_share_costs_once(validated):
    results = json.loads((validated / "results.json").read_text())
    cost, each = results["cost"], results["seconds_per_clip"]
    assert each.keys() == results["scores"].keys() and min(each.values()) > 0
    assert {"attention", "probe"} in [set(part["branches"]) for part in cost["parts"]]
    assert each["fusion"] == pytest.approx(sum(part["seconds"] for part in cost["parts"]), abs=1e-3)
    assert (
        max(each["attention"], each["probe"])
        <= cost_of(cost, ["attention", "probe"])
        < each["attention"] + each["probe"]
    )


def test_a_subset_predicts_as_a_run_of_those_branches_alone(figures, validated, tmp_path, json_lines):
    experiment("folder", figures, tmp_path / "two", *BY_ACTOR, *only("pose", "probe"))
    [expected] = json_lines("predict", tmp_path / "two", figures / CLIP)
    [answer] = json_lines("predict", validated, "--branches", "probe,pose", figures / CLIP)
    assert Recognizer.load(validated, branches=["probe", "pose"]).ensemble.models[0].blend.log_temperature.any()
    assert answer["votes"] == expected["votes"]
    assert answer["scores"] == pytest.approx(expected["scores"], abs=1e-3)
    assert json_lines("timeline", validated, figures / CLIP, "--branches=ridge", "--threshold=0", "--label-unfamiliar")
    assert list(json_lines("evaluate", validated, "--branches=ridge")[0]["scores"]) == ["ridge", "fusion"]


@pytest.mark.parametrize("names", ["ridge,typo", "", "fusion"])
def test_an_unknown_branch_is_refused(names, figures, validated, capsys):
    assert actrec("predict", validated, figures / CLIP, "--branches", names) == 1
    assert "Choose from attention,pose" in capsys.readouterr().err


@pytest.mark.slow
def test_a_subset_exports_only_its_branches(figures, validated, tmp_path):
    assert actrec("export", validated, tmp_path / "export", "--branches", "ridge,pose") == 0
    assert not (tmp_path / "export/backbones").exists()
    assert_matches(tmp_path / "export", Recognizer.load(validated, branches=["pose", "ridge"]), [figures / CLIP])


def test_the_reports_subsets_rise_in_cost_and_score_as_they_predict(figures, validated, tmp_path):
    assert actrec("report", validated, "--examples=0", "--out", tmp_path) == 0
    with (tmp_path / "report-tables/subsets.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    run, seconds = Run(validated), [float(row["seconds a clip"]) for row in rows]
    assert len(rows) > 1 and seconds == sorted(seconds)
    assert rows[-1]["branches"] == ", ".join(run.manifest["branches"])
    right = []
    for fold in range(3):
        recognizer = Recognizer.load(validated, fold, branches=rows[0]["branches"].split(", "))
        right += [
            clip.startswith(recognizer.predict(figures / clip).label) for clip in run.scores(fold, "pose", "test").ids
        ]
    assert float(rows[0]["test"]) == pytest.approx(100 * np.mean(right), abs=0.1)
    assert "Accuracy against cost" in (tmp_path / "report.html").read_text()
