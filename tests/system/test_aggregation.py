"""Known answers for how clients' results combine, above all where simulators often go wrong."""

import re

import numpy as np
import pytest
from support import (
    assert_mentions,
    assert_models_close,
    blobs,
    error_line,
    kind,
    regression,
    run,
    write_experiment,
)

NORMALIZED = ["batch_norm2d", "flatten", kind("linear", out_features=3)]
# With momentum 1, a client's running statistics are those of its last batch.
LAST_BATCH = [kind("batch_norm2d", momentum=1), *NORMALIZED[1:]]
IMAGE = (1, 2, 2)


def normalized_start(batches_tracked=0):
    return {
        "0.weight": np.ones(1, np.float32),
        "0.bias": np.zeros(1, np.float32),
        "0.running_mean": np.zeros(1, np.float32),
        "0.running_var": np.ones(1, np.float32),
        "0.num_batches_tracked": np.array(batches_tracked, np.int64),
        "2.weight": np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4),
        "2.bias": np.zeros(3, np.float32),
    }


@pytest.mark.parametrize(("weighting", "expected"), [("examples", 32), ("uniform", 16.5)])
def test_clients_are_not_weighted_by_batches(tmp_path, weighting, expected):
    y, clients = [0] + [33] * 32, [0] + [1] * 32
    path = regression(tmp_path, [1] * 33, y, clients, federated={"weighting": weighting})
    assert run(path).model["0.weight"].item() == pytest.approx(expected)


def test_batch_norm_statistics_are_averaged(tmp_path, engine):
    train = blobs(40, IMAGE) | {"client": [0] * 10 + [1] * 30}
    train["x"][:10] -= train["x"][:10].mean()
    train["x"][10:] += 4 - train["x"][10:].mean()
    keys = {"rounds": 1, "model": {"layers": LAST_BATCH}, "client": {"batch_size": "full"}}
    model = run(write_experiment(tmp_path, keys, train), *engine).model
    assert model["0.running_mean"].item() == pytest.approx(3, abs=1e-5)


def test_server_optimizer_leaves_buffers_alone(tmp_path):
    train = blobs(40, IMAGE) | {"client": [0] * 10 + [1] * 30}
    train["x"] *= 0.1  # Adam's steps would carry so small a variance below zero.
    keys = {
        "rounds": 20,
        "model": {"layers": LAST_BATCH},
        "client": {"batch_size": "full"},
        "federated": {"server_optimizer": kind("adam", lr=0.3, weight_decay=0.1)},
    }
    model = run(write_experiment(tmp_path, keys, train)).model
    expected = (10 * train["x"][:10].var(ddof=1) + 30 * train["x"][10:].var(ddof=1)) / 40
    assert model["0.running_var"].item() == pytest.approx(expected, rel=1e-4)


def test_integer_buffer_never_passes_through_a_float(tmp_path, engine):
    keys = {"rounds": 2, "model": {"layers": NORMALIZED}, "client": {"batch_size": 4}}
    train = blobs(12, IMAGE) | {"client": [0] * 4 + [1] * 8}
    path = write_experiment(tmp_path, keys, train, init=normalized_start(2**24 + 1))
    count = run(path, *engine, "--workers", 2).model["0.num_batches_tracked"]
    # The larger client takes two steps a round. No odd number this large fits a float32.
    np.testing.assert_array_equal(count, np.array(2**24 + 5, np.int64), strict=True)


@pytest.mark.parametrize(
    "optimizer", [kind("sgd", momentum=0.9), kind("adam", lr=0.05, eps=1e-3)], ids=["sgd", "adam"]
)
def test_no_state_leaks_between_clients(tmp_path, engine, optimizer):
    keys = {
        "rounds": 1,
        "model": {"layers": NORMALIZED},
        "client": {"batch_size": 3, "shuffle": False, "optimizer": optimizer},
    }
    rows = blobs(10, IMAGE)

    def train(copies):
        data = {name: np.concatenate([array] * copies) for name, array in rows.items()}
        data["client"] = np.repeat(np.arange(copies), 10)
        path = write_experiment(tmp_path / str(copies), keys, data, init=normalized_start())
        return run(path, *engine, "--workers", 1, "--threads", 1).model

    # Equal clients average to one of them, unless a later one inherits from an earlier. Seven are
    # more than a stack holds.
    assert_models_close(train(7), train(1), 1e-5)


def test_diverged_client_is_left_out_and_named(tmp_path, engine):
    # The gradient of the client with id 100, number 2 in sorted order, overflows.
    path = regression(tmp_path, [1e30, 1, 1], [1e30, 1, 3], [100, 5, 20])
    result = run(path, *engine)
    assert result.model["0.weight"].item() == pytest.approx(2)
    (row,) = result.metrics
    assert row["diverged_clients"] == [2]
    assert (row["clients"], row["examples"], row["bytes_sent"]) == (2, 2, 3 * 2 * 4)
    assert row["train_loss"] == pytest.approx((1 + 9) / 2)
    notices = [line for line in result.stderr.splitlines() if re.search("diverge|finite", line)]
    assert_mentions("\n".join(notices), r"clients?\D*2")


@pytest.mark.parametrize("position", [1, -1])
def test_update_counts_whole_or_not_at_all(tmp_path, engine, position):
    # The middle client's loss is finite, and so is all of its update but one weight.
    x = np.zeros((3, 20_000))
    x[:, 0] = 1
    x[1] = 1
    x[1, position] = 3e38
    result = run(regression(tmp_path, x, [1, 8, 3], [0, 1, 2], bias=True), *engine)
    expected = {"0.weight": 2 * x[:1].astype(np.float32), "0.bias": np.full(1, 2, np.float32)}
    assert_models_close(result.model, expected, 1e-6)
    assert result.metrics[0]["diverged_clients"] == [1]


def test_run_fails_when_every_client_diverges(tmp_path):
    result = run(regression(tmp_path, [1e30, 1e30], [1e30, 1e30], [0, 1]), status=1)
    assert re.search("diverge|finite", error_line(result.stderr))
    assert not (result.out / "model.safetensors").exists()


@pytest.mark.parametrize("huge", [1e15, -1e18])
def test_huge_finite_update_is_not_wrapped_clamped_or_dropped(tmp_path, huge):
    path = regression(tmp_path, [1, 1, 1], [1, huge, 3], [0, 1, 2])
    alone, shared = (run(path, "--workers", workers) for workers in (1, 2))
    assert alone.model["0.weight"].item() == pytest.approx(huge / 3, rel=1e-6)
    (row,) = alone.metrics
    assert row["clients"] == 3
    assert row["train_loss"] == pytest.approx(huge**2 / 3, rel=1e-5)
    assert "diverged_clients" not in row
    assert shared.model_bytes == alone.model_bytes


def mostly_empty_clients(folder, clients_per_round):
    """So small an alpha gives each of the three classes to one or two of 200 clients."""
    keys = {
        "rounds": 1,
        "data": {"partition": kind("dirichlet", clients=200, alpha=1e-4, min_examples=0)},
        "model": {"name": "logistic"},
        "client": {"batch_size": "full"},
        "federated": {"clients_per_round": clients_per_round},
    }
    init = {"1.weight": np.ones((3, 6), np.float32), "1.bias": np.ones(3, np.float32)}
    return write_experiment(folder, keys, blobs(300), init=init), init


def test_empty_clients_have_no_weight(tmp_path, engine):
    path, _ = mostly_empty_clients(tmp_path, "all")
    # One full-batch step on each client averages to one step on all the rows.
    data = blobs(300)
    gradient = (1 / 3 - np.eye(3)[data["y"]]).T @ data["x"] / 300
    np.testing.assert_allclose(run(path, *engine).model["1.weight"], 1 - 0.1 * gradient, atol=1e-5)


def test_empty_round_leaves_the_model_as_it_was(tmp_path):
    path, init = mostly_empty_clients(tmp_path, 1)
    result = run(path, "--set", "federated.server_optimizer.weight_decay=0.1")
    (row,) = result.metrics
    assert (row["examples"], row["train_loss"]) == (0, None)
    assert_models_close(result.model, init, 0)
