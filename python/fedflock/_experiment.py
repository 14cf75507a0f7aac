"""Puts an experiment, and what stands in for its files, as the program's arguments."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedflock import _data, _programs
from fedflock._errors import BadInput, ExportError
from fedflock._method import Method, export_method

if TYPE_CHECKING:
    import torch

StrPath = str | os.PathLike[str]
Experiment = StrPath | Mapping[str, Any]
LABEL_NAMES = ("labels", "label", "y")


def _plain(value: Any) -> Any:  # noqa: ANN401
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise BadInput(f"expected numbers, text, lists and dicts in an experiment, found {value!r}")


class Arguments:
    """Writes whatever needs a file into `folder`. Keys go as `--set`, so paths are as Python's."""

    def __init__(self, program: str, experiment: Experiment, folder: Path) -> None:
        self._program, self._folder = program, folder
        self._file = folder / "experiment"
        self._settings: list[str] = []
        # The shape of an exported module's prediction.
        self._output: tuple[int, ...] = ()
        if isinstance(experiment, Mapping):
            self._file.touch()
            for key, value in experiment.items():
                self._set(key, value)
        elif isinstance(experiment, str | os.PathLike):
            self._file = Path(experiment).absolute()
        else:
            raise BadInput(
                f"experiment: expected a path or a dict, found a {type(experiment).__name__}"
            )

    @property
    def words(self) -> list[str]:
        return [str(self._file), *self._settings]

    def _set(self, key: str, value: object) -> None:
        self._settings += [
            "--set",
            f"{key}={json.dumps(value, default=_plain, ensure_ascii=False)}",
        ]

    def add_data(self, name: str, data: _data.Data) -> None:
        paths = _data.write(data, self._folder, name)
        self._set(f"data.{name}", paths)
        if name == "train":
            self._set("data.name", None)

    @functools.cached_property
    def _facts(self) -> dict[str, Any]:
        """The program keeps what it imports here for the run."""
        command = [self._program, "data", "inspect", *self.words, "--json"]
        return dict(json.loads(_programs.call(command, quiet=True)))

    def _targets(self) -> torch.Tensor:
        """Two rows, as a loss gets them."""
        import torch

        count = self._facts["targets"]
        if self._facts["label_counts"] is None or self._facts["loss"] in ("mse", "bce_with_logits"):
            return torch.zeros(2, count)
        return torch.zeros(2, count, dtype=torch.long).squeeze(1)

    def _inputs_of(self, module: torch.nn.Module, train: _data.Data) -> dict[str, torch.Tensor]:
        """By name. The data's columns are the inputs if it has several by their names."""
        import torch

        from fedflock import _export

        names = _export.input_names(module) or ["input"]
        rows = {} if train is None else _data.first_rows(train, names)
        features = {
            n: torch.from_numpy(rows[n]) for n in names if n in rows and n not in LABEL_NAMES
        }
        if len(features) > 1:
            self._set("data.features", list(features))
            inputs = {
                n: t.float() if t.is_floating_point() else t.long() for n, t in features.items()
            }
        else:
            inputs = {names[0]: torch.zeros(2, *self._facts["input_shape"])}
        if self._facts["loss"] == "own":
            labels = next((name for name in names if name in LABEL_NAMES), names[-1])
            inputs[labels] = self._targets()
            self._set("model.labels_input", labels)
        if len(features) <= 1 and (self._facts["vocabulary"] or _export.embeds(module, inputs)):
            inputs[names[0]] = inputs[names[0]].long()
        if missing := [name for name in _export.required_names(module) if name not in inputs]:
            raise BadInput(
                f"model: expected data for each argument of `forward`, found none for "
                f"`{missing[0]}`. Several inputs take the data's columns of their own names, and "
                "the labels are an input only under `model.loss: own`"
            )
        return inputs

    def add_model(self, module: torch.nn.Module, train: _data.Data) -> None:
        import torch

        from fedflock import _export

        if not isinstance(module, torch.nn.Module):
            raise BadInput(f"model: expected a torch.nn.Module, found {module!r}")
        # `torch.compile` wraps a module, and changes nothing that it computes.
        module = _export.on_cpu(getattr(module, "_orig_mod", module))
        paths, self._output = _export.write_module(
            module, self._inputs_of(module, train), self._folder
        )
        for key, value in zip(
            ("file", "eval_file", "name", "layers"), (*paths, None, None), strict=True
        ):
            self._set(f"model.{key}", value)

    def add_method(self, method: Method | StrPath) -> None:
        """After the data and the model."""
        if isinstance(method, str | os.PathLike):
            return self._set("method", method)
        path = self._folder / "method.zip"
        example = None
        if any(name == "loss" or name.startswith("metric_") for name in dir(method)):
            target = self._targets()
            labels = self._facts["label_counts"] or {}
            classes = self._facts["vocabulary"] or max(map(int, [1, *labels])) + 1
            shape = target.shape if target.is_floating_point() else (*target.shape, classes)
            example = target.float().new_zeros(self._output or shape), target
        try:
            export_method(method, path, example=example)
        except ExportError:
            # It may need the model's size, which only a dry run can tell.
            plan = _programs.call(
                [self._program, "check", *self.words, "--device", "cpu"], quiet=True
            )
            (size,) = re.findall(r"^model: (\d+) parameters", plan, re.MULTILINE)
            export_method(method, path, size=int(size), example=example)
        self._set("method", path)
