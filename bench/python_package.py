"""What Python costs: its methods over the built-in ones, its loop, and `fedflock.run`."""

import contextlib
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench import data, methods, process, product
from bench.race import endless, race
from bench.scale import Figure
from bench.workloads import MAIN

ROOT = Path(__file__).parents[1]
MAX_METHOD_COST, MAX_LOOP_MILLISECONDS, MAX_RUN_COST, MAX_COPIES = 1.5, 5, 1.05, 1.2
RUN_SECONDS, PAIRS = 10, 3

# By the example's name: what makes its method, and the keys without and with the built-in one.
GOSSIP = {"topology": {"kind": "regular", "degree": 10}, "start": "shared"}
TWINS: dict[str, tuple[str, str, methods.Keys, methods.Keys]] = {
    "scaffold": ("Scaffold()", "federated", {}, {"algorithm": "scaffold"}),
    "krum": ("Krum(23)", "federated", {}, {"aggregator": "krum"}),
    "limited_merge": ("LimitedMerge(1)", "gossip", GOSSIP, {"merge": "limited"}),
}

LOOP = """
with fedflock.Simulation(experiment, device="cpu") as simulation:
    row = json.dumps({"examples": 2 * sum(simulation.client_sizes[c] for c in simulation.sample())})
    while True:
        own_loop.fedavg(simulation, 2)
        with open(scratch / "loop/metrics.jsonl", "a") as rows:
            print(row, file=rows)
"""
RUN = """
start = time.perf_counter()
result = fedflock.run(experiment, device="cpu", out=scratch / str(start))
result.metrics, result.state_dict
print([time.perf_counter() - start, result.summary["totals"]["seconds"]])
"""
HAND_OVER = """
def anonymous(pid):
    return memory.bytes_of(memory.status_of(pid).get("RssAnon", "0"))

x = torch.rand(250_000, 1000)
arrays = {"x": x, "y": x[:, :3].argmax(1), "client": torch.arange(len(x)) // 100}
before = peak = anonymous(os.getpid())
with concurrent.futures.ThreadPoolExecutor() as pool:
    running = pool.submit(fedflock.run, experiment, train=arrays, device="cpu", progress=False)
    while not running.done():
        peak = max(peak, sum(map(anonymous, memory.family(os.getpid()))))
        time.sleep(0.02)
    running.result()
print((peak - before) / x.nbytes)
"""
PRELUDE = """
import concurrent.futures, json, os, pathlib, sys, time
import fedflock, krum, limited_merge, own_loop, scaffold, torch
from bench import memory
experiment, scratch = json.loads(sys.argv[1]), pathlib.Path(sys.argv[2])
"""


@contextlib.contextmanager
def _running(code: str, experiment: methods.Keys, scratch: Path) -> Iterator[product.Run]:
    paths = os.pathsep.join(str(ROOT / folder) for folder in (".", "python", "examples/python"))
    env = os.environ | {"PYTHONPATH": paths, "FEDFLOCK_CACHE": str(scratch / "cache")}
    # A process that is killed leaves its temporary files.
    env |= {"FEDFLOCK_BIN": str(product.binary()), "TMPDIR": str(scratch)}
    (scratch / "loop").mkdir(exist_ok=True)
    command = [sys.executable, "-c", PRELUDE + code, json.dumps(experiment), str(scratch)]
    with process.running(command, env) as child:
        yield product.Run(child, scratch / "loop")


def _python(code: str, experiment: methods.Keys, scratch: Path) -> Any:  # noqa: ANN401
    """Runs the code in a new process, and returns what it prints."""
    answer = scratch / "answer.json"
    with _running(f"sys.stdout = open({str(answer)!r}, 'w')\n{code}", experiment, scratch):
        pass
    return json.loads(answer.read_text() or "null")


def _method_cost(name: str, scratch: Path) -> Figure:
    make, section, own, built_in = TWINS[name]
    # A round of gossip trains every node.
    workload = replace(MAIN["lenet"], clients=50) if section == "gossip" else MAIN["lenet"]
    keys: methods.Keys = product.experiment_for(
        workload, data.write_workload(workload, scratch), "fp32"
    )
    cohort = keys.pop("federated")
    own = own or cohort
    _python(f"fedflock.export_method({name}.{make}, scratch / 'method.zip')", {}, scratch)
    sides = (
        keys | {section: own, "method": str(scratch / "method.zip")},
        keys | {section: own | built_in},
    )
    ours, theirs = race([endless(side, scratch) for side in sides], methods.WARM_UP_ROUNDS)
    return Figure(f"{name} in Python: time over the built-in one's", ours / theirs, MAX_METHOD_COST)


def measure(scratch: Path) -> list[Figure]:
    figures = [_method_cost(name, scratch) for name in TWINS]
    workload = MAIN["mlp"]
    keys: methods.Keys = product.experiment_for(
        workload, data.write_workload(workload, scratch), "fp32"
    )
    timed = race([_running(LOOP, keys, scratch), endless(keys, scratch)], warm_up_rounds=5)
    looped, a_round = (seconds * workload.cohort * workload.examples for seconds in timed)
    extra = 1000 * (looped - a_round)
    figures.append(Figure("FedAvg as a loop: extra ms a round", extra, MAX_LOOP_MILLISECONDS))

    # Timings drift by more than the limit, so each side counts only its time outside the rounds.
    count = round(RUN_SECONDS / a_round)
    outside: dict[str, list[float]] = {"python": [], "program": []}
    for _ in range(PAIRS):
        seconds, busy = _python(RUN, keys | {"rounds": count}, scratch)
        outside["python"].append(seconds - busy)
        start = time.perf_counter()
        with product.running(keys, count, scratch) as run:
            pass
        outside["program"].append(time.perf_counter() - start - run.summary("totals")["seconds"])
    added = statistics.median(outside["python"]) - statistics.median(outside["program"])
    figures.append(
        Figure(
            "fedflock.run: time over the command's, in 10 s", 1 + added / RUN_SECONDS, MAX_RUN_COST
        )
    )

    copies = _python(HAND_OVER, {"rounds": 1, "model": {"name": "logistic"}}, scratch)
    return [*figures, Figure("a 1 GB array: peak memory added, in GB", copies, MAX_COPIES)]
