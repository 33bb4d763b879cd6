import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from actrec import Recognizer, read_frames
from actrec.errors import ActrecError, BadFile
from actrec.pose.trainable.targets import KNOWN, POINT, KNOWN_3D, make_targets
from actrec.layouts import HUMAN17, KINECT20, MPII16, PENN13
from actrec.pose.trainable.network import Estimate, PoseDesign, load_pose_net
from actrec.pose.squares import Square
from actrec.pose.trained import TrainedPose
from actrec.training import resume
from actrec.training.heartbeat import Heartbeat
from actrec.experiment.pose_config import load_recipe
from actrec.pose.trainable.pictures import FreshDraws, Mixture, Pictures
from actrec.pose.trainable.data import PoseFit, gather_examples, lacking, score
from actrec.experiment.launch import Ranks
from data_modules import MPII, Human36M
from tests.fake_datasets import write_ntu, write_penn_action
from tests.running import BY_ACTOR, TINY, actrec, experiment, only
from tests.branches.test_end_to_end import SMALL_ARGS
from tests.export.test_export import assert_matches

CPU = torch.device("cpu")
SMALL = ["--model.backbone=test_resnet", "--model.pretrained=false", "--model.size=32", "--model.width=16"]
SMALL += ["--model.blocks=1", "--model.deepest=8"]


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


def examples_of(name, *overrides):
    return gather_examples(load_recipe(str(name), list(map(str, overrides))), Ranks(CPU))


def test_the_papers_sources_meet_in_one_layout(public):
    found = examples_of("paper", "--data.root", public)
    assert not lacking(found, KNOWN_3D)
    ntu, mpii, human = (found[name].train for name in ("ntu", "mpii", "human36m"))
    assert ntu.layout == KINECT20 and ntu.in_3d == len(ntu) > 0
    assert {clip.group for clip in found["ntu"].learnt} == {"P001", "P002"}  # 3 and 6 are the protocol's test subjects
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
    found = examples_of(recipe, "--data.root", public)
    assert found["penn"].train.layout == HUMAN17 and len(found["penn"].learnt) == 12
    assert lacking(examples_of(recipe, "--data.root", public, "--model.joints=mpii16"), KNOWN_3D) == ["neck", "headtop"]
    with pytest.raises(ActrecError, match="No source teaches left_hand"):
        examples_of(recipe, "--data.root", public, "--model.joints=kinect20")


@pytest.mark.parametrize(("epoch", "rank"), [(0, 0), (3, 1)])
def test_every_batch_holds_the_set_proportions(public, epoch, rank):
    flat, solid = (kind(root=public).examples().train.named(PENN13) for kind in (MPII, Human36M))
    mixture, draws = Mixture([flat, solid], [9, 1], 32, 60, seed=0), FreshDraws(60, rank, 2)
    draws.set_epoch(epoch)
    in_3d = np.array([bool(mixture[index]["targets"][:, KNOWN_3D].any()) for index in draws])
    assert in_3d.reshape(3, 20).sum(1).tolist() == [2, 2, 2]


def test_a_resumed_fit_ends_as_an_unbroken_one(public, tmp_path, monkeypatch):
    monkeypatch.setattr(resume, "_WORK_PER_SAVE", 0)
    sources = ["--sources.ntu=null", "--model.joints=penn13", "--data.root", str(public), "--num_workers=0"]
    recipe = load_recipe("paper", [*sources, *SMALL, "--epoch_pictures=8", "--batch_size=4", "--trainer.max_epochs=3"])
    train = {name: each.train for name, each in gather_examples(recipe, Ranks(CPU)).items()}
    PoseFit(recipe, train, tmp_path / "unbroken").run(Ranks(CPU))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Heartbeat, "on_train_epoch_end", lambda *_: sys.exit(1))
        PoseFit(recipe, train, tmp_path / "resumed").run(Ranks(CPU))
    assert any(tmp_path.glob("resumed/*.ckpt"))
    PoseFit(recipe, train, tmp_path / "resumed").run(Ranks(CPU))
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in ("unbroken", "resumed")}) == 1


def test_a_damaged_cached_picture_is_cut_again(public):
    def picture():
        return Path(examples_of("paper", "--data.root", public)["ntu"].train.paths[0])

    whole = picture().read_bytes()
    picture().write_bytes(whole[:200])
    assert picture().read_bytes() == whole


def test_scores_count_the_known_joints_alone(tmp_path):
    class Still(torch.nn.Module):
        """Puts every joint at the hips, in the middle of the crop."""

        design = PoseDesign(joints=(), backbone="", size=32, stride=4, deepest=4, width=1, blocks=1)

        def forward(self, crops):
            return None, [Estimate(None, torch.full((1, 5, 2), 0.5), torch.zeros(1, 5, 3), None)]

    write_picture(tmp_path / "one.jpg")
    world = np.array([[[0, 0, 0], [0.1, 0.1, 0], [-0.3, -0.4, 0], [0.3, 0.4, 0], [9, 9, 9]]])
    layout = ("pelvis", "spine", "head", "left_ankle", "nose")
    targets = make_targets(layout, world[..., 0] < 9, 32 + 50 * world[..., :2], world)
    scores = score(Still(), Pictures([str(tmp_path / "one.jpg")], targets, layout), 4, CPU)
    assert scores == pytest.approx({"PCK@0.05": 1 / 4, "PCK@0.2": 2 / 4, "MPJPE": (141.42 + 1000) / 4}, abs=0.01)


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
        (["demo", "--sources.clips.share=-1"], "share is -1"),
        (["demo", "--sources.clips=null"], "no source to train on"),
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
    net = load_pose_net(network, PoseDesign(**estimator.held.card["net"])).eval()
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
    torch.testing.assert_close(frozen.state_dict(), load_pose_net(network, frozen.design).state_dict(), atol=0, rtol=0)
