import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from sklearn.metrics import average_precision_score

from actrec.fusion import BranchScores, Fusion
from actrec.metrics import make_metric, measure, update_metric
from actrec.records import Labels
from actrec.scores import Scores

LABELS = Labels(("a", "b", "c"))
NAN = [np.nan] * 3


def fit(logits, targets, fusion=None, **known):
    ids, fusion = tuple(f"{row:04}" for row in range(len(targets))), fusion or Fusion()
    scores = {name: Scores(ids, LABELS.names, each.numpy()) for name, each in logits.items()}
    truth = {clip: [LABELS.names[row.argmax()]] for clip, row in zip(ids, targets, strict=True)}
    trainer = Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, accelerator="cpu")
    trainer.fit(fusion, BranchScores({"val": scores, "test": scores}, LABELS, truth, **known))
    return fusion.requires_grad_(False)


def branches(clips, seed=0):
    """A sound branch, the same kind of branch four times too sure of itself, and noise."""
    torch.manual_seed(seed)
    targets = torch.eye(3)[torch.arange(clips) % 3]
    sound, loud = (1.5 * (1.5 * targets + torch.randn(clips, 3)) for _ in range(2))  # exact log odds
    return {"sound": sound, "loud": 4 * loud, "noise": torch.randn(clips, 3)}, targets


def test_with_many_clips_fusion_learns_the_temperatures():
    temperature = fit(*branches(3000)).blend.log_temperature.exp()
    assert temperature[:2].tolist() == pytest.approx([1, 4], rel=0.1)
    assert temperature[2] > 8


def test_with_few_clips_fusion_leans_to_the_best_branch_and_drops_none():
    blend = fit(*branches(6)).blend
    sound, loud, noise = blend.log_weight.softmax(0).tolist()
    assert 0.55 > sound > loud > noise > 0.15
    assert blend.log_temperature.abs().max() < 0.7


def one_strong(clips, seed):
    """Three weak branches that are sure of the same mistakes, and a strong one with small logits."""
    torch.manual_seed(seed)
    targets = torch.eye(3)[torch.arange(clips) % 3]
    shared = targets + torch.randn(clips, 3)
    weak = {name: 4 * (shared + 0.3 * torch.randn(clips, 3)) for name in "xyz"}
    return weak | {"strong": 2 * targets + 0.5 * torch.randn(clips, 3)}, targets


@pytest.mark.parametrize("closed_form", [(), ("strong",), ("x",)])
def test_weak_branches_of_one_input_do_not_drown_a_strong_one(closed_form):
    logits, targets = one_strong(45, 0)
    fusion = fit(logits, targets, inputs=dict.fromkeys(logits, "joints"), closed_form=closed_form)
    logits, targets = one_strong(3000, 1)
    stacked = torch.stack(list(logits.values()), 1)
    fused, mean, best = (
        measure(each.numpy(), targets.numpy(), LABELS) for each in (fusion(stacked), stacked.mean(1), logits["strong"])
    )
    assert fused > best - 0.01 > mean + 0.2


def test_with_no_validation_clips_a_closed_form_branch_leads_those_of_its_input():
    logits = {name: torch.empty(0, 3) for name in ("network", "linear", "other")}
    inputs = {"network": "joints", "linear": "joints", "other": "frames"}
    shares = fit(logits, torch.empty(0, 3), inputs=inputs, closed_form=["linear"]).blend.shares
    joints, linear = 2**0.5 / (1 + 2**0.5), torch.tensor(2.0).sigmoid().item()  # two branches to one, at odds of e²
    assert shares.tolist() == pytest.approx([joints * (1 - linear), joints * linear, 1 - joints], abs=0.005)


def test_the_plain_mean_is_over_the_branches_that_answer():
    logits, targets = branches(30)
    fusion = fit(logits, targets, Fusion(learn=False, branches=["sound", "loud"]), closed_form=["sound"])
    logits = torch.tensor([[[1, 2, 3], [3, 2, 7]], [NAN, [4, 5, 6]], [NAN, NAN]])
    np.testing.assert_array_equal(fusion(logits), [[2, 2, 5], [4, 5, 6], NAN])


def test_an_abstention_is_wrong():
    logits = np.float32([NAN, [0, 1, 0], [0, 1, 0], [0, 0, 1]])
    assert measure(logits, np.eye(3)[[0, 0, 1, 2]], LABELS) == 0.5


def test_map_is_the_mean_over_the_classes_that_occur():
    random = np.random.default_rng(0)
    logits, targets = random.normal(size=(40, 3)).astype(np.float32), random.random((40, 3)) < [0.3, 0.5, 0]
    expected = average_precision_score(targets[:, :2], logits[:, :2])
    assert measure(logits, targets, Labels(LABELS.names, multilabel=True)) == pytest.approx(expected, abs=1e-6)


def test_the_trainers_map_leaves_out_absent_classes_too():
    metric = make_metric(Labels(LABELS.names, multilabel=True))
    update_metric(metric, torch.tensor([[40.0, -9, 0], [30, 9, 0]]), torch.tensor([[1.0, 0, 0], [0, 1, 0]]))
    assert metric.compute() == 1


def test_scores_are_joined_by_id(tmp_path):
    Scores(("é", "b"), LABELS.names, np.float32([[1, 2, 3], [4, 5, 6]])).save(tmp_path / "scores.npz")
    chosen = Scores.load(tmp_path / "scores.npz").select(["b", "absent", "é"])
    np.testing.assert_array_equal(chosen.logits, [[4, 5, 6], NAN, [1, 2, 3]])
