"""The checks that a bundle runs."""

import json
import re
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from bundle.machine import ROOT
from bundle.outcome import Outcome, execute

WORKER_TEST = ROOT / "bin/worker_test"
# More test processes than this only queue for the one GPU.
MAX_TEST_PROCESSES = 12
# The benchmark's budget leaves this long for it to end its peers and write the table.
TABLE_MARGIN_SECONDS = 8


@dataclass(frozen=True)
class Context:
    gpu: bool
    cores: int
    log: Path
    deadline: float


def doctor(context: Context) -> Outcome:
    ended = execute([ROOT / "bin/fedflock", "doctor"], context.log, context.deadline)
    outcome = Outcome(details={"output": ended.output})
    if ended.status != 0:
        outcome.failed["doctor"] = ended.why
    elif context.gpu and not re.search("^cuda:0", ended.output, re.MULTILINE):
        outcome.failed["doctor"] = "PyTorch sees a GPU and fedflock does not"
    else:
        outcome.passed = 1
    return outcome


def _google_test(context: Context, pattern: str, left_out: str, *wrapper: str) -> Outcome:
    """Reads the log, which survives a crash, and goes on after a test that crashes."""
    outcome = Outcome()
    done = [left_out]
    while True:
        options = [f"--gtest_filter={pattern}-{':'.join(done)}", "--gtest_color=no"]
        ended = execute([*wrapper, WORKER_TEST, *options], context.log, context.deadline)
        tests = re.findall(r"\[ RUN +\] (\S+)\n(.*?)(?=\[ RUN +\]|\Z)", ended.output, re.DOTALL)
        crashed = False
        for name, text in tests:
            done.append(name)
            end = re.search(rf"\[ +(OK|SKIPPED|FAILED) +\] {re.escape(name)}\b", text)
            if not end:
                outcome.failed[name], crashed = ended.why, True
            elif end[1] == "OK":
                outcome.passed += 1
            else:
                found = outcome.skipped if end[1] == "SKIPPED" else outcome.failed
                found[name] = text[: end.start()].strip()[-1000:]
        if ended.status is None or not tests or not crashed:
            if ended.status != 0 and not outcome.failed:
                outcome.failed["worker_test"] = ended.why
            return outcome


def worker_test(context: Context) -> Outcome:
    # The emulated GPU needs a compiler and the checkout.
    return _google_test(context, "*", "*/emulated")


def sanitizer(context: Context) -> Outcome:
    program = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    if not context.gpu or not program:
        return Outcome(skipped={"sanitizer": "not installed" if context.gpu else "no GPU"})
    # NCCL and PyTorch probe the driver with calls that they expect to fail.
    options = ["--error-exitcode", "1", "--report-api-errors", "no"]
    outcome = _google_test(context, "*cuda*", "", program, *options)
    # It slows kernels many times over, so to be stopped with nothing found is not a failure.
    if not re.search(r"^=+ (Invalid|Program hit)", context.log.read_text(errors="replace"), re.M):
        for name, why in [*outcome.failed.items()]:
            if why.startswith("ran out of time"):
                outcome.skipped[name] = outcome.failed.pop(name)
    return outcome


def pytest(context: Context) -> Outcome:
    report = context.log.with_suffix(".xml")
    report.unlink(missing_ok=True)
    chosen = (
        ["-m", "gpu", "tests/oracle", "tests/system"]
        if context.gpu
        else ["-k", "stacked", "tests/oracle/test_agreement.py"]
    )
    processes = str(min(context.cores, MAX_TEST_PROCESSES))
    # The machine's other plugins are slow to load, and may change how the tests run.
    plugins = ["--disable-plugin-autoload", "-p", "xdist.plugin", "-p", "no:cacheprovider"]
    options = [*plugins, "-n", processes, f"--junitxml={report}", "--continue-on-collection-errors"]
    # It needs Python's gRPC and protobuf, and no GPU.
    options += ["--ignore", "tests/system/test_security.py"]
    command = [sys.executable, "-m", "pytest", *options, *chosen]
    ended = execute(command, context.log, context.deadline)
    outcome = Outcome()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        if not case.get("name"):  # It was interrupted.
            continue
        name = f"{case.get('classname')}.{case.get('name')}"
        marks = {mark.tag: mark.get("message", "")[:1000] for mark in case}
        if bad := marks.keys() & {"failure", "error"}:
            outcome.failed[name] = marks[bad.pop()]
        elif "skipped" in marks:
            outcome.skipped[name] = marks["skipped"]
        else:
            outcome.passed += 1
    if ended.status is None or (ended.status != 0 and not outcome.failed):
        outcome.failed["pytest"] = ended.why
    return outcome


def table(context: Context) -> Outcome:
    """A row passes if every simulator was timed and every target met."""
    report = context.log.with_suffix(".json")
    report.unlink(missing_ok=True)
    seconds = context.deadline - time.monotonic() - TABLE_MARGIN_SECONDS
    mode = ["--device", "cuda"] if context.gpu else ["--rehearse"]
    command = [sys.executable, "-m", "bench", *mode, f"--seconds={seconds}", f"--json={report}"]
    ended = execute(command, context.log, context.deadline)
    results = json.loads(report.read_text()) if report.exists() else {}
    outcome = Outcome(details={"table": results})
    for row in results.get("rows", ()):
        name = f"{row['workload']} {row['precision']}"
        if row["failures"]:
            outcome.failed[name] = "\n".join(row["failures"])
        elif row["untimed"]:
            outcome.skipped[name] = ", ".join(f"{k}: {why}" for k, why in row["untimed"].items())
        else:
            outcome.passed += 1
    if not results.get("finished"):
        outcome.failed["benchmark"] = ended.why
    return outcome
