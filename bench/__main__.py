"""Times fedflock against other simulators on this machine's CPU.

Exit status 1 means that a first-step target was missed, or that a simulator failed or did not
learn.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from bench import comparison, product, scale, table
from bench.peers import launch
from bench.process import BenchError
from bench.workloads import MAIN, OTHER, WORKLOADS

SCALE = "scale"
GROUPS = {"main": [*MAIN], "other": [*OTHER], "all": [*WORKLOADS, SCALE]}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run.sh", description=__doc__)
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=[*WORKLOADS, SCALE, *GROUPS],
        default=["main", SCALE],
        metavar="NAME",
        help="any of %(choices)s (default: main scale)",
    )
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=[*launch.PEERS, "none"],
        default=[*launch.PEERS],
        metavar="NAME",
        help="any of %(choices)s (default: every peer)",
    )
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument(
        "--json",
        type=Path,
        default=Path(__file__).parents[1] / "build" / "bench.json",
        metavar="FILE",
        help="where the figures are written (default: build/bench.json)",
    )
    return parser.parse_args()


def benchmark(arguments: argparse.Namespace, scratch: Path) -> list[str]:
    """Prints and writes the results, and returns the failures."""
    product.binary()  # Fails now, and not after the peers have run.
    chosen = {name for word in arguments.workloads for name in GROUPS.get(word, [word])}
    names = [name for name in WORKLOADS if name in chosen]
    peers = [peer for peer in launch.PEERS if peer in arguments.peers]
    cores = len(os.sched_getaffinity(0))

    rates = launch.matmul_rates(scratch) if names else {}
    results = [comparison.compare(name, peers, arguments.precision, scratch) for name in names]
    failures = [f"{r.workload}: {failure}" for r in results for failure in r.failures]
    figures: list[scale.Figure] = []
    if SCALE in chosen:
        print(f"Timing {SCALE}", file=sys.stderr)
        try:
            figures = scale.measure(scratch)
        except BenchError as error:
            failures.append(f"{SCALE}: {error}")

    if results:
        print(f"\n{arguments.precision} on {cores} cores\n")
        print(table.speed(results, max(rates.values())))
    if figures:
        print(f"\n{table.scale(figures)}")
    record = {
        "precision": arguments.precision,
        "cores": cores,
        "matmul_flops": rates,
        "workloads": [asdict(result) for result in results],
        "scale": [asdict(figure) for figure in figures],
        "failures": failures,
    }
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps(record, indent=2) + "\n")
    return failures


def main() -> int:
    arguments = parse_arguments()
    # Children run in sessions of their own, so every way out must pass through their clean-up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="fedflock-bench-") as scratch:
            failures = benchmark(arguments, Path(scratch))
    except BenchError as error:
        failures = [str(error)]
    except KeyboardInterrupt:
        return 130
    for failure in failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
