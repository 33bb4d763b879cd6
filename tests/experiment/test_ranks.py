"""Several devices and nodes, as real processes on one machine."""

import os
import socket
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch

from actrec import DeepTemporal, Recognizer
from actrec.runs import Run
from tests.running import ARRAYS, actrec, actrec_process, experiment, only, tiny_args, write_arrays

EVERY_BRANCH = """
extends: folder
branches:
  tracks:
    model: {class_path: actrec.Trajectories, side: 128, scales: 1, gaussians: 2}
  softmax:
    model: {class_path: actrec.SoftmaxRegression}
  max_pooled:
    model: {class_path: actrec.MaxLSTM}
  end_to_end:
    model: {class_path: actrec.EndToEnd, frame_size: 48, deepest: 16, pose_width: 8, width: 8, window: 2}
"""


@pytest.fixture
def every_branch(tmp_path):
    (tmp_path / "every.yaml").write_text(EVERY_BRANCH)
    return tmp_path / "every.yaml"


def five_test_clips(files, manifest):
    files = sorted(files, key=lambda file: (file.name, file.parent.name))
    rows = [f"{file},{file.parent.name},{'test' if n < 5 else 'train'},{n}\n" for n, file in enumerate(files)]
    manifest.write_text("path,label,split,group\n" + "".join(rows))
    return files[:5], ["--data.manifest", manifest, "--data.refit=false"]


def assert_scored_once_as_by_one_rank(folder, clips):
    run, recognizer = Run(folder), Recognizer.load(folder)
    for stage in [*run.manifest["branches"], "fusion"]:
        ids = run.scores(0, stage, "test").ids
        assert len(ids) == len(set(ids))
        assert len(ids) == 5 or stage == "tracks"  # which abstain where too little moves
    saved = run.scores(0, "fusion", "test")
    for clip in clips:
        [row] = [n for n, name in enumerate(saved.ids) if f"{clip.parent.name}/{clip.stem}" in name]
        scores = recognizer.predict(clip).scores
        expected = torch.from_numpy(saved.logits[row]).softmax(0)
        np.testing.assert_allclose([scores[name] for name in saved.classes], expected, atol=2e-3)


def together(commands, environments):
    started = [
        subprocess.Popen(list(map(str, command)), env=os.environ | added, stderr=subprocess.PIPE, text=True)
        for command, added in zip(commands, environments, strict=True)
    ]
    return [(process.communicate(timeout=600)[1], process.returncode) for process in started]


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.mark.slow
def test_two_ranks_share_the_extraction_and_score_each_clip_once(figures, every_branch, tmp_path):
    clips, options = five_test_clips(figures.glob("*/*.mp4"), tmp_path / "clips.csv")
    options += ["--trainer.devices=2", "--trainer.accelerator=cpu", "--branches.end_to_end.trainer.max_epochs=3"]
    environment = os.environ | {"ACTREC_CACHE": str(tmp_path / "cache")}
    done = actrec_process(*tiny_args(every_branch, figures, tmp_path / "run", *options), env=environment)
    assert done.returncode == 0, done.stderr
    assert "on the first of 2 ranks: 0 clips are cached, 12 to extract" in done.stderr
    assert done.stderr.count("Extracting") == done.stdout.count("test accuracy") == 1
    assert_scored_once_as_by_one_rank(tmp_path / "run", clips)


PLAIN_SCRIPT = """
import torch, actrec, data_modules
from pytorch_lightning import Trainer
from actrec.training import extraction

def save_features(path, values, save=extraction.save_features):
    with open(f"extracted{trainer.global_rank}.txt", "a") as file:
        print(path, file=file)
    save(path, values)

extraction.save_features = save_features
model = actrec.DeepTemporal(hidden=8, steps=4)
trainer = Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2)
trainer.fit(model, data_modules.Folder(root="data", layout="coco17", batch_size=4, epoch_clips=16))
torch.save(model.state_dict(), f"weights{trainer.global_rank}.pt")
"""


@pytest.mark.slow
def test_a_plain_trainer_shares_the_extraction_out_and_fits_one_model(tmp_path):
    write_arrays(tmp_path / "data")
    (tmp_path / "fit.py").write_text(PLAIN_SCRIPT)
    environment = os.environ | {"ACTREC_CACHE": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "fit.py"], cwd=tmp_path, env=environment, check=True, timeout=300)
    first, second = (set((tmp_path / f"extracted{rank}.txt").read_text().splitlines()) for rank in "01")
    assert len(first) == len(second) == 6 and not first & second
    first, second = (torch.load(tmp_path / f"weights{rank}.pt") for rank in "01")
    [checkpoint] = tmp_path.rglob("*.ckpt")
    for other in (second, DeepTemporal.load_from_checkpoint(checkpoint).state_dict()):
        torch.testing.assert_close(other, first, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_two_nodes(tmp_path, port, launcher):
    clips, options = five_test_clips(write_arrays(tmp_path / "data").glob("*/*.npy"), tmp_path / "clips.csv")
    args = tiny_args("folder", tmp_path / "data", tmp_path / "run", *ARRAYS, *options, "--trainer.num_nodes=2")
    if launcher == "torchrun":
        start = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
        commands = [[*start, f"--master-port={port}", f"--node-rank={n}", "-m", "actrec", *args] for n in "01"]
        environments = [{}, {}]
    else:  # the variables that srun sets
        commands = [[sys.executable, "-m", "actrec", *args]] * 2
        job = {"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_LOCALID": "0"}
        job |= {"SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": port, "SLURM_JOB_NAME": "test", "SLURM_STEP_ID": "0"}
        environments = [job | {"SLURM_PROCID": n, "SLURM_NODEID": n} for n in "01"]
    for printed, status in together(commands, environments):
        assert status == 0, printed
    assert_scored_once_as_by_one_rank(tmp_path / "run", clips)


@pytest.mark.slow
def test_an_error_on_the_first_rank_ends_the_others(tmp_path):
    data = write_arrays(tmp_path / "data", ["nod"])
    done = actrec_process(*tiny_args("folder", data, tmp_path / "run", *ARRAYS, "--trainer.devices=2"))
    assert done.returncode == 1
    assert "The only class is nod" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("options", "world", "cause"),
    [
        (["--trainer.num_nodes=2"], None, "needs a launcher"),
        ([], "4", "started 4 ranks"),
        (["--trainer.devices=2", "--branches.pose.trainer.devices=3"], None, "different sets of devices"),
    ],
)
def test_ranks_that_would_wait_for_ever_are_refused(tmp_path, monkeypatch, capsys, options, world, cause):
    if world:
        monkeypatch.setenv("WORLD_SIZE", world)
    assert actrec(*tiny_args("folder", tmp_path, tmp_path / "run", *only("pose", "graph"), *options)) == 1
    assert cause in capsys.readouterr().err


def batch_script(tasks, port, **more):
    """The variables that sbatch sets."""
    job = {"NTASKS": tasks, "NTASKS_PER_NODE": tasks, "NNODES": 1, "NODELIST": "127.0.0.1", "JOB_NAME": "test"}
    job |= {"JOB_ID": 7, "PROCID": 0, "LOCALID": 0, "NODEID": 0} | more
    loopback = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    return {f"SLURM_{name}": str(value) for name, value in job.items()} | loopback


@pytest.mark.parametrize(
    ("tasks", "more", "option", "cause"),
    [
        (1, {}, "devices", "has 1 task, each of which is one rank"),
        (1, {"STEP_ID": 0}, "devices", "srun --nodes 1 --ntasks-per-node 2"),
        (1, {"STEP_ID": 0}, "num_nodes", "srun --nodes 2 --ntasks-per-node 1"),
        (2, {}, "devices", "srun did not start this command"),
        (2, {"STEP_ID": 0xFFFFFFFA}, "devices", "srun did not start this command"),
        (2, {"NNODES": 2, "NTASKS_PER_NODE": 1}, "num_nodes", "srun did not start this command"),
        (1, {"JOB_NAME": "bash"}, "num_nodes", "needs a launcher"),
    ],
)
def test_a_slurm_job_that_cannot_give_the_ranks_is_refused(tmp_path, port, capsys, tasks, more, option, cause):
    args = tiny_args("folder", write_arrays(tmp_path / "data"), tmp_path / "run", *ARRAYS, f"--trainer.{option}=2")
    with patch.dict(os.environ, batch_script(tasks, port, **more)):
        assert actrec(*args) == 1
    assert cause in capsys.readouterr().err


def test_one_device_needs_no_srun(tmp_path, port):
    with patch.dict(os.environ, batch_script(2, port)):
        results = experiment(
            "folder", write_arrays(tmp_path / "data"), tmp_path / "run", *ARRAYS, "--data.val_rounds=0"
        )
    assert results["test_clips"] == 12


@pytest.mark.parametrize("precision", ["bf16-mixed", pytest.param("16-mixed", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:.*AMP with fp16 is not supported on CPU")
def test_every_branch_trains_in_mixed_precision(figures, every_branch, tmp_path, precision):
    clips, options = five_test_clips(figures.glob("*/*.mp4"), tmp_path / "clips.csv")
    results = experiment(every_branch, figures, tmp_path / "run", *options, f"--trainer.precision={precision}")
    assert len(results["scores"]) == 14
    assert_scored_once_as_by_one_rank(tmp_path / "run", clips)
