import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from pytorch_lightning import Trainer

from actrec import Estimator, Graph, Recognizer
from actrec.errors import ActrecError
from actrec.experiment.config import load_experiment
from actrec.export.runtime import Exported
from actrec.pose.choice import choose_estimator
from actrec.records import Skeleton
from data_modules import Folder
from tests.branches.test_end_to_end import QUIET
from tests.running import BY_ACTOR, actrec, experiment, only

NAME = f"{__name__}.Outline"


@dataclass(frozen=True, kw_only=True)
class Outline(Estimator):
    """Takes the darkest pixels for a person, and their extremes for joints."""

    darkest: float = 0.1

    layout = ("head", "left_wrist", "right_wrist", "left_ankle")

    def locate(self, rgb, square):
        grey = square.cut(rgb, 32, border=1).mean(-1)
        dark = np.argwhere(grey <= np.quantile(grey, self.darkest))[:, ::-1]
        (left, top), (right, bottom) = dark.argmin(0), dark.argmax(0)
        points = square.to_image((dark[[top, right, left, bottom]] + 0.5) / 32)
        return Skeleton(self.layout, np.full((1, 1, 4), float(grey.std() > 2)), image=points[None, None])


def named(tmp_path, in_file, *overrides):
    (file := tmp_path / "mine.yaml").write_text(f"extends: fast\ndata: {{estimator: {in_file}}}")
    return load_experiment(str(file), overrides).data.estimator


def test_a_class_is_named_with_its_settings_on_the_command_line_or_in_yaml(tmp_path):
    in_file = f"{{class_path: {NAME}, init_args: {{darkest: 0.2}}}}"
    assert named(tmp_path, "null", f"--data.estimator={NAME}", "--data.estimator.darkest=0.3") == Outline(darkest=0.3)
    assert named(tmp_path, in_file) == Outline(darkest=0.2)
    assert named(tmp_path, in_file, "--data.estimator.init_args.darkest=0.4") == Outline(darkest=0.4)


@pytest.mark.parametrize("name", ["BlazePose", NAME])
def test_a_folder_beats_a_class_of_the_same_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    assert named(tmp_path, name) == named(tmp_path, "null", "--data.estimator", name) == Path(name)


def test_mistakes_in_an_estimator_are_named(tmp_path):
    class WithInit(Outline):
        def __init__(self, level=1):
            super().__init__()

    class Unbatched(Outline):
        def locate(self, rgb, square):
            return Skeleton(self.layout, np.ones(4), image=np.ones((4, 2)))

    with pytest.raises(ActrecError, match="neither a folder nor an estimator"):
        choose_estimator(named(tmp_path, f"{NAME}s"))
    with pytest.raises(ActrecError, match="WithInit has its own __init__"):
        WithInit()
    with pytest.raises(ActrecError, match=r"Unbatched.locate must give confidence \(1, 1, 4\)"):
        Unbatched().estimate([np.zeros((32, 32, 3), np.uint8)])


def test_an_object_serves_a_trainer_and_travels_in_its_checkpoint(figures, tmp_path):
    data = Folder(root=figures, group_pattern=BY_ACTOR[1], estimator=Outline(darkest=0.05), pose_frames=4)
    (trainer := Trainer(max_steps=2, default_root_dir=tmp_path, **QUIET)).fit(Graph(), data)
    recognizer = Recognizer.load(trainer.checkpoint_callback.best_model_path)
    assert recognizer.estimator == Outline(darkest=0.05, frames=4)
    assert recognizer.predict(figures / "wave/actor01_take0.mp4").label


@pytest.mark.slow
def test_it_serves_an_experiment_prediction_the_timeline_and_an_export(figures, tmp_path, json_lines, monkeypatch):
    run, clip = tmp_path / "run", figures / "wave/actor01_take0.mp4"
    monkeypatch.setenv("ACTREC_MODELS", str(clip))  # no folder: BlazePose cannot load
    settings = [f"--data.estimator={NAME}", "--data.estimator.darkest=0.05", "--data.pose_frames=6", "--data.fold=0"]
    experiment("folder", figures, run, *BY_ACTOR, *only("attention", "pose", "appearance"), *settings)
    stored = json.loads((run / "run.json").read_text())["joints"]["init_args"]["estimator"]
    assert stored == {"class_path": NAME, "init_args": {"frames": 6, "people": 1, "darkest": 0.05}}
    whole = json_lines("predict", run, clip, "--render", tmp_path / "drawn")[0]
    assert whole["label"] and json_lines("predict", run, clip, "--per-person")[0]["label"]
    assert json_lines("timeline", run, clip, "--threshold=0", "--label-unfamiliar")
    assert "person" in json_lines("timeline", run, clip, "--threshold=0", "--label-unfamiliar", "--per-person")[0]
    assert actrec("export", run, tmp_path / "export") == 0
    assert Exported(tmp_path / "export").predict(clip).scores == pytest.approx(whole["scores"], abs=1e-3)
