"""Keeps a peer's processes between timings: loading CUDA takes longer than most of them."""

import contextlib
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Concatenate

from bench import process
from bench.peers import launch, tasks
from bench.peers.team import Team


class Server:
    """The processes start with the first task, and again after one that fails or overruns."""

    def __init__(self, device: str, members: int) -> None:
        self._device, self._members = device, members
        self._running = contextlib.ExitStack()
        self._pipe: Connection | None = None

    def _start(self) -> Connection:
        ours, theirs = multiprocessing.Pipe()
        command = [sys.executable, "-m", __name__, str(self._members)]
        env = launch.environment(self._device)
        with theirs:
            self._child = self._running.enter_context(
                process.running(command, env, threading.TIMEOUT_MAX, theirs.fileno())
            )
        return self._running.enter_context(ours)

    def call[**P, T](
        self,
        deadline: float,
        task: Callable[Concatenate[Team, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        pipe, self._pipe = self._pipe or self._start(), None
        # Leaving this ends the processes, and raises their output if they failed.
        with self._running, contextlib.suppress(EOFError, ConnectionError):
            pipe.send((task, args, kwargs))
            if not pipe.poll(max(0, deadline - time.monotonic())):
                raise process.BenchError("no answer in time")
            result: T = pipe.recv()
            self._pipe, self._running = pipe, self._running.pop_all()
            return result
        raise process.BenchError("the peer ended without an answer")

    def close(self) -> None:
        if self._pipe:
            self._pipe = None
            self._child.kill()
            with contextlib.suppress(process.BenchError):
                self._running.close()


def main(members: str) -> None:
    # A member's standard input is closed as it starts.
    pipe: Connection[Any, Any] = Connection(os.dup(0))
    team = Team(at_most=int(members))

    def serve() -> None:
        while True:  # Until the pipe closes, which raises.
            task, args, kwargs = team.share(pipe.recv)
            result = task(team, *args, **kwargs)
            tasks.free_memory()
            team.wait()
            if team.rank == 0:
                pipe.send(result)

    team.run(serve)


if __name__ == "__main__":
    main(*sys.argv[1:])
