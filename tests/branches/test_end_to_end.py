import pytest
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import ModelCheckpoint

from actrec import EndToEnd, Recognizer
from actrec.branches.base import Task
from actrec.branches.end_to_end.network import person_squares
from actrec.errors import ActrecError
from actrec.experiment.launch import Ranks
from actrec.features.clip import JointSource
from actrec.layouts import PENN13
from actrec.pose.squares import ROOM
from actrec.training.catalog import read_catalog
from actrec.training.dataset import Clips
from actrec.training.extraction import extract_all
from data_modules import Folder
from tests.export.test_export import assert_matches
from tests.running import TINY, TWO_GROUPS, actrec, actrec_process

SMALL = {"backbone": "test_resnet", "pretrained": False, "size": 32, "frame_size": 48, "pose_width": 8, "width": 8}
SMALL |= {"frames": 4, "window": 2, "pose_frames": 2}
SMALL_ARGS = [f"--model.{name}={str(value).lower()}" for name, value in SMALL.items()]
THIRDS = {"pose_share": 1 / 3, "last_share": 1 / 3}


@pytest.fixture(scope="module")
def served(figures):
    """Eight of the figures' clips with their joints, and their task. An epoch is two steps."""
    data, branch = Folder(root=figures, epoch_clips=8), EndToEnd(**SMALL)
    catalog = read_catalog(data)
    catalog.recordings = catalog.recordings[::3]
    extractors = [branch.extractor(), branch.supervision()]
    frames, joints = extract_all(catalog, extractors, JointSource(PENN13), Ranks(torch.device("cpu"))).values()
    ids, labels = list(frames.paths), catalog.listing.labels
    targets = labels.encode([each.labels for each in catalog.recordings])
    clips = Clips(ids, list(frames.paths.values()), targets, targets.argmax(1), [joints.paths[each] for each in ids])
    return data.serving(clips, Clips([], [], targets[:0], targets[:0, 0]), 4), Task(labels, frames.shape, PENN13)


def built(task, **settings):
    seed_everything(0, verbose=False)
    branch = EndToEnd(**SMALL | settings)
    branch.build(task)
    return branch


class Changes(Callback):
    """Which parts each epoch changes, buffers included."""

    def __init__(self):
        self.parts = []

    def on_train_epoch_start(self, trainer, module):
        seed_everything(trainer.current_epoch, verbose=False)
        self.before = {name: value.clone() for name, value in module.net.state_dict().items()}

    def on_train_epoch_end(self, trainer, module):
        changed = [name for name, value in module.net.state_dict().items() if not value.equal(self.before[name])]
        self.parts.append({"pose" if name.startswith("pose.") else "heads" for name in changed})


def fit(served, *callbacks, checkpoint=None, precision="32-true", **settings):
    data, task = served
    branch, changes = built(task, **THIRDS | settings), Changes()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    trainer = Trainer(
        max_epochs=3,
        callbacks=[changes, *callbacks],
        enable_checkpointing=bool(callbacks),
        precision=precision,
        **quiet,
    )
    trainer.fit(branch, datamodule=data.serving(data.train, data.val, 4), ckpt_path=checkpoint)
    return branch, changes.parts


@pytest.mark.parametrize("head", [0, 1], ids=["pose", "appearance"])
def test_the_action_loss_reaches_the_backbone_and_the_heat_maps(served, head):
    """With the other head's input cut off. The pose head sees nothing but soft-argmax's coordinates."""
    data, task = served
    branch, batch = built(task), data.train.collate([0, 3, 6])
    net, squares, passes = branch.net, torch.tensor([0.5, 0.5, 0.6, 0]).expand(3, 4, 4), []
    net.pose.backbone.register_forward_hook(lambda *_: passes.append(1))
    images = list(net.describe(net.crop(batch["features"].float(), squares), squares))
    images[1 - head] = images[1 - head].detach()
    branch.cross_entropy(net.block_logits(*images), batch["targets"]).mean().backward()
    assert len(passes) == 1
    assert net.pose.stack[-1].heat.weight.grad.any() and next(net.pose.backbone.parameters()).grad.any()


def test_the_supervision_lies_on_the_figure_in_the_same_frames(served):
    batch = served[0].train.collate(list(range(8)))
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
        ({"precision": "bf16-mixed", "dimensions": 3, "pose_weight": 1, "optimizer": "adam"}, {"pose", "heads"}),
    ],
)
def test_each_stage_changes_only_its_own_parts(served, settings, last):
    branch, parts = fit(served, **settings)
    assert parts == [{"pose"}, {"heads"}, last]
    assert all(value.isfinite().all() for value in branch.state_dict().values())


def test_a_fit_resumed_in_any_stage_ends_as_an_unbroken_one(served, tmp_path):
    whole, _ = fit(served, ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1), pose_share=0.5)
    for epoch in (0, 1):
        resumed, parts = fit(served, checkpoint=tmp_path / f"epoch={epoch}.ckpt", pose_share=0.5)
        assert len(parts) == 2 - epoch
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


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
        built(served[1], **settings)


def comparison(figures, out):
    data = ["--data=data_modules.Folder", "--data.root", figures, *TWO_GROUPS, "--data.val_rounds=0"]
    return ["experiment", "end_to_end", *data, "--out", out, *TINY, *SMALL_ARGS, "--trainer.max_epochs=3"]


@pytest.mark.slow
def test_two_ranks_keep_a_frozen_part_frozen(figures, tmp_path):
    """Weight decay would move the pose network in the last stage, and so make it depend on that stage's rate."""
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
