"""Dropout cannot share PyTorch's masks, so these tests read its masks off the weights."""

import numpy as np
import pytest
import torch
from oracle.case import TOLERANCE, assert_metrics_close
from oracle.fedavg import evaluate
from oracle.models import build, linear, state_arrays
from support import blobs, kind, run, write_experiment

WIDTH = 8192
P = 0.3
# Five standard deviations of a share of WIDTH draws.
SHARE_TOLERANCE = 5 * 0.5 / WIDTH**0.5


def probe(folder, engine, *, p=P, clients=(0,), rounds=1, **client):
    """Trains zero weights on rows of ones. A weight moves only if dropout kept its input."""
    rows = len(clients)
    train = {
        "x": np.ones((rows, WIDTH), np.float32),
        "y": np.full(rows, 5e4, np.float32),
        "client": np.array(clients),
    }
    keys = {
        "rounds": rounds,
        "model": {"layers": [kind("dropout", p=p), linear(1, bias=False)], "loss": "mse"},
        # With this rate and target, the first step sets the weights to dropout's output.
        "client": {"optimizer": kind("sgd", lr=1e-5)} | client,
    }
    init = {"1.weight": np.zeros((1, WIDTH), np.float32)}
    return run(write_experiment(folder, keys, train, init=init), *engine).model["1.weight"][0]


def test_rate(tmp_path, engine):
    assert np.mean(probe(tmp_path, engine) == 0) == pytest.approx(P, abs=SHARE_TOLERANCE)


def test_scale(tmp_path, engine):
    output = probe(tmp_path, engine, p=0.6)
    assert output.any()
    np.testing.assert_allclose(output[output != 0], 1 / (1 - 0.6), rtol=1e-5)


def test_p_of_one_zeroes_everything(tmp_path, engine):
    assert not probe(tmp_path, engine, p=1).any()


@pytest.mark.parametrize(
    "twice",
    [
        pytest.param({"clients": (0, 0)}, id="rows"),
        pytest.param({"clients": (0, 0), "batch_size": 1}, id="steps"),
        pytest.param({"epochs": 2}, id="epochs"),
        pytest.param({"clients": (0, 1)}, id="clients"),
        pytest.param({"rounds": 2}, id="rounds"),
    ],
)
def test_masks_are_independent(tmp_path, engine, twice):
    dropped_twice = np.mean(probe(tmp_path, engine, **twice) == 0)
    assert dropped_twice == pytest.approx(P * P, abs=SHARE_TOLERANCE)


def test_gradient_passes_through_the_same_mask_and_scale(tmp_path, engine):
    width = 64
    layers = [linear(width, bias=False), kind("dropout", p=P), linear(1, bias=False)]
    keys = {
        "rounds": 1,
        "model": {"layers": layers, "loss": "mse"},
        "client": {"optimizer": kind("sgd", lr=0.1)},
    }
    train = {"x": np.ones((1, 1), np.float32), "y": np.zeros(1, np.float32), "client": [0]}
    init = {
        "0.weight": np.full((width, 1), 0.25, np.float32),
        "2.weight": np.full((1, width), 0.125, np.float32),
    }
    model = run(write_experiment(tmp_path, keys, train, init=init), *engine).model

    mask = (np.abs(model["2.weight"][0] - 0.125) > 1e-3) / (1 - P)
    assert 0 < np.count_nonzero(mask) < width
    step = 0.1 * 2 * (0.25 * 0.125 * mask.sum()) * mask
    np.testing.assert_allclose(model["0.weight"][:, 0], 0.25 - 0.125 * step, atol=1e-5)
    np.testing.assert_allclose(model["2.weight"][0], 0.125 - 0.25 * step, atol=1e-5)


def test_off_in_evaluation(tmp_path, engine):
    keys = {
        "rounds": 1,
        "data": {"partition": kind("iid", clients=2)},
        "model": {"layers": [linear(8), kind("dropout", p=0.8), linear(3)]},
        "client": {"optimizer": kind("sgd", lr=0)},
    }
    torch.manual_seed(0)
    module = build(keys["model"], (6,), 3)
    data = blobs(40)
    expected = evaluate(module, "cross_entropy", data)
    (row,) = run(
        write_experiment(tmp_path, keys, data, data, state_arrays(module)), *engine
    ).metrics
    assert_metrics_close([row], [expected], TOLERANCE)
    # The same rows and weights, so only dropout sets the two losses apart.
    assert abs(row["train_loss"] - row["test_loss"]) > 10 * TOLERANCE
