"""pyskl's pickles, lists of `path label`, Kinetics' CSV, and other estimators' keypoints."""

import json
import os
import pickle

import numpy as np
import pytest

from actrec.errors import ActrecError, BadFile
from actrec.layouts import BODY25, COCO17, KINECT25, OPENPOSE18
from actrec.pose.anatomy import anatomy
from actrec.readers.pickles import read_pickle
from actrec.readers.skeleton import read_skeleton
from data_modules import NTU, Folder
from data_modules.ntu import ACTIONS, TRAINING_SUBJECTS
from tests.fake_datasets import encode, write_text, write_video
from tests.running import TINY, actrec, only


def motion(label, joints=17, frames=12, seed=0, size=2):
    """(frames, joints, size) pixels of an upright body, in which one joint swings."""
    random = np.random.default_rng(0)
    points = random.uniform((100, 100, 1), (160, 300, 3), (joints, 3))[:, :size]
    points = points + np.random.default_rng(seed).normal(0, 1, (frames, joints, size))
    points[:, 5 + 2 * label, 0] += 25 * np.sin(np.arange(frames))
    return points


def dump(path, content, protocol=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def ntu_pickle(path, in_3d=False):
    names = [f"S001C00{c}P00{p}R001A00{a + 1}" for c in (1, 2) for p in range(1, 5) for a in range(3)]
    annotations = []
    for seed, name in enumerate(names):
        label = int(name[-1]) - 1
        points = motion(label, 25, seed=seed, size=3) / 100 if in_3d else motion(label, seed=seed)
        annotations.append(
            {"frame_dir": name, "label": label, "total_frames": 12, "keypoint": points[None].astype("f2")}
        )
        if not in_3d:
            annotations[-1] |= {"keypoint_score": np.full((1, 12, 17), 0.75, "f2"), "img_shape": (1080, 1920)}
    tested = {"xsub": "P004", "xview": "C001"}
    split = {
        f"{k}_{s}": [n for n in names if (v in n) == (s == "val")] for k, v in tested.items() for s in ("train", "val")
    }
    return dump(path, {"split": split, "annotations": annotations})


def sizes(listing):
    return [(len(fold.train), len(fold.val), len(fold.test)) for fold in listing.folds]


def train(out, *data):
    assert actrec("experiment", "folder", "--out", out, *TINY, *only("ridge"), *data) == 0
    return json.loads((out / "results.json").read_text())


@pytest.mark.parametrize("protocol", range(2, 6))
def test_a_pickle_gives_back_its_plain_data(protocol, tmp_path):
    arrays = [np.arange(6).astype(kind).reshape(2, 3) for kind in ("f2", ">f4", "i8", "?", "U2")]
    arrays += [np.asfortranarray(arrays[0]), arrays[2][:, ::2], np.zeros((0, 3))]
    read = read_pickle(dump(tmp_path / "a.pkl", {"arrays": arrays, "plain": (np.int64(3), "é", None, [0.5])}, protocol))
    assert read["plain"] == (3, "é", None, [0.5])
    for ours, theirs in zip(read["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(np.asarray(ours), theirs)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(("content", "cause"), [(MakesAFolder(), "mkdir"), (np.array([{}]), "type 'O8'")])
def test_a_pickle_of_anything_else_is_refused_and_not_run(content, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadFile, match=cause):
        Folder(manifest=dump(tmp_path / "a.pkl", {"annotations": [content]})).find()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("in_3d", [False, True])
def test_ntus_pickle_gives_its_splits_names_subjects_and_joints(in_3d, tmp_path):
    path = ntu_pickle(tmp_path / "ntu60.pkl", in_3d)
    by_subject, by_view = (Folder(manifest=path, split_name=name).find() for name in ("xsub", "xview"))
    assert (sizes(by_subject), sizes(by_view)) == ([(18, 0, 6)], [(12, 0, 12)])
    assert set(by_subject.labels.names) == set(ACTIONS[:3])
    assert {each.group for each in by_subject.recordings} == {"P001", "P002", "P003", "P004"}
    skeleton = read_skeleton(by_subject.recordings[0].skeleton)
    assert skeleton.layout == by_subject.layout == (KINECT25 if in_3d else COCO17)
    expected = motion(0, 25, size=3) / 100 if in_3d else motion(0)
    np.testing.assert_allclose((skeleton.world if in_3d else skeleton.image)[0], expected, rtol=1e-3, atol=1e-4)
    assert skeleton.confidence.max() == (1 if in_3d else 0.75)


def test_a_pickle_trains_and_is_unpacked_again_when_the_cache_is_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTREC_CACHE", str(tmp_path / "cache"))
    data = ["--data.manifest", ntu_pickle(tmp_path / "ntu60.pkl"), "--data.split_name=xview"]
    assert train(tmp_path / "run", *data)["scores"]["ridge"] == 1
    next((tmp_path / "cache").rglob("skeletons/*/*.npz")).unlink()
    assert actrec("cache", "--clear") == actrec("evaluate", tmp_path / "run") == 0


@pytest.mark.parametrize("name", [None, "xset"])
def test_a_split_must_be_chosen_by_a_name_that_the_pickle_has(name, tmp_path):
    with pytest.raises(BadFile, match="split_name one of xsub, xview"):
        Folder(manifest=ntu_pickle(tmp_path / "ntu60.pkl"), split_name=name).find()


def test_numbered_splits_a_label_map_and_a_clip_with_nobody(tmp_path):
    clips = [
        {"frame_dir": f"v{n}", "label": np.int64(n % 2), "keypoint": motion(n % 2)[None][: n > 0]} for n in range(4)
    ]
    split = {"train1": ["v0", "v1"], "test1": ["v2"], "train2": ["v2", "v3"], "test2": ["v0"]}
    path = dump(tmp_path / "ucf.pkl", {"split": split, "annotations": clips})
    write_text(tmp_path / "map.txt", ["Archery", "Ice, dancing"])
    listing = Folder(manifest=path, split_name=1, label_map=tmp_path / "map.txt").find()
    assert [each.labels for each in listing.recordings] == [("Archery",), ("Ice, dancing",), ("Archery",)]
    assert not read_skeleton(listing.recordings[0].skeleton).confidence.any()
    assert Folder(root=dump(tmp_path / "bare.pkl", clips)).find().labels.names == ("000", "001")


def test_kinetics_keeps_its_keypoints_in_further_files(tmp_path):
    scored = np.dstack([motion(1), np.full((12, 17), 0.5)])
    dump(tmp_path / "kpfiles/0.pkl", {name: {"keypoint": scored[2:].astype("f2")} for name in "ab"})
    shared = {"raw_file": "data/k400/kpfiles/0.pkl", "frame_inds": np.arange(2, 12), "total_frames": 14}
    clips = [{"frame_dir": name, "label": label, **shared} for label, name in enumerate("ab")]
    path = dump(tmp_path / "k400.pkl", {"split": {"train": ["a"], "val": ["b"]}, "annotations": clips})
    skeleton = read_skeleton(Folder(manifest=path).find().recordings[1].skeleton)
    assert skeleton.confidence.any(-1).tolist() == [[False] * 2 + [True] * 10 + [False] * 2]
    np.testing.assert_allclose(skeleton.image[0, 2:12], motion(1)[2:], rtol=1e-3)
    with pytest.raises(BadFile, match="kpfiles"):
        Folder(manifest=dump(tmp_path / "elsewhere/k.pkl", clips)).find()


@pytest.mark.parametrize(
    ("content", "cause"),
    [({"x": 1}, "lacks 'annotations'"), ([], "no annotations"), ([{"frame_dir": "a", "label": 0}], "a cannot be read")],
)
def test_a_pickle_of_another_form_names_what_it_lacks(content, cause, tmp_path):
    with pytest.raises(BadFile, match=cause):
        Folder(manifest=dump(tmp_path / "a.pkl", content)).find()


def test_ucf101s_lists_take_their_classes_and_groups_from_what_lies_beside_them(tmp_path):
    clip = "{0}/v_{0}_g0{1}_c0{2}.avi".format
    write_text(tmp_path / "classInd.txt", ["1 Archery", "2 Biking"], "\r\n")
    write_text(
        tmp_path / "train.txt", [f"{clip(c, 8, n)} {i}" for i, c in ((1, "Archery"), (2, "Biking")) for n in (1, 2)]
    )
    write_text(tmp_path / "test.txt", [clip("Biking", 1, 1), ""], "\r\n")
    listing = Folder(root=tmp_path, manifest="train.txt", test_manifest="test.txt").find()
    assert (sizes(listing), listing.labels.names) == ([(4, 0, 1)], ("Archery", "Biking"))
    assert [each.group for each in listing.recordings] == [
        *["v_Archery_g08"] * 2,
        "v_Biking_g01",
        *["v_Biking_g08"] * 2,
    ]
    assert all(each.id.startswith(each.labels[0]) for each in listing.recordings)
    with pytest.raises(ActrecError, match="train and test files both list"):
        Folder(root=tmp_path, manifest="train.txt", test_manifest="train.txt").find()


def test_mmaction2s_lists_of_videos_of_frames_and_of_several_labels(tmp_path):
    (tmp_path / "frames of 3").mkdir()
    write_text(tmp_path / "map.txt", ["clap", "jump, high", "sit"])
    write_text(tmp_path / "list.txt", ["a b 2.mp4 1", "b.mp4\t0 2", "", "frames of 3/ 150 2", "gone 75 1"])
    listing = Folder(manifest=tmp_path / "list.txt", label_map=tmp_path / "map.txt").find()
    expected = {"a b 2.mp4": ("jump, high",), "b.mp4": ("clap", "sit"), "frames of 3": ("sit",)}
    expected["gone"] = ("jump, high",)
    assert {each.id: each.labels for each in listing.recordings} == expected


@pytest.mark.parametrize(
    ("lines", "names", "cause"),
    [
        (["a.mp4 0", "b.mp4 2"], ["x", "y"], "line 2 has the label 2"),
        (["a.mp4 0", "b.mp4"], ["x", "y"], "line 2 has no label"),
        (["a.mp4 0"], ["x", "", "y"], "blank line"),
        (["a.mp4 0"], ["x", "x"], "repeats"),
        ([""], ["x"], "lists no clips"),
    ],
)
def test_a_list_that_is_in_doubt_is_refused(lines, names, cause, tmp_path):
    write_text(tmp_path / "list.txt", lines)
    write_text(tmp_path / "map.txt", names)
    with pytest.raises(BadFile, match=cause):
        Folder(manifest=tmp_path / "list.txt", label_map=tmp_path / "map.txt").find()


def test_kinetics_csv_finds_the_videos_that_are_here(tmp_path):
    for name in ("train/-ab_000007_000017.mp4", "train/yoga/cd_000000_000010.mkv", "val/ef.mp4"):
        write_video(tmp_path / name, 0)
    header = "label,youtube_id,time_start,time_end,split,is_cc"
    write_text(
        tmp_path / "train.csv",
        [header, '"air, drumming",-ab,7,17,train,0', "yoga,cd,0,10,train,0", "yoga,gone,0,10,train,0"],
    )
    write_text(tmp_path / "val.csv", ["Kinetics", header.replace(",", ";"), "yoga;ef;3,0;13;validate;0", ";;;;;"])
    listing = Folder(manifest=tmp_path / "train.csv", val_manifest=tmp_path / "val.csv").find()
    assert (sizes(listing), listing.labels.names) == ([(2, 0, 1)], ("air, drumming", "yoga"))
    assert [(each.group, each.start) for each in listing.recordings] == [("-ab", None), ("cd", None), ("ef", None)]
    assert any("2 of the 3 videos" in note for note in listing.notes)


def test_a_whole_kinetics_video_is_cut_to_its_interval(tmp_path):
    encode(tmp_path / "whole.mp4", np.zeros((200, 16, 16, 3), np.uint8))
    write_video(tmp_path / "trimmed.mp4", 0)
    write_text(tmp_path / "k.csv", ["label,youtube_id,time_start,time_end", "a,whole,2,4", "b,trimmed,2,4"])
    assert [(each.start, each.end) for each in Folder(manifest=tmp_path / "k.csv").find().recordings] == [
        (None, None),
        (2, 4),
    ]


def test_the_files_of_a_split_keep_their_sides(tmp_path):
    for side in ("tr", "te"):
        write_text(tmp_path / side / "list.csv", ["1.mp4 0", "2.mp4 1"])
    train, test = tmp_path / "tr/list.csv", tmp_path / "te/list.csv"
    [fold] = Folder(manifest=train, test_manifest=test).find().folds
    assert (fold.train, fold.test) == (("train/1.mp4", "train/2.mp4"), ("test/1.mp4", "test/2.mp4"))
    with pytest.raises(ActrecError, match="lists the training clips"):
        Folder(root=tmp_path, test_manifest=test).find()
    write_text(tmp_path / "all.csv", ["path,label,split", "a.mp4,000,train", "b.mp4,001,test"])
    with pytest.raises(BadFile, match="test clips of its own"):
        Folder(manifest=tmp_path / "all.csv", val_manifest=test).find()


def poses(label, joints, seed=0):
    """For each frame, the keypoints of a bystander and of the one who acts, in changing order."""
    frames = []
    for step, points in enumerate(motion(label, joints, seed=seed)):
        pair = [np.column_stack([each, np.full(joints, 0.8)]) for each in (points, motion(0, joints)[0] + (300, 0))]
        frames.append([each.ravel().tolist() for each in pair[:: 1 if step % 3 else -1]])
    return frames


def write_openpose(folder, frames, name="my video"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, people in enumerate(frames):
        content = {"version": 1.3, "people": [{"person_id": [-1], "pose_keypoints_2d": each} for each in people]}
        (folder / f"{name}_{number:012}_keypoints.json").write_text(json.dumps(content))
    return folder


def write_coco(path, frames, name=int):
    path.parent.mkdir(parents=True, exist_ok=True)
    results = [
        {"image_id": name(n), "category_id": 1, "keypoints": p, "score": 2} for n, f in enumerate(frames) for p in f
    ]
    path.with_suffix(".json").write_text(json.dumps(results[::-1]))
    return path.with_suffix(".json")


WRITERS = [
    (write_openpose, BODY25),
    (write_openpose, OPENPOSE18),
    (write_coco, COCO17),
    (lambda path, frames: write_coco(path, frames, "cam2_{:04}.jpg".format), COCO17),
]


@pytest.mark.parametrize(("write", "layout"), WRITERS)
def test_each_person_keeps_their_row_whatever_the_order_in_a_frame(write, layout, tmp_path):
    frames = poses(1, len(layout))
    frames[4], frames[6][0][:3] = [], [0, 0, 0]
    skeleton = read_skeleton(write(tmp_path / "clip", frames))
    seen = np.arange(12) != 4
    assert skeleton.layout == layout and skeleton.world is None
    assert skeleton.confidence.any(-1).tolist() == [seen.tolist()] * 2
    assert skeleton.confidence[:, 6, 0].tolist() == pytest.approx([0.8, 0])
    np.testing.assert_allclose(skeleton.image[0, seen], motion(1, len(layout))[seen], rtol=1e-5)


def test_body25s_joints_are_known_by_name():
    body = anatomy(BODY25)
    assert [BODY25[index] for index in (1, 4, 8, 14, 15, 18, 19, 24)] == [
        *("thorax", "right_wrist", "pelvis", "left_ankle", "right_eye", "left_ear", "left_toe", "right_heel")
    ]
    assert (body.centre, body.parents[20], body.mirror[20]) == ((8,), (19,), 23)


@pytest.mark.parametrize(("write", "layout"), [WRITERS[0], WRITERS[2]])
def test_class_folders_of_keypoints_train_and_predict(write, layout, tmp_path, json_lines):
    for label, name in enumerate(("nod", "sway")):
        clips = [write(tmp_path / "data" / name / f"p{n}", poses(label, len(layout), n)) for n in range(4)]
    assert train(tmp_path / "run", "--data.root", tmp_path / "data")["scores"]["ridge"] == 1
    assert [each["label"] for each in json_lines("predict", tmp_path / "run", clips[0], clips[0].parent)] == [
        "sway"
    ] * 5
    assert (
        json_lines("timeline", tmp_path / "run", clips[0], "--threshold=0", "--label-unfamiliar")[0]["label"] == "sway"
    )
    write_text(tmp_path / "list.csv", ["path,label", *(f"{clip},{n % 2}" for n, clip in enumerate(clips))])
    assert [each.skeleton for each in Folder(manifest=tmp_path / "list.csv").find().recordings] == clips


def test_keypoints_that_are_in_doubt_are_refused(tmp_path):
    with pytest.raises(BadFile, match="keypoints of 2 videos"):
        read_skeleton(write_openpose(write_openpose(tmp_path / "two", poses(0, 25)), poses(0, 25), "other"))
    (write_openpose(tmp_path / "cut", poses(0, 25)) / "my video_000000000003_keypoints.json").write_text("{")
    with pytest.raises(BadFile, match="000000000003_keypoints"):
        read_skeleton(tmp_path / "cut")
    with pytest.raises(BadFile, match="26 keypoints a person"):
        read_skeleton(write_coco(tmp_path / "halpe", poses(0, 26)))


@pytest.mark.parametrize(
    ("protocol", "train", "test"),
    [("cross_subject", [0], [1]), ("cross_subject_120", [0, 2], [1, 3]), ("cross_setup_120", [1, 3], [0, 2])],
)
def test_ntu_120s_protocols(protocol, train, test, tmp_path):
    names = ["S001C001P001R001A001", "S002C001P003R001A060", "S019C001P103R001A061", "S032C001P106R001A120"]
    for name in names:
        (tmp_path / f"{name}.skeleton").touch()
    [fold] = NTU(root=tmp_path, protocol=protocol).find().folds
    assert (list(fold.train), list(fold.test)) == ([names[n] for n in train], [names[n] for n in test])
    assert (len(set(ACTIONS)), len(TRAINING_SUBJECTS)) == (120, 53)
