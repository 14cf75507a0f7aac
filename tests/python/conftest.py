"""The package uses the build's program, and its runs leave nothing in the checkout."""

import importlib.util

import pytest
from support import PROGRAM, ROOT
from system.service import lasting_service


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    monkeypatch.setenv("FEDFLOCK_BIN", str(PROGRAM))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with lasting_service(tmp_path_factory.mktemp("service"), workers=2) as service:
        yield service


@pytest.fixture
def served(service):
    """Arguments that put a run on workers that are already there."""
    return {"credentials": service.credentials}


@pytest.fixture(scope="session")
def example():
    """Imports a file of examples/python."""

    def load(name):
        spec = importlib.util.spec_from_file_location(name, ROOT / f"examples/python/{name}.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load
