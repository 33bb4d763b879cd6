import pytest
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils._python_dispatch import TorchDispatchMode

from actrec import EndToEnd, Recognizer
from actrec.branches.end_to_end.network import person_squares
from actrec.errors import ActrecError
from actrec.layouts import PENN13
from actrec.pose.squares import ROOM
from actrec.records import Fold
from actrec.training.extraction import ONE_CPU
from data_modules import Folder
from tests.export.test_export import assert_matches
from tests.running import TINY, TWO_GROUPS, actrec, actrec_process

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
SMALL = {"backbone": "test_resnet", "pretrained": False, "size": 32, "frame_size": 48, "pose_width": 8, "width": 8}
SMALL |= {"frames": 4, "window": 2, "pose_frames": 2}
SMALL_ARGS = [f"--model.{name}={str(value).lower()}" for name, value in SMALL.items()]
THIRDS = {"pose_share": 1 / 3, "last_share": 1 / 3}


@pytest.fixture(scope="module")
def served(figures):
    """Eight of the figures' clips with their joints, and four more to score. An epoch is two steps."""
    data, branch = Folder(root=figures, group_pattern=TWO_GROUPS[1], epoch_clips=8), EndToEnd(**SMALL)
    ids = tuple(data.prepared.splits.row)
    data.prepared.extract([branch.extractor()], ONE_CPU, [branch.supervision()])
    data = data.with_split(Fold("few", ids[::3], ids[1::6], ids[1::6]), 4)
    data.serve(branch.extractor(), branch.supervision())
    return data


def built(data, **settings):
    seed_everything(0, verbose=False)
    classifier = (branch := EndToEnd(**SMALL | settings)).make_classifier(data.spec)
    branch.build(data.spec, classifier.sampler, classifier.net)
    return branch


class Changes(Callback):
    """Which parts each epoch changes, buffers included."""

    def __init__(self):
        self.parts, self.rates = [], []

    def on_train_epoch_start(self, trainer, module):
        seed_everything(trainer.current_epoch, verbose=False)
        self.before = {name: value.clone() for name, value in module.net.state_dict().items()}

    def on_train_batch_start(self, trainer, *_):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_epoch_end(self, trainer, module):
        changed = [name for name, value in module.net.state_dict().items() if not value.equal(self.before[name])]
        self.parts.append({"pose" if name.startswith("pose.") else "heads" for name in changed})


def fit(served, *callbacks, checkpoint=None, trainer=(), **settings):
    seed_everything(0, verbose=False)
    branch, changes = EndToEnd(**SMALL | THIRDS | settings), Changes()
    saves = any(isinstance(each, ModelCheckpoint) for each in callbacks)
    options = QUIET | {"max_epochs": 3, "enable_checkpointing": saves} | dict(trainer)
    Trainer(callbacks=[changes, *callbacks], **options).fit(
        branch, served.with_split(served.split), ckpt_path=checkpoint
    )
    return branch, changes


@pytest.mark.parametrize("head", [0, 1], ids=["pose", "appearance"])
def test_the_action_loss_reaches_the_backbone_and_the_heat_maps(served, head):
    """With the other head's input cut off. The pose head sees nothing but soft-argmax's coordinates."""
    branch, batch = built(served), served.train_set.__getitems__([0, 3, 6])
    net, squares, passes = branch.net, torch.tensor([0.5, 0.5, 0.6, 0]).expand(3, 4, 4), []
    net.pose.backbone.register_forward_hook(lambda *_: passes.append(1))
    images = list(net.describe(net.crop(batch["features"].float(), squares), squares))
    images[1 - head] = images[1 - head].detach()
    branch.cross_entropy(net.block_logits(*images), batch["targets"]).mean().backward()
    assert len(passes) == 1
    assert net.pose.stack[-1].heat.weight.grad.any() and next(net.pose.backbone.parameters()).grad.any()


def test_the_supervision_lies_on_the_figure_in_the_same_frames(served):
    batch = served.train_set.__getitems__(list(range(8)))
    knees = (batch["supervision"][:, :, PENN13.index("left_knee"), :2].float() * 48).long()
    clip, frame = torch.arange(8)[:, None], torch.arange(4)
    trousers = batch["features"][clip, frame, knees[..., 1], knees[..., 0]].float().mean()
    assert trousers < 100 < batch["features"][:, :, 8:40].float().mean()
    assert batch["supervision"][..., -1].all()  # known in 3D


def test_the_box_comes_from_the_first_middle_and_last_poses():
    points = torch.tensor([[[x, 0.4], [x + 0.1, 0.6], [0.9, 0.9]] for x in (0.1, 0.3, 0.7)]).expand(3, 3, 3, 2)
    seen = torch.tensor([True, True, False]).repeat(3, 3, 1)
    seen[1, 2] = seen[2] = False
    gliding, fixed = (person_squares(points, seen, 5, follow) for follow in (True, False))
    assert gliding[0, :, 0].tolist() == pytest.approx([0.15, 0.25, 0.35, 0.55, 0.75])
    assert gliding[0, 0].tolist() == pytest.approx([0.15, 0.5, 0.2 * ROOM, 0])
    assert fixed[0].tolist() == [pytest.approx([0.45, 0.5, 0.7 * ROOM, 0])] * 5
    assert gliding[1, -1, 0] == pytest.approx(0.25)  # who has left is looked for where they were
    assert gliding[2].tolist() == fixed[2].tolist() == [[0.5, 0.5, 1, 0]] * 5


@pytest.mark.parametrize(
    ("settings", "last"),
    [
        ({}, {"pose", "heads"}),
        ({"end_to_end": False}, {"heads"}),
        ({"pose_head": False, "follow": False}, {"pose", "heads"}),
        (
            {
                "trainer": {"precision": "bf16-mixed"},
                "mirror": True,
                "dimensions": 3,
                "pose_weight": 1,
                "optimizer": "adam",
            },
            {"pose", "heads"},
        ),
    ],
)
def test_each_phase_changes_only_its_own_parts(served, settings, last):
    branch, changes = fit(served, **settings)
    assert changes.parts == [{"pose"}, {"heads"}, last]
    assert all(value.isfinite().all() for value in branch.state_dict().values())


def test_a_fit_resumed_in_any_phase_ends_as_an_unbroken_one(served, tmp_path):
    whole, _ = fit(served, ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1), pose_share=0.5)
    for epoch in (0, 1):
        resumed, changes = fit(served, checkpoint=tmp_path / f"epoch={epoch}.ckpt", pose_share=0.5)
        assert len(changes.parts) == 2 - epoch
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_each_phase_has_the_whole_schedule_and_the_last_a_lower_rate(served):
    first, second, last = torch.tensor(fit(served, trainer={"max_epochs": 6})[1].rates).reshape(3, 4)
    assert first[0] < first[1] > first[2] > first[3] > 0
    torch.testing.assert_close(torch.stack([second, 10 * last]), first.expand(2, 4), atol=1e-9, rtol=1e-5)
    assert fit(served, optimizer="adam", lr=0.01)[1].rates == pytest.approx([0.01] * 4 + [0.001] * 2)


def test_validation_changes_no_weight_and_cannot_stop_the_pose_phase(served):
    often, never = (fit(served, trainer=each)[0] for each in ({"val_check_interval": 1}, {"limit_val_batches": 0}))
    torch.testing.assert_close(often.state_dict(), never.state_dict(), atol=0, rtol=0)
    stopping = EarlyStopping("val/accuracy", mode="max", patience=1, min_delta=1)
    _, changes = fit(served, stopping, trainer={"max_epochs": 6}, pose_share=0.5)
    assert changes.parts == [{"pose"}] * 3 + [{"heads"}]


class HostTensors(TorchDispatchMode):
    """The operations that are given a tensor on the host, which a GPU would have to wait for."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in torch.utils._pytree.tree_leaves(args) if isinstance(each, torch.Tensor)]
        self.found += [operation for each in tensors if not each.is_meta and each.ndim]
        return operation(*args, **kwargs or {})


def test_the_losses_need_nothing_from_the_host(served):
    """On the meta device, reading any value is an error."""
    branch = built(served, mirror=True, dimensions=3).to("meta")
    batch = branch.transfer_batch_to_device(served.train_set.__getitems__([0, 3]), torch.device("meta"), 0)
    with HostTensors() as host:
        (branch.pose_loss(batch) + branch.action_loss(batch, tuned=True)).backward()
    assert not host.found and branch.net.pose.entry[0].weight.grad.is_meta


def test_a_checkpoint_is_the_tested_model_and_fetches_no_weights(served, tmp_path):
    branch, _ = fit(served, saver := ModelCheckpoint(tmp_path))
    loaded = EndToEnd.load_from_checkpoint(saver.best_model_path, weights_only=True, pretrained=True, backbone="none")
    trainer, data = Trainer(**QUIET), served.with_split(served.split)
    assert trainer.test(loaded, data, verbose=False) == trainer.test(branch, data, verbose=False)
    assert trainer.predict(loaded, data)[0].equal(trainer.predict(branch, data)[0])


def test_a_fit_without_an_end_is_refused(served):
    with pytest.raises(ActrecError, match="max_epochs or max_steps"):
        fit(served, trainer={"max_epochs": -1})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pose_share": 0}, "nothing would teach"),
        ({"pose_share": 0.9}, "no steps for the action"),
        ({"joints": "kinect20"}, "lack pelvis"),
        ({"pose_from": "nowhere"}, "no finished pose network"),
    ],
)
def test_bad_settings_are_refused(served, settings, cause):
    with pytest.raises(ActrecError, match=cause):
        built(served, **settings)


def comparison(figures, out):
    data = ["--data=data_modules.Folder", "--data.root", figures, *TWO_GROUPS, "--data.val_rounds=0"]
    return ["experiment", "end_to_end", *data, "--out", out, *TINY, *SMALL_ARGS, "--trainer.max_epochs=3"]


@pytest.mark.slow
def test_two_ranks_keep_a_frozen_part_frozen(figures, tmp_path):
    """Weight decay would move the pose network in the last phase, and so make it depend on that phase's rate."""
    rate = ["--branches.end_to_end.model.end_to_end=false", "--branches.end_to_end.model.last_rate=1"]
    done = actrec_process(*comparison(figures, tmp_path), *rate, "--trainer.devices=2", "--data.batch_size=4")
    assert done.returncode == 0, done.stderr
    one, other = (each.net for each in Recognizer.load(tmp_path, 0).ensemble.models[0].classifiers.values())
    torch.testing.assert_close(one.pose.state_dict(), other.pose.state_dict(), atol=0, rtol=0)
    assert not one.by_pose.reduce.weight.equal(other.by_pose.reduce.weight)


@pytest.mark.slow
def test_a_run_predicts_follows_a_video_and_exports(figures, tmp_path, json_lines):
    run, clip = tmp_path / "run", figures / "wave/actor01_take0.mp4"
    assert actrec(*comparison(figures, run), "--branches.separate=null") == 0
    assert json_lines("timeline", run, clip, "--threshold=0")
    assert actrec("export", run, tmp_path / "export") == 0
    assert_matches(tmp_path / "export", Recognizer.load(run), [clip])
