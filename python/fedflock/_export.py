"""Turns modules and functions into the graphs that workers run."""

from __future__ import annotations

import contextlib
import copy
import inspect
import io
import logging
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from fedflock._errors import ExportError

# Where the user's code is not.
LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
    *(f"{Path(file).parent}/" for file in (torch.__file__, __file__)),
    *("<string", "<frozen", "<eval"),
)
BRANCH_ADVICE = (
    "a tensor's value decides what Python does here, which a graph cannot record. Use "
    "`torch.where`, and keep numbers as tensors"
)


def place_of(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def _reason(error: Exception) -> str:
    if "DataDependent" in type(error).__name__:
        return BRANCH_ADVICE
    if "specialized it to be a constant" in str(error):
        return (
            "it works for only one size of its arguments, as after `len`, `int` or a loop over "
            "rows. Use `.shape` and tensor operations; for the model's size, give `size=` to "
            "`export_method`"
        )
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


@contextlib.contextmanager
def pointing_at(function: Callable[..., Any]) -> Iterator[None]:
    """Turns a failure into one that names the user's last line in it, or else the function's."""
    # On a failure, torch.export prints and logs the graph so far.
    level = logging.root.manager.disable
    logging.disable(max(level, logging.ERROR))
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    except ExportError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not f.filename.startswith(LIBRARIES)]
        place = f"{own[-1].filename}:{own[-1].lineno}" if own else place_of(function)
        line = f"\n    {own[-1].line}" if own and own[-1].line else ""
        name = getattr(function, "__qualname__", "the function")
        raise ExportError(f"{place}: cannot export `{name}`: {_reason(error)}{line}") from error
    finally:
        logging.disable(level)


class NotingLines(torch.overrides.TorchFunctionMode):
    """Marks each node with the user's line, since the export notes only lines of a `forward`."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        own = [f for f in traceback.extract_stack() if not f.filename.startswith(LIBRARIES)]
        line = f'File "{own[-1].filename}", line {own[-1].lineno}' if own else ""
        with torch.fx.traceback.annotate({"line": line}):
            return function(*args, **(kwargs or {}))


def keep_users_lines(program: torch.export.ExportedProgram) -> None:
    """The program names the last line of a node's trace if it refuses the node."""
    for node in program.graph.nodes:
        node.meta["stack_trace"] = node.meta.pop("custom", {}).get("line", "")


def saved(program: torch.export.ExportedProgram) -> bytes:
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()


def output_shapes(program: torch.export.ExportedProgram) -> list[tuple[int, ...]]:
    """Of its tensors, for the example that it was traced on."""
    (last,) = program.graph.find_nodes(op="output")
    values = [node.meta.get("val") for node in last.args[0] if isinstance(node, torch.fx.Node)]
    return [
        tuple(n.node.hint if isinstance(n, torch.SymInt) else n for n in value.shape)
        for value in values
        if isinstance(value, torch.Tensor)
    ]


def on_cpu(module: torch.nn.Module) -> torch.nn.Module:
    tensors = [*module.parameters(), *module.buffers()]
    return module if all(tensor.is_cpu for tensor in tensors) else copy.deepcopy(module).cpu()


@contextlib.contextmanager
def in_mode(module: torch.nn.Module, training: bool) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.train(training)
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def input_names(module: torch.nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def write_module(
    module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], folder: Path
) -> tuple[tuple[Path, Path], tuple[int, ...]]:
    """Exports it with a free batch size, for training and for evaluation.

    Returns the two files, and the shape of the first output.
    """
    shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor in inputs.values():
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    unnamed, named = (tuple(inputs.values()), {}) if len(inputs) == 1 else ((), dict(inputs))
    paths = folder / "model.pt2", folder / "model-eval.pt2"
    for path, training in zip(paths, (True, False), strict=True):
        with in_mode(module, training), pointing_at(module.forward), torch.enable_grad():
            program = torch.export.export(module, unnamed, named, dynamic_shapes=shapes)
            torch.export.save(program, path)
    return paths, next(iter(output_shapes(program)), ())
