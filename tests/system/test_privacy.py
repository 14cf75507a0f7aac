"""The noise is what is stated, and epsilon is that of the sampling that ran."""

import math
from collections import Counter

import numpy as np
import pytest
import yaml
from oracle.methods.cohorts import Population
from support import assert_mentions, error_line, kind, regression, run

WIDTH = 40_000


def still(folder, clients, privacy, cohort, rounds=1, width=1):
    """Every update is zero, so the model is all noise."""
    x, y = np.zeros((clients, width)), np.zeros(clients)
    keys = {"rounds": rounds, "privacy": privacy, "federated": {"clients_per_round": cohort}}
    return regression(folder, x, y, np.arange(clients), **keys)


def assert_normal(values, deviation):
    """Within four standard errors in the mean, the deviation, the tails and a correlation."""
    z = values.ravel().astype(float) / deviation
    error = 4 / math.sqrt(len(z))
    assert abs(z.mean()) < error
    assert abs(z.std() - 1) < error / math.sqrt(2)
    assert abs((z**4).mean() - 3) < error * math.sqrt(96)
    assert abs((z[1:] * z[:-1]).mean()) < error


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("noise", ["central", "local"])
def test_the_noise_has_the_stated_deviation(tmp_path, workers, noise):
    privacy = {"clip": 0.7, "noise_multiplier": 1.5, "noise": noise}
    result = run(still(tmp_path, 12, privacy, 5, 4, WIDTH), "--workers", workers, "--threads", 1)
    draws = 4 if noise == "central" else result.summary["totals"]["clients"]
    assert_normal(result.model["0.weight"], 0.7 * 1.5 * math.sqrt(draws) / 5)


def test_an_empty_round_gets_its_noise(tmp_path):
    result = run(still(tmp_path, 20, {"clip": 1, "noise_multiplier": 2}, 1, 16, WIDTH))
    assert 0 in [row["clients"] for row in result.metrics]
    assert_normal(result.model["0.weight"], 2 * 4)


def test_epsilon_is_opacuss_and_survives_a_resume(tmp_path):
    path = still(tmp_path, 100, {"clip": 1, "noise_multiplier": 1.5, "accountant": "rdp"}, 4, 2250)
    begun = run(path, "--set", "rounds=1000")
    result = run(path, "--resume", out=begun.out)
    epsilons = [row["epsilon"] for row in result.metrics]
    assert epsilons == sorted(set(epsilons))
    assert epsilons[-1] == pytest.approx(7.32911117143, abs=1e-8)
    sizes = np.array([row["clients"] for row in result.metrics])
    assert (sizes.mean(), sizes.var()) == pytest.approx((4, 3.84), rel=0.1)


def test_local_epsilon_follows_the_client_that_was_drawn_most(tmp_path):
    path = still(tmp_path, 10, {"clip": 1, "noise_multiplier": 8, "noise": "local"}, 3, 20)
    population = Population(yaml.safe_load(path.read_text()) | {"seed": 1}, [1] * 10, (0, 0))
    most = max(Counter(c for number in range(1, 21) for c in population.select(number)).values())
    orders = np.arange(1.1, 11, 0.1)
    # Two updates lie up to two clipping norms apart.
    bounds = (
        most * orders / (2 * 4**2) + np.log1p(-1 / orders) - np.log(1e-5 * orders) / (orders - 1)
    )
    assert run(path).metrics[-1]["epsilon"] == pytest.approx(bounds.min())


@pytest.mark.parametrize("noise", ["central", "local"])
def test_a_target_epsilon_sets_the_noise_and_is_never_passed(tmp_path, noise):
    result = run(still(tmp_path, 50, {"clip": 1, "target_epsilon": 2, "noise": noise}, 5, 40))
    assert 1.9999 < result.metrics[-1]["epsilon"] <= 2
    resolved = result.out / "experiment.yaml"
    assert run(resolved, out=tmp_path / "again").model_bytes == result.model_bytes
    longer = run(resolved, "--resume", "--set", "rounds=80", out=result.out, status=2)
    assert_mentions(error_line(longer.stderr), "target_epsilon")


def test_without_noise_epsilon_is_undefined(tmp_path):
    result = run(still(tmp_path, 4, {"clip": 1, "noise_multiplier": 0}, "all"))
    assert (result.metrics[0]["epsilon"], result.metrics[0]["clients"]) == (None, 4)


def test_the_sum_is_divided_by_the_expected_cohort(tmp_path):
    keys = {
        "seed": 3,
        "privacy": {"clip": 2, "noise_multiplier": 0},
        "federated": {"clients_per_round": 10},
        "client": {"optimizer": kind("sgd", lr=0.5)},
    }
    result = run(regression(tmp_path, [1] * 100, [5] * 100, np.arange(100), **keys))
    (row,) = result.metrics
    assert row["clients"] != 10
    assert result.model["0.weight"].item() == pytest.approx(2 * row["clients"] / 10)
