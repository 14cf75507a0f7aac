"""Known answers and faults of the federated methods."""

import math

import numpy as np
import pytest
import yaml
from oracle.methods.cases import CASES, PHONES
from support import (
    assert_mentions,
    assert_same_results,
    blobs,
    error_line,
    kind,
    regression,
    run,
    small_gossip,
    write_experiment,
)

ROBUST = ["median", kind("trimmed_mean", fraction=0.2), "geometric_median"]


def aims(folder, targets, **changes):
    """A zero linear model, and a client for each row of `targets`, to which one step takes it."""
    width = len(targets[0])
    x = np.tile(np.eye(width), (len(targets), 1))
    client = {"batch_size": "full", "optimizer": kind("sgd", lr=width / 2)}
    clients = np.repeat(np.arange(len(targets)), width)
    return regression(folder, x, np.ravel(targets), clients, client=client, **changes)


def weight(result):
    return result.model["0.weight"].ravel().tolist()


def test_clipping_does_not_divide_by_a_zero_norm(tmp_path, engine):
    result = run(aims(tmp_path, [(0, 0), (3, 4)], federated={"clip": 1}), *engine)
    assert weight(result) == pytest.approx([0.3, 0.4])


@pytest.mark.parametrize(
    "federated",
    [
        {"algorithm": "scaffold", "compression": kind("top_k", fraction=1)},
        {"algorithm": "fednova", "zeroing": "adaptive", "clip": 100},
        {"aggregator": "median"},
        {"algorithm": "ditto", "compression": "quantize"},
    ],
    ids=["scaffold", "fednova", "median", "ditto"],
)
def test_a_diverged_client_leaves_no_trace(tmp_path, engine, federated):
    path = regression(
        tmp_path, [1, 1, 1e30], [1, 3, 1e30], [0, 1, 2], rounds=3, federated=federated
    )
    result = run(path, *engine, "--workers", 2, "--threads", 1)
    assert weight(result) == pytest.approx([2])
    assert [(row["clients"], row["diverged_clients"]) for row in result.metrics] == [(2, [2])] * 3


@pytest.mark.parametrize("rule", [*ROBUST, "krum", "multi_krum"], ids=str)
def test_a_huge_update_costs_a_robust_rule_no_precision(tmp_path, rule):
    targets = [(1e-3, 0), (2e-3, 0), (2.5e-3, 0), (4e-3, 0), (1e15, 0)]
    result = run(aims(tmp_path, targets, federated={"aggregator": rule}))
    answers = {"trimmed_mean": 8.5e-3 / 3, "krum": 2e-3, "multi_krum": 9.5e-3 / 4}
    answer = answers.get(rule if isinstance(rule, str) else rule["kind"], 2.5e-3)
    assert weight(result) == pytest.approx([answer, 0], rel=1e-3)


def test_a_repeated_round_writes_the_clients_state_once(tmp_path, engine):
    """Both the update and the control overflow their first ranges."""
    federated = {"algorithm": "scaffold", "compression": kind("top_k", fraction=0.5)}
    result = run(aims(tmp_path, [(3e9, 2e9)], rounds=2, federated=federated), *engine)
    # Round 2 owes the second weight twice: once from round 1, and once from its own training.
    assert weight(result) == pytest.approx([3e9, 4e9], rel=1e-5)


def test_one_bad_client_alone_in_a_round_does_not_end_the_run(tmp_path):
    keys = {"rounds": 30, "federated": {"clients_per_round": 1}}
    result = run(regression(tmp_path, [1] * 7 + [1e30], [2] * 7 + [1e30], range(8), **keys))
    assert [7] in [row.get("diverged_clients") for row in result.metrics]
    assert weight(result) == [2]


def test_top_k_breaks_ties_by_place(tmp_path, engine):
    federated = {"compression": kind("top_k", fraction=0.5)}
    result = run(aims(tmp_path, [(1, -2, 1, -1)], federated=federated), *engine)
    assert weight(result) == pytest.approx([1, -2, 0, 0])
    assert result.metrics[0]["bytes_sent"] == 4 * 4 + 2 * 4 + 1


def test_quantisation_keeps_the_mean(tmp_path):
    federated = {"compression": kind("quantize", bits=1), "clients_per_round": "all"}
    result = run(aims(tmp_path, [(0, 0.2, 0.7, 1)] * 4000, federated=federated))
    assert weight(result) == pytest.approx([0, 0.2, 0.7, 1], abs=0.03)


def test_fedbuff_on_equal_devices_is_fedavg(tmp_path):
    targets = np.random.default_rng(0).normal(size=(6, 3))
    result = run(aims(tmp_path, targets, rounds=3, federated={"algorithm": "fedbuff"}))
    assert weight(result) == pytest.approx(targets.mean(0), abs=1e-6)
    assert [row["mean_staleness"] for row in result.metrics] == [0] * 3
    assert [row["simulated_seconds"] for row in result.metrics] == pytest.approx([0.03, 0.06, 0.09])


def test_selection_by_size_follows_the_rows(tmp_path):
    sizes = [1, 2, 4, 9]
    federated = {"selection": "size", "clients_per_round": 1}
    clients = np.repeat(range(4), sizes)
    result = run(
        regression(tmp_path, [1] * 16, [0] * 16, clients, rounds=1600, federated=federated)
    )
    drawn = [row["examples"] for row in result.metrics]
    for size in sizes:
        assert abs(drawn.count(size) - 100 * size) < 4 * math.sqrt(100 * size)


@pytest.mark.parametrize("name", ["scaffold_momentum_top_k", "ditto", "fedbuff"])
@pytest.mark.parametrize("engine", [(), ("--stack", 2)], ids=["threads", "device"])
def test_paging_to_disk_changes_nothing(tmp_path, name, engine):
    """The clients' state is many times the limit."""
    keys = CASES[name].keys | {
        "rounds": 12,
        "model": {"name": kind("mlp", hidden=[300])},
        "data": {"partition": kind("iid", clients=300), "local_test": "iid"},
        "evaluation": {"every": 6},
    }
    keys["federated"] = keys["federated"] | {"clients_per_round": 200}
    path = write_experiment(tmp_path, keys, blobs(900, (20,)), blobs(300, (20,), seed=1))
    paged = run(path, *engine, "--memory-limit", "2MiB")
    assert_same_results(paged, run(path, *engine))


@pytest.mark.parametrize("algorithm", ["fedavg", kind("fedbuff", buffer=2)], ids=str)
def test_a_run_whose_clients_stay_offline_ends_with_that_reason(tmp_path, algorithm):
    (tmp_path / "online.csv").write_text("client,start,end\n0,0,3\n1,0,3\n0,50,52\n1,50,52\n")
    devices = {"examples_per_second": 2, "availability": kind("trace", path="online.csv")}
    path = aims(
        tmp_path, [(1, 1), (3, 3)], rounds=9, devices=devices, federated={"algorithm": algorithm}
    )
    result = run(path, status=1)
    assert_mentions(error_line(result.stderr), "round 6", "offline", "second 52")
    assert [row["simulated_seconds"] for row in result.metrics] == [1, 2, 3, 51, 52]
    assert weight(result) == pytest.approx([2, 2])


def test_an_asynchronous_run_in_which_nothing_arrives_ends(tmp_path):
    path = aims(
        tmp_path, [(1, 1), (3, 3)], devices={"deadline": 0.001}, federated={"algorithm": "fedbuff"}
    )
    assert_mentions(error_line(run(path, status=1).stderr), "dropped", "devices.deadline")


def test_a_round_that_loses_all_clients_says_so_and_keeps_the_model(tmp_path):
    result = run(
        aims(tmp_path, [(1, 1)], devices={"deadline": 0.001}, federated={"aggregator": "median"})
    )
    assert weight(result) == [0, 0]
    assert_mentions(result.stderr, "empty", "dropped")
    assert result.metrics[0]["simulated_seconds"] == 0.001


def test_every_due_evaluation_of_an_asynchronous_run_appears(tmp_path):
    result = run(CASES["fedbuff"].write(tmp_path, rounds=23, evaluation={"every": 5}))
    assert [row["round"] for row in result.metrics if "test_loss" in row] == [5, 10, 15, 20, 23]


def test_fine_tuning_changes_no_training(tmp_path):
    case = CASES["ditto"]
    tuned = run(case.write(tmp_path, evaluation={"every": 1, "fine_tune_epochs": 2}))
    plain = run(case.write(tmp_path, evaluation={"every": 0}))
    assert tuned.model_bytes == plain.model_bytes
    np.testing.assert_equal(tuned.personal_tensors, plain.personal_tensors)


@pytest.mark.parametrize("name", ["local", "central_noise_adaptive_fedbn", "fedbuff", "krum"])
def test_the_resolved_experiment_repeats_the_run(tmp_path, name):
    first = run(CASES[name].write(tmp_path))
    assert_same_results(run(first.out / "experiment.yaml", out=tmp_path / "again"), first)


def test_gossip_nodes_can_flip_their_labels(tmp_path):
    keys = {"rounds": 30, "client": {"batch_size": 3, "optimizer": kind("sgd", lr=0.3)}}
    honest = run(small_gossip(tmp_path, **keys))
    lying = run(small_gossip(tmp_path, attack=kind("flip_labels", fraction=1), **keys))
    assert lying.metrics[-1]["test_accuracy"] < 0.4 < 0.6 < honest.metrics[-1]["test_accuracy"]


SPEED_FILES = {
    "plain.txt": ("2\n4\n8\n", {}),
    "titled.csv": ("\ufeffMeasured phones\r\n\r\nspeed\r\n2\r\n4\r\n\r\n8\r\n", {}),
    "table.csv": ("Phones\nname;Speed (k/s)\na;2,0\nb;4,0\nc;8,0\n", {"column": "speed"}),
    "table.tsv": ("speed\tspread\n2\t0\n4\t0\n8\t0\n", {"column": "speed", "deviation": "spread"}),
    "list.json": ("[2, 4.0, 8]", {}),
    "records.json": ('[{"up": 2}, {"up": 4}, {"up": 8, "down": 1}]', {"column": "up"}),
}


def timed_by(folder, name, text, status=0, **options):
    """One step each: the clients take 1, 1/2 and 1/4 of a second."""
    (folder / name).write_text(text)
    speeds = kind("file", path=name, unit=0.5, in_order=True) | options
    devices = {"examples_per_second": speeds, "deadline": 0.6}
    return run(aims(folder, [(1,), (2,), (6,)], devices=devices), status=status)


@pytest.mark.parametrize("name", SPEED_FILES)
def test_speeds_come_from_a_file(tmp_path, name):
    text, options = SPEED_FILES[name]
    result = timed_by(tmp_path, name, text, **options)
    assert (weight(result), result.metrics[0]["dropped_clients"]) == (pytest.approx([4]), 1)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("2\n0\n8\n", {}, ["line 2", "speed"]),
        ("2\nfast\n8\n", {}, ["line 2", "fast"]),
        ("2\n4\n", {}, ["3 clients", "found 2"]),
        ("", {}, ["found none"]),
        ("a,b\n1,2\n", {}, ["one column", "column"]),
        ("a,b\n1,2\n", {"column": "c"}, ["header"]),
        ("a,b\nx,1\ny,2\nTotal,3\n", {"column": "b"}, ["line 4", "totals"]),
        ("[2, 4,", {}, ["JSON"]),
        ('{"a": 1, "b": 2, "c": 3}', {}, ["no order"]),
        ('[{"upload": 1}]', {"column": "uplaod"}, ["did you mean `upload`"]),
        ("[1, null, 3]", {}, ["entry", "null"]),
    ],
)
def test_a_bad_file_of_speeds_is_refused(tmp_path, text, options, words):
    result = timed_by(tmp_path, "speeds", text, status=2, **options)
    assert_mentions(error_line(result.stderr), "devices.examples_per_second", "speeds", *words)


def test_a_client_has_one_row_for_all_its_speeds(tmp_path):
    """A round takes 2 s only if both ways are of the same link."""
    (tmp_path / "links.json").write_text('{"a": {"down": 3, "up": 6}, "b": {"down": 6, "up": 3}}')
    link = kind("file", path="links.json", unit=1)
    devices = {
        "examples_per_second": 1e12,
        "download_bytes_per_second": link | {"column": "down"},
        "upload_bytes_per_second": link | {"column": "up"},
    }
    path = aims(
        tmp_path, [(1,)] * 40, rounds=30, devices=devices, federated={"clients_per_round": 1}
    )
    assert run(path).metrics[-1]["simulated_seconds"] == pytest.approx(60)


def test_a_bare_number_is_a_constant_speed(tmp_path):
    result = run(aims(tmp_path, [(1,)], devices=PHONES))
    devices = yaml.safe_load((result.out / "experiment.yaml").read_text())["devices"]
    assert devices["download_bytes_per_second"] == kind("constant", value=4000)
