"""A plain Trainer's checkpoint, used as a run."""

import gc
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer

from actrec import Attention, Recognizer, SkeletonRidge
from data_modules import Folder
from tests.export.test_export import assert_matches
from tests.running import actrec

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
BRANCHES = {
    "attention": lambda: Attention(backbone="test_vit", pretrained=False, size=48, person_size=48, frames=4, grid=2),
    "ridge": SkeletonRidge,
}


@pytest.fixture(scope="module", params=BRANCHES)
def fitted(request, figures, tmp_path_factory):
    """The checkpoint that the Trainer saved by itself, and the probabilities that it predicted for some videos."""
    torch.manual_seed(0)
    model, data = BRANCHES[request.param](), Folder(root=figures, group_pattern=r"actor(\d+)", epoch_clips=16)
    trainer = Trainer(max_epochs=2, default_root_dir=tmp_path_factory.mktemp("trainer"), **QUIET)
    trainer.fit(model, data)
    logits = torch.cat(trainer.predict(model, data))
    videos = {each.id: each.video for each in data.prepared.catalog.recordings}
    expected = {videos[clip]: row for clip, row in zip(data.test_set.ids, logits.log_softmax(-1), strict=True)}
    return Path(trainer.checkpoint_callback.best_model_path), expected


def test_it_predicts_the_trainers_logits(fitted, json_lines):
    checkpoint, expected = fitted
    recognizer = Recognizer.load(checkpoint)
    for (video, logits), line in zip(expected.items(), json_lines("predict", checkpoint, *expected), strict=True):
        scores = recognizer.predict(video).scores
        np.testing.assert_allclose(np.log([scores[name] for name in recognizer.labels.names]), logits, atol=2e-3)
        assert line["scores"] == scores
    folder = recognizer.run.root
    del recognizer
    gc.collect()
    assert not folder.exists()


def test_it_labels_a_timeline(fitted, json_lines):
    checkpoint, expected = fitted
    video = next(iter(expected))
    segments = json_lines("timeline", checkpoint, video, "--threshold=0", "--label-unfamiliar", "--window=2")
    assert Recognizer.load(checkpoint).predict(video).label in {each["label"] for each in segments}


@pytest.mark.slow
def test_it_is_exported(fitted, tmp_path):
    checkpoint, expected = fitted
    assert actrec("export", checkpoint, tmp_path / "export") == 0
    assert_matches(tmp_path / "export", Recognizer.load(checkpoint), list(expected)[:2])


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("fault", ["absent", "empty", "text", "cut", "foreign", "tensor", "no weights", "code"])
def test_a_checkpoint_that_cannot_be_used_gets_one_line(fitted, tmp_path, capsys, fault):
    good, bad = fitted[0], tmp_path / "bad.ckpt"
    whole = torch.load(good, weights_only=True)
    contents = {"empty": b"", "text": b"a note", "cut": good.read_bytes()[:-999]}
    objects = {
        "foreign": {"state_dict": torch.nn.Linear(2, 2).state_dict()},
        "tensor": torch.zeros(2),
        "no weights": whole | {"state_dict": {"_extra_state": whole["state_dict"]["_extra_state"]}},
        "code": whole | {"callbacks": Touches(tmp_path / "ran")},
    }
    if fault in contents:
        bad.write_bytes(contents[fault])
    elif fault in objects:
        torch.save(objects[fault], bad)
    capsys.readouterr()
    assert actrec("predict", bad, next(iter(fitted[1]))) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {bad}: {'there is no such file' if fault == 'absent' else 'it is no whole'}")
    assert not (tmp_path / "ran").exists()
