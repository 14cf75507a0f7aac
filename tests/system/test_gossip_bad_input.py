"""A gossip experiment that cannot run gets exit status 2 and a message that names the cause."""

import pytest
from support import assert_mentions, error_line, kind, run, small_gossip

SAMPLED = kind("sampled", fraction=0.5)
PARTITIONED = kind("partitioned", parts=2)
PEGASOS = {"model": {"name": "pegasos"}}
KMEANS = {"model": {"name": kind("kmeans", k=2)}}
MSE = {"model": {"layers": [kind("linear", out_features=1)], "loss": "mse"}}


def refusal(experiment, *args):
    """The message of a refused run, less the folder, whose name might pass for a fact."""
    result = run(experiment, *args, status=2)
    assert not (result.out / "metrics.jsonl").exists()
    return error_line(result.stderr).replace(str(experiment.parent), "")


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        pytest.param("15\n0 1\n1 2\n", ("15", "12"), id="more nodes"),
        pytest.param("9\n0 1\n1 2\n", ("9", "12"), id="fewer nodes"),
        pytest.param("12\n0 1\n1 17\n", ("17", "3"), id="unknown node"),
        pytest.param("12\n0 1 0.5\n1 2 -0.25\n", ("-0.25", "3", "weight"), id="negative weight"),
    ],
)
def test_bad_graph_file(tmp_path, text, facts):
    (tmp_path / "graph.edges").write_text(text)
    experiment = small_gossip(tmp_path, 12, {"topology": kind("file", path="graph.edges")})
    assert_mentions(refusal(experiment), "graph.edges", *facts)


@pytest.mark.parametrize(
    ("gossip", "key"),
    [
        ({"drop": 1.5}, "drop"),
        ({"online": 1.5}, "online"),
        ({"topology": kind("erdos_renyi", p=1.5)}, "p"),
        ({"topology": kind("small_world", degree=2, p=1.5)}, "p"),
        ({"node": kind("sampled", fraction=1.5)}, "fraction"),
    ],
)
def test_probability_above_one(tmp_path, gossip, key):
    assert_mentions(refusal(small_gossip(tmp_path, gossip=gossip)), key, "1.5")


@pytest.mark.parametrize(
    ("gossip", "facts"),
    [
        ({"topology": kind("torus", rows=5)}, ("5", "12")),
        ({"topology": kind("small_world", degree=3)}, ("3", "even")),
        ({"delay": kind("uniform", min=7, max=4)}, ("7", "4")),
        ({"tokens": kind("randomised", capacity=3, spread=5)}, ("3", "5")),
    ],
)
def test_numbers_that_do_not_fit(tmp_path, gossip, facts):
    assert_mentions(refusal(small_gossip(tmp_path, gossip=gossip)), *facts)


@pytest.mark.parametrize(
    ("gossip", "changes", "facts"),
    [
        ({"node": SAMPLED, "on_receive": "pass"}, {}, ("sampled", "pass")),
        ({"node": PARTITIONED, "on_receive": "pass"}, {}, ("partitioned", "pass")),
        ({"node": PARTITIONED}, PEGASOS, ("partitioned", "pegasos|small learner")),
        ({"node": "pens", "protocol": "pull"}, {}, ("pens", "pull|push")),
        ({"node": "pens", "on_receive": "update"}, {}, ("pens", "update|merge_update")),
        (
            {"node": "pens", "topology": kind("regular", degree=2, redraw=True)},
            {},
            ("pens", "graph|topology"),
        ),
        (
            {"node": "pens", "topology": kind("exponential", one_peer=True)},
            {},
            ("pens", "graph|topology"),
        ),
        ({"node": "pens"}, MSE, ("pens", "mse|accuracy")),
        ({"node": "pens"}, KMEANS, ("pens", "kmeans|accuracy")),
        ({"protocol": "all_to_all", "on_receive": "update"}, {}, ("all_to_all", "update")),
        ({"protocol": "all_to_all", "on_receive": "pass"}, {}, ("all_to_all", "pass")),
        *(
            ({"protocol": protocol, key: value}, {}, (protocol, key))
            for protocol in ("all_to_all", "dsgd")
            for key, value in (("node", SAMPLED), ("tokens", "simple"), ("merge", "limited"))
        ),
        ({}, {"federated": {"clients_per_round": 2}}, ("federated", "gossip")),
    ],
)
def test_refused_combination(tmp_path, gossip, changes, facts):
    assert_mentions(refusal(small_gossip(tmp_path, gossip=gossip, **changes)), *facts)


@pytest.mark.parametrize(("node", "name"), [(SAMPLED, "sampled"), ("pens", "pens")])
def test_node_that_cannot_factorise(tmp_path, node, name):
    (tmp_path / "ratings.csv").write_text("user,item,rating\n1,1,4\n1,2,3\n2,1,5\n2,2,1\n")
    experiment = tmp_path / "bad.yaml"
    experiment.write_text(
        "data: {train: ratings.csv, holds: ratings, test_fraction: 0.5}\n"
        f"model: {{name: matrix_factorisation}}\ngossip: {{node: {node}}}\n"
    )
    assert_mentions(refusal(experiment), name, r"\w*factorisation|accuracy")


def test_metropolis_on_a_directed_file(tmp_path):
    (tmp_path / "graph.edges").write_text("0 1\n0 2\n1 2\n")
    topology = kind("file", path="graph.edges", directed=True)
    gossip = {"protocol": "dsgd", "topology": topology, "mixing": "metropolis"}
    assert_mentions(refusal(small_gossip(tmp_path, 3, gossip)), "metropolis", "directed")


def test_own_starts_with_given_weights(tmp_path):
    experiment = small_gossip(tmp_path, gossip={"start": "own"})
    init = run(experiment).out / "model.safetensors"
    assert_mentions(refusal(experiment, "--set", f"model.init={init}"), "start", "init")


def test_small_learner_in_a_federated_run(tmp_path):
    message = refusal(small_gossip(tmp_path, **PEGASOS), "--set", "gossip=null")
    assert_mentions(message, "pegasos", "gossip")
