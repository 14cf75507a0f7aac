"""What a second process costs, and how long the shortest run takes."""

import statistics
import time
from pathlib import Path

from bench import data, product
from bench.race import endless, race
from bench.scale import Figure
from bench.workloads import MAIN

# Of one two-thread worker's speed, for two one-thread workers.
MIN_SHARES = {"mlp": 0.9, "emnist-cnn": 0.95}
MAX_START_SECONDS, STARTS = 1.5, 5


def _seconds_of_one_round(keys: product.Experiment, scratch: Path) -> float:
    start = time.perf_counter()
    with product.running(keys, 1, scratch):
        pass
    return time.perf_counter() - start


def measure(scratch: Path) -> list[Figure]:
    figures = []
    for name, share in MIN_SHARES.items():
        keys = product.experiment_for(MAIN[name], data.write_workload(MAIN[name], scratch), "fp32")
        layouts = (("--workers", "1", "--threads", "2"), ("--workers", "2", "--threads", "1"))
        one, two = race([endless(keys, scratch, *options) for options in layouts])
        start = statistics.median(_seconds_of_one_round(keys, scratch) for _ in range(STARTS))
        figures += [
            Figure(f"{name}: time of 2 workers over that of 2 threads", two / one, 1 / share),
            Figure(f"{name}: seconds of a cached one-round run", start, MAX_START_SECONDS),
        ]
    return figures
