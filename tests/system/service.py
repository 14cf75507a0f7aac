"""A coordinator and its workers, for the length of a test."""

import contextlib
import os

from support import Run, fedflock, parse_json
from system.processes import ANY_PORT, starter


class Service:
    """A coordinator on loopback. Each process has a cache of its own, as on separate hosts."""

    def __init__(self, folder, start):
        self.folder = folder
        self.start = start
        self.workers = []
        self.state = folder / "new" / "state"
        self.credentials = self.state / "credentials"
        self.address = ANY_PORT
        self.start_coordinator()

    def start_coordinator(self, listen=None):
        """By default at the address of the one before, which must have ended."""
        options = ("--state", self.state, "--listen", listen or self.address, "--metrics", ANY_PORT)
        self.coordinator = self.start("coordinator", *options, env=self.host("main"))
        self.address = self.coordinator.announced(r"listening on (\S+)")
        self.coordinator.wait_until(self.credentials.exists, "the credentials")

    def host(self, name):
        return os.environ | {"FEDFLOCK_CACHE": str(self.folder / f"cache-{name}")}

    def access(self, credentials=None):
        return "--coordinator", self.address, "--credentials", credentials or self.credentials

    def worker_command(self, credentials=None, metrics=ANY_PORT, device="cpu", threads=1):
        options = ("--device", device, "--threads", threads, "--metrics", metrics)
        return "worker", *self.access(credentials), *options

    def submit_command(self, experiment, out, credentials=None):
        return "submit", experiment, *self.access(credentials), "--wait", "--out", self.folder / out

    def start_worker(self, env=None, **options):
        host = self.host(len(self.workers)) | (env or {})
        self.workers.append(self.start(*self.worker_command(**options), env=host))

    def add_workers(self, count, **options):
        for _ in range(count):
            self.start_worker(**options)
        self.wait_for_workers(sum(worker.popen.poll() is None for worker in self.workers))

    def wait_for_workers(self, count):
        self.coordinator.wait_until(
            lambda: self.coordinator.scrape()["fedflock_workers"] == count, f"{count} workers"
        )

    def submit(self, experiment, out, *args, **options):
        done = fedflock(*self.submit_command(experiment, out), *args, **options)
        return Run(self.folder / out, done.stderr)

    def folder_of(self, run):
        """Where the coordinator keeps a run's files."""
        return self.state / "runs" / str(run)

    def ask(self, *args, **options):
        """Runs a command against this coordinator."""
        return fedflock(*args, *self.access(), **options)

    def enqueue(self, experiment, *args):
        """Submits without waiting, and returns the run's number."""
        return int(self.ask("submit", experiment, *args).stdout)

    def status(self, *run):
        return parse_json(self.ask("status", *run, "--json").stdout)

    def wait_for_status(self, run, condition, what):
        """The run's first status that meets the condition."""

        def check():
            status = self.status(run)
            return condition(status) and status

        return self.coordinator.wait_until(check, f"{what} of run {run}")

    def wait_for_round(self, run, number=1):
        return self.wait_for_status(run, lambda status: status["round"] >= number, "a round")

    def fetch(self, run, out):
        return Run(self.folder / out, self.ask("fetch", run, "--out", self.folder / out).stderr)

    def result(self, run):
        """Waits for a run to succeed, and fetches it."""
        self.ask("watch", run)
        return self.fetch(run, f"fetched{run}")


@contextlib.contextmanager
def lasting_service(folder, workers, **options):
    """For many short runs, which then need not each start their workers."""
    with starter(folder) as start:
        service = Service(folder, start)
        service.add_workers(workers, **options)
        yield service
