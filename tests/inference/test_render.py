import shutil

import av
import numpy as np
import pytest

from actrec import Recognizer, read_frames
from actrec.drawing import draw_attention, draw_label, draw_skeleton
from actrec.features.regions import Person
from actrec.inference.explain import attention_maps, frame_strip
from actrec.inference.render import Movie
from actrec.layouts import COCO17
from actrec.readers.video import Video
from actrec.records import Recording
from tests.inference.test_timeline import write_joined, write_pair
from tests.running import actrec

LEFT, REGION = (0, 200, 255), (255, 0, 220)


def where(rgb, colour, tolerance=70):
    """The (x, y) of the pixels of about this colour."""
    return np.argwhere(np.abs(rgb.astype(int) - colour).max(-1) < tolerance)[:, ::-1]


def distance_to_left_limbs(rgb, point):
    return np.linalg.norm(where(rgb, LEFT) - point, axis=1).min()


def left_wrists(clip):
    """In the pixels of a frame enlarged from 256 to 480."""
    file = np.load(clip.with_suffix(".npz"))
    return file["image"][:, list(file["joints"]).index("left_wrist")] * 480 / 256


def test_attention_tints_the_cell_that_holds_the_weight():
    rgb = np.zeros((100, 200, 3), np.uint8)
    draw_attention(rgb, [((100, 0, 200, 100), np.array([[0, 0], [1.0, 0]]))])
    assert np.unravel_index(rgb[..., 0].argmax(), (100, 200)) == pytest.approx((75, 125), abs=1)
    assert not rgb[:, :70].any()


def test_unseen_joints_are_not_drawn_and_wild_ones_do_no_harm():
    rgb, points = np.zeros((50, 50, 3), np.uint8), np.random.default_rng(0).uniform(0, 50, (17, 2))
    draw_skeleton(rgb, Person(COCO17, np.zeros(17, bool), points, points))
    assert not rgb.any()
    points[9] = 1e30
    draw_skeleton(rgb, Person(COCO17, np.ones(17, bool), points, points))
    assert rgb.any()


@pytest.mark.parametrize("names", [("café", "cafè"), ("бег", "шаг"), ("跑步", "走路"), ("दौड़", "चलना")])
def test_labels_in_any_script_can_be_told_apart(names):
    one, other = np.zeros((2, 60, 300, 3), np.uint8)
    draw_label(one, names[0])
    draw_label(other, names[1])
    assert (one != other).any()


def test_a_label_is_kept_inside_the_frame():
    rgb = np.zeros((40, 60, 3), np.uint8)
    draw_label(rgb, "a name far too long for this frame", above=(500, -90, 600, -10))
    assert rgb[0, 1:].any(-1).all()


def test_a_movie_is_one_that_browsers_play(tmp_path):
    path, times = tmp_path / "http:new" / "a.mp4", [0, 0.04, 0.5, 0.54]
    path.parent.mkdir()
    with Movie(path) as movie:
        for seconds in times:
            movie.write(np.full((33, 51, 3), (200, 40, 90), np.uint8), seconds, 25)
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 52, 34)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    np.testing.assert_allclose(Video(path).times, times, atol=1e-3)
    np.testing.assert_allclose(read_frames(path)[-1, 9, 9], (200, 40, 90), atol=4)


def test_each_frames_attention_sums_to_one(trained, figures):
    recognizer = Recognizer.load(trained)
    maps = attention_maps(recognizer, recognizer.features(recognizer.open(figures / "wave/actor01_take0.mp4")))
    assert [sum(grid.sum() for grid in each.values()) for each in maps] == pytest.approx([1] * 4, abs=1e-4)


def test_a_strip_honours_the_clips_start_and_end(trained, figures):
    clip, recognizer = figures / "raise_arms/actor01_take0.mp4", Recognizer.load(trained, 0)
    [rgb] = frame_strip(recognizer, Recording("a", video=clip, skeleton=clip.with_suffix(".npz"), start=1.6, end=2), 1)
    assert distance_to_left_limbs(rgb, left_wrists(clip)[36]) < 4 < distance_to_left_limbs(rgb, left_wrists(clip)[0])
    assert len(where(rgb, REGION))


def test_predict_renders_every_clip_and_replaces_none(trained, figures, tmp_path):
    clips = [figures / action / "actor01_take0.mp4" for action in ("wave", "squat")]
    for suffix in (".mp4", ".npz"):
        shutil.copy(clips[0].with_suffix(suffix), tmp_path)
    inputs = [tmp_path / clips[0].name, clips[1], clips[1].with_suffix(".npz")]
    assert actrec("predict", trained, *inputs, "--fold=0", "--render", tmp_path) == 0
    assert inputs[0].read_bytes() == clips[0].read_bytes()
    wave, squat, plain = (read_frames(tmp_path / f"actor01_take0-{number}.mp4") for number in (2, 3, 4))
    assert len(wave) == len(squat) == len(plain) == 40
    assert distance_to_left_limbs(squat[20], left_wrists(clips[1])[20]) < 5
    assert len(where(plain[20], LEFT))


def test_a_rendered_timeline_keeps_every_frame_and_changes_its_label(accurate, figures, tmp_path):
    video = write_joined(figures, tmp_path / "joined.mp4", ["wave", "squat"])
    assert actrec("timeline", accurate, video, "--fold=0", "--threshold=0", "--render", tmp_path / "out.mp4") == 0
    frames = read_frames(tmp_path / "out.mp4")
    np.testing.assert_allclose(Video(tmp_path / "out.mp4").times, np.arange(80) / 20, atol=1e-3)
    for index, label in ((5, "wave"), (70, "squat")):
        assert distance_to_left_limbs(frames[index], left_wrists(video)[index]) < 5
        expected = frames[index].copy()
        draw_label(expected, label)
        assert np.abs(expected[:24, :40].astype(int) - frames[index, :24, :40]).mean() < 12


def test_each_person_is_drawn(trained, figures, tmp_path):
    pair = write_pair(figures, tmp_path / "pair.mp4")
    assert actrec("predict", trained, pair, "--fold=0", "--per-person", "--render", tmp_path / "out") == 0
    assert set(where(read_frames(tmp_path / "out/pair.mp4", [20])[0], LEFT)[:, 0] > 256) == {False, True}
