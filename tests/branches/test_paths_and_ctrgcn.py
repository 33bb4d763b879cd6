import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer

from actrec import CTRGCN, CTRGCNNet, JointPaths, Recognizer
from actrec.branches.paths.network import KernelRidge, by_distance
from actrec.layers.matrix import FeatureMatrix
from actrec.layouts import KINECT25, LAYOUTS, PENN13
from data_modules import Folder
from tests.branches.test_contract import QUIET
from tests.export.test_export import assert_matches
from tests.pose.test_geometry import STANDING
from tests.running import TINY, actrec, write_arrays


def ctrgcn(layout, classes=5, width=8, streams=("joint",), coordinates=3):
    shape = 2, len(layout), coordinates + 2
    return CTRGCNNet(classes=classes, layout=layout, shape=shape, steps=8, mirror=False, streams=streams, width=width)


def test_a_stream_of_ctrgcn_has_the_papers_parameters():
    """Its Table 2 gives 1.46 million, for the joints of NTU RGB+D 120."""
    assert round(sum(each.numel() for each in ctrgcn(KINECT25, 120, 64).parameters()), -4) == 1_460_000


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), ("a", "b", "c")], ids=len)
def test_ctrgcn_runs_on_any_layout(layout):
    net = ctrgcn(layout, streams=("bone", "joint_motion"), coordinates=2)
    logits = net(torch.randn(3, 7, *net.shape), torch.ones(3, 7, dtype=torch.bool))
    assert logits.shape == (3, 5) and logits.isfinite().all()


def test_ctrgcn_follows_its_published_schedule(tmp_path):
    class Rates(Callback, list):
        def on_train_epoch_start(self, trainer, _):
            self.append(trainer.optimizers[0].param_groups[0]["lr"])

    data = Folder(root=write_arrays(tmp_path), layout="coco17", epoch_clips=1, val_rounds=0)
    trainer = Trainer(max_epochs=65, callbacks=[rates := Rates()], enable_checkpointing=False, **QUIET)
    trainer.fit(CTRGCN(streams=("joint",), width=4, steps=2), data)
    assert list(rates) == pytest.approx([0.02, 0.04, 0.06, 0.08, *[0.1] * 31, *[0.01] * 20, *[0.001] * 10])


def test_a_path_is_the_same_at_any_pace():
    def circle(turns):
        return torch.stack([turns.cos(), turns.sin()], -1)[None, :, None]

    even = torch.linspace(0, 1, 200)
    hurried = torch.cat([torch.zeros(60), even[::2] ** 2, torch.ones(40)])
    torch.testing.assert_close(by_distance(circle(5 * hurried), 9), by_distance(circle(5 * even), 9), atol=0.05, rtol=0)


def test_with_every_clip_as_a_centre_it_is_kernel_ridge_regression():
    torch.manual_seed(0)
    x, new, targets = torch.randn(20, 6) / 3, torch.randn(5, 6) / 3, torch.eye(2)[torch.arange(20) % 2]
    (ridge := KernelRidge(6, 32, 2)).fit(FeatureMatrix([x]), targets, x)
    kernel, across = ((-torch.cdist(each, x).square()).exp() for each in (x, new))
    expected = across @ torch.linalg.solve(kernel + 0.01 * torch.eye(20), targets - 0.5) + 0.5
    torch.testing.assert_close(ridge(new), expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("centres", [512, 4])
def test_paths_tell_which_way_a_circle_is_drawn(centres, tmp_path):
    random = np.random.default_rng(0)
    for name, way in (("clockwise", 1), ("anticlockwise", -1)):
        (tmp_path / name).mkdir()
        for person in range(10):
            turns = way * 2 * np.pi * np.linspace(0, 1, 20 + 3 * person) ** random.uniform(0.5, 2)
            world = STANDING + random.normal(0, 0.01, (len(turns), 13, 3))
            world[:, PENN13.index("right_wrist"), :2] += 0.4 * np.stack([np.sin(turns), np.cos(turns)], -1)
            np.savez(tmp_path / name / f"p{person}.npz", joints=PENN13, world=world)
    data, trainer = Folder(root=tmp_path, group_pattern=r"p(\d)"), Trainer(enable_checkpointing=False, **QUIET)
    trainer.fit(model := JointPaths(centres=centres), data)
    assert trainer.test(model, data, verbose=False)[0]["test/accuracy"] == 1


@pytest.mark.slow
def test_both_export(tmp_path):
    (recipe := tmp_path / "both.yaml").write_text(
        "extends: ctrgcn_nw_ucla\ndata: {class_path: data_modules.Folder, layout: coco17, fold: 0}\n"
        "branches: {paths: {model: {class_path: actrec.JointPaths}}}"
    )
    options = ["--data.root", write_arrays(tmp_path / "data"), "--model.width=8", "--model.streams=[bone_motion]"]
    assert actrec("experiment", recipe, "--out", tmp_path / "run", *TINY, *options) == 0
    assert actrec("export", tmp_path / "run", tmp_path / "export") == 0
    assert_matches(tmp_path / "export", Recognizer.load(tmp_path / "run"), [tmp_path / "data/nod/p0.npy"])
