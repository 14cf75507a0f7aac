"""A run that is stopped and resumed gives the results of one that never stopped."""

import os
import shutil
import signal
import time

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import (
    Run,
    assert_mentions,
    assert_models_close,
    assert_same_results,
    blobs,
    error_line,
    files_of,
    kind,
    run,
    small_experiment,
)
from system.faults import CLUSTER
from system.processes import ENDLESS, rows_in

ADAM = {"clients_per_round": 7, "server_optimizer": kind("adam", lr=0.01)}
HALF = ("--set", "rounds=2")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """An experiment with Adam on the server and batch norm, and its run of two rounds of four."""
    experiment = small_experiment(tmp_path_factory.mktemp("original"), federated=ADAM)
    run(experiment, *HALF, *CLUSTER, out=experiment.parent / "half")
    return experiment


@pytest.fixture(scope="module")
def expected(original):
    return run(original)


@pytest.fixture
def experiment(original, tmp_path):
    """A copy, so every test resumes with files that have moved."""
    shutil.copytree(original.parent, tmp_path / "moved")
    return tmp_path / "moved" / original.name


@pytest.fixture
def half(experiment):
    return Run(experiment.parent / "half", "")


def test_more_rounds_on_other_workers(experiment, half, expected):
    rows = half.metrics
    result = run(experiment, "--resume", "--workers", 3, "--threads", 1, out=half.out)
    assert_mentions(result.stderr, "resuming after round 2")
    assert_same_results(result, expected)
    assert result.metrics[:2] == rows
    assert sum(worker["clients"] for worker in result.summary["workers"]) == 2 * 7
    assert result.checkpoints == [2, 4]
    assert "rounds: 4\n" in (result.out / "experiment.yaml").read_text()


def test_another_engine_or_device(experiment, half, expected, device):
    result = run(experiment, "--resume", "--stack", 3, out=half.out, device=device)
    assert_mentions(result.stderr, "resuming after round 2", "torch engine")
    assert_models_close(result.model, expected.model, 1e-3)


def test_a_finished_run_stays_as_it_is(experiment, half):
    before = files_of(half.out)
    after = files_of(run(experiment, "--resume", *HALF, out=half.out).out)
    for name in ("model.safetensors", "metrics.jsonl", "checkpoint/round-000000002"):
        assert after[name] == before[name], name


@pytest.mark.parametrize("exists", [True, False], ids=["empty", "absent"])
def test_a_folder_with_no_run_starts_one(experiment, expected, tmp_path, exists):
    out = tmp_path / "new"
    if exists:
        out.mkdir()
    assert_same_results(run(experiment, "--resume", out=out), expected)


def test_an_integer_buffer_never_passes_through_a_float(tmp_path, expected):
    start = expected.model | {"1.num_batches_tracked": np.array(2**24 + 1, np.int64)}
    experiment = small_experiment(tmp_path, federated=ADAM)
    save_file(start, tmp_path / "start.safetensors")
    # Two steps a round keep it odd, and no odd number this large fits a float32.
    options = ("--set", f"model.init={tmp_path}/start.safetensors", "--set", "client.max_steps=2")
    out = run(experiment, *options, *HALF).out
    count = run(experiment, *options, "--resume", out=out).model["1.num_batches_tracked"]
    np.testing.assert_array_equal(count, np.array(2**24 + 9, np.int64), strict=True)


def test_an_interrupted_run_loses_no_round(tmp_path, start, heavy, undisturbed):
    out = tmp_path / "stopped"
    options = ("--device", "cpu", "--set", "checkpoint.every=0")
    process = start("run", heavy, "--out", out, *options, *CLUSTER)
    process.wait_for_round(out, 2)
    process.press_ctrl_c()
    assert process.wait() == 130, process.output
    rows = Run(out, "").metrics
    assert Run(out, "").checkpoints == [0, len(rows)]

    result = run(heavy, "--resume", out=out)
    assert_mentions(result.stderr, f"resuming after round {len(rows)}")
    assert result.metrics[: len(rows)] == rows
    assert_same_results(result, undisturbed)


def test_results_are_set_aside_while_a_finished_run_goes_on(experiment, half, start):
    model = half.model_bytes
    process = start("run", experiment, "--out", half.out, "--device", "cpu", "--resume", *ENDLESS)
    process.wait_for_round(half.out, 3)
    process.press_ctrl_c()
    assert process.wait() == 130, process.output
    assert not {"summary.json", "model.safetensors"} & set(os.listdir(half.out))
    assert (half.out / "earlier-model.safetensors").read_bytes() == model


def test_a_long_round_is_saved_at_once(experiment, tmp_path, start):
    result = Run(tmp_path / "long", "")
    process = start("run", experiment, "--out", result.out, "--device", "cpu", *ENDLESS)
    process.wait_for_round(result.out)
    ((worker, _),) = process.children()
    os.kill(worker, signal.SIGSTOP)
    time.sleep(3)
    stuck = rows_in(result.out)
    os.kill(worker, signal.SIGCONT)
    process.wait_until(lambda: result.checkpoints[-1] > 0, "a checkpoint")
    # The rounds that had been sent ahead come first.
    assert stuck < result.checkpoints[-1] <= stuck + 4


def refusal(experiment, half, *args):
    before = files_of(half.out)
    result = run(experiment, "--resume", *args, out=half.out, status=2)
    assert files_of(half.out) == before
    return error_line(result.stderr)


def test_every_change_is_shown(experiment, half):
    changes = ("seed=2", "client.optimizer.lr=0.25", "client.max_steps=3", "rounds=1")
    message = refusal(experiment, half, *(f"--set={change}" for change in changes))
    assert_mentions(
        message,
        "seed was 1 and is 2",
        r"client\.optimizer\.lr was 0\.05 and is 0\.25",
        r"client\.max_steps was unset and is 3",
        "rounds was 2 and is 1",
    )
    assert message.count(" was ") == len(changes)


def test_a_changed_layer_is_refused(experiment, half):
    experiment.write_text(experiment.read_text().replace("gelu", "relu"))
    assert_mentions(refusal(experiment, half), "layers.* was gelu and is relu")


@pytest.mark.parametrize(("name", "rows", "seed"), [("train", 200, 0), ("test", 700, 1)])
def test_one_changed_value_in_the_data_is_refused(experiment, half, name, rows, seed):
    data = blobs(rows, (2, 8, 8), seed=seed)
    data["x"][-1, -1, -1, -1] += 1
    np.savez(experiment.parent / f"{name}.npz", **data)
    assert_mentions(refusal(experiment, half), f"{name}(ing)? data")


def test_results_with_no_checkpoint_are_not_overwritten(experiment, half):
    shutil.rmtree(half.out / "checkpoint")
    assert_mentions(refusal(experiment, half), "no checkpoint")


def test_a_folder_in_use_is_refused(experiment, half, start):
    process = start("run", experiment, "--resume", "--out", half.out, "--device", "cpu", *ENDLESS)
    process.wait_for_round(half.out, 3)
    second = run(experiment, "--resume", *ENDLESS, out=half.out, status=2)
    assert_mentions(error_line(second.stderr), "half", "another run")
    process.press_ctrl_c()
    assert process.wait() == 130, process.output
    assert [row["round"] for row in half.metrics] == list(range(1, half.checkpoints[-1] + 1))
