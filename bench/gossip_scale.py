"""Checks the memory and time of the Ormándi example with a million nodes."""

import statistics
import tempfile
import time
from pathlib import Path

from bench import memory, product, spambase
from bench.scale import Figure

FEW, MANY = 100_000, 1_000_000
ROUNDS, TEST_ROWS, REPEATS = 10, 100, 3

MAX_MEGABYTES = 2000
MAX_SECONDS = 60
MAX_SLOWDOWN = 15


def _seconds(experiment: product.Experiment, scratch: Path) -> dict[str, float]:
    """Each run has an empty cache, so the whole run includes the import of the data."""
    whole, in_rounds = [], []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            start = time.perf_counter()
            with product.running(experiment, ROUNDS, Path(folder)) as run:
                pass
            whole.append(time.perf_counter() - start)
            in_rounds.append(sum(run.metrics("seconds")))
    return {"the whole run": statistics.median(whole), "the rounds": statistics.median(in_rounds)}


def measure(scratch: Path) -> list[Figure]:
    figures: list[Figure] = []
    seconds: dict[int, dict[str, float]] = {}
    for nodes in (FEW, MANY):
        table = spambase.generate(nodes + TEST_ROWS)
        experiment = spambase.example("ormandi_2013", table, 1, scratch, TEST_ROWS)
        # Watching takes processor time, so this run is not one of those timed.
        with product.running(experiment, ROUNDS, scratch) as run:
            watched = memory.watch(run)
        seconds[nodes] = _seconds(experiment, scratch)

        label = f"{nodes:,} nodes, {ROUNDS} rounds:"
        figures += [
            Figure(f"{label} seconds of {part}", value, MAX_SECONDS)
            for part, value in seconds[nodes].items()
        ]
        megabytes = watched.peak_together / 1e6
        figures.append(Figure(f"{label} peak MB of all processes", megabytes, MAX_MEGABYTES))
    return figures + [
        Figure(f"{part} with {MANY:,} nodes over {FEW:,}", many / seconds[FEW][part], MAX_SLOWDOWN)
        for part, many in seconds[MANY].items()
    ]
