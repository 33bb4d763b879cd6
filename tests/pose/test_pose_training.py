import json
import math
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from safetensors.torch import load_file

from actrec import EndToEnd, PoseData, PoseEstimator, PoseSource, Recognizer, read_frames
from actrec.errors import ActrecError, BadFile
from actrec.experiment import callbacks
from actrec.experiment.pose_config import load_recipe
from actrec.inference.predictor import restored
from actrec.layouts import HUMAN17, KINECT20, MPII16, PENN13
from actrec.pose.squares import Square
from actrec.pose.trainable.network import Estimate, load_pose_net
from actrec.pose.trainable.pictures import Examples, FreshDraws, MixedCrops, PictureData, Pictures
from actrec.pose.trainable.targets import KNOWN, KNOWN_3D, POINT, make_targets
from actrec.pose.trained import TrainedPose, graph_digest
from actrec.runs import Run
from actrec.storage.specs import from_spec
from data_modules import MPII, Folder, Human36M
from tests.branches.test_end_to_end import QUIET, SMALL_ARGS
from tests.export.test_export import assert_matches
from tests.fake_datasets import write_ntu, write_penn_action
from tests.running import BY_ACTOR, TINY, actrec, actrec_process, experiment, only

SMALL_NET = {"backbone": "test_resnet", "pretrained": False, "size": 32, "width": 16, "blocks": 1, "deepest": 8}
SMALL = [f"--model.{name}={str(value).lower()}" for name, value in SMALL_NET.items()]


def body(count):
    """(joints, 3) metres from the camera, on Human3.6M's axes, and their pixels."""
    world = np.random.default_rng(count).uniform((-0.3, -0.8, 3.8), (0.3, 0.8, 4.2), (count, 3))
    return world, 32 + 100 * world[:, :2] / world[:, 2:]


def write_picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.full((64, 64, 3), 90, np.uint8))


def write_mpii(root):
    """Four training people, of whom one shares a picture with the two that are held out."""
    (root / "annotations").mkdir(parents=True)
    person = {"joints": [[-1.0, -1.0], *body(16)[1][1:].tolist()], "joints_vis": [0] + [1] * 15}
    for split, numbers in {"train": (1, 2, 3, 4), "val": (4, 5)}.items():
        people = [person | {"image": f"{number:09}.jpg", "center": [32, 32], "scale": 0.2} for number in numbers]
        (root / f"annotations/mpii_{split}.json").write_text(json.dumps(people))
        for each in people:
            write_picture(root / "images" / each["image"])
    return root


def write_human36m(root):
    (root / "annotation_body3d/fps10").mkdir(parents=True)
    world, image = (np.tile(np.column_stack([each, np.ones(17)]), (3, 1, 1)) for each in body(17))
    for split, subject in {"train": "S1", "test": "S9"}.items():
        names = [f"{subject}/{subject}_Eating.54138969/{subject}_Eating.54138969_{n:06}.jpg" for n in (1, 6, 11)]
        boxes = {"center": np.full((3, 2), 32.0), "scale": np.full(3, 0.2)}
        np.savez(root / f"annotation_body3d/fps10/h36m_{split}.npz", imgname=names, part=image, S=world, **boxes)
        for name in names:
            write_picture(root / "images" / name)
    return root


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    root = tmp_path_factory.mktemp("public")
    for name, write in {"ntu": write_ntu, "mpii": write_mpii, "h36m": write_human36m}.items():
        write(root / name)
    write_penn_action(root / "penn_action")
    return root


def gathered(name, *overrides):
    recipe = load_recipe(str(name), list(map(str, overrides)))
    recipe.data.gather(recipe.stage.module().layout)
    return recipe.data


def short_recipe(public, out, *overrides):
    """Three epochs of two steps on the two sets of pictures."""
    sources = ["--sources.ntu=null", "--model.joints=penn13", "--data.root", public, "--num_workers=0"]
    length = ["--epoch_pictures=8", "--batch_size=4", "--trainer.max_epochs=3"]
    return ["pose", "paper", *sources, *SMALL, *length, "--out", out, *overrides]


def test_the_papers_sources_meet_in_one_layout(public):
    found = (data := gathered("paper", "--data.root", public)).examples
    assert not data.lacking(KNOWN_3D)
    ntu, mpii, human = (found[name].train for name in ("ntu", "mpii", "human36m"))
    assert ntu.layout == KINECT20 and ntu.in_3d == len(ntu) > 0
    assert {clip.group for clip in found["ntu"].learnt} == {"p001", "p002"}  # 3 and 6 are the protocol's test subjects
    assert not set(ntu.paths) & set(found["ntu"].held_out.paths)
    assert (len(mpii), mpii.in_3d, len(found["mpii"].held_out), human.in_3d) == (3, 0, 2, 3)
    known = {name for name, flag in zip(KINECT20, mpii.targets[0, :, KNOWN], strict=True) if flag}
    assert known == set(KINECT20) & set(MPII16) - {"right_ankle"}
    wrist = human.targets[0, KINECT20.index("right_wrist")]
    np.testing.assert_allclose(wrist[POINT], body(17)[1][16], atol=1e-4)
    np.testing.assert_allclose(wrist[3:6], body(17)[0][16] - body(17)[0][0], atol=1e-5)


def test_the_layout_is_that_of_the_3d_sources_unless_it_is_named(public, tmp_path):
    (recipe := tmp_path / "mine.yaml").write_text(
        "extends: paper\nmodel: {joints: null}\nsources: {ntu: null, penn: {data: data_modules.PennAction}}"
    )
    found = gathered(recipe, "--data.root", public).examples
    assert found["penn"].train.layout == HUMAN17 and len(found["penn"].learnt) == 12
    assert gathered(recipe, "--data.root", public, "--model.joints=mpii16").lacking(KNOWN_3D) == ["neck", "headtop"]
    with pytest.raises(ActrecError, match="No source teaches left_hand"):
        gathered(recipe, "--data.root", public, "--model.joints=kinect20")


@pytest.mark.parametrize(("epoch", "rank"), [(0, 0), (3, 1)])
def test_every_batch_holds_the_set_proportions(public, epoch, rank):
    mpii, human = (kind(root=public).examples().train.named(PENN13) for kind in (MPII, Human36M))
    mixture, draws = MixedCrops([(mpii, 9), (human, 1)], 32, 60, seed=0), FreshDraws(range(120), 2, rank)
    draws.set_epoch(epoch)
    in_3d = np.array([bool(mixture[index]["targets"][:, KNOWN_3D].any()) for index in draws])
    assert in_3d.reshape(3, 20).sum(1).tolist() == [2, 2, 2]


class Interrupt(Callback):
    armed = False

    def on_train_epoch_start(self, trainer, module):
        if self.armed and trainer.current_epoch == 2:
            raise SystemExit(1)


@pytest.mark.slow
def test_a_resumed_fit_ends_as_an_unbroken_one(public, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(callbacks, "_WORK_PER_SAVE", 0)
    callback = f"--trainer.callbacks+={__name__}.Interrupt"
    assert actrec(*short_recipe(public, unbroken := tmp_path / "unbroken", callback)) == 0
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Interrupt, "armed", True)
        actrec(*short_recipe(public, resumed := tmp_path / "resumed", callback))
    assert any(resumed.glob("*.ckpt")) and not (resumed / "pose.json").exists()
    assert actrec(*short_recipe(public, resumed, callback)) == 0
    assert "goes on from its last checkpoint" in capsys.readouterr().err
    assert (resumed / "weights.safetensors").read_bytes() == (unbroken / "weights.safetensors").read_bytes()
    files = {"recipe.yaml", "metrics.csv", "scores.json", "weights.safetensors", "pose.onnx", "pose.json"}
    assert {path.name for path in resumed.glob("[!.]*")} == files
    assert len((resumed / "metrics.csv").read_text().splitlines()) == 1 + 3


@pytest.mark.slow
def test_two_ranks_train_one_network_and_score_each_picture_once(public, tmp_path):
    clips = ["--sources.ntu.share=0.1", "--trainer.devices=2"]
    done = actrec_process(*(each for each in short_recipe(public, tmp_path, *clips) if each != "--sources.ntu=null"))
    assert done.returncode == 0, done.stderr
    recipe = load_recipe(str(tmp_path / "recipe.yaml"))
    (model := recipe.stage.module()).build(model.design(model.layout))
    model.net.load_state_dict(load_file(tmp_path / "weights.safetensors"))
    alone = Trainer(**QUIET).test(model, datamodule=recipe.data, verbose=False)[2]
    scores = json.loads((tmp_path / "scores.json").read_text())["sources"]["human36m"]
    assert scores["PCK@0.2"] == pytest.approx(alone["test/PCK@0.2/dataloader_idx_2"])


def test_lightnings_options_reach_the_fit_and_a_fast_dev_run_leaves_nothing(public, tmp_path, capsys):
    options = ["--optimizer=SGD", "--optimizer.lr=0.25", "--lr_scheduler=StepLR", "--lr_scheduler.step_size=1"]
    _, name, *overrides = map(str, short_recipe(public, tmp_path, *options))
    recipe = load_recipe(name, [each for each in overrides if each not in ("--out", str(tmp_path))])
    (trainer := Trainer(max_epochs=1, enable_checkpointing=False, **QUIET)).fit(recipe.stage.module(), recipe.data)
    assert isinstance(trainer.optimizers[0], torch.optim.SGD) and trainer.optimizers[0].param_groups[0]["lr"] == 0.025
    assert recipe.settings["optimizer"]["init_args"]["lr"] == 0.25
    assert actrec(*short_recipe(public, tmp_path / "out", *options, "--trainer.fast_dev_run=true")) == 0
    assert "no network was written" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_it_learns_and_reloads_under_a_plain_trainer(figures, tmp_path):
    def fitted(lr, pictures):
        seed_everything(0, verbose=False)
        clips = PoseSource(Folder(root=figures, group_pattern=BY_ACTOR[1]), frames=4)
        data = PoseData(sources={"clips": clips}, batch_size=16, epoch_pictures=pictures)
        model = PoseEstimator(**SMALL_NET, lr=lr)
        (trainer := Trainer(max_epochs=1, default_root_dir=tmp_path, **QUIET)).fit(model, data)
        return trainer, model, data, trainer.test(model, data, verbose=False)[0]

    *_, untrained = fitted(0.0, 32)
    trainer, model, data, scores = fitted(0.01, 1600)
    assert untrained["test/PCK@0.2"] < 0.4 < 0.6 < scores["test/PCK@0.2"]
    assert scores["test/MPJPE"] < untrained["test/MPJPE"]
    loaded = PoseEstimator.load_from_checkpoint(trainer.checkpoint_callback.best_model_path, weights_only=True)
    assert loaded.layout == PENN13 and Trainer(**QUIET).test(loaded, data, verbose=False) == [scores]
    assert trainer.predict(loaded, data)[0].points.equal(trainer.predict(model, data)[0].points)


def test_a_run_of_format_1_finds_its_pose_network(tmp_path):
    manifest = json.loads((Path(__file__).parents[1] / "stored_run/run/run.json").read_text())
    digest = graph_digest(graph := b"a graph")
    settings = {"frames": 6, "people": 1, "joints": list(PENN13), "solid": True, "size": 64, "digest": digest}
    estimator = {"class_path": "actrec.pose.trained.TrainedPose", "init_args": settings}
    assert manifest["format"] == 1
    manifest["joints"]["init_args"]["estimator"] = estimator
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    (tmp_path / "pose").mkdir()
    (tmp_path / "pose/pose.onnx").write_bytes(graph)
    (tmp_path / "pose/pose.json").write_text(json.dumps({"format": 1, "digest": digest, "solid": True}))
    found = restored(from_spec(Run(tmp_path).manifest["joints"]), tmp_path).estimator
    assert found == TrainedPose(frames=6, joints=PENN13, has_3d=True, size=64, digest=digest)
    assert found.held.graph == graph


def test_a_damaged_cached_picture_is_cut_again(public):
    def picture():
        return Path(gathered("paper", "--data.root", public).examples["ntu"].train.paths[0])

    whole = picture().read_bytes()
    picture().write_bytes(whole[:200])
    assert picture().read_bytes() == whole


def test_scores_count_the_known_joints_alone(tmp_path):
    class Still(PoseEstimator):
        """Puts every joint at the hips, in the middle of the crop."""

        def forward(self, crops):
            return Estimate(None, torch.full((len(crops), 5, 2), 0.5), torch.zeros(len(crops), 5, 3), None)

    class Given(PictureData):
        def __init__(self, *targets):
            self.pictures = Pictures([str(tmp_path / "one.jpg")] * len(targets), np.concatenate(targets), layout)

        def examples(self):
            return Examples(self.pictures, self.pictures, "this test")

    write_picture(tmp_path / "one.jpg")
    world = np.array([[[0, 0, 0], [0.1, 0.1, 0], [-0.3, -0.4, 0], [0.3, 0.4, 0], [9, 9, 9]]])
    layout = ("pelvis", "spine", "head", "left_ankle", "nose")
    targets = make_targets(layout, world[..., 0] < 9, 32 + 50 * world[..., :2], world)
    in_2d = make_targets(layout, world[..., 0] < 9, 32 + 50 * world[..., :2], None)
    sources = {"mixed": PoseSource(Given(targets, in_2d)), "2D": PoseSource(Given(in_2d))}
    model, data = Still(**SMALL_NET, joints=list(layout)), PoseData(sources=sources, batch_size=1)
    logged = Trainer(**QUIET).test(model, data, verbose=False)
    scores, only_2d = ({name.split("/")[1]: value for name, value in each.items()} for each in logged)
    assert scores == pytest.approx({"PCK@0.05": 1 / 4, "PCK@0.2": 2 / 4, "MPJPE": (141.42 + 1000) / 4}, abs=0.01)
    assert math.isnan(only_2d["MPJPE"])


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("annotations/mpii_val.json", "[{", "not MPII's joints"),
        ("annotations/mpii_val.json", '[{"image": "a.jpg", "joints": [[1, 2]]}]', "not MPII's joints"),
        ("annotations/mpii_val.json", None, "no such file"),
        ("images/000000002.jpg", None, "1 of its 4 pictures are missing"),
    ],
)
def test_a_broken_set_of_pictures_is_named(tmp_path, file, content, cause):
    path = write_mpii(tmp_path) / file
    path.write_text(content) if content else path.unlink()
    with pytest.raises(BadFile, match=cause):
        MPII(root=tmp_path).examples()


@pytest.mark.real_data
def test_real_mpii_people_stand_upright(real_data):
    targets = MPII(root=real_data("mpii"), train=None).examples().held_out.targets
    head, hips = (targets[:, MPII16.index(name)] for name in ("head_top", "pelvis"))
    both = (head[:, KNOWN] * hips[:, KNOWN]) > 0
    assert (head[both, 1] < hips[both, 1]).mean() > 0.8


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["nonesuch"], "one of demo, folder, paper"),
        (["demo", "--sources.clip.share=1"], "Its sources are clips"),
        (["demo", "--sources.clips.share=-1"], "sources.clips: share is -1"),
        (["demo", "--sources.clips=null"], "no source to train on"),
        (["demo", "--batch_size=0"], "batch_size is 0"),
        (["demo", "--model.sise=64"], "sise"),
        (["paper", "--data.root=nowhere"], "sources.ntu: "),
    ],
)
def test_a_bad_recipe_is_refused_and_leaves_nothing(tmp_path, capsys, args, cause):
    assert actrec("pose", *args, "--out", tmp_path / "out") == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "cause"), [("pose.json", "finished pose network"), ("recipe.yaml", "other files")])
def test_a_folder_in_use_is_not_overwritten(tmp_path, capsys, name, cause):
    for file in {name, ".actrec-pose"} if name == "pose.json" else {name}:
        (tmp_path / file).write_text("mine")
    assert actrec("pose", "demo", "--out", tmp_path) == 1
    assert cause in capsys.readouterr().err and {path.read_text() for path in tmp_path.iterdir()} == {"mine"}


@pytest.fixture(scope="module")
def network(figures, tmp_path_factory):
    """Trained on two of the three actors, for just long enough to find them."""
    out = tmp_path_factory.mktemp("network") / "pose"
    short = ["--trainer.max_epochs=1", "--epoch_pictures=3200", "--batch_size=16", "--model.lr=0.01"]
    assert actrec("pose", "folder", "--data.root", figures, *BY_ACTOR, "--out", out, *SMALL, *short) == 0
    return out


@pytest.mark.slow
def test_the_estimator_gives_the_trained_networks_joints(network, figures):
    scores = json.loads((network / "scores.json").read_text())["sources"]["clips"]
    assert (scores["train_pictures"], scores["held_out_pictures"]) == (256, 128) and scores["PCK@0.2"] > 0.8
    estimator, rgb = TrainedPose.load(network), read_frames(figures / "wave/actor01_take0.mp4", [0, 1])
    net = load_pose_net(network).eval()
    square = Square(128, 96, 150)
    expected = net(torch.tensor(square.cut(rgb[0], 32)).float()[None])[1][-1].points[0].detach().numpy()
    np.testing.assert_allclose(estimator.locate(rgb[0], square).image[0, 0], square.to_image(expected), atol=0.05)

    skeleton, truth = estimator.estimate(rgb), np.load(figures / "wave/actor01_take0.npz")["image"][:2]
    assert skeleton.confidence.any(-1).all() and np.median(np.linalg.norm(skeleton.image[0] - truth, axis=-1)) < 20
    assert skeleton.world[0, 0, PENN13.index("head"), 1] > 0.3  # y is up, as BlazePose's is


@pytest.mark.slow
def test_it_stands_in_for_blazepose_in_a_run_that_is_moved(network, figures, tmp_path, json_lines, capsys, monkeypatch):
    monkeypatch.setenv("ACTREC_MODELS", str(figures / "wave/actor01_take0.mp4"))  # no folder: BlazePose cannot load
    own, run, clip = shutil.copytree(network, tmp_path / "own"), tmp_path / "moved", figures / "wave/actor01_take0.mp4"
    settings = [*BY_ACTOR, *only("pose"), "--data.val_rounds=0", "--data.pose_frames=6", "--data.estimator", own]
    results = experiment("folder", figures, tmp_path / "run", *settings)
    assert any("trained on 16 of the 24 test clips" in note for note in results["notes"])
    shutil.rmtree(own)
    shutil.move(tmp_path / "run", run)

    whole, person = json_lines("predict", run, clip), json_lines("predict", run, clip, "--per-person", "--people=1")
    assert whole[0]["label"] and whole[0]["scores"] == person[0]["scores"]
    assert json_lines("timeline", run, clip, "--threshold=0")
    assert any("16 of the 24" in note for note in json_lines("evaluate", run, "--data.root", figures)[0]["notes"])
    for command in ("predict", "timeline"):
        assert actrec(command, run, clip, "--per-person") == 1 and "follows one person" in capsys.readouterr().err
    assert actrec("export", run, tmp_path / "export", "--fold=0") == 0
    assert_matches(tmp_path / "export", Recognizer.load(run, 0), [clip])
    (run / "pose/pose.onnx").write_bytes(b"other")
    assert actrec("predict", run, clip) == 1 and "checksum is wrong" in capsys.readouterr().err


@pytest.mark.slow
def test_end_to_end_training_can_start_from_it(network, figures, tmp_path):
    data = ["--data=data_modules.Folder", "--data.root", figures, *BY_ACTOR, "--data.val_rounds=0"]
    start = [f"--model.pose_from={network}", "--model.pose_share=0", "--branches.end_to_end=null"]
    assert actrec("experiment", "end_to_end", *data, "--out", tmp_path, *TINY, *SMALL_ARGS, *start) == 0
    assert "trained on 16 of the 24 test clips" in (tmp_path / "results.json").read_text()
    frozen = Recognizer.load(tmp_path, 0).ensemble.models[0].classifiers["separate"].net.pose
    torch.testing.assert_close(frozen.state_dict(), load_pose_net(network).state_dict(), atol=0, rtol=0)


@pytest.mark.slow
def test_a_checkpoint_that_started_from_it_needs_its_folder_no_more(network, figures, tmp_path):
    own, data = shutil.copytree(network, tmp_path / "own"), Folder(root=figures, group_pattern=BY_ACTOR[1])
    model = EndToEnd(pose_from=own, pose_share=0, frame_size=48, frames=4, window=2, width=8)
    (trainer := Trainer(max_steps=2, default_root_dir=tmp_path, **QUIET)).fit(model, data)
    shutil.rmtree(own)
    loaded = EndToEnd.load_from_checkpoint(trainer.checkpoint_callback.best_model_path, weights_only=True)
    assert trainer.predict(loaded, data)[0].equal(trainer.predict(model, data)[0])
