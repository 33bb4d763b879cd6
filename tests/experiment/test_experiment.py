import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from actrec.experiment.config import load_experiment
from actrec.experiment.fit import run_fit
from actrec.experiment.output import reserved
from actrec.experiment.runner import make_plan
from actrec.features.clip import JointSource
from actrec.features.joints import Joints
from actrec.layouts import COCO17
from actrec.runs import Run
from actrec.training.catalog import read_catalog
from actrec.training.extraction import ONE_CPU, extract_all
from data_modules import Folder
from tests import fake_datasets as fake
from tests.running import ARRAYS, BY_ACTOR, actrec, actrec_process, experiment, only, tiny_args, write_arrays

SKELETON = {"pose", "deep_temporal", "graph", "ridge", "paths"}
ALL = SKELETON | {"attention", "appearance", "pcnn", "probe"}
QUICK = ["--data.val_rounds=0"]


@pytest.mark.parametrize(
    ("name", "write", "branches", "test_clips", "overrides"),
    [
        ("ucf11", fake.write_ucf11, {"attention", "probe"}, 24, QUICK),
        ("hmdb51", fake.write_hmdb51, {"attention", "probe"}, 18, []),
        ("hollywood2", fake.write_hollywood2, {"attention", "probe"}, 6, []),
        ("penn_action", fake.write_penn_action, ALL, 6, []),
        ("ntu", fake.write_ntu, ALL, 12, []),
        ("nw_ucla", fake.write_nw_ucla, SKELETON, 9, []),
        ("nw_ucla", fake.write_nw_ucla_original, ALL, 9, QUICK),
        ("msr_daily", fake.write_msr_daily, ALL, 24, QUICK),
        ("cad60", fake.write_cad60, ALL, 16, QUICK),
    ],
)
def test_each_dataset_runs_in_its_real_layout(tmp_path, name, write, branches, test_clips, overrides):
    write(tmp_path / "data")
    results = experiment(name, tmp_path / "data", tmp_path / "run", *overrides)
    assert set(results["scores"]) == branches | {"fusion"}
    assert set(results["left_out"]) == ALL - branches
    assert results["test_clips"] == test_clips
    assert results["metric"] == ("mAP" if name == "hollywood2" else "accuracy")
    assert results["coverage"]["fusion"] == 1
    assert results["partial"]["clips"] < results["partial"]["expected_clips"]


def write_manifest(path, rows):
    path.write_text("path,label,split,group\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    return ["--data.manifest", path]


def test_test_labels_choose_nothing(figures, tmp_path):
    videos = sorted(figures.glob("*/*.mp4"))
    tested = [video for video in videos if "actor02" in video.name]
    labels = [video.parent.name for video in tested]
    runs = []
    for name, test_labels in {"true": labels, "permuted": labels[3:] + labels[:3]}.items():
        rows = [(video, video.parent.name, "train", video.stem) for video in videos if video not in tested]
        rows += [(video, label, "test", video.stem) for video, label in zip(tested, test_labels, strict=True)]
        experiment("folder", figures, tmp_path / name, *write_manifest(tmp_path / f"{name}.csv", rows))
        runs.append(Run(tmp_path / name))
    assert runs[0].clips_file.read_text() != runs[1].clips_file.read_text()
    for stage in [*ALL, "fusion"]:
        true, permuted = (run.scores(0, stage, "test") for run in runs)
        assert len(true.ids) == 8
        assert true.ids == permuted.ids
        np.testing.assert_array_equal(true.logits, permuted.logits)


def test_one_folds_test_labels_leave_that_fold_of_a_cross_validation_alone(tmp_path):
    files = sorted(write_arrays(tmp_path / "data").glob("*/*.npy"))
    logits = []
    for name, swap in {"true": {}, "permuted": {"nod": "sway", "sway": "twist", "twist": "nod"}}.items():
        rows = [
            (f, swap.get(f.parent.name, f.parent.name) if f.stem == "p0" else f.parent.name, "", f.stem) for f in files
        ]
        options = [*write_manifest(tmp_path / f"{name}.csv", rows), "--data.protocol=leave_one_group_out"]
        experiment("folder", tmp_path / "data", tmp_path / name, *ARRAYS, *options)
        logits.append([Run(tmp_path / name).scores(fold, "fusion", "test").logits for fold in (0, 1)])
    np.testing.assert_array_equal(logits[0][0], logits[1][0])
    assert not np.allclose(logits[0][1], logits[1][1])  # the next fold trains on those labels


def test_several_labels_go_through_every_branch(figures, tmp_path, json_lines):
    rows = [
        (video, video.parent.name + "|busy" * ("take1" in video.name), "test" if "r02" in video.name else "train", "")
        for video in sorted(figures.glob("*/*.mp4"))
    ]
    results = experiment("folder", figures, tmp_path / "run", *write_manifest(tmp_path / "clips.csv", rows))
    assert results["metric"] == "mAP"
    assert set(results["scores"]) == ALL | {"fusion"}
    [line] = json_lines("predict", tmp_path / "run", rows[-1][0])
    scores = Run(tmp_path / "run").scores(0, "fusion", "test")
    saved = 1 / (1 + np.exp(-scores.logits[-1]))
    np.testing.assert_allclose([line["scores"][name] for name in scores.classes], saved, atol=2e-3)


def test_scores_are_those_of_the_saved_logits(trained):
    run, results = Run(trained), json.loads((trained / "results.json").read_text())
    for stage, reported in results["scores"].items():
        right = [
            scores.classes[row.argmax()] == clip.split("/")[0]
            for scores in (run.scores(fold, stage, "test") for fold in (0, 1))
            for clip, row in zip(scores.ids, scores.logits, strict=True)
        ]
        assert len(right) == results["test_clips"] == 24
        assert reported == pytest.approx(np.mean(right), abs=1e-6)
    assert results["scores"]["ridge"] > 0.7
    assert "train/loss" in (run.stage(0, "pose") / "metrics.csv").read_text()


def test_a_second_run_extracts_nothing_and_keeps_the_first(figures, tmp_path, capsys):
    options = [*BY_ACTOR, *only("attention", "pose"), *QUICK, "--model.frames=3"]
    first = experiment("folder", figures, tmp_path / "run", *options)
    assert "24 to extract" in capsys.readouterr().err
    second = experiment("folder", figures, tmp_path / "run", *options, "--branches.pose.model.lr=1e-3")
    printed = capsys.readouterr().err
    assert "24 clips are cached, 0 to extract" in printed
    assert "3 of 6 fits are unchanged" in printed
    assert str(tmp_path / "run.1") in printed
    assert json.loads((tmp_path / "run.1/results.json").read_text()) == first
    assert second["scores"]["attention"] == first["scores"]["attention"]


def test_a_changed_file_and_a_damaged_entry_are_extracted_again(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("ACTREC_CACHE", str(tmp_path / "cache"))
    data = write_arrays(tmp_path / "data")
    experiment("folder", data, tmp_path / "run", *ARRAYS, *QUICK)
    for entry in (tmp_path / "cache").glob("v*/*/*/*"):
        entry.write_bytes(entry.read_bytes()[:150])
    experiment("folder", data, tmp_path / "run", *ARRAYS, *QUICK)
    assert "0 clips are cached, 12 to extract" in capsys.readouterr().err.split("The run is in")[1]
    np.save(data / "nod/p0.npy", np.load(data / "nod/p0.npy")[::-1])
    experiment("folder", data, tmp_path / "run", *ARRAYS, *QUICK)
    assert "11 clips are cached, 1 to extract" in capsys.readouterr().err


def test_a_folder_of_other_files_is_not_written_into(tmp_path, capsys):
    data = write_arrays(tmp_path / "data")
    assert actrec(*tiny_args("folder", data, data, *ARRAYS)) == 1
    assert "other files than a run's" in capsys.readouterr().err


def test_the_saved_config_runs_the_same_experiment(tmp_path):
    experiment("folder", write_arrays(tmp_path / "data"), tmp_path / "first", *ARRAYS, "--seed_everything", "3")
    assert yaml.safe_load((tmp_path / "first/config.yaml").read_text())["seed_everything"] == 3
    assert actrec("experiment", tmp_path / "first/config.yaml", "--out", tmp_path / "again") == 0
    assert actrec("experiment", tmp_path / "first/config.yaml", "--out", tmp_path / "other", "--seed_everything=4") == 0
    first, again, other = (Run(tmp_path / n).scores(0, "fusion", "test").logits for n in ("first", "again", "other"))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_unreadable_clips_are_all_listed_and_can_be_skipped(tmp_path, capsys):
    data = write_arrays(tmp_path / "data")
    (data / "nod/empty.npy").touch()
    np.save(data / "sway/few.npy", np.ones((9, 12, 2)))
    assert actrec(*tiny_args("folder", data, tmp_path / "run", *ARRAYS)) == 1
    printed = capsys.readouterr().err
    assert all(part in printed for part in ("2 of the clips", "empty.npy", "few.npy", "--data.skip_unreadable"))
    assert not (tmp_path / "run").exists()
    results = experiment("folder", data, tmp_path / "run", *ARRAYS, "--data.skip_unreadable=true")
    assert {Path(clip["path"]).name for clip in results["skipped"]} == {"empty.npy", "few.npy"}
    assert results["test_clips"] == 12


def test_a_clip_with_no_person_counts_as_wrong_and_fusion_uses_the_rest(figures, tmp_path):
    data = shutil.copytree(figures, tmp_path / "data")
    with np.load(file := data / "wave/actor00_take0.npz") as joints:
        np.savez(file, **dict(joints), confidence=np.zeros(joints["image"].shape[:2]))
    results = experiment("folder", data, tmp_path / "run", *BY_ACTOR, *only("attention", "pose", "pcnn"))
    assert results["coverage"] == pytest.approx({"attention": 1, "pose": 23 / 24, "pcnn": 23 / 24, "fusion": 1})
    assert results["scores"]["pose"] <= 23 / 24 + 1e-6


def test_copies_across_a_fixed_split_are_scored_both_ways(tmp_path):
    data = write_arrays(tmp_path / "data/train").parent
    for name in ("nod", "sway", "twist"):
        (data / "test" / name).mkdir(parents=True)
        shutil.copy(data / "train" / name / "p0.npy", data / "test" / name / "copy.npy")
    np.save(data / "test/nod/mislabelled.npy", np.load(data / "train/sway/p1.npy") + 1)
    results = experiment("folder", data, tmp_path / "run", *ARRAYS, "--trainer.max_epochs=10")
    assert results["duplicate_test_clips"] == 3
    assert (results["scores"]["fusion"], results["scores_without_duplicates"]["fusion"]) == (0.75, 0)


def test_one_class_and_one_group_are_refused(tmp_path, capsys):
    assert actrec(*tiny_args("folder", write_arrays(tmp_path / "one", ["nod"]), tmp_path / "run", *ARRAYS)) == 1
    assert "The only class is nod" in capsys.readouterr().err
    data = write_arrays(tmp_path / "data")
    assert actrec(*tiny_args("folder", data, tmp_path / "run", *ARRAYS, "--data.group_pattern=(p)")) == 1
    assert "one group" in capsys.readouterr().err


def test_a_class_of_one_clip_of_one_frame_gets_a_result(figures, tmp_path):
    data = shutil.copytree(figures, tmp_path / "data", ignore=shutil.ignore_patterns("*take1*"))
    (data / "still").mkdir()
    shutil.copy(Path(__file__).parents[1] / "awkward_video/one_frame.mp4", data / "still/actor00.mp4")
    with np.load(data / "wave/actor00_take0.npz") as file:
        np.savez(data / "still/actor00.npz", joints=file["joints"], world=file["world"][:1], image=file["image"][:1])
    results = experiment("folder", data, tmp_path / "run", *BY_ACTOR, *QUICK)
    assert results["test_clips"] == 13
    assert any("tests still without a training clip" in note for note in results["notes"])


@pytest.mark.slow
def test_the_demo_shows_what_fusion_is_for(tmp_path):
    done = actrec_process("experiment", "demo", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "synthetic" in done.stdout
    scores = json.loads((tmp_path / "results.json").read_text())["scores"]
    assert set(scores) == ALL | {"fusion"}
    assert min(scores.values()) > 0.5  # chance is 1 in 8
    assert scores["fusion"] == max(scores.values()) > scores["pose"]


def test_kept_fits_bring_no_stale_validation_scores(tmp_path):
    data = write_arrays(tmp_path / "data")
    experiment("folder", data, tmp_path / "run", *ARRAYS)
    assert experiment("folder", data, tmp_path / "run", *ARRAYS, *QUICK)["validation"] == {"pose": None, "fusion": None}


def test_swapped_files_and_changed_confidences_are_not_served_from_the_cache(tmp_path):
    def features():
        catalog = read_catalog(Folder(root=tmp_path))
        found = extract_all(catalog, [Joints()], JointSource(COCO17), ONE_CPU)
        return [np.load(path) for _, path in sorted(found[Joints()].paths.items())]

    def save(path, seed, confidence):
        path.parent.mkdir(exist_ok=True)
        image = np.random.default_rng(seed).uniform(50, 200, (5, 17, 2))
        np.savez(path, joints=COCO17, image=image, confidence=np.full((5, 17), confidence))
        os.utime(path, (0, 0))

    save(one := tmp_path / "a/clip.npz", 0, 1.0)
    save(other := tmp_path / "b/clip.npz", 1, 1.0)
    before = features()
    for source, target in [(one, tmp_path / "moving"), (other, one), (tmp_path / "moving", other)]:
        source.rename(target)
    np.testing.assert_array_equal(features(), before[::-1])
    save(one, 1, 0.5)
    assert features()[0][0, 0, 0, 2] == 0.5


def test_a_folder_in_use_is_refused(tmp_path, capsys):
    with reserved(Run(tmp_path / "run")):
        assert actrec(*tiny_args("folder", write_arrays(tmp_path / "data"), tmp_path / "run", *ARRAYS)) == 1
    assert "another experiment is running" in capsys.readouterr().err


def test_the_demo_is_not_drawn_among_a_users_clips(tmp_path, capsys):
    assert actrec(*tiny_args("demo", write_arrays(tmp_path / "data"), tmp_path / "run", *only("pose"))) == 1
    assert "among other files" in capsys.readouterr().err
    assert len(list((tmp_path / "data").iterdir())) == 3


def test_a_video_among_skeletons_is_named_and_not_scored_as_wrong(tmp_path, capsys):
    data = write_arrays(tmp_path / "data")
    shutil.copy(Path(__file__).parents[1] / "awkward_video/h264_plain.mp4", data / "nod")
    assert actrec(*tiny_args("folder", data, tmp_path / "run", "--data.layout=coco17")) == 1
    assert "h264_plain.mp4: it has only a video" in capsys.readouterr().err


def test_odd_names_and_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_arrays(Path("[old]"))
    (data / "nod/p0.npy").rename(data / os.fsdecode(b"nod/caf\xe9.npy"))
    assert experiment("folder", data, Path("run"), *ARRAYS, *QUICK)["test_clips"] == 12
    assert yaml.safe_load(Path("run/config.yaml").read_text())["data"]["init_args"]["root"] == str(tmp_path / data)


def test_a_finished_fit_holds_no_features(tmp_path):
    overrides = [f"--data.root={write_arrays(tmp_path / 'data')}", *ARRAYS, *QUICK, "--trainer.max_epochs=1"]
    fit = make_plan(load_experiment("folder", overrides), Run(tmp_path / "run"), ONE_CPU).fits[0]
    size = len(pickle.dumps(fit))
    run_fit(fit, 1)
    assert fit.is_done()
    assert len(pickle.dumps(fit)) == size
