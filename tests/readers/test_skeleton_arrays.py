import gc
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actrec.errors import BadFile
from actrec.layouts import BLAZEPOSE33, COCO17, KINECT20, KINECT25, LAYOUTS
from actrec.readers.skeleton import read_skeleton
from actrec.readers.skeleton.bodies import project
from tests.fake_datasets import figure
from tests.readers.skeletons import close, motions, read_array


@given(motions(20), st.sampled_from([np.float32, ">f8"]), st.sampled_from("CF"))
def test_npy_gives_back_what_was_written(folder, world, dtype, order):
    skeleton = read_array(folder, world.astype(dtype, order=order), KINECT20)
    close(skeleton.world, world[None])
    assert skeleton.image is None
    assert skeleton.confidence.all()


@pytest.mark.parametrize(("layout", "scale"), [(COCO17, 500), (COCO17, 1), (BLAZEPOSE33, 500)])
def test_a_score_is_not_taken_for_depth(folder, layout, scale):
    values = np.random.default_rng(0).uniform(0, 1, (5, len(layout), 3)) * (scale, scale, 1)
    skeleton = read_array(folder, values, layout)
    assert skeleton.world is None
    close(skeleton.image[0], values[..., :2])
    close(skeleton.confidence[0], values[..., 2])
    assert skeleton.image_size == ((1, 1) if scale == 1 else None)


@pytest.mark.parametrize(("layout", "low", "high"), [(COCO17, -1, 1), (COCO17, 2000, 3000), (KINECT20, 0, 1)])
def test_depth_is_not_taken_for_a_score(folder, layout, low, high):
    values = np.random.default_rng(0).uniform(low, high, (5, len(layout), 3))
    close(read_array(folder, values, layout).world[0], values, 1e-3)


def test_nan_and_zeros_are_missing_but_a_centred_root_is_not(folder):
    world = figure(KINECT20, 0, "a", 4)
    world -= world[:, :1]
    world[1, 5, 0], world[2, 6], world[3] = np.nan, 0, 0
    wanted = np.ones((4, 20))
    wanted[1, 5] = wanted[2, 6] = wanted[3] = 0
    skeleton = read_array(folder, world, KINECT20)
    close(skeleton.confidence[0], wanted)
    close(skeleton.world[0], np.nan_to_num(world) * wanted[..., None])


def test_the_first_two_people_who_are_seen_are_kept(folder):
    values = np.arange(4)[:, None, None, None] * np.full((4, 3, 17, 2), 50)
    assert read_array(folder, values, COCO17).image[:, 0, 0, 0].tolist() == [50, 100]


@pytest.mark.parametrize(
    ("values", "layout", "cause"),
    [
        (np.ones((5, 17, 2)), KINECT20, "17 joints and the layout has 20.*coco17"),
        (np.ones((5, 25, 3)), None, "25 joints and no layout.*kinect25"),
        (np.ones((5, 60)), KINECT20, r"shape \(5, 60\)"),
        (np.ones((5, 3, 20)), KINECT20, "last axis"),
        (np.ones((50, 2, 20, 3)), KINECT20, "50 people on its first axis"),
        (np.array([{"a": 1}]), KINECT20, "not a whole NumPy array of numbers"),
        (np.full((5, 20, 3), "1"), KINECT20, "not numbers"),
    ],
)
def test_a_wrong_array_is_refused(folder, values, layout, cause):
    with pytest.raises(BadFile, match=cause):
        read_array(folder, values, layout)


def test_a_header_cannot_claim_memory(folder):
    with (folder / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**13, 20, 3)})
    with zipfile.ZipFile(folder / "huge.npz", "w") as archive:
        archive.write(folder / "huge.npy", "world.npy")
    for name in ("huge.npy", "huge.npz"):
        with pytest.raises(BadFile, match="not a whole"):
            read_skeleton(folder / name, KINECT20)


def test_npz_names_its_joints_and_a_layout_picks_from_them(folder):
    world, confidence = figure(KINECT25, 0, "a", 3), np.linspace(0.1, 1, 75).reshape(3, 25)
    names = [name.replace("_", " ").title() for name in KINECT25]
    np.savez(folder / "a.npz", joints=names, world=world[None], image=project(world), confidence=confidence)
    assert read_skeleton(folder / "a.npz").layout == KINECT25
    picked = read_skeleton(folder / "a.npz", ("thorax", "pelvis"))
    close(picked.world[0], world[:, [20, 0]])
    close(picked.image[0], project(world)[:, [20, 0]])
    close(picked.confidence[0], confidence[:, [20, 0]])
    with pytest.raises(BadFile, match="25 joints and the layout has 17"):
        read_skeleton(folder / "a.npz", COCO17)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"world": np.ones((3, 20, 3))}, "does not hold `joints`"),
        ({"joints": KINECT20, "world": np.ones((3, 17, 3))}, r"\(3, 17, 3\), and 20 joints"),
        (
            {"joints": KINECT20, "world": np.ones((3, 20, 3)), "image": np.ones((4, 20, 2))},
            "`image` has shape",
        ),
        ({"joints": np.array(KINECT20, dtype=object), "world": np.ones((3, 20, 3))}, "plain NumPy arrays"),
        ({"joints": ["a", "a"], "world": np.ones((3, 2, 3))}, "repeated"),
    ],
)
def test_a_wrong_archive_is_refused(folder, content, cause):
    np.savez(folder / "a.npz", **content)
    with pytest.raises(BadFile, match=cause):
        read_skeleton(folder / "a.npz")


def test_arrays_are_read_in_many_threads_while_garbage_is_collected(tmp_path):
    class Litter:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            time.sleep(0)  # lets another thread run, in the middle of whatever set off the collection

    def read(depth):
        if depth:
            return read(depth - 1)
        Litter()
        return read_skeleton(tmp_path / "clip.npy", LAYOUTS["coco17"]).image.shape

    np.save(tmp_path / "clip.npy", np.full((4, 17, 2), 50.0))
    before = gc.get_threshold()
    gc.set_threshold(20)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(read, [0, 3, 7] * 300)) == {(1, 4, 17, 2)}
    finally:
        gc.set_threshold(*before)
