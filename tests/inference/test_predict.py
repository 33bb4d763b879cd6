import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax

from actrec import Recognizer, read_frames
from actrec.errors import ActrecError, BadFile
from actrec.inference.inputs import find_clips
from actrec.layouts import BLAZEPOSE33, KINECT20
from actrec.pose.retarget import retarget
from actrec.records import Skeleton
from actrec.runs import Run
from tests.running import BY_ACTOR, actrec, experiment, only

FRAMES = np.zeros((2, 8, 8, 3), np.uint8)


def assert_predictions_equal_saved_scores(out, data, fold):
    saved, recognizer = Run(out).scores(fold, "fusion", "test"), Recognizer.load(out, fold)
    paths = {clip["id"]: clip["video"] for clip in json.loads((out / "clips.json").read_text())["clips"]}
    for clip, logits in list(zip(saved.ids, saved.logits, strict=True))[::2]:
        assert paths[clip].startswith(str(data))
        scores = recognizer.predict(paths[clip]).scores
        np.testing.assert_allclose([scores[name] for name in saved.classes], softmax(logits), atol=2e-3)


@pytest.mark.parametrize("fold", [0, 1])
def test_a_raw_file_gets_the_score_saved_at_test_time(trained, figures, fold):
    assert_predictions_equal_saved_scores(trained, figures, fold)


def test_so_it_does_with_estimated_joints(figures, tmp_path):
    data = shutil.copytree(figures, tmp_path / "data", ignore=shutil.ignore_patterns("*.npz", "*take1*"))
    options = [*BY_ACTOR, *only("attention", "pose", "appearance"), "--data.pose_frames=4", "--data.val_rounds=0"]
    assert experiment("folder", data, tmp_path / "run", *options)["coverage"]["pose"] > 0
    assert_predictions_equal_saved_scores(tmp_path / "run", data, 0)
    with pytest.raises(BadFile, match="learnt from videos"):
        Recognizer.load(tmp_path / "run").predict(figures / "wave/actor00_take0.npz")


def test_frames_in_memory_get_the_files_prediction(trained, figures, tmp_path):
    video = shutil.copy(figures / "wave/actor01_take0.mp4", tmp_path)
    recognizer = Recognizer.load(trained, 0, estimate_joints=True)
    of_file, of_frames = recognizer.predict(video), recognizer.predict(read_frames(video), fps=20)
    assert of_frames.scores == pytest.approx(of_file.scores, abs=1e-5)
    assert (of_frames.votes, of_frames.distance) == (of_file.votes, pytest.approx(of_file.distance))
    assert all(of_frames.votes.values())


@pytest.mark.parametrize(
    ("frames", "fps", "cause"),
    [
        (FRAMES, None, r"fps is None.*predict\(frames, fps=30\)"),
        (FRAMES, 0, "fps is 0"),
        (FRAMES, np.nan, "fps is nan"),
        (FRAMES / 255, 30, "are float64 of shape"),
        (FRAMES[0], 30, r"shape \(8, 8, 3\). Give uint8 RGB"),
        (FRAMES[:0], 30, r"shape \(0, 8, 8, 3\)"),
        (FRAMES.transpose(0, 3, 1, 2), 30, r"shape \(2, 3, 8, 8\)"),
        (list(FRAMES), 30, "are a list. Give a NumPy array"),
    ],
)
def test_bad_frames_are_refused(trained, frames, fps, cause):
    with pytest.raises(ActrecError, match=cause):
        Recognizer.load(trained, 0).predict(frames, fps=fps)


def test_a_moved_run_averages_its_folds(trained, figures, tmp_path, json_lines, monkeypatch):
    monkeypatch.setenv("ACTREC_CACHE", str(tmp_path / "empty"))
    moved, clip = shutil.copytree(trained, tmp_path / "moved"), figures / "wave/actor01_take0.mp4"
    [[both], [first], [second]] = [json_lines("predict", moved, clip, *k) for k in ([], ["--fold=0"], ["--fold=1"])]
    assert (both["path"], both["label"]) == (str(clip), "wave")
    assert both["scores"] == pytest.approx({c: (p + second["scores"][c]) / 2 for c, p in first["scores"].items()})
    assert sum(both["scores"].values()) == pytest.approx(1, abs=1e-5)
    with pytest.raises(ActrecError, match="no fold 2"):
        Recognizer.load(moved, 2)


def test_a_skeleton_alone_leaves_the_video_branches_out(trained, figures):
    votes = Recognizer.load(trained).predict(figures / "squat/actor01_take0.npz").votes
    assert {name for name, vote in votes.items() if vote is None} == {"attention", "appearance", "pcnn", "probe"}


def test_a_model_of_skeleton_files_takes_estimated_joints_only_when_asked(trained, figures, tmp_path):
    video = shutil.copy(figures / "wave/actor01_take0.mp4", tmp_path)
    with pytest.raises(BadFile, match=r"--data\.joints=estimated"):
        Recognizer.load(trained).predict(video)
    assert Recognizer.load(trained, estimate_joints=True).predict(video).votes["pose"] is not None


def test_estimated_joints_are_mapped_by_name():
    world = np.random.default_rng(0).random((1, 2, 33, 3))
    mapped = retarget(Skeleton(BLAZEPOSE33, np.ones((1, 2, 33)), world), KINECT20).world
    np.testing.assert_allclose(mapped[:, :, KINECT20.index("left_wrist")], world[:, :, 15])
    np.testing.assert_allclose(mapped[:, :, KINECT20.index("pelvis")], world[:, :, 23:25].mean(2))


def test_a_bad_file_is_named_and_the_others_are_done(trained, figures, tmp_path, capsys):
    folder = shutil.copytree(figures / "wave", tmp_path / "clips")
    (folder / "actor00_take1.mp4").write_text("not a video")
    (folder / "._actor00_take0.mp4").write_text("left by macOS")
    assert actrec("predict", trained, folder, tmp_path / "absent.mp4", "--json") == 1
    printed = capsys.readouterr()
    assert len([json.loads(line) for line in printed.out.splitlines()]) == 5
    assert printed.err.count("error:") == 2
    assert "actor00_take1.mp4" in printed.err
    assert "absent.mp4" in printed.err


def test_a_run_names_only_parts_of_a_model(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "folds/0/pose/model.json").write_text('{"net": {"class_path": "builtins.dict", "init_args": {}}}')
    with pytest.raises(ActrecError, match="not a part of a model"):
        Recognizer.load(run)
    (run / "folds/0/pose/model.json").unlink()
    with pytest.raises(BadFile, match="missing or damaged"):
        Recognizer.load(run)


def test_prediction_imports_no_training_library(trained, figures):
    code = "import sys, actrec; actrec.Recognizer.load(sys.argv[1]).predict(sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", code, trained, figures / "wave/actor00_take0.mp4"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "timm" in loaded
    assert not loaded & {"pytorch_lightning", "torchmetrics", "wandb", "jsonargparse", "sklearn"}


def test_a_picture_does_not_hide_the_skeletons_beside_it(tmp_path):
    for name in ("a.npy", "preview.png"):
        (tmp_path / name).touch()
    assert find_clips(tmp_path, skeletons=True) == [tmp_path / "a.npy"]
