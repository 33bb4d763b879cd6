"""No command replaces, moves or deletes a file that actrec did not write, and an output is whole or absent."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from actrec import read_frames
from actrec.errors import BadFile
from data_modules import Demo
from tests.running import ARRAYS, actrec, experiment, tiny_args, write_arrays

QUICK = [*ARRAYS, "--data.val_rounds=0"]
STORED = Path(__file__).parents[1] / "stored_run/run"
TIMELINE_FILES = {"--csv": "a.csv", "--vtt": "a.vtt", "--render": "a.mp4"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_arrays(tmp_path_factory.mktemp("data"), people=2)


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    assert actrec(*with_report(data, out)) == 0
    return out


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def with_report(data, out):
    return [*(arg for arg in tiny_args("folder", data, out, *QUICK) if arg != "--no-report"), "--examples=1"]


def contents(folder, pattern="*"):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def write_mine(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")
    return {name: f"my {name}".encode() for name in names}


def edit(path):
    path.write_bytes(path.read_bytes() + b"\n# mine\n")


@contextmanager
def files_of_at_most(size):
    """As on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def timeline_args(run, clip, folder):
    files = [word for option, name in TIMELINE_FILES.items() for word in (option, folder / name)]
    return ["timeline", run, clip, "--fold=0", "--threshold=0", *files]


def stop_at(args, ready, stop):
    command = [sys.executable, "-m", "actrec", *map(str, args)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not ready():
            time.sleep(0.01)
        process.send_signal(stop)
        printed = process.communicate()[1]
    assert process.returncode in (-stop, 128 + stop), printed


def test_a_render_leaves_the_users_video_and_replaces_its_own(finished, data, tmp_path):
    shutil.copy(data / "nod/p0.npy", tmp_path / "anna.npy")
    mine = write_mine(tmp_path, "out/anna.mp4")
    args = ["predict", finished, tmp_path / "anna.npy", "--render", tmp_path / "out"]
    assert actrec(*args) == actrec(*args) == 0
    assert sorted(path.name for path in tmp_path.glob("out/*.mp4")) == ["anna-2.mp4", "anna.mp4"]
    assert len(read_frames(tmp_path / "out/anna-2.mp4")) == 20
    edit(tmp_path / "out/anna-2.mp4")
    before = contents(tmp_path)
    assert actrec(*args) == 0
    assert contents(tmp_path).items() >= (before | mine).items()
    assert len(read_frames(tmp_path / "out/anna-3.mp4")) == 20


def test_a_render_that_does_not_fit_leaves_the_earlier_one(finished, data, tmp_path, capsys):
    args = ["predict", finished, data / "nod/p0.npy", "--render", tmp_path]
    assert actrec(*args) == 0
    before = contents(tmp_path)
    with files_of_at_most(len(before["p0.mp4"]) - 100):
        assert actrec(*args) == 1
    assert "Free some space" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("option", "name"), TIMELINE_FILES.items())
def test_a_timeline_replaces_only_its_own_unchanged_files(finished, data, tmp_path, capsys, option, name):
    args = ["timeline", finished, data / "nod/p0.npy", "--threshold=0", option]
    assert actrec(*args, tmp_path / name) == actrec(*args, tmp_path / name) == 0
    (tmp_path / f"link-{name}").symlink_to(name)
    shutil.copy(tmp_path / name, tmp_path / f"copy-{name}")
    edit(tmp_path / name)
    write_mine(tmp_path, f"my-{name}")
    before = contents(tmp_path)
    for given in (name, f"my-{name}", f"copy-{name}", f"link-{name}"):
        capsys.readouterr()
        assert actrec(*args, tmp_path / given) == 1
        printed = capsys.readouterr()
        assert ("was changed after" if given == name else "actrec did not write it") in printed.err
        assert not printed.out  # no work was done
    assert contents(tmp_path) == before


def test_a_timeline_replaces_no_file_of_a_run(run, data):
    before = contents(run)
    assert actrec("timeline", run, data / "nod/p0.npy", "--csv", run / "report-tables/scores.csv") == 1
    assert actrec("timeline", run, data / "nod/p0.npy", "--csv", run / "results.json") == 1
    assert contents(run) == before


@pytest.fixture
def earlier(finished, data, tmp_path):
    """The files of a whole timeline in tmp_path/out, and a command that would replace them after a long time."""
    assert actrec(*timeline_args(finished, data / "sway/p0.npy", tmp_path / "out")) == 0
    np.save(tmp_path / "long.npy", np.tile(np.load(data / "nod/p0.npy"), (1000, 1, 1)))
    return contents(tmp_path / "out"), timeline_args(finished, tmp_path / "long.npy", tmp_path / "out")


def test_a_full_disk_leaves_the_earlier_timeline(earlier, tmp_path, capsys):
    before, args = earlier
    with files_of_at_most(20_000):
        assert actrec(*args) == 1
    assert "Free some space" in capsys.readouterr().err
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_timeline_leaves_the_earlier_one(earlier, finished, data, tmp_path, stop):
    (before, args), out = earlier, tmp_path / "out"
    stop_at(args, lambda: any(path.stat().st_size > 100_000 for path in out.glob("*.mp4")), stop)
    assert contents(out).items() >= before.items()
    partial = sorted(contents(out, "[!.]*").keys() - before.keys())
    assert partial == ([] if stop == signal.SIGKILL else ["a.partial.csv", "a.partial.mp4", "a.partial.vtt"])
    assert actrec(*timeline_args(finished, data / "nod/p0.npy", out)) == 0


def test_a_rerun_leaves_the_users_files_where_they_are(run, data, tmp_path):
    before = contents(run, "[!.]*")
    names = ["notes.txt", ".lock", "folds/notes.txt", "folds/0/pose/notes.txt", "folds/0/fusion/notes.txt"]
    names += ["folds/0/mine/metrics.csv", "examples/me.jpg", "report-tables/mine.csv", "wandb/mine.txt"]
    write_mine(run, *names)
    shutil.copytree(run / "folds/1/pose", run / "folds/1/backup")
    shutil.copytree(data, run / "data")
    mine = {name: content for name, content in contents(run, "[!.]*").items() if name not in before}
    assert actrec(*with_report(run / "data", run), "--seed_everything=1") == 0
    assert contents(run).items() >= mine.items()
    assert (run / ".lock").read_text() == "my .lock"
    assert contents(tmp_path / "run.1", "[!.]*") == before
    experiment("folder", data, tmp_path / "run.1", *QUICK)  # it is still known as actrec's


@pytest.mark.parametrize("manifest", ["{}", '{"format": 1, "name": "theirs"}', "[1]", "not JSON"])
def test_someone_elses_run_json_is_not_taken_for_ours(data, tmp_path, capsys, manifest):
    write_mine(tmp_path, "folds/0/model/weights.safetensors", "results.json")
    (tmp_path / "run.json").write_text(manifest)
    before = contents(tmp_path)
    assert actrec(*tiny_args("folder", data, tmp_path, *QUICK)) == 1
    assert "other files than a run's" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["config.yaml", "run.json", "report.html", "report-tables/scores.tex", "folds/0/pose/metrics.csv"]
)
def test_an_edited_file_of_a_run_is_refused_before_any_work(run, data, tmp_path, capsys, name):
    edit(run / name)
    before = contents(tmp_path)
    assert actrec(*with_report(data, run)) == 1
    [printed] = capsys.readouterr().err.splitlines()
    assert printed.startswith(f"error: {run / name}: it was changed after actrec wrote it")
    assert contents(tmp_path) == before


def test_other_weights_in_an_unfinished_run_are_kept(run, data, tmp_path):
    (run / "results.json").unlink()
    mine = write_mine(run, "folds/0/pose/weights.safetensors")
    experiment("folder", data, run, *QUICK)
    assert contents(tmp_path / "run.1").items() >= mine.items()


def test_a_run_from_before_there_were_records_is_moved_aside(data, tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    mine = write_mine(run, "notes.txt", "report.html", "folds/0/graph/notes.txt", "folds/0/mine/test.npz")
    experiment("folder", data, run, *QUICK)
    assert contents(run).items() >= mine.items()
    assert contents(tmp_path / "run.1", "[!.]*") == contents(STORED)
    assert {path.name for path in run.glob("folds/0/*/")} == {"pose", "fusion", "graph", "mine"}


@pytest.mark.parametrize("name", ["talk.html", "talk-tables/classes.csv"])
def test_a_report_replaces_only_its_own_unchanged_files(finished, tmp_path, capsys, name):
    args = ["report", finished, "--examples=0", "--out"]
    assert actrec(*args, tmp_path / "ours/talk.html") == actrec(*args, tmp_path / "ours/talk.html") == 0
    edit(tmp_path / "ours" / name)
    write_mine(tmp_path / "mine", name)
    before = contents(tmp_path)
    for folder in ("ours", "mine"):
        assert actrec(*args, tmp_path / folder / "talk.html") == 1
        assert f"error: {tmp_path / folder / name}: " in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_report_that_does_not_fit_leaves_all_of_the_earlier_one(finished, tmp_path):
    assert actrec("report", finished, "--examples=0", "--out", tmp_path) == 0
    before = contents(tmp_path)
    with files_of_at_most(10_000):
        assert actrec("report", STORED, "--examples=0", "--out", tmp_path) == 1
    assert contents(tmp_path) == before


def test_a_report_from_before_there_were_records_is_kept_beside_the_new_one(run):
    for record in run.glob(".*"):
        record.unlink()
    (run / "report.html").write_bytes((run / "report.html").read_bytes().rstrip().replace(b"fusion", b"ours"))
    edit(run / "report-tables/scores.csv")
    page, tables = (run / "report.html").read_bytes(), contents(run / "report-tables")
    assert actrec("report", run, "--examples=0") == 0
    assert ((run / "report-earlier.html").read_bytes(), contents(run / "report-earlier-tables")) == (page, tables)
    assert (run / "report.html").read_bytes() != page


def test_an_unfinished_pose_network_keeps_the_users_files(tmp_path, capsys):
    args = ["pose", "demo", "--out", tmp_path / "net", "--data.root", tmp_path / "data", "--data.actors=3"]
    args += ["--sources.clips.frames=1", "--trainer.max_epochs=1000"]
    stop_at(args, (tmp_path / "net/recipe.yaml").exists, signal.SIGKILL)
    mine = write_mine(tmp_path / "net", "scores.json")
    assert actrec(*args, "--trainer.max_epochs=1", "--epoch_pictures=1") == 1
    assert "scores.json: actrec did not write it" in capsys.readouterr().err
    assert contents(tmp_path / "net").items() >= mine.items()
    (tmp_path / "net/scores.json").unlink()
    assert actrec(*args, "--trainer.max_epochs=1", "--epoch_pictures=1") == 0


@pytest.mark.slow
def test_a_killed_export_shows_nothing_and_can_be_repeated(finished, tmp_path):
    args = ["export", finished, tmp_path, "--fold=0"]
    stop_at(args, lambda: any(tmp_path.rglob("requirements.txt")), signal.SIGKILL)
    assert not any(tmp_path.glob("[!.]*"))
    assert actrec(*args) == 0
    assert not any(tmp_path.glob(".*"))
    assert json.loads((tmp_path / "manifest.json").read_text())["classes"] == ["nod", "sway", "twist"]


def test_clearing_the_cache_leaves_other_files_among_its_entries(data, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTREC_CACHE", str(cache := tmp_path / "cache"))
    experiment("folder", data, tmp_path / "run", *QUICK)
    used = next(cache.glob("v*/features/*")).relative_to(cache)
    mine = write_mine(cache, f"{used}/mine.npy", "v2/poses/01/anna/take.npz", ".actrec-users/notes")
    assert actrec("cache", "--clear") == 0
    assert contents(cache) == mine


@pytest.mark.parametrize("name", ["wave/anna.mp4", "wave/actor00_take0.mp4"])
def test_the_demo_draws_nothing_among_clips_of_its_own_classes(tmp_path, name):
    mine = write_mine(tmp_path, name)
    with pytest.raises(BadFile, match="among other files"):
        Demo(root=tmp_path, actors=1).find()
    assert contents(tmp_path) == mine
