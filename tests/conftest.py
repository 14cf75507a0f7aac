"""Fixtures for all the Python tests."""

import pytest

pytest.register_assert_rewrite("support", "oracle.case", "system.processes")

from support import ENGINES, fedflock  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDFLOCK_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=ENGINES)
def engine(request):
    """The options of each engine set-up in turn."""
    return ENGINES[request.param]


@pytest.fixture(scope="session")
def cuda():
    """Skips the test unless the program can use a GPU."""
    if not any(line.startswith("cuda:0") for line in fedflock("doctor").stdout.splitlines()):
        pytest.skip("`fedflock doctor` lists no CUDA device")
