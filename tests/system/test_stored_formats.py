"""Folders that were written in each format version open, and their runs finish."""

import shutil

import pytest
from support import ROOT, assert_mentions, assert_models_close, run
from system import stored
from system.service import Service

# The stored rounds were computed on another processor.
TOLERANCE = 1e-4


@pytest.fixture(params=["format-1"])
def folders(request):
    return ROOT / "tests/data" / request.param


def assert_results_close(actual, expected):
    assert_models_close(actual.model, expected.model, TOLERANCE)
    if "graph" in expected.summary:
        assert_models_close(actual.nodes, expected.nodes, TOLERANCE)
    rows = [pytest.approx(row, abs=TOLERANCE) for row in expected.untimed_metrics]
    assert actual.untimed_metrics == rows


@pytest.mark.parametrize("name", ["federated", "gossip"])
def test_a_stored_run_goes_on(folders, tmp_path, name):
    experiment = stored.write(tmp_path, name)
    result = run(experiment, "--resume", out=shutil.copytree(folders / name, tmp_path / "out"))
    assert_mentions(result.stderr, f"resuming after round {stored.STORED_ROUNDS}")
    assert_results_close(result, run(experiment))


def test_a_stored_service_finishes_its_queue(folders, tmp_path, start):
    shutil.copytree(folders / "state", tmp_path / "new/state")
    service = Service(tmp_path, start)
    runs = [(status["name"], status["state"]) for status in service.status()["runs"]]
    assert runs == [("first", "done"), ("slow", "queued"), ("gossip", "queued")]
    service.add_workers(1)
    for number, name in enumerate(("federated", "slow", "gossip"), 1):
        expected = service.submit(stored.write(tmp_path, name), f"fresh-{name}")
        assert_results_close(service.result(number), expected)
    assert service.fetch(2, "resumed").summary["workers_from_round"] > 1
