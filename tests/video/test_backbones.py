"""Finding, loading and running video models."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from actrec import VideoModel, read_frames
from actrec.errors import ActrecError
from actrec.features.backbones.hub import XCLIP
from actrec.features.backbones.pinning import pinned
from actrec.features.backbones.precision import Int8Linear, cpu_precision
from actrec.features.clip import ClipReader, JointSource
from actrec.features.device import CPU
from actrec.readers.video import FrameArray, Video
from tests.running import actrec, actrec_process
from tests.video.models import FAMILIES, MEAN, STD, build

ON_X86 = torch.cpu.get_capabilities().get("avx2")


def extractor_of(backbone, **settings):
    return pinned(VideoModel(backbone=backbone, **settings).extractor())


def inputs_of(extractor, frames, fps=10):
    return ClipReader.of(Video(FrameArray(frames, fps)), JointSource(())).prepare([extractor])


def features_of(extractor, frames, fps=10):
    return CPU.extract([inputs_of(extractor, frames, fps)])[0][extractor].astype(np.float32)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


def cosine(one, other):
    return float(torch.cosine_similarity(*(torch.as_tensor(each).flatten() for each in (one, other)), 0))


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_window_gives_the_models_own_vector_after_its_own_preprocessing(family, small_model, in_float32):
    frames, model = noise(4, 40, 50), build(family).eval()
    video = ((torch.from_numpy(frames[:, 4:36, 9:41]) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(
        0, 3, 1, 2
    )
    if family == "xclip":
        expected = model(torch.tensor([[52, 53]]), video[None]).video_embeds
    else:
        tokens = model.base_model(video[None]).last_hidden_state
        expected = tokens[:, 0] if family == "timesformer" else tokens.mean(1) - tokens.mean()
    [[steps]] = features_of(extractor_of(small_model(family)), frames)
    assert cosine(steps.mean(0), expected) > (0.998 if family in ("videomae", "vjepa2") else 0.9999)  # normalised


@pytest.mark.parametrize(
    "precision", ["bf16", pytest.param("int8", marks=pytest.mark.skipif(not ON_X86, reason="x86"))]
)
@pytest.mark.parametrize("family", FAMILIES)
def test_lower_precision_changes_the_features_only_a_little(family, precision, small_model, monkeypatch):
    found = []
    for each in ("32", precision):
        monkeypatch.setenv("ACTREC_PRECISION", each)
        found.append(features_of(extractor_of(small_model(family)), noise(4, 40, 40)))
    assert not np.array_equal(*found)
    assert cosine(*found) > 0.995


@pytest.mark.skipif(not ON_X86, reason="int8 runs on x86")
@torch.no_grad()
def test_in_int8_a_large_token_blurs_no_other():
    torch.manual_seed(0)
    linear, tokens = torch.nn.Linear(256, 64), torch.randn(2, 5, 256) + 1
    tokens[0, 0] *= 1000
    errors = (Int8Linear(linear)(tokens) - linear(tokens)).norm(dim=-1) / linear(tokens).norm(dim=-1)
    assert errors.max() < 0.02


def test_an_unknown_precision_is_refused(monkeypatch):
    monkeypatch.setenv("ACTREC_PRECISION", "fp4")
    with pytest.raises(ActrecError, match="32, bf16, int8"):
        cpu_precision()


@pytest.mark.parametrize(("frames", "windows"), [(1, 1), (3, 1), (70, 1), (80, 2), (160, 3), (900, 4)])
def test_a_longer_clip_is_read_in_more_windows_that_cover_it(frames, windows, small_model):
    levels = np.linspace(0, 255, frames).astype(np.uint8)
    extractor = extractor_of(small_model("xclip"))
    [inputs] = inputs_of(extractor, np.broadcast_to(levels[:, None, None, None], (frames, 8, 8, 3))).values()
    seen = np.array(inputs["features"].images)[:, :, 0, 0, 0]
    assert seen.shape == (windows, 4)
    if frames > 3:
        assert seen.ravel() == pytest.approx(255 * (np.arange(seen.size) + 0.5) / seen.size, abs=4)


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize("place", [4, 150, 290])
def test_an_actor_at_the_side_of_a_wide_picture_is_in_the_crop(place, tall, small_model):
    frames = np.zeros((4, 120, 320, 3), np.uint8)
    for step, frame in enumerate(frames):
        frame[30 + 10 * step : 60 + 10 * step, place : place + 24] = 255
    [inputs] = inputs_of(extractor_of(small_model("xclip")), frames.swapaxes(1, 2) if tall else frames).values()
    assert (inputs["features"].images[0].max((1, 2, 3)) > 200).all()


def test_a_moving_camera_keeps_the_centre_crop(small_model):
    frames = noise(4, 40, 96)
    [inputs] = inputs_of(extractor_of(small_model("xclip")), frames).values()
    np.testing.assert_array_equal(inputs["features"].images[0], frames[:, 4:36, 32:64])


def test_vjepa_runs_on_fewer_frames_and_others_refuse_to(small_model):
    extractor = extractor_of(small_model("vjepa2"), num_frames=8, crop_size=48)
    assert features_of(extractor, noise(8, 40, 40)).shape == (1, 1, 4, 1, 24)
    with pytest.raises(ActrecError, match="4 frames of 32 pixels"):
        extractor_of(small_model("xclip"), num_frames=8)


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["visual_projection.weight"]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: edit_config(folder, auto_map={"AutoModel": "mine.Model"}), "needs code from its repository"),
        (lambda folder: edit_config(folder, model_type="bert"), "model_type is bert"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json: it is missing or damaged"),
        (lambda folder: (folder / "config.json").unlink(), "it has no config.json"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "preprocessor_config.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "it has no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"half"), "it cannot be loaded"),
        (drop_a_weight, "lacks 1 weights"),
        (shutil.rmtree, "there is no such folder"),
    ],
)
def test_a_model_that_cannot_be_used_gets_one_line_and_runs_no_code(
    spoil, cause, small_model, figures, tmp_path, capsys
):
    folder = shutil.copytree(small_model("xclip"), tmp_path / "model")
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    spoil(folder)
    capsys.readouterr()
    options = ["--data.root", figures, "--model.backbone", folder, "--out", tmp_path / "run"]
    assert actrec("experiment", "fast", *options) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and str(folder) in last and cause in last
    assert not (tmp_path / "ran").exists() and not (tmp_path / "run").exists()


def test_a_config_cannot_name_a_kernel(small_model, tmp_path, in_float32):
    folder = shutil.copytree(small_model("videomae"), tmp_path / "model")
    edit_config(folder, _attn_implementation="someone/kernel", attn_implementation="someone/kernel")
    ours, theirs = (features_of(extractor_of(each), noise(4, 40, 40)) for each in (small_model("videomae"), folder))
    np.testing.assert_array_equal(ours, theirs)


def test_weights_in_torchs_own_format_give_the_same_features(small_model, tmp_path, in_float32):
    folder = shutil.copytree(small_model("timesformer"), tmp_path / "model")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    ours, theirs = (features_of(extractor_of(each), noise(4, 40, 40)) for each in (small_model("timesformer"), folder))
    np.testing.assert_array_equal(ours, theirs)


def test_other_weights_than_the_pinned_ones_are_refused(small_model, tmp_path):
    extractor = extractor_of(folder := shutil.copytree(small_model("xclip"), tmp_path / "model"))
    drop_a_weight(folder)
    with pytest.raises(ActrecError, match="other weights than the run was trained on"):
        features_of(extractor, noise(4, 40, 40))


def test_random_weights_of_the_default_model_need_no_files():
    backbone = extractor_of(XCLIP, pretrained=False).backbone
    assert (backbone.frames, backbone.size, backbone.pin) == (8, 224, None)


@pytest.mark.slow
@pytest.mark.parametrize("name", [XCLIP, "nobody/no-such-model"])
def test_with_no_network_a_model_gets_one_line(name, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    options = ["--classes", "a", "b", "--backbone", name, "--out", tmp_path / "run"]
    done = actrec_process("zero-shot", *options, env=offline)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and name in line and "could not be downloaded" in line
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_real_vjepa_tells_the_figures_actions_apart(figures):
    extractor = extractor_of("facebook/vjepa2-vitl-fpc64-256", num_frames=4, crop_size=128)
    assert (extractor.backbone.pin.repository, extractor.backbone.zoom) == ("facebook/vjepa2-vitl-fpc64-256", 256 / 292)
    wave, squat = (read_frames(figures / name / "actor00_take0.mp4") for name in ("wave", "squat"))
    first, later, other = (features_of(extractor, each, 20).mean(2) for each in (wave[:-2], wave[2:], squat))
    assert first.shape == (1, 1, 1, 1024)
    assert 1 > cosine(first, later) > cosine(first, other)
