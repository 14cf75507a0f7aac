"""`dsgd` as a PyTorch loop and a mixing matrix, which share nothing with the plain simulation."""

import copy

import numpy as np
import pytest
import torch
from oracle.case import TOLERANCE
from oracle.models import build, conv, linear, state_arrays
from support import assert_models_close, blobs, kind, run, write_experiment
from torch.nn import functional

SHAPE = (2, 4, 4)
MODEL = {"layers": [conv(3, 3), "tanh", "flatten", linear(3)]}
ROUNDS, BATCH_SIZE = 3, 3
SGD = {"lr": 0.1, "momentum": 0.5, "weight_decay": 0.01}


def make_data(nodes):
    ids = np.repeat(range(nodes), [7 - node % 5 for node in range(nodes)])
    return blobs(len(ids), SHAPE) | {"client": ids}


def make_start():
    torch.manual_seed(0)
    return build(MODEL, SHAPE, 3)


def write(folder, data, gossip, init=None, rounds=ROUNDS, sgd=SGD):
    keys = {
        "rounds": rounds,
        "model": MODEL,
        "client": {"batch_size": BATCH_SIZE, "shuffle": False, "optimizer": kind("sgd", **sgd)},
        "gossip": {"protocol": "dsgd", "save_nodes": True} | gossip,
    }
    return write_experiment(folder, keys, data, init=init and state_arrays(init))


def train(module, x, y):
    optimizer = torch.optim.SGD(module.parameters(), **SGD)
    for batch_x, batch_y in zip(x.split(BATCH_SIZE), y.split(BATCH_SIZE), strict=True):
        optimizer.zero_grad()
        functional.cross_entropy(module(batch_x), batch_y).backward()
        optimizer.step()


def mixing_matrix(topology, nodes, mixing):
    """Row i holds the weights that node i gives to all nodes."""
    i, j = np.indices((nodes, nodes))
    linked = (i != j) & {
        "ring": np.isin((i - j) % nodes, (1, nodes - 1)),
        "star": (i == 0) | (j == 0),
        "complete": True,
    }[topology]
    degree = linked.sum(1)
    matrix = linked / (1 + (degree[i] if mixing == "uniform" else np.maximum(degree[i], degree[j])))
    return torch.tensor(matrix + np.diag(1 - matrix.sum(1)), dtype=torch.float32)


def dsgd(start, data, matrix):
    x, y, ids = (torch.from_numpy(data[name]) for name in ("x", "y", "client"))
    modules = [copy.deepcopy(start) for _ in matrix]
    for _ in range(ROUNDS):
        for node, module in enumerate(modules):
            train(module, x[ids == node], y[ids == node])
        states = [module.state_dict() for module in modules]
        mixed = {
            name: torch.tensordot(matrix, torch.stack([state[name] for state in states]), dims=1)
            for name in states[0]
        }
        for node, module in enumerate(modules):
            module.load_state_dict({name: values[node] for name, values in mixed.items()})
    return {name: values.numpy() for name, values in mixed.items()}


@pytest.mark.parametrize(
    ("topology", "nodes", "mixing", "workers"),
    [
        ("ring", 7, "metropolis", 1),
        ("complete", 70, "metropolis", 2),
        ("star", 67, "metropolis", 1),
        ("star", 67, "uniform", 3),
    ],
)
def test_dsgd_agrees_with_pytorch(tmp_path, device, topology, nodes, mixing, workers):
    start, data = make_start(), make_data(nodes)
    expected = dsgd(start, data, mixing_matrix(topology, nodes, mixing))
    for name, before in state_arrays(start).items():
        assert np.abs(expected[name] - before).max() > 20 * TOLERANCE
    path = write(tmp_path, data, {"topology": topology, "mixing": mixing}, start)
    result = run(path, "--workers", workers if device == "cpu" else 1, device=device)
    assert_models_close(result.nodes, expected, TOLERANCE)
    assert_models_close(result.model, {k: x.mean(0) for k, x in expected.items()}, TOLERANCE)


def test_one_node_is_plain_sgd(tmp_path):
    module, data = make_start(), make_data(1)
    result = run(write(tmp_path, data, {}, module))
    for _ in range(ROUNDS):
        train(module, torch.from_numpy(data["x"]), torch.from_numpy(data["y"]))
    assert_models_close(result.model, state_arrays(module), 1e-6)
    assert [row["messages_sent"] for row in result.metrics] == [0] * ROUNDS


def test_metropolis_keeps_the_mean_of_unequal_nodes_and_uniform_does_not(tmp_path):
    def after_mixing(**gossip):
        gossip |= {"topology": "star", "start": "own"}
        return run(write(tmp_path, make_data(9), gossip, rounds=40, sgd={"lr": 0}))

    unmixed = after_mixing(drop=1)
    metropolis, uniform = after_mixing(mixing="metropolis"), after_mixing(mixing="uniform")
    before = unmixed.metrics[-1]["consensus_distance"]
    assert before > 0.5
    for mixed in (metropolis, uniform):
        assert mixed.metrics[-1]["consensus_distance"] < before / 50
    assert_models_close(metropolis.model, unmixed.model, 1e-6)
    assert np.abs(uniform.model["0.weight"] - unmixed.model["0.weight"]).max() > 0.01
