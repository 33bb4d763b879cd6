import shutil
from collections import Counter

import pytest

from actrec.errors import ActrecError, BadFile
from actrec.readers.skeleton import read_skeleton, skeleton_beside
from actrec.readers.video import read_frames
from data_modules import CAD60, HMDB51, JHMDB, NTU, NWUCLA, UCF11, Hollywood2, MSRDaily, PennAction
from tests import fake_datasets as fake

WRITERS = {
    UCF11: fake.write_ucf11,
    HMDB51: fake.write_hmdb51,
    Hollywood2: fake.write_hollywood2,
    PennAction: fake.write_penn_action,
    NTU: fake.write_ntu,
    NWUCLA: fake.write_nw_ucla_original,
    MSRDaily: fake.write_msr_daily,
    CAD60: fake.write_cad60,
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("data [é] (1)")
    for kind, write in WRITERS.items():
        write(home / kind.folder_name)
    for file in [*home.rglob("*.avi"), *home.rglob("*.txt"), *home.rglob("*.mat")]:
        file.with_name(f"._{file.name}").touch()
    return home


def sizes(listing):
    return [(len(fold.train), len(fold.test)) for fold in listing.folds]


def clip(listing, name):
    return next(recording for recording in listing.recordings if recording.id == name)


@pytest.mark.parametrize(
    ("kind", "options", "folds"),
    [
        (UCF11, {}, [(18, 6)] * 4),
        (UCF11, {"protocol": "holdout"}, [(12, 12)]),
        (HMDB51, {}, [(12, 6)] * 3),
        (HMDB51, {"protocol": "split_2"}, [(12, 6)]),
        (Hollywood2, {}, [(15, 6)]),
        (PennAction, {}, [(12, 6)]),
        (NTU, {}, [(13, 12)]),
        (NTU, {"protocol": "cross_view"}, [(13, 12)]),
        (NWUCLA, {}, [(18, 9)]),
        (NWUCLA, {"protocol": "view_1_to_2"}, [(9, 9)]),
        (NWUCLA, {"protocol": "leave_one_subject_out"}, [(18, 9)] * 3),
        (MSRDaily, {}, [(12, 12)]),
        (MSRDaily, {"protocol": "leave_one_subject_out"}, [(18, 6)] * 4),
        (CAD60, {}, [(12, 4)] * 4),
        (CAD60, {"neutral": False}, [(9, 3)] * 4),
    ],
)
def test_a_protocol_lists_its_clips_and_no_others(home, kind, options, folds):
    listing = kind(root=home, **options).find()
    ids = [recording.id for recording in listing.recordings]
    assert sizes(listing) == folds
    assert ids == sorted({name for fold in listing.folds for name in fold.train + fold.test})
    assert not any(set(fold.train) & set(fold.test) for fold in listing.folds)
    assert set(listing.labels.names) == {label for item in listing.recordings for label in item.labels}
    assert len(ids) < listing.expected_clips
    assert (listing.labels.multilabel, listing.mean_over_folds) == (kind is Hollywood2, kind is HMDB51)


@pytest.mark.parametrize(
    ("kind", "options", "name", "labels", "group", "tested"),
    [
        (UCF11, {}, "walking/v_walk_dog_01_02", ("walking",), "01", True),
        (HMDB51, {}, "climb/A&B_[live]_climb_f_nm_np1_fr_med_2", ("climb",), "climb/A&B_[live]", False),
        (Hollywood2, {}, "actioncliptest00004", ("AnswerPhone", "HugPerson"), None, True),
        (PennAction, {}, "0009", ("bowl",), None, True),
        (NTU, {}, "S001C001P002R001A055", ("hug someone",), "P002", False),
        (NTU, {"protocol": "cross_view"}, "S001C001P002R001A023", ("wave hand",), "P002", True),
        (NWUCLA, {}, "a08_s02_e00_v03", ("donning",), "s02", True),
        (NWUCLA, {"protocol": "views_2_3_to_1"}, "a12_s02_e00_v03", ("carry",), "s02", False),
        (MSRDaily, {}, "a16_s03_e02", ("sit down",), "s03", False),
        (CAD60, {}, "0511160100", ("cooking (chopping)",), "data1", True),
    ],
)
def test_a_clip_has_its_label_group_and_side(home, kind, options, name, labels, group, tested):
    listing = kind(root=home, **options).find()
    found = clip(listing, name)
    assert (found.labels, found.group, name in listing.folds[0].test) == (labels, group, tested)


@pytest.mark.parametrize("kind", WRITERS)
def test_the_root_is_the_folder_or_its_parent_or_the_default(home, kind, tmp_path, monkeypatch):
    wanted = kind(root=home / kind.folder_name).find()
    monkeypatch.setenv("ACTREC_DATA", str(home))
    assert kind().find() == kind(root=home).find() == wanted
    (tmp_path / "Unpacked here").symlink_to(home / kind.folder_name)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert kind(root=tmp_path).find().folds == wanted.folds


@pytest.mark.parametrize("kind", WRITERS)
def test_without_data_it_says_where_to_get_it(kind, tmp_path, monkeypatch):
    monkeypatch.delenv("ACTREC_DATA", raising=False)
    for root in (None, tmp_path, tmp_path / "gone"):
        with pytest.raises(ActrecError, match=r"http.*so that a folder holds.*--data\.root"):
            kind(root=root).find()


@pytest.mark.parametrize("kind", [PennAction, NTU, NWUCLA, MSRDaily, CAD60])
def test_pictures_and_skeletons_are_in_step(home, kind):
    listing = kind(root=home).find()
    for recording in listing.recordings[:4]:
        skeleton, frames = read_skeleton(recording.skeleton, listing.layout), read_frames(recording.video)
        assert skeleton_beside(recording.video) == recording.skeleton
        assert skeleton.confidence.shape[1] == len(frames)
        x, y = (skeleton.image[0, 5, skeleton.layout.index("head")] / skeleton.image_size * (64, 48)).astype(int)
        assert frames[5, y, x].min() > 150  # joints are drawn white


@pytest.mark.parametrize("kind", [NTU, NWUCLA, MSRDaily, CAD60])
@pytest.mark.parametrize("rgb", [True, False])
def test_one_modality_is_enough(home, kind, rgb, tmp_path):
    listing = kind(root=WRITERS[kind](tmp_path, rgb=rgb, skeletons=not rgb)).find()
    assert listing.folds == kind(root=home).find().folds
    assert {(bool(item.video), bool(item.skeleton)) for item in listing.recordings} == {(rgb, not rgb)}
    assert (listing.layout is None) == rgb


def test_both_forms_of_nw_ucla_give_the_same_folds(home, tmp_path):
    film = fake.write_video(tmp_path / "multiview_action_videos" / "a08" / "v03_s02_e00.avi", 0)
    listing = NWUCLA(root=fake.write_nw_ucla(tmp_path)).find()
    assert listing.folds == NWUCLA(root=home).find().folds
    assert {item.id: item.video for item in listing.recordings if item.video} == {"a08_s02_e00_v03": film}


def test_the_releases_of_ucf11_are_not_mixed(tmp_path):
    fake.write_video(tmp_path / "action_youtube_naudio" / "diving" / "v_diving_01" / "v_diving_01_01.avi", 0)
    listing = UCF11(root=fake.write_ucf11(tmp_path, ".mpg")).find()
    assert Counter(item.video.suffix for item in listing.recordings) == {".mpg": 24}
    assert "Both releases" in listing.notes[0]


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (HMDB51, "https://serre.lab.brown.edu/hmdb51.html"),
        (CAD60, "on request"),
        (MSRDaily, "only cropped depth"),
        (NTU, "github.com/shahroudy/NTURGB-D"),
    ],
)
def test_downloads_that_have_moved_are_named(tmp_path, kind, advice):
    with pytest.raises(ActrecError, match=advice):
        kind(root=tmp_path).find()


def test_ntu_says_when_the_list_of_missing_skeletons_is_absent(tmp_path):
    root = fake.write_ntu(tmp_path, rgb=False)
    next(root.rglob("*missing_skeletons.txt")).unlink()
    assert "shahroudy/NTURGB-D" in NTU(root=root).find().notes[-1]


def test_ntu_leaves_out_listed_clips_and_later_actions(tmp_path):
    root = fake.write_ntu(tmp_path, rgb=False)
    (root / "nturgb+d_skeletons" / "S018C001P008R001A061.skeleton").touch()
    listing = NTU(root=root).find()
    assert [item.id for item in listing.recordings if "R001" not in item.id] == ["S001C002P002R002A001"]
    assert len(listing.recordings) == 25
    assert len(listing.notes) == 2
    people = {(item.labels[0], len(read_skeleton(item.skeleton).confidence)) for item in listing.recordings}
    assert people == {("drink water", 1), ("wave hand", 1), ("hug someone", 2)}


def test_a_fold_with_an_empty_side_is_dropped_or_refused(home, tmp_path):
    root = shutil.copytree(home / "hmdb51", tmp_path / "hmdb51")
    for video in root.rglob("*_[45].avi"):
        video.unlink()
    listing = HMDB51(root=root).find()
    assert [fold.name for fold in listing.folds] == ["split_2", "split_3"]
    assert "Fold split_1 has 12 training and 0 test clips, so it is left out." in listing.notes
    with pytest.raises(ActrecError, match="12 training and 0 test clips"):
        HMDB51(root=root, protocol="split_1").find()


@pytest.mark.parametrize(
    ("kind", "file"),
    [(HMDB51, "climb_test_split1.txt"), (Hollywood2, "Kiss_test.txt"), (CAD60, "activityLabel.txt")],
)
def test_a_damaged_list_is_named_with_its_line(home, kind, file, tmp_path):
    root = shutil.copytree(home / kind.folder_name, tmp_path / "copy")
    next(root.rglob(file)).write_text("\n<html>\n")
    with pytest.raises(BadFile, match=f"{file}: line 2"):
        kind(root=root).find()


def test_a_damaged_penn_action_file_is_still_listed(tmp_path):
    (fake.write_penn_action(tmp_path, rgb=False) / "labels" / "0002.mat").write_text("damaged")
    assert clip(PennAction(root=tmp_path).find(), "0002").labels == ()


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("kind", "classes", "folds"),
    [
        (NWUCLA, 10, [(1020, 464)]),
        (MSRDaily, 16, [(160, 160)]),
        (CAD60, 14, [(51, 17)] * 4),
        (PennAction, 15, [(1258, 1068)]),
    ],
)
def test_real_counts(real_data, kind, classes, folds):
    listing = kind(root=real_data(kind.folder_name)).find()
    assert (len(listing.labels.names), sizes(listing)) == (classes, folds)
    assert len(listing.recordings) == listing.expected_clips


@pytest.mark.real_data
def test_real_jhmdb_has_its_three_splits_and_no_source_crosses_one(real_data):
    listing = JHMDB(root=real_data("jhmdb")).find()
    groups = {each.id: each.group for each in listing.recordings}
    assert (len(groups), listing.expected_clips, len(listing.labels.names), listing.notes) == (928, 928, 21, ())
    assert [(len(fold.train), len(fold.test)) for fold in listing.folds] == [(660, 268), (658, 270), (663, 265)]
    assert all({groups[c] for c in fold.train}.isdisjoint(groups[c] for c in fold.test) for fold in listing.folds)


@pytest.mark.real_data
def test_real_hmdb51_splits(real_data, tmp_path):
    splits = shutil.copytree(real_data("hmdb51") / "testTrainMulti_7030_splits", tmp_path / "splits")
    for file in splits.glob("*_test_split1.txt"):
        folder = tmp_path / file.name.removesuffix("_test_split1.txt")
        folder.mkdir()
        for name in file.read_text().split()[::2]:
            (folder / name).touch()
    listing = HMDB51(root=tmp_path).find()
    assert sizes(listing) == [(3570, 1530)] * 3
    assert (len(listing.labels.names), len(listing.recordings)) == (51, listing.expected_clips)
    group = {item.id: item.group for item in listing.recordings}
    assert not any(set(map(group.get, fold.train)) & set(map(group.get, fold.test)) for fold in listing.folds)


@pytest.mark.real_data
def test_real_ucf11_lists_every_video(real_data):
    root = real_data("ucf11")
    assert {item.video for item in UCF11(root=root).find().recordings} == set(root.rglob("v_*.avi"))


@pytest.mark.real_data
def test_real_ntu_list_of_missing_skeletons(real_data, tmp_path):
    file = shutil.copy(real_data("ntu") / "NTU_RGBD_samples_with_missing_skeletons.txt", tmp_path)
    for name in [
        *(tmp_path / file).read_text().splitlines()[3:],
        "S001C001P001R001A001",
        "S001C001P003R001A001",
    ]:
        (tmp_path / f"{name}.skeleton").touch()
    listing = NTU(root=tmp_path).find()
    assert sizes(listing) == [(1, 1)]
    assert listing.notes[0].startswith("302 clips")
