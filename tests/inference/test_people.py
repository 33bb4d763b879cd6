"""Whom the estimator follows: people who stoop or fall, and the one who acts."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from actrec import read_frames
from actrec.layouts import BLAZEPOSE33
from actrec.pose.blazepose import BlazePose
from actrec.readers.video import Video
from benchmarks.pose import SCENES, cut_out, follow, paste_bystander
from data_modules.demo.figures import ACTIONS
from data_modules.demo.scenes import WIDTH, Actor, film

HIPS = [BLAZEPOSE33.index("left_hip"), BLAZEPOSE33.index("right_hip")]
both_ways = pytest.mark.parametrize("way", ["clip", "stream"])


def hips(frames, way, people=1):
    """(people, frames, 2) pixels, NaN where there is no pose."""
    estimator = BlazePose(people=people)
    if way == "clip":
        skeleton = estimator.estimate(frames)
        return np.where(skeleton.confidence.any(-1)[..., None], skeleton.image[:, :, HIPS].mean(2), np.nan)
    tracker, found = estimator.tracker(), np.full((people, len(frames), 2), np.nan)
    for index, rgb in enumerate(frames):
        for row, skeleton in enumerate(tracker.step(rgb).values()):
            found[row, index] = skeleton.image[0, 0, HIPS].mean(0)
    return found


def figure(action, seed):
    """20 frames at 10 a second, and the hips' x."""
    random = np.random.default_rng(seed)
    frames, _, image = film(ACTIONS[action], Actor.random(random), random)
    return frames[::2], image[0, :, 0].mean()


def with_bystander(frames, sway=0.0):
    """Put a figure to the left that is found first: it is larger, and nearer the middle."""
    picture, x = figure("raise arms", 1)
    made = []
    for index, rgb in enumerate(frames):
        lean = sway * np.sin(index / 3)
        matrix = np.array([[1.2, lean, 170 - 1.2 * x - 190 * lean], [0, 1.2, -20]])
        bystander = cv2.warpAffine(picture[0], matrix, rgb.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        made.append(np.hstack([bystander, rgb]))
    return np.stack(made)


@both_ways
@pytest.mark.parametrize(("name", "place"), [("stooped", (195, 132)), ("upright_control", (197, 125))])
def test_a_stooped_person_is_found(name, place, way):
    found = hips(read_frames(Path(__file__).parents[1] / f"stooped_person/{name}.mp4"), way)[0]
    assert (np.linalg.norm(found - place, axis=1) < 20).sum() >= 19


@both_ways
@pytest.mark.parametrize(("action", "seed", "sway"), [("wave", 3, 0), ("squat", 0, 0), ("star jump", 4, 0.03)])
def test_the_person_who_acts_is_followed(action, seed, sway, way):
    frames, x = figure(action, seed)
    found = hips(with_bystander(frames, sway), way)[0, 1 if way == "clip" else 6 :, 0]
    assert found == pytest.approx(np.full(len(found), WIDTH + x), abs=20)


@both_ways
def test_of_several_people_the_one_who_acts_comes_first(way):
    frames, x = figure("star jump", 4)
    assert hips(with_bystander(frames[:10]), way, people=2)[:, -1, 0] == pytest.approx([WIDTH + x, 170], abs=15)


def test_a_camera_that_pans_does_not_make_a_bystander_act():
    frames, x = figure("star jump", 4)
    grain = cv2.resize(np.random.default_rng(0).normal(0, 12, (24, 64)), (2 * WIDTH, 192))[..., None]
    textured = (with_bystander(frames) + grain).clip(0, 255).astype(np.uint8)
    panned = [rgb[:, 4 * index : 4 * index + 432] for index, rgb in enumerate(textured)]
    assert hips(panned, "clip")[0, :, 0] == pytest.approx(WIDTH + x - 4 * np.arange(20), abs=15)


@both_ways
def test_a_bystander_does_not_stand_in_while_the_actor_is_hidden(way):
    frames, x = figure("star jump", 4)
    frames = with_bystander(frames)
    frames[10:13, :, WIDTH + int(x) - 60 : WIDTH + int(x) + 60] = 128
    found = hips(frames, way)[0, :, 0]
    assert np.isnan(found[10:13]).all() and found[14:] == pytest.approx([WIDTH + x] * 6, abs=15)


@both_ways
def test_a_lone_person_who_keeps_still_is_followed_whatever_else_moves(way):
    frames = with_bystander(np.full((12, 192, WIDTH, 3), 180, np.uint8))
    for index, rgb in enumerate(frames):
        cv2.circle(rgb, (300 + 15 * index, 90), 14, (200, 30, 30), -1)
    assert hips(frames, way)[0, :, 0] == pytest.approx([170] * 12, abs=10)


@pytest.mark.parametrize("level", [None, 0], ids=["room", "darkness"])
def test_no_pose_stays_behind_a_person_who_has_gone(level):
    frames, x = figure("star jump", 4)
    empty = frames[0].copy()
    empty[:, int(x) - 50 : int(x) + 50] = empty[:, [int(x) + 50]]
    found = hips([*frames[:8], *[empty if level is None else 0 * empty] * 6], "stream")[0, :, 0]
    assert np.isfinite(found).tolist() == [True] * 8 + [False] * 6


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["s3_fall15", "s3_fall19"])
def test_a_real_person_is_followed_to_the_floor(real_data, name):
    video = Video(real_data("falls") / f"{name}.mp4")
    found = hips(video.read(video.at(np.arange(0, video.duration, 0.1))), "stream")[0]
    assert (found[-18:, 1] > 200).all()  # of 360


@pytest.mark.real_data
def test_a_real_runner_is_followed_past_a_bystander(real_data):
    frames = read_frames(real_data("weizmann") / "run/lyova_run.avi")
    actor = follow(frames, "clip")
    made, _ = paste_bystander(frames, actor, cut_out(real_data("weizmann"), "ira"), SCENES["in the way"], 8)
    assert (np.abs(hips(made, "clip")[0, :, 0] - actor[:, HIPS, 0].mean(1)) < 15).mean() > 0.85
