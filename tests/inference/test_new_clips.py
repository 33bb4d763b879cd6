"""Clips that are unlike a run's training clips: unknown actions, frozen pictures, long clips and several people."""

import shutil
from dataclasses import asdict

import av
import numpy as np
import pytest

from actrec import Recognizer, Timeline, read_frames
from actrec.errors import BadFile
from actrec.export.runtime import Exported
from benchmarks.footage import write_video
from data_modules.demo.scenes import WIDTH
from tests.inference.test_people import figure, with_bystander
from tests.pose.test_blazepose import scene
from tests.running import BY_ACTOR, actrec, experiment, only, tiny_args
from tests.training.test_hard_data import moving, save

KNOWN = ("wave", "squat", "march")
JOINTS = ["--data.layout=penn13", *only("graph", "ridge")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Of skeleton clips that last a second."""
    random, root = np.random.default_rng(0), tmp_path_factory.mktemp("known")
    for part, count in {"train": 10, "test": 1}.items():
        for action in KNOWN:
            save(root / "data" / part, action, [moving(action, random) for _ in range(count)])
    experiment("folder", root / "data", root / "run", *JOINTS)
    return root / "run"


def saved(path, *clips):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.concatenate(clips))
    return path


def off_centre(action, random):
    """20 s, of which the fourth shows the action."""
    clip = moving(action, random)
    return clip[(np.arange(600) - 90).clip(0, len(clip) - 1)]


def test_an_unknown_action_and_a_frozen_pose_are_unfamiliar(run, tmp_path, json_lines, capsys):
    random = np.random.default_rng(1)
    clips = {name: moving(name, random) for name in (*KNOWN, "star jump")}
    clips["frozen"] = clips["wave"][[0] * 30]
    found = json_lines("predict", run, *(saved(tmp_path / f"{name}.npy", clip) for name, clip in clips.items()))
    assert [(each["unfamiliar"], each["distance"] > 1) for each in found] == [(False, False)] * 3 + [(True, True)] * 2
    assert actrec("predict", run, tmp_path / "frozen.npy") == 0
    assert "unfamiliar" in capsys.readouterr().out


def test_a_timeline_leaves_unfamiliar_time_unlabelled(run, tmp_path, json_lines):
    random = np.random.default_rng(1)
    wave, jump, squat = (moving(name, random) for name in ("wave", "star jump", "squat"))
    path = saved(tmp_path / "long.npy", wave, wave[[-1] * 90], jump, jump, squat)
    found = json_lines("timeline", run, path)
    assert [each["label"] for each in found] == ["wave", "squat"]
    np.testing.assert_allclose([[each["start"], each["end"]] for each in found], [[0, 1], [6, 7]], atol=0.4)
    assert sum(each["end"] - each["start"] for each in json_lines("timeline", run, path, "--label-unfamiliar")) > 4


@pytest.fixture(scope="module")
def whole_frames(figures, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole_frames") / "run"
    backbone = ["--model.backbone=mobilenetv3_large_100.ra_in1k", "--model.pretrained=true", "--model.size=128"]
    backbone += ["--model.frames=8"]
    experiment(
        "folder",
        figures,
        out,
        *BY_ACTOR,
        *only("attention", "probe"),
        *backbone,
        "--model.person_size=null",
        "--data.val_rounds=0",
    )
    return out


def test_a_frozen_picture_is_unfamiliar_to_a_model_of_whole_frames(whole_frames, figures, tmp_path):
    recognizer, clip = Recognizer.load(whole_frames, 0), figures / "squat/actor01_take0.mp4"
    assert recognizer.predict(clip).unfamiliar is False
    assert recognizer.predict(write_video(tmp_path / "frozen.mp4", read_frames(clip)[[20] * 40], 20)).unfamiliar


def test_an_action_off_centre_in_a_long_clip_is_found(run, tmp_path, json_lines):
    random = np.random.default_rng(2)
    paths = [saved(tmp_path / "data" / action / "a.npy", off_centre(action, random)) for action in KNOWN]
    found = json_lines("predict", run, *paths)
    assert [(each["label"], each["unfamiliar"]) for each in found] == [(action, False) for action in KNOWN]
    assert min(each["scores"][each["label"]] for each in found) > 0.8
    assert json_lines("evaluate", run, "--data.root", tmp_path / "data")[0]["scores"]["fusion"] == 1


@pytest.mark.parametrize("options", [[], ["--per-person"]])
def test_so_it_is_in_a_long_video_whose_joints_are_estimated(figures, tmp_path_factory, tmp_path, json_lines, options):
    run = tmp_path_factory.getbasetemp() / "estimated"
    if not run.exists():
        data = shutil.copytree(figures, tmp_path / "data", ignore=shutil.ignore_patterns("*.npz", "lift*", "raise*"))
        experiment("folder", data, run, *BY_ACTOR, *only("ridge"), "--data.pose_frames=8", "--data.val_rounds=0")
    squat, wave = (read_frames(figures / action / "actor01_take0.mp4") for action in ("squat", "wave"))
    video = write_video(tmp_path / "long.mp4", np.concatenate([squat, wave[[0] * 120]]), 20)
    found = json_lines("predict", run, video, *options)
    assert found[0]["label"] == "squat"


@pytest.mark.slow
def test_an_export_tells_the_same(run, tmp_path):
    assert actrec("export", run, tmp_path / "export") == 0
    random, models = np.random.default_rng(3), (Recognizer.load(run), Exported(tmp_path / "export"))
    for clip in (moving("star jump", random), off_centre("squat", random)):
        ours, exported = (asdict(model.predict(saved(tmp_path / "a.npy", clip))) for model in models)
        assert exported["scores"] == pytest.approx(ours["scores"], abs=1e-3)
        assert exported["distance"] == pytest.approx(ours["distance"])
    with pytest.raises(BadFile, match="other axes"):
        models[1].predict(saved(tmp_path / "a.npy", moving("wave", random)[..., [0, 2, 1]]))


def test_a_whole_frame_branch_sees_each_person_alone(whole_frames, tmp_path, json_lines):
    """The two figures are alike, and only what stands beside them differs."""
    frame = scene((100, 100), (380, 100), size=(480, 200))
    frame[:, 440:] = 255, 0, 0
    video = write_video(tmp_path / "pair.mp4", [frame] * 20, 10)
    one, other = json_lines("predict", whole_frames, video, "--per-person", "--fold=0")
    assert one["scores"] != pytest.approx(other["scores"], abs=0.02)
    options = ["--per-person", "--fold=0", "--threshold=0", "--label-unfamiliar"]
    one, other = ((each["label"], each["score"]) for each in json_lines("timeline", whole_frames, video, *options))
    assert one != pytest.approx(other, abs=0.02)


def test_familiarity_is_told_by_a_branch_that_answers(figures, tmp_path):
    """The trajectories abstain where nothing moves, and the run does not predict with `pose`."""
    options = [*only("attention", "pose", "graph"), "--data.val_rounds=0", "--model.person_size=null"]
    args = [
        each
        for each in tiny_args("folder", figures, tmp_path / "run", *BY_ACTOR, *options)
        if "traject" not in str(each)
    ]
    assert actrec(*args, "--fusion.model.branches=[attention,trajectories,graph]") == 0
    assert set(Recognizer.load(tmp_path / "run", 0).neighbours[0]) == {"attention", "trajectories", "graph"}


def test_clips_with_no_label_are_familiar_to_a_run_that_learnt_them(tmp_path):
    random, rows = np.random.default_rng(0), ["path,label"]
    for action, labels in {"wave": "arms", "star jump": "arms;legs", "squat": "legs", "march": ""}.items():
        rows += [f"{saved(tmp_path / f'{action}{n}.npy', moving(action, random)).name},{labels}" for n in range(8)]
    (tmp_path / "clips.csv").write_text("\n".join(rows))
    experiment("folder", tmp_path / "clips.csv", tmp_path / "run", *JOINTS, "--data.val_rounds=0")
    answer = Recognizer.load(tmp_path / "run").predict(saved(tmp_path / "new.npy", moving("march", random)))
    assert (answer.labels, answer.unfamiliar) == ([], False)


def test_a_long_video_may_pause(whole_frames, figures, tmp_path):
    """As a camera that records only motion does."""
    frames = read_frames(figures / "squat/actor01_take0.mp4")
    with av.open(path := tmp_path / "paused.mp4", "w") as container:
        stream = container.add_stream("libx264", 20, {"crf": "18", "bf": "0"})
        stream.height, stream.width = frames.shape[1:3]
        for index in [*range(40), *range(200, 240)]:
            picture = av.VideoFrame.from_ndarray(frames[index % 40], "rgb24")
            picture.pts = index
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    assert Recognizer.load(whole_frames, 0).predict(path).label == "squat"


def test_in_a_timeline_of_two_people_the_one_who_acts_comes_first(figures, tmp_path):
    options = [*only("graph"), "--data.joints=estimated", "--data.people=2", "--data.pose_frames=20"]
    data = shutil.copytree(figures, tmp_path / "data", ignore=shutil.ignore_patterns("*take1*", "lift*", "raise*"))
    experiment("folder", data, tmp_path / "run", *BY_ACTOR, *options, "--data.val_rounds=0")
    frames, x = figure("star jump", 4)
    timeline = Timeline(Recognizer.load(tmp_path / "run", 0), fps=10)
    for rgb in with_bystander(frames):
        timeline.push(rgb)
    actor, bystander = (np.median(each.image[..., 0]) for each in timeline.ticks[None].people)
    assert (actor, bystander) == pytest.approx((WIDTH + x, 170), abs=20)
