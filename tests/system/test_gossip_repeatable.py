"""A gossip run is a function of its experiment file."""

import functools

import pytest
import yaml
from support import kind, run, small_gossip

FAULTS = {"delay": kind("uniform", max=12), "drop": 0.1, "online": 0.9}
DROPOUT = [kind("linear", out_features=8), "relu", "dropout", kind("linear", out_features=2)]
# Some nodes of this partition have no rows.
UNEVEN = {"partition": kind("dirichlet", clients=30, alpha=0.1, min_examples=0)}

EXPERIMENTS = {
    "push_pull": {
        "gossip": FAULTS
        | {
            "topology": kind("regular", degree=4, redraw=True),
            "protocol": "push_pull",
            "timing": "async",
            "churn": kind("exponential", mean_online=20, mean_offline=4),
        },
        "data": UNEVEN | {"local_test": "iid"},
        "model": {"layers": DROPOUT},
        "evaluation": {"every": 2, "node_fraction": 0.5},
    },
    # Its messages depend on the models.
    "pens": {
        "gossip": {
            "topology": kind("barabasi_albert", m=3),
            "node": kind("pens", sampled=2, top=1, search_rounds=5),
            "tokens": "simple",
            "utility": "lower_loss",
        },
        "data": UNEVEN,
        "rounds": 8,
    },
    "all_to_all": {
        "gossip": FAULTS | {"topology": kind("small_world", degree=4), "protocol": "all_to_all"},
        "model": {"name": kind("kmeans", k=3, matching="hungarian")},
        "client": {},
    },
    "dsgd": {
        "gossip": {"topology": kind("erdos_renyi", p=0.2, redraw=True), "protocol": "dsgd"},
    },
}


def write(folder, name):
    return small_gossip(folder, nodes=30, **EXPERIMENTS[name])


def models_of(result):
    return result.model_bytes, (result.out / "nodes.safetensors").read_bytes()


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    @functools.cache
    def run_once(name):
        result = run(write(tmp_path_factory.mktemp(name), name), "--workers", 1, "--threads", 1)
        assert sum(row["messages_sent"] - row["messages_lost"] for row in result.metrics) > 60
        return result

    return run_once


@pytest.mark.parametrize(
    ("name", "workers", "threads"),
    [
        ("push_pull", 1, 3),
        ("push_pull", 2, 2),
        ("push_pull", 3, 1),
        ("pens", 2, 1),
        ("pens", 3, 2),
        ("all_to_all", 2, 3),
        ("all_to_all", 3, 1),
        ("dsgd", 2, 1),
        ("dsgd", 3, 2),
    ],
)
def test_workers_and_threads_change_no_byte(tmp_path, baseline, name, workers, threads):
    result = run(write(tmp_path, name), "--workers", workers, "--threads", threads)
    assert [worker["threads"] for worker in result.summary["workers"]] == [threads] * workers
    assert result.untimed_metrics == baseline(name).untimed_metrics
    assert models_of(result) == models_of(baseline(name))


def test_another_seed_gives_other_models_and_graphs(tmp_path, baseline):
    results = baseline("dsgd"), run(write(tmp_path, "dsgd"), "--set", "seed=2")
    assert results[0].model_bytes != results[1].model_bytes
    # `dsgd` sends a message over every edge.
    edges, other_edges = ([row["messages_sent"] for row in result.metrics] for result in results)
    assert edges != other_edges
    assert len(set(edges)) > 1


@pytest.mark.parametrize(
    ("name", "every", "evaluated"), [("push_pull", 0, []), ("all_to_all", 1, [1, 2, 3, 4])]
)
def test_evaluation_does_not_change_training(tmp_path, baseline, name, every, evaluated):
    result = run(write(tmp_path, name), "--set", f"evaluation.every={every}")
    assert [row["round"] for row in result.metrics if "consensus_distance" in row] == evaluated
    assert models_of(result) == models_of(baseline(name))


@pytest.mark.parametrize("name", ["push_pull", "all_to_all", "dsgd"])
def test_written_experiment_repeats_the_run(tmp_path, baseline, name):
    first = baseline(name)
    keys = yaml.safe_load((first.out / "experiment.yaml").read_text())
    assert keys["gossip"]["start"] == ("shared" if name == "dsgd" else "own")
    assert "federated" not in keys

    second = run(first.out / "experiment.yaml", out=tmp_path / "again")
    assert models_of(second) == models_of(first)
    assert second.untimed_metrics == first.untimed_metrics
    assert yaml.safe_load((second.out / "experiment.yaml").read_text()) == keys
