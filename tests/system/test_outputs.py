"""What the commands print and write."""

import json
import os
import re

import pytest
from support import assert_mentions, blobs, fedflock, kind, run, write_experiment
from system.processes import ANY_PORT, ENDLESS

PARAMETERS = 6 * 3 + 3


def logistic_experiment(folder):
    keys = {
        "rounds": 5,
        "data": {"partition": kind("iid", clients=12)},
        "model": {"name": "logistic"},
        "client": {"epochs": 2},
        "evaluation": {"every": 2},
    }
    return write_experiment(folder, keys, blobs(120), blobs(30, seed=1))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = logistic_experiment(tmp_path_factory.mktemp("outputs"))
    return run(path, "--workers", 2, "--threads", 1)


def test_first_line_names_devices_and_engine(result):
    assert result.stderr.splitlines()[0] == "2 workers on cpu (1 thread each), native engine, fp32"


def test_progress_off_a_terminal_is_plain_lines(result):
    assert re.search(r"^round 5\b", result.stderr, re.MULTILINE)
    assert "\x1b" not in result.stderr


def test_metrics_rows(result):
    rows = result.metrics
    assert [row["round"] for row in rows] == [1, 2, 3, 4, 5]
    always = {"round", "seconds", "clients", "examples", "train_loss", "bytes_sent"}
    for row in rows:
        scores = {"test_loss", "test_accuracy"} if row["round"] in (2, 4, 5) else set()
        assert set(row) == always | scores
        assert (row["clients"], row["examples"]) == (10, 10 * 10 * 2)
        assert row["bytes_sent"] == 10 * 2 * 4 * PARAMETERS
        assert row["seconds"] > 0


def test_summary(result):
    summary, rows = result.summary, result.metrics
    expected = {
        "engine": "native",
        "precision": "fp32",
        "parameters": PARAMETERS,
        "clients": 12,
        "train_examples": 120,
        "test_examples": 30,
        "final": rows[-1],
    }
    assert {key: summary[key] for key in expected} == expected
    assert summary["version"]
    assert summary["totals"]["rounds"] == 5
    assert summary["totals"]["seconds"] > 0
    for key in ("clients", "examples", "bytes_sent"):
        assert summary["totals"][key] == sum(row[key] for row in rows)


def test_summary_shows_that_every_worker_was_busy(result):
    workers = result.summary["workers"]
    assert [worker["device"] for worker in workers] == ["cpu", "cpu"]
    assert sum(worker["clients"] for worker in workers) == 50
    assert all(worker["clients"] > 0 and worker["busy_seconds"] > 0 for worker in workers)


def test_data_hash_follows_contents_and_not_paths(tmp_path, result):
    path = logistic_experiment(tmp_path)
    assert run(path).summary["data_hash"] == result.summary["data_hash"]
    write_experiment(tmp_path / "other", {}, blobs(120, seed=5))
    (tmp_path / "other/train.npz").replace(tmp_path / "train.npz")
    assert run(path).summary["data_hash"] != result.summary["data_hash"]


def test_each_run_without_out_gets_a_new_folder(tmp_path):
    path = logistic_experiment(tmp_path / "inputs")
    for _ in range(2):
        fedflock("run", path, "--device", "cpu", cwd=tmp_path)
    assert len(list(tmp_path.glob("runs/*/model.safetensors"))) == 2


@pytest.mark.parametrize("cores", [1, 2])
def test_default_threads_respect_cpu_affinity(experiment, cores):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    summary = run(experiment, preexec_fn=lambda: os.sched_setaffinity(0, allowed)).summary
    (worker,) = summary["workers"]
    # A container's CPU quota may lower it further.
    assert 1 <= worker["threads"] <= len(allowed)


def test_run_serves_metrics_while_it_trains(experiment, start, tmp_path):
    out = tmp_path / "out"
    options = ("--device", "cpu", "--workers", 2, "--metrics", ANY_PORT)
    process = start("run", experiment, "--out", out, *options, *ENDLESS)
    process.wait_until(lambda: process.scrape()["fedflock_rounds_total"] > 0, "a counted round")
    assert process.scrape()["fedflock_workers"] == 2


def test_doctor_lists_the_cpu_and_speaks_of_cuda():
    assert_mentions(fedflock("doctor").stdout, "(?i:cpu)", "(?i:cuda)")


def test_data_inspect_with_a_very_uneven_partition(tmp_path):
    """Redrawing until no client is empty would never end at this alpha."""
    keys = {"data": {"partition": kind("dirichlet", clients=100, alpha=0.01)}}
    path = write_experiment(tmp_path, keys, blobs(50_000, (1,), classes=10), blobs(20, (1,)))
    facts = json.loads(fedflock("data", "inspect", path, "--json").stdout)
    counts = [facts[key] for key in ("clients", "train_examples", "test_examples")]
    assert counts == [100, 50_000, 20]


def test_a_damaged_cache_is_repaired(experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFLOCK_CACHE", str(tmp_path / "cache"))
    expected = run(experiment).model_bytes
    blobs = list((tmp_path / "cache" / "blobs").iterdir())
    assert len(blobs) == 5
    for blob in blobs:
        blob.write_bytes(blob.read_bytes()[:-64] + b"\x01" * 64)
    assert run(experiment).model_bytes == expected
