import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["ACTREC_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def real_data():
    """Give the folder of a public dataset, or skip the test."""

    def find(name):
        folder = Path(os.environ.get("ACTREC_DATA", "")) / name
        if "ACTREC_DATA" not in os.environ or not folder.is_dir():
            pytest.skip(f"$ACTREC_DATA/{name} is not there")
        return folder

    return find
