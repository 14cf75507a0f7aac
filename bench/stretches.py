"""Compares runs closely on a shared machine, by their quietest stretches of rounds."""

import itertools
import math
import shutil
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import process, product

POLL_SECONDS = 0.005
STRETCH_SECONDS, STRETCHES, PASSES = 0.3, 6, 4


def windows(
    experiment: product.Experiment,
    rounds: range,
    scratch: Path,
    *options: str,
    program: Path | None = None,
) -> list[float]:
    """Wall seconds an example, for each stretch of `rounds.step` rounds or a few more."""
    with product.running(experiment, rounds[-1], scratch, *options, program=program) as run:
        marks: list[tuple[float, int]] = []
        done, wanted = 0, rounds[0]
        while run.child.poll() is None and done < rounds[-1]:
            time.sleep(POLL_SECONDS)
            done = run.metrics_file.read_bytes().count(b"\n") if run.metrics_file.exists() else 0
            if done >= wanted:
                marks.append((time.perf_counter(), done))
                wanted = done + rounds.step
    if len(marks) < 2:
        raise process.BenchError("a run ended before it could be timed")
    examples = run.metrics("examples")
    shutil.rmtree(run.out)
    return [
        (end - start) / sum(examples[first:last])
        for (start, first), (end, last) in itertools.pairwise(marks)
    ]


def undisturbed(seconds: list[float]) -> float:
    """A shared machine only ever slows a window down."""
    return statistics.quantiles(seconds, n=10, method="inclusive")[0]


@dataclass(frozen=True)
class Entry:
    experiment: product.Experiment
    options: Sequence[str] = ()
    program: Path | None = None


def race(entries: Sequence[Entry], scratch: Path) -> list[float]:
    """Each entry's seconds an example. They take turns, and should be about as fast."""
    with product.running(entries[0].experiment, 3, scratch) as probe:
        pass
    step = math.ceil(STRETCH_SECONDS / min(probe.metrics("seconds")))
    rounds = range(step, step * (STRETCHES + 2), step)
    timed: list[list[float]] = [[] for _ in entries]
    for _ in range(PASSES):
        for entry, seconds in zip(entries, timed, strict=True):
            seconds += windows(
                entry.experiment, rounds, scratch, *entry.options, program=entry.program
            )
    return [undisturbed(seconds) for seconds in timed]
