"""Kills and freezes the processes of a run at seeded random moments."""

import contextlib
import os
import random
import re
import signal
import time
from collections import Counter, defaultdict

from support import (
    Run,
    assert_mentions,
    assert_same_results,
    blobs,
    kind,
    run,
    small_gossip,
    write_experiment,
)
from system.processes import cpu_seconds, rows_in, wait_for
from system.service import Service

WORKERS = 2
CLUSTER = ("--workers", WORKERS, "--threads", 1)
# Seconds. A pause must go unnoticed, and a freeze outlasts the 10 s that a process may be silent.
LONGEST_PAUSE = 0.4
FREEZE = 13
EVERY = 5


def heavy_federated(folder, rounds):
    """Its model is so large for its data that training, all-reduce and saves all take a while."""
    layers = [kind("conv2d", out_channels=4, kernel_size=3), "batch_norm2d", "relu", "flatten"]
    layers += [kind("linear", out_features=2000), "relu", "dropout", kind("linear", out_features=3)]
    keys = {
        "rounds": rounds,
        "data": {"partition": kind("dirichlet", clients=12, alpha=1.0, min_examples=2)},
        "model": {"layers": layers},
        "client": {"epochs": 2, "batch_size": 8, "optimizer": kind("sgd", lr=0.01)},
        "federated": {"clients_per_round": 4, "server_optimizer": kind("adam", lr=0.001)},
        "checkpoint": {"every": EVERY},
    }
    return write_experiment(folder, keys, blobs(200, (2, 8, 8)), blobs(60, (2, 8, 8), seed=1))


def heavy_gossip(folder, rounds):
    """The same for gossip, with messages in flight at the end of each round."""
    gossip = {
        "protocol": "push_pull",
        "topology": kind("regular", degree=4, redraw=True),
        "delay": kind("uniform", max=12),
        "drop": 0.1,
        "churn": kind("exponential", mean_online=40, mean_offline=4),
    }
    keys = {
        "model": {"name": kind("mlp", hidden=[250, 250])},
        "client": {"epochs": 4, "batch_size": 3},
        "evaluation": {"every": 10},
        "checkpoint": {"every": EVERY},
    }
    return small_gossip(folder, 16, gossip, rounds=rounds, **keys)


def endless_client(folder):
    """Its one client would train for hours."""
    keys = {
        "data": {"partition": kind("iid", clients=1)},
        "model": {"name": "mlp"},
        "client": {"epochs": 10**6, "optimizer": kind("sgd", lr=1e-6)},
    }
    return write_experiment(folder / "endless", keys, blobs(2000))


def check_busy_worker_is_kept(folder, start, seconds):
    """One worker trains a client and the other waits for it, until an interrupt gives up."""
    out = folder / "out"
    process = start("run", endless_client(folder), "--out", out, "--device", "cpu", *CLUSTER)
    process.wait_until(process.group_sizes, "the start")
    workers = process.children()
    time.sleep(seconds - 2)
    before = sum(cpu_seconds(pid) for pid, _ in workers)
    time.sleep(2)
    assert sum(cpu_seconds(pid) for pid, _ in workers) > before + 0.1
    assert process.children() == workers
    process.press_ctrl_c()
    assert process.wait() == 130, process.output
    assert process.group_sizes() == [WORKERS]
    assert "warning" not in process.output
    assert (rows_in(out), Run(out, "").checkpoints) == (0, [0])


def send(pid, number):
    # The run may have ended just now.
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


class Local:
    """`fedflock run`, started again with --resume when it is killed."""

    def __init__(self, folder, start, experiment):
        self.start = start
        self.out = self.live_folder = folder / "out"
        self.command = ("run", experiment, "--out", self.out, "--device", "cpu", *CLUSTER)
        self.reporter = self.coordinator = start(*self.command)

    def worker_ids(self):
        return [pid for pid, _ in self.coordinator.children()]

    def replace_coordinator(self):
        self.reporter = self.coordinator = self.start(*self.command, "--resume")

    def replace_worker(self):
        """The program does that."""

    def release(self, pid):
        """The program ends a worker that it has dropped."""

    def close(self):
        self.coordinator.kill()


class Served:
    """A service, and `submit --wait`, which must outlast every fault."""

    def __init__(self, folder, start, experiment):
        self.service = Service(folder, start)
        self.service.add_workers(WORKERS)
        self.out = folder / "out"
        self.live_folder = self.service.folder_of(1)
        self.reporter = start(*self.service.submit_command(experiment, "out"))

    @property
    def coordinator(self):
        return self.service.coordinator

    def worker_ids(self):
        return [worker.popen.pid for worker in self.service.workers if worker.popen.poll() is None]

    def replace_coordinator(self):
        self.service.start_coordinator()

    def replace_worker(self):
        self.service.start_worker()

    def release(self, pid):
        """The worker wakes in the middle of work that has since been done, and must join again."""
        send(pid, signal.SIGCONT)

    def close(self):
        for process in (*self.service.workers, self.coordinator):
            process.kill()


class Tally:
    """The faults that were struck, and the seconds from each until the work restarted."""

    def __init__(self):
        self.faults = Counter()
        self.in_saves = 0
        self.runs = 0
        self.restarts = defaultdict(list)

    def __str__(self):
        kinds = ", ".join(f"{n} {name}" for name, n in sorted(self.faults.items()))
        worst = ", ".join(f"{max(s):.2f} s after {n}" for n, s in sorted(self.restarts.items()))
        return (
            f"{self.faults.total()} faults in {self.runs} runs, {self.in_saves} of them while a "
            f"checkpoint was written: {kinds}\nslowest restart: {worst}"
        )


class Saboteur:
    """Strikes one run. Each fault is a method, which returns once the work has gone on."""

    def __init__(self, target, generator, tally):
        self.target = target
        self.random = generator
        self.tally = tally
        self.rows_at_fault = 0

    def ended(self):
        return self.target.reporter.popen.poll() is not None

    def wait(self, condition, what, interval=0.005):
        """Returns whether the condition came before the end of the run."""
        try:
            wait_for(lambda: self.ended() or condition(), what, interval)
        except AssertionError as error:
            error.add_note(self.target.reporter.output[-3000:])
            raise
        return not self.ended()

    def is_saving(self):
        """Files have hidden names until they are whole."""
        checkpoint = self.target.live_folder / "checkpoint"
        return any(checkpoint.glob(".*")) or any(checkpoint.glob("blobs/.*"))

    def has_recovered(self):
        """Three losses with no new round between them would rightly fail the run."""
        whole = self.target.reporter.group_sizes()[-1:] == [WORKERS]
        return whole and rows_in(self.target.live_folder) > self.rows_at_fault

    def strike(self, fault):
        """Returns whether the fault came in time, before the run had its results."""
        delay, aims_at_save, is_hasty = (self.random.random() for _ in range(3))
        self.victim, self.pause = self.random.randrange(WORKERS), self.random.random()
        # Some deaths of the coordinator fall in the recovery from the fault before.
        if fault != "kill_coordinator" or is_hasty > 0.25 or self.rows_at_fault == 0:
            self.wait(self.has_recovered, f"the recovery before {fault}")
        time.sleep(0.15 * delay)  # A few rounds.
        workers = self.target.worker_ids()
        if aims_at_save < 0.25:
            self.wait(self.is_saving, "a save", interval=0.0005)
        saving = self.is_saving()
        if self.ended() or (self.target.live_folder / "model.safetensors").exists():
            return False
        self.log_size = len(self.target.reporter.output)
        self.struck_at = time.monotonic()
        getattr(self, fault)(*([workers[self.victim]] if fault.endswith("worker") else []))
        self.rows_at_fault = max(self.rows_at_fault, rows_in(self.target.live_folder))
        self.tally.faults[fault] += 1
        self.tally.in_saves += saving
        return True

    def news(self):
        return self.target.reporter.output[self.log_size :]

    def time_restart(self, fault):
        if self.wait_for_start():
            self.tally.restarts[fault].append(time.monotonic() - self.struck_at)
            assert_mentions(self.news(), r"warning: .*going on from round \d+")

    def wait_for_start(self):
        return self.wait(lambda: re.search(r"\d workers? on ", self.news()), "a restart")

    def hold(self, pid, seconds):
        send(pid, signal.SIGSTOP)
        time.sleep(seconds)
        send(pid, signal.SIGCONT)

    def kill_worker(self, pid):
        send(pid, signal.SIGKILL)
        self.target.replace_worker()
        self.time_restart("kill_worker")

    def pause_worker(self, pid):
        self.hold(pid, LONGEST_PAUSE * self.pause)
        assert "warning" not in self.news()

    def freeze_worker(self, pid):
        send(pid, signal.SIGSTOP)
        self.time_restart("freeze_worker")
        self.target.release(pid)

    def kill_coordinator(self):
        reporter = self.target.reporter
        self.target.coordinator.popen.kill()
        self.target.coordinator.wait()
        self.target.replace_coordinator()
        self.log_size = len(reporter.output) if self.target.reporter is reporter else 0
        self.wait_for_start()

    def pause_coordinator(self):
        self.hold(self.target.coordinator.popen.pid, LONGEST_PAUSE * self.pause)
        assert "warning" not in self.news()

    def freeze_coordinator(self):
        self.hold(self.target.coordinator.popen.pid, FREEZE)
        self.wait_for_start()


def check_faults(make_target, experiment, start, faults, seed, tally):
    """Strikes each fault, in as many runs as that takes, and checks the results of every run."""
    expected = run(experiment, "--set", "checkpoint.every=0", "--workers", 1)
    generator = random.Random(seed)
    faults = generator.sample(faults, len(faults))
    while faults:
        tally.runs += 1
        target = make_target(experiment.parent / f"faulty{tally.runs}", start, experiment)
        saboteur = Saboteur(target, generator, tally)
        assert saboteur.strike(faults.pop()), f"ended before a fault:\n{target.reporter.output}"
        while faults and saboteur.strike(faults[-1]):
            faults.pop()
        assert target.reporter.wait() == 0, target.reporter.output
        assert "damaged" not in target.reporter.output
        assert_same_results(Run(target.out, target.reporter.output), expected)
        target.close()
