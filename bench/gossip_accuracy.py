"""Compares fedflock's final accuracy with gossipy's, on the same splits of Spambase."""

import hashlib
import importlib.metadata
import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import product, spambase
from bench.peers import launch

SEEDS = (1, 2, 3, 4, 5)
# By how much fedflock's mean may be below gossipy's.
TOLERANCE = 0.02
CACHE = Path(__file__).parents[1] / ".cache" / "bench"


@dataclass(frozen=True)
class Outcome:
    # On the test set after the last round, as the mean over all nodes.
    accuracy: float
    messages: float


@dataclass(frozen=True)
class Accuracies:
    experiment: str
    # By seed.
    gossipy: list[Outcome]
    fedflock: list[Outcome]

    @property
    def met(self) -> bool:
        return mean(self.fedflock).accuracy >= mean(self.gossipy).accuracy - TOLERANCE


def mean(outcomes: list[Outcome]) -> Outcome:
    return Outcome(
        statistics.mean(outcome.accuracy for outcome in outcomes),
        statistics.mean(outcome.messages for outcome in outcomes),
    )


def _gossipy(name: str, experiment: dict[str, Any], scratch: Path) -> Outcome:
    """A result is kept for as long as the settings, the split and gossipy's version stay."""
    data = dict(experiment["data"])
    digest = hashlib.sha256(importlib.metadata.version("gossipy-dfl").encode())
    for part in ("train", "test"):
        digest.update(Path(data.pop(part)).read_bytes())
    digest.update(json.dumps(experiment | {"data": data}, sort_keys=True).encode())
    file = CACHE / f"gossipy-{name}-seed{experiment['seed']}-{digest.hexdigest()[:16]}.json"
    if not file.exists():
        result = launch.score_gossipy(experiment, scratch)
        CACHE.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(result))
    return Outcome(**json.loads(file.read_text()))


def _fedflock(experiment: dict[str, Any], scratch: Path) -> Outcome:
    rounds = experiment["rounds"]
    with product.running(experiment | {"evaluation": {"every": rounds}}, rounds, scratch) as run:
        pass
    return Outcome(run.summary("final")["test_accuracy"], run.summary("totals")["messages_sent"])


def compare(name: str, table: spambase.Table, scratch: Path) -> Accuracies:
    result = Accuracies(name, [], [])
    for seed in SEEDS:
        print(f"Scoring {name}: seed {seed}", file=sys.stderr)
        experiment = spambase.example(name, table, seed, scratch)
        result.fedflock.append(_fedflock(experiment, scratch))
        result.gossipy.append(_gossipy(name, experiment, scratch))
    return result
