"""Use an installed actrec as a newcomer would, in an empty folder and with nothing downloaded yet.

`.ci/install` runs it, with the name of the environment. The clips are the demo's synthetic figures.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import requires, version
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement
from packaging.version import Version

import actrec
from data_modules import Demo

CLIP = "clips/wave/actor00_take0.mp4"
DATA = ["--data.root=clips", r"--data.group_pattern=actor\d\d_take(\d)", "--data.val_rounds=0"]
BRIEF = ["--trainer.max_epochs=1", "--data.epoch_clips=16", "--data.batch_size=8"]


def run(program: str, *args: str) -> str:
    print("$", program, *args, flush=True)
    done = subprocess.run([Path(sys.executable).with_name(program), *args], capture_output=True, text=True)
    if done.returncode or "Traceback" in done.stderr:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def read_json(path: str) -> dict:
    return json.loads(Path(path).read_text())


def check_versions(kind: str) -> None:
    """A lower bound that cannot be installed beside the others would go untested."""
    assert Path(actrec.__file__).resolve().is_relative_to(Path(sys.prefix).resolve()), actrec.__file__
    direct = [each for each in map(Requirement, requires("actrec")) if not each.marker]
    print(f"Python {sys.version.split()[0]}:", ", ".join(f"{each.name} {version(each.name)}" for each in direct))
    for each in direct:
        bounds = [Version(bound.version) for bound in each.specifier if bound.operator == ">="]
        assert bounds, f"{each.name} has no lower bound"
        assert kind != "lowest" or bounds == [Version(version(each.name))], f"{each} gave {version(each.name)}"


def write_clips() -> None:
    """Twelve videos of two classes, without their joints."""
    Demo(root="drawn", actors=3, takes=2).find()
    for name in ("wave", "march"):
        shutil.copytree(f"drawn/{name}", f"clips/{name}", ignore=shutil.ignore_patterns("*.npz"))


def predict_and_export(name: str) -> dict:
    """The export must give the run's probabilities."""
    predicted = json.loads(run("actrec", "predict", name, CLIP, "--json"))
    run("actrec", "export", name, f"{name}-export")
    exported = json.loads(run("python", f"{name}-export/predict.py", CLIP))
    assert set(predicted["scores"]) == {"wave", "march"}, predicted
    for label, probability in predicted["scores"].items():
        np.testing.assert_allclose(exported["scores"][label], probability, atol=0.01, equal_nan=False)
    return predicted


def use_fast() -> None:
    """It trains in the CPU's own precision. An export runs in float32, and is compared with that."""
    run("actrec", "experiment", "fast", "--out=fast", "--workers=1", "--no-report", *DATA, *BRIEF)
    assert read_json("fast/results.json")["test_clips"] == 12
    os.environ["ACTREC_PRECISION"] = "32"
    predict_and_export("fast")


def use_every_branch() -> None:
    """On estimated poses, with a tiny random backbone. Fits run in workers, which each Python starts in its own way."""
    options = ["--workers=2", "--data.num_workers=1", "--data.pose_frames=8", "--examples=1"]
    options += ["--model.backbone=test_vit", "--model.pretrained=false", "--model.size=48", "--model.person_size=48"]
    run("actrec", "experiment", "folder", "--out=all", *options, "--model.frames=4", "--model.grid=2", *DATA, *BRIEF)
    assert len(list(Path("models").glob("*.tflite"))) == 2
    assert Path("all/report.html").is_file() and any(Path("all").rglob("*.wandb"))
    votes = predict_and_export("all")["votes"]
    assert votes["pose"] and len(votes) == 11, votes  # with no pose found, that branch would abstain
    run("actrec", "timeline", "all", CLIP, "--render=labelled.mp4")
    assert actrec.read_frames("labelled.mp4", [0, 5]).std() > 0


if __name__ == "__main__":
    folders = {"ACTREC_MODELS": "models", "ACTREC_CACHE": "cache", "HF_HUB_CACHE": "hub"}
    os.environ |= {name: str(Path(folder).absolute()) for name, folder in folders.items()}
    os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline"}
    check_versions(sys.argv[1])
    write_clips()
    use_fast()
    use_every_branch()
