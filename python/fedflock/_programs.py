"""Finds and calls the `fedflock` program."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from fedflock._errors import BadInput, Error, RunFailed
from fedflock._version import __version__

HOW_TO_INSTALL = (
    "In a clone of fedflock, run `make install` and put ~/.local/bin on the PATH, or run `make` "
    "and set FEDFLOCK_BIN to build/bin/fedflock"
)
VERSION_SECONDS = 60


def check_version(found: str, of: str) -> None:
    if found != __version__:
        raise Error(
            f"expected {of} to be version {__version__}, as this Python package is, found "
            f"{found or 'an older one'}. Install both from the same release"
        )


def find() -> str:
    """$FEDFLOCK_BIN, or else the one in Python's own environment, or else on the PATH."""
    chosen = os.environ.get("FEDFLOCK_BIN")
    folders = os.pathsep.join([str(Path(sys.prefix, "bin")), os.environ.get("PATH", os.defpath)])
    program = shutil.which(chosen or "fedflock", path=folders)
    if program is None:
        where = f"at FEDFLOCK_BIN, {chosen}" if chosen else f"in {sys.prefix}/bin or on the PATH"
        raise Error(f"found no `fedflock` program {where}. {HOW_TO_INSTALL}")
    check_version(call([program, "--version"], VERSION_SECONDS).split()[-1], program)
    return program


def failure(status: int, stderr: str) -> Error:
    """What a program that has ended said."""
    last = (stderr.strip() or f"fedflock ended with status {status}").splitlines()[-1]
    return (BadInput if status == 2 else RunFailed)(last.removeprefix("error: "))


def call(command: Sequence[str], seconds: float | None = None, *, quiet: bool = False) -> str:
    """Returns the standard output, and unless `quiet`, passes warnings on."""
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=seconds,
    )
    if done.returncode != 0:
        raise failure(done.returncode, done.stderr)
    if not quiet:
        sys.stderr.write(done.stderr)
    return done.stdout
