"""Interruptions, damage and full disks lose nothing, and leave nothing stale."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import namedtuple
from functools import partial
from importlib import import_module

import numpy as np
import psutil
import pytest

from actrec.features.cache import FORMAT
from actrec.features.cache_space import in_use
from actrec.features.clip import JointSource
from actrec.layouts import COCO17
from actrec.reporting.curves import read_curves
from actrec.runs import Run
from actrec.training.catalog import read_catalog
from actrec.training.extraction import ONE_CPU, extract_all
from data_modules import Folder
from tests.running import ARRAYS, actrec, actrec_process, experiment, tiny_args, write_arrays

QUICK = [*ARRAYS, "--data.val_rounds=0", r"--data.group_pattern=p\d*?(\d)\b"]
LONG = [*QUICK, "--trainer.max_epochs=100", "--workers=2"]


@pytest.fixture
def data(tmp_path):
    return write_arrays(tmp_path / "data", people=2)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTREC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def logits(folder):
    run = Run(folder)
    return np.concatenate([run.scores(k, "fusion", "test").logits for k in range(len(run.manifest["folds"]))])


def start(args, before=None):
    # A shell's background job inherits an ignored SIGINT.
    before = before or partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, "-m", "actrec", *map(str, args)]
    return subprocess.Popen(command, preexec_fn=before, stderr=subprocess.PIPE, text=True)


def stop_at(args, folder, pattern, stop):
    process = start(args)
    while process.poll() is None and not any(folder.glob(pattern)):
        time.sleep(0.01)
    assert process.poll() is None, process.stderr.read()
    workers = psutil.Process(process.pid).children()
    process.send_signal(stop)
    process.communicate(timeout=60)  # its workers hold the pipe, so this waits for them too
    assert process.returncode != 0
    return workers


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.slow
def test_a_run_that_is_stopped_again_and_again_ends_as_an_unbroken_one(data, tmp_path, cache):
    run = tmp_path / "run"
    args = tiny_args("folder", data, run, *LONG, "--data.epoch_clips=32")
    stop_at(args, cache, "v*/features/*/*.npy", signal.SIGINT)
    stop_at(args, run, "folds/0/*/metrics.csv", signal.SIGTERM)
    for checkpoint in run.glob("folds/*/*/*.ckpt"):  # a slow machine has saved one already
        checkpoint.unlink()
    assert stop_at(args, run, "folds/*/*/[!.]*.ckpt", signal.SIGKILL)
    assert not any(run.glob("folds/*/*/fit.json"))  # no worker trained on
    done = actrec_process(*args)
    assert "go on from their last checkpoint" in done.stderr
    assert "GPU available" not in done.stderr  # Lightning's chatter, from a worker
    assert actrec(*args, "--out", tmp_path / "unbroken") == 0
    np.testing.assert_array_equal(logits(run), logits(tmp_path / "unbroken"))
    resumed, unbroken = (read_curves(Run(each), "pose")["train/loss"] for each in (run, tmp_path / "unbroken"))
    assert resumed == unbroken
    assert not any(run.glob("folds/*/*/[!.]*.ckpt"))


@pytest.mark.parametrize("name", ["weights.safetensors", "test.npz", "fit.json"])
def test_a_damaged_fit_is_trained_again_and_the_finished_run_is_kept(data, tmp_path, capsys, name):
    run = tmp_path / "run"
    experiment("folder", data, run, *QUICK)
    before, key = logits(run), json.loads((run / "folds/0/pose/fit.json").read_text())["key"]
    (run / "notes.txt").write_text("mine")
    (damaged := run / "folds/0/pose" / name).write_bytes(cut := damaged.read_bytes()[:-9])
    (run / f"folds/0/pose/{key}.ckpt").write_bytes(b"PK damaged")
    experiment("folder", data, run, *QUICK)
    printed = capsys.readouterr().err
    assert "1 of 2 fits are unchanged" in printed
    assert "is damaged, so that fit starts again" in printed
    np.testing.assert_array_equal(logits(run), before)
    assert (run / "notes.txt").read_text() == "mine"
    assert (tmp_path / "run.1/folds/0/pose" / name).read_bytes() == cut


@pytest.mark.parametrize("loaders", [0, 1])
def test_flipped_bits_in_the_cache_are_never_trained_on(data, tmp_path, cache, capsys, loaders):
    experiment("folder", data, tmp_path / "first", *QUICK)
    for entry in cache.glob("v*/features/*/*.npy"):
        flip_a_bit(entry)
    assert actrec(*tiny_args("folder", data, tmp_path / "run", *QUICK, f"--data.num_workers={loaders}")) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: The cache entry")
    experiment("folder", data, tmp_path / "run", *QUICK)
    np.testing.assert_array_equal(logits(tmp_path / "run"), logits(tmp_path / "first"))


def test_an_edited_extractor_extracts_again(data, tmp_path, capsys, monkeypatch):
    code = "from actrec.features.joints import Joints\nclass Mine(Joints):\n    pass\n"
    (tmp_path / "own_joints.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    extractor, catalog = import_module("own_joints").Mine(), read_catalog(Folder(root=data, layout="coco17"))
    for edit, to_extract in [("", 6), ("", 0), ("# edited\n", 6)]:
        (tmp_path / "own_joints.py").write_text(code + edit)
        extract_all(catalog, [extractor], JointSource(COCO17), ONE_CPU)
        assert f"{to_extract} to extract" in capsys.readouterr().err


@pytest.mark.parametrize(("limit", "where"), [(2_000, "cache"), (100_000, "run")])
def test_a_refused_write_gives_one_line_and_the_next_attempt_succeeds(data, tmp_path, cache, capsys, limit, where):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        status = actrec(*tiny_args("folder", data, tmp_path / "run", *QUICK, "--data.skip_unreadable=true"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert status == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith(f"error: Cannot write in {tmp_path / where}")
    assert "Free some space" in last
    assert experiment("folder", data, tmp_path / "run", *QUICK)["test_clips"] == 6


def test_a_disk_that_is_too_small_is_refused_before_extraction(tmp_path, cache, capsys, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("usage", "free")(100_000))
    assert actrec(*tiny_args("folder", write_arrays(tmp_path / "data", people=16), tmp_path / "run", *QUICK)) == 1
    # 40 clips are left, each of 20 frames × 2 people × 17 joints × 4 channels × 2 bytes and a header, and a tenth more.
    assert "need about 245.2 kB more" in capsys.readouterr().err
    assert len(list(cache.glob("v*/features/*/*"))) == 8


def test_the_cache_is_shown_and_cleared_but_not_while_in_use(data, tmp_path, cache, capsys, json_lines):
    experiment("folder", data, tmp_path / "run", *QUICK)
    (mine := cache / f"v{FORMAT}/features/mine.txt").write_text("mine")
    [shown] = json_lines("cache")
    assert shown["bytes"] == sum(file.stat().st_size for file in cache.glob("v*/*/*/*")) > 0
    with in_use():
        assert actrec("cache", "--clear") == 1
    assert "An experiment is using" in capsys.readouterr().err
    assert json_lines("cache", "--clear")[0]["bytes"] == 0
    assert [file for file in cache.rglob("*") if file.is_file()] == [mine]


@pytest.mark.slow
def test_two_experiments_fill_one_cache_at_once(tmp_path, cache):
    data = write_arrays(tmp_path / "data", people=40)
    both = [start(tiny_args("folder", data, tmp_path / name, *QUICK)) for name in "ab"]
    for process in both:
        printed = process.communicate()[1]
        assert process.returncode == 0, printed
    np.testing.assert_array_equal(logits(tmp_path / "a"), logits(tmp_path / "b"))


@pytest.mark.slow
def test_no_network_on_first_use_gives_one_line(figures, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    done = actrec_process("experiment", "fast", "--data.root", figures, "--out", tmp_path / "run", env=offline)
    assert done.returncode == 1
    assert "could not be downloaded" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
