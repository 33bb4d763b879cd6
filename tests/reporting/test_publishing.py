"""Several seeds, ablations, incomplete fusions and suspect labels."""

import csv
import json
import statistics

import numpy as np
import pytest
import wandb
from scipy.stats import binomtest

from actrec import Recognizer
from actrec.runs import Run
from tests.running import ARRAYS, actrec, actrec_process, experiment, only, tiny_args, write_arrays
from tests.wandb_files import new_user, read_runs

TWO = ["--data.layout=coco17", *only("pose", "deep_temporal"), r"--data.group_pattern=p(\d)"]


@pytest.fixture
def data(tmp_path):
    return write_arrays(tmp_path / "data")


def table(folder, name):
    with (folder / f"report-tables/{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_seeds_give_the_mean_and_spread_of_the_runs_of_each_seed(data, tmp_path, capsys):
    options = [*TWO, "--model.lr=0"]  # untrained networks differ most
    results = experiment("folder", data, tmp_path / "all", *options, "--seeds", 5, 1, 2)
    printed = capsys.readouterr()
    alone = [experiment("folder", data, tmp_path / str(n), *options, f"--seed_everything={n}") for n in (5, 1, 2)]
    for seed, run in ((5, "all"), (2, "all/seeds/2")):
        ours, theirs = (Run.finished(tmp_path / each).scores(0, "fusion", "test").logits for each in (run, str(seed)))
        np.testing.assert_array_equal(ours, theirs)
    assert printed.err.count("Features:") == 1 and any(results["scores_sd"].values())
    assert actrec("report", tmp_path / "all", "--examples=0") == 0
    for row, stage in zip(table(tmp_path / "all", "seeds"), results["scores"], strict=True):
        scores = [each["scores"][stage] for each in alone]
        mean, spread = statistics.mean(scores), statistics.stdev(scores)
        assert (results["scores"][stage], results["scores_sd"][stage]) == pytest.approx((mean, spread), abs=1e-5)
        assert row["mean ± sd"] == f"{100 * mean:.1f} ± {100 * spread:.1f}" and row["mean ± sd"] in printed.out
    assert r"$\pm$" in (tmp_path / "all/report-tables/seeds.tex").read_text()


def test_a_run_that_is_moved_aside_takes_its_seeds_and_their_fits_are_kept(data, tmp_path, capsys):
    for seeds in ([0, 1], [0, 1, 2]):
        experiment("folder", data, tmp_path / "run", *ARRAYS, "--data.fold=0", "--seeds", *seeds)
    assert capsys.readouterr().err.count("2 of 2 fits are unchanged") == 2
    assert [each.name for each in sorted(tmp_path.glob("run*/seeds/*"))] == ["1", "2", "1"]
    assert Recognizer.load(tmp_path / "run.1/seeds/1").predict(data / "nod/p0.npy").label
    assert actrec("report", tmp_path / "run", tmp_path / "run.1", "--examples=0", "--out", tmp_path) == 0


@pytest.mark.parametrize("options", [["0", "0"], ["0", "--seed_everything=1"], ["1", "-2"]])
def test_bad_seeds_are_refused(options, data, tmp_path, capsys):
    assert actrec(*tiny_args("folder", data, tmp_path / "run", *ARRAYS, "--seeds", *options)) == 1
    assert "seed" in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_all_seeds_are_in_one_group_of_the_dashboard(data, tmp_path, monkeypatch):
    new_user(monkeypatch, tmp_path)
    wandb.teardown()
    results = experiment("folder", data, tmp_path / "run", *ARRAYS, "--data.fold=0", "--seeds", 0, 1)
    runs = {each.info.display_name: each for root in ("run", "run/seeds/1") for each in read_runs(tmp_path / root)}
    assert set(runs) == {"pose", "fusion", "pose-seed1", "fusion-seed1"}
    assert len({each.info.run_group for each in runs.values()}) == 1
    logged = {name: {key: values[-1] for key, values in each.history.items()} for name, each in runs.items()}
    assert logged["pose"]["seeds/accuracy"] == results["scores"]["pose"]
    assert logged["pose-seed1"]["test/accuracy"] == results["seeds"]["1"]["scores"]["pose"]


@pytest.mark.slow
def test_seeds_run_on_two_ranks(data, tmp_path):
    done = actrec_process(
        *tiny_args("folder", data, tmp_path / "run", *ARRAYS, "--data.fold=0", "--trainer.devices=2", "--seeds", 0, 1)
    )
    assert done.returncode == 0, done.stderr
    first, second = (Run.finished(tmp_path / each).scores(0, "pose", "test").logits for each in ("run", "run/seeds/1"))
    assert not np.array_equal(first, second)


def test_the_ablation_counts_the_clips_that_each_run_wins_and_loses(data, tmp_path):
    experiment("folder", data, tmp_path / "untrained", *ARRAYS, "--model.lr=0")
    experiment("folder", data, tmp_path / "ridge", "--data.layout=coco17", *only("ridge"))
    right = []
    for name in ("untrained", "ridge"):
        assert actrec("report", tmp_path / name, "--examples=0") == 0
        right.append({row["clip"]: int(row["right"]) for row in table(tmp_path / name, "clips")})
    leads = [right[1][clip] - before for clip, before in right[0].items()]
    assert actrec("report", tmp_path / "untrained", tmp_path / "ridge", "--examples=0", "--out", tmp_path) == 0
    _, row = table(tmp_path, "ablation")
    won, lost = leads.count(1), leads.count(-1)
    assert won > 4 and (int(row["clips won"]), int(row["clips lost"])) == (won, lost)
    assert float(row["p"]) == pytest.approx(binomtest(won, won + lost).pvalue, rel=0.05)
    assert float(row["change"]) == pytest.approx(100 * np.mean(leads), abs=0.1)


def test_a_fusion_says_what_it_lacks_and_one_branch_is_one_row(data, tmp_path, capsys):
    fusion = ["--fusion.model.branches=[pose,pcnn]", "--data.layout=coco17", "--data.fold=0"]
    results = experiment("folder", data, tmp_path / "run", *fusion, *only("pose", "ridge", "pcnn", "probe"))
    assert results["incomplete"] == {"fusion": ["pcnn"]}
    assert "fusion lacks pcnn" in capsys.readouterr().out
    assert actrec("report", tmp_path / "run", "--examples=0") == 0
    assert [row["stage"] for row in table(tmp_path / "run", "scores")] == ["pose", "ridge", "fusion (no pcnn)"]
    assert "fusion" in experiment("folder", data, tmp_path / "one", *ARRAYS, "--data.fold=0")["scores"]
    assert "fusion" not in capsys.readouterr().out


def test_a_mislabelled_clip_comes_first_among_the_labels_to_check(tmp_path):
    data = write_arrays(tmp_path / "data", people=8)
    (data / "nod/p3.npy").rename(data / "twist/p3b.npy")
    experiment("folder", data, tmp_path / "run", "--data.layout=coco17", *only("ridge"), r"--data.group_pattern=p(\d)")
    assert actrec("report", tmp_path / "run", "--examples=0") == 0
    first = table(tmp_path / "run", "suspects")[0]
    assert (first["clip"], first["label"], first["more likely"]) == ("twist/p3b.npy", "twist", "nod")
    assert json.loads((tmp_path / "run/results.json").read_text())["test_clips"] == 24


def test_one_clip_a_class_is_refused_and_two_train(tmp_path, capsys):
    ridge = ["--data.layout=coco17", *only("ridge")]
    assert actrec(*tiny_args("folder", write_arrays(tmp_path / "one", people=1), tmp_path / "run", *ridge)) == 1
    assert "No class has both a training and a test clip" in capsys.readouterr().err
    assert experiment("folder", write_arrays(tmp_path / "two", people=2), tmp_path / "run", *ridge)["test_clips"] == 6
    assert actrec("predict", tmp_path / "run", tmp_path / "two", "--json") == 0  # skeletons in folders below
    assert capsys.readouterr().out.count('"votes"') == 6
