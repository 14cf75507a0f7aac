"""Exports a method's functions, and writes them as one zip archive."""

import difflib
import inspect
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fedflock import _export
from fedflock._errors import ExportError
from fedflock._method import ClientState, Message, Method, ServerState

FORMAT = 1
# The sizes of the examples that functions are traced on.
PARAMETERS, COHORT, BATCH, CLASSES = 100_003, 101, 7, 1009

State = ServerState | ClientState | Message
Example = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Hook:
    """What a function may take and give. A bare tensor is the first of its `results`."""

    vectors: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    reads: tuple[type, ...] = ()
    results: tuple[str, ...] = ()
    writes: tuple[type, ...] = ()


HOOKS = {
    "correct": Hook(
        ("gradient", "weights", "start"),
        ("lr", "round"),
        reads=(ServerState, ClientState),
        results=("gradient",),
    ),
    "send": Hook(
        ("update", "start", "noise", "uniform"),
        ("lr", "steps", "examples", "round"),
        reads=(ServerState, ClientState),
        results=("update",),
        writes=(ClientState, Message),
    ),
    "aggregate": Hook(
        ("weights",), ("round",), ("updates", "shares"), (ServerState, Message), ("update",)
    ),
    "server_step": Hook(
        ("update", "weights", "noise", "uniform"),
        ("round", "cohort", "clients"),
        reads=(ServerState, Message),
        results=("update", "weights"),
        writes=(ServerState,),
    ),
    "merge": Hook(("own", "received"), ("own_age", "received_age"), results=("model",)),
    "loss": Hook(others=("output", "target"), results=("values",)),
}
RESERVED = {
    name for h in HOOKS.values() for name in (*h.vectors, *h.numbers, *h.others, *h.results)
}


def _hint(name: str, valid: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, [*valid], 1)
    listed = f"expected one of: {', '.join(valid)}"
    return f"did you mean `{close[0]}`? It {listed}" if close else listed


class _IndexingByTensors(torch.overrides.TorchFunctionMode):
    """Allows `updates[scores.argmin()]`, whose index the export would take as a Python number."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        index = args[1] if function is torch.Tensor.__getitem__ else None
        if isinstance(index, torch.Tensor) and index.dim() == 0 and index.dtype == torch.long:
            return args[0][index[None]].squeeze(0)
        return function(*args, **(kwargs or {}))


class _Wrapper(torch.nn.Module):
    def __init__(self, call: Callable[[list[torch.Tensor]], list[torch.Tensor]]) -> None:
        super().__init__()
        self.call = call

    def forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        with torch.fx.traceback.preserve_node_meta(), _export.NotingLines(), _IndexingByTensors():
            return self.call(inputs)


class _Function:
    """One of the user's functions, with the examples that it is traced on."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        state: Mapping[str, State],
        size: int | None,
        example: Example | None,
    ) -> None:
        self.name, self.function, self.state, self.size, self.example = (
            name,
            function,
            state,
            size,
            example,
        )
        self.hook = hook = HOOKS.get(name, HOOKS["loss"])
        readable = [*hook.vectors, *hook.numbers, *hook.others, *self._declared(hook.reads)]
        parameters = inspect.signature(function).parameters.values()
        self.inputs = [p.name for p in parameters if p.name in readable or p.default is p.empty]
        self.outputs: list[str] = []
        for unknown in (n for n in self.inputs if n not in readable):
            raise self._error(f"has no argument `{unknown}`; {_hint(unknown, readable)}")

    def _declared(self, kinds: tuple[type, ...]) -> list[str]:
        return [name for name, state in self.state.items() if isinstance(state, kinds)]

    def _error(self, text: str) -> ExportError:
        return ExportError(f"{_export.place_of(self.function)}: `{self.name}` {text}")

    def _is_vector(self, name: str) -> bool:
        if name in self.state:
            return self.state[name].shape is None
        return name in (*self.hook.vectors, *self.hook.results, "updates") and name != "values"

    def _example_of(self, name: str, growth: int) -> tuple[torch.Tensor, dict[int, Any]]:
        """A tensor, and its dimensions that may vary."""
        free, maybe = torch.export.Dim.DYNAMIC, torch.export.Dim.AUTO
        if name in ("output", "target", "values"):
            default = torch.zeros(BATCH, CLASSES), torch.zeros(BATCH, dtype=torch.long)
            output, target = self.example or default
            like = {"output": output, "target": target, "values": torch.zeros(1)}[name]
            dimensions = {i: maybe if i else free for i in range(like.dim())}
            return like.new_zeros(BATCH + growth, *like.shape[1:]), dimensions
        shape = [COHORT + growth] if name in ("updates", "shares") else []
        dimensions = dict.fromkeys(range(len(shape)), free)
        if self._is_vector(name):
            dimensions |= {} if self.size else {len(shape): free}
            shape.append(self.size or PARAMETERS + growth)
        elif name in self.state:
            shape.extend(self.state[name].shape or ())
        return torch.empty(shape), dimensions

    def _call(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        attributes = vars(getattr(self.function, "__self__", self))
        before = dict(attributes)
        result = self.function(**dict(zip(self.inputs, inputs, strict=True)))
        for name in (n for n, value in attributes.items() if value is not before.get(n)):
            attributes.clear()
            attributes.update(before)
            raise self._error(
                f"sets `self.{name}`, which a graph cannot keep. Declare it as a `ServerState` or "
                "a `ClientState`, take it as an argument, and return its new value"
            )
        results = result if isinstance(result, Mapping) else {self.hook.results[0]: result}
        writable = [*self.hook.results, *self._declared(self.hook.writes)]
        for name, value in results.items():
            if name not in writable:
                raise self._error(f"cannot return `{name}`; {_hint(name, writable)}")
            if not isinstance(value, torch.Tensor):
                raise self._error(
                    f"must return `{name}` as a tensor, found a {type(value).__name__}"
                )
        if not results or {"update", "weights"} <= results.keys():
            raise self._error("must return something, and only one of `update` and `weights`")
        self.outputs = list(results)
        return [t if t.dtype == torch.float32 else t.float() for t in results.values()]

    def _trace(self, growth: int) -> torch.export.ExportedProgram:
        examples = [self._example_of(name, growth) for name in self.inputs]
        with _export.pointing_at(self.function):
            program = torch.export.export(
                _Wrapper(self._call),
                ([tensor for tensor, _ in examples],),
                dynamic_shapes=([d or None for _, d in examples],) if examples else None,
            )
        for name, found in zip(self.outputs, _export.output_shapes(program), strict=True):
            wanted = tuple(self._example_of(name, growth)[0].shape)
            if found != wanted:
                what = "one value for each example" if name == "values" else f"`{name}`"
                raise self._error(
                    f"must return {what}: expected the shape {wanted} here, found {found}"
                )
        return program

    def export(self) -> tuple[dict[str, Any], bytes]:
        """Its entry in the archive's list, and its graph."""
        program = self._trace(0)
        if self._trace(1).graph.python_code("").src != program.graph.python_code("").src:
            raise self._error(
                "does other things for other sizes of its arguments, which a graph cannot record"
            )
        placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        shapes = [
            placeholders[str(name)].meta["val"].shape
            for name in program.graph_signature.user_inputs
        ]

        def bounds(size: int | torch.SymInt) -> list[int]:
            """The least and most for which the graph holds. A size of 1 is only never traced."""
            if isinstance(size, int) or size.node.expr.is_number:
                return [int(size), int(size)]
            allowed = program.range_constraints[size.node.expr]
            return [1 if allowed.lower <= 2 else int(allowed.lower), int(min(allowed.upper, 2**62))]

        entry = {
            "name": self.name,
            "inputs": [
                {"name": name, "is_vector": self._is_vector(name), "sizes": [*map(bounds, shape)]}
                for name, shape in zip(self.inputs, shapes, strict=True)
            ],
            "outputs": [
                {"name": name, "is_vector": self._is_vector(name)} for name in self.outputs
            ],
        }
        _export.keep_users_lines(program)
        return entry, _export.saved(program)


def _state_entry(name: str, state: State) -> dict[str, Any]:
    if name in RESERVED:
        raise ExportError(f"the state `{name}` has the name of a built-in argument; rename it")
    if isinstance(state, Message):
        if state.combine not in ("mean", "sum"):
            raise ExportError(
                f"`{name}`: expected `combine` as mean or sum, found {state.combine!r}"
            )
        return {"name": name, "kind": state.combine, "shape": state.shape, "initial": 0}
    kind = "server" if isinstance(state, ServerState) else "client"
    return {"name": name, "kind": kind, "shape": state.shape, "initial": state.initial}


def _functions(method: Method) -> dict[str, Callable[..., Any]]:
    found = {n: f for n, f in inspect.getmembers(method, callable) if not n.startswith("_")}
    for name in found.keys() - HOOKS.keys():
        if close := difflib.get_close_matches(name, HOOKS.keys() - found.keys(), 1, cutoff=0.8):
            raise ExportError(
                f"{_export.place_of(found[name])}: did you mean `{close[0]}` by `{name}`? If it "
                "is a helper, start its name with an underscore"
            )
    hooks = {n: f for n, f in found.items() if n in HOOKS or n.startswith("metric_")}
    if not hooks:
        raise ExportError(
            f"expected {type(method).__name__} to define one of {', '.join(HOOKS)} or "
            "metric_NAME, found none"
        )
    return hooks


def write(
    method: Method, path: str | os.PathLike[str], size: int | None, example: Example | None
) -> None:
    if not isinstance(method, Method):
        raise ExportError(
            f"expected an instance of a subclass of fedflock.Method, found {method!r}"
        )
    state = dict(inspect.getmembers(method, lambda value: isinstance(value, State)))
    listing = {"format": FORMAT, "state": [_state_entry(*item) for item in state.items()]}
    exported = [
        _Function(*item, state, size, example).export() for item in _functions(method).items()
    ]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "method.json", json.dumps(listing | {"functions": [entry for entry, _ in exported]})
        )
        for entry, graph in exported:
            archive.writestr(f"{entry['name']}.pt2", graph)
