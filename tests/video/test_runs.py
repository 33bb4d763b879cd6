"""Runs of the video branch: frozen, from names alone, and fine-tuned."""

import shutil

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from safetensors.torch import load_file

from actrec import Recognizer, VideoModel, read_frames
from actrec.branches.video import module
from actrec.branches.video.text import trust, words
from actrec.features.backbones.encoder import build_encoder
from actrec.runs import Run
from data_modules import Folder
from tests.branches.test_contract import QUIET
from tests.export.test_export import assert_matches
from tests.inference.test_new_clips import write_video
from tests.running import BY_ACTOR, TINY, TWO_GROUPS, actrec, actrec_process
from tests.video.models import FAMILIES

CLIP = "wave/actor01_take0.mp4"
ONE_FIT = [*TWO_GROUPS, "--data.fold=0", "--data.val_rounds=0"]


def fast(root, out, backbone, *options):
    assert (
        actrec("experiment", "fast", "--data.root", root, "--out", out, *TINY, "--model.backbone", backbone, *options)
        == 0
    )
    return out


def fit(data, backbone, epochs=1, **settings):
    torch.manual_seed(0)
    model = VideoModel(backbone=backbone, **settings)
    (trainer := Trainer(max_epochs=epochs, enable_checkpointing=False, **QUIET)).fit(model, data)
    return model, trainer


@pytest.fixture
def data(figures):
    return Folder(root=figures, group_pattern=BY_ACTOR[1], batch_size=8, epoch_clips=16, val_rounds=0)


@pytest.fixture(scope="module")
def zero_shot(small_model, tmp_path_factory):
    out, classes = (
        tmp_path_factory.mktemp("zero") / "run",
        ["wave", "Squat=bends down", "squat = crouches", "lift ball"],
    )
    assert (
        actrec("zero-shot", "--classes", *classes, "--backbone", small_model("xclip"), "--out", out, "--seconds=2") == 0
    )
    return out


def test_a_run_predicts_what_it_scored_and_runs_in_a_timeline(figures, small_model, tmp_path, json_lines):
    run = fast(figures, tmp_path / "run", small_model("xclip"), *ONE_FIT, "--model.person=true")
    saved, recognizer = Run(run).scores(0, "fusion", "test"), Recognizer.load(run)
    scores = recognizer.predict(figures / saved.ids[0]).scores
    assert [scores[name] for name in saved.classes] == pytest.approx(torch.tensor(saved.logits[0]).softmax(0), abs=1e-3)
    features = recognizer.features(recognizer.open(figures / CLIP))["video"]
    assert features.shape == (1, 2, 4, 1, 16) and features[0, 1].any() and (features[0, 0] != features[0, 1]).any()
    assert json_lines("timeline", run, figures / CLIP, "--threshold=0", "--label-unfamiliar")


@pytest.mark.slow
@pytest.mark.parametrize("tune", [0, 1])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_gives_the_runs_probabilities(family, tune, figures, small_model, tmp_path, in_float32):
    settings = [f"--model.tune={tune}", "--model.seconds=1", "--model.person=true"]
    run = fast(figures, tmp_path / "run", small_model(family), *ONE_FIT, *settings)
    assert actrec("export", run, tmp_path / "export") == 0
    assert "transformers" not in (tmp_path / "export/requirements.txt").read_text()
    assert len(list(tmp_path.glob("export/backbones/*.onnx"))) == 1 - tune
    assert_matches(tmp_path / "export", Recognizer.load(run), [figures / CLIP, figures / "squat/actor02_take1.mp4"])


@pytest.mark.parametrize(("name", "text"), [("brush_hair", "brush hair"), ("ApplyEyeMakeup", "apply eye makeup")])
def test_a_folders_name_is_read_as_words(name, text):
    assert words(name) == text


@pytest.mark.parametrize("multilabel", [False, True])
def test_names_are_trusted_only_where_they_tell_the_clips_apart(multilabel):
    torch.manual_seed(0)
    targets = torch.eye(12)
    assert trust(5 * targets + torch.randn(12, 12), targets, multilabel) > 0.3
    assert sum(trust(torch.randn(12, 12), targets, multilabel) > 0 for _ in range(100)) <= 3


def test_the_head_starts_from_names_that_help_and_is_unchanged_by_others(data, small_model, monkeypatch):
    plain, _ = fit(data, small_model("xclip"), text=False)
    named, _ = fit(data, small_model("xclip"))  # a random model's text means nothing
    torch.testing.assert_close(named.net.state_dict(), plain.net.state_dict())
    batch = data.train_set.__getitems__(list(range(len(data.train_set))))
    vectors = plain.net.pool(batch["features"].float())[:, 0, 0]
    telling = 10 * torch.linalg.lstsq(vectors, batch["targets"] - 0.25, driver="gelsd").solution.T
    monkeypatch.setattr(module, "class_vectors", lambda *_: telling)
    helped, _ = fit(data, small_model("xclip"))
    losses = [torch.nn.functional.cross_entropy(each.eval()(batch), batch["targets"]) for each in (helped, plain)]
    assert losses[0] < 0.9 * losses[1]


def test_zero_shot_scores_are_the_products_of_the_video_and_text_vectors(zero_shot, small_model, figures, in_float32):
    from transformers import CLIPTokenizer, XCLIPModel

    model = XCLIPModel.from_pretrained(small_model("xclip"), use_kernels=False).requires_grad_(False)
    tokens = CLIPTokenizer.from_pretrained(small_model("xclip"))(
        ["bends down", "crouches", "lift ball", "wave"], padding=True, return_tensors="pt"
    )
    unit = torch.nn.functional.normalize
    text = unit(model.get_text_features(**tokens).pooler_output)
    text = unit(torch.cat([text[:2].mean(0, keepdim=True), text[2:]]))
    recognizer = Recognizer.load(zero_shot)
    video = unit(torch.from_numpy(recognizer.features(recognizer.open(figures / CLIP))["video"]).float().mean(2)[0, 0])
    expected = dict(
        zip(
            ["Squat", "lift ball", "wave"],
            (model.logit_scale.exp() * video @ text.T)[0].softmax(0).tolist(),
            strict=True,
        )
    )
    assert recognizer.predict(figures / CLIP).scores == pytest.approx(expected, abs=1e-4)


def test_a_zero_shot_run_is_an_ordinary_run(zero_shot, figures, tmp_path, json_lines, capsys):
    long = write_video(tmp_path / "long.mp4", np.tile(read_frames(figures / CLIP), (4, 1, 1, 1)), 20)
    assert [each["unfamiliar"] for each in json_lines("predict", zero_shot, figures / CLIP, long)] == [None, None]
    assert json_lines("predict", zero_shot, figures / CLIP, "--per-person", "--render", tmp_path)[0]["person"] == 0
    assert json_lines("timeline", zero_shot, long, "--threshold=0")
    assert json_lines("timeline", zero_shot, figures / CLIP, "--threshold=0", "--per-person")[0]["person"] == 0
    [results] = json_lines("evaluate", zero_shot, "--data.root", figures)
    assert (results["test_clips"], list(results["unknown_classes"])) == (18, ["raise_arms"])
    assert actrec("report", zero_shot) == 1
    assert "actrec evaluate" in capsys.readouterr().err


@pytest.mark.slow
def test_a_zero_shot_run_exports(zero_shot, figures, tmp_path, in_float32):
    assert actrec("export", zero_shot, tmp_path / "export") == 0
    assert_matches(tmp_path / "export", Recognizer.load(zero_shot), [figures / CLIP])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["walking, running"], "The only class is"),
        (["Walk", "walk"], "The only class is"),
        (["walk", " "], "names no class"),
        (["walk", "fall="], "names no class"),
        (["walk", "fall", "--seconds=0"], "--seconds is 0"),
    ],
)
def test_bad_classes_are_refused(options, cause, tmp_path, capsys):
    assert actrec("zero-shot", "--out", tmp_path / "run", "--classes", *options) == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_zero_shot_loses_no_earlier_run_and_no_file(zero_shot, small_model, tmp_path):
    run, options = shutil.copytree(zero_shot, tmp_path / "run"), ["zero-shot", "--classes", "a", "b", "--out"]
    assert actrec(*options, run, "--backbone", small_model("videomae")) == 1  # it reads no text
    assert len(Run.finished(run).labels.names) == 3
    assert actrec(*options, run, "--backbone", small_model("xclip")) == 0
    assert [len(Recognizer.load(each).labels.names) for each in (run, tmp_path / "run.1")] == [2, 3]
    assert actrec(*options, tmp_path, "--backbone", small_model("xclip")) == 1


@pytest.mark.parametrize("tune", [1, 2, "all"])
@pytest.mark.parametrize("family", [*FAMILIES, "test_vit", "test_resnet"])
def test_fine_tuning_moves_and_saves_the_last_blocks_alone(family, tune, data, small_model):
    options = {"pretrained": False, "crop_size": 32, "num_frames": 2} if family.startswith("test") else {}
    model, trainer = fit(data, family if options else small_model(family), tune=tune, lr=1e-2, **options)
    before, after = build_encoder(model.net.backbone).state_dict(), model.net.encoder.state_dict()
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    saved = {name.removeprefix("encoder.") for name in model.net.state_dict() if name.startswith("encoder.")}
    depths = model.net.encoder.depths()
    top = max(depths.values())
    assert moved <= saved <= depths.keys()
    assert {depths[name] for name in moved} == set(range(0 if tune == "all" else top + 1 - tune, top + 1))
    rates = {id(p): group["initial_lr"] for group in trainer.optimizers[0].param_groups for p in group["params"]}
    for name in saved:
        assert rates[id(model.net.encoder.get_parameter(name))] == pytest.approx(1e-2 * 0.8 ** (top - depths[name]))


def test_training_windows_vary_and_do_not_depend_on_the_loaders_processes(data, small_model):
    _, trainer = fit(data, small_model("xclip"), tune=1)
    data.trainer, epochs = trainer, {}
    for workers, epoch in ((0, 0), (0, 1), (2, 1)):
        data.num_workers = workers
        (loader := data.train_dataloader()).sampler.set_epoch(epoch)
        epochs[workers, epoch] = torch.cat([batch["features"] for batch in loader])
    assert torch.equal(epochs[0, 1], epochs[2, 1])
    assert len(torch.cat([epochs[0, 0], epochs[0, 1]]).unique(dim=0)) == 32


def test_a_fine_tuned_run_predicts_what_it_scored_and_can_be_started_from(figures, small_model, tmp_path, json_lines):
    tuning = [*ONE_FIT, "--model.tune=1", "--trainer.precision=bf16-mixed"]
    run = fast(figures, tmp_path / "run", small_model("xclip"), *tuning, "--model.lr=0.01")
    saved = Run(run).scores(0, "video", "test")
    [answer] = json_lines("predict", run, figures / saved.ids[0])
    expected = torch.tensor(saved.logits[0]).softmax(0)
    assert [answer["scores"][name] for name in saved.classes] == pytest.approx(expected, abs=1e-3)
    assert json_lines("timeline", run, figures / CLIP, "--threshold=0")
    again = fast(figures, tmp_path / "again", small_model("xclip"), *tuning, "--model.lr=0", "--init_from", run)
    np.testing.assert_allclose(Run(again).scores(0, "video", "test").logits, saved.logits, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "tune"), [("xclip", "all"), ("vjepa2", "1"), ("test_resnet", "all")])
def test_fine_tuning_runs_on_two_ranks_with_loader_processes(family, tune, figures, small_model, tmp_path):
    small = ["--model.pretrained=false", "--model.crop_size=32"] * (family == "test_resnet")
    options = ["--model.backbone", family if small else small_model(family), *small, f"--model.tune={tune}", *ONE_FIT]
    options += ["--trainer.devices=2", "--trainer.precision=bf16-mixed", "--data.num_workers=1", "--model.lr=0.01"]
    done = actrec_process("experiment", "fast", "--data.root", figures, "--out", tmp_path / "run", *TINY, *options)
    assert done.returncode == 0, done.stderr
    saved, recognizer = Run(tmp_path / "run").scores(0, "video", "test"), Recognizer.load(tmp_path / "run")
    scores = recognizer.predict(figures / saved.ids[0]).scores
    assert [scores[name] for name in saved.classes] == pytest.approx(torch.tensor(saved.logits[0]).softmax(0), abs=1e-3)
    net = recognizer.ensemble.models[0].classifiers["video"].net
    weights, before = load_file(tmp_path / "run/folds/0/video/weights.safetensors"), build_encoder(net.backbone)
    assert any((weights.get(f"encoder.{name}", each) != each).any() for name, each in before.state_dict().items())


@pytest.mark.slow
def test_the_real_xclip_names_a_real_action_from_words(real_data, tmp_path, json_lines):
    assert actrec("zero-shot", "--classes", "golf", "brush_hair", "pullup", "--out", tmp_path / "run") == 0
    clips = [min((real_data("jhmdb") / "videos" / name).iterdir()) for name in ("golf", "brush_hair", "pullup")]
    assert [each["label"] for each in json_lines("predict", tmp_path / "run", *clips)] == [
        "golf",
        "brush_hair",
        "pullup",
    ]


@pytest.mark.slow
def test_the_real_xclip_reads_its_text_and_its_pictures(tmp_path):
    assert actrec("zero-shot", "--classes", "red=a red screen", "blue=a blue screen", "--out", tmp_path / "run") == 0
    recognizer, colours = Recognizer.load(tmp_path / "run"), {"red": (220, 0, 0), "blue": (0, 0, 220)}
    for name, colour in colours.items():
        assert recognizer.predict(np.full((8, 64, 64, 3), colour, np.uint8), fps=8).label == name
