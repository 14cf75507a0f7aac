"""Runs a command against a deadline, and says how a step went."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bundle.machine import ROOT

GRACE_SECONDS = 5


@dataclass
class Outcome:
    passed: int = 0
    # By name, with the reason.
    failed: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> str:
        if self.failed:
            return "fail"
        if not self.passed:
            return "skip"
        return "partial" if self.skipped else "pass"

    def record(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "passed": self.passed,
            "failed": len(self.failed),
            "skipped": len(self.skipped),
            "failures": self.failed,
            "skips": self.skipped,
            **self.details,
        }


@dataclass(frozen=True)
class Ended:
    # None if the command was stopped at its deadline.
    status: int | None
    output: str

    @property
    def why(self) -> str:
        how = "ran out of time" if self.status is None else f"exited {self.status}"
        return f"{how}\n{self.output[-1000:]}".rstrip()


def execute(command: Sequence[str | Path], log: Path, deadline: float) -> Ended:
    """Appends the output to `log`. An interrupt comes before the kill, so reports get written."""
    with log.open("a+b") as file:
        start = file.tell()
        child = subprocess.Popen(
            command,
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(deadline - time.monotonic())
        finally:
            for number in (signal.SIGINT, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(child.pid, number)
                    child.wait(GRACE_SECONDS)
        file.seek(start)
        return Ended(status, file.read().decode(errors="replace"))
