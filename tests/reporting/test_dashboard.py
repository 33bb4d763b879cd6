import json
import os
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import psutil
import pytest
import wandb
import yaml
from pytorch_lightning import Callback

from actrec.reporting.curves import read_rows
from tests.running import ARRAYS, actrec, experiment, only, tiny_args, write_arrays
from tests.wandb_files import Server, new_user, read_runs

BIN = Path(sys.executable).parent
ONE_FOLD = [r"--data.group_pattern=p(\d)", "--data.fold=0"]


@pytest.fixture
def data(tmp_path, monkeypatch):
    new_user(monkeypatch, tmp_path)
    wandb.teardown()  # so that it reads the environment again
    return write_arrays(tmp_path / "data")


@pytest.fixture
def server(data, monkeypatch):
    """The user is logged in to the stand-in, which is also the proxy for any other address."""
    with Server() as server:
        for name in ("WANDB_BASE_URL", "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, server.url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        yield server
        server.shutdown()


def with_report(*args):
    return [arg for arg in tiny_args("folder", *args) if arg != "--no-report"]


def test_without_a_login_each_stage_has_an_offline_run(data, tmp_path, capsys):
    options = [
        "--data.layout=coco17",
        *only("pose", "graph"),
        "--trainer.max_epochs=5",
        "--trainer.check_val_every_n_epoch=5",
        "--branches.pose.model.lr=0.01",
    ]
    assert actrec(*with_report(data, tmp_path / "run", *options, r"--data.group_pattern=p(\d)")) == 0
    assert "wandb sync" in capsys.readouterr().err
    results = json.loads((tmp_path / "run/results.json").read_text())
    runs = {run.info.display_name: run for run in read_runs(tmp_path / "run")}
    assert {name: run.info.job_type for name, run in runs.items()} == {
        "pose": "branch",
        "graph": "branch",
        "fusion": "fusion",
    }
    assert len({run.info.run_group for run in runs.values()}) == 1
    for name, run in runs.items():
        assert run.exit_code == 0
        assert run.history["test/accuracy"] == [results["scores"][name]]
        assert run.history["val/accuracy"] == [results["validation"][name]]
        assert run.config["data"]["init_args"]["layout"] == "coco17"

    pose = runs["pose"]
    assert (pose.config["model"]["init_args"]["lr"], pose.config["trainer"]["max_epochs"]) == (0.01, 5)
    written = [row["train/loss"] for row in read_rows(tmp_path / "run/folds/1/pose") if "train/loss" in row]
    assert pose.history["fold1/train/loss"] == written
    assert pose.history["fold1/epoch"] == [1, 2, 3, 4, 5]
    assert len(pose.history["fold1.round1/val/accuracy"]) == 1
    assert pose.history["fold1.round1/epoch"] == [1, 2, 3, 4, 5, 5]  # the last epoch has a row for validation too
    assert not [key for key, values in pose.history.items() if key.endswith("epoch") and 0 in values]
    assert len(pose.history["mean/train/loss"]) == len(pose.history["fold0/train/clips_per_second"]) == 5

    fusion = runs["fusion"]
    clips, confusion = fusion.table("tables/clips"), fusion.table("charts/confusion_table")
    assert sum(row["label"] == row["fusion"] for row in clips) == round(12 * results["scores"]["fusion"])
    assert sum(row["nPredictions"] for row in confusion) == len(clips) == 12
    assert [row["class"] for row in fusion.table("tables/classes")] == ["nod", "sway", "twist", "(all)"]
    assert [row["stage"] for row in fusion.table("charts/branches_table")] == ["pose", "graph", "fusion"]
    assert any(tmp_path.glob("run/examples/*.jpg"))
    assert not any(tmp_path.glob("run/wandb/*/files/media/images"))


def test_frames_are_sent_when_asked_for_and_a_new_run_has_new_ids(data, tmp_path):
    experiment("folder", data, tmp_path / "run", *ARRAYS)
    assert actrec(*with_report(data, tmp_path / "run", *ARRAYS, "--wandb-frames", "--examples=2")) == 0
    first, second = read_runs(tmp_path / "run.1"), read_runs(tmp_path / "run")
    assert len(list(second[-1].folder.glob("files/media/images/*.jpg"))) == 2
    assert len({run.info.run_id for run in first + second}) == 4
    assert set(tmp_path.glob("run/wandb/offline-run-*")) == {run.folder for run in second}
    assert second[0].history["fold0/train/loss"] == first[0].history["fold0/train/loss"] != []  # the fit was kept


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_every_row_reaches_its_own_run_beside_a_users_loggers(data, tmp_path, workers):
    """The second experiment has the first one's workers, and another service."""
    options = [
        "--data.layout=coco17",
        *only("pose", "graph"),
        *ONE_FOLD,
        "--trainer.max_epochs=3",
        f"--workers={workers}",
    ]
    for out, logger in [(tmp_path / "first", "CSVLogger"), (tmp_path / "second", "WandbLogger")]:
        more = [f"--trainer.logger={logger}", f"--trainer.logger.save_dir={out}-logs"]
        experiment("folder", data, out, *options, *more, *["--trainer.logger.offline=true"] * (logger == "WandbLogger"))
        runs = {run.info.display_name: run for run in read_runs(out)}
        for branch, fit, name in product(("pose", "graph"), ("", ".round1"), ("train/loss", "train/lr")):
            written = [row[name] for row in read_rows(out / f"folds/0/{branch}{fit}") if name in row]
            assert len(written) == 3
            assert runs[branch].history[f"fold0{fit}/{name}"] == written
        assert all(run.exit_code == 0 and run.history["test/accuracy"] for run in runs.values())
    theirs = [run for folder in tmp_path.glob("second-logs/fold0/*") for run in read_runs(folder)]
    assert [len(run.history["train/loss"]) for run in theirs] == [3] * 4


@pytest.mark.slow
def test_two_workers_log_to_the_server(data, server, tmp_path):
    experiment("folder", data, tmp_path / "run", *ARRAYS, *ONE_FOLD, "--trainer.max_epochs=3", "--workers=2")
    [rows] = (server.history[name] for name, run in server.runs.items() if run["displayName"] == "pose")
    for prefix in ("fold0", "fold0.round1"):
        assert [row[f"{prefix}/epoch"] for row in rows if f"{prefix}/train/loss" in row] == [1, 2, 3]


class Interrupt(Callback):
    """Saves the first epoch's checkpoint and no other, and fails once, in the fourth epoch."""

    def on_train_epoch_start(self, trainer, module):
        trainer.checkpoint_callbacks[-1].due = float("inf") if trainer.current_epoch else 0
        if trainer.current_epoch == 3 and not (mark := Path("interrupted")).exists():
            mark.touch()
            raise OSError("interrupted")


def test_the_epochs_since_a_checkpoint_are_not_logged_twice(data, tmp_path, capsys):
    options = [*ARRAYS, *ONE_FOLD, "--data.val_rounds=0", "--trainer.max_epochs=5"]
    args = tiny_args("folder", data, tmp_path / "run", *options, f"--trainer.callbacks+={__name__}.Interrupt")
    assert (actrec(*args), actrec(*args)) == (1, 0)
    assert "1 of 1 fits go on from their last checkpoint" in capsys.readouterr().err
    parts = [run.history["fold0/epoch"] for run in read_runs(tmp_path / "run") if run.info.display_name == "pose"]
    assert parts == [[1, 2, 3], [4, 5]]
    assert [row["epoch"] for row in read_rows(tmp_path / "run/folds/0/pose")] == [1, 2, 3, 4, 5]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_crash_of_wandbs_service_does_not_stop_training(data, tmp_path, workers):
    process = start(*tiny_args("folder", data, tmp_path / "run", *ARRAYS, f"--workers={workers}"))
    while process.poll() is None and not any(tmp_path.glob("run/folds/*/*/metrics.csv")):
        time.sleep(0.02)
    [service] = (each for each in psutil.Process(process.pid).children() if each.name() == "wandb-core")
    service.kill()
    printed = process.communicate(timeout=200)[1]
    assert process.returncode == 0, printed
    assert printed.count("W&B failed") == 1
    assert (tmp_path / "run/results.json").exists()


def test_disabled_writes_nothing(data, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    experiment("folder", data, tmp_path / "run", *ARRAYS, "--data.val_rounds=0")
    assert not any(tmp_path.glob("run/wandb*"))


def test_a_trial_needs_validation_clips(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sw")
    monkeypatch.setenv("WANDB_RUN_ID", "one")
    assert actrec(*tiny_args("folder", data, tmp_path / "run", *ARRAYS, "--data.val_rounds=0")) == 1
    assert "--data.val_rounds=1" in capsys.readouterr().err


def start(*args):
    return subprocess.Popen([BIN / "actrec", *map(str, args)], stderr=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_a_resumed_experiment_continues_its_runs(data, tmp_path):
    args = tiny_args("folder", data, tmp_path / "run", *ARRAYS, "--trainer.max_epochs=20")
    process = start(*args)
    while process.poll() is None and not any(tmp_path.glob("run/folds/0/pose/fit.json")):
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert actrec(*args) == 0
    broken, resumed = (run for run in read_runs(tmp_path / "run") if run.info.display_name == "pose")
    assert (broken.info.run_id, broken.info.run_group) == (resumed.info.run_id, resumed.info.run_group)
    assert (broken.exit_code, resumed.exit_code) == (1, 0)
    assert len(broken.history["fold0/train/loss"]) == 20
    assert "fold0/train/loss" not in resumed.history
    assert len(resumed.history["fold3/train/loss"]) == 20


@pytest.mark.slow
def test_with_no_network_the_runs_are_offline_and_are_sent_later(data, server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    server.down = True
    results = experiment("folder", data, tmp_path / "run", *ARRAYS)
    assert "cannot be reached" in capsys.readouterr().err
    server.down = False
    subprocess.run([BIN / "wandb", "sync", tmp_path / "run/wandb"], check=False, timeout=200)
    for run in read_runs(tmp_path / "run"):
        sent = [row["test/accuracy"] for row in server.history[run.info.run_id] if "test/accuracy" in row]
        assert sent == [results["scores"][run.info.display_name]]
    assert len(server.runs) == 2


@pytest.mark.slow
def test_losing_the_network_does_not_stop_training(data, server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "2")
    process = start(*tiny_args("folder", data, tmp_path / "run", *ARRAYS))
    while process.poll() is None and not any(tmp_path.glob("run/folds/*/*/metrics.csv")):
        time.sleep(0.02)
    server.down = True
    printed = process.communicate()[1]
    assert process.returncode == 0
    assert len(server.runs) == 2
    assert "wandb sync --include-online" in printed
    assert [len(run.history["test/accuracy"]) for run in read_runs(tmp_path / "run", "run-*")] == [1, 1]


@pytest.mark.slow
def test_an_agent_runs_the_trials_of_the_sweep_file(data, server, tmp_path, monkeypatch):
    sweep = yaml.safe_load((Path(__file__).parents[2] / "sweeps/example.yaml").read_text())
    _, _, name, *rest = sweep["command"]
    sweep["command"] = [*sweep["command"][:2], *map(str, tiny_args(name, data, tmp_path / "runs", *ARRAYS)[1:]), *rest]
    server.sweep = yaml.safe_dump(sweep)
    ends = {"low": ("min", 0), "high": ("max", -1)}
    for trial, (end, index) in ends.items():
        args = {key: {"value": p[end] if end in p else p["values"][index]} for key, p in sweep["parameters"].items()}
        server.trials.append({"type": "run", "run_id": trial, "program": "", "args": args})
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("ACTREC_CACHE", str(tmp_path / "cache"))
    done = subprocess.run([BIN / "wandb", "agent", "me/actrec/sw"], capture_output=True, text=True, timeout=400)
    assert "12 clips are cached, 0 to extract" in done.stderr, done.stderr
    assert {name: run["sweep"] for name, run in server.runs.items()} == {"low": "sw", "high": "sw"}
    for trial, (end, _) in ends.items():
        results = json.loads((tmp_path / "runs" / trial / "results.json").read_text())
        config = yaml.safe_load((tmp_path / "runs" / trial / "config.yaml").read_text())
        assert config["branches"]["pose"]["model"]["init_args"]["lr"] == sweep["parameters"]["model.lr"][end]
        logged = {key: value for row in server.history[trial] for key, value in row.items()}
        assert logged[sweep["metric"]["name"]] == results["validation"]["fusion"]
        assert "pose/fold0/train/loss" in logged
        assert not any("test" in key for key in logged)
