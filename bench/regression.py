"""Times this build against that of another commit, turn and turn about."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from bench import data, process, product
from bench.race import endless, race
from bench.scale import Figure
from bench.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]
MAX_SLOWDOWN = 1.1
BUILD_SECONDS = 3600


def build(revision: str) -> Path:
    """Builds the commit in this checkout's environment, and keeps it in .cache/bench."""
    git = ["git", "-C", str(ROOT)]
    named = subprocess.run(
        [*git, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"],
        capture_output=True,
        text=True,
        check=False,
    )
    if named.returncode != 0:
        raise process.BenchError(f"--base: expected a commit, found {revision!r}")
    commit = named.stdout.strip()
    tree = ROOT / ".cache" / "bench" / commit
    if not (tree / ".env").exists():
        tree.mkdir(parents=True, exist_ok=True)
        process.run([*git, "archive", "--output", tree / "source.tar", commit])
        process.run(["tar", "-xf", tree / "source.tar", "-C", tree])
        (tree / ".env").symlink_to(ROOT / ".env")
    print(f"Building {commit[:12]}", file=sys.stderr)
    # `make bench` would hand its own variables down.
    env = os.environ | {"MAKEFLAGS": ""}
    process.run(["make", "-C", tree, "--old-file=.env/.ready", "CUDA=0"], env, BUILD_SECONDS)
    return tree / "build" / "bin" / "fedflock"


def measure(base: Path, names: Iterable[str], precision: str, scratch: Path) -> list[Figure]:
    """Only for workloads whose model is a list of layers."""
    figures = []
    for name in names:
        print(f"Timing {name} against the base", file=sys.stderr)
        workload = WORKLOADS[name]
        keys = product.experiment_for(workload, data.write_workload(workload, scratch), precision)
        now, before = race([endless(keys, scratch), endless(keys, scratch, program=base)])
        figures.append(Figure(f"{name}: time over the base's", now / before, MAX_SLOWDOWN))
    return figures
