"""Watches the memory of a fedflock run's processes through /proc."""

import contextlib
import time
from dataclasses import dataclass, field
from pathlib import Path

from bench.product import Run

POLL_SECONDS = 0.02


@dataclass
class Memory:
    # The most resident bytes of the coordinator and of each worker.
    peaks: dict[str, int] = field(default_factory=dict)
    # The most of them all at one time. Pages that two of them map count twice.
    peak_together: int = 0
    # (rounds done, the workers' anonymous bytes). Mapped files are left out: pages of the data
    # turn resident as new clients are drawn, which is no leak.
    worker_samples: list[tuple[int, int]] = field(default_factory=list)


def status_of(pid: int | str) -> dict[str, str]:
    """Empty if the process has gone."""
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {}


def bytes_of(value: str) -> int:
    return int(value.removesuffix("kB")) * 1024


def children_of(parent: int) -> list[int]:
    pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return sorted(pid for pid in pids if status_of(pid).get("PPid") == str(parent))


def family(pid: int) -> list[int]:
    """The process and all its descendants."""
    return [pid, *(other for child in children_of(pid) for other in family(child))]


def watch(run: Run) -> Memory:
    """Samples until the run ends."""
    memory = Memory()
    workers: list[int] = []
    rounds = offset = 0
    while run.child.poll() is None:
        searching = rounds == 0
        with contextlib.suppress(FileNotFoundError), run.metrics_file.open("rb") as file:
            file.seek(offset)
            rounds += file.read().count(b"\n")
            offset = file.tell()
        # The search is slow, and every worker exists once a round is done.
        if searching:
            workers = children_of(run.child.pid)
        pids = {"coordinator": run.child.pid} | {f"worker {i}": p for i, p in enumerate(workers)}
        live = {name: s for name, pid in pids.items() if "VmHWM" in (s := status_of(pid))}
        memory.peaks |= {name: bytes_of(status["VmHWM"]) for name, status in live.items()}
        together = sum(bytes_of(status["VmRSS"]) for status in live.values())
        memory.peak_together = max(memory.peak_together, together, *memory.peaks.values())
        if workers and len(live) == len(pids):
            del live["coordinator"]
            memory.worker_samples.append(
                (rounds, sum(bytes_of(s["RssAnon"]) for s in live.values()))
            )
        time.sleep(POLL_SECONDS)
    return memory
