"""Methods that are written as PyTorch functions. docs/own-methods.md describes them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class ServerState:
    """A tensor that the server keeps. With no `shape`, it is a vector like the parameters."""

    shape: tuple[int, ...] | None = None
    initial: float = 0


@dataclass(frozen=True)
class ClientState:
    """A tensor that each client keeps. With no `shape`, it is a vector like the parameters."""

    shape: tuple[int, ...] | None = None
    initial: float = 0


@dataclass(frozen=True)
class Message:
    """A tensor that each client sends beside its update.

    The server gets the clients' `mean`, weighted as their updates are, or their plain `sum`.
    """

    shape: tuple[int, ...] | None = None
    combine: Literal["mean", "sum"] = "mean"


class Method:
    """A subclass declares state as class attributes, and defines any of these functions.

    `correct` changes each local gradient, `send` what a client sends, `aggregate` how updates are
    combined, `server_step` what the server makes of them, `merge` how a gossip node takes in a
    model, and `loss` what clients minimise. `metric_NAME` adds a test figure. Each gets the
    tensors that its parameters name.
    """


def export_method(
    method: Method,
    path: str | os.PathLike[str],
    *,
    size: int | None = None,
    example: tuple[torch.Tensor, torch.Tensor] | None = None,
) -> None:
    """Writes the file that an experiment's `method` key names.

    With `size`, it is for models with that many parameters that train; otherwise for any. `example`
    is a batch of a model's outputs and its targets, for a loss or a metric; by default they are
    scores and class numbers.
    """
    # It needs PyTorch, which takes a second to import.
    from fedflock._method_file import write

    write(method, path, size, example)
