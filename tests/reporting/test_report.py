import csv
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
import yaml
from playwright.sync_api import sync_playwright

from actrec.layers.blend import Blend
from actrec.layers.saving import save_net
from actrec.metrics import measure
from actrec.records import Labels
from actrec.reporting.analysis import Analysis
from actrec.reporting.classes import average_precisions
from actrec.reporting.page.examples import choose
from actrec.reporting.results import summarise
from actrec.reporting.sheets import Sheet
from actrec.runs import FORMAT, Run
from actrec.scores import Scores
from actrec.storage.files import write_json
from tests.running import ARRAYS, actrec, tiny_args, write_arrays

AWKWARD = ["<script>alert(1)</script>", '=HYPERLINK("x")', r"50% $a_b$ & \input{c}", "{{ 7*7 }} 跑步", "long" * 60]


def write_run(root, names, targets, logits, groups=None, folds=None, multilabel=False, mean=False, config=None):
    """A finished run with these (clips, classes) logits for each branch, fused by their plain mean."""
    run, count = Run(root), len(targets)
    groups, folds = np.arange(count) if groups is None else groups, np.zeros(count, int) if folds is None else folds
    labels = [[names[index] for index in np.flatnonzero(row)] for row in targets]
    ids = np.array([f"{'+'.join(each)}/{number}.mp4" for number, each in enumerate(labels)])
    blend = Blend(classes=len(names), multilabel=multilabel, branches=tuple(logits))
    stacked = torch.tensor(np.stack(list(logits.values()), 1), dtype=torch.float32)
    fused = blend(stacked, ~stacked.isnan().any(-1)).detach().numpy()
    numbers = range(folds.max() + 1)
    for k in numbers:
        save_net(run.stage(k, "fusion"), blend)
        for stage, values in (logits | {"fusion": fused}).items():
            for split, rows in {"test": folds == k, "val": folds < 0}.items():
                scores = Scores(tuple(ids[rows]), tuple(names), values[rows].astype(np.float32))
                scores.save(run.stage(k, stage) / f"{split}.npz")
    manifest = {"format": FORMAT, "name": names[0], "classes": names, "multilabel": multilabel, "fusions": ["fusion"]}
    manifest |= {"branches": dict.fromkeys(logits), "folds": [f"fold {k}" for k in numbers], "mean_over_folds": mean}
    manifest |= {"found_clips": count, "expected_clips": 2 * count, "extraction_seconds": 1, "synthetic": True}
    manifest |= {"incomplete": {}}
    write_json(
        run.manifest_file, manifest | {"left_out": {}, "notes": [], "skipped": [{"path": ids[0], "cause": "bad"}]}
    )
    files = dict.fromkeys(("video", "skeleton", "start", "end"))
    clips = [
        files | {"id": clip, "labels": each, "group": f"g{group}", "split_group": int(group)}
        for clip, each, group in zip(ids, labels, groups, strict=True)
    ]
    splits = [{"name": f"fold {k}", "train": [], "val": [], "test": list(ids[folds == k])} for k in numbers]
    write_json(run.clips_file, {"clips": clips, "folds": splits, "copies": []})
    run.config_file.write_text(yaml.safe_dump(config or {"seed_everything": 0}))
    write_json(run.results_file, summarise(run))
    return run


def random_run(root, names, clips, branches=("pose", "pcnn"), multilabel=False, config=None):
    random = np.random.default_rng(0)
    targets = np.eye(len(names))[np.arange(clips) % len(names)]
    if multilabel:
        targets = np.maximum(targets, random.random(targets.shape) < 0.1)
    skills = {name: random.uniform(0, 4, len(names)) for name in branches}
    logits = {name: skill * targets - 1 + random.normal(0, 2, targets.shape) for name, skill in skills.items()}
    for values in logits.values():
        values[-1] = np.nan
    groups = random.integers(0, 20, clips)
    return write_run(root, names, targets, logits, groups, groups % 2, multilabel, config=config)


def report(*args):
    assert actrec("report", *args) == 0


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_what_each_branch_adds_and_what_is_lost_without_it(tmp_path):
    knows_a = np.array([[9, 0, 0], [1, 0, 0], [0, 0, 9]])
    knows_b = np.array([[0, 1, 0], [0, 9, 0], [0, 0, 9]])
    run = write_run(tmp_path, ["a", "b", "c"], np.eye(3), {"one": knows_a, "two": knows_b})
    report(run.root, "--examples=0")
    tables = tmp_path / "report-tables"
    assert table(tables / "classes.csv")[1:4] == [["a", 1, 100, 0, 100], ["b", 1, 0, 100, 100], ["c", 1, 100, 100, 100]]
    assert table(tables / "added.csv")[1:4] == [["a", 1, 100, 0], ["b", 1, 0, 100], ["c", 1, 50, 50]]
    assert table(tables / "lost.csv")[1:] == [
        ["a", 1, 100, 0],
        ["b", 1, 0, 100],
        ["c", 1, 0, 0],
        ["(all)", 3, 33.3, 33.3],
    ]


def test_a_branchs_weight_is_its_share_of_the_factors_on_the_logits(tmp_path):
    run = random_run(tmp_path, ["a", "b"], 40)
    blend = Blend(classes=2, branches=("pose", "pcnn")).requires_grad_(False)
    blend.log_weight[0], blend.log_temperature[1] = np.log(2), np.log(2)
    for fold in range(2):
        save_net(run.stage(fold, "fusion"), blend)
    factors = blend(torch.eye(2)[None], torch.ones(1, 2))[0]
    assert (factors / factors.sum()).tolist() == pytest.approx([0.8, 0.2])
    report(tmp_path, "--examples=0")
    header, *rows = table(tmp_path / "report-tables/scores.csv")
    assert [row[header.index("weight")] for row in rows[:2]] == [80, 20]


def test_confusions_calibration_and_examples(tmp_path):
    shares = np.array([[0.95, 0.05], [0.25, 0.75], [0.05, 0.95], [0.25, 0.75], [np.nan, np.nan]])
    run = write_run(tmp_path, ["a", "b"], np.eye(2)[[0, 0, 0, 1, 1]], {"one": np.log(shares)})
    report(run.root, "--examples=0")
    tables, analysis = tmp_path / "report-tables", Analysis(run)
    assert table(tables / "confusion.csv") == [["label", "a", "b", "(no answer)"], ["a", 1, 2, 0], ["b", 0, 1, 1]]
    assert table(tables / "pairs.csv")[1:] == [["a", "b", 2, 66.7], ["b", "(no answer)", 1, 50]]
    assert table(tables / "clips.csv")[2] == ["a/1.mp4", "fold 0", "g1", "a", 0, 75, "b", "b"]
    assert analysis.calibration_error == pytest.approx((0.45 + 0.25) / 2)
    assert choose(analysis, 3) == [2, 1, 0]


def test_intervals_resample_groups_and_not_clips(tmp_path):
    targets = np.eye(2)[np.arange(400) % 2]
    logits = {"one": np.where(np.arange(400)[:, None] < 200, targets, 1 - targets)}
    groupings = {"clips": np.arange(400), "halves": np.arange(400) // 200, "single": np.zeros(400, int)}
    clips, halves, single = (
        Analysis(write_run(tmp_path / name, ["a", "b"], targets, logits, groups)).intervals["one"]
        for name, groups in groupings.items()
    )
    assert clips == pytest.approx((0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025), abs=0.01)
    assert halves == (0, 1)
    assert single == pytest.approx((0.45, 0.55), abs=1e-3)
    report(tmp_path / "single", "--examples=0")


def test_intervals_follow_a_protocol_that_averages_its_folds(tmp_path):
    targets, folds = np.eye(2)[np.arange(400) % 2], (np.arange(400) < 40).astype(int)
    logits = {"one": np.where(folds[:, None], targets, 1 - targets)}
    for mean, score in {True: 0.5, False: 0.1}.items():
        analysis = Analysis(write_run(tmp_path / str(mean), ["a", "b"], targets, logits, folds=folds, mean=mean))
        low, high = analysis.intervals["one"]
        assert score - 0.12 < low < analysis.results["scores"]["one"] == score < high < score + 0.12


def test_weighted_average_precision_is_that_of_repeated_clips():
    random = np.random.default_rng(0)
    logits, targets = (
        random.integers(0, 6, (60, 3)).astype(np.float32),
        random.integers(0, 2, (60, 3)).astype(np.float32),
    )
    logits[:4] = np.nan
    groups, counts = np.arange(60) % 5, np.array([2, 0, 1, 3, 1])
    repeated = np.repeat(np.arange(60), counts[groups])
    expected = measure(logits[repeated], targets[repeated], Labels(("a", "b", "c"), True))
    assert average_precisions(logits, targets, groups, counts[:, None]).mean() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("multilabel", [False, True])
def test_names_stay_text(tmp_path, multilabel):
    run = random_run(tmp_path, AWKWARD, 100, multilabel=multilabel)
    report(run.root, "--examples=0")
    page, classes = Page(tmp_path / "report.html"), table(tmp_path / "report-tables/classes.csv")
    assert "script" not in page.tags
    assert set(AWKWARD) <= set(page.texts)
    assert ("Precision and recall" in page.texts, "Confusion matrix" in page.texts) == (multilabel, not multilabel)
    assert "Partial data: 100 of the dataset's 200 clips." in page.texts
    assert [row[0] for row in classes[1:3]] == [AWKWARD[0], "'" + AWKWARD[1]]
    assert classes[-1][-1] == round(100 * json.loads(run.results_file.read_text())["scores"]["fusion"], 1)
    latex = (tmp_path / "report-tables/classes.tex").read_text("utf-8")
    assert r"50\% \$a\_b\$ \& \textbackslash{}input\{c\} & " in latex


def test_latex(tmp_path):
    Sheet(["name", "a_b"], [["[x]--y\n\nz", -1.5], ["*", None]]).save_latex(tmp_path / "table.tex")
    assert (tmp_path / "table.tex").read_text().splitlines() == [
        *(r"\begin{tabular}{lr}", r"\toprule", r"name & a\_b \\", r"\midrule"),
        *(r"{[}x{]}-{}-y  z & $-$1.5 \\", r"{*} & -- \\", r"\bottomrule", r"\end{tabular}"),
    ]


def config(lr, *branches):
    model = {"model": {"class_path": "actrec.Pose", "init_args": {"lr": lr, "hidden": 8}}}
    return {"seed_everything": 0, "branches": dict.fromkeys(branches, model)}


def test_several_runs_are_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random_run(tmp_path / "a/run", ["x", "y"], 40, config=config(0.1, "pose", "pcnn"))
    random_run(tmp_path / "b/run", ["x", "y"], 40, ["pose"], config=config(0.2, "pose"))
    random_run(tmp_path / "fewer", ["x", "y"], 30)
    report("a/run", "b/run", "a/run/", "--examples=0")
    assert table(tmp_path / "report-tables/differences.csv") == [
        ["setting", "a/run", "b/run"],
        ["branches.pcnn.model", "actrec.Pose", ""],
        ["branches.pose.model.lr", "0.1", "0.2"],
    ]
    scores = table(tmp_path / "report-tables/comparison.csv")
    assert [row[0] for row in scores] == ["stage", "pose", "pcnn", "fusion", "(test clips)"]
    assert scores[1][2] == scores[3][2] == table(tmp_path / "report-tables/b/run/scores.csv")[1][1]
    assert "not comparable" not in (tmp_path / "report.html").read_text("utf-8")
    report("a/run", "fewer", "--examples=0", "--out", "elsewhere")
    assert "not comparable" in (tmp_path / "elsewhere/report.html").read_text("utf-8")


def test_bad_runs_are_named(tmp_path, capsys):
    assert actrec("report", tmp_path) == 1
    assert "not a finished run" in capsys.readouterr().err
    run = random_run(tmp_path, ["x", "y"], 40)
    assert actrec("report", tmp_path, "--out", run.results_file) == 1
    assert "ends in .html" in capsys.readouterr().err
    scores = run.stage(0, "pose") / "test.npz"
    scores.write_bytes(scores.read_bytes()[:200])
    assert actrec("report", tmp_path) == 1
    assert "damaged" in capsys.readouterr().err


def test_an_experiment_writes_a_report_that_outlives_its_dataset(tmp_path):
    data = write_arrays(tmp_path / "data")
    assert actrec(*(arg for arg in tiny_args("folder", data, tmp_path / "run", *ARRAYS) if arg != "--no-report")) == 0
    first = (tmp_path / "run/report.html").read_text("utf-8")
    assert first.count("data:image/jpeg") >= 3
    shutil.rmtree(data)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    report(moved)
    assert (moved / "report.html").read_text("utf-8") == first
    report(moved, "--examples=0")
    assert "img" not in Page(moved / "report.html").tags
    shutil.rmtree(moved / "examples")
    report(moved)
    assert "No frames" in (moved / "report.html").read_text("utf-8")


def test_a_failed_report_leaves_the_run_finished(tmp_path, capsys):
    args = tiny_args("folder", write_arrays(tmp_path / "data"), tmp_path / "run", *ARRAYS, "--data.val_rounds=0")
    assert actrec(*args) == 0
    (tmp_path / "run/report-tables").write_text("a file, where the tables' folder would go")
    assert actrec(*(arg for arg in args if arg != "--no-report"), "--examples=0") == 0
    assert "its report failed" in capsys.readouterr().err
    report(tmp_path / "run", "--out", tmp_path / "again.html")


@pytest.mark.slow
def test_in_a_browser(trained, tmp_path):
    names = [*AWKWARD, *(f"action number {number}" for number in range(55))]
    runs = [
        shutil.copytree(trained, tmp_path / "trained"),
        random_run(tmp_path / "large", names, 16_000, [f"branch_{number}" for number in range(6)]).root,
        random_run(tmp_path / "multilabel", AWKWARD, 100, multilabel=True).root,
    ]
    report(runs[0])
    for run in runs[1:]:
        report(run, "--examples=0")
    report(runs[0], runs[2], "--out", tmp_path, "--examples=0")
    assert (tmp_path / "large/report.html").stat().st_size < 2e6
    assert Page(runs[0] / "report.html").tags.count("img") >= 4
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page, problems, requests = browser.new_page(), [], []
        for event in ("console", "pageerror", "requestfailed", "dialog"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.on("request", lambda request: requests.append(request.url))
        urls = [(folder / "report.html").as_uri() for folder in (*runs, tmp_path)]
        for url in urls:
            page.goto(url)
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            assert page.evaluate("[...document.images].every(each => each.naturalWidth > 0)")
            for width in (1280, 360):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") == width, url
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == urls
