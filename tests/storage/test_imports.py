"""Someone else's run imports no module that the user has not allowed."""

import json
import shutil
import sys
from importlib import import_module

import pytest
import yaml

from actrec import Recognizer
from actrec.errors import ActrecError
from actrec.export.runtime import Exported
from tests.running import ARRAYS, actrec, experiment, tiny_args, write_arrays

THEIRS = """
from pathlib import Path
from actrec.features.joints import Joints
from actrec.layers.blend import Blend
from data_modules import Folder

Path(__file__).with_name("imported").touch()
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    experiment("folder", write_arrays(home / "data", people=2), home / "run", *ARRAYS, "--data.val_rounds=0")
    return home


@pytest.fixture
def run(home, tmp_path, monkeypatch):
    """A copy of the run, with the module `theirs` on the path."""
    (tmp_path / "theirs.py").write_text(THEIRS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("ACTREC_TRUST", raising=False)
    yield shutil.copytree(home / "run", tmp_path / "run")
    sys.modules.pop("theirs", None)


def rename(file, keys, class_path):
    spec = content = yaml.safe_load(file.read_text()) if file.suffix == ".yaml" else json.loads(file.read_text())
    for key in keys:
        spec = spec[key]
    spec["class_path"] = class_path
    file.write_text(json.dumps(content))


@pytest.mark.parametrize("command", ["predict", "timeline", "export", "evaluate", "report", "init_from"])
def test_no_command_imports_a_module_that_the_run_names(home, run, tmp_path, capsys, command):
    rename(run / "run.json", ["joints"], "theirs.Joints")
    rename(run / "folds/0/fusion/model.json", ["net"], "theirs.Blend")
    rename(run / "config.yaml", ["data"], "theirs.Folder")
    clip = home / "data/nod/p0.npy"
    rest = {"predict": [clip], "timeline": [clip], "export": [tmp_path / "export"]}.get(command, [])
    tune = tiny_args("folder", home / "data", tmp_path / "tuned", *ARRAYS, "--init_from", run)
    assert actrec(*(tune if command == "init_from" else [command, run, *rest])) == 1
    assert "ACTREC_TRUST=theirs" in capsys.readouterr().err
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("given_root", [False, True])
def test_the_stored_data_module_needs_permission_too(home, run, tmp_path, capsys, monkeypatch, given_root):
    rename(run / "config.yaml", ["data"], "theirs.Folder")
    new = shutil.copytree(home / "data", tmp_path / "new")
    args = ["evaluate", run, *(["--data.root", new] * given_root)]
    assert actrec(*args) == 1
    assert "ACTREC_TRUST=theirs" in capsys.readouterr().err
    assert not (tmp_path / "imported").exists()
    monkeypatch.setenv("ACTREC_TRUST", "theirs")
    assert actrec(*args) == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"init_args": {"estimator": "theirs.Joints"}},
        {"init_args": {"estimator": {"class_path": "theirs.Joints"}}},
        {"init_args": {"estimator.class_path": "theirs.Joints"}},
        {"init_args.estimator": "theirs.Joints"},
        {"estimator": "theirs.Joints"},
    ],
)
def test_evaluate_ignores_the_estimator_of_the_stored_config(run, tmp_path, json_lines, settings):
    config, [expected] = yaml.safe_load((run / "config.yaml").read_text()), json_lines("evaluate", run)
    config["data"] |= settings | {"init_args": config["data"]["init_args"] | settings.get("init_args", {})}
    (run / "config.yaml").write_text(json.dumps(config))
    assert json_lines("evaluate", run) == [expected]
    assert not (tmp_path / "imported").exists()


def test_evaluate_names_a_damaged_config(run, capsys):
    (run / "config.yaml").write_text("data: theirs.Folder")
    assert actrec("evaluate", run) == 1
    assert "config.yaml: it is missing or damaged" in capsys.readouterr().err


def test_an_export_imports_nothing_either(run, tmp_path):
    joints = {"class_path": "theirs.Joints", "init_args": {}}
    manifest = {"format": 1, "classes": ["a"], "multilabel": False, "joints": joints}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ActrecError, match="ACTREC_TRUST=theirs"):
        Exported(tmp_path)
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("how", ["named", "imported"])
def test_a_module_that_the_user_allows_is_used(home, run, monkeypatch, how):
    clip = home / "data/nod/p0.npy"
    expected = Recognizer.load(run).predict(clip)
    rename(run / "run.json", ["branches", "pose"], "theirs.Joints")
    monkeypatch.setenv("ACTREC_TRUST", "their,theirs_too")
    with pytest.raises(ActrecError, match="ACTREC_TRUST=theirs"):
        Recognizer.load(run)
    if how == "named":
        monkeypatch.setenv("ACTREC_TRUST", "other, theirs")
    else:
        import_module("theirs")
    assert Recognizer.load(run).predict(clip) == expected


@pytest.mark.parametrize(
    "class_path", ["actrec.__main__.main", "theirs:Joints", "theirs", "actrec.runs.np.ndarray", "actrec.cli.run"]
)
def test_a_name_that_is_no_class_of_actrecs_is_refused(run, tmp_path, class_path):
    rename(run / "run.json", ["branches", "pose"], class_path)
    with pytest.raises(ActrecError, match=r"is no class|cannot be imported"):
        Recognizer.load(run)
    assert not (tmp_path / "imported").exists()
