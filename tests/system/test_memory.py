"""The memory plan, and what happens when it turns out too hopeful."""

import re
import resource
from pathlib import Path

import pytest
from support import (
    Run,
    assert_mentions,
    assert_models_close,
    blobs,
    error_line,
    fedflock,
    kind,
    run,
    write_experiment,
)
from system.processes import wait_for

MB = 10**6


@pytest.fixture
def wide(tmp_path):
    """A model of 40 MB, which is nearly all of a client's memory."""
    keys = {
        "rounds": 2,
        "data": {"partition": kind("iid", clients=8)},
        "model": {"name": kind("mlp", hidden=[3150, 3150])},
        "client": {"batch_size": 8, "optimizer": kind("sgd", lr=0.01, momentum=0.5)},
        "federated": {"clients_per_round": "all"},
    }
    return write_experiment(tmp_path, keys, blobs(64))


def in_flight(result):
    return result.summary["workers"][0]["clients_in_flight"]


def test_limits_on_a_cpu_change_no_result(wide):
    free = run(wide, "--threads", 4)
    capped = run(wide, "--threads", 4, "--max-clients-in-flight", 3)
    limited = run(wide, "--threads", 4, "--memory-limit", "0.6GB")
    assert [in_flight(result) for result in (free, capped, limited)] == [4, 3, 2]
    assert free.model_bytes == capped.model_bytes == limited.model_bytes
    assert limited.summary["workers"][0]["peak_memory_bytes"] < 600 * MB


def test_check_prints_the_plan(wide):
    options = ("--device", "cpu", "--threads", 4, "--memory-limit", "600MB")
    assert_mentions(fedflock("check", wide, *options).stdout, "600.0 MB", "2 clients in flight")


def test_a_client_that_cannot_fit_is_refused_with_both_sizes(wide, device):
    result = run(wide, "--memory-limit", "100MiB", device=device, status=2)
    needed, free = map(int, re.findall(r"(\d+) bytes", error_line(result.stderr)))
    assert needed > 200 * MB
    assert free == 100 * 2**20
    assert not (result.out / "metrics.jsonl").exists()


def test_a_malformed_limit_is_refused(wide):
    for size in ("lots", "0", "-1GB", "8XB"):
        assert_mentions(error_line(run(wide, f"--memory-limit={size}", status=2).stderr), size)


def test_data_larger_than_the_limit_is_prefetched(tmp_path, device):
    keys = {
        "rounds": 2,
        "data": {"partition": kind("iid", clients=6), "test_fraction": 0.02},
        "model": {"name": "logistic"},
        "client": {"batch_size": 50, "optimizer": kind("sgd", lr=0.001)},
    }
    # A GPU's libraries take tens of megabytes for themselves.
    rows, limit = (4_000, "8MB") if device == "cpu" else (80_000, "256MB")
    experiment = write_experiment(tmp_path, keys, blobs(rows, (1024,)))
    whole = run(experiment, "--stack", 3, device=device)
    windowed = run(experiment, "--stack", 3, "--memory-limit", limit, device=device)
    assert "prefetched" in windowed.stderr
    assert "prefetched" not in whole.stderr
    assert_models_close(windowed.model, whole.model, 1e-6)
    assert windowed.metrics[-1]["test_loss"] == pytest.approx(whole.metrics[-1]["test_loss"], 1e-4)


def data_bytes(worker):
    status = Path(f"/proc/{worker.popen.pid}/status").read_text()
    return int(re.search(r"VmData:\s+(\d+)", status)[1]) * 1024


def limit_data(worker, limit):
    """Has the kernel refuse the worker's allocations past `limit` bytes."""
    resource.prlimit(worker.popen.pid, resource.RLIMIT_DATA, (limit, resource.RLIM_INFINITY))


def test_the_plan_sees_a_limit_of_the_process(service, wide):
    service.add_workers(1, threads=4)
    limit_data(service.workers[0], data_bytes(service.workers[0]) + 750 * MB)
    assert in_flight(service.submit(wide, "out")) == 2


@pytest.fixture
def hungry(tmp_path):
    """Each step allocates, and then frees, three blocks of 100 MB for each client."""
    keys = {
        "rounds": 4,
        "data": {"partition": kind("iid", clients=4)},
        "model": {"name": kind("mlp", hidden=[5000])},
        "client": {"batch_size": "full", "optimizer": kind("sgd", lr=0.001)},
    }
    return write_experiment(tmp_path / "hungry", keys, blobs(4 * 5000, (4,)))


def squeeze(service, start, experiment, options, spare):
    """Starts a run, and then takes away memory that its plan counted on."""
    service.add_workers(1, threads=4)
    idle = data_bytes(service.workers[0])
    submit = start(*service.submit_command(experiment, "out"), *options)
    wait_for(lambda: "engine" in submit.output, "the start")
    limit_data(service.workers[0], idle + spare)
    return submit.wait(), Run(service.folder / "out", submit.output)


@pytest.mark.parametrize(
    "options", [("--engine", "torch"), ("--stack", 4)], ids=["threads", "stack"]
)
def test_running_out_halves_the_clients_and_repeats_the_work(service, start, hungry, options):
    status, result = squeeze(service, start, hungry, options, 620 * MB)
    assert status == 0, result.stderr
    assert_mentions(result.stderr, "out of memory with 4 clients in flight; going on with 2")
    assert in_flight(result) < 4
    expected = run(hungry, *options, "--threads", 4)
    assert_models_close(result.model, expected.model, 0 if "torch" in options else 1e-5)


def test_running_out_with_one_client_gives_both_sizes(service, start, hungry, experiment):
    status, result = squeeze(service, start, hungry, ("--stack", 4), 220 * MB)
    assert status == 1
    needed, free = map(int, re.findall(r"(\d+) bytes", error_line(result.stderr)))
    assert needed > free
    assert len(service.submit(experiment, "next").metrics) == 4
