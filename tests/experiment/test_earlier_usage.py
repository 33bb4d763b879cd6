"""Experiment files, overrides and runs from when a branch held its own linear model."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from actrec.experiment.config import load_experiment
from actrec.layers.saving import load_net
from tests.running import TWO_GROUPS, actrec, only

STORED = Path(__file__).parents[1] / "stored_run/run"


def load(tmp_path, text, *overrides):
    (tmp_path / "mine.yaml").write_text(text)
    return load_experiment(str(tmp_path / "mine.yaml"), overrides)


def test_a_format_1_config_runs_again_from_its_runs_weights(figures, tmp_path):
    source = shutil.copytree(STORED, tmp_path / "source")
    data = shutil.copytree(figures, tmp_path / "data", ignore=shutil.ignore_patterns("lift_ball", "raise_arms"))
    options = ["--data.root", data, "--data.manifest=null", *TWO_GROUPS, "--trainer.max_epochs=1", "--no-report"]
    options += ["--init_from", source, "--model.lr=0"]
    assert actrec("experiment", source / "config.yaml", "--out", tmp_path / "run", *options) == 0
    before, after = (json.loads((run / "results.json").read_text())["scores"] for run in (source, tmp_path / "run"))
    assert after.keys() == before.keys() | {"ridge", "probe"}
    for branch in ("attention", "pose", "deep_temporal", "graph", "appearance"):
        old, new = load_net(source / "folds/0" / branch), load_net(tmp_path / "run/folds/0" / branch)
        torch.testing.assert_close(dict(new.named_parameters()), dict(getattr(old, "network", old).named_parameters()))
    assert not any(tmp_path.glob("run/folds/*/*/checkpoints"))


@pytest.mark.parametrize(
    ("text", "overrides", "left_out"),
    [
        ("", ["--model.statistics=0"], ["ridge", "scene"]),
        ("branches: {scene: null}", ["--branches.scene=null"], ["scene"]),
        ("", ["--model.probe", "0"], ["probe", "scene"]),
        ("model: {statistics: 0, probe: 0}", [], ["probe", "ridge", "scene"]),
        ("model: {statistics: 0}", ["--model.statistics=100"], ["scene"]),
        (
            "branches: {pose: {model: {statistics: 0}}, pcnn: {model: {lr: 0.1}}}",
            ["--branches.graph.model.statistics=0"],
            ["scene"],
        ),
    ],
)
def test_switching_off_a_linear_model_leaves_its_branch_out(tmp_path, text, overrides, left_out):
    assert load(tmp_path, f"extends: folder\n{text}", *overrides).left_out == left_out


@pytest.mark.parametrize("recipe", ["folder", "demo", "realtime"])
def test_the_probe_follows_the_attention_branchs_features(tmp_path, recipe):
    text = f"extends: {recipe}\nbranches: {{attention: {{model: {{backbone: resnet18, frames: 11, hidden: 9}}}}}}"
    branches = load(tmp_path, text, "--branches.attention.model.size=96", "--model.grid=1").branches
    attention, probe = (branches[name].module().extractor() for name in ("attention", "probe"))
    assert probe == attention
    assert (probe.backbone.name, probe.backbone.size, probe.frames, probe.grid) == ("resnet18", 96, 11, 1)


def test_a_probe_with_settings_of_its_own_keeps_them(tmp_path):
    text = "extends: folder\nbranches: {attention: {model: {size: 70}}, probe: {model: {size: 84}}}"
    overrides = ["--branches.probe.model.frames=2", *(f"--branches.attention.model.{n}=98" for n in ("size", "frames"))]
    probe = load(tmp_path, text, *overrides, *only("attention", "probe")).branches["probe"].module()
    assert (probe.size, probe.frames) == (84, 2)
