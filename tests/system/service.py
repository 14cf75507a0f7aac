"""A coordinator and its workers, for the length of a test."""

import os

from support import Run, fedflock
from system.processes import ANY_PORT


class Service:
    """A coordinator on loopback. Each process has a cache of its own, as on separate hosts."""

    def __init__(self, folder, start):
        self.folder = folder
        self.start = start
        self.workers = []
        state = folder / "new" / "state"
        self.credentials = state / "credentials"
        addresses = ("--listen", ANY_PORT, "--metrics", ANY_PORT)
        self.coordinator = start("coordinator", "--state", state, *addresses, env=self.host("main"))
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

    def add_workers(self, count, env=None, **options):
        for _ in range(count):
            host = self.host(len(self.workers)) | (env or {})
            self.workers.append(self.start(*self.worker_command(**options), env=host))
        self.wait_for_workers(sum(worker.popen.poll() is None for worker in self.workers))

    def wait_for_workers(self, count):
        self.coordinator.wait_until(
            lambda: self.coordinator.scrape()["fedflock_workers"] == count, f"{count} workers"
        )

    def submit(self, experiment, out, *args, **options):
        done = fedflock(*self.submit_command(experiment, out), *args, **options)
        return Run(self.folder / out, done.stderr)
