"""What every branch does under a plain Trainer."""

from dataclasses import dataclass

import av
import cv2
import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import EMAWeightAveraging, ModelCheckpoint
from pytorch_lightning.tuner import Tuner
from torch.overrides import TorchFunctionMode

import actrec
from actrec.branches.base import BaseBranch
from actrec.errors import ActrecError
from actrec.layouts import PENN13
from data_modules import Folder
from tests.pose.test_geometry import STANDING

CUBES = {"backbone": "test_vit", "pretrained": False, "size": 32, "frames": 4}
LSTM = CUBES | {"person_size": 32, "grid": 2, "window": 4, "hidden": 16}
VIDEO = {"backbone": "test_vit", "pretrained": False, "crop_size": 32, "num_frames": 2}


@dataclass(kw_only=True, eq=False)
class TunedVideo(actrec.VideoModel):
    tune: int = 1


SETTINGS = {
    actrec.Attention: LSTM | {"lr": 0.01},
    actrec.AverageLSTM: LSTM | {"lr": 0.01},
    actrec.MaxLSTM: LSTM | {"lr": 0.01},
    actrec.SoftmaxRegression: CUBES | {"person_size": 32, "grid": 2, "window": 4},
    actrec.FrameProbe: CUBES | {"person_size": 32, "grid": 2, "window": 4},
    actrec.Appearance: CUBES | {"width": 16, "lr": 0.01},
    actrec.VideoModel: VIDEO,
    TunedVideo: VIDEO,
    actrec.PCNN: CUBES | {"flow": False},
    actrec.Trajectories: {"side": 96, "scales": 1, "gaussians": 2, "samples": 500},
    actrec.Pose: {"steps": 8, "hidden": 32, "expansion": 32, "lr": 0.02},
    actrec.DeepTemporal: {"steps": 8, "hidden": 32, "layers": 1, "lr": 0.02},
    actrec.Graph: {"steps": 8, "widths": (8, 16), "convolution": 16},
    actrec.SkeletonRidge: {"steps": 8},
    actrec.JointPaths: {"steps": 16, "centres": 16},
    actrec.CTRGCN: {"steps": 4, "width": 8, "streams": ("joint",), "joints": actrec.Joints(people=1), "lr": 0.02},
    actrec.EndToEnd: {"backbone": "test_resnet", "pretrained": False, "size": 32, "frame_size": 32, "deepest": 8}
    | {"pose_width": 8, "width": 16, "frames": 2, "window": 2, "pose_frames": 2, "pose_share": 0.1, "lr": 0.02},
}
NETWORKS = [kind for kind in SETTINGS if not kind(**SETTINGS[kind]).closed_form]
CLASSES = {  # the joints that rise, the colour of a square, and its motion
    "wrist": (["left_wrist"], (1, 0, 0), (2, 0)),
    "ankle": (["left_ankle"], (0, 1, 0), (-2, 0)),
    "head": (["head"], (0, 0, 1), (0, 2)),
    "wrists": (["left_wrist", "right_wrist"], (1, 1, 0), (0, -2)),
    "knees": (["left_knee", "right_knee"], (0, 1, 1), (2, 2)),
    "elbow": (["left_elbow"], (1, 0, 1), (-2, -2)),
}
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def name_of(kind):
    return kind.__name__


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Six classes by six people, which every kind of input tells apart."""
    root, random = tmp_path_factory.mktemp("contract"), np.random.default_rng(0)
    for name, (joints, colour, move) in CLASSES.items():
        (root / name).mkdir()
        for person in range(6):
            world = STANDING + random.normal(0, 0.02, (16, 13, 3))
            world[:, [PENN13.index(joint) for joint in joints], 1] += np.linspace(0, 1.2, 16)[:, None]
            np.savez(root / name / f"p{person}.npz", joints=PENN13, world=world, image=48 - 9 * world[..., :2])
            texture = cv2.normalize(cv2.GaussianBlur(random.random((32, 32)), None, 1), None, 0, 1, cv2.NORM_MINMAX)
            with av.open(root / name / f"p{person}.mp4", "w") as container:
                stream = container.add_stream("libx264", 25, {"preset": "ultrafast"})
                stream.width = stream.height = 96
                for step in range(16):
                    frame, (x, y) = np.full((96, 96, 3), colour) * 60.0, 32 + (step - 8) * np.array(move)
                    frame[y : y + 32, x : x + 32] = 255 * texture[..., None] * colour
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.astype(np.uint8), "rgb24")))
                container.mux(stream.encode())
    return root


@pytest.fixture
def data(root):
    return Folder(root=root, group_pattern=r"p(\d)", batch_size=16, epoch_clips=128)


def fit(kind, data, folder, epochs=6, callbacks=None, **settings):
    seed_everything(0, verbose=False)
    model = kind(**SETTINGS[kind] | settings)
    trainer = Trainer(max_epochs=epochs, default_root_dir=folder, callbacks=callbacks, **QUIET)
    trainer.fit(model, data)
    return model, trainer


def accuracy(trainer, model, data):
    return trainer.test(model, data, verbose=False)[0]["test/accuracy"]


def test_every_public_branch_is_covered():
    classes = {getattr(actrec, name) for name in actrec.HOMES}
    branches = {each for each in classes if isinstance(each, type) and issubclass(each, BaseBranch)}
    assert branches - set(SETTINGS) == {actrec.Branch, actrec.ClosedFormBranch, actrec.SkeletonBranch}


@pytest.mark.parametrize("kind", SETTINGS, ids=name_of)
def test_it_learns_tests_predicts_and_reloads(kind, data, tmp_path):
    model, trainer = fit(kind, data, tmp_path, epochs=15 if kind in (actrec.EndToEnd, actrec.CTRGCN) else 6)
    logits, path = torch.cat(trainer.predict(model, data)), trainer.checkpoint_callback.best_model_path
    right = np.mean(logits.argmax(1).numpy() == data.test_set.targets.argmax(1))
    assert accuracy(trainer, model, data) == pytest.approx(right)
    assert right >= 0.8
    batch = next(iter(data.test_dataloader()))
    reloaded = kind.load_from_checkpoint(path, weights_only=True).eval()
    assert dict(reloaded.hparams) == dict(model.hparams)
    with torch.no_grad():
        assert torch.equal(reloaded(batch), logits[: len(batch["lengths"])])
    assert torch.equal(torch.cat(Trainer(**QUIET).predict(reloaded, data)), logits)
    answer = actrec.Recognizer.load(path).predict(data.root / data.test_set.ids[0])
    assert [answer.scores[name] for name in model.spec.classes] == pytest.approx(logits[0].softmax(0), abs=1e-4)


@pytest.mark.parametrize(
    "kind", [each for each in NETWORKS if each is not TunedVideo], ids=name_of
)  # its head is fitted first
def test_at_a_rate_of_zero_it_is_near_chance(kind, data, tmp_path):
    model, trainer = fit(kind, data, tmp_path, epochs=1, lr=0)
    assert accuracy(trainer, model, data) <= 0.42


class HostWaits(TorchFunctionMode):
    """Refuses the calls that would copy from the host to a GPU, or wait to read a value back."""

    COPIES = ("tensor", "as_tensor", "new_tensor", "cpu", "numpy", "tolist", "item", "nonzero", "unique")
    CASTS = ("__bool__", "__int__", "__float__", "__index__", "masked_select")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in self.COPIES + self.CASTS
        if function.__name__ in ("__getitem__", "__setitem__"):
            for index in args[1] if isinstance(args[1], tuple) else (args[1],):
                assert not isinstance(index, list | np.ndarray), "the index lies on the host"
                assert getattr(index, "dtype", None) != torch.bool, "a mask's size must be read back"
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("wait", [lambda x: int(x.sum()), lambda x: x[x > 0], lambda x: x[[0]], lambda x: x.cpu()])
def test_a_wait_on_the_host_is_caught(wait):
    with pytest.raises(AssertionError), HostWaits():
        wait(torch.ones(2))


@pytest.mark.parametrize("kind", NETWORKS, ids=name_of)
def test_a_training_step_never_waits_on_the_host(kind, data, tmp_path):
    model, trainer = fit(kind, data, tmp_path, epochs=1)
    batch = next(iter(data.train_dataloader()))
    model.train()
    model.log = lambda *args, **kwargs: None
    for step in (0, 3, 7):  # the end-to-end branch has three phases
        trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
        with HostWaits():
            model.training_step(batch).backward()


def test_the_best_checkpoint_holds_the_svm_that_was_validated(data, tmp_path):
    best = ModelCheckpoint(monitor="val/loss", mode="max")  # an early epoch, whose SVM a later one replaces
    model, trainer = fit(actrec.DeepTemporal, data, tmp_path, epochs=3, callbacks=[best], svm_c=1.0)
    reloaded = actrec.DeepTemporal.load_from_checkpoint(best.best_model_path)
    assert not torch.equal(reloaded.net.svm.weight, model.net.svm.weight)
    loss = trainer.validate(reloaded, data, verbose=False)[0]["val/loss"]
    assert loss == pytest.approx(best.best_model_score.item(), rel=1e-5)


def test_fold_picks_the_test_clips(root, tmp_path):
    tested = []
    for fold in (None, 0, 1):
        fit(actrec.SkeletonRidge, data := Folder(root=root, group_pattern=r"p(\d)", fold=fold), tmp_path)
        assert set(data.test_set.ids).isdisjoint([*data.train_set.ids, *data.val_set.ids])
        tested.append(set(data.test_set.ids))
    assert tested[0] == tested[1]
    assert tested[1].isdisjoint(tested[2])
    with pytest.raises(ActrecError, match="fold is 5"):
        fit(actrec.SkeletonRidge, Folder(root=root, group_pattern=r"p(\d)", fold=5), tmp_path)


def test_a_model_is_not_tested_on_other_classes(data, figures, tmp_path):
    model, trainer = fit(actrec.SkeletonRidge, data, tmp_path)
    with pytest.raises(ActrecError, match="built for the classes"):
        trainer.test(model, Folder(root=figures))


def test_fusion_fits_tests_predicts_and_reloads(data, tmp_path):
    branches = {"sound": fit(actrec.SkeletonRidge, data, tmp_path)[0]}
    branches |= {
        name: fit(kind, data, tmp_path, 1, lr=0)[0] for name, kind in (("a", actrec.Graph), ("b", actrec.Pose))
    }
    fusion, scores = actrec.Fusion(), actrec.BranchScores.from_branches(branches, data)
    (trainer := Trainer(default_root_dir=tmp_path, **QUIET)).fit(fusion, scores)
    assert accuracy(trainer, fusion, scores) == 1
    assert fusion.blend.shares[0] > 0.6
    reloaded = actrec.Fusion.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert torch.equal(trainer.predict(reloaded, scores)[0], trainer.predict(fusion, scores)[0])


def test_fusion_refuses_a_branch_of_another_fold_and_an_unknown_name(data, tmp_path):
    branches = {"ridge": fit(actrec.SkeletonRidge, data, tmp_path)[0]}
    with pytest.raises(ActrecError, match="no branch is named typo"):
        Trainer(**QUIET).fit(actrec.Fusion(branches=["typo"]), actrec.BranchScores.from_branches(branches, data))
    data.fold = 1
    with pytest.raises(ActrecError, match="ridge was trained on held-out clips"):
        actrec.BranchScores.from_branches(branches, data)


def test_losing_a_clip_moves_no_other_into_validation(data):
    splits = data.prepared.splits
    before = splits.validation_rounds(splits.folds[0], 5)[0]
    for clip in splits.folds[0].train:
        fewer = splits.without({clip})
        assert set(fewer.validation_rounds(fewer.folds[0], 5)[0].val) == set(before.val) - {clip}


def test_resuming_for_more_epochs_goes_on_learning(data, tmp_path):
    model, trainer = fit(actrec.Pose, data, tmp_path, epochs=1)
    longer, resumed = Trainer(max_epochs=3, default_root_dir=tmp_path, **QUIET), actrec.Pose(**SETTINGS[actrec.Pose])
    longer.fit(resumed, data, ckpt_path=trainer.checkpoint_callback.best_model_path)
    assert longer.callback_metrics["train/lr"] > 0
    assert not torch.equal(resumed.net.head.weight, model.net.head.weight)


def test_averaged_weights_are_those_that_are_tested_and_saved(data, tmp_path):
    plain, _ = fit(actrec.Graph, data, tmp_path)
    model, trainer = fit(actrec.Graph, data, tmp_path, callbacks=[EMAWeightAveraging(decay=0.9)])
    reloaded = actrec.Graph.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert not torch.equal(plain.net.which, model.net.which)
    assert torch.equal(plain.net.body.pair_twins, model.net.body.pair_twins)
    assert torch.equal(trainer.predict(reloaded, data)[0], trainer.predict(model, data)[0])
    assert accuracy(trainer, model, data) >= 0.8


def test_a_rate_that_the_tuner_finds_is_saved(data, tmp_path):
    model, trainer = actrec.Pose(**SETTINGS[actrec.Pose]), Trainer(max_epochs=4, default_root_dir=tmp_path, **QUIET)
    Tuner(trainer).lr_find(model, data, num_training=30, max_lr=0.1, early_stop_threshold=None)
    trainer.fit(model, data)
    assert actrec.Pose.load_from_checkpoint(trainer.checkpoint_callback.best_model_path).lr == model.lr != 0.02
    assert model.net.reference.any()


def test_a_checkpoint_of_another_branch_is_refused(data, tmp_path):
    _, trainer = fit(actrec.SkeletonRidge, data, tmp_path)
    with pytest.raises(ActrecError, match="holds a SkeletonRidge, not a Graph"):
        actrec.Graph.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)


def test_a_trainer_that_has_ended_still_fits_a_closed_form_branch(data, tmp_path):
    _, trainer = fit(actrec.Pose, data, tmp_path, epochs=1)
    trainer.fit(ridge := actrec.SkeletonRidge(steps=8), data)
    assert accuracy(trainer, ridge, data) == 1
