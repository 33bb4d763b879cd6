"""actrec as a newcomer gets it: from a wheel, in a folder of their own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.running import ARRAYS, actrec_process, tiny_args, write_arrays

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
def test_fits_in_workers_can_start_loaders_of_their_own(tmp_path):
    options = [*ARRAYS, "--data.val_rounds=0", "--workers=2", "--data.num_workers=1"]
    done = actrec_process(*tiny_args("folder", write_arrays(tmp_path / "data"), tmp_path / "run", *options))
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run/results.json").read_text())["test_clips"] == 12
