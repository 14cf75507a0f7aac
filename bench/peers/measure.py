"""Times one peer on one workload, in the variant that a short trial finds fastest."""

import importlib
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from bench.peers.job import Job, Round, Variants
from bench.peers.team import Team
from bench.timing import Timing
from bench.workloads import WORKLOADS

TIMED_SECONDS = 1.5
TRIAL_SECONDS = 0.3
# A trial's round is cut down to about this many multiplications for each member.
TRIAL_MULTIPLICATIONS = 5e9


def time_variant(job: Job, setup: str, start: Callable[[], Round], seconds: float) -> Timing:
    """Runs a round of warm-up, then rounds until `seconds` have passed."""
    team = job.team
    set_up, train_round = team.timed(start)
    first_round, first_loss = team.timed(train_round)
    times: list[float] = []
    while sum(times) < seconds:
        elapsed, last_loss = team.timed(train_round)
        times.append(elapsed)

    def mean_loss(loss: float) -> float | None:
        mean = team.total(loss) / team.size
        return mean if math.isfinite(mean) else None

    return Timing(
        seconds=statistics.median(times),
        warm_up_seconds=set_up + first_round,
        rounds=len(times),
        first_loss=mean_loss(first_loss),
        last_loss=mean_loss(last_loss),
        parameters=len(job.weights),
        setup=setup,
    )


def _cut_down(job: Job) -> Job:
    """Drops clients first, to two for each member, and then steps."""
    whole, members = job.workload, job.team.size
    examples = int(TRIAL_MULTIPLICATIONS * members / whole.example_multiplications)
    cohort = min(whole.cohort, max(2, examples // whole.examples // members) * members)
    steps = max(1, min(whole.examples, examples // cohort) // whole.batch)
    return replace(job, workload=replace(whole, cohort=cohort, examples=steps * whole.batch))


def measure(job: Job, variants: Callable[[Job], Variants]) -> Timing:
    candidates = variants(job)
    best = next(iter(candidates))
    if len(candidates) > 1:
        trial = _cut_down(job)
        starts = variants(trial)
        best = min(
            (name for name in candidates if name in starts),
            key=lambda name: time_variant(trial, name, starts[name], TRIAL_SECONDS).seconds,
        )
    return time_variant(job, best, candidates[best], TIMED_SECONDS)


def main(answer: str, module: str, name: str, train: str, precision: str) -> None:
    workload = WORKLOADS[name]
    job = Job.load(workload, Path(train), precision, None, Team(at_most=workload.cohort))
    job.team.run(
        lambda: asdict(measure(job, importlib.import_module(module).variants)), Path(answer)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
