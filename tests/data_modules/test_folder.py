import unicodedata

import numpy as np
import pytest

from actrec.errors import ActrecError
from actrec.layouts import COCO17, KINECT20
from actrec.records import Fold, Labels
from data_modules import Folder


def make(root, *names):
    """Listing opens no video, so empty files will do."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def labels(listing):
    return {clip.id: clip.labels for clip in listing.recordings}


def test_a_folder_per_class(tmp_path):
    clips = ["saut/é [1] (a).MP4", "saut/b.avi", "saut/b.mov", "sit down/anna/day 1/a.mkv"]
    clutter = [".DS_Store", "saut/._b.avi", "saut/Thumbs.db", "__MACOSX/saut/b.avi", ".git/x/a.mp4"]
    listing = Folder(root=make(tmp_path, *clips, *clutter)).find()
    assert labels(listing) == {name: (name.split("/")[0],) for name in clips}
    assert (listing.labels, listing.folds, listing.notes) == (Labels(("saut", "sit down")), None, ())
    assert all(clip.video == tmp_path / clip.id and clip.group is None for clip in listing.recordings)


def test_frames_are_told_from_previews_and_from_folders_of_clips(tmp_path):
    frames = ["a/clip.1/1.jpg", "a/clip.1/2.JPG", "a/anna/one/1.png", "a/anna/cover.jpg"]
    previews = ["b/bob/x.mp4", "b/bob/x.jpg", "b/bob/y.jpg", "b/cat/y.npy", "b/cat/y.png", "b/folder.jpg"]
    listing = Folder(root=make(tmp_path, *frames, *previews), layout="coco17").find()
    assert list(labels(listing)) == ["a/anna/one", "a/clip.1", "b/bob/x.mp4", "b/cat/y.npy"]
    assert "a/anna/cover.jpg" in listing.notes[0]


def test_nothing_is_left_out_in_silence(tmp_path):
    make(tmp_path, "a/1.mp4", "b/1.mp4", "b/2.braw", "stray.mp4", "notes/read me.txt")
    notes = " ".join(Folder(root=tmp_path).find().notes)
    assert "b/2.braw, notes/read me.txt, stray.mp4" in notes
    assert "not classes: notes" in notes


def test_a_skeleton_beside_its_video_is_the_same_clip(tmp_path):
    make(tmp_path, "a/1.mp4", "a/1.NPY", "a/2/1.png", "a/2.npy", "b/3.npy", "b/4.mp4", "b/4.json")
    listing = Folder(root=tmp_path, layout="COCO17").find()
    names = [(clip.video and clip.video.name, clip.skeleton and clip.skeleton.name) for clip in listing.recordings]
    assert names == [("1.mp4", "1.NPY"), ("2", "2.npy"), (None, "3.npy"), ("4.mp4", None)]
    assert listing.layout == COCO17


def test_the_layout_comes_from_the_user_or_from_the_files(tmp_path):
    np.save(make(tmp_path, "a/0.npz", "b/1.mp4") / "a" / "1.npy", np.ones((2, 20, 3)))
    for names in (["Head", "Left Wrist"], "head, left-wrist"):
        assert Folder(root=tmp_path, layout=names).find().layout == ("head", "left_wrist")
    np.savez(tmp_path / "b" / "1.npz", joints=KINECT20, world=np.ones((2, 20, 3)))
    assert Folder(root=tmp_path).find().layout == KINECT20


def test_npy_needs_a_layout(tmp_path):
    np.save(make(tmp_path, "a/1.mp4") / "a" / "1.npy", np.ones((2, 20, 3)))
    with pytest.raises(ActrecError, match=r"20 joints.*--data\.layout kinect20"):
        Folder(root=tmp_path).find()


@pytest.mark.parametrize(
    ("splits", "fold"),
    [
        (("Train", "validation", "TEST"), (("Train",), ("TEST",), ("validation",))),
        (("train", "test"), (("train",), ("test",), ())),
        (("train", "val"), (("train",), ("val",), ())),
    ],
)
def test_split_folders(tmp_path, splits, fold):
    make(tmp_path, *(f"{split}/{label}/1.mp4" for split in splits for label in "ab"))
    listing = Folder(root=tmp_path).find()
    sides = [tuple(f"{split}/{label}/1.mp4" for split in side for label in "ab") for side in fold]
    assert (listing.folds, listing.labels.names) == ([Fold("given", *sides)], ("a", "b"))
    assert any("val is the test set" in note for note in listing.notes) == ("val" in splits)


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        (["train/a/1.mp4", "train/b/1/1.png"], ("a", "b")),
        (["unzipped/clips/a/1.mp4", "unzipped/clips/b/1.mp4"], ("a", "b")),
        (["train/1.mp4", "bus/1.mp4"], ("bus", "train")),
        (["training/1/1.png", "resting/1/1.png"], ("resting", "training")),
        (["a/1.mp4", "a/2.mp4"], ("a",)),
    ],
)
def test_which_folders_are_the_classes(tmp_path, files, classes):
    listing = Folder(root=make(tmp_path, *files)).find()
    assert (listing.labels.names, listing.folds) == (classes, None)


def test_one_class_has_one_name_in_any_case_and_unicode_form(tmp_path):
    apart = unicodedata.normalize("NFD", "Café/zoé_1.mp4")
    make(tmp_path, f"train/{apart}", "train/Café/ève_1.mp4", "test/café/al_1.mp4")
    listing = Folder(root=tmp_path, group_pattern="(zoé|ève|al)_").find()
    assert listing.labels.names == ("Café",)
    assert listing.folds[0].train == ("train/Café/zoé_1.mp4", "train/Café/ève_1.mp4")


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = make(tmp_path, "data/a/1.mp4", "elsewhere/2.mp4") / "data"
    (root / "b").symlink_to(tmp_path / "elsewhere")
    (root / "a" / "up").symlink_to(root)
    (root / "a" / "broken.mp4").symlink_to(tmp_path / "gone.mp4")
    assert list(labels(Folder(root=root).find())) == ["a/1.mp4", "a/broken.mp4", "b/2.mp4"]


def test_leave_one_group_out(tmp_path):
    make(tmp_path, "a/p2 x.mp4", "a/p10 x.mp4", "b/p2 y/1.png")
    listing = Folder(root=tmp_path, group_pattern=r"^(.+) ", protocol="leave_one_group_out").find()
    first, second = ("a/p2 x.mp4", "b/p2 y"), ("a/p10 x.mp4",)
    assert listing.folds == [Fold("p2", second, first), Fold("p10", first, second)]


def test_a_named_folder_is_found_under_its_parent_or_the_default(tmp_path, monkeypatch):
    make(tmp_path, "mine/a/1.mp4", "other/b/1.mp4")
    monkeypatch.setenv("ACTREC_DATA", str(tmp_path))
    for root in (None, tmp_path, tmp_path / "mine"):
        assert list(labels(Folder(root=root, folder_name="mine").find())) == ["a/1.mp4"]


CLASSES = ["a/anna_1.mp4", "b/anna_2.mp4", "b/odd.mp4"]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ([], {}, "no class folders"),
        (["1.mp4", "labels.csv"], {}, r"1\.mp4, labels\.csv.*--data\.manifest"),
        (["a/1.jpg", "a/2.jpg", "b/1.jpg"], {}, "a folder of their own"),
        (["train/a/1.jpg", "test/a/1.jpg"], {}, "a folder of their own"),
        (["train/1.mp4", "test/1.mp4"], {}, "no class folders"),
        (["train/a/1.mp4", "holdout/a/1.mp4"], {}, "looks like a split, but beside it are holdout"),
        (["test/a/1.mp4", "val/a/1.mp4"], {}, "none in train"),
        (["train/a/anna_1.mp4", "test/a/anna_2.mp4"], {"group_pattern": "(.+)_"}, r"anna \(test, train\)"),
        (CLASSES, {"group_pattern": "(.+)_"}, r"1 of 3 names: odd\.mp4"),
        (CLASSES, {"group_pattern": "anna"}, "no capture"),
        (CLASSES, {"group_pattern": "*(a"}, "invalid"),
        (CLASSES, {"protocol": "leave_one_group_out"}, "needs groups"),
        (CLASSES, {"protocol": "leave_one_group_out", "group_pattern": "(mp4)"}, "needs two groups"),
        (CLASSES, {"layout": "coco"}, "unknown.*coco17"),
        (CLASSES, {"layout": ["head", "Head"]}, "repeated"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, files, options, message):
    with pytest.raises(ActrecError, match=message):
        Folder(root=make(tmp_path, *files), **options).find()


def test_the_root_must_be_a_folder(tmp_path):
    with pytest.raises(ActrecError, match="No folder was given"):
        Folder().find()
    with pytest.raises(ActrecError, match="gone is not a folder"):
        Folder(root=tmp_path / "gone").find()


@pytest.mark.real_data
def test_weizmann_leaves_one_person_out(real_data):
    listing = Folder(root=real_data("weizmann"), group_pattern="^([^_]+)_", protocol="leave_one_group_out").find()
    assert len(listing.labels.names) == 10
    assert {len(fold.test) for fold in listing.folds} == {10}
