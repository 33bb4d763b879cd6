"""Running the real command line at a tiny size."""

import json
import shutil
import subprocess
import sys

import numpy as np

from actrec import cli
from data_modules import Demo

TINY = ["--workers=1", "--trainer.max_epochs=1", "--data.epoch_clips=16", "--data.batch_size=8", "--data.pose_frames=2"]
TINY += ["--no-report"]
TINY_BACKBONE = ["--model.backbone=test_vit", "--model.pretrained=false", "--model.size=48", "--model.frames=4"]
TINY_BACKBONE += ["--model.person_size=48", "--model.grid=2"]
BY_ACTOR = ["--data.group_pattern", r"actor(\d+)"]
TWO_GROUPS = ["--data.group_pattern", r"actor\d\d_take(\d)"]


def actrec(*args):
    return cli.run([str(arg) for arg in args])


def actrec_process(*args, env=None):
    command = [sys.executable, "-m", "actrec", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=env, check=False)


def only(*branches):
    every = ["attention", "pose", "appearance", "deep_temporal", "pcnn", "graph", "trajectories"]
    return [f"--branches.{name}=null" for name in [*every, "ridge", "paths", "probe", "video"] if name not in branches]


def tiny_args(name, root, out, *overrides):
    backbone = [] if {"--branches.attention=null", "--branches.probe=null"} <= set(overrides) else TINY_BACKBONE
    fewer = ["--branches.trajectories=null", "--branches.video=null"]  # they have tests of their own
    return ["experiment", name, "--data.root", root, "--out", out, *TINY, *backbone, *fewer, *overrides]


def experiment(name, root, out, *overrides):
    assert actrec(*tiny_args(name, root, out, *overrides)) == 0
    return json.loads((out / "results.json").read_text())


def write_figures(root):
    Demo(root=root, actors=3, takes=2).find()
    for name in ("lift_box", "lower_arms", "march", "star_jump"):
        shutil.rmtree(root / name)
    return root


def write_arrays(root, classes=("nod", "sway", "twist"), people=4):
    """Skeletons as users save them: <class>/p<person>.npy, each (T, 17, 2)."""
    random = np.random.default_rng(0)
    body = random.uniform(100, 300, (17, 2))
    for number, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for person in range(people):
            joints = body + random.normal(0, 2, (20, 17, 2))
            joints[:, 5 + 2 * number] += 60 * np.sin(np.arange(20))[:, None]
            np.save(root / name / f"p{person}.npy", joints)
    return root


ARRAYS = ["--data.layout=coco17", *only("pose")]
