"""Times fedflock from outside, through `fedflock run`."""

import contextlib
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import process
from bench.timing import Timing
from bench.workloads import Workload

# No more repeats start after this long, so that slow workloads get fewer.
REPEAT_BUDGET_SECONDS = 12.0

Experiment = dict[str, object]


@dataclass(frozen=True, kw_only=True)
class Pace:
    long_run_seconds: float = 3.0
    repeats: int = 3
    # Of the first run, which fills the cache and sizes the long run.
    probe_rounds: int = 1
    # Of the long run.
    min_rounds: int = 1
    # On the monotonic clock.
    deadline: float = math.inf


def binary() -> Path:
    path = Path(os.environ.get("FEDFLOCK_BIN", "build/bin/fedflock"))
    if not path.is_file():
        raise process.BenchError(f"{path} does not exist: run make")
    return path.resolve()


def fedavg(train: Path, model: object, cohort: int, batch: int, lr: float) -> Experiment:
    return {
        "data": {"train": str(train)},
        "model": model,
        "client": {"epochs": 1, "batch_size": batch, "optimizer": {"kind": "sgd", "lr": lr}},
        "federated": {"clients_per_round": cohort},
        "evaluation": {"every": 0},
    }


def experiment_for(workload: Workload, train: Path, precision: str) -> Experiment:
    layers = [layer.entry() for layer in workload.layers]
    model = {"name": workload.zoo} if workload.zoo else {"layers": layers}
    experiment = fedavg(train, model, workload.cohort, workload.batch, workload.lr)
    if workload.ring:
        del experiment["federated"]
        experiment["gossip"] = {"protocol": "dsgd", "topology": "ring"}
    return experiment | {"precision": precision}


@dataclass(frozen=True)
class Run:
    child: subprocess.Popen[bytes]
    out: Path

    @property
    def metrics_file(self) -> Path:
        return self.out / "metrics.jsonl"

    def metrics(self, name: str) -> list[Any]:
        return [json.loads(line)[name] for line in self.metrics_file.read_text().splitlines()]

    def summary(self, name: str) -> Any:  # noqa: ANN401
        return json.loads((self.out / "summary.json").read_text())[name]


@contextlib.contextmanager
def running(
    experiment: Experiment,
    rounds: int,
    scratch: Path,
    *options: str,
    deadline: float = math.inf,
    program: Path | None = None,
) -> Iterator[Run]:
    """Runs on the CPU, unless the options name another device."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    file, out = folder / "experiment.yaml", folder / "out"
    file.write_text(json.dumps(experiment | {"rounds": rounds}))
    # The imported data is of no use afterwards, so it stays out of the user's cache.
    env = os.environ | {"FEDFLOCK_CACHE": str(scratch / "cache")}
    program = program or binary()
    command: process.Command = [program, "run", file, "--out", out, "--device", "cpu", *options]
    seconds = min(process.TIMEOUT_SECONDS, deadline - time.monotonic())
    with process.running(command, env, seconds) as child:
        yield Run(child, out)


def measure(experiment: Experiment, scratch: Path, pace: Pace, *options: str) -> Timing:
    """A round is a long run's wall time minus a one-round run's, over the extra rounds."""

    def timed(rounds: int) -> tuple[float, Run]:
        start = time.perf_counter()
        with running(experiment, rounds, scratch, *options, deadline=pace.deadline) as run:
            pass
        return time.perf_counter() - start, run

    def rounds_to_last(seconds: float, like: Run) -> int:
        return math.ceil(seconds / float(statistics.median(like.metrics("seconds"))))

    _, probe = timed(pace.probe_rounds)
    # A short round is dwarfed by its warm-up, so it takes a few of them to size the long run.
    if pace.probe_rounds == 1 and (rounds := rounds_to_last(pace.long_run_seconds / 10, probe)) > 1:
        _, probe = timed(rounds + 2)
    extra = max(pace.min_rounds, rounds_to_last(pace.long_run_seconds, probe))

    shorts: list[float] = []
    longs: list[float] = []
    while len(longs) < pace.repeats and sum(shorts + longs) < REPEAT_BUDGET_SECONDS:
        shorts.append(timed(1)[0])
        seconds, run = timed(1 + extra)
        longs.append(seconds)
    short, long = statistics.median(shorts), statistics.median(longs)
    if long <= short:
        raise process.BenchError(f"{1 + extra} rounds took no longer than one: the machine is busy")
    # A round of gossip in which no node trains has no loss.
    losses = [loss for loss in run.metrics("train_loss") if loss is not None] or [None]
    busy_seconds = min(worker["busy_seconds"] for worker in run.summary("workers"))
    totals = run.summary("totals")
    return Timing(
        seconds=(long - short) / extra,
        warm_up_seconds=short,
        rounds=extra,
        first_loss=losses[0],
        last_loss=losses[-1],
        parameters=run.summary("parameters"),
        setup=str(run.summary("engine")),
        reported_seconds=statistics.median(run.metrics("seconds")),
        busy=busy_seconds / totals["seconds"],
        messages=totals["messages_sent"] / (1 + extra) if "gossip" in experiment else None,
    )
