"""A loop in Python gets what the built-in rounds get."""

import signal

import fedflock
import numpy as np
import pytest
import torch
from support import kind, regression, small_experiment, small_gossip

PLAIN = {"federated": {"clients_per_round": 7}}


@pytest.mark.parametrize("stack", [None, 3])
def test_fedavg_as_a_loop_matches_the_built_in_one(tmp_path, example, stack):
    path = small_experiment(tmp_path, **PLAIN)
    expected = fedflock.run(path)
    with fedflock.Simulation(path, workers=2, threads=1, stack=stack) as simulation:
        weights = example("own_loop").fedavg(simulation, rounds=4)
        figures = simulation.evaluate(weights)
    torch.testing.assert_close(weights, expected.state_dict, rtol=0, atol=1e-5)
    assert figures == pytest.approx(expected.metrics.iloc[-1][[*figures]].to_dict(), abs=1e-5)
    with pytest.raises(fedflock.Error, match="closed"):
        simulation.sample()


def test_each_update_comes_back_in_the_order_asked(tmp_path, served, monkeypatch):
    monkeypatch.setattr(fedflock._simulation, "REPLY_BYTES", 8)
    path = regression(tmp_path, [1, 1, 1, 1e30, 1], [1, 4, 4, 1e30, 10], [0, 1, 1, 2, 3])
    with fedflock.Simulation(path, tensors="numpy", **served) as simulation:
        weights = {"0.weight": np.array([[2.0]])}
        each, mean = (simulation.train([3, 2, 0, 1], weights, each=each) for each in (True, False))
        nobody = simulation.train([], weights)
    assert simulation.client_sizes == [1, 2, 1, 1]
    for trained in (each, mean):
        assert (trained.clients, trained.weights, trained.diverged) == ([3, 0, 1], [1, 1, 2], [2])
        assert trained.losses == [64, 1, 4]
        np.testing.assert_array_equal(trained.sum["0.weight"], np.float32([[-11]]), strict=True)
    assert each.update["0.weight"].tolist() == [[[-8]], [[1]], [[-2]]]
    assert (mean.update["0.weight"].item(), nobody.update["0.weight"].item()) == (-11 / 4, 0)


def test_a_huge_update_is_summed_whole(tmp_path, served):
    with fedflock.Simulation(regression(tmp_path, [1], [1e12], [0]), **served) as simulation:
        trained = simulation.train([0], {"0.weight": torch.ones(1, 1)})
    assert trained.update["0.weight"].item() == pytest.approx(-1e12)


def test_a_bad_call_is_refused_and_the_simulation_goes_on(tmp_path, served):
    with fedflock.Simulation(regression(tmp_path, [1], [3], [0]), **served) as simulation:
        weights = simulation.start_weights()
        for call, words in [
            (lambda: simulation.train([1], weights), "from 0 to 0, found 1"),
            (lambda: simulation.train([0, 0], weights), "twice"),
            (lambda: simulation.train([0], {}), "`0.weight`"),
            (lambda: simulation.train([0], {"0.weight": torch.zeros(2)}), "shape"),
            (lambda: simulation.train([0], {"0.weight": weights["0.weight"] / 0}), "finite"),
            (lambda: simulation.train([0], weights, round=0), "round"),
            (lambda: simulation.evaluate(weights), "test or validation data"),
        ]:
            with pytest.raises(fedflock.BadInput, match=words):
                call()
        assert simulation.train([0], weights).update["0.weight"].item() == -3


def test_lost_workers_only_delay_a_call(tmp_path, service, served):
    with fedflock.Simulation(small_experiment(tmp_path, **PLAIN), **served) as simulation:
        weights = simulation.start_weights()
        expected = simulation.train(range(12), weights, round=1)
        for _ in range(4):
            victim = service.workers.pop(0)
            victim.popen.send_signal(signal.SIGKILL)
            trained = simulation.train(range(12), weights, round=1)
            torch.testing.assert_close(trained.update, expected.update, rtol=0, atol=0)
            victim.wait()
            service.add_workers(1)
    number = len(service.status()["runs"])
    service.wait_for_status(number, lambda status: status["state"] == "done", "the end")


def test_an_exception_frees_the_workers(tmp_path, service, served):
    with (
        pytest.raises(ZeroDivisionError),
        fedflock.Simulation(small_experiment(tmp_path, **PLAIN), **served),
    ):
        raise ZeroDivisionError
    number = len(service.status()["runs"])
    service.wait_for_status(
        number, lambda status: status["state"] in ("cancelled", "done"), "the end"
    )


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"federated": {"algorithm": "scaffold"}}, "scaffold"),
        ({"federated": {"compression": "top_k"}}, "state"),
        ({"federated": {"server_optimizer": kind("sgd", lr=0.5)}}, "server optimiser"),
        (PLAIN | {"devices": {}}, "devices"),
        (None, "gossip"),
    ],
)
def test_what_needs_a_server_or_state_is_refused(tmp_path, keys, words):
    with pytest.raises(fedflock.BadInput, match=f"{words}.*a loop of your own"):
        fedflock.Simulation(small_experiment(tmp_path, **keys) if keys else small_gossip(tmp_path))
