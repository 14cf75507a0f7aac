"""Programs that run beside a test: starting, watching and ending them."""

import contextlib
import http.client
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from support import DEADLINE, command

# More rounds than any test waits for.
ENDLESS = ("--set", "rounds=10000000")
ANY_PORT = "127.0.0.1:0"


def wait_for(condition, what, interval=0.02):
    """Returns the condition's first true value."""
    end = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(interval)
    return value


def proc_stat(pid):
    """The fields of /proc/PID/stat from the state on, or None if the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] in "ZX" else fields


def identity(pid):
    """The id and start time of a live process: an id alone can pass to another."""
    fields = proc_stat(pid)
    return fields and (pid, fields[19])


def cpu_seconds(pid):
    return sum(map(int, proc_stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def rows_in(out):
    """How many whole rows a run, which may be under way, has written."""
    try:
        return (out / "metrics.jsonl").read_bytes().count(b"\n")
    except FileNotFoundError:
        return 0


def is_alive(process):
    return identity(process[0]) == process


def descendants(pid):
    found = []
    for other in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        fields = proc_stat(other)
        if fields and int(fields[1]) == pid:
            found += [(other, fields[19]), *descendants(other)]
    return found


class Process:
    """A fedflock command in a process group of its own, with its output in a file."""

    def __init__(self, log, *args, **options):
        self.log = log
        self.seen_children = set()
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                command(*args),
                start_new_session=True,
                # A shell's background job ignores Ctrl-C, and its children would too.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                **({"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file} | options),
            )

    @property
    def output(self):
        return self.log.read_text()

    def children(self):
        found = descendants(self.popen.pid)
        self.seen_children.update(found)
        return found

    def wait_until(self, condition, what):
        """As `wait_for`, but fails at once if the process ends."""

        def check():
            assert self.popen.poll() is None, f"ended before {what}:\n{self.output}"
            return condition()

        return wait_for(check, what)

    def wait_for_round(self, out, number=1):
        self.wait_until(lambda: rows_in(out) >= number, f"round {number}")

    def group_sizes(self):
        """The number of workers at each start and restart of the work."""
        return [int(n) for n in re.findall(r"^(\d+) workers? on ", self.output, re.MULTILINE)]

    def announced(self, pattern):
        """The first group of `pattern`, once a whole line of the output matches it."""
        line = re.compile(rf"^{pattern}\n", re.MULTILINE)
        return self.wait_until(lambda: line.search(self.output), f"the line {pattern!r}")[1]

    def scrape(self):
        """The samples at the process's /metrics, by name with labels."""
        port = int(self.announced(r"metrics at http://\S+:(\d+)/metrics"))
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE)
        with contextlib.closing(connection):
            connection.request("GET", "/metrics")
            response = connection.getresponse()
            assert response.status == 200
            lines = response.read().decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def press_ctrl_c(self):
        os.killpg(self.popen.pid, signal.SIGINT)

    def wait(self):
        return self.popen.wait(DEADLINE)

    def kill(self):
        """Ends the process and all that it started."""
        if self.popen.poll() is None:
            self.children()
            self.popen.kill()
        for pid, _ in filter(is_alive, self.seen_children):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.wait()


@contextlib.contextmanager
def starter(folder):
    """Gives a function that starts commands in the background, and ends them afterwards."""
    started = []

    def start(*args, **options):
        started.append(Process(folder / f"{args[0]}{len(started)}.log", *args, **options))
        return started[-1]

    try:
        yield start
    finally:
        for process in reversed(started):
            process.kill()
