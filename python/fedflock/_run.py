"""Runs an experiment to its end."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedflock import _data, _programs
from fedflock._errors import BadInput, Error, error_for
from fedflock._experiment import Experiment, StrPath
from fedflock._launch import Launched, Request, launch
from fedflock._method import Method
from fedflock._progress import Progress

if TYPE_CHECKING:
    import pandas as pd
    import torch

FILES = (
    "metrics.jsonl",
    "clients.jsonl",
    "model.safetensors",
    "best.safetensors",
    "clients.safetensors",
    "nodes.safetensors",
)


def frame_of(lines: bytes) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame([json.loads(line) for line in lines.splitlines()])


class Result:
    """What a run wrote. What it did not write is None."""

    def __init__(self, folder: Path, out: Path | None) -> None:
        #: The run's folder, if one was asked for.
        self.out = out
        self.summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
        self._files = {n: (folder / n).read_bytes() for n in FILES if (folder / n).exists()}

    def __repr__(self) -> str:
        return f"Result({self.summary['final']})"

    def _tensors(self, name: str) -> dict[str, torch.Tensor] | None:
        from safetensors.torch import load

        return load(self._files.pop(name)) if name in self._files else None

    @functools.cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each round."""
        return frame_of(self._files["metrics.jsonl"])

    @functools.cached_property
    def state_dict(self) -> dict[str, torch.Tensor]:
        """The final model, for `load_state_dict`."""
        return self._tensors("model.safetensors") or {}

    @functools.cached_property
    def best_state_dict(self) -> dict[str, torch.Tensor] | None:
        """With `stop`."""
        return self._tensors("best.safetensors")

    @functools.cached_property
    def client_state_dicts(self) -> dict[str, torch.Tensor] | None:
        """The clients' own tensors, or the gossip nodes' models, along a first dimension."""
        return self._tensors("clients.safetensors") or self._tensors("nodes.safetensors")

    @functools.cached_property
    def client_scores(self) -> pd.DataFrame | None:
        """With `data.local_test`: a row for each client, from the last evaluation."""
        return frame_of(self._files["clients.jsonl"]) if "clients.jsonl" in self._files else None


def _follow(launched: Launched, request: Request, folder: Path, shows_bar: bool) -> None:
    served = request.credentials is not None
    with contextlib.closing(Progress(shows_bar)) as progress:
        for event in launched.connection.watch(launched.run, outlasts_restarts=served):
            progress.show(event)
            if event.HasField("started"):
                launched.keep_inputs()
    if not served:
        return
    access = [
        flag for flag in request.flags() if flag.startswith(("--credentials", "--coordinator"))
    ]
    fetch = [launched.program, "fetch", str(launched.run), *access, f"--out={folder}"]
    if event.ended.code == 0:
        _programs.call(fetch)
        return
    # The run's own failure says more than that it has no files.
    with contextlib.suppress(Error):
        _programs.call(fetch)
    raise error_for(event.ended.code, event.ended.detail)


def run(
    experiment: Experiment,
    model: torch.nn.Module | None = None,
    train: _data.Data = None,
    test: _data.Data = None,
    workers: int | None = None,
    out: StrPath | None = None,
    *,
    method: Method | StrPath | None = None,
    progress: bool = True,
    resume: bool = False,
    credentials: StrPath | None = None,
    coordinator: str | None = None,
    **options: object,
) -> Result:
    """Runs an experiment: a YAML file, or a dict of the same keys.

    `model`, `train`, `test` and `method` stand in for its files; the module is not changed. With
    `credentials` it runs on a service, and otherwise on this machine. Without `out`, no file is
    kept. Other `options` are flags of `fedflock run`, such as `device="cuda:0"` or `threads=2`.
    """
    if resume and out is None:
        raise BadInput("expected `out` with `resume`, found none")
    if credentials is not None and out is not None and Path(out, "experiment.yaml").exists():
        raise BadInput(f"out: {out} already holds a run. Choose another folder")
    options = {"workers": workers, "resume": resume, "no_report": out is None} | options
    request = Request(experiment, model, train, test, method, credentials, coordinator, options)
    with tempfile.TemporaryDirectory(prefix="fedflock-") as scratch:
        folder = Path(scratch if out is None else out).absolute()
        with ThreadPoolExecutor(1) as helper, launch(request, folder) as launched:
            # It takes about as long as the workers do to start, and `Result.metrics` needs it.
            helper.submit(importlib.import_module, "pandas")
            _follow(launched, request, folder, progress)
        return Result(folder, None if out is None else folder)
