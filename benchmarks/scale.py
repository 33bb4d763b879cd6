"""Time and memory of `actrec experiment ntu` on generated two-person clips, at a tenth of NTU's size and in full.

    python -m benchmarks.scale FOLDER [--clips 5688 56880] [--steps 20]

The full size needs 10 GB in FOLDER. Clips and cache stay there, so a second call makes only what is missing.
Gradient steps are cut short; calibration, the linear models, scoring, fusion and the report are not.
"""

import argparse
import json
import os
import shutil
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from pytorch_lightning import Callback

from actrec.layouts import KINECT25
from benchmarks.cost import ACTREC, cost
from data_modules.ntu import NTU, TRAINING_SUBJECTS

NTU_CLIPS, ACTIONS = 56_880, 60
# Metres from the pelvis, for the left side.
REST = {
    **{"pelvis": (0, 0), "spine": (0, 0.28), "thorax": (0, 0.5), "neck": (0, 0.57), "head": (0, 0.7)},
    **{"shoulder": (0.18, 0.46), "elbow": (0.24, 0.2), "wrist": (0.26, -0.03), "hand": (0.26, -0.1)},
    **{"index": (0.26, -0.17), "thumb": (0.22, -0.11)},
    **{"hip": (0.08, -0.03), "knee": (0.1, -0.42), "ankle": (0.1, -0.8), "foot": (0.12, -0.86)},
}
POSE = np.array([(*REST[name.rpartition("_")[2]], 0) for name in KINECT25])
POSE[["right" in name for name in KINECT25], 0] *= -1


class GeneratedNTU(NTU):
    """Its clips are arrays, a tenth the size of NTU's text. A warm start opens neither."""

    def search(self, *patterns: str) -> list[dict[tuple[str, ...], Path]]:
        return super().search(*(each.replace(r"\.skeleton", r"\.npy") for each in patterns))


class FirstStep(Callback):
    """Notes when a fit takes its first step, and the CPU time of its process and the experiment's until then."""

    def __init__(self, file: str) -> None:
        self.file = file

    def on_train_batch_end(self, trainer: object, module: object, loss: object, batch: object, index: int) -> None:
        if index == 0:
            own = psutil.Process()
            chain = [own, *(each for each in own.parents() if "actrec" in each.cmdline())]
            times = time.time() - chain[-1].create_time(), sum(sum(each.cpu_times()[:2]) for each in chain)
            with Path(self.file).open("a") as file:
                print(json.dumps(times), file=file)


def joints(number: int, action: int) -> np.ndarray:
    """Two people for 40 to 120 frames. Each action swings the joints in its own way, and each clip varies that."""
    own, shared = np.random.default_rng([1, number]), np.random.default_rng([0, action])
    frames, shape = own.integers(40, 121), (2, len(POSE), 3)
    swing = shared.normal(0, 0.02, shape) + own.normal(0, 0.04, shape)
    phase = np.linspace(0, shared.uniform(3, 12) * own.uniform(0.7, 1.3), frames) + own.uniform(0, 1)
    places = np.array([[(-0.5, 0, 3)], [(0.5, 0, 3)]]) + own.uniform(-0.2, 0.2, (2, 1, 3))
    jitter = own.uniform(-0.005, 0.005, (frames, *shape))
    return (POSE + places + swing * np.sin(phase)[:, None, None, None] + jitter).swapaxes(0, 1).astype(np.float32)


def write_clips(folder: Path, clips: int) -> None:
    """A smaller set is the start of a larger one. As in NTU, about 71% of the clips are of training subjects."""
    training = sorted(TRAINING_SUBJECTS)
    testing = sorted({f"P{n:03}" for n in range(1, 41)} - TRAINING_SUBJECTS)
    folder.mkdir(parents=True, exist_ok=True)
    for number, (take, action) in enumerate(product(range(NTU_CLIPS // ACTIONS), range(1, ACTIONS + 1))):
        person = (testing if take % 7 in (2, 5) else training)[take % 20]
        path = folder / f"S{take // 20 + 1:03}C{take % 3 + 1:03}{person}R001A{action:03}.npy"
        if number >= clips:
            path.unlink(missing_ok=True)
        elif not path.exists():
            np.save(path, joints(number, action))


def measure(folder: Path, clips: int, steps: int) -> str:
    write_clips(folder / "ntu", clips)
    run, marks = folder / "run", folder / "first_steps"
    env = os.environ | {"ACTREC_CACHE": str(folder / "cache"), "WANDB_MODE": "disabled"}
    experiment = [*ACTREC, "experiment", "ntu", "--data=benchmarks.scale.GeneratedNTU"]
    experiment += ["--data.root", folder / "ntu", "--out", run]
    cheapest = ["--branches.deep_temporal=null", "--branches.graph=null", "--branches.ridge=null", "--no-report"]
    cheapest += ["--data.val_rounds=0", "--model.views=1", "--model.mirror=false", "--trainer.max_steps=1"]
    watch = ["--trainer.callbacks+=benchmarks.scale.FirstStep", f"--trainer.callbacks.file={marks}"]
    costs = []
    for options in (cheapest, [f"--trainer.max_steps={steps}", *watch]):  # the first only fills the cache
        shutil.rmtree(run, ignore_errors=True)
        marks.unlink(missing_ok=True)
        costs.append(cost([*experiment, *options], env))
    cold, warm = costs
    first, first_cpu = min(map(json.loads, marks.read_text().splitlines()))
    cells = [
        f"{clips:,}",
        f"{first_cpu:.0f} CPU s, {first:.0f} s",
        f"{warm.cpu_seconds:,.0f} CPU s, {warm.seconds:,.0f} s",
        f"{warm.megabytes / 1024:.1f} GiB",
        f"{cold.cpu_seconds:.0f} CPU s, {cold.megabytes / 1024:.1f} GiB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clips", type=int, nargs="+", default=[NTU_CLIPS // 10, NTU_CLIPS])
    parser.add_argument("--steps", type=int, default=20, help="gradient steps of each fit")
    args = parser.parse_args()
    print("| Clips | First step | Whole run | Peak memory | Filling the cache |\n| --- | --- | --- | --- | --- |")
    for clips in args.clips:
        print(measure(args.folder.absolute(), clips, args.steps), flush=True)


if __name__ == "__main__":
    main()
