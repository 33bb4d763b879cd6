"""actrec as a newcomer gets it: from a wheel, in a folder of their own, and with the guide in hand."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.running import ARRAYS, TINY, actrec_process, tiny_args, write_arrays

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_runs_from_a_folder_with_packages_of_the_same_names(tmp_path):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    for name in ("actrec", "data_modules", "experiments"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    shipped = {path.relative_to(site) for path in site.rglob("*")}
    for name in ("actrec", "data_modules", "experiments"):
        assert {path.relative_to(source) for path in (source / name).rglob("*")} <= shipped
    assert any(site.glob("actrec-*.dist-info/licenses/LICENSE"))

    for name in ("experiments", "data_modules"):
        (home / name).mkdir(parents=True)
        (home / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    args = tiny_args("folder", write_arrays(tmp_path / "data"), "run", *ARRAYS, "--data.val_rounds=0", "--workers=2")
    command = [sys.executable, "-m", "actrec", *map(str, args)]
    done = subprocess.run(command, cwd=home, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads((home / "run/results.json").read_text())["test_clips"] == 12


@pytest.mark.slow
def test_the_guide_to_adding_a_dataset_and_a_branch(figures, tmp_path):
    guide = (ROOT / "docs/extending.md").read_text()
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", guide, re.DOTALL):
        (tmp_path / name).write_text(code)
    for video in figures.glob("*/*take0.mp4"):
        clip = tmp_path / f"person{video.name[5:7]}_{video.parent.name.replace('_', '')}_d1.avi"
        shutil.copy(video, clip)
    options = ["--data.root", tmp_path, "--out", tmp_path / "run", "--data.first_tested=2", "--model.frames=2"]
    done = actrec_process("experiment", tmp_path / "kth.yaml", *options, *TINY, "--workers=2")
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert (results["test_clips"], set(results["scores"])) == (4, {"pooled", "fusion"})

    assert "Put its folder on $PYTHONPATH" in actrec_process("predict", tmp_path / "run", clip).stderr
    done = actrec_process(
        "predict",
        tmp_path / "run",
        clip,
        "--json",
        env=os.environ | {"PYTHONPATH": str(tmp_path), "ACTREC_TRUST": "kth,pooled"},
    )
    assert len(json.loads(done.stdout)["scores"]) == 4


@pytest.mark.slow
def test_fits_in_workers_can_start_loaders_of_their_own(tmp_path):
    options = [*ARRAYS, "--data.val_rounds=0", "--workers=2", "--data.num_workers=1"]
    done = actrec_process(*tiny_args("folder", write_arrays(tmp_path / "data"), tmp_path / "run", *options))
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run/results.json").read_text())["test_clips"] == 12
