"""Times each federated method against FedAvg on the `lenet` workload, for the same examples."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bench import data, memory, product
from bench.race import endless, race
from bench.scale import Figure
from bench.workloads import MAIN

WORKLOAD = MAIN["lenet"]
# By the first timed round, most clients have their state, and others get it within the timing.
WARM_UP_ROUNDS = 20
MAX_COST, MAX_ROBUST_COST = 1.3, 1.5
MANY, MAX_MEGABYTES = 100_000, 4000

type Keys = dict[str, Any]

PHONES = {
    "examples_per_second": {"kind": "lognormal", "median": 50},
    "upload_bytes_per_second": {"kind": "uniform", "min": 1e5, "max": 1e6},
    "availability": {"kind": "exponential", "mean_online": 600, "mean_offline": 600},
    "dropout": 0.05,
}
PRIVACY = {"clip": 1, "noise_multiplier": 0.01}


@dataclass(frozen=True)
class Method:
    federated: Keys = field(default_factory=dict)
    sections: Keys = field(default_factory=dict)
    at_most: float = MAX_COST
    # How often each example of a round is trained on.
    passes: int = 1


def _robust(rule: str) -> Method:
    return Method({"aggregator": rule}, at_most=MAX_ROBUST_COST)


METHODS = {
    # This shows the measurement's own error.
    "FedAvg again": Method(),
    "FedProx": Method({"algorithm": "fedprox"}),
    "SCAFFOLD": Method({"algorithm": "scaffold"}),
    "FedNova": Method({"algorithm": "fednova"}),
    "FedBuff": Method(
        {"algorithm": {"kind": "fedbuff", "buffer": WORKLOAD.cohort}, "clients_per_round": 200},
        {"devices": PHONES},
    ),
    "local only": Method({"algorithm": "local"}),
    "private layers": Method({"private_layers": ["11"]}),
    "Ditto": Method({"algorithm": "ditto"}, passes=2),
    "central noise": Method(sections={"privacy": PRIVACY}),
    "central noise, adaptive clip": Method(sections={"privacy": PRIVACY | {"adaptive_clip": {}}}),
    "local noise": Method(sections={"privacy": PRIVACY | {"noise": "local"}}),
    "zeroing and adaptive clip": Method({"zeroing": "adaptive", "clip": 1, "adaptive_clip": {}}),
    "quantisation": Method({"compression": "quantize"}),
    "top-k with error feedback": Method({"compression": "top_k"}),
    "flipped labels": Method(sections={"attack": {"kind": "flip_labels", "fraction": 0.2}}),
    "flipped signs": Method(sections={"attack": {"kind": "flip_sign", "fraction": 0.2}}),
    "median": _robust("median"),
    "trimmed mean": _robust("trimmed_mean"),
    "Krum": _robust("krum"),
    "Multi-Krum": _robust("multi_krum"),
    "geometric median": _robust("geometric_median"),
    "devices": Method(sections={"devices": PHONES | {"over_selection": 0.3}}),
    "selection by loss": Method({"selection": "loss"}),
}


def measure(scratch: Path) -> list[Figure]:
    fedavg: Keys = product.experiment_for(WORKLOAD, data.write_workload(WORKLOAD, scratch), "fp32")
    figures = []
    for name, method in METHODS.items():
        keys = fedavg | method.sections | {"federated": fedavg["federated"] | method.federated}
        own, plain = race([endless(keys, scratch), endless(fedavg, scratch)], WARM_UP_ROUNDS)
        cost = own / method.passes / plain
        figures.append(Figure(f"{name}: time over FedAvg's", cost, method.at_most))
    # One model trains on one thread.
    sides = fedavg | {"federated": {"algorithm": "pooled"}}, fedavg
    own, plain = race([endless(keys, scratch, "--threads", "1") for keys in sides])
    return [*figures, Figure("pooled: the same, on one thread", own / plain, MAX_COST)]


def measure_state(scratch: Path) -> list[Figure]:
    """Every client trains twice, so all have controls. It needs 55 GB of disk."""
    workload = replace(WORKLOAD, clients=MANY, examples=2, cohort=MANY)
    experiment = product.experiment_for(workload, data.write_random(workload, scratch), "fp32")
    experiment["federated"] = {"algorithm": "scaffold", "clients_per_round": "all"}
    experiment["checkpoint"] = {"every": 0}
    with product.running(experiment, 2, scratch) as run:
        watched = memory.watch(run)
    label = f"{MANY:,} SCAFFOLD clients:"
    figures = [
        Figure(f"{label} peak MB of all processes", watched.peak_together / 1e6, MAX_MEGABYTES),
        Figure(f"{label} seconds of the second round", run.metrics("seconds")[-1]),
    ]
    shutil.rmtree(run.out)
    return figures
