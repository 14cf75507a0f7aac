"""Runs fedflock's GPU tests and benchmark, or rehearses them on the CPU if there is no GPU.

Exit status 1 means that a step failed, and 2 that the machine cannot run the bundle.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

from bundle import machine, steps
from bundle.outcome import GRACE_SECONDS, Outcome

# Each step may take this share of the time that is left when it starts. They run one at a time,
# since several measure speeds or free memory.
STEPS = {
    "doctor": (steps.doctor, 0.15),
    "worker_test": (steps.worker_test, 0.2),
    "pytest": (steps.pytest, 0.45),
    "sanitizer": (steps.sanitizer, 0.1),
    "table": (steps.table, 1),
}
REHEARSAL = "No GPU: this is a REHEARSAL on the CPU, and shows nothing about a GPU"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    parser.add_argument(
        "results",
        nargs="?",
        type=Path,
        default=Path("gpu-results"),
        metavar="RESULTS_DIR",
        help="where results.json and the logs go (default: %(default)s)",
    )
    parser.add_argument("--only", nargs="+", choices=STEPS, default=[*STEPS], help="some steps")
    parser.add_argument(
        "--seconds", type=float, default=465, help="the limit for them all (default: %(default)s)"
    )
    return parser.parse_args()


def overall(outcomes: list[Outcome], gpu: bool) -> str:
    statuses = {outcome.status for outcome in outcomes}
    if "fail" in statuses:
        return "fail"
    if not gpu:
        return "rehearsed"
    return "pass" if statuses == {"pass"} and len(outcomes) == len(STEPS) else "partial"


def run(arguments: argparse.Namespace, scratch: Path) -> int:
    start = time.monotonic()
    end = start + arguments.seconds - GRACE_SECONDS
    folder: Path = arguments.results.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"status": "unfinished"}

    def save(**changes: object) -> None:
        results.update(changes, seconds=round(time.monotonic() - start, 1))
        (folder / "results.json").write_text(json.dumps(results, indent=2) + "\n")

    save()
    try:
        described = machine.prepare(scratch)
    except machine.UnfitError as error:
        save(status="fail", error=str(error))
        print(f"error: {error}", file=sys.stderr)
        return 2
    gpu = bool(described["gpus"])
    print(", ".join(described["gpus"]) or REHEARSAL, flush=True)
    save(rehearsal=not gpu, machine=described, steps={})

    chosen = [name for name in STEPS if name in arguments.only]
    outcomes = []
    for name in chosen:
        step, share = STEPS[name]
        began = time.monotonic()
        deadline = end if name == chosen[-1] else began + share * (end - began)
        log = folder / f"{name}.log"
        log.write_text("")
        try:
            outcome = step(steps.Context(gpu, described["cores"], log, deadline))
        except Exception:  # The other steps are still worth having.
            outcome = Outcome(failed={name: traceback.format_exc()})
        outcomes.append(outcome)
        seconds = round(time.monotonic() - began, 1)
        record = results["steps"][name] = {"seconds": seconds} | outcome.record()
        save()
        line = "{status}: {passed} passed, {failed} failed, {skipped} skipped in {seconds} s"
        print(f"{name}: {line.format_map(record)}", flush=True)
    save(status=overall(outcomes, gpu))
    print(f"{results['status']}: see {folder / 'results.json'}")
    return int(results["status"] == "fail")


def main() -> int:
    arguments = parse_arguments()
    # Children run in sessions of their own, so every way out must pass through their clean-up.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="fedflock-", ignore_cleanup_errors=True) as scratch:
            return run(arguments, Path(scratch))
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
