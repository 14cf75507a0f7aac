"""Times fedflock against gossipy on two of the gossip examples."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import product, spambase
from bench.comparison import FEDFLOCK, Comparison
from bench.peers import launch

GOSSIPY = "gossipy"


@dataclass(frozen=True, kw_only=True)
class Experiment:
    parameters: int
    # Whether each round is evaluated as in the example, or none is.
    evaluated: bool
    # gossipy's rounds. fedflock runs at least all of the example's, which dwarf their start.
    warm_up: int
    timed: int
    target: float
    must_learn: bool = True


EXPERIMENTS = {
    "ormandi_2013": Experiment(
        parameters=spambase.FEATURES, evaluated=True, warm_up=2, timed=5, target=300
    ),
    "hegedus_2021": Experiment(
        parameters=2 * (spambase.FEATURES + 1),
        evaluated=False,
        # Token accounts start empty, and a round's traffic settles only once they have filled.
        warm_up=50,
        timed=100,
        target=100,
        # Gradients shrink with age and weight decay does not, so a long run's loss climbs back
        # towards its start. The comparison of accuracies shows that both sides learn.
        must_learn=False,
    ),
}


def compare(name: str, table: spambase.Table, with_gossipy: bool, scratch: Path) -> Comparison:
    plan, experiment = EXPERIMENTS[name], spambase.example(name, table, 1, scratch)
    if not plan.evaluated:
        experiment["evaluation"] = {"every": 0}
    result = Comparison(name, multiplications=0, parameters=plan.parameters)
    record = partial(result.record, must_learn=plan.must_learn)
    if with_gossipy:
        gossipy = partial(launch.time_gossipy, experiment, plan.warm_up, plan.timed, scratch)
        record(GOSSIPY, gossipy)
    # The first rounds may send nothing, so they cannot size the long run.
    pace = product.Pace(probe_rounds=experiment["rounds"], min_rounds=experiment["rounds"])
    record(FEDFLOCK, partial(product.measure, experiment, scratch, pace))
    result.judge(FEDFLOCK, [GOSSIPY], None, plan.target)
    return result
