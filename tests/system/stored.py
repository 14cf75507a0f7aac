"""The experiments behind the folders in tests/data, which every later release must open.

For a new format version, add a folder and keep the old ones:

    PYTHONPATH=tests python -m system.stored tests/data/format-2
"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from support import kind, run, write_experiment
from system.processes import Process
from system.service import Service

ROUNDS = 8
STORED_ROUNDS = 4
NETWORK = ["batch_norm2d", "flatten", kind("linear", out_features=2)]
KEYS = {
    "federated": {
        "model": {"layers": NETWORK},
        "federated": {"clients_per_round": 4, "server_optimizer": kind("adam", lr=0.05, eps=0.01)},
    },
    "gossip": {
        "model": {"layers": NETWORK},
        "gossip": {
            "protocol": "push_pull",
            "node": "cache_neighbour",
            "merge": "age_weighted",
            "tokens": "simple",
            "round_ticks": 10,
            "delay": kind("uniform", max=15),
            "churn": kind("exponential", mean_online=40, mean_offline=4),
            "save_nodes": True,
        },
    },
    # Its rounds are long enough for a coordinator to be stopped among them.
    "slow": {
        "model": {"name": "logistic"},
        "client": {"epochs": 20_000, "optimizer": kind("sgd", lr=1e-5)},
    },
}


def examples(first, count):
    """Small whole numbers from a formula, which are the same on every machine."""
    rows = np.arange(first, first + count)
    x = (rows[:, None] * np.array([3, 5, 7, 11]) + rows[:, None] // 5) % 7 - 3
    return {"x": x.astype(np.float32).reshape(-1, 1, 2, 2), "y": (x.sum(1) > 0).astype(np.int64)}


def write(folder, name):
    keys = {
        "rounds": ROUNDS,
        "data": {"partition": kind("iid", clients=6)},
        "client": {"batch_size": 4},
        "evaluation": {"every": 2},
    }
    return write_experiment(folder / name, keys | KEYS[name], examples(0, 48), examples(48, 20))


def store_state(scratch, target):
    """A coordinator's state, less its secrets: run 1 is done, 2 was stopped, and 3 is queued."""
    with contextlib.ExitStack() as stack:

        def start(*args, **options):
            process = Process(scratch / f"{args[0]}.log", *args, **options)
            stack.callback(process.kill)
            return process

        service = Service(scratch, start)
        service.add_workers(1)
        service.submit(write(scratch, "federated"), "done", "--name", "first")
        for name in ("slow", "gossip"):
            service.enqueue(write(scratch, name), "--name", name)
        service.wait_for_round(2)
        service.coordinator.popen.terminate()
        service.coordinator.wait()
    assert not (service.folder_of(2) / "summary.json").exists()
    shutil.copytree(service.state, target, ignore=shutil.ignore_patterns("credentials"))


def store(target):
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["FEDFLOCK_CACHE"] = str(scratch / "cache")
        for name in ("federated", "gossip"):
            result = run(write(scratch, name), "--set", f"rounds={STORED_ROUNDS}", "--workers", 2)
            results = shutil.ignore_patterns("*.safetensors", "summary.json")
            shutil.copytree(result.out, target / name, ignore=results)
        store_state(scratch, target / "state")


if __name__ == "__main__":
    store(Path(sys.argv[1]))
