"""Every branch on a GPU, against the CPU: the figures in docs/running.md. It downloads nothing.

python -m benchmarks.gpu [--out DIR] [OVERRIDE...]

The data is the synthetic demo, and the backbones have random weights. Without a GPU, the CPU stands in for it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
import yaml
from pytorch_lightning import Callback, Trainer

from actrec.experiment.config import load_experiment
from actrec.runs import Run
from actrec.storage.files import read_json
from benchmarks.cost import ACTREC

_PRECISIONS = ("bf16-mixed", "16-mixed")
_ON_CPU = {"CUDA_VISIBLE_DEVICES": ""}
_MORE_BRANCHES = {
    "trajectories": "Trajectories",
    "softmax": "SoftmaxRegression",
    "average": "AverageLSTM",
    "maximum": "MaxLSTM",
    "end_to_end": "EndToEnd",
}
_RECIPE = {
    "extends": "demo",
    "data": {"actors": 12, "refit": False, "epoch_clips": 128},
    "model": {"backbone": "vit_tiny_patch16_224", "pretrained": False, "size": 64, "person_size": 64},
    "branches": {name: {"model": {"class_path": f"actrec.{kind}"}} for name, kind in _MORE_BRANCHES.items()}
    | {"gated": {"model": {"class_path": "actrec.PCNN", "per_clip": True}}},
}
_RECIPE["branches"]["end_to_end"] |= {"trainer": {"max_epochs": 4}}
_RECIPE["branches"]["end_to_end"]["model"] |= {"backbone": "mobilenetv3_small_100"}
_GRAPH_ALONE = {
    "data": {"class_path": "data_modules.Demo", "actors": 12, "val_rounds": 0},
    "branches": {"graph": {"model": {"class_path": "actrec.Graph"}, "trainer": {"max_epochs": 40}}},
}
_MOST_LOSS = 0.1  # of fusion's accuracy, which is three of the 32 test clips
_MOST_GAP = 0.02  # between two probabilities of one model


def call(*command: object, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(list(map(str, command)), env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{subprocess.list2cmdline(done.args)} failed:\n{done.stderr}")
    return done.stdout


def training(experiment: list[object], out: Path) -> bool:
    def train(name: str) -> dict[str, float]:
        precision = [] if name == "cpu" else [f"--trainer.precision={name}"]
        call(*experiment, "--out", out / name, *precision, env=_ON_CPU if name == "cpu" else None)
        return read_json(out / name / "results.json")["scores"]

    names = ["cpu", *_PRECISIONS]
    with ThreadPoolExecutor() as pool:
        scores = dict(zip(names, pool.map(train, names), strict=True))
    print(f"{'test accuracy':16}", *(f"{name:>11}" for name in names))
    for stage in scores["cpu"]:
        print(f"{stage:16}", *(f"{scores[name][stage]:11.1%}" for name in names))
    return all(each["fusion"] >= scores["cpu"]["fusion"] - _MOST_LOSS for each in scores.values())


def prediction(run: Path, clips: list[Path]) -> bool:
    """One run's probabilities on the GPU, on the CPU and from its export."""

    def probabilities(lines: str) -> np.ndarray:
        return np.array([[p for _, p in sorted(json.loads(line)["scores"].items())] for line in lines.splitlines()])

    predict, export = [*ACTREC, "predict", run, *clips, "--json"], run.with_name(f"{run.name}-export")
    on_cpu = probabilities(call(*predict, env=_ON_CPU))
    call(*ACTREC, "export", run, export)
    others = {"the GPU": call(*predict), "the export": call(sys.executable, export / "predict.py", *clips)}
    gaps = {name: np.abs(probabilities(lines) - on_cpu).max() for name, lines in others.items()}
    print(f"{run.name}: the largest gap to the CPU's probabilities:", *(f"{n} {gap:.1e}" for n, gap in gaps.items()))
    return max(gaps.values()) <= _MOST_GAP


def resuming(data: Path, out: Path) -> bool:
    """Kill a fit once it has a checkpoint, and compare its end with an unbroken one's."""
    (out / "graph.yaml").write_text(yaml.safe_dump(_GRAPH_ALONE))
    command = [*ACTREC, "experiment", out / "graph.yaml", "--data.root", data, "--no-report", "--out"]
    with subprocess.Popen(list(map(str, [*command, out / "resumed"])), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any((out / "resumed").glob("folds/*/*/[!.]*.ckpt")):
            time.sleep(0.05)
        process.kill()
    killed = not (out / "resumed/results.json").exists()
    for name in ("resumed", "unbroken"):
        call(*command, out / name)
    resumed, unbroken = (Run(out / name).scores(0, "graph", "test").logits for name in ("resumed", "unbroken"))
    agree = np.mean(resumed.argmax(1) == unbroken.argmax(1))
    print(f"A killed fit resumes: {agree:.0%} of its answers agree, logits within {abs(resumed - unbroken).max():.1e}")
    return killed and agree >= 1 - _MOST_LOSS


def waiting(recipe: Path, data: Path) -> bool:
    """Fit each network under a plain Trainer, and have torch refuse any wait for the GPU inside a training step."""

    class Strict(Callback):
        def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
            if torch.cuda.is_available() and trainer.global_step:  # the first step loads kernels
                torch.cuda.set_sync_debug_mode("error")

        def on_train_batch_end(self, *_: object) -> None:
            if torch.cuda.is_available():
                torch.cuda.set_sync_debug_mode("default")

    experiment, waits = load_experiment(str(recipe), [f"--data.root={data}"]), []
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    for name, stage in experiment.branches.items():
        if not (module := stage.module()).closed_form:
            precision = "bf16-mixed" if torch.cuda.is_available() else "32"
            trainer = Trainer(devices=1, max_epochs=2, precision=precision, callbacks=Strict(), **quiet)
            try:
                trainer.fit(module, experiment.data)
            except RuntimeError as error:
                Strict().on_train_batch_end()
                waits.append(f"{name} ({traceback.extract_tb(error.__traceback__)[-1]}: {error})")
    print(f"Training steps that wait for the device: {', '.join(waits) or 'none'}")
    return not waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="keep the runs in this new folder")
    args, overrides = parser.parse_known_args()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU: the CPU stands in", torch.__version__)
    with tempfile.TemporaryDirectory() as scratch:
        (out := args.out or Path(scratch)).mkdir(parents=True, exist_ok=True)
        os.environ |= {"ACTREC_CACHE": str(out / "cache"), "WANDB_MODE": "disabled", "OMP_NUM_THREADS": "2"}
        (out / "every.yaml").write_text(yaml.safe_dump(_RECIPE))
        data = [out / "every.yaml", "--data.root", out / "data", *overrides]
        call(*ACTREC, "inspect", *data)  # draws the clips, once
        experiment = [*ACTREC, "experiment", *data, "--no-report"]
        passed = training(experiment, out)
        clips = sorted((out / "data").glob("*/actor02_*.mp4"))
        checks = [partial(prediction, out / name, clips) for name in _PRECISIONS]
        checks.append(partial(resuming, out / "data", out))
        with ThreadPoolExecutor() as pool:
            others = pool.map(lambda check: check(), checks)
            passed &= all([waiting(out / "every.yaml", out / "data"), *others])
    sys.exit(0 if passed else "A check failed.")


if __name__ == "__main__":
    main()
