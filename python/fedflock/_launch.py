"""Starts a run, on processes of its own or on a service."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fedflock import _data, _programs
from fedflock._connection import Connection, read_credentials
from fedflock._errors import BadInput
from fedflock._experiment import Arguments, Experiment, StrPath
from fedflock._method import Method

if TYPE_CHECKING:
    import torch

# A run that is stopped ends its round and saves a checkpoint first.
STOP_SECONDS = 600
INPUTS_PREFIX = "inputs-"
# A file that tells such a folder from one of the user's.
MARK = ".from-python"


@dataclass(frozen=True)
class Request:
    experiment: Experiment
    model: torch.nn.Module | None
    train: _data.Data
    test: _data.Data
    method: Method | StrPath | None
    credentials: StrPath | None
    coordinator: str | None
    # Flags of the command line, by name. None and False leave one out.
    options: Mapping[str, object]

    def __post_init__(self) -> None:
        if not isinstance(self.credentials, str | os.PathLike | None):
            # Its value may hold the token, so the message leaves it out.
            kind = type(self.credentials).__name__
            raise BadInput(f"credentials: expected the path of the file, found a {kind}")

    def flags(self) -> list[str]:
        options = dict(self.options)
        for key in options.keys() & {"rounds", "seed"}:
            raise BadInput(f"`{key}` is a key of the experiment: give it there")
        if self.credentials is None and self.coordinator is not None:
            raise BadInput("expected `credentials` with `coordinator`, found none")
        if self.credentials is not None:
            for local in ("device", "threads", "resume"):
                if options.pop(local, None):
                    raise BadInput(f"`{local}` is for a run on this machine, not on a service")
            options["max_workers"] = options.pop("workers", None)
            options |= {"credentials": self.credentials, "coordinator": self.coordinator}
        return [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in options.items()
            if value is not None and value is not False
        ]

    def words(self, program: str, folder: Path) -> list[str]:
        flags = self.flags()
        arguments = Arguments(program, self.experiment, folder)
        for name, data in (("train", self.train), ("test", self.test)):
            if data is not None:
                arguments.add_data(name, data)
        if self.model is not None:
            arguments.add_model(self.model, self.train)
        if self.method is not None:
            arguments.add_method(self.method)
        return arguments.words + flags


@dataclass
class Launched:
    program: str
    connection: Connection
    run: int
    # Where the files that stand in for Python's objects are.
    inputs: Path
    keeps_inputs: bool = False

    def keep_inputs(self) -> None:
        """Once the run's folder names them, in place of those of any run that it resumes."""
        self.keeps_inputs = True
        for folder in self.inputs.parent.glob(f"{INPUTS_PREFIX}*"):
            if folder != self.inputs and (folder / MARK).exists():
                shutil.rmtree(folder)


@contextlib.contextmanager
def _local(program: str, words: list[str]) -> Iterator[dict[str, str]]:
    """The program stays until its standard input ends, and then reports as `fedflock run` does."""
    with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log:

        def said() -> str:
            log.seek(0)
            return log.read()

        # In a session of its own, so that Ctrl-C reaches it once, from here.
        process = subprocess.Popen(
            [program, "run", *words, "--controlled"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        assert process.stdout is not None
        line = b""
        try:
            if line := process.stdout.readline():
                sys.stderr.write(said())
                yield json.loads(line)
        except BaseException:
            # Once it serves, a signal would cut short the checkpoint that it saves on leaving.
            if not line:
                process.send_signal(signal.SIGINT)
            raise
        finally:
            try:
                process.communicate(timeout=STOP_SECONDS)
            finally:
                process.kill()
                process.wait()
        if process.returncode != 0 or not line:
            raise _programs.failure(process.returncode, said())


@contextlib.contextmanager
def launch(request: Request, out: Path) -> Iterator[Launched]:
    """Leaving it by an exception stops the run. A local run that failed raises its error then."""
    program = _programs.find()
    launched = None
    was_there = out.exists()
    try:
        out.mkdir(parents=True, exist_ok=True)
        inputs = Path(tempfile.mkdtemp(prefix=INPUTS_PREFIX, dir=out))
        (inputs / MARK).touch()
    except OSError as error:
        raise BadInput(f"out: cannot write to {out}: {error.strerror}") from None
    try:
        with contextlib.ExitStack() as stack:
            if request.credentials is None:
                words = [*request.words(program, inputs), f"--out={out}"]
                found = stack.enter_context(_local(program, words))
                connection = stack.enter_context(contextlib.closing(Connection(found)))
                launched = Launched(program, connection, int(found["run"]), inputs)
                yield launched
                return
            credentials = read_credentials(request.credentials, request.coordinator)
            connection = stack.enter_context(contextlib.closing(Connection(credentials)))
            run = int(_programs.call([program, "submit", *request.words(program, inputs)]))
            launched = Launched(program, connection, run, inputs)
            try:
                yield launched
            except (KeyboardInterrupt, GeneratorExit):
                connection.cancel(run)
                raise
    except BadInput as error:
        # These files stand in for Python's objects, so their folder means nothing to the user.
        error.args = (str(error).replace(f"{inputs}/experiment: ", "").replace(f"{inputs}/", ""),)
        raise
    finally:
        if launched is None or not launched.keeps_inputs:
            shutil.rmtree(inputs)
        if not was_there and not any(out.iterdir()):
            out.rmdir()
