"""The papers' experiments, and the parts that only they use."""

import hashlib
import json

import cv2
import numpy as np
import pytest
import torch
import yaml

from actrec import Recognizer, read_frames
from actrec.branches.pose.module import Pose
from actrec.errors import ActrecError, BadFile
from actrec.experiment import built_in
from actrec.experiment.config import load_experiment
from actrec.features import backbones, device
from actrec.features.backbones import GOOGLENET, Backbone, timm_config
from actrec.features.backbones.encoder import load_encoder
from actrec.features.clip import ClipReader, JointSource
from actrec.features.joints import Joints
from actrec.layers.saving import load_net
from actrec.layouts import BLAZEPOSE33, KINECT20, PENN13
from actrec.pose.blazepose import BlazePose
from actrec.records import Recording
from actrec.runs import Run
from tests import fake_datasets as fake
from tests.branches.building import build
from tests.branches.test_skeleton_nets import PLAIN, built
from tests.export.test_export import assert_matches
from tests.pose.test_blazepose import scene
from tests.running import TINY, actrec

CPU = torch.device("cpu")
SMALL = "--model.backbone=test_resnet --model.pretrained=false --model.size=32 --model.frames=4 --model.hidden=8"
CUBES = f"{SMALL} --model.grid=2 --model.window=2 --trainer.max_steps=2"
POSES = f"""{CUBES} --model.steps=12 --branches.estimated.model.joints.max_frames=2
    --model.frame_size=48 --model.pose_width=8 --model.width=8 --branches.appearance.trainer.max_steps=-1"""
TRACKS = "--model.side=128 --model.scales=1 --model.max_frames=16 --model.tracks=64 --model.gaussians=2"

ATTENTION = "softmax average_pooled max_pooled attention lambda_1 lambda_10 fusion"
FROM_RGB = "attention estimated appearance fusion"
PAPER_B = "last_step deep_temporal pcnn pcnn_selected fusion"
ABLATIONS = {  # two rows, and all that differs between them
    ("average_pooled", "max_pooled"): {},
    ("average_pooled", "lambda_1"): {},
    ("attention", "lambda_1"): {"penalty": (0, 1)},
    ("attention", "lambda_10"): {"penalty": (0, 10)},
    ("no_expansion", "expansion"): {"expansion": (0, 512)},
    ("last_step", "deep_temporal"): {"every_step": (False, True), "svm_c": (None, 100)},
    ("pcnn", "pcnn_selected"): {"select": (False, True)},
}


def with_a_person(root):
    """Put a figure that BlazePose finds into every frame, with the old picture in a corner."""

    def repaint(picture):
        rgb = scene((120, 110))
        rgb[: fake.HEIGHT, : fake.WIDTH] = picture
        return rgb

    for path in root.rglob("*.jpg"):
        cv2.imwrite(str(path), repaint(cv2.imread(str(path)))[..., ::-1])
    for path in root.rglob("*.avi"):
        fake.encode(path, [repaint(picture) for picture in read_frames(path)])
    return root


EXPERIMENTS = {
    "paper_a_ucf11": (fake.write_ucf11, f"{CUBES} --model.backbone=googlenet", ATTENTION),
    "paper_a_hmdb51": (fake.write_hmdb51, CUBES, ATTENTION),
    "paper_a_hollywood2": (fake.write_hollywood2, CUBES, ATTENTION),
    "paper_a_nw_ucla": (
        lambda root: with_a_person(fake.write_nw_ucla_original(root)),
        POSES,
        f"no_expansion expansion {FROM_RGB}",
    ),
    "paper_a_penn_action": (
        lambda root: with_a_person(fake.write_penn_action(root)),
        POSES,
        f"with_attention with_pose {FROM_RGB}",
    ),
    "paper_a_ntu": (lambda root: with_a_person(fake.write_ntu(root)), POSES, f"with_attention with_pose {FROM_RGB}"),
    "paper_a_jhmdb": (
        lambda root: with_a_person(fake.write_hmdb51(root)),
        f"{CUBES} --model.person_size=32",
        f"softmax average_pooled max_pooled with_attention with_pose {FROM_RGB}",
    ),
    "paper_b_jhmdb": (
        lambda root: with_a_person(fake.write_hmdb51(root)),
        f"{SMALL} {TRACKS} --model.side=480",
        f"{PAPER_B} trajectories with_trajectories",
    ),
    "paper_b_msr_daily": (fake.write_msr_daily, SMALL, PAPER_B),
    "paper_b_cad60": (fake.write_cad60, SMALL, PAPER_B),
    "paper_b_ntu": (fake.write_ntu, f"{SMALL} {TRACKS}", f"{PAPER_B} trajectories with_trajectories"),
}


def run(name, root, out, overrides):
    assert actrec("experiment", name, "--data.root", root, "--out", out, *TINY, *overrides.split()) == 0
    return json.loads((out / "results.json").read_text())


def test_every_paper_experiment_is_listed_here():
    assert {name for name in built_in() if name.startswith("paper_")} == set(EXPERIMENTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_paper_experiment_gives_every_row_of_its_tables(name, tmp_path):
    write, overrides, rows = EXPERIMENTS[name]
    results = run(name, write(tmp_path / "data"), tmp_path / "run", overrides)
    assert set(results["scores"]) == set(rows.split())
    assert results["metric"] == ("mAP" if "hollywood2" in name else "accuracy")
    finished = Run.finished(tmp_path / "run")
    logits = [finished.scores(0, branch, "test").logits for branch in finished.manifest["branches"]]
    assert all(each.size and np.isfinite(each).all() for each in logits)
    settings = yaml.safe_load(finished.config_file.read_text())["branches"]
    for (first, second), expected in ABLATIONS.items():
        if second in rows.split():
            before, after = (settings[row]["model"]["init_args"] for row in (first, second))
            assert {key: (before[key], after[key]) for key in before if before[key] != after[key]} == expected


@pytest.mark.slow
def test_without_video_only_the_kinect_rows_run(tmp_path):
    results = run("paper_a_nw_ucla", fake.write_nw_ucla(tmp_path / "data"), tmp_path / "run", POSES)
    assert set(results["scores"]) == {"no_expansion", "expansion"}


@pytest.mark.slow
def test_estimated_joints_and_baselines_predict_and_export(tmp_path):
    root = with_a_person(fake.write_msr_daily(tmp_path / "data"))
    (config := tmp_path / "mixed.yaml").write_text("""
data: {class_path: data_modules.MSRDaily, val_rounds: 0}
model: {hidden: 8, layers: 1, steps: 2, cues: false, statistics: 0, mirror: false}
branches:
  kinect: {model: {class_path: actrec.Pose}}
  estimated: {model: {class_path: actrec.Pose, estimate: true, pad: true, align: false, joints: {max_frames: 2}}}
  max_pooled: {model: {class_path: actrec.MaxLSTM, person_size: null, grid: 2, window: 2}}
fusion: {model: {class_path: actrec.Fusion, branches: [estimated, max_pooled]}}
""")
    run(config, root, tmp_path / "run", SMALL)
    recognizer = Recognizer.load(tmp_path / "run")
    layouts = [load_net(recognizer.run.stage(0, name)).layout for name in ("kinect", "estimated")]
    assert layouts == [KINECT20, BLAZEPOSE33]

    clip = "a08_s02_e01"
    video = (root / f"{clip}_rgb.avi").rename(tmp_path / "alone.avi")
    logits = recognizer.ensemble.models[0].logits(recognizer.features(recognizer.open(video)))[0]
    saved = [recognizer.run.scores(0, name, "test").select([clip]).logits[0] for name in recognizer.extractors]
    np.testing.assert_allclose(logits, saved, atol=1e-4)

    assert actrec("export", tmp_path / "run", tmp_path / "export") == 0
    assert list((tmp_path / "export/pose").glob("*.tflite"))
    assert all(assert_matches(tmp_path / "export", recognizer, [video])[0]["votes"].values())


def test_a_branch_estimates_the_joints_that_a_whole_run_would(tmp_path):
    video = fake.encode(tmp_path / "walk.avi", [scene((100 + 4 * step, 110)) for step in range(9)])
    joints = Joints(max_frames=3, people=1)
    clip = ClipReader(Recording("walk", video=video), JointSource(BLAZEPOSE33, estimator=BlazePose(frames=3)), None)
    [features] = device.CPU.extract([clip.prepare([Pose(estimate=True, joints=joints).extractor(), joints])])
    own, the_runs = features.values()
    assert own.shape == (3, 1, 33, 5)
    np.testing.assert_array_equal(own, the_runs)


def test_the_pose_lstm_reads_a_padded_clip_up_to_its_last_frame():
    branch = built(Pose, (1, 13, 5), pad=True, **PLAIN).eval().requires_grad_(False)
    features, lengths, targets = torch.rand(2, 5, 1, 13, 5), [5, 3], torch.eye(3)[:2]
    alone = [
        branch.net(clip[None, :n], torch.ones(1, n, dtype=bool)) for clip, n in zip(features, lengths, strict=True)
    ]
    inputs, mask = branch.classifier.sample(features, torch.tensor(lengths))
    expected = torch.nn.functional.cross_entropy(torch.cat(alone), targets)
    assert branch.loss(inputs[:, 0], mask[:, 0], targets).item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "branch", "shape"),
    [("paper_a_ucf11", "attention", (7, 7, 1024)), ("paper_b_cad60", "pcnn", (7, 7, 2048))],
)
def test_a_frozen_backbone_has_the_papers_shape(name, branch, shape):
    backbone = load_experiment(name, ["--model.pretrained=false"]).branches[branch].module().extractor().backbone
    assert backbone.name == GOOGLENET or timm_config(backbone.name).hf_hub_id
    maps, _ = load_encoder.__wrapped__(backbone, CPU)(torch.from_numpy(scene((112, 112), size=(224, 224)))[None])
    assert maps.shape[1:] == shape
    assert maps.half().std() > 0


@pytest.mark.slow
def test_the_appearance_branch_reads_inception_v4s_entry_flow():
    branch = load_experiment("paper_a_penn_action", ["--model.pretrained=false"]).branches["appearance"].module()
    assert timm_config(branch.backbone).hf_hub_id
    build(branch, (384, 384, 3), 2, PENN13)
    with torch.no_grad():
        visual, estimates = branch.classifier.net.pose.eval()(torch.zeros(1, 256, 256, 3))
    assert visual.shape == (1, 384, 32, 32)
    assert [each.log_maps.shape for each in estimates] == [(1, 13, 32, 32)] * 4


@pytest.fixture
def googlenet_source(tmp_path, monkeypatch):
    """Download GoogLeNet from a file of this test's, into an empty folder."""
    monkeypatch.setenv("ACTREC_MODELS", str(tmp_path / "models"))

    def offer(name, content=None):
        if content is not None:
            (tmp_path / name).write_bytes(content)
        monkeypatch.setattr(backbones, "GOOGLENET_URL", (tmp_path / name).as_uri())

    return offer


@pytest.mark.slow
def test_googlenet_gives_torchvisions_features(googlenet_source, tmp_path):
    from torchvision.models import GoogLeNet, GoogLeNet_Weights

    assert GoogLeNet_Weights.DEFAULT.url == backbones.GOOGLENET_URL
    torch.manual_seed(1)
    theirs = GoogLeNet(init_weights=False, transform_input=True).eval().requires_grad_(False)
    for weight in (each for each in theirs.parameters() if each.ndim == 4):
        torch.nn.init.kaiming_normal_(weight)
    torch.save(theirs.state_dict(), tmp_path / "saved")
    content = (tmp_path / "saved").read_bytes()
    googlenet_source(f"googlenet-{hashlib.sha256(content).hexdigest()[:8]}.pth", content)

    images = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    _, summary = load_encoder.__wrapped__(Backbone(GOOGLENET, 64), CPU)(images)
    prepare = GoogLeNet_Weights.DEFAULT.transforms(crop_size=64, resize_size=64)
    np.testing.assert_allclose(theirs.fc(summary), theirs(prepare(images.permute(0, 3, 1, 2))), atol=1e-3)


def test_a_failed_download_of_googlenet_names_the_remedy(googlenet_source):
    googlenet_source("googlenet-00000000.pth")
    with pytest.raises(ActrecError, match=r"^The weights of googlenet could not be downloaded .* put .* in .*models"):
        Backbone(GOOGLENET, 224).fingerprint()
    googlenet_source("googlenet-00000000.pth", b"<html>Please log in</html>")
    with pytest.raises(BadFile, match="checksum is wrong"):
        Backbone(GOOGLENET, 224).fingerprint()
