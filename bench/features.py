"""Checks that protocols and aggregators grow with their input, and what other settings cost."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bench import data, product
from bench.methods import Keys
from bench.race import Entry, endless, race
from bench.scale import Figure
from bench.service import small_fedavg
from bench.workloads import MAIN

FEW, GROWTH = 250, 8
# Of the time for an example. The larger run has left the caches.
MAX_GROWTH = 2

GRAPH = {"topology": {"kind": "regular", "degree": 10}}
PROTOCOLS: dict[str, Keys] = {
    **{name: {"protocol": name} for name in ("push", "pull", "push_pull", "all_to_all", "dsgd")},
    "pass-through": {"node": "pass_through"},
    "neighbour cache": {"node": "cache_neighbour"},
    "sampled": {"node": {"kind": "sampled", "fraction": 0.1}},
    "partitioned": {"node": {"kind": "partitioned", "parts": 4}},
    "PENS": {"node": {"kind": "pens", "sampled": 4, "top": 2, "search_rounds": 10**6}},
    "token accounts": {"tokens": {"kind": "simple", "capacity": 1}},
    "a new graph each round": {"topology": {"kind": "exponential", "one_peer": True}},
    "a complete graph": {"topology": "complete"},
}
AGGREGATORS = ("mean", "median", "trimmed_mean", "geometric_median", "krum", "multi_krum")
# They compare every pair of updates.
QUADRATIC = ("krum", "multi_krum")


def _growth(name: str, sections: Keys, at_most: float, scratch: Path) -> Figure:
    def entry(count: int) -> Entry:
        keys = small_fedavg(count, [64], scratch)
        del keys["federated"]
        return endless(keys | sections, scratch)

    few, many = race([entry(FEW), entry(GROWTH * FEW)])
    return Figure(f"{name}: an example among {GROWTH * FEW:,} over {FEW}", many / few, at_most)


def _skewed(scratch: Path) -> Figure:
    """One client has half of the examples, so the best that two threads can do is an even split."""
    workload = replace(MAIN["lenet"], clients=200, cohort=200)
    even = data.write_workload(workload, scratch)
    with np.load(even) as file:
        np.savez(
            scratch / "skewed.npz",
            x=file["x"],
            y=file["y"],
            client=np.maximum(file["client"] - workload.clients // 2, 0),
        )
    everyone = {"federated": {"clients_per_round": "all"}}
    sides = (
        product.experiment_for(workload, train, "fp32") | everyone
        for train in (scratch / "skewed.npz", even)
    )
    skewed, plain = race([endless(keys, scratch, "--threads", "2") for keys in sides])
    return Figure("one huge client among small ones: time over even ones'", skewed / plain, 1.2)


def _evaluation(scratch: Path) -> Figure:
    """Scoring an example is one pass of the three that training takes."""
    workload = MAIN["lenet"]
    keys: Keys = product.experiment_for(workload, data.write_workload(workload, scratch), "fp32")
    tested = replace(workload, clients=workload.cohort)
    scored = keys | {
        "data": keys["data"] | {"test": str(data.write_workload(tested, scratch))},
        "evaluation": {"every": 1},
    }
    with_scores, plain = race([endless(side, scratch) for side in (scored, keys)])
    return Figure("scoring an example: time over training on it", with_scores / plain - 1, 0.6)


def measure(scratch: Path) -> list[Figure]:
    figures = [_skewed(scratch), _evaluation(scratch)]
    for name, keys in PROTOCOLS.items():
        figures.append(_growth(name, {"gossip": GRAPH | keys}, MAX_GROWTH, scratch))
    for name in AGGREGATORS:
        federated = {"clients_per_round": "all", "aggregator": name}
        at_most = MAX_GROWTH * (GROWTH if name in QUADRATIC else 1)
        figures.append(_growth(name, {"federated": federated}, at_most, scratch))
    return figures
