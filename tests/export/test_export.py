import json
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest

from actrec import Recognizer, read_frames
from actrec.errors import BadFile
from actrec.export.runtime import Exported
from tests.running import BY_ACTOR, actrec, experiment, only

# Runs predict.py where only the export's own actrec and no training library can be imported.
WITHOUT_TORCH = """
import runpy, sys
from importlib.machinery import PathFinder

class Guard:
    def find_spec(name, path, target=None):
        top = name.partition(".")[0]
        if top == "actrec" and (spec := PathFinder.find_spec(name, path or [folder])):
            return spec
        if top in {"actrec", "data_modules", "torch", "pytorch_lightning", "timm", "huggingface_hub", "safetensors"}:
            raise ModuleNotFoundError(name)

folder = sys.argv.pop(1)
sys.path.insert(0, folder)
sys.meta_path.insert(0, Guard)
runpy.run_path(folder + "/predict.py", run_name="__main__")
"""


def predict_alone(folder, *paths):
    command = [sys.executable, "-I", "-c", WITHOUT_TORCH, folder, *paths]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder.parent, check=False)


def assert_matches(folder, recognizer, paths):
    done = predict_alone(folder, *paths)
    assert done.returncode == 0, done.stderr
    answers, exported = [json.loads(line) for line in done.stdout.splitlines()], Exported(folder)
    for path, answer in zip(paths, answers, strict=True):
        expected = recognizer.predict(path)
        assert answer["scores"] == pytest.approx(expected.scores, abs=1e-3)
        assert (answer["labels"], answer["votes"]) == (expected.labels, expected.votes)
        ours, theirs = (each.ensemble(each.features(each.open(path))).branches for each in (exported, recognizer))
        for branch, probabilities in theirs.items():
            np.testing.assert_allclose(ours[branch], probabilities, atol=1e-3, err_msg=branch)
    return answers


def write_clip(video, figures, frames, seen=True):
    """The first frames of a figure, with its joints beside it."""
    pictures = read_frames(figures / "wave/actor01_take0.mp4")[:frames]
    with av.open(video, "w") as container:
        stream = container.add_stream("libx264", 25)
        stream.height, stream.width = pictures.shape[1:3]
        for picture in [*(av.VideoFrame.from_ndarray(each, "rgb24") for each in pictures), None]:
            container.mux(stream.encode(picture))
    with np.load(figures / "wave/actor01_take0.npz") as file:
        points = {name: file[name][..., :frames, :, :] * seen for name in ("world", "image")}
        np.savez(video.with_suffix(".npz"), joints=file["joints"], **points)
    return video


@pytest.fixture(scope="module")
def multilabel(figures, tmp_path_factory):
    """A run of three folds and two branches that need a person, and its export."""
    home = tmp_path_factory.mktemp("multilabel")
    rows = [f"{clip},{clip.parent.name};{clip.stem[-5:]}" for clip in sorted(figures.glob("*/*.mp4"))]
    (home / "clips.csv").write_text("\n".join(["path,label", *rows]))
    backbone = ["--model.backbone=test_vit", "--model.pretrained=false", "--model.size=48", "--model.frames=7"]
    experiment("folder", home / "clips.csv", home / "run", *BY_ACTOR, *only("appearance", "pcnn"), *backbone)
    assert actrec("export", home / "run", home / "made", "--estimate-joints") == 0
    return home / "run", (home / "made").rename(home / "moved")


def test_the_export_alone_predicts_as_the_run_does(multilabel, figures, tmp_path):
    run, folder = multilabel
    short = [write_clip(tmp_path / f"{frames}.mp4", figures, frames) for frames in (1, 2, 6)]
    nobody = write_clip(tmp_path / "nobody.mp4", figures, 5, seen=False)
    no_joints = tmp_path / "estimated.mp4"
    shutil.copy(figures / "wave/actor02_take0.mp4", no_joints)
    paths = [nobody, no_joints, figures / "squat/actor00_take1.mp4", *short]
    first, *others = assert_matches(folder, Recognizer.load(run, estimate_joints=True), paths)
    assert (first["label"], first["scores"]) == (None, {})
    assert all(len(answer["scores"]) == 6 for answer in others)


def test_the_manifest_and_requirements_describe_the_export(multilabel):
    run, folder = multilabel
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["format"] == 2
    assert (tuple(manifest["classes"]), manifest["multilabel"]) == (Recognizer.load(run).labels.names, True)
    assert [len(branch["files"]) for branch in manifest["branches"]] == [3, 3]
    assert len(list((folder / manifest["pose_weights"]).glob("*.tflite"))) == 2
    required = {line.partition("==")[0] for line in (folder / "requirements.txt").read_text().split()}
    assert required >= {"onnxruntime", "numpy", "av", "ai-edge-litert"}
    assert not required & {"torch", "timm", "pytorch-lightning", "actrec"}
    assert not [file for file in folder.rglob("*.onnx") if b"site-packages" in file.read_bytes()]


def test_a_bad_clip_is_named_and_the_others_are_done(multilabel, figures, tmp_path):
    done = predict_alone(multilabel[1], tmp_path / "absent.mp4", figures / "wave/actor00_take0.mp4")
    assert (done.returncode, len(done.stdout.splitlines())) == (1, 1)
    assert done.stderr.startswith(f"error: {tmp_path / 'absent.mp4'}: there is no such file")


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [("fusion.onnx", "cut", "it cannot be loaded"), ("manifest.json", '{"format": 3}', "a later .* in format 3")],
)
def test_a_damaged_or_later_export_is_refused(multilabel, tmp_path, file, content, cause):
    folder = shutil.copytree(multilabel[1], tmp_path / "export")
    (folder / file).write_text(content)
    with pytest.raises(BadFile, match=f"{file}: {cause}"):
        Exported(folder)


def test_nothing_is_written_among_other_files_or_for_a_missing_fold(multilabel, tmp_path, capsys):
    (tmp_path / "predict.py").write_text("mine")
    assert actrec("export", multilabel[0], tmp_path) == 1
    assert "already holds files, such as predict.py" in capsys.readouterr().err
    assert actrec("export", multilabel[0], tmp_path / "new", "--fold=3") == 1
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("predict.py", "mine")]


@pytest.mark.slow
def test_one_fold_can_be_exported(multilabel, figures, tmp_path):
    assert actrec("export", multilabel[0], tmp_path / "export", "--fold=1") == 0
    assert not (tmp_path / "export/pose").exists()
    assert_matches(tmp_path / "export", Recognizer.load(multilabel[0], 1), [figures / "wave/actor00_take0.mp4"])


@pytest.mark.slow
def test_every_branch_matches(trained, figures, tmp_path):
    assert actrec("export", trained, tmp_path / "export") == 0
    short = [write_clip(tmp_path / f"{frames}.mp4", figures, frames) for frames in (1, 3)]
    nobody = write_clip(tmp_path / "nobody.mp4", figures, 5, seen=False)
    paths = [nobody, figures / "squat/actor01_take0.npz", *short, *sorted(figures.glob("*/actor00_take0.mp4"))]
    answers = assert_matches(tmp_path / "export", Recognizer.load(trained), paths)
    voters = [{name for name, vote in answer["votes"].items() if vote} for answer in answers]
    assert voters[:2] == [{"attention", "probe"}, {"pose", "deep_temporal", "graph", "ridge", "paths"}]
    assert all(names == answers[0]["votes"].keys() for names in voters[2:])
