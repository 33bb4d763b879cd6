import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from sklearn.metrics import average_precision_score
from torch.utils.data import DataLoader

from actrec.fusion import Fusion
from actrec.metrics import measure
from actrec.records import Labels
from actrec.scores import Scores

LABELS = Labels(("a", "b", "c"))
NAN = [np.nan] * 3


def fitted(clips):
    """Fuse a sound branch, the same kind of branch four times too sure of itself, and noise."""
    torch.manual_seed(0)
    targets = torch.eye(3)[torch.arange(clips) % 3]
    sound, loud = (1.5 * (1.5 * targets + torch.randn(clips, 3)) for _ in range(2))  # exact log odds
    fusion = Fusion()
    fusion.build(("sound", "loud", "noise"), LABELS)
    batch = torch.stack([sound, 4 * loud, torch.randn(clips, 3)], 1), targets
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(fusion, DataLoader([batch], batch_size=None))
    blend = fusion.blend.requires_grad_(False)
    return blend.log_temperature.exp(), blend.log_weight.softmax(0)


def test_with_many_clips_fusion_learns_the_temperatures():
    temperature, _ = fitted(3000)
    assert temperature[:2].tolist() == pytest.approx([1, 4], rel=0.1)
    assert temperature[2] > 8


def test_with_few_clips_fusion_stays_near_the_plain_mean():
    temperature, weight = fitted(6)
    assert weight.tolist() == pytest.approx([1 / 3] * 3, abs=0.1)
    assert temperature.log().abs().max() < 0.7


def test_the_plain_mean_is_over_the_branches_that_answer():
    fusion = Fusion(learn=False)
    fusion.build(("x", "y"), LABELS)
    logits = torch.tensor([[[1, 2, 3], [3, 2, 7]], [NAN, [4, 5, 6]], [NAN, NAN]])
    np.testing.assert_array_equal(fusion.predict_step(logits).detach(), [[2, 2, 5], [4, 5, 6], NAN])


def test_an_abstention_is_wrong():
    logits = np.float32([NAN, [0, 1, 0], [0, 1, 0], [0, 0, 1]])
    assert measure(logits, np.eye(3)[[0, 0, 1, 2]], LABELS) == 0.5


def test_map_is_the_mean_over_the_classes_that_occur():
    random = np.random.default_rng(0)
    logits, targets = random.normal(size=(40, 3)).astype(np.float32), random.random((40, 3)) < [0.3, 0.5, 0]
    expected = average_precision_score(targets[:, :2], logits[:, :2])
    assert measure(logits, targets, Labels(LABELS.names, multilabel=True)) == pytest.approx(expected, abs=1e-6)


def test_scores_are_joined_by_id(tmp_path):
    Scores(("é", "b"), LABELS.names, np.float32([[1, 2, 3], [4, 5, 6]])).save(tmp_path / "scores.npz")
    chosen = Scores.load(tmp_path / "scores.npz").select(["b", "absent", "é"])
    np.testing.assert_array_equal(chosen.logits, [[4, 5, 6], NAN, [1, 2, 3]])
