"""Times fedflock against other simulators on this machine's CPU or GPU.

Exit status 1 means that a target was missed (on a CPU, a first-step target), or that a simulator
failed or did not learn.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from bench import comparison, gpu, product, scale, table
from bench.peers import launch
from bench.process import BenchError
from bench.workloads import GPU, MAIN, OTHER, WORKLOADS

SCALE = "scale"
GROUPS = {"main": [*MAIN], "other": [*OTHER], "all": [*WORKLOADS, SCALE]}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run.sh", description=__doc__)
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=[*(WORKLOADS | GPU), SCALE, *GROUPS],
        metavar="NAME",
        help="any of %(choices)s (default: main scale; on a GPU, its whole table)",
    )
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=[*launch.PEERS, "none"],
        default=[*launch.PEERS],
        metavar="NAME",
        help="any of %(choices)s (default: every peer)",
    )
    parser.add_argument(
        "--precision", choices=gpu.PRECISIONS, help="default: fp32; on a GPU, each in turn"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="run the GPU table on the CPU with tiny cohorts, to check that it works",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        help="a budget for the GPU table: timings are shorter, and what does not fit is left out",
    )
    parser.add_argument(
        "--json",
        type=Path,
        default=Path(__file__).parents[1] / "build" / "bench.json",
        metavar="FILE",
        help="where the figures are written (default: build/bench.json)",
    )
    arguments = parser.parse_args()
    if arguments.device == "cuda" or arguments.rehearse:
        arguments.benchmark = benchmark_gpu
        arguments.workloads = arguments.workloads or [*GPU]
        known = [*GPU]
    else:
        arguments.benchmark = benchmark_cpu
        arguments.workloads = arguments.workloads or ["main", SCALE]
        arguments.precision = arguments.precision or "fp32"
        known = [*WORKLOADS, SCALE, *GROUPS]
        if arguments.precision == "tf32" or arguments.seconds is not None:
            parser.error("--precision tf32 and --seconds need --device cuda or --rehearse")
    if not set(arguments.workloads) <= set(known):
        parser.error(f"--workloads: this device's are {', '.join(known)}")
    arguments.peers = [peer for peer in launch.PEERS if peer in arguments.peers]
    return arguments


def write_json(path: Path, record: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A run that is killed leaves the last whole file.
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(json.dumps(record, indent=2) + "\n")
    draft.replace(path)


def benchmark_gpu(arguments: argparse.Namespace, scratch: Path) -> list[str]:
    """Prints and writes the results, and returns the failures."""
    precisions = [arguments.precision] if arguments.precision else gpu.PRECISIONS
    plan = gpu.Plan(
        arguments.workloads, precisions, arguments.peers, arguments.rehearse, arguments.seconds
    )
    results = gpu.measure(plan, scratch, lambda so_far: write_json(arguments.json, so_far.record()))
    print(f"\n{results.title}\n\n{table.gpu(results.rows, results.matmul_flops)}")
    return results.failures


def benchmark_cpu(arguments: argparse.Namespace, scratch: Path) -> list[str]:
    """Prints and writes the results, and returns the failures."""
    chosen = {name for word in arguments.workloads for name in GROUPS.get(word, [word])}
    names = [name for name in WORKLOADS if name in chosen]
    peers = arguments.peers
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
    write_json(arguments.json, record)
    return failures


def main() -> int:
    arguments = parse_arguments()
    # Children run in sessions of their own, so every way out must pass through their clean-up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        product.binary()  # Fails now, and not after the peers have run.
        with tempfile.TemporaryDirectory(prefix="fedflock-bench-") as scratch:
            failures = arguments.benchmark(arguments, Path(scratch))
    except BenchError as error:
        failures = [str(error)]
    except KeyboardInterrupt:
        return 130
    for failure in failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
