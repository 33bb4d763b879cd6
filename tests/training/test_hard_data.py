"""Data that is unlike the public protocols, under the default settings: sides, rare classes, other rates and axes."""

import csv
import json

import numpy as np
import pytest

from actrec import Recognizer
from actrec.errors import BadFile
from actrec.layouts import PENN13
from benchmarks.footage import write_video
from data_modules.demo.figures import ACTIONS, joints
from tests.running import actrec, experiment, only

GRAPH = ["--data.layout=penn13", *only("graph", "ridge")]
TWINS = [PENN13.index(name.replace("left", "#").replace("right", "left").replace("#", "right")) for name in PENN13]


def moving(action, random, frames=30, noise=0.01):
    """(frames, 13, 3) metres, by a figure of a random build."""
    progress, build = np.linspace(0, 1, frames), random.uniform(0.9, 1.1, 4)
    beats = np.sin(2 * np.pi * (random.uniform(1.5, 2) * progress + random.random()))
    world = np.array([joints(ACTIONS[action].posture(*moment), build) for moment in zip(progress, beats, strict=True)])
    return world + random.normal(0, noise, world.shape)


def save(root, label, clips):
    (root / label).mkdir(parents=True)
    for number, clip in enumerate(clips):
        np.save(root / label / f"{number}.npy", clip)


def mirrored(world):
    return world[:, TWINS] * (-1, 1, 1)


def test_sides_are_kept_for_the_classes_that_need_them_and_no_others(tmp_path):
    random, data = np.random.default_rng(0), tmp_path / "data"

    def reach(side):
        """A small move of one wrist, beside a large one that both classes share."""
        world = moving("squat", random, noise=0.04)
        world[:, PENN13.index(f"{side}_wrist"), 1] += np.linspace(0, 0.2, len(world))
        return world

    for part, count in {"train": 10, "test": 10}.items():
        for side in ("left", "right"):
            save(data / part, side, [reach(side) for _ in range(count)])
        waves = [moving("wave", random, noise=0.04) for _ in range(count)]
        save(data / part, "wave", waves if part == "train" else map(mirrored, waves))  # left-handers are tested
    results = experiment("folder", data, tmp_path / "run", "--data.layout=penn13", *only("ridge"))
    assert results["scores"]["fusion"] >= 0.9


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    """A run whose rare class differs a little from a class that is 15 times as common."""
    random, root = np.random.default_rng(0), tmp_path_factory.mktemp("lopsided")
    for part, counts in {"train": (8, 120), "test": (10, 30)}.items():
        for label, count in zip(("rare", "usual"), counts, strict=True):
            clips = [moving("march", random, 12, noise=0.03) for _ in range(count)]
            for clip in clips:
                clip[:, PENN13.index("head"), 2] += random.normal(0.14 * (label == "rare"), 0.04)
            save(root / "data" / part, label, clips)
    return root / "run", experiment("folder", root / "data", root / "run", *GRAPH)


def test_a_rare_class_is_found(lopsided):
    classes = lopsided[1]["classes"]
    assert (classes["rare"]["count"], classes["usual"]["count"]) == (10, 30)
    assert classes["rare"]["recall"] >= 0.6
    assert classes["usual"]["recall"] >= 0.85


def test_each_class_is_scored_in_the_results_the_report_and_evaluate(lopsided, capsys):
    run, results = lopsided
    recognizer, clips = Recognizer.load(run), sorted(run.parent.glob("data/test/*/*.npy"))
    said, true = (
        np.array(each) == "rare"
        for each in ([recognizer.predict(c).label for c in clips], [c.parent.name for c in clips])
    )
    precision, recall = true[said].mean(), said[true].mean()
    assert results["classes"]["rare"] == pytest.approx(
        {"precision": precision, "recall": recall, "count": 10}, abs=1e-5
    )
    assert results["balanced_accuracy"]["fusion"] == pytest.approx((recall + (~said)[~true].mean()) / 2, abs=1e-5)

    assert actrec("report", run, "--examples=0") == 0
    with (run / "report-tables/precision.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1] == ["rare", "10", f"{100 * precision:.1f}", f"{100 * recall:.1f}"]
    assert "balanced accuracy" in (run / "report.html").read_text()
    capsys.readouterr()
    assert actrec("evaluate", run) == 0
    assert ["rare", "10", f"{100 * precision:.1f}", f"{100 * recall:.1f}"] in map(
        str.split, capsys.readouterr().out.splitlines()
    )


def test_a_class_of_one_clip_does_not_win_the_others(tmp_path):
    random, data = np.random.default_rng(0), tmp_path / "data"
    for action in ("wave", "squat"):
        for part, count in {"train": 60, "test": 10}.items():
            save(data / part, action, [moving(action, random, 12) for _ in range(count)])
    save(data / "train", "march", [moving("march", random, 12)])
    assert experiment("folder", data, tmp_path / "run", *GRAPH)["scores"]["fusion"] == 1


@pytest.fixture(scope="module", params=[3, 2], ids=["3D", "2D"])
def upright(request, tmp_path_factory):
    """A run on upright figures, and a new clip as its files are saved."""
    random, root = np.random.default_rng(0), tmp_path_factory.mktemp("upright")

    def clip(action):
        world = moving(action, random)
        return world if request.param == 3 else 300 + 100 * world[..., :2] * (1, -1)

    for part, count in {"train": 6, "test": 1}.items():
        for action in ("wave", "squat"):
            save(root / "data" / part, action, [clip(action) for _ in range(count)])
    experiment("folder", root / "data", root / "run", *GRAPH)
    return root / "run", clip("wave")


def test_other_axes_are_refused_and_the_remedy_mends_them(upright, tmp_path, capsys):
    run, clip = upright
    recognizer, path = Recognizer.load(run), tmp_path / "data/wave/a.npy"
    path.parent.mkdir(parents=True)
    if clip.shape[-1] == 3:  # z up, and then y down: both are turns
        forms = {"(x, z, -y)": clip[..., [0, 2, 1]] * (1, -1, 1), "(x, -y, -z)": clip * (1, -1, -1)}
    else:
        forms = {"(y, x)": clip[..., ::-1], "(x, -y)": clip * (1, -1)}
    for remedy, saved in forms.items():
        np.save(path, saved)
        with pytest.raises(BadFile, match="other axes") as refusal:
            recognizer.predict(path)
        assert f"Save it as {remedy}" in str(refusal.value)
        for command in (["timeline", run, path], ["evaluate", run, "--data.root", tmp_path / "data"]):
            assert actrec(*command) == 1
            assert f"Save it as {remedy}" in capsys.readouterr().err
        columns = {
            f"{sign}{name}": saved[..., axis] * int(f"{sign}1")
            for axis, name in enumerate("xyz"[: clip.shape[-1]])
            for sign in ("", "-")
        }
        np.testing.assert_array_equal(np.stack([columns[name] for name in remedy[1:-1].split(", ")], -1), clip)


def test_another_side_of_the_person_is_not_refused(upright, tmp_path):
    run, clip = upright
    np.save(tmp_path / "a.npy", clip[..., ::-1] * (1, 1, -1) if clip.shape[-1] == 3 else clip * (-1, 1) + (600, 0))
    assert Recognizer.load(run).predict(tmp_path / "a.npy").label == "wave"


def test_speed_is_the_same_at_any_frame_rate(tmp_path, json_lines):
    """The classes differ only in their pace, and the joints lie beside videos."""

    def film(path, hertz, fps, seed):
        build, seconds = np.random.default_rng(seed).uniform(0.9, 1.1, 4), np.arange(2 * fps) / fps
        world = [
            joints(ACTIONS["star jump"].posture(0, np.sin(2 * np.pi * hertz * at + seed)), build) for at in seconds
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_suffix(".npz"), joints=PENN13, world=world, fps=fps)
        return write_video(path, np.full((len(world), 32, 32, 3), seed, np.uint8), fps)

    for seed in range(12):
        film(
            tmp_path / f"data/{'train' if seed < 10 else 'test'}/{'slow' if seed % 2 else 'fast'}/{seed}.mp4",
            2 - seed % 2,
            30,
            seed,
        )
    experiment("folder", tmp_path / "data", tmp_path / "run", *only("graph", "ridge"))
    found = json_lines(
        "predict", tmp_path / "run", *(film(tmp_path / f"{fps}.mp4", 1, fps, 21) for fps in (15, 30, 120))
    )
    assert [each["scores"]["slow"] for each in found] == pytest.approx([found[1]["scores"]["slow"]] * 3, abs=0.02)
    assert not any(each["unfamiliar"] for each in found)
    alone = json_lines("predict", tmp_path / "run", *(tmp_path / f"{fps}.npz" for fps in (15, 30, 120)))
    assert [each["distance"] for each in alone] == pytest.approx([each["distance"] for each in found], abs=0.01)
    assert json_lines("timeline", tmp_path / "run", tmp_path / "120.npz")[-1]["end"] == 2


def test_a_perfect_score_has_the_binomial_interval(upright):
    run = upright[0]
    assert json.loads((run / "results.json").read_text())["scores"]["fusion"] == 1
    assert actrec("report", run, "--examples=0") == 0
    with (run / "report-tables/scores.csv").open(encoding="utf-8-sig") as file:
        fusion = list(csv.DictReader(file))[-1]
    assert (float(fusion["95% low"]), float(fusion["95% high"])) == (round(100 * 0.025 ** (1 / 2), 1), 100)


def test_the_check_of_axes_knows_every_part_of_a_file_and_can_be_skipped(tmp_path, json_lines):
    random, rows = np.random.default_rng(0), ["path,label,start,end"]
    for name in "abc":
        upright, lying = (
            [moving(action, random) for action in ("wave", "squat") * 8],
            moving("march", random)[..., [1, 0, 2]],
        )
        np.save(tmp_path / f"{name}.npy", np.concatenate([lying, *upright]))
        rows += [f"{name}.npy,{label},{at},{at + 1}" for at, label in enumerate(["lie", *("wave", "squat") * 8])]
    (tmp_path / "clips.csv").write_text("\n".join(rows))
    experiment("folder", tmp_path / "clips.csv", tmp_path / "run", *GRAPH, "--data.val_rounds=0")
    np.save(tmp_path / "new.npy", lying)
    assert json_lines("predict", tmp_path / "run", tmp_path / "new.npy")[0]["label"] == "lie"
    np.save(tmp_path / "new.npy", upright[0] * (1, -1, -1))
    assert actrec("predict", tmp_path / "run", tmp_path / "new.npy") == 1
    assert json_lines("predict", tmp_path / "run", tmp_path / "new.npy", "--no-axes-check")[0]["label"]
