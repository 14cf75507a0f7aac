"""Options, and the report, of `pytest tests/chaos`."""

import pytest
from system.conftest import start  # noqa: F401
from system.faults import Tally

TALLY = Tally()


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, default=200, help="how many faults, a multiple of 4")
    parser.addoption("--seed", type=int, default=1, help="decides their order and moments")


@pytest.fixture
def tally():
    """One for all the tests."""
    return TALLY


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(str(TALLY))
