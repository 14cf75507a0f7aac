"""Checks that importing streams, takes time in proportion, and is not repeated."""

import json
import os
import random
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from bench import process, product
from bench.scale import Figure

LARGE_BYTES = 2_000_000_000
FILES, EXAMPLES, PIXELS, CLASSES = 40, 200, 784, 62

MAX_MEGABYTES = 1000
MAX_SLOWDOWN = 12
MAX_CACHED_SECONDS = 1


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def _write_leaf(folder: Path, total_bytes: int, files: int) -> None:
    """Writers with FEMNIST's share of white pixels. All have the same examples."""
    draw = random.Random(0)
    images = [
        [1.0 if draw.random() < 0.88 else draw.randrange(255) / 255 for _ in range(PIXELS)]
        for _ in range(EXAMPLES)
    ]
    examples = json.dumps({"x": images, "y": [draw.randrange(CLASSES) for _ in images]})
    folder.mkdir()
    for file in range(files):
        users = [f"{file}_{user}" for user in range(round(total_bytes / files / len(examples)))]
        with (folder / f"{file}.json").open("w") as out:
            out.write(f'{{"users": {json.dumps(users)}, "user_data": {{')
            for place, user in enumerate(users):
                out.write(f'{", " if place else ""}"{user}": {examples}')
            out.write("}}")
            # Otherwise the import would be timed while the disk catches up.
            out.flush()
            os.fsync(out.fileno())


def inspect(experiment: product.Experiment, scratch: Path) -> Cost:
    file = scratch / "imports.yaml"
    file.write_text(json.dumps(experiment | {"rounds": 1}))
    env = os.environ | {"FEDFLOCK_CACHE": str(scratch / "cache")}
    start = time.perf_counter()
    with process.running([product.binary(), "data", "inspect", file], env) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)


def _measure_one(total_bytes: int, files: int, scratch: Path) -> tuple[Cost, Cost, float]:
    """The first import, the second, and the seconds of a whole run of one round after them."""
    scratch.mkdir()
    _write_leaf(scratch / "leaf", total_bytes, files)
    experiment = product.fedavg(scratch / "leaf", {"name": "logistic"}, 1, batch=20, lr=0.1)
    first, second = inspect(experiment, scratch), inspect(experiment, scratch)
    start = time.perf_counter()
    with product.running(experiment, 1, scratch):
        pass
    seconds = time.perf_counter() - start
    shutil.rmtree(scratch)
    return first, second, seconds


def measure(scratch: Path) -> list[Figure]:
    figures: list[Figure] = []
    for label, files in (("a folder", FILES), ("one file", 1)):
        small, _, small_run = _measure_one(
            LARGE_BYTES // 10, max(1, files // 10), scratch / "small"
        )
        large, cached, run = _measure_one(LARGE_BYTES, files, scratch / "large")
        name = f"2 GB of LEAF in {label}:"
        figures += [
            Figure(f"{name} seconds to import", large.seconds),
            Figure(f"{name} peak MB", large.megabytes, MAX_MEGABYTES),
            Figure(f"{name} time over a tenth's", large.seconds / small.seconds, MAX_SLOWDOWN),
            Figure(f"{name} seconds from the cache", cached.seconds, MAX_CACHED_SECONDS),
            Figure(f"{name} seconds of a cached run of one round", run),
            Figure(f"{name} the same for a tenth", small_run),
        ]
    return figures
