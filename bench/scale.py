"""Checks that a round's cost depends neither on the population nor on the rounds before it."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import data, memory, process, product

FEW, MANY = 10_000, 1_000_000
COHORT, EXAMPLES, FEATURES, CLASSES = 1000, 4, 32, 10
MODEL = {"name": {"kind": "mlp", "hidden": [128]}}
EARLY, LATE = 50, 1000
# Medians are taken over this many rounds on each side of EARLY and LATE.
WINDOW = 40

MAX_MEGABYTES = 1000
MAX_SLOWDOWN = 1.1
MAX_DRIFT = 1.05


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return self.at_most is None or self.value <= self.at_most


def _write_population(clients: int, scratch: Path) -> Path:
    x = np.random.default_rng(0).integers(256, size=(clients * EXAMPLES, FEATURES), dtype=np.uint8)
    path = scratch / f"population-{clients}.npz"
    data.write_clients(path, x, x[:, :CLASSES].argmax(axis=1).astype(np.uint8), EXAMPLES)
    return path


def _drift(samples: Iterable[tuple[int, float]]) -> float:
    """The median value around round LATE, over that around round EARLY."""
    samples = list(samples)

    def around(centre: int) -> float:
        values = [value for done, value in samples if abs(done - centre) <= WINDOW]
        if not values:
            raise process.BenchError(f"no sample was taken near round {centre}")
        return statistics.median(values)

    return around(LATE) / around(EARLY)


def measure(scratch: Path) -> list[Figure]:
    figures: list[Figure] = []
    seconds: dict[int, float] = {}
    for clients in (FEW, MANY):
        train = _write_population(clients, scratch)
        experiment = product.fedavg(train, MODEL, COHORT, batch=EXAMPLES, lr=0.1)
        # This run comes first so that the peaks cover the import of the data.
        with product.running(experiment, LATE + WINDOW, scratch) as run:
            watched = memory.watch(run)
        seconds[clients] = product.measure(experiment, scratch, product.Pace()).seconds

        label = f"{clients:,} clients:"
        size = train.stat().st_size / 1e6
        figures.append(Figure(f"{label} seconds a round", seconds[clients]))
        figures += [
            Figure(f"{label} peak MB of {name} (data {size:.0f})", peak / 1e6, MAX_MEGABYTES + size)
            for name, peak in watched.peaks.items()
        ]
        if clients == MANY:
            drifts = {
                "time": _drift(enumerate(run.metrics("seconds"), start=1)),
                "worker memory": _drift(watched.worker_samples),
            }
            figures += [
                Figure(f"{label} {name} at round {LATE:,} over round {EARLY}", drift, MAX_DRIFT)
                for name, drift in drifts.items()
            ]
    slowdown = seconds[MANY] / seconds[FEW]
    return [
        *figures,
        Figure(f"a round with {MANY:,} over one with {FEW:,}", slowdown, MAX_SLOWDOWN),
    ]
