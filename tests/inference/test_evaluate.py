import json
import shutil
from itertools import product

import numpy as np
import pytest

from actrec import Recognizer
from tests.fake_datasets import write_nw_ucla
from tests.running import actrec, experiment, only, write_arrays

ARRAYS = ["--data.layout=coco17", *only("ridge")]
PEOPLE = ["--data.group_pattern", r"p(\d)"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run that learnt from people 0 to 2, beside the folder `all` of people 0 to 5."""
    home = tmp_path_factory.mktemp("evaluate")
    for file in write_arrays(home / "all", people=6).glob("*/p[0-3].npy"):
        folder = home / "data" / ("test" if file.stem == "p3" else "train") / file.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    experiment("folder", home / "data", home / "run", *ARRAYS, *PEOPLE)
    return home / "run"


@pytest.fixture
def data(run, tmp_path):
    return shutil.copytree(run.parent / "all", tmp_path / "data")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_on_its_own_data_a_fold_gets_its_test_scores_and_the_run_is_unchanged(trained, figures, json_lines, capsys):
    before, saved = contents(trained), json.loads((trained / "results.json").read_text())
    for number, scores in enumerate(saved["folds"].values()):
        [result] = json_lines("evaluate", trained, "--data.root", figures, f"--fold={number}")
        assert (result["test_clips"], result["trained_on"]["clips"]) == (12, 12)
        assert result["scores"] == scores
    [result] = json_lines("evaluate", trained)
    assert (result["test_clips"], result["scores"]["fusion"], result["trained_on"]["clips"]) == (0, None, 24)
    assert actrec("evaluate", trained) == 0
    printed = capsys.readouterr()
    assert "has learnt from 24 of the clips" in printed.out
    assert "0 to extract" in printed.err
    assert contents(trained) == before


def test_renamed_training_clips_are_scored_apart(run, data, json_lines):
    (data / "nod/p0.npy").rename(data / "nod/fresh.npy")
    (data / "nod/p4.npy").rename(data / "sway/mislabelled.npy")
    (data / "twist").rename(data / "Twist")
    [result] = json_lines("evaluate", run, "--data.root", data)
    assert (result["test_clips"], result["scores"]["fusion"]) == (9, pytest.approx(8 / 9))
    assert (result["trained_on"]["clips"], result["trained_on"]["scores"]["fusion"]) == (9, 1)
    assert any("fresh" in clip for clip in result["trained_on"]["ids"])


def test_a_stretch_of_a_training_file_counts_as_trained_on(run, data, json_lines):
    (data / "cuts.csv").write_text("path,label,start,end\nnod/p0.npy,nod,0.1,0.5\nnod/p5.npy,nod,0.1,0.5\n")
    [result] = json_lines("evaluate", run, "--data.manifest", data / "cuts.csv")
    assert (result["test_clips"], result["trained_on"]["clips"]) == (1, 1)


def test_new_clips_of_a_known_person_are_pointed_out(run, data, json_lines):
    (data / "nod/p5.npy").rename(data / "nod/p0_again.npy")
    [result] = json_lines("evaluate", run, "--data.root", data, *PEOPLE)
    assert "1 of the new clips share a group's name" in result["notes"][0]


def test_unknown_classes_are_reported_and_not_scored(run, data, json_lines, capsys):
    (data / "nod").rename(data / "bow")
    [result] = json_lines("evaluate", run, "--data.root", data)
    assert (result["test_clips"], result["scores"]["fusion"]) == (6, 1)
    assert result["unknown_classes"] == {"bow": {"clips": 6, "taken_for": {"nod": 6}}}
    shutil.rmtree(data / "sway")
    (data / "twist").rename(data / "spin")
    assert actrec("evaluate", run, "--data.root", data) == 1
    assert "(bow, spin) are none of the run's (nod, sway, twist)" in capsys.readouterr().err


def test_a_clip_with_nobody_in_it_is_wrong(run, data, json_lines):
    np.save(data / "nod/p5.npy", np.zeros((20, 17, 2)))
    [result] = json_lines("evaluate", run, "--data.root", data)
    assert result["scores"] == result["coverage"] == pytest.approx({"ridge": 8 / 9, "fusion": 8 / 9})


def test_unreadable_clips_stop_it_unless_they_are_skipped(run, data, json_lines, capsys):
    (data / "nod/p5.npy").write_text("not an array")
    assert actrec("evaluate", run, "--data.root", data) == 1
    assert "--data.skip_unreadable=true" in capsys.readouterr().err
    [result] = json_lines("evaluate", run, "--data.root", data, "--data.skip_unreadable=true")
    assert (result["test_clips"], [clip["path"] for clip in result["skipped"]]) == (8, [str(data / "nod/p5.npy")])


def test_joints_must_be_of_the_runs_kind(run, data, trained, figures, tmp_path, capsys):
    for file in data.glob("*/*.npy"):
        np.save(file, np.load(file)[..., [0, 1, 1]])
    videos = shutil.copytree(figures, tmp_path / "videos", ignore=shutil.ignore_patterns("*.npz"))
    for args, cause in [
        ([run, "--data.root", data], "17 joints in 3D differ from the 17 joints in 2D"),
        ([trained, "--data.root", videos], "train with --data.joints=estimated"),
        ([trained, "--data.root", videos, "--data.joints=estimated"], "cannot be changed for a finished run"),
    ]:
        assert actrec("evaluate", *args) == 1
        assert cause in capsys.readouterr().err


def test_several_labels_give_the_mean_average_precision(run, data, tmp_path, json_lines):
    files = sorted(data.glob("*/*.npy"))
    labels = {file: [file.parent.name, *["odd"] * (int(file.stem[1]) % 2)] for file in files}
    for name, people in {"old.csv": "0123", "new.csv": "45"}.items():
        rows = [f"{file},{';'.join(labels[file])}" for file in files if file.stem[1] in people]
        (data / name).write_text("\n".join(["path,label", *rows]))
    experiment("folder", data / "old.csv", tmp_path / "run", *ARRAYS, "--data.val_rounds=0")
    [result] = json_lines("evaluate", tmp_path / "run", "--data.root", data / "new.csv")

    recognizer, precisions = Recognizer.load(tmp_path / "run"), []
    scores = {file: recognizer.predict(file).scores for file in files if file.stem[1] in "45"}
    for name in recognizer.labels.names:
        hits = np.array([name in labels[file] for file in sorted(scores, key=lambda file: -scores[file][name])])
        precisions.append((hits.cumsum() / np.arange(1, 7))[hits].mean())
    assert (result["metric"], result["scores"]["fusion"]) == ("mAP", pytest.approx(np.mean(precisions), abs=1e-5))

    [single] = json_lines("evaluate", run, "--data.root", data / "new.csv")
    assert (single["test_clips"], single["unknown_classes"]["odd"]["clips"]) == (6, 3)


def test_a_moved_public_dataset_is_read_as_itself(tmp_path, json_lines):
    write_nw_ucla(tmp_path / "data")
    saved = experiment("nw_ucla", tmp_path / "data", tmp_path / "run", *only("pose"), "--data.val_rounds=0")
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    [result] = json_lines("evaluate", tmp_path / "run", "--data.root", moved)
    assert result["test_clips"] == saved["test_clips"] - saved["duplicate_test_clips"] > 0
    assert result["scores"] == saved.get("scores_without_duplicates", saved["scores"])
    assert json_lines("evaluate", tmp_path / "run", "--data=data_modules.NWUCLA", "--data.root", moved) == [result]


def test_a_run_of_format_1_knows_its_kinect_clips(tmp_path, json_lines):
    """Their digests have changed since, with the place of the joints in the picture."""
    random = np.random.default_rng(0)
    (data := tmp_path / "all_sqe").mkdir()
    for action, subject, view in product((1, 2), (1, 2), (1, 2, 3)):
        skeletons = random.normal((0, 0, 3), 0.3, (6, 20, 3)).tolist()
        (data / f"a0{action}_s0{subject}_e00_v0{view}.json").write_text(json.dumps({"skeletons": skeletons}))
    experiment("nw_ucla", data, run := tmp_path / "run", *only("graph"), "--data.val_rounds=0")
    manifest, stored = (json.loads((run / name).read_text()) for name in ("run.json", "clips.json"))
    stored["clips"] = [clip | {"digests": [f"old {clip['id']}"]} for clip in stored["clips"]]
    (run / "clips.json").write_text(json.dumps(stored))
    (run / "run.json").write_text(json.dumps(manifest | {"format": 1}))
    [found] = json_lines("evaluate", run)
    assert (found["test_clips"], found["trained_on"]["clips"]) == (4, 8)
