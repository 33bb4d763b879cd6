"""What a user of LightningCLI expects of `actrec experiment`."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from pytorch_lightning import Callback, Trainer

from actrec import Pose, SkeletonRidge
from actrec.experiment import built_in
from actrec.reporting.curves import read_curves, read_rows
from actrec.runs import Run
from data_modules import Folder
from tests.running import actrec, experiment, only, tiny_args, write_arrays

PEOPLE = r"--data.group_pattern=p(\d)"
ONE_FOLD = ["--data.layout=coco17", PEOPLE, "--data.fold=0"]
POSE, WITH_RIDGE = [*ONE_FOLD, *only("pose")], [*ONE_FOLD, *only("pose", "ridge")]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_arrays(tmp_path_factory.mktemp("cli") / "data")


def added(kind, name, **settings):
    option = f"--trainer.{kind}"
    return [f"{option}+={name}", *(f"{option}.{key}={value}" for key, value in settings.items())]


def curve(folder, name):
    return [row[name] for row in read_rows(folder) if name in row]


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_version_and_the_list_of_recipes(capsys):
    for args, expected in [
        (["--version"], [version("actrec")]),
        (["--help"], built_in()),
        (["experiment", "-h"], built_in()),
    ]:
        with pytest.raises(SystemExit, match="0"):
            actrec(*args)
        assert set(expected) <= set(re.findall(r"\w[\w.]*\w", capsys.readouterr().out))


@pytest.mark.parametrize(
    ("args", "shown", "hidden"),
    [
        ("--model.help Pose", "--model.lr LR The peak learning rate", "--model.backbone"),
        ("--model.help=actrec.FrameProbe", "--model.size SIZE The side of the backbone's input", "--model.lr"),
        ("fast --model.help", "the settings of VideoModel", "the settings of Pose"),
        ("folder --branches.graph.model.help", "--branches.graph.model.lr LR The peak", "the settings of Pose"),
        ("--fusion.model.help", "--fusion.model.learn", "--fusion.model.lr"),
        ("--trainer.help", "--trainer.max_epochs MAX_EPOCHS Stop training", "--model"),
        ("--data.help", "--data.batch_size BATCH_SIZE Clips in a batch", "--model"),
        ("--data.help NTU", "the settings of NTU", "--data.manifest"),
        ("--optimizer.help SGD", "--optimizer.momentum MOMENTUM momentum factor", "--optimizer.params"),
        ("--lr_scheduler.help ReduceLROnPlateau", "--lr_scheduler.monitor", "--lr_scheduler.optimizer"),
        ("--trainer.callbacks.help EarlyStopping", "--trainer.callbacks.patience", "--model"),
    ],
)
def test_help_on_a_class(capsys, args, shown, hidden):
    assert actrec("experiment", *args.split()) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert shown in printed
    assert hidden not in printed


@pytest.mark.parametrize(
    ("args", "cause"), [("--model.help Poze", "named Poze"), ("--optimizer.help", "needs a class")]
)
def test_help_on_no_class_is_refused(capsys, args, cause):
    assert actrec("experiment", *args.split()) == 1
    assert cause in capsys.readouterr().err


def test_the_printed_config_runs_the_same_experiment(data, tmp_path, capsys):
    options = [*WITH_RIDGE, "--optimizer=SGD", "--optimizer.lr=0.1", *added("callbacks", "LearningRateMonitor")]
    assert actrec(*tiny_args("folder", data, tmp_path / "first", *options), "--print_config") == 0
    assert not any(tmp_path.iterdir())
    (printed := tmp_path / "printed.yaml").write_text(capsys.readouterr().out)
    experiment("folder", data, tmp_path / "first", *options)
    for name, args in {"file": [printed], "config": ["folder", "--config", printed]}.items():
        assert actrec("experiment", *args, "--out", tmp_path / name, "--no-report") == 0
        first, again = Run(tmp_path / "first"), Run(tmp_path / name)
        assert yaml.safe_load(again.config_file.read_text()) == yaml.safe_load(first.config_file.read_text())
        np.testing.assert_array_equal(again.scores(0, "pose", "test").logits, first.scores(0, "pose", "test").logits)


def test_a_later_config_beats_an_earlier_one_and_the_command_line_beats_both(tmp_path, capsys):
    (first := tmp_path / "first.yaml").write_text("""
        seed_everything: 5
        optimizer: {class_path: SGD, init_args: {momentum: 0.9}}
        branches: {pose: {trainer: {max_epochs: 7, min_epochs: 2}, model: {hidden: 9, layers: 1}}}""")
    (second := tmp_path / "second.yaml").write_text("""
        optimizer: {class_path: Adam}
        trainer: {max_epochs: 8}
        model: {hidden: 10, layers: 3}""")
    args = ["--config", first, "folder", "--model.layers=4", f"--config={second}", *only("pose")]
    assert actrec("experiment", *args, "--print_config") == 0
    pose = (config := yaml.safe_load(capsys.readouterr().out))["branches"]["pose"]
    assert (config["seed_everything"], pose["optimizer"]["class_path"]) == (5, "torch.optim.Adam")
    assert (pose["trainer"]["max_epochs"], pose["trainer"]["min_epochs"]) == (8, 2)
    assert (pose["model"]["init_args"]["hidden"], pose["model"]["init_args"]["layers"]) == (10, 4)
    assert actrec("experiment", "folder", "--config", tmp_path / "missing.yaml") == 1
    assert "missing.yaml" in capsys.readouterr().err


class NoteOptimizer(Callback):
    def on_train_start(self, trainer, module):
        Path(trainer.default_root_dir, "optimizer.txt").write_text(
            "".join(type(o).__name__ for o in trainer.optimizers)
        )


def test_an_optimizer_and_a_scheduler_for_all_branches_for_one_and_in_a_file(data, tmp_path):
    (mine := tmp_path / "mine.yaml").write_text("""
        extends: folder
        lr_scheduler: {class_path: StepLR, init_args: {step_size: 1, gamma: 0.5}}
        branches: {deep_temporal: {lr_scheduler: {class_path: ExponentialLR, init_args: {gamma: 0.1}}}}""")
    options = ["--optimizer", "SGD", "--optimizer.lr=0.04", "--branches.graph.optimizer=RMSprop"]
    options += ["--branches.graph.optimizer.lr=0.02", *added("callbacks", f"{__name__}.NoteOptimizer")]
    options += [*ONE_FOLD, *only("pose", "graph", "deep_temporal", "ridge"), "--data.val_rounds=0"]
    assert experiment(mine, data, tmp_path / "run", *options, "--trainer.max_epochs=2")["scores"]["ridge"] == 1
    expected = {"pose": ("SGD", 0.04, 0.02), "graph": ("RMSprop", 0.02, 0.01), "deep_temporal": ("SGD", 0.04, 0.004)}
    for branch, (optimizer, *rates) in expected.items():
        assert ((folder := tmp_path / "run/folds/0" / branch) / "optimizer.txt").read_text() == optimizer
        assert curve(folder, "train/lr") == pytest.approx(rates)


def test_a_scheduler_that_monitors_validation(data, tmp_path, capsys):
    options = [*WITH_RIDGE, "--trainer.max_epochs=4", "--model.lr=0.01", "--lr_scheduler=ReduceLROnPlateau"]
    options += [f"--lr_scheduler.{each}" for each in ("monitor=val/loss", "patience=0", "threshold=1", "factor=0.5")]
    assert actrec(*tiny_args("folder", data, tmp_path / "run", *options)) == 1
    assert "Give --data.refit=false" in capsys.readouterr().err
    for more in ("--data.refit=false", "--lr_scheduler.monitor=train/loss"):
        experiment("folder", data, tmp_path / "run", *options, more)
        rates = curve(tmp_path / "run/folds/0/pose", "train/lr")
        assert rates[0] == pytest.approx(0.01) and rates[-1] <= 0.0025


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--optimizer=SGDD"], "SGDD"),
        (["--optimizer=SGD", "--optimizer.lr=-1"], "Invalid learning rate"),
        (["--lr_scheduler=StepLR"], "step_size"),
        (added("callbacks", "EarlyStopping", monitor="val/acc"), "val/accuracy"),
        (added("callbacks", "ModelCheckpoint", monitor="val/acc"), "val/accuracy"),
        ([*added("callbacks", "EarlyStopping", monitor="val/loss"), "--data.val_rounds=0"], "none are held out"),
        (["--data.fold=4"], "from 0 to 3"),
    ],
)
def test_a_bad_setting_gives_one_line(data, tmp_path, capsys, options, cause):
    assert actrec(*tiny_args("folder", data, tmp_path / "run", *POSE, *options)) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_users_logger_and_callbacks_stand_beside_ours_with_a_folder_for_each_fit(data, tmp_path, workers):
    options = [*WITH_RIDGE, f"--workers={workers}", *added("logger", "CSVLogger", save_dir=tmp_path / "logs")]
    options += [*added("callbacks", "ModelCheckpoint", dirpath=tmp_path / "saved"), "--trainer.max_epochs=3"]
    experiment("folder", data, tmp_path / "run", *options)
    for fit in ("pose", "pose.round1"):
        theirs = curve(tmp_path / f"logs/fold0/{fit}/lightning_logs/version_0", "train/loss")
        assert len(theirs) == 3
        assert theirs == curve(tmp_path / "run/folds/0" / fit, "train/loss")
    saved = [path.parent.name for path in tmp_path.glob("saved/fold0/*/*.ckpt")]
    assert sorted(saved) == ["pose", "pose.round1", "ridge", "ridge.round1"]
    assert {"train/loss", "train/lr", "val/accuracy"} <= read_curves(Run(tmp_path / "run"), "pose").keys()


def assert_holds_the_scored_model(kind, folder, data):
    [checkpoint] = folder.glob("checkpoints/*.ckpt")
    clips = Folder(root=data, layout="coco17", group_pattern=PEOPLE.partition("=")[2], batch_size=8)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    logits = torch.cat(trainer.predict(kind.load_from_checkpoint(checkpoint), clips))
    np.testing.assert_array_equal(logits, np.load(folder / "test.npz")["logits"])


@pytest.mark.parametrize("refit", ["true", "false"])
def test_what_stops_and_picks_a_validation_fit_carries_over_to_the_final_fit(data, tmp_path, refit):
    """The highest loss counts as the best, so that the last epoch is not picked."""
    options = added("callbacks", "EarlyStopping", monitor="val/loss", mode="max", patience=2)
    options += added("callbacks", "ModelCheckpoint", monitor="val/loss", mode="max")
    experiment(
        "folder", data, tmp_path / "run", *WITH_RIDGE, *options, "--trainer.max_epochs=30", f"--data.refit={refit}"
    )
    final = tmp_path / "run/folds/0/pose"
    losses = curve(final.with_suffix(".round1") if refit == "true" else final, "val/loss")
    assert (best := 1 + np.argmax(losses)) == len(losses) - 2 < 28
    assert json.loads((final / "fit.json").read_text())["epochs"] == best
    if refit == "true":  # on the same schedule
        assert curve(final, "train/lr") == curve(final.with_suffix(".round1"), "train/lr")[:best]
    assert_holds_the_scored_model(Pose, final, data)
    assert_holds_the_scored_model(SkeletonRidge, final.with_name("ridge"), data)


def test_early_stopping_alone_carries_over_and_may_monitor_training(data, tmp_path):
    for clips in ("val", "train"):
        stop = added("callbacks", "EarlyStopping", monitor=f"{clips}/loss", min_delta=100, patience=2)
        experiment("folder", data, tmp_path / clips, *WITH_RIDGE, *stop, "--trainer.max_epochs=30")
        assert len(curve(tmp_path / clips / "folds/0/pose", "train/loss")) == 3


@pytest.mark.parametrize("more", [[], ["--trainer.logger=false"], ["--data.refit=false"]])
def test_plain_checkpointing_keeps_the_last_epoch(data, tmp_path, more):
    options = ["--trainer.enable_checkpointing=true", "--trainer.max_epochs=3", *more]
    experiment("folder", data, tmp_path / "run", *WITH_RIDGE, *options)
    assert_holds_the_scored_model(Pose, tmp_path / "run/folds/0/pose", data)
    assert_holds_the_scored_model(SkeletonRidge, tmp_path / "run/folds/0/ridge", data)


def test_fast_dev_run_writes_no_run_and_leaves_a_finished_one(data, tmp_path, capsys):
    args = tiny_args("folder", data, tmp_path / "run", *WITH_RIDGE, "--trainer.enable_checkpointing=true")
    assert actrec(*args, "--trainer.fast_dev_run=true") == 0
    printed = capsys.readouterr()
    assert "pose, ridge ran through" in printed.err
    assert not printed.out and not any(tmp_path.iterdir())
    assert actrec(*args) == 0
    before = files(tmp_path)
    assert actrec(*args, "--trainer.fast_dev_run=true") == 0
    assert files(tmp_path) == before


def test_one_fold_is_that_fold_of_the_whole_experiment(data, tmp_path):
    whole = experiment("folder", data, tmp_path / "whole", *POSE, "--data.fold=null", "--data.val_rounds=0")
    one = experiment("folder", data, tmp_path / "one", *POSE, "--data.fold=2", "--data.val_rounds=0")
    assert list(one["folds"].items()) == list(whole["folds"].items())[2:3]
    assert "Only fold 2 of 4 is run." in one["notes"]
    logits = [Run(tmp_path / name).scores(fold, "pose", "test").logits for name, fold in [("whole", 2), ("one", 0)]]
    np.testing.assert_array_equal(*logits)


def test_a_progress_bar_and_a_summary_stay_off_standard_output(data, tmp_path, capsys):
    experiment("folder", data, tmp_path / "plain", *POSE)
    plain = capsys.readouterr()
    shown = ["--trainer.enable_progress_bar=true", "--trainer.enable_model_summary=true"]
    experiment("folder", data, tmp_path / "run", *POSE, *shown)
    printed = capsys.readouterr()
    assert "Epoch 0" in printed.err and "Epoch" not in plain.err
    assert printed.out == plain.out


@pytest.mark.slow
def test_a_terminal_shows_the_progress_of_each_fit(data, tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "actrec", *map(str, tiny_args("folder", data, tmp_path / "run", *POSE))]
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen(
        [*command, "--trainer.max_epochs=3"], stdout=subprocess.PIPE, stderr=theirs, env=terminal
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as screen:  # Linux ends a terminal with an error
        while chunk := screen.read(4096):
            shown += chunk
    assert process.communicate()[0].startswith(b"folder: 3 test clips")
    assert all(part in shown for part in (b"Fit 2 of 2: pose, fold 0, final", b"Epoch 2/2", b"train/loss"))
