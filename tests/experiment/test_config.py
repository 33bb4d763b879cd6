import subprocess
import sys

import pytest

from actrec.errors import ActrecError
from actrec.experiment import built_in
from actrec.experiment.config import load_experiment
from tests.running import actrec, only


@pytest.mark.parametrize("name", ["weizmann", "msr_daily"])
def test_an_experiment_extends_the_shared_recipe(name):
    experiment = load_experiment(name)
    assert {"attention", "pose", "appearance", "deep_temporal", "pcnn"} <= set(experiment.branches)
    assert experiment.data.protocol.startswith("leave_one")


def test_every_dataset_has_an_experiment():
    datasets = {"ucf11", "hmdb51", "hollywood2", "penn_action", "ntu", "nw_ucla", "msr_daily", "cad60"}
    assert datasets | {"demo", "folder", "weizmann"} <= set(built_in())


def test_overrides_reach_every_branch_or_one():
    overrides = ["--branches.pose.trainer.max_epochs", "7", "--trainer.max_epochs=5", "--branches.pose.model.lr=1e-3"]
    stages = load_experiment("folder", [*overrides, "--model.frames=3", *only("attention", "pose")]).branches
    attention, pose = stages["attention"].settings, stages["pose"].settings
    assert (attention["trainer"]["max_epochs"], pose["trainer"]["max_epochs"]) == (5, 7)
    assert pose["model"]["init_args"]["lr"] == 1e-3 != attention["model"]["init_args"]["lr"]
    assert attention["model"]["init_args"]["frames"] == 3


@pytest.mark.parametrize("pattern", ["^([a-z]+)_", "([0-9]{2}): (.*)", "[ab](c)", "(${x})", "(#1)", "{(a)}"])
def test_a_pattern_stays_as_typed(pattern):
    assert load_experiment("folder", ["--data.group_pattern", pattern, *only("pose")]).data.group_pattern == pattern


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("--trainer.max_epoch=5", "max_epoch"),
        ("--trainer.max_epochs=many", "max_epochs"),
        ("--trainer.accelerator=gpx", "gpx"),
        ("--branches.pcnn.model.sise=5", "sise"),
        ("--branches.pse.model.lr=1", "pse"),
        ("--branches.pose.model=actrec.Poze", "Poze"),
        ("--branches.pcnn.model.frames=0", "frames"),
        ("--model.lrr=1", "lrr"),
        ("--fusion.model.lern=false", "lern"),
        ("--fusion.model.branches=[poze]", "poze"),
        ("--data.rot=here", "rot"),
        ("--data.protocol=random", "protocol"),
        ("--seed=1", "seed"),
        ("--seed_everything=-1", "seed_everything"),
        ("--model.dropout=30", "dropout"),
        ("--trainer.precision=64-true", "bf16-mixed"),
        ("stray", "stray"),
    ],
)
def test_a_typo_fails_before_any_work(tmp_path, capsys, override, named):
    args = ["--data.root", tmp_path / "data", "--out", tmp_path / "run", *only("pose", "pcnn"), override]
    assert actrec("experiment", "demo", *args) == 1
    assert named in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("extends: folder\nbranchs: {pose: null}", "branchs"),
        ("extends: folder\nbranches: {pose: {modle: actrec.Pose}}", "modle"),
        ("extends: folder\nbranches: {new: {trainer: {}}}", "model"),
        ("extends: folder\nbranches: [pose]", "mine.yaml"),
        ("extends: folder\ntrainer: 5", "trainer"),
        ("extends: foldr", "no such experiment"),
        ("extends: mine.yaml", "mine.yaml"),
        ("extends: folder\ntrainer: {max_epochs: 1}\ntrainer: {devices: 1}", "duplicate key trainer"),
        ("extends: folder\nbranches: {grpah: null}", "leaves out grpah"),
        ("extends: folder\nbranches: {graph: false}", "null to leave it out"),
        ("data: [", "mine.yaml"),
        ("", "no settings"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, named):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ActrecError, match=named):
        load_experiment(str(tmp_path / "mine.yaml"))


def test_a_branchs_own_setting_beats_its_files_shared_one_which_beats_an_inherited_one(tmp_path):
    text = "extends: demo\nmodel: {size: 99}\ndata: {root: 2024-01-05}\nbranches: {pcnn: {model: {size: 77}}}"
    (tmp_path / "mine.yaml").write_text(text)
    experiment = load_experiment(str(tmp_path / "mine.yaml"), only("attention", "pcnn"))
    assert {name: stage.module().size for name, stage in experiment.branches.items()} == {"attention": 99, "pcnn": 77}
    assert experiment.data.root.name == "2024-01-05"


def test_a_file_as_windows_saves_it(tmp_path):
    text = "extends: folder\r\nseed_everything: 3\r\n"
    text += "branches:\r\n  pose:\r\n    trainer:\r\n      max_epochs: ${seed_everything}\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode("utf-16"))
    stage = load_experiment(str(tmp_path / "mine.yaml"), only("pose")).branches["pose"]
    assert stage.settings["trainer"]["max_epochs"] == 3


def test_help_imports_no_heavy_library():
    code = "import sys, actrec.cli; actrec.cli.make_parser(); print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
