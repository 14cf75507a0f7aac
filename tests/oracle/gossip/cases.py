"""Seeded random cases. Each pins a few settings, so that together they cover them all."""

import itertools
import random
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest
from oracle.case import ORACLE_TOLERANCE, TOLERANCE
from oracle.gossip.case import Case
from oracle.gossip.settings import AXES, NETWORKS, is_allowed, unused_keys
from support import ENGINES

PINS = [
    "learner=mlp protocol=push node=plain on_receive=merge_update merge=limited topology=torus",
    "learner=batch_norm protocol=push_pull node=plain on_receive=update_merge drop=some",
    "learner=momentum protocol=pull node=plain on_receive=update online=mostly",
    "learner=max_steps node=plain on_receive=pass start=own",
    "learner=pegasos node=pass_through topology=star protocol=push",
    "learner=bce node=pass_through topology=directed_file protocol=push_pull",
    "learner=mse node=cache_neighbour protocol=push_pull topology=complete",
    "learner=adaline node=cache_neighbour protocol=pull",
    "learner=batch_norm node=sampled on_receive=update merge=age_weighted",
    "learner=hungarian node=sampled on_receive=default start=own",
    "learner=momentum node=partitioned on_receive=update tokens=randomised utility=not_younger",
    "learner=batch_norm node=partitioned protocol=push_pull on_receive=update_merge merge=default",
    "learner=logistic node=partitioned on_receive=merge_update delay=linear",
    "learner=mlp node=pens topology=complete data=empty_node",
    "learner=pegasos node=pens topology=directed_file",
    "learner=logistic node=plain tokens=simple utility=default delay=default",
    "learner=batch_norm node=plain tokens=generalised utility=lower_loss data=empty_node",
    "learner=adaline_steps node=cache_neighbour tokens=generalised utility=zero",
    "learner=factorisation on_receive=update_merge tokens=randomised utility=lower_loss",
    "learner=multilabel node=plain protocol=push_pull tokens=simple",
    "learner=adaline protocol=push tokens=reactive",
    "learner=factorisation node=plain on_receive=merge_update merge=default",
    "learner=factorisation node=pass_through on_receive=default topology=file",
    "learner=kmeans node=plain on_receive=merge_update merge=age_weighted",
    "learner=hungarian node=plain on_receive=update_merge merge=mean start=own",
    "learner=max_steps protocol=all_to_all on_receive=update_merge topology=one_peer timing=async",
    "learner=multilabel protocol=all_to_all on_receive=default mixing=weighted topology=file",
    "learner=hungarian protocol=all_to_all mixing=uniform start=own topology=torus",
    "learner=factorisation protocol=all_to_all on_receive=update_merge mixing=metropolis",
    "learner=batch_norm protocol=dsgd mixing=default topology=directed_file drop=some",
    "learner=mse protocol=dsgd mixing=metropolis topology=star start=init churn=exponential",
    "learner=pegasos protocol=dsgd mixing=weighted topology=directed_file online=mostly",
]


def choose(pins, seed):
    """Random settings that go together and include the pins. Tokens are for those that ask."""
    generator = random.Random(seed)
    for _ in range(10_000):
        chosen = {axis: generator.choice(list(values)) for axis, values in AXES.items()}
        chosen |= {"tokens": "proactive"} | pins
        unused = unused_keys(chosen)
        chosen = {axis: name for axis, name in chosen.items() if axis not in unused}
        if is_allowed(chosen) and not unused & pins.keys():
            return chosen
    raise ValueError(f"no allowed settings have {pins}")


def is_lively(case, outcome):
    """Whether many messages arrived, and each tensor moved far beyond the tolerance."""
    # Where no node sends unprompted, nothing is ever sent.
    silent = case.chosen.get("tokens") == "reactive"
    moved = (np.abs(outcome.nodes[name] - start).max() for name, start in outcome.start.items())
    return (silent or outcome.seen["delivered"] >= 2 * case.size) and min(moved) > 20 * TOLERANCE


def is_steady(outcome, exact):
    """Whether float32 stays close to float64: no close call then decides the result."""
    errors = [np.abs(outcome.nodes[name] - value).max() for name, value in exact.nodes.items()]
    rows = [pytest.approx(row, rel=0, abs=ORACLE_TOLERANCE) for row in exact.metrics]
    return max(errors) < ORACLE_TOLERANCE and outcome.metrics == rows


@dataclass
class Trial:
    """Settings, and how the program is to run them."""

    chosen: dict
    number: int
    workers: int
    engine: str | None = None  # Only for networks.
    sizes: tuple = (6, 8, 9, 12)

    @property
    def name(self):
        axes = ("learner", "protocol", "node")
        return "-".join([str(self.number), *(self.chosen[a] for a in axes if a in self.chosen)])

    @cached_property
    def judged(self):
        """The first case with these settings that is fit to judge by, and its outcome."""
        for seed in range(100 * self.number, 100 * self.number + 20):
            case = Case(self.chosen, seed, random.Random(seed).choice(self.sizes))
            outcome = case.simulate(np.float32)
            if is_lively(case, outcome) and is_steady(outcome, case.simulate(np.float64)):
                return case, outcome
        raise AssertionError(f"no seed makes a fit case of {self.chosen}")


def make_trials():
    set_ups = itertools.cycle(itertools.product(ENGINES, (1, 2, 3)))
    worker_counts = itertools.cycle((1, 2, 3))
    for number, text in enumerate(PINS):
        chosen = choose(dict(pin.split("=") for pin in text.split()), number)
        is_network = chosen["learner"] in NETWORKS
        engine, workers = next(set_ups) if is_network else (None, next(worker_counts))
        yield Trial(chosen, number, workers, engine)


TRIALS = {trial.name: trial for trial in make_trials()}
