"""Runs on three hosts that share no files, over a network that fails and heals."""

import itertools
import json
import shutil

import pytest
from support import Run, assert_same_results, kind, parse_json, run, small_experiment, small_gossip
from system.namespaces import Network, openings

CREDENTIALS = ("--credentials", "credentials")
TLS_HANDSHAKE = b"\x16\x03"
# At this rate the rounds outlast the faults, however quick the machine.
SLOW, ROUNDS = "1mbit", 400


def gossip_on_a_file(folder, **changes):
    """Messages are in flight at every checkpoint, and the graph comes from a file."""
    keys = {"protocol": "push_pull", "delay": kind("uniform", min=1, max=15)}
    keys["topology"] = kind("file", path="edges.txt")
    path = small_gossip(folder, gossip=keys, model={"name": kind("mlp", hidden=[64])}, **changes)
    edges = itertools.combinations(range(12), 2)
    (folder / "edges.txt").write_text("".join(f"{a} {b}\n" for a, b in edges))
    return path


class Cluster:
    """A coordinator on the first of three hosts, and a worker on each."""

    def __init__(self, network):
        self.hosts = [network.add_host() for _ in range(3)]
        main = self.hosts[0]
        self.coordinator = main.start("coordinator", "--state", "state", "--listen", "0.0.0.0:7470")
        self.access = (*CREDENTIALS, "--coordinator", f"{main.ip}:7470")
        credentials = main.folder / "state/credentials"
        self.coordinator.wait_until(credentials.exists, "the credentials")
        self.token = json.loads(credentials.read_text())["token"]
        self.workers = []
        for host in self.hosts:
            shutil.copy(credentials, host.folder)
            # The others must reach even a worker that the coordinator sees on loopback.
            access = CREDENTIALS if host is main else self.access
            self.workers.append(host.start("worker", *access, "--device", "cpu", "--threads", 1))
        self.coordinator.wait_until(lambda: len(self.status()["workers"]) == 3, "three workers")

    def status(self):
        return parse_json(self.hosts[0].fedflock("status", *self.access, "--json").stdout)

    def wait_for_run(self, condition, what):
        def check():
            (status,) = self.status()["runs"]
            assert status["state"] in ("queued", "running"), f"before {what}: {status}"
            return condition(status) and status

        return self.coordinator.wait_until(check, what)

    def wait_for_progress(self, workers):
        """Until this many workers have taken the run further than it had been."""
        what = f"a run on {workers} workers"
        before = self.wait_for_run(lambda run: run["workers"] == workers, what)["round"]
        self.wait_for_run(lambda run: run["round"] > before + 10, f"the progress of {what}")


@pytest.fixture
def network(tmp_path, start):
    with Network(tmp_path, start) as network:
        yield network


@pytest.mark.parametrize("write", [small_experiment, gossip_on_a_file])
def test_run_finishes_over_tls_through_partitions(network, write):
    with network.tapped() as frames:
        cluster = Cluster(network)
        _, user, far = cluster.hosts
        experiment = write(user.folder, rounds=ROUNDS, checkpoint={"every": 7})
        with network.slowed("8mbit"):
            number = int(user.fedflock("submit", experiment.name, *cluster.access).stdout)
            cluster.wait_for_progress(workers=3)

    with network.slowed(SLOW):
        with network.cut_off(far):
            cluster.wait_for_progress(workers=2)
            assert len(cluster.status()["workers"]) == 2
        cluster.wait_for_progress(workers=3)
        with network.cut_between(user, far):
            cluster.wait_for_run(lambda run: "reach" in run.get("detail", ""), "the run to say why")
            assert len(cluster.status()["workers"]) == 3
    far.fedflock("watch", number, *cluster.access)
    far.fedflock("fetch", number, *cluster.access, "--out", "results")

    remote = Run(far.folder / "results", "")
    assert_same_results(remote, run(experiment))
    assert len(remote.summary["workers"]) == 3
    assert all(worker.popen.poll() is None for worker in cluster.workers)

    first_data = openings(frames)
    pairs = itertools.permutations([host.ip for host in cluster.hosts], 2)
    assert {flow[:2] for flow in first_data} == set(pairs)
    assert {data[:2] for data in first_data.values()} == {TLS_HANDSHAKE}
    assert not any(cluster.token.encode() in frame for frame in frames)
