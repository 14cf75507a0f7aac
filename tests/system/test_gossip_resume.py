"""A checkpoint holds all that a gossip run remembers, whatever the number of workers."""

import numpy as np
import pytest
from support import assert_mentions, assert_same_results, kind, run, small_gossip, write_experiment

# Rounds have 10 ticks, so some of these messages are in flight for two of them.
DELAY = {"delay": kind("uniform", max=25)}
CHURN = {"churn": kind("lognormal", mean_online=30, mean_offline=8)}
BATCH_NORM = {
    "data": {"partition": kind("iid", clients=12), "shape": [1, 2, 3]},
    "model": {"layers": ["batch_norm2d", "flatten", "dropout", kind("linear", out_features=2)]},
}


def learner(name, **arguments):
    return {"model": {"name": kind(name, **arguments)}, "client": {}}


# The gossip section, and other keys.
CASES = {
    "push": (DELAY | CHURN | {"timing": "async", "merge": "age_weighted"}, BATCH_NORM),
    "pull": (DELAY | {"protocol": "pull", "node": kind("sampled", fraction=0.3)}, {}),
    "pass_through": (
        DELAY
        | {"protocol": "push_pull", "node": "pass_through"}
        | {"topology": kind("barabasi_albert", m=2, redraw=True)},
        learner("pegasos"),
    ),
    "cache": (DELAY | {"protocol": "push_pull", "node": "cache_neighbour"}, learner("adaline")),
    # One stop is in its search, and the other after it.
    "pens": (
        {"node": kind("pens", sampled=2, top=1, search_rounds=6), "topology": "torus"},
        {},
    ),
    "partitioned_tokens": (
        DELAY
        | {"node": kind("partitioned", parts=3), "utility": "not_younger"}
        | {"tokens": kind("randomised", capacity=3, spread=2)},
        {},
    ),
    "all_to_all": (
        DELAY | {"protocol": "all_to_all", "topology": kind("exponential", one_peer=True)},
        learner("kmeans", k=3),
    ),
    "dsgd": (
        CHURN | {"protocol": "dsgd", "topology": kind("regular", degree=4, redraw=True)},
        BATCH_NORM,
    ),
    "dsgd_complete": ({"protocol": "dsgd"}, {}),
    "trace": (
        {"churn": kind("trace", path="trace.csv", repeat=True), "tokens": "simple"},
        {"evaluation": {"every": 2, "node_fraction": 0.5}},
    ),
}


def write_case(folder, name):
    (folder / "trace.csv").write_text("".join(f"{n},{n},{n + 25}\n" for n in range(12)))
    gossip, keys = CASES[name]
    return small_gossip(folder, 12, gossip, rounds=12, **keys)


def write_ratings(folder):
    random = np.random.default_rng(0)
    pairs = ((user, item) for user in range(12) for item in random.permutation(15)[:10])
    lines = (f"{user},{item},{random.integers(1, 6)}\n" for user, item in pairs)
    (folder / "ratings.csv").write_text("".join(lines))
    keys = {
        "rounds": 12,
        "data": {"train": "ratings.csv", "holds": "ratings", "test_fraction": 0.2},
        "model": {"name": kind("matrix_factorisation", lr=0.01)},
        "gossip": DELAY | {"round_ticks": 10, "save_nodes": True},
        "evaluation": {"every": 2},
    }
    return write_experiment(folder, keys, None)


@pytest.mark.parametrize("name", [*CASES, "factorisation"])
def test_resumed_runs_equal_an_undisturbed_one(tmp_path, name):
    experiment = write_case(tmp_path, name) if name in CASES else write_ratings(tmp_path)
    expected = run(experiment, "--workers", 1)
    assert sum(row["messages_sent"] - row["messages_lost"] for row in expected.metrics[7:]) > 20
    assert expected.nodes

    out = run(experiment, "--set", "rounds=4", "--workers", 2, "--threads", 1).out
    options = ("--resume", "--set", "checkpoint.every=7", "--threads", 1)
    extended = run(experiment, *options, "--workers", 3, out=out)
    assert_mentions(extended.stderr, "resuming after round 4")
    assert_same_results(extended, expected)

    # As if it had been killed in its last round.
    for path in (extended.manifest(12), out / "summary.json", *out.glob("*.safetensors")):
        path.unlink()
    resumed = run(experiment, *options, "--workers", 1, out=out)
    assert_mentions(resumed.stderr, "resuming after round 7")
    assert_same_results(resumed, expected)
