"""Runs fedflock's experiments from Python, with models, data and methods that are written here."""

from fedflock._errors import BadInput, Error, ExportError, RunFailed
from fedflock._method import ClientState, Message, Method, ServerState, export_method
from fedflock._run import Result, run
from fedflock._simulation import Simulation, Trained
from fedflock._version import __version__

__all__ = [
    "BadInput",
    "ClientState",
    "Error",
    "ExportError",
    "Message",
    "Method",
    "Result",
    "RunFailed",
    "ServerState",
    "Simulation",
    "Trained",
    "__version__",
    "export_method",
    "run",
]
