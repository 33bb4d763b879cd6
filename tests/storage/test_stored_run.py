"""Runs and an export of each format, on synthetic figures. Never make them again: if these fail, migrate."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from actrec import Recognizer
from actrec.export.runtime import Exported
from actrec.runs import Run
from tests.running import actrec

STORED = Path(__file__).parents[1] / "stored_run"
CLIP = "wave/actor02_take0.mp4"


def assert_as_saved(recognizer, features, tolerance):
    [model] = recognizer.ensemble.models
    blank = dict.fromkeys(recognizer.extractors, np.empty(0))
    for name, found in zip(model.blend.branches, model.logits(blank | features)[0], strict=True):
        if name in features:
            saved = recognizer.run.scores(0, name, "test").select([CLIP]).logits[0]
            np.testing.assert_allclose(found, saved, atol=tolerance, equal_nan=False, err_msg=name)


def test_every_network_gives_the_logits_that_were_saved():
    recognizer, features = Recognizer.load(STORED / "run"), dict(np.load(STORED / "features.npz"))
    assert set(features) == set(recognizer.extractors)
    assert_as_saved(recognizer, features, 2e-3)
    fused = np.exp(Run(STORED / "run").scores(0, "fusion", "test").select([CLIP]).logits[0])
    np.testing.assert_allclose(recognizer.ensemble(features).fused, fused / fused.sum(), atol=1e-3)


def test_the_clip_is_read_as_it_was():
    """The backbones' weights are random, and another torch may draw others, so only their shapes are compared."""
    recognizer, stored = Recognizer.load(STORED / "run"), np.load(STORED / "features.npz")
    features = recognizer.features(recognizer.open(STORED / Path(CLIP).name))
    assert {name: each.shape for name, each in features.items()} == {name: each.shape for name, each in stored.items()}
    assert_as_saved(recognizer, {name: features[name] for name in ("pose", "deep_temporal", "graph")}, 2e-2)


def test_it_reports_without_its_dataset(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    assert actrec("report", run) == 0
    assert "deep_temporal" in (run / "report.html").read_text()


@pytest.mark.parametrize(("damage", "cause"), [("format", "Upgrade actrec"), ("weights", "missing or damaged")])
def test_a_later_format_and_damaged_weights_are_refused(tmp_path, capsys, damage, cause):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    if damage == "format":
        (run / "run.json").write_text(json.dumps(Run(run).manifest | {"format": 99}))
    else:
        (weights := run / "folds/0/pose/weights.safetensors").write_bytes(weights.read_bytes()[:-9])
    assert actrec("predict", run, STORED / Path(CLIP).name) == 1
    assert cause in capsys.readouterr().err


def test_an_export_of_format_1_gives_what_it_gave():
    """It was trained at 20 frames a second, when speed was measured per frame."""
    folder = STORED.with_name("stored_export")
    prediction = Exported(folder).predict(STORED / Path(CLIP).name)
    assert prediction.scores == pytest.approx(json.loads((folder / "scores.json").read_text()), abs=1e-4)
    assert prediction.unfamiliar is None


@pytest.mark.parametrize("name", ["run", "graph.ckpt"])
def test_a_run_and_a_checkpoint_of_format_2_give_what_they_gave(name):
    folder = STORED.with_name("stored_run_2")
    prediction = Recognizer.load(folder / name).predict(STORED / Path(CLIP).name)
    saved = json.loads((folder / "predictions.json").read_text())[name]
    assert prediction.scores == pytest.approx(saved["scores"], abs=1e-3)
    assert prediction.distance == pytest.approx(saved["distance"], rel=0.02)
