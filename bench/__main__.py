"""Times fedflock against other simulators on this machine's CPU or GPU.

Exit status 1 means that a target was missed (on a CPU, a first-step target or gossipy's accuracy),
that this build is slower than --base, or that a simulator failed or did not learn.
"""

import argparse
import contextlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from bench import (
    comparison,
    features,
    gossip,
    gossip_accuracy,
    gossip_scale,
    gpu,
    imports,
    methods,
    monitoring,
    product,
    python_package,
    regression,
    scale,
    service,
    spambase,
    table,
    workers,
)
from bench.peers import launch
from bench.process import BenchError
from bench.workloads import DSGD, EXPORTED, GPU, MAIN, OTHER, WIDE, WORKLOADS


def _measure_readers(scratch: Path) -> list[scale.Figure]:
    # It needs packages that the GPU bundle's machine lacks.
    from bench import readers

    return readers.measure(scratch)


SCALES = {
    "scale": scale.measure,
    "gossip-scale": gossip_scale.measure,
    "service": service.measure,
    "monitoring": monitoring.measure,
    "imports": imports.measure,
    "readers": _measure_readers,
    "features": features.measure,
    "methods": methods.measure,
    "python": python_package.measure,
    "workers": workers.measure,
    "client-state": methods.measure_state,
}
ACCURACY = "gossip-accuracy"
TIMED = [*WORKLOADS, *gossip.EXPERIMENTS, *SCALES]
GROUPS = {
    "main": [*MAIN],
    "other": [*OTHER],
    "wide": [*WIDE],
    "exported": [*EXPORTED],
    "gossip": [*gossip.EXPERIMENTS, DSGD, "gossip-scale"],
    "all": TIMED,
}
ON_CPU = [*TIMED, ACCURACY, *GROUPS]
PEERS = [*launch.PEERS, gossip.GOSSIPY]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run.sh", description=__doc__)
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=[*dict.fromkeys([*ON_CPU, *GPU])],
        metavar="NAME",
        help="any of %(choices)s (default: main exported methods scale gossip; on a GPU, its whole "
        f"table). {ACCURACY} is in no group: gossipy takes long over it, and its results are kept "
        "in .cache/bench",
    )
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=[*PEERS, "none"],
        default=PEERS,
        metavar="NAME",
        help="any of %(choices)s (default: every peer)",
    )
    parser.add_argument(
        "--base",
        metavar="COMMIT",
        help="also build this commit, and fail if a workload of layers is 10%% slower than with it",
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
        "--spambase",
        type=Path,
        metavar="FILE",
        help="the data of the rows against gossipy (default: examples/gossip/spambase.data; if "
        "that is missing, they are timed on generated data)",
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
        if arguments.base:
            parser.error("--base needs --device cpu")
    else:
        arguments.benchmark = benchmark_cpu
        arguments.workloads = arguments.workloads or [
            "main",
            "exported",
            "methods",
            "scale",
            "gossip",
        ]
        arguments.precision = arguments.precision or "fp32"
        known = ON_CPU
        if arguments.precision == "tf32" or arguments.seconds is not None:
            parser.error("--precision tf32 and --seconds need --device cuda or --rehearse")
    if not set(arguments.workloads) <= set(known):
        parser.error(f"--workloads: this device's are {', '.join(known)}")
    arguments.with_gossipy = gossip.GOSSIPY in arguments.peers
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


def read_spambase(path: Path | None, chosen: set[str]) -> spambase.Table:
    """Generated rows can be timed, but say nothing of the accuracy on Spambase."""
    if path or spambase.DEFAULT_PATH.exists() or ACCURACY in chosen:
        return spambase.read(path or spambase.DEFAULT_PATH)
    return spambase.generate()


def benchmark_cpu(arguments: argparse.Namespace, scratch: Path) -> list[str]:
    """Prints and writes the results, and returns the failures."""
    chosen = {name for word in arguments.workloads for name in GROUPS.get(word, [word])}
    names = [name for name in WORKLOADS if name in chosen]
    peers = arguments.peers
    cores = len(os.sched_getaffinity(0))
    emails = read_spambase(arguments.spambase, chosen)

    base = regression.build(arguments.base) if arguments.base else None

    rates = launch.matmul_rates(scratch) if names else {}
    results = [comparison.compare(name, peers, arguments.precision, scratch) for name in names]
    experiments = [
        gossip.compare(name, emails, arguments.with_gossipy, scratch)
        for name in gossip.EXPERIMENTS
        if name in chosen
    ]
    failures = [f"{r.workload}: {text}" for r in results + experiments for text in r.failures]

    @contextlib.contextmanager
    def noting_failure(name: str) -> Iterator[None]:
        try:
            yield
        except BenchError as error:
            failures.append(f"{name}: {error}")

    figures: list[scale.Figure] = []
    for name, measure in SCALES.items():
        if name in chosen:
            print(f"Timing {name}", file=sys.stderr)
            with noting_failure(name):
                figures += measure(scratch)
    if base:
        of_layers = [name for name in names if not WORKLOADS[name].module]
        with noting_failure("base"):
            slowdowns = regression.measure(base, of_layers, arguments.precision, scratch)
            figures += slowdowns
            failures += [f"{f.name} is {f.value:.2f}" for f in slowdowns if not f.met]
    accuracies: list[gossip_accuracy.Accuracies] = []
    for name in gossip.EXPERIMENTS if ACCURACY in chosen else ():
        with noting_failure(name):
            accuracies.append(gossip_accuracy.compare(name, emails, scratch))
    failures += [f"{a.experiment}: less accurate than gossipy" for a in accuracies if not a.met]

    if results:
        print(f"\n{arguments.precision} on {cores} cores\n")
        print(table.speed(results, max(rates.values())))
    if experiments:
        print(f"\n{table.gossip(experiments, emails.source)}")
    if figures:
        print(f"\n{table.scale(figures)}")
    if accuracies:
        print(f"\n{table.accuracy(accuracies)}")
    record = {
        "precision": arguments.precision,
        "cores": cores,
        "matmul_flops": rates,
        "workloads": [asdict(result) for result in results],
        "gossip": [asdict(result) | {"data": emails.source} for result in experiments],
        "scale": [asdict(figure) for figure in figures],
        "gossip_accuracy": [asdict(result) for result in accuracies],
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
