"""One persistent process a core, all running the same code over shared memory."""

import json
import math
import mmap
import multiprocessing
import multiprocessing.connection
import os
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def shared_floats(*shape: int) -> Floats:
    """Zeros that forked processes share. They are page-aligned, so JAX takes them uncopied."""
    return np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape)), np.float32).reshape(shape)


class Team:
    def __init__(self, at_most: int | None = None) -> None:
        self._context = multiprocessing.get_context("fork")
        self._cores = sorted(os.sched_getaffinity(0))
        self.size = min(len(self._cores), at_most or len(self._cores))
        self.name = uuid.uuid4().hex
        self.rank = 0
        self._barrier = self._context.Barrier(self.size)
        self._values = shared_floats(self.size)
        self._post = self._context.SimpleQueue()

    def wait(self) -> None:
        if self.size > 1:
            self._barrier.wait()

    def share[T](self, fetch: Callable[[], T]) -> T:
        """The first member fetches a value, and every member gets it."""
        value: T = self._post.get() if self.rank else fetch()
        if self.rank == 0:
            for _ in range(1, self.size):
                self._post.put(value)
        self.wait()
        return value

    def total(self, value: float) -> float:
        """The sum of every member's value."""
        self._values[self.rank] = value
        self.wait()
        total = float(self._values.sum())
        self.wait()
        return total

    def timed[T](self, work: Callable[[], T]) -> tuple[float, T]:
        """The time until the last member is done. All get one figure, and so decide alike."""
        self.wait()
        start = time.perf_counter()
        result = work()
        self.wait()
        return self.total(time.perf_counter() - start) / self.size, result

    def run(self, work: Callable[[], object], answer: Path | None = None) -> None:
        """Runs `work` in every member, and writes the first member's result as JSON.

        Libraries size their thread pools as they load, so `work` must be what imports them.
        """

        def member(rank: int) -> None:
            self.rank = rank
            cores = self._cores[rank :: self.size]
            os.sched_setaffinity(0, cores)
            os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(len(cores))
            result = work()
            if rank == 0 and answer:
                answer.write_text(json.dumps(result))

        members = [
            self._context.Process(target=member, args=(rank,), daemon=True)
            for rank in range(self.size)
        ]
        for process in members:
            process.start()
        while members:
            ended = multiprocessing.connection.wait([process.sentinel for process in members])
            process = next(process for process in members if process.sentinel in ended)
            process.join()
            if process.exitcode != 0:
                # The rest would wait for it for ever; as daemons, they end with this process.
                sys.exit(f"a member exited {process.exitcode}")
            members.remove(process)
