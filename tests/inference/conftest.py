import pytest

from tests.running import TWO_GROUPS, experiment, only


@pytest.fixture(scope="session")
def accurate(figures, tmp_path_factory):
    """A run that names the figures' actions rightly. The networks of `trained` have had too few steps for that."""
    out = tmp_path_factory.mktemp("accurate") / "run"
    experiment("folder", figures, out, *TWO_GROUPS, *only("attention", "ridge"), "--data.fold=0")
    return out
