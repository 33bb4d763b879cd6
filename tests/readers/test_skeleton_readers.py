import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actrec.errors import BadFile
from actrec.layouts import KINECT20, KINECT25, OPENNI15, PENN13
from actrec.readers.skeleton import read_skeleton, skeleton_beside
from actrec.readers.skeleton.bodies import UNSURE, project
from tests import fake_datasets as fake
from tests.fake_datasets import cad60_lines, figure, msr_lines, ntu_lines, write_text
from tests.readers.skeletons import close, motions

ID = 72057594037931101


def read_ntu(folder, frames, newline="\n"):
    return read_skeleton(write_text(folder / "clip.skeleton", ntu_lines(frames), newline))


@given(motions(25), st.sampled_from(["\n", "\r\n"]), st.integers(0, 2))
def test_ntu_gives_back_what_was_written(folder, world, newline, empty):
    skeleton = read_ntu(folder, [{}] * empty + [{ID: body} for body in world], newline)
    close(skeleton.world[:, empty:], world[None])
    close(skeleton.image[0, empty:] / skeleton.image_size, fake.fractions(world))
    assert skeleton.confidence[0].min(axis=1).tolist() == [0] * empty + [1] * len(world)


@given(motions(20), st.sampled_from(["\n", "\r\n"]))
def test_msr_daily_gives_back_what_was_written(folder, world, newline):
    path = write_text(folder / "a_skeleton.txt", msr_lines([*([body] for body in world), []]), newline)
    skeleton = read_skeleton(path)
    close(skeleton.world[:, :-1], world[None])
    close(skeleton.image[0, :-1] / skeleton.image_size, fake.fractions(world))
    assert not skeleton.confidence[0, -1].any()


@given(motions(20))
def test_nw_ucla_gives_back_what_was_written(folder, world):
    skeleton = read_skeleton(write_text(folder / "a.json", [json.dumps({"skeletons": world.tolist()})]))
    close(skeleton.world, world[None])
    close(skeleton.image[0] / skeleton.image_size, fake.fractions(world))


@given(motions(15))
def test_cad60_gives_back_what_was_written(folder, world):
    confidence = np.ones(world.shape[:2])
    confidence[:, OPENNI15.index("left_wrist")] = 0
    skeleton = read_skeleton(write_text(folder / "0512.txt", cad60_lines(world, confidence)), OPENNI15)
    close(skeleton.world, world[None])
    close(skeleton.confidence[0], np.maximum(confidence, UNSURE))
    close(skeleton.image[0] / skeleton.image_size, fake.fractions(world * (-1, 1, 1)))
    assert skeleton.frames is None


def test_cad60_rows_keep_their_frames(folder):
    lines = cad60_lines(figure(OPENNI15, 0, "a", 4))
    assert read_skeleton(write_text(folder / "0512.txt", lines[:1] + lines[2:])).frames.tolist() == [0, 2, 3]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A whole file of each format."""
    root = tmp_path_factory.mktemp("samples")
    world = figure(KINECT20, 0, "a", 2)
    np.save(root / "a.npy", world)
    np.savez_compressed(root / "a.npz", joints=KINECT20, world=world)
    return [
        root / "a.npy",
        root / "a.npz",
        write_text(root / "a.skeleton", ntu_lines([{ID: body} for body in figure(KINECT25, 0, "a", 2)])),
        write_text(root / "a_skeleton.txt", msr_lines([[body] for body in world])),
        write_text(root / "a.json", [json.dumps({"skeletons": world.tolist()})]),
        write_text(root / "0512.txt", cad60_lines(figure(OPENNI15, 0, "a", 2))),
        fake.write_penn_action(root, rgb=False) / "labels" / "0001.mat",
        fake.write_nw_ucla_original(root, rgb=False) / "multiview_action/view_1/a01_s01_e00/fileList.txt",
    ]


@pytest.mark.parametrize("kind", range(8))
@given(
    st.floats(0, 1),
    st.sampled_from([0, 1, 50, 10**6]),
    st.sampled_from([b"", b"\n", b"nan", b"e99", b"\xff"]),
)
def test_a_damaged_file_is_refused_or_gives_finite_numbers(samples, kind, place, removed, added):
    path = samples[kind]
    whole = path.read_bytes()
    at = int(place * len(whole))
    path.write_bytes(whole[:at] + added + whole[at + removed :])
    try:
        skeleton = read_skeleton(path, KINECT20 if path.suffix == ".npy" else None)
    except BadFile as error:
        assert error.path == path
    else:
        assert all(np.isfinite(part).all() for part in (skeleton.world, skeleton.image) if part is not None)
        assert 0 <= skeleton.confidence.min() <= skeleton.confidence.max() <= 1
    finally:
        path.write_bytes(whole)


@pytest.mark.parametrize("kind", range(7))
def test_half_a_file_is_refused(samples, kind, tmp_path):
    whole = samples[kind].read_bytes()
    path = tmp_path / samples[kind].name
    path.write_bytes(whole[: len(whole) * 2 // 5])
    with pytest.raises(BadFile):
        read_skeleton(path, KINECT20 if path.suffix == ".npy" else None)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.skeleton", "9999999999\n0\n", "9,999,999,999 frames, and the limit is 200,000"),
        ("a.skeleton", "1\n5000000\n", "5,000,000 bodies"),
        ("a.skeleton", "3\n0\n", "ends before its last frame"),
        ("a.skeleton", "1\n0\n0\n", "take 2 lines, and it has 3"),
        ("a.skeleton", "", "empty"),
        ("a_skeleton.txt", "9999999999 20\n0\n", "limit"),
        ("a_skeleton.txt", "1 20\n7\n", "7 rows"),
        ("a.json", '{"title": "holiday"}', "skeletons"),
        ("a.json", "[" * 100_000, "recursion"),
        ("a.txt", "Some notes", "171 numbers"),
        ("a.csv", "1,2", "not a skeleton file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_the_cause(folder, name, text, cause):
    with pytest.raises(BadFile, match=cause):
        read_skeleton(write_text(folder / name, [text]))


def test_a_missing_file_is_named(folder):
    with pytest.raises(BadFile, match=r"gone\.npz: no such file"):
        read_skeleton(folder / "gone.npz")


@pytest.mark.parametrize("frames", [[], [{}] * 3, [{ID: np.full((25, 3), np.nan)}]])
def test_no_body_is_no_confidence(folder, frames):
    skeleton = read_ntu(folder, frames)
    assert skeleton.confidence.shape == (1, max(len(frames), 1), 25)
    assert not skeleton.confidence.any()


@given(st.randoms(use_true_random=False))
def test_two_people_keep_their_places_whatever_the_order_of_bodies(folder, random):
    active, still = figure(KINECT25, 0, "a", 10), figure(KINECT25, 0, "b", 1)[0] + (1, 0, 0)
    chair = still * (3, 0.3, 1) + np.random.default_rng(0).normal(0, 0.02, (10, 25, 3))
    frames = []
    for frame in range(10):
        bodies = [(ID + 1, active[frame]), (ID, still), (ID + 2, chair[frame])]
        frames.append(dict(random.sample(bodies, 3)))
    close(read_ntu(folder, frames).world, [active, [still] * 10])


@pytest.mark.parametrize(
    ("ghost", "lasts"),
    [(lambda body: body * (3, 0.3, 1), 12), (lambda body: body + 1, 2), (lambda body: body, 9)],
)
def test_ghosts_are_removed(folder, ghost, lasts):
    world = figure(KINECT25, 0, "a", 12)
    frames = [({ID: ghost(world[0])} if n < lasts else {}) | {ID + 1: body} for n, body in enumerate(world)]
    close(read_ntu(folder, frames).world, world[None])


def test_someone_lying_down_is_not_a_ghost(folder):
    world = figure(KINECT25, 0, "a", 12)[..., [1, 0, 2]]
    frames = [{ID: body} | ({ID + 1: body + 1} if n == 5 else {}) for n, body in enumerate(world)]
    close(read_ntu(folder, frames).world, world[None])


def test_a_person_found_again_under_a_new_id_is_one_person(folder):
    world = figure(KINECT25, 0, "a", 12)
    close(read_ntu(folder, [{ID + n // 5: body} for n, body in enumerate(world)]).world, world[None])


def test_bodies_without_ids_are_followed_by_position(folder):
    active, still = figure(KINECT20, 0, "a", 6), figure(KINECT20, 0, "b", 1)[0] + (1.5, 0, 0)
    frames = [[body, still] if n % 2 else [still, body] for n, body in enumerate(active)]
    close(read_skeleton(write_text(folder / "a_skeleton.txt", msr_lines(frames))).world, [active, [still] * 6])


def test_ntu_joints_with_no_colour_position_are_kept(folder):
    lines = ntu_lines([{ID: figure(KINECT25, 0, "a", 1)[0]}])
    lines[4] = "0 0.1 2.12 0 0 NaN NaN 0 0 0 0 1"
    skeleton = read_skeleton(write_text(folder / "a.skeleton", lines))
    close(skeleton.image[0, 0, 0], (960, 490), 0.01)
    assert skeleton.confidence[0, 0, :2].tolist() == [0.5, 1]


def test_nw_ucla_original_form_matches_its_json_form_and_its_pictures(tmp_path):
    clip = fake.write_nw_ucla_original(tmp_path) / "multiview_action" / "view_2" / "a08_s01_e00"
    wanted = read_skeleton(fake.write_nw_ucla(tmp_path) / "all_sqe" / "a08_s01_e00_v02.json").world
    wanted[:, 2:4] = 0
    skeleton = read_skeleton(clip / "fileList.txt", KINECT20)
    close(skeleton.world, wanted)
    assert skeleton.frames is None
    assert not skeleton.confidence[0, 2:4].any()
    assert skeleton.confidence[0, 0, 6:8].tolist() == [1, 0.5]  # tracked, and inferred
    (clip / "frame_1_tc_1_rgb.jpg").touch()
    assert read_skeleton(clip / "fileList.txt").frames.tolist() == list(range(1, wanted.shape[1] + 1))


@pytest.mark.parametrize("name", ["0003", "0002"])
def test_penn_action_tells_hidden_joints_from_parked_ones(samples, name):
    skeleton = read_skeleton(samples[6].with_stem(name))
    assert (skeleton.layout, skeleton.image_size, skeleton.world) == (PENN13, (64, 48), None)
    close(skeleton.confidence[0, 1, [0, 3, -1]], [1, 0, UNSURE])
    close(skeleton.image[0, 0], fake.fractions(figure(PENN13, 0, name))[0] * (64, 48), 1)


@pytest.mark.parametrize(
    ("video", "skeleton"),
    [
        ("take 1.5.MP4", "take 1.5.npz"),
        ("take 1.5/", "take 1.5.npy"),
        ("a01_s01_e01_rgb.avi", "a01_s01_e01_skeleton.txt"),
        ("nturgb+d_rgb/S1_rgb.avi", "nturgb+d_skeletons/S1.skeleton"),
        ("frames/0001/", "labels/0001.mat"),
        ("data1/0512/", "data1/0512.txt"),
        ("a01_s01_e00/", "a01_s01_e00/fileList.txt"),
    ],
)
def test_a_skeleton_is_found_beside_its_video(tmp_path, video, skeleton):
    write_text(tmp_path / (video + "1.png" if video.endswith("/") else video), [])
    assert skeleton_beside(tmp_path / video) is None
    write_text(tmp_path / skeleton, [])
    assert skeleton_beside(tmp_path / video) == tmp_path / skeleton


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("msr_daily", "a16_s01_e01_skeleton.txt"),
        ("cad60", "data1/0512174513.txt"),
        ("cad60", "data3/0511122214.txt"),
    ],
)
def test_real_bodies_are_upright_and_right_handed(real_data, name, file):
    """Of someone seated, left × up points where the knees do."""
    skeleton = read_skeleton(real_data(name) / file)
    joint = dict(zip(skeleton.layout, skeleton.world[0, -20:-5].mean(axis=0), strict=True))
    forward = np.cross(joint["left_shoulder"] - joint["right_shoulder"], (0, 1, 0))
    assert forward @ (joint["left_knee"] - joint["left_hip"]) > 0.03
    assert 0.4 < joint["head"][1] - joint["left_hip"][1] < 1


@pytest.mark.real_data
def test_cad60_subjects_hold_the_phone_in_the_right_hand_but_for_the_third(real_data):
    def right_is_higher(file):
        world = read_skeleton(real_data("cad60") / file).world[0].mean(axis=0)
        return world[OPENNI15.index("right_wrist"), 1] > world[OPENNI15.index("left_wrist"), 1]

    assert right_is_higher("data1/0512171649.txt")
    assert not right_is_higher("data3/0511121542.txt")


@pytest.mark.real_data
def test_the_kinect_camera_reproduces_real_image_rows(real_data):
    skeleton = read_skeleton(real_data("msr_daily") / "a01_s01_e01_skeleton.txt")
    assert skeleton.world.shape == (1, 129, 20, 3)
    close(project(skeleton.world), skeleton.image, 0.05)
