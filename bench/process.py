"""Child processes that cannot outlive their time limit or the benchmark."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

TIMEOUT_SECONDS = 300

Command = Sequence[str | Path]


class BenchError(Exception):
    """A measurement could not be made, or cannot be trusted."""


class UntimedError(BenchError):
    """A measurement was left out, for lack of time or of a package."""


@contextlib.contextmanager
def running(
    command: Command,
    env: Mapping[str, str] | None = None,
    seconds: float = TIMEOUT_SECONDS,
    stdin: int | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts the command and, on leaving, waits for it. Its output is shown only if it fails."""
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            command, env=env, stdin=stdin, stdout=log, stderr=log, start_new_session=True
        )

        def kill_group() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)

        # Popen.wait polls when given a timeout, which would blur the timings.
        timer = threading.Timer(seconds, kill_group)
        timer.start()
        try:
            yield child
            child.wait()
        finally:
            timed_out = timer.finished.is_set()
            timer.cancel()
            if child.returncode != 0:
                kill_group()
                child.wait()
        if child.returncode != 0:
            log.seek(0)
            output = log.read()[-2000:].decode(errors="replace")
            why = f"ran over {seconds:.0f} s" if timed_out else f"exited {child.returncode}"
            raise BenchError(f"{' '.join(map(str, command))} {why}\n{output}".rstrip())


def run(
    command: Command, env: Mapping[str, str] | None = None, seconds: float = TIMEOUT_SECONDS
) -> float:
    """Runs the command and returns its wall time."""
    start = time.perf_counter()
    with running(command, env, seconds):
        pass
    return time.perf_counter() - start
