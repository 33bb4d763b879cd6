import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["ACTREC_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["WANDB_MODE"] = "disabled"  # the tests of the dashboard turn it on


@pytest.fixture
def real_data():
    """Give the folder of a public dataset, or skip the test."""

    def find(name):
        folder = Path(os.environ.get("ACTREC_DATA", "")) / name
        if "ACTREC_DATA" not in os.environ or not folder.is_dir():
            pytest.skip(f"$ACTREC_DATA/{name} is not there")
        return folder

    return find


@pytest.fixture(scope="session")
def figures(tmp_path_factory):
    """24 of the demo's clips, with their joints: 4 classes by 6 actors, as <class>/actorNN_take0.mp4."""
    from tests.running import write_figures

    return write_figures(tmp_path_factory.mktemp("figures"))


@pytest.fixture(scope="session")
def trained(figures, tmp_path_factory):
    """A finished run of every branch on `figures`, in two folds. Tests must not change it."""
    from tests.running import TWO_GROUPS, experiment

    out = tmp_path_factory.mktemp("trained") / "run"
    experiment("folder", figures, out, *TWO_GROUPS, "--trainer.max_epochs=4")
    return out


@pytest.fixture
def json_lines(capsys):
    """Run a command that must succeed, and parse all that it printed."""

    def run(*args):
        from tests.running import actrec

        capsys.readouterr()
        assert actrec(*args, "--json") == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run
