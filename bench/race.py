"""Compares runs closely on a shared machine, whose speed drifts from one second to the next.

All runs are alive at once, and take turns: the others are paused.
"""

import contextlib
import functools
import itertools
import os
import shutil
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from bench import memory, process, product

POLL_SECONDS, TURN_SECONDS = 0.005, 0.1
# Each run is timed for at least this long, and for this many rounds.
SECONDS, ROUNDS = 2.5, 3


Entry = contextlib.AbstractContextManager[product.Run]


def endless(
    experiment: product.Experiment, scratch: Path, *options: str, program: Path | None = None
) -> Entry:
    return product.running(experiment, 10**6, scratch, *options, program=program)


class _Runner:
    def __init__(self, run: product.Run) -> None:
        self.run = run
        self._clock = 0.0
        # Its own time, and its rounds so far, whenever a round was seen to end.
        self._marks: list[tuple[float, int]] = []

    def rounds(self) -> int:
        if self.run.child.poll() is not None:
            raise process.BenchError("a run ended before it could be timed")
        file = self.run.metrics_file
        return file.read_bytes().count(b"\n") if file.exists() else 0

    @functools.cached_property
    def _processes(self) -> list[int]:
        return memory.family(self.run.child.pid)

    def send(self, number: signal.Signals) -> None:
        for pid in self._processes:
            os.kill(pid, number)

    def take_turn(self) -> None:
        done, start = self.rounds(), time.perf_counter()
        self.send(signal.SIGCONT)
        while time.perf_counter() < start + TURN_SECONDS:
            time.sleep(POLL_SECONDS)
            if (now := self.rounds()) > done:
                self._marks.append((self._clock + time.perf_counter() - start, done := now))
        self.send(signal.SIGSTOP)
        self._clock += time.perf_counter() - start

    def is_timed(self) -> bool:
        return self._clock >= SECONDS and len(self._marks) > ROUNDS

    def seconds_an_example(self) -> float:
        (start, first), (end, last) = self._marks[0], self._marks[-1]
        return (end - start) / float(sum(self.run.metrics("examples")[first:last]))


class _Finished(Exception):
    """Leaves the runs, which kills them."""


def race(entries: Sequence[Entry], warm_up_rounds: int = 1) -> list[float]:
    """Each entry's wall seconds for an example."""
    with contextlib.suppress(_Finished), contextlib.ExitStack() as stack:
        runners = [_Runner(stack.enter_context(entry)) for entry in entries]
        while min(runner.rounds() for runner in runners) < warm_up_rounds:
            time.sleep(POLL_SECONDS)
        for runner in runners:
            stack.callback(runner.send, signal.SIGCONT)
            runner.send(signal.SIGSTOP)
        for runner in itertools.cycle(runners):
            if all(each.is_timed() for each in runners):
                seconds = [each.seconds_an_example() for each in runners]
                raise _Finished
            runner.take_turn()
    for runner in runners:
        shutil.rmtree(runner.run.out)
    return seconds
