"""A loop of the user's own, whose clients the workers train."""

from __future__ import annotations

import contextlib
import math
import operator
import queue
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedflock import _data
from fedflock._connection import Proto
from fedflock._errors import BadInput, Error, error_for
from fedflock._experiment import Experiment, StrPath
from fedflock._launch import Request, launch
from fedflock._method import Method

if TYPE_CHECKING:
    import torch

# A torch.Tensor or a NumPy array, by the name that the state dict has for it.
Weights = dict[str, Any]
# Of one reply, well within gRPC's limit.
REPLY_BYTES = 64 << 20


@dataclass(frozen=True)
class Trained:
    """What `Simulation.train` gives. A client with no rows, or that diverged, is left out."""

    #: The starting weights minus the trained ones: the clients' weighted mean, or with `each`,
    #: theirs one by one along a first dimension.
    update: Weights
    clients: list[int]
    #: For each of `clients`: its weight under `federated.weighting`, and its mean training loss.
    weights: list[int]
    losses: list[float]
    diverged: list[int]
    each: bool

    @property
    def sum(self) -> Weights:
        """The weighted sum of the updates."""
        if not self.each:
            return {name: mean * sum(self.weights) for name, mean in self.update.items()}
        return {
            name: sum(
                (weight * row for weight, row in zip(self.weights, rows, strict=True)),
                rows.sum(0) * 0,
            )
            for name, rows in self.update.items()
        }


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """After each operation PyTorch's other threads spin, on the cores that the workers need."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Simulation:
    """An experiment's clients, ready to train from any weights. Use it in a `with` block.

    The arguments are those of `fedflock.run`. Weights go in as either kind of tensor, and come back
    as `tensors` says.
    """

    def __init__(
        self,
        experiment: Experiment,
        model: torch.nn.Module | None = None,
        train: _data.Data = None,
        test: _data.Data = None,
        workers: int | None = None,
        *,
        method: Method | StrPath | None = None,
        tensors: Literal["torch", "numpy"] = "torch",
        credentials: StrPath | None = None,
        coordinator: str | None = None,
        **options: object,
    ) -> None:
        if tensors not in ("torch", "numpy"):
            raise BadInput(f"tensors: expected torch or numpy, found {tensors!r}")
        if "out" in options:
            raise BadInput("out: a simulation keeps no files. Save its weights from your loop")
        self._as_torch = tensors == "torch"
        self._rounds = 0
        self._requests: queue.SimpleQueue[Proto] = queue.SimpleQueue()
        options = {"workers": workers, "driven": True} | options
        request = Request(experiment, model, train, test, method, credentials, coordinator, options)
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="fedflock-"))
            launched = stack.enter_context(launch(request, Path(scratch)))
            self._connection, self._run = launched.connection, launched.run
            self._request_type = self._connection.type_of("DriveRequest")
            self._replies = self._connection.drive(iter(self._requests.get, None))
            stack.push(self._hang_up)
            described = self._ask(describe={})
            if credentials is None and self._as_torch:
                stack.enter_context(_one_torch_thread())
            self._stack = stack.pop_all()
        #: The number of training rows of each client.
        self.client_sizes: list[int] = list(described.client_sizes)
        self._start = described.weights
        integer = (
            described.DESCRIPTOR.fields_by_name["tensors"]
            .message_type.enum_values_by_name["INTEGER_BUFFER"]
            .number
        )
        self._layout = np.dtype(
            [
                (t.name, np.int64 if t.role == integer else np.float32, tuple(t.shape))
                for t in described.tensors
            ]
        )

    def __enter__(self) -> Simulation:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._stack.__exit__(kind, error, trace)

    def close(self) -> None:
        """Frees the workers."""
        self._stack.close()

    def _hang_up(self, kind: type[BaseException] | None, *_: object) -> None:
        self._requests.put(None)
        replies, self._replies = self._replies, None
        if replies is not None and kind is None:
            with self._connection.errors():
                next(replies, None)
        elif replies is not None:
            replies.cancel()

    def _ask(self, **fields: object) -> Proto:
        if self._replies is None:
            raise Error("the simulation is closed")
        self._requests.put(self._request_type(run=self._run, **fields))
        try:
            with self._connection.errors():
                reply = next(self._replies)
        except BaseException as error:
            # A reply that came later would be taken for that of the next request.
            self._hang_up(type(error))
            raise
        if reply.HasField("refusal"):
            raise error_for(reply.refusal.code, reply.refusal.message)
        return reply

    def _packed(self, weights: Mapping[str, Any]) -> bytes:
        parts = []
        for name in self._layout.names or ():
            if name not in weights:
                raise BadInput(f"weights: expected the tensor `{name}`, found none")
            value, wanted = weights[name], self._layout[name]
            array = np.asarray(
                value.detach().cpu() if hasattr(value, "detach") else value, wanted.base, order="C"
            )
            if array.shape != wanted.shape:
                raise BadInput(
                    f"weights: expected `{name}` in the shape {wanted.shape}, found {array.shape}"
                )
            parts.append(array.data)
        return b"".join(parts)

    def _unpacked(self, rows: NDArray[Any]) -> Weights:
        """`rows` is one model, or several."""
        arrays = {name: np.array(rows[name], order="C") for name in self._layout.names or ()}
        if not self._as_torch:
            return arrays
        import torch

        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def start_weights(self) -> Weights:
        """The tensors that can change, as the experiment starts them."""
        return self._unpacked(np.frombuffer(self._start, self._layout)[0])

    def sample(self, round: int | None = None) -> list[int]:
        """The clients that the experiment draws in a round: by default, the next."""
        return list(self._ask(sample={}, round=round or self._rounds + 1).clients)

    def train(
        self,
        clients: Iterable[int],
        weights: Mapping[str, Any],
        *,
        each: bool = False,
        round: int | None = None,
    ) -> Trained:
        """Trains each client from `weights`.

        `round` decides the shuffles, the dropout and the schedule. By default it is one more than
        at the last call.
        """
        wanted, packed = [*map(operator.index, clients)], self._packed(weights)
        if len(set(wanted)) < len(wanted):
            raise BadInput("clients: expected each once, found some twice")
        round = self._rounds + 1 if round is None else round
        at_once = math.ceil(REPLY_BYTES / len(packed)) if each else len(wanted) + 1
        replies = [
            self._ask(
                train={"clients": wanted[first : first + at_once], "each": each},
                round=round,
                weights=packed,
            )
            for first in range(0, max(len(wanted), 1), at_once)
        ]
        self._rounds = round
        rows = np.frombuffer(b"".join(reply.weights for reply in replies), self._layout)

        def joined(field: str) -> list[Any]:
            return [value for reply in replies for value in getattr(reply, field)]

        return Trained(
            self._unpacked(rows if each else rows[0]),
            joined("clients"),
            joined("client_weights"),
            joined("losses"),
            joined("diverged"),
            each,
        )

    def evaluate(self, weights: Mapping[str, Any]) -> dict[str, float]:
        """The figures that an evaluated round would have, such as `test_accuracy`."""
        reply = self._ask(evaluate={}, round=max(self._rounds, 1), weights=self._packed(weights))
        return {figure.name: figure.value for figure in reply.figures}
