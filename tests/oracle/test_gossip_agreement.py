"""The program's gossip equals a plain simulation that handles one event at a time."""

import itertools
from collections import Counter

import numpy as np
import pytest
from oracle.case import TOLERANCE
from oracle.gossip.case import Case
from oracle.gossip.cases import TRIALS, Trial, choose
from oracle.gossip.nodes import COUNTS
from oracle.gossip.settings import AXES
from support import ENGINES, assert_mentions, assert_models_close, run

EXACT = ("round", *COUNTS)


def run_and_compare(case, expected, folder, *args, **options):
    result = run(case.write(folder), *args, **options)
    # Counts come first: where they differ, they show the round in which the runs part.
    for row, wanted in zip(result.metrics, expected.metrics, strict=True):
        assert {key: row[key] for key in EXACT} == {key: wanted[key] for key in EXACT}
    assert_models_close(result.nodes, expected.nodes, TOLERANCE)
    assert_models_close(result.model, expected.model, TOLERANCE)
    for row, wanted in zip(result.metrics, expected.metrics, strict=True):
        del row["seconds"]
        assert row == pytest.approx(wanted, rel=0, abs=TOLERANCE)
    return result


@pytest.mark.parametrize("name", TRIALS)
def test_cpu_agrees_with_the_plain_simulation(tmp_path, name):
    trial = TRIALS[name]
    engine = ENGINES.get(trial.engine, ())
    run_and_compare(*trial.judged, tmp_path, *engine, "--workers", trial.workers)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("name", [name for name, trial in TRIALS.items() if trial.engine])
def test_cuda_agrees_with_the_plain_simulation(tmp_path, name):
    run_and_compare(*TRIALS[name].judged, tmp_path, device="cuda:0")


@pytest.mark.parametrize(
    ("protocol", "topology", "workers"),
    [("push_pull", "complete", 2), ("all_to_all", "torus", 1), ("dsgd", "star", 1)],
)
def test_paged_models_agree_with_the_plain_simulation(tmp_path, protocol, topology, workers):
    chosen = choose({"learner": "batch_norm", "protocol": protocol, "topology": topology}, seed=0)
    options = (*ENGINES["stacked"], "--memory-limit", "20KB", "--workers", workers)
    result = run_and_compare(*Trial(chosen, 0, workers, sizes=(30,)).judged, tmp_path, *options)
    assert_mentions(result.stderr, "paged")


@pytest.mark.parametrize(("learner", "workers"), [("mse", 2), ("adaline", 1)])
def test_a_diverging_node_is_named_and_poisons_nobody(tmp_path, learner, workers):
    pins = {"learner": learner, "protocol": "push_pull", "node": "plain", "topology": "complete"}
    pins |= {"on_receive": "merge_update", "churn": "none", "data": "shared_test"}
    case = Case(choose(pins, seed=0), seed=1, size=6)
    rows, owners = case.train
    spoiled = np.bincount(owners).argmax()
    rows.x[owners == spoiled] = 1e30
    result = run_and_compare(case, case.simulate(np.float32), tmp_path, "--workers", workers)
    assert {node for row in result.metrics for node in row.get("diverged_clients", ())} == {spoiled}
    assert all(np.abs(tensor).max() < 10 for tensor in result.nodes.values())


@pytest.mark.parametrize("axis", AXES)
def test_the_cases_have_every_setting(axis):
    assert {trial.chosen.get(axis) for trial in TRIALS.values()} - {None} == set(AXES[axis])


def test_the_cases_have_every_engine_and_worker_count():
    set_ups = {(trial.engine, trial.workers) for trial in TRIALS.values()}
    assert set_ups == set(itertools.product([*ENGINES, None], (1, 2, 3)))


def test_the_cases_reach_the_rare_rules():
    seen = sum((trial.judged[1].seen for trial in TRIALS.values()), Counter())
    rules = {
        *("request dropped", "request missed", "reply dropped", "reply missed", "crossed rounds"),
        *("no neighbour", "no rows", "passed through", "held model replaced"),
        *("cached model replaced", "choice of cached models"),
        *("models ranked", "sent to a chosen peer", "no peer chosen"),
        *("simple reaction", "generalised reaction", "randomised reaction"),
        *("utility 0", "utility above 0"),
    }
    assert rules - set(seen) == set()
