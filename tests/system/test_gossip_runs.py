"""Gossip on unusual graphs, and on real graphs and data."""

import numpy as np
import pytest
from support import ROOT, assert_mentions, error_line, kind, run, small_gossip, write_experiment

REAL_DATA = ROOT.parent / "shared/data"
PROTOCOLS = ("push", "pull", "push_pull", "all_to_all", "dsgd")
GRAPH_FILE = {"topology": kind("file", path="graph.edges")}


def real(name):
    if not (REAL_DATA / name).exists():
        pytest.skip(f"the real data {name} is absent")
    return REAL_DATA / name


def column(result, name):
    return [row[name] for row in result.metrics]


@pytest.fixture
def submit(service):
    """Runs experiments on one worker, which has to start only once."""
    service.add_workers(1)
    return service.submit


def test_a_single_node_runs_under_each_protocol(submit, tmp_path):
    for protocol, topology in zip(
        PROTOCOLS, ("complete", "ring", "star", "torus", "exponential"), strict=True
    ):
        gossip = {"protocol": protocol, "topology": topology}
        result = submit(small_gossip(tmp_path, 1, gossip), protocol)
        assert column(result, "messages_sent") == [0] * 4
        assert column(result, "clients") == ([1] * 4 if protocol == "dsgd" else [1, 0, 0, 0])
        assert result.metrics[-1]["consensus_distance"] == 0
        for name, tensor in result.model.items():
            np.testing.assert_array_equal(result.nodes[name], [tensor])


def test_an_isolated_node_sends_nothing_and_blocks_nobody(submit, tmp_path):
    (tmp_path / "graph.edges").write_text("4\n0 2\n2 3\n3 0\n")
    for protocol, messages in zip(PROTOCOLS, (3, 6, 6, 6, 6), strict=True):
        # With one tick to a round, all nodes time out together.
        experiment = small_gossip(
            tmp_path, 4, GRAPH_FILE | {"protocol": protocol, "round_ticks": 1}
        )
        result = submit(experiment, protocol)
        assert column(result, "messages_sent") == [messages] * 4
        assert column(result, "messages_lost") == [0] * 4
        silent = submit(experiment, f"{protocol}-silent", "--set", "gossip.drop=1")
        unchanged = (result.nodes["1.weight"] == silent.nodes["1.weight"]).all((1, 2))
        assert list(unchanged) == [False, True, False, False]


def test_a_disconnected_graph_runs_and_says_how_many_parts_it_has(tmp_path):
    (tmp_path / "graph.edges").write_text("7\n0 1\n1 2\n3 4\n5 6\n")
    result = run(small_gossip(tmp_path, 7, GRAPH_FILE))
    assert_mentions(result.stderr, "note: the graph has 3 parts")
    assert result.summary["graph"]["parts"] == 3
    assert column(result, "messages_sent") == [7] * 4


def test_a_run_in_which_all_nodes_diverge_fails(tmp_path):
    keys = {"model": {"name": kind("adaline", lr=1e30)}, "client": {}}
    result = run(small_gossip(tmp_path, **keys), status=1)
    assert_mentions(error_line(result.stderr), "diverged?|finite")
    assert not (result.out / "model.safetensors").exists()


def test_real_graph_files_run(submit, tmp_path):
    paths = [path for path in sorted(real("topologies").iterdir()) if path.name != "LICENSE.txt"]
    assert paths
    for path in paths:
        # The number of nodes, and then each edge in both directions.
        nodes, *edges = filter(str.strip, path.read_text().splitlines())
        gossip = {"protocol": "dsgd", "topology": kind("file", path=str(path))}
        result = submit(small_gossip(tmp_path, int(nodes), gossip), path.stem)
        assert column(result, "messages_sent") == [len(edges)] * 4, path.name
        assert result.summary["graph"]["parts"] == 1
        assert "parts" not in result.stderr


def test_ormandi_learns_spambase(tmp_path):
    keys = {
        "rounds": 100,
        "data": {
            "train": str(real("spambase/spambase.data")),
            "test_fraction": 0.1,
            "standardize": True,
            "partition": "per_example",
        },
        "model": {"name": kind("pegasos", **{"lambda": 0.01})},
        "gossip": {
            "on_receive": "merge_update",
            "timing": "async",
            "delay": kind("uniform", max=10),
            "online": 0.2,
            "drop": 0.1,
        },
        "evaluation": {"every": 100, "node_fraction": 0.1},
    }
    result = run(write_experiment(tmp_path, keys, None))
    totals = result.summary["totals"]
    assert result.summary["clients"] == 4141
    assert result.metrics[-1]["test_accuracy"] >= 0.85
    assert totals["messages_sent"] == pytest.approx(423_000, rel=0.01)
    assert totals["messages_lost"] / totals["messages_sent"] == pytest.approx(0.82, abs=0.005)
