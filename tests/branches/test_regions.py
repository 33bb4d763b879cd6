import numpy as np
import pytest
import torch

from actrec import PCNN, Recognizer, read_frames
from actrec.branches.pcnn.features import PARTS
from actrec.branches.pcnn.gate import Gate
from actrec.errors import ActrecError
from actrec.inference.explain import ClipView
from actrec.storage.files import read_json
from tests.branches.building import build
from tests.export.test_export import assert_matches
from tests.inference.test_render import REGION, where
from tests.running import TINY, TWO_GROUPS, actrec


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def one_hand_each(clips):
    """Each clip shows its class in one of the two hands, and noise everywhere else."""
    classes, hands = torch.arange(clips) % 3, torch.arange(clips) // 3 % 2
    features = torch.randn(clips, 4, 5, 1, 12)
    features[torch.arange(clips), :, hands] += 8 * torch.eye(3, 12)[classes, None, None]
    lengths, groups = torch.full((clips,), 4), torch.arange(clips) // 12
    return {"features": features, "lengths": lengths, "targets": torch.eye(3)[classes], "groups": groups}, hands


def fitted(batch, multilabel=False, **settings):
    branch = PCNN(frames=4, **settings)
    build(branch, (5, 1, 12), multilabel=multilabel)
    branch.eval().fit_head([batch])
    return branch


@pytest.mark.parametrize("multilabel", [False, True])
def test_the_gate_finds_the_hand_that_acts_where_one_region_cannot(multilabel):
    train, (test, hands) = one_hand_each(144)[0], one_hand_each(120)
    gated, fixed = (fitted(train, multilabel, all_can_win=False, per_clip=each) for each in (True, False))
    assert (gated.net.regions(test["features"]) == torch.eye(5)[hands]).all(1).float().mean() > 0.9
    right = [(each.predict_step(test).argmax(1) == test["targets"].argmax(1)).float().mean() for each in (gated, fixed)]
    assert right[0] > 0.95 > 0.8 > right[1]


def test_a_region_out_of_sight_is_never_chosen():
    batch, _ = one_hand_each(36)
    net = fitted(batch, per_clip=True, all_can_win=False).net
    net.gate.bias[0] = 1000
    batch["features"][1:, :, 0] = 0
    assert net.regions(batch["features"])[:, 0].tolist() == [True] + [False] * 35


def test_the_gate_learns_to_distrust_an_expert_that_is_sure_and_wrong():
    classes, seen = torch.arange(60) % 3, torch.ones(60, 2, dtype=torch.bool)
    logits = torch.stack([6 * torch.eye(3)[classes.roll(1)], 2 * torch.eye(3)[classes]], 1)
    gate = Gate(2, 3)
    assert not gate(logits, seen).argmax(1).any()
    gate.fit(logits, seen, -logits.log_softmax(-1)[torch.arange(60), :, classes])
    assert gate(logits, seen).argmax(1).all()


def test_choosing_for_each_clip_needs_selection():
    with pytest.raises(ActrecError, match="select=false"):
        PCNN(per_clip=True, select=False)


@pytest.fixture(scope="module")
def run(figures, tmp_path_factory):
    out = tmp_path_factory.mktemp("regions") / "run"
    tiny = ["--model.backbone=test_vit", "--model.pretrained=false", "--model.size=48", "--model.frames=2"]
    tiny += ["--model.flow=false", "--data.val_rounds=0", *TINY, *TWO_GROUPS]
    assert actrec("experiment", "regions", "--data.root", figures, "--out", out, *tiny) == 0
    return out


def test_the_experiment_scores_all_three(run):
    assert list(read_json(run / "results.json")["scores"]) == ["all_regions", "global_region", "region_per_clip"]


@pytest.mark.slow
def test_the_gate_exports(run, figures, tmp_path):
    assert actrec("export", run, tmp_path / "export") == 0
    assert_matches(tmp_path / "export", Recognizer.load(run), sorted(figures.glob("*/actor01_take0.mp4")))


def test_each_clip_is_drawn_with_its_own_region(run, figures, tmp_path):
    recognizer, shown = Recognizer.load(run, 0), set()
    net = recognizer.ensemble.models[0].classifiers["region_per_clip"].net
    for path in sorted(figures.glob("*/*_take0.mp4")):
        clip = recognizer.open(path)
        chosen = net.regions(torch.from_numpy(recognizer.features(clip)["region_per_clip"]).float()[None])[0]
        regions = ClipView(recognizer, clip, None).overlay(0).regions
        assert regions == tuple(np.array(PARTS)[chosen.numpy()])
        shown.add(regions)
    assert len(shown) > 1
    assert actrec("timeline", run, path, "--fold=0", "--threshold=0", "--render", tmp_path / "out.mp4") == 0
    assert len(where(read_frames(tmp_path / "out.mp4", [20])[0], REGION))
