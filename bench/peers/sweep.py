"""Finds a peer's fastest set-up on a GPU, among its variants and numbers of processes."""

import importlib.util
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Concatenate

from bench.budget import Budget
from bench.peers import tasks
from bench.peers.server import Server
from bench.peers.team import Team
from bench.process import BenchError, UntimedError
from bench.timing import Timing

PROCESSES = {"pfl": (1, 2, 4, 8)}
PACKAGES = {"pfl": ("torch", "pfl", "scipy"), "jax": ("jax",)}
# These train one client at a time, so a smaller cohort ranks their set-ups as the whole would.
TRIAL_COHORTS = {"pfl": 64, "loop": 32}
# Each failure costs a restart of the peer's processes.
MAX_FAILURES = 2


class Peer:
    def __init__(self, name: str, device: str, budget: Budget, most_processes: int) -> None:
        self.name, self._budget = name, budget
        most_processes = min(most_processes, len(os.sched_getaffinity(0)))
        counts = [count for count in PROCESSES.get(name, (1,)) if count <= most_processes]
        self.servers = {count: Server(device, count) for count in counts}
        packages = PACKAGES.get(name, ("torch",))
        self.missing = [package for package in packages if not importlib.util.find_spec(package)]
        self._failures: Counter[str] = Counter()
        # By workload. Launching kernels is what limits a process, whatever the precision.
        self._best_counts: dict[str, int] = {}

    def call[**P, T](
        self,
        count: int,
        task: Callable[Concatenate[Team, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Runs a task in the team of so many processes."""
        if self.missing:
            raise UntimedError(f"missing {self.missing[0]}")
        with self._budget.measurement() as deadline:
            return self.servers[count].call(deadline, task, *args, **kwargs)

    def measure(
        self, workload: str, case: tasks.Case, seconds: float, trials: dict[str, float | str]
    ) -> Timing:
        """`trials` gets each set-up's seconds a round, or why it has none."""
        whole = case.workload
        cohort = min(whole.cohort, TRIAL_COHORTS.get(self.name, whole.cohort))
        trial = replace(case, workload=replace(whole, cohort=cohort))
        best = self._best_counts.get(workload)
        counts = [best] if best else [*self.servers]
        self._check(self.name)
        try:
            variants = self.call(counts[0], tasks.variant_names, trial)
        except BenchError as error:
            self._failures[self.name] += not isinstance(error, UntimedError)
            raise

        timed: list[tuple[Timing, int, str]] = []
        for count in counts:
            for variant in variants:
                setup = f"{variant}, processes: {count}" if len(self.servers) > 1 else variant
                try:
                    self._check(setup)
                    timing = self.call(count, tasks.time_rounds, trial, variant, seconds)
                except BenchError as error:
                    self._failures[setup] += 1
                    trials[setup] = str(error)
                    if self._budget.spent:
                        raise  # The best of a few set-ups would flatter fedflock.
                else:
                    trials[setup] = timing.seconds
                    timed.append((replace(timing, setup=setup), count, variant))
        if not timed:
            raise BenchError("no set-up ran")

        timing, count, variant = min(timed, key=lambda entry: entry[0].seconds)
        self._best_counts[workload] = count
        if cohort < whole.cohort:
            return replace(timing, seconds=self.call(count, tasks.time_one_round, case, variant))
        return timing

    def _check(self, setup: str) -> None:
        if self._failures[setup] >= MAX_FAILURES:
            raise BenchError(f"not tried again after {MAX_FAILURES} failures")
