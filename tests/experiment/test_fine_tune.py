import json
import shutil

import numpy as np
import pytest
import torch
import yaml

from actrec.layers.saving import load_net
from actrec.runs import Run
from tests.running import ARRAYS, TWO_GROUPS, actrec, experiment, only, tiny_args, write_arrays

QUICK = [*ARRAYS, "--data.val_rounds=0"]
FROZEN = "--model.lr=0"


def split(root, everyone, train, test):
    for side, people in {"train": train, "test": test}.items():
        for file in everyone.glob(f"*/p[{people}].npy"):
            (root / side / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, root / side / file.parent.name)
    return root


@pytest.fixture(scope="module")
def everyone(tmp_path_factory):
    return write_arrays(tmp_path_factory.mktemp("everyone"), people=7)


@pytest.fixture(scope="module")
def source(everyone, tmp_path_factory):
    """A run that learnt from people 0 and 1."""
    home = tmp_path_factory.mktemp("source")
    experiment("folder", split(home / "data", everyone, "01", "2"), home / "run", *QUICK)
    return home / "run"


def test_every_branch_starts_from_the_fold_that_never_saw_its_test_clips(trained, figures, tmp_path):
    data = shutil.copytree(figures, tmp_path / "data")
    shutil.rmtree(data / "squat")
    (data / "wave").rename(data / "0_new")
    result = experiment("folder", data, tmp_path / "run", *TWO_GROUPS, FROZEN, "--init_from", trained)
    assert result["test_clips"] == 18
    assert result["scores"]["pose"] > 0.9

    names = [json.loads((run / "run.json").read_text())["classes"] for run in (trained, tmp_path / "run")]
    old_rows = [names[0].index(name) for name in names[1][1:]]
    folds = [json.loads((run / "clips.json").read_text())["folds"] for run in (trained, tmp_path / "run")]
    for number, fold in enumerate(folds[1]):
        [same] = [k for k, each in enumerate(folds[0]) if fold["test"][-1] in each["test"]]
        for branch in ("attention", "appearance", "pose", "deep_temporal", "graph"):
            old, new = load_net(trained / f"folds/{same}/{branch}"), load_net(tmp_path / f"run/folds/{number}/{branch}")
            before, after = old.state_dict(), new.state_dict()
            relied_on = {"standardise.mean", "standardise.scale", "reference"} & before.keys()
            for name in [*dict(new.named_parameters()), *relied_on]:
                if before[name].shape == after[name].shape:
                    assert torch.equal(before[name], after[name]), (branch, name)
                else:
                    axis = int(len(before[name]) == len(after[name]))
                    assert torch.equal(before[name].movedim(axis, 0)[old_rows], after[name].movedim(axis, 0)[1:])


def test_test_clips_that_the_source_learnt_are_not_scored(source, everyone, tmp_path, json_lines, capsys):
    data = split(tmp_path / "data", everyone, "34", "15")
    result = experiment("folder", data, tmp_path / "run", *QUICK, "--init_from", source)
    assert result["test_clips"] == 3
    assert "3 test clips are not scored, as the source model has learnt from them." in result["notes"]

    [evaluated] = json_lines("evaluate", tmp_path / "run", "--data.root", everyone)
    assert {clip.partition("/")[2][:2] for clip in evaluated["trained_on"]["ids"]} == {"p0", "p1", "p3", "p4"}
    data = split(tmp_path / "again", everyone, "56", "03")
    assert actrec(*tiny_args("folder", data, tmp_path / "third", *QUICK, "--init_from", tmp_path / "run")) == 1
    assert "has learnt from every test clip" in capsys.readouterr().err


def test_the_source_can_be_the_output_and_other_weights_train_again(source, everyone, tmp_path, capsys):
    data, run = split(tmp_path / "data", everyone, "34", "5"), shutil.copytree(source, tmp_path / "run")
    experiment("folder", data, run, *QUICK, "--init_from", run)
    weights = "folds/0/pose/weights.safetensors"
    assert (
        (tmp_path / "run.1" / weights).read_bytes() == (source / weights).read_bytes() != (run / weights).read_bytes()
    )
    assert yaml.safe_load((run / "config.yaml").read_text())["init_from"] == str(tmp_path / "run.1")

    capsys.readouterr()
    assert actrec("experiment", run / "config.yaml", "--out", run) == 0
    assert "1 of 1 fits are unchanged" in capsys.readouterr().err
    experiment("folder", data, run, *QUICK, "--init_from", run)
    assert "fits are unchanged" not in capsys.readouterr().err


def test_a_linear_model_is_fitted_afresh_and_a_new_branch_starts_from_scratch(everyone, tmp_path):
    options, old = ["--data.layout=coco17", "--data.val_rounds=0"], split(tmp_path / "old", everyone, "01", "2")
    experiment("folder", old, tmp_path / "source", *options, *only("ridge"))
    data, options = split(tmp_path / "data", everyone, "34", "5"), [*options, *only("ridge", "graph")]
    result = experiment("folder", data, tmp_path / "run", *options, "--init_from", tmp_path / "source")
    assert "The source run has no graph, so that is trained from scratch." in result["notes"]
    experiment("folder", data, tmp_path / "fresh", *options)
    tuned, fresh = (Run(tmp_path / name).scores(0, "ridge", "test").logits for name in ("run", "fresh"))
    np.testing.assert_array_equal(tuned, fresh)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([*ARRAYS, "--model.hidden=7"], "there and 7 here"),
        ([*ARRAYS, "--model.joints.people=1"], "people is 2 there and 1 here"),
        (["--data.layout=coco17", *only("graph")], "none of the branches graph, only pose"),
        ([f"--data.layout={','.join('abcdefghijklmnopq')}", *only("pose")], "this data has 17 others (a, b, c"),
        ([*ARRAYS, "--init_from=nowhere"], "not a finished run"),
    ],
)
def test_what_does_not_fit_is_named_before_anything_is_written(source, everyone, tmp_path, capsys, options, cause):
    assert actrec(*tiny_args("folder", everyone, tmp_path / "run", "--init_from", source, *options)) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_3d_joints_do_not_fit_a_model_of_2d_joints(source, tmp_path, capsys):
    for file in write_arrays(tmp_path / "data").glob("*/*.npy"):
        np.save(file, np.load(file)[..., [0, 1, 1]])
    assert actrec(*tiny_args("folder", tmp_path / "data", tmp_path / "run", *ARRAYS, "--init_from", source)) == 1
    assert "as when 2D joints meet 3D ones" in capsys.readouterr().err
