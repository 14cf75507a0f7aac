"""Fixtures for the tests of real processes."""

import socket

import pytest
from support import run, small_experiment
from system.faults import heavy_federated
from system.processes import starter
from system.service import Service


@pytest.fixture
def experiment(tmp_path):
    return small_experiment(tmp_path)


@pytest.fixture(scope="session")
def heavy(tmp_path_factory):
    """An experiment that lasts long enough for a test to step in: a second or more."""
    return heavy_federated(tmp_path_factory.mktemp("heavy"), rounds=100)


@pytest.fixture(scope="session")
def undisturbed(heavy):
    return run(heavy)


@pytest.fixture
def start(tmp_path):
    """Starts commands in the background, and ends them after the test."""
    with starter(tmp_path) as start_process:
        yield start_process


@pytest.fixture
def busy_address():
    """A loopback address at which something already listens."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def service(tmp_path, start):
    return Service(tmp_path, start)
