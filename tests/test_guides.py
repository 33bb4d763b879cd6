"""The code in docs/python.md and docs/extending.md, as it stands there."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.running import TINY, actrec_process

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.slow
def test_the_python_page_runs(tmp_path):
    code = "".join(re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL))
    code = code.replace("Demo()", "Demo(actors=6)") + "print(trainer.callback_metrics['test/accuracy'].item())"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) > 0.7


@pytest.mark.slow
def test_a_skeleton_branch_a_video_backbone_and_an_estimator_take_one_file_each(figures, tmp_path):
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", (DOCS / "extending.md").read_text(), re.DOTALL):
        (tmp_path / name).write_text(code)
    for video in figures.glob("*/*take0.mp4"):
        shutil.copy(video, clip := tmp_path / f"person{video.name[5:7]}_{video.parent.name.replace('_', '')}_d1.avi")
    options = ["--data.root", tmp_path, "--out", tmp_path / "run", "--data.first_tested=2", "--model.weights=null"]
    done = actrec_process("experiment", tmp_path / "mine.yaml", *options, "--model.frames=2", *TINY)
    assert done.returncode == 0, done.stderr
    coverage = json.loads((tmp_path / "run/results.json").read_text())["coverage"]
    assert coverage == {"pooled": 1, "joints": 1, "video": 1, "fusion": 1}

    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    trusted = os.environ | {"PYTHONPATH": path, "ACTREC_TRUST": "pooled,joint_mlp,video_resnet,dark_figure"}
    done = actrec_process("predict", tmp_path / "run", clip, "--json", env=trusted)
    assert None not in (answer := json.loads(done.stdout))["votes"].values()
    assert actrec_process("timeline", tmp_path / "run", clip, env=trusted).returncode == 0

    done = actrec_process("export", tmp_path / "run", tmp_path / "export", env=trusted)
    assert "ACTREC_TRUST=dark_figure,pooled,video_resnet" in done.stderr
    for name in ("dark_figure", "pooled", "video_resnet"):
        shutil.copy(tmp_path / f"{name}.py", tmp_path / "export")
    command = [sys.executable, tmp_path / "export/predict.py", clip]
    done = subprocess.run(command, env=trusted | {"PYTHONPATH": ""}, capture_output=True, text=True, check=False)
    assert json.loads(done.stdout)["scores"] == pytest.approx(answer["scores"], abs=1e-3), done.stderr
