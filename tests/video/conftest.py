from functools import cache

import pytest

from tests.video.models import save


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Give the folder of a family's small model. Tests must not change it."""
    return cache(lambda family: save(family, tmp_path_factory.mktemp(family)))


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setenv("ACTREC_PRECISION", "32")
