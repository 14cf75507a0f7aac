"""Turns modules and functions into the graphs that workers run."""

from __future__ import annotations

import contextlib
import copy
import inspect
import io
import logging
import re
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
    "`torch.where`, keep numbers as tensors, and for a quantile, use `sort`"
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
            "rows. Use `.shape[0]` and tensor operations. If a method needs the model's size, "
            "give `size=` to `export_method`"
        )
    if re.search(r"'(ServerState|ClientState|Message)'", str(error)):
        return "it reads declared state through `self`. Take it as an argument of the same name"
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


@contextlib.contextmanager
def pointing_at(function: Callable[..., Any], context: str = "") -> Iterator[None]:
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
        raise ExportError(
            f"{place}: cannot export `{name}`: {_reason(error)}{line}{context}"
        ) from error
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


def required_names(module: torch.nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters
    return [n for n in input_names(module) if parameters[n].default is inspect.Parameter.empty]


def _arguments(inputs: Mapping[str, torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return (tuple(inputs.values()), {}) if len(inputs) == 1 else ((), dict(inputs))


def embeds(module: torch.nn.Module, inputs: Mapping[str, torch.Tensor]) -> bool:
    """Whether the module fails on these floats because it looks them up in an embedding."""
    if not any(isinstance(part, torch.nn.Embedding) for part in module.modules()):
        return False
    unnamed, named = _arguments(inputs)
    try:
        with in_mode(module, training=False), torch.no_grad():
            module(*unnamed, **named)
    except Exception as error:
        # The export reports any other failure.
        return "'indices'" in str(error)
    return False


def write_module(
    module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], folder: Path
) -> tuple[tuple[Path, Path], tuple[int, ...]]:
    """Exports it with a free batch size, for training and for evaluation.

    Returns the two files, and the shape of the first output.
    """
    shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor in inputs.values():
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    unnamed, named = _arguments(inputs)
    given = ", ".join(f"{name} of {list(tensor.shape[1:])}" for name, tensor in inputs.items())
    context = f"\nAn example of the data gives it {given}"
    paths = folder / "model.pt2", folder / "model-eval.pt2"
    for path, training in zip(paths, (True, False), strict=True):
        with in_mode(module, training), pointing_at(module.forward, context), torch.enable_grad():
            program = torch.export.export(module, unnamed, named, dynamic_shapes=shapes)
            torch.export.save(program, path)
    return paths, next(iter(output_shapes(program)), ())
