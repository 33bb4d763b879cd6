import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actrec.partition import partition
from actrec.runs import Run
from actrec.training.duplicates import merge, near_copies
from tests.running import ARRAYS, BY_ACTOR, actrec, experiment, only, write_arrays


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), min_size=1, max_size=60), st.integers(2, 6))
def test_groups_stay_whole_and_no_part_is_empty(clips, parts):
    groups, classes = np.array(clips).T
    part = partition(groups, np.eye(4)[classes], parts)
    assert all(len(set(part[groups == group])) == 1 for group in groups)
    assert set(part) == set(range(min(parts, len(set(groups)))))


def test_classes_are_spread_evenly():
    targets = np.eye(3)[np.repeat([0, 1, 2], [20, 10, 5])]
    part = partition(np.arange(35), targets, 5)
    assert [targets[part == number].sum(0).tolist() for number in range(5)] == [[4, 2, 1]] * 5


def test_links_are_followed_across_groupings():
    assert merge(5, ["a", "a", None, "b", None], [None, 1, 1, None, None]).tolist() == [0, 0, 0, 1, 2]


def test_clips_of_one_source_are_found():
    random = np.random.default_rng(0)
    source = np.repeat(np.arange(12), 4)
    colours = 50 + random.normal(size=(12, 64))[source] + 0.2 * random.normal(size=(48, 64))
    groups, relinked = near_copies(colours, np.eye(3)[source % 3])
    assert (groups.tolist(), relinked) == ((4 * source).tolist(), 0)


def test_one_fixed_camera_can_still_be_split():
    random = np.random.default_rng(0)
    classes = np.repeat(np.arange(4), 6)
    colours = random.normal(size=(4, 64))[classes] + 0.3 * random.normal(size=(24, 64))
    groups, relinked = near_copies(colours, np.eye(4)[classes])
    assert relinked == 24
    assert all(len(set(groups[classes == number])) > 1 for number in range(4))


def folds_of(out):
    return json.loads((out / "clips.json").read_text())["folds"]


def test_validation_clips_are_whole_groups_of_the_training_clips(tmp_path):
    experiment("folder", write_arrays(tmp_path / "data"), tmp_path / "run", *ARRAYS, r"--data.group_pattern=p(\d)")
    for number, fold in enumerate(folds_of(tmp_path / "run")):
        val = Run(tmp_path / "run").scores(number, "pose", "val").ids
        [tested], [validated] = ({Path(clip).stem for clip in clips} for clips in (fold["test"], val))
        assert tested != validated
        assert len(val) == 3
        receipts = [tmp_path / f"run/folds/{number}/{name}/fit.json" for name in ("pose.round1", "pose")]
        assert [json.loads(path.read_text())["train_clips"] for path in receipts] == [6, 9]


def test_a_large_set_holds_out_about_a_fifth_and_not_its_largest_group(tmp_path):
    data = write_arrays(tmp_path / "data", people=170)
    options = [r"--data.group_pattern=p(1(?=\d\d)|\d(?=\.)|\d\d)", "--data.batch_size=64", "--data.val_rounds=0"]
    results = experiment("folder", data, tmp_path / "run", *ARRAYS, *options)  # p100 to p169 are one group
    assert (len(results["folds"]), results["test_clips"]) == (1, 75)


def test_copies_and_near_copies_stay_on_one_side(figures, tmp_path):
    data = shutil.copytree(figures, tmp_path / "data")
    videos = sorted(data.glob("*/*take0.mp4"))
    rows = [f"{video},{video.parent.name},0,1.9" for video in videos]
    for video in videos:  # another cut of the same footage, under a name that does not say so
        for suffix in (".mp4", ".npz"):
            shutil.copy(video.with_suffix(suffix), video.with_name(f"{video.stem}_b{suffix}"))
        rows.append(f"{video.with_stem(video.stem + '_b')},{video.parent.name},0.1,2")
    (data / "clips.csv").write_text("\n".join(["path,label,start,end", *rows]))
    options = ["--data.manifest", data / "clips.csv", *only("attention"), "--data.val_rounds=0"]
    results = experiment("folder", data, tmp_path / "run", *options)
    assert any("look alike" in note for note in results["notes"])
    for fold in folds_of(tmp_path / "run"):
        train, test = ({clip.split("_take0")[0] for clip in fold[side]} for side in ("train", "test"))
        assert test
        assert not train & test


def test_inspect_counts_and_finds_bad_files(figures, tmp_path, json_lines, capsys):
    data = shutil.copytree(figures, tmp_path / "data")
    shutil.copy(data / "wave/actor00_take0.mp4", data / "wave/actor00_copy.mp4")
    shutil.copy(Path(__file__).parents[1] / "awkward_video/bad_truncated.avi", data / "squat/actor01_cut.avi")
    [found] = json_lines("inspect", "folder", "--data.root", data, *BY_ACTOR, *only("pose"))
    assert (found["clips"], found["classes"]) == (26, ["lift_ball", "raise_arms", "squat", "wave"])
    assert found["groups"] == {"00": 9, "01": 8, "02": 8}
    assert sorted(split["test"] for split in found["splits"]) == [8, 8, 9]
    assert found["seconds"]["median"] == pytest.approx(2)
    assert found["modalities"] == {"video": 25, "joints": 24, "2D joints": 24, "3D joints": 24}
    assert [len(clips) for clips in found["duplicates"]] == [2]
    assert [Path(problem["path"]).name for problem in found["problems"]] == ["actor01_cut.avi"]
    assert actrec("inspect", "folder", "--data.root", data, *only("pose")) == 0
    assert "actor01_cut.avi: " in capsys.readouterr().out


def test_the_folds_are_the_same_whatever_the_branches(figures, tmp_path, json_lines):
    found = []
    for branches in (["attention", "graph"], ["graph"]):
        results = experiment("folder", figures, out := tmp_path / branches[0], *only(*branches), "--data.val_rounds=0")
        assert any("look alike" in note for note in results["notes"])
        found.append(folds_of(out))
    assert found[0] == found[1]
    [inspected] = json_lines("inspect", "folder", "--data.root", figures)
    assert [split["test"] for split in inspected["splits"]] == [len(fold["test"]) for fold in found[0]]
