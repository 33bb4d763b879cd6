"""A backbone's weights, sizes and summaries. The hub is a server of the test's own, with a cache folder of its own."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import save

from actrec import PoseEstimator, Recognizer
from actrec.errors import ActrecError
from actrec.features.backbones import Backbone
from actrec.features.backbones.encoder import load_encoder
from actrec.features.device import CPU, TorchBackend
from actrec.layouts import PENN13
from tests.running import TWO_GROUPS, actrec, only, tiny_args

NAME, REPOSITORY = "test_vit.r160_in1k", "timm/test_vit.r160_in1k"
FIRST, SECOND = "1" * 40, "2" * 40
CLIP = "wave/actor00_take0.mp4"
PICTURES = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)


class Hub:
    """Serves commits as the hub does. The last one that was published is `main`."""

    def __init__(self, cache):
        self.cache, self.commits, self.requests = cache, {}, []

    def publish(self, commit, architecture="test_vit", change=lambda model: None):
        torch.manual_seed(int(commit[0]))
        model = timm.create_model(architecture).requires_grad_(False)
        change(model)
        config = {"architecture": architecture, "pretrained_cfg": model.pretrained_cfg}
        self.commits[commit] = {
            "model.safetensors": save(model.state_dict()),
            "config.json": json.dumps(config).encode(),
        }
        return model.eval()

    def move_main(self, repository=REPOSITORY):
        """Publish other weights, and let some other program bring them into the cache."""
        self.publish(SECOND)
        for file in self.commits[SECOND]:
            hf_hub_download(repository, file)
        load_encoder.cache_clear()

    def new_machine(self):
        shutil.rmtree(self.cache)
        load_encoder.cache_clear()

    def handler(hub):
        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                hub.requests.append(self.path)
                *_, revision, file = self.path.split("/")
                commit = [None, *hub.commits][-1] if revision == "main" else revision
                content = hub.commits.get(commit, {}).get(file, b"")
                self.send_response(200 if content else 404)
                self.send_header("Content-Length", str(len(content)))
                if content:
                    self.send_header("X-Repo-Commit", commit)
                    self.send_header("ETag", hashlib.sha256(content).hexdigest())
                else:
                    self.send_header("X-Error-Code", "RevisionNotFound")
                self.end_headers()
                return content

            def do_GET(self):
                self.wfile.write(self.do_HEAD())

            def log_message(self, *_):
                pass

        return Handler


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    with HTTPServer(("127.0.0.1", 0), hub.handler()) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("ACTREC_CACHE", str(tmp_path / "cache"))
        # The client reads HF_ENDPOINT and the like only as it is imported.
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        load_encoder.cache_clear()
        yield hub
        server.shutdown()
    load_encoder.cache_clear()


def train(data, out, backbone, *overrides, pretrained=True):
    options = [f"--model.backbone={backbone}", f"--model.pretrained={pretrained}", "--model.person_size=null"]
    options += ["--data.val_rounds=0", *TWO_GROUPS, *only("attention"), *overrides]
    return actrec(*tiny_args("folder", data, out, *options))


def stored_backbone(run):
    return json.loads((run / "run.json").read_text())["branches"]["attention"]["init_args"]["backbone"]["init_args"]


def as_format_1(run):
    manifest = json.loads((run / "run.json").read_text())
    spec = manifest["branches"]["attention"]["init_args"]["backbone"]
    spec["init_args"] = {key: spec["init_args"][key] for key in ("name", "size", "pretrained")}
    spec["class_path"] = "actrec.features.backbone.Backbone"
    (run / "run.json").write_text(json.dumps(manifest | {"format": 1}))


def error_line(capsys):
    [line] = [each for each in capsys.readouterr().err.splitlines() if each.startswith("error: ")]
    return line


@pytest.mark.parametrize("name", [NAME, "hf-hub:someone/their-vit"])
def test_a_run_keeps_its_weights_when_the_hub_moves_on(hub, figures, tmp_path, json_lines, name):
    repository, run = REPOSITORY if name == NAME else name.removeprefix("hf-hub:"), tmp_path / "run"
    hub.publish(FIRST)
    assert train(figures, run, name) == 0
    before = json_lines("predict", run, figures / CLIP)

    hub.move_main(repository)
    hub.requests.clear()
    assert json_lines("predict", run, figures / CLIP) == before
    assert not hub.requests

    hub.new_machine()
    assert json_lines("predict", run, figures / CLIP) == before
    assert f"/{repository}/resolve/{FIRST}/model.safetensors" in hub.requests
    digest = hashlib.sha256(hub.commits[FIRST]["model.safetensors"]).hexdigest()[:32]
    assert stored_backbone(run)["pin"]["init_args"] == {"digest": digest, "repository": repository, "revision": FIRST}


def test_fine_tuning_takes_the_sources_weights_and_a_new_run_the_latest(hub, figures, tmp_path, capsys):
    hub.publish(FIRST)
    assert train(figures, tmp_path / "source", NAME) == 0
    hub.move_main()
    assert train(figures, tmp_path / "tuned", NAME, "--init_from", tmp_path / "source") == 0
    assert train(figures, tmp_path / "new", NAME) == 0
    revisions = [stored_backbone(tmp_path / run)["pin"]["init_args"]["revision"] for run in ("tuned", "new")]
    assert revisions == [FIRST, SECOND]
    assert train(figures, tmp_path / "other", "test_resnet", "--init_from", tmp_path / "source") == 1
    assert f"(name is {NAME} there and test_resnet here)" in error_line(capsys)


def test_every_command_refuses_other_weights(hub, figures, tmp_path, capsys):
    hub.publish(FIRST)
    run = tmp_path / "run"
    assert train(figures, run, NAME) == 0
    hub.move_main()
    [file] = hub.cache.glob(f"*/snapshots/{FIRST}/model.safetensors")
    file.write_bytes(hub.commits[SECOND]["model.safetensors"])
    commands = [
        lambda: actrec("predict", run, figures / CLIP),
        lambda: actrec("timeline", run, figures / CLIP),
        lambda: actrec("evaluate", run, "--data.root", figures),
        lambda: actrec("export", run, tmp_path / "export"),
        lambda: train(figures, tmp_path / "tuned", NAME, "--init_from", run),
    ]
    for command in commands:
        assert command() == 1
        assert f"{file.resolve()} holds other weights of {NAME} than the run was trained on" in error_line(capsys)

    file.resolve().unlink()  # the error's remedy
    assert commands[0]() == 0

    hub.new_machine()
    del hub.commits[FIRST]
    assert commands[0]() == 1
    assert f"trained on revision {FIRST} of {REPOSITORY}" in error_line(capsys)


def test_a_run_of_format_1_keeps_its_summary_and_a_new_run_pools_by_attention(hub, figures, tmp_path):
    name, run = "test_vit3.r160_in1k", tmp_path / "run"
    model = hub.publish(FIRST, "test_vit3")
    assert train(figures, run, name, "--model.size=160") == 0
    pictures = np.random.default_rng(0).integers(0, 256, (2, 160, 160, 3), np.uint8)
    tokens = model.forward_features(torch.from_numpy(pictures).permute(0, 3, 1, 2) / 127.5 - 1)

    def summaries(run):
        recognizer = Recognizer.load(run)
        return recognizer.backend.encode(recognizer.extractors["attention"].backbone, pictures)[1]

    np.testing.assert_allclose(summaries(run), model.forward_head(tokens, pre_logits=True), atol=1e-4)
    as_format_1(run)
    np.testing.assert_allclose(summaries(run), tokens[:, 0], atol=1e-4)
    assert train(figures, tmp_path / "tuned", name, "--model.size=160", "--init_from", run) == 0
    np.testing.assert_allclose(summaries(tmp_path / "tuned"), tokens[:, 0], atol=1e-4)


@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2", "vit_small_patch16_224", "mobilenetv3_large_100"])
def test_the_default_backbones_features_are_those_of_format_1(name):
    old, new = (CPU.encode(Backbone(name, 64, False, readout=readout), PICTURES) for readout in (1, 2))
    for before, after in zip(old, new, strict=True):
        np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("pit_ti_224", (2, 2, 256)), ("cait_xxs24_224", (4, 4, 192)), ("resnet50_clip", (2, 2, 2048))],
)
def test_a_family_gives_its_whole_map_and_its_own_summary(name, shape):
    encoder = load_encoder.__wrapped__(Backbone(name, 64, False), CPU.device)
    maps, summaries = encoder(pictures := torch.from_numpy(PICTURES))
    assert maps.shape[1:] == shape
    output = encoder.model.forward_features(((pictures - encoder.mean) / encoder.std).permute(0, 3, 1, 2))
    torch.testing.assert_close(summaries, encoder.model.forward_head(output, pre_logits=True))


def test_a_size_that_cannot_run_is_refused_before_extraction_with_one_that_can(hub, figures, tmp_path, capsys):
    assert train(figures, tmp_path / "run", "test_vit", "--model.size=50", pretrained=False) == 1
    line = error_line(capsys)
    assert "test_vit cannot run on pictures of 50 pixels (Input height (50) should be divisible" in line
    assert "Set that size to 64, which works" in line
    assert not list(tmp_path.glob("cache/*/features/**/*.npy"))
    assert train(figures, tmp_path / "run", "test_vit", "--model.size=64", pretrained=False) == 0


def test_weights_that_fit_only_their_own_size_name_it(hub, figures, tmp_path, capsys):
    hub.publish(FIRST, "resmlp_12_224")
    assert train(figures, tmp_path / "run", "resmlp_12_224.fb_in1k") == 1
    assert "Set that size to 224, which works" in error_line(capsys)


def test_a_pose_network_takes_a_hub_name_and_refuses_a_size_that_cannot_run(hub):
    model = hub.publish(FIRST)
    estimator = PoseEstimator(backbone="hf-hub:someone/theirs", size=64)
    estimator.build(estimator.design(PENN13), pretrained=True)
    torch.testing.assert_close(estimator.net.backbone.model.patch_embed.proj.weight, model.patch_embed.proj.weight)
    with pytest.raises(ActrecError, match=r"cannot run on pictures of 50 pixels .* Set that size to 64"):
        estimator.build(PoseEstimator(backbone="hf-hub:someone/theirs", size=50).design(PENN13), pretrained=True)


def test_a_distilled_pit_of_format_1_keeps_its_two_tokens():
    maps, summaries = CPU.encode(Backbone("pit_ti_distilled_224", 64, False, readout=1), PICTURES)
    assert maps.shape[1:] == (1, 2, 256)
    np.testing.assert_allclose(summaries, maps.mean((1, 2)), atol=1e-6)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", b'{"model_type": "vit"}', "describes no model that timm"),
        ("config.json", b"<html>", "describes no model that timm"),
        ("model.safetensors", b"", "someone/theirs has such a file"),
        ("model.safetensors", b"<html>Please log in</html>", "these weights are damaged"),
    ],
)
def test_a_repository_that_cannot_be_used_is_refused(hub, figures, tmp_path, capsys, file, content, cause):
    hub.publish(FIRST)
    hub.commits[FIRST][file] = content
    assert train(figures, tmp_path / "run", "hf-hub:someone/theirs") == 1
    assert cause in error_line(capsys)


def test_features_that_are_not_finite_are_refused_and_never_cached(hub, figures, tmp_path, capsys):
    hub.publish(FIRST, change=lambda model: model.norm.bias[:1].fill_(torch.nan))
    assert train(figures, tmp_path / "run", NAME) == 1
    assert f"{NAME} gives features that are not finite" in error_line(capsys)
    assert not list(tmp_path.glob("cache/*/features/**/*.npy"))


def test_a_batch_that_overflows_float16_is_computed_in_float32(hub):
    class Mixed(TorchBackend):
        def precision(self, backbones):
            return "16-mixed"

    hub.publish(FIRST, change=lambda model: model.patch_embed.proj.bias[:1].fill_(1e5))
    backbone = Backbone(NAME, 64)
    assert [each.precision([backbone]) for each in (CPU, TorchBackend(torch.device("cuda")))] == ["32", "16-mixed"]
    with torch.autocast("cpu", torch.float16):
        assert load_encoder(backbone, CPU.device)(torch.from_numpy(PICTURES))[0].isnan().any()
    np.testing.assert_array_equal(Mixed(CPU.device).encode(backbone, PICTURES)[0], CPU.encode(backbone, PICTURES)[0])


@pytest.mark.slow
def test_a_backbone_from_the_hub_is_exported_and_needs_no_hub(hub, figures, tmp_path):
    from actrec.export.runtime import Exported

    hub.publish(FIRST)
    assert train(figures, tmp_path / "run", f"hf-hub:someone/theirs@{FIRST}") == 0
    expected = Recognizer.load(tmp_path / "run").predict(figures / CLIP).scores
    assert actrec("export", tmp_path / "run", tmp_path / "export") == 0
    files = [each.name for each in (tmp_path / "export/backbones").iterdir()]
    assert files == [f"hf-hub_someone_theirs_{FIRST}-48.onnx"]
    hub.new_machine()
    hub.commits.clear()
    assert Exported(tmp_path / "export").predict(figures / CLIP).scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("command", [("experiment", "end_to_end"), ("pose", "folder")])
def test_a_pose_networks_size_is_refused_before_extraction(hub, figures, tmp_path, capsys, command):
    options = ["--model.backbone=test_vit", "--model.pretrained=false", "--model.size=50"]
    assert actrec(*command, "--data.root", figures, "--out", tmp_path / "run", *options) == 1
    assert "Set that size to 64" in error_line(capsys)
    assert not list(tmp_path.glob("cache/*/features/**/*.npy"))
