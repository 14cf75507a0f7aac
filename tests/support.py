"""Writes experiments, runs the program as a user would, and reads what it wrote."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = Path(os.environ.get("FEDFLOCK_BIN", ROOT / "build/bin/fedflock")).resolve()
# Seconds. It is there to end a hang, so it is far above what a busy machine needs.
DEADLINE = 60

ENGINES = {
    "native": ("--engine", "native"),
    "torch": ("--engine", "torch"),
    "stacked": ("--engine", "torch", "--stack", 3),
}


def tool(name):
    """The path of a program that `make test` or the system provides. Without it, the test skips."""
    folders = os.pathsep.join([str(ROOT / ".env-tools/bin"), os.environ["PATH"]])
    return shutil.which(name, path=folders) or pytest.skip(f"{name} is not installed")


def command(*args):
    return [str(PROGRAM), *map(str, args)]


def fedflock(*args, status=0, timeout=DEADLINE, **options):
    """Runs a command to its end and checks its exit status."""
    done = subprocess.run(
        command(*args),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert done.returncode == status, f"exit status {done.returncode}:\n{done.stderr}"
    return done


@dataclass
class Run:
    """The output folder and the standard error of a run."""

    out: Path
    stderr: str

    @property
    def model(self):
        return load_file(self.out / "model.safetensors")

    @property
    def model_bytes(self):
        return (self.out / "model.safetensors").read_bytes()

    @property
    def nodes(self):
        return load_file(self.out / "nodes.safetensors")

    @property
    def personal_tensors(self):
        path = self.out / "clients.safetensors"
        return load_file(path) if path.exists() else {}

    @property
    def metrics(self):
        return [parse_json(line) for line in (self.out / "metrics.jsonl").read_text().splitlines()]

    @property
    def client_scores(self):
        path = self.out / "clients.jsonl"
        return [parse_json(line) for line in path.read_text().splitlines()] if path.exists() else []

    @property
    def untimed_metrics(self):
        return [{key: x for key, x in row.items() if key != "seconds"} for row in self.metrics]

    @property
    def summary(self):
        return parse_json((self.out / "summary.json").read_text())

    @property
    def checkpoints(self):
        """The rounds after which the kept checkpoints were made."""
        return sorted(int(path.name[6:]) for path in self.out.glob("checkpoint/round-*"))

    def manifest(self, after_round):
        return self.out / f"checkpoint/round-{after_round:09}"


def run(experiment, *args, out=None, device="cpu", **options):
    """Runs an experiment file, by default into a new folder beside it."""
    if out is None:
        out = experiment.parent / f"out{len(list(experiment.parent.glob('out*')))}"
    done = fedflock("run", experiment, "--out", out, "--device", device, *args, **options)
    return Run(out, done.stderr)


def parse_json(text):
    """Parses strict JSON: Python's reader would let NaN and Infinity through."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON: {text}")

    return json.loads(text, parse_constant=refuse)


def error_line(stderr):
    """The one error message, which must also be the last thing said."""
    lines = stderr.splitlines()
    errors = [line for line in lines if line.startswith("error: ")]
    assert len(errors) == 1, stderr
    assert errors[0] == lines[-1], stderr
    return errors[0]


def assert_mentions(text, *patterns):
    """Checks that each regular expression matches, and not just inside a word or number."""
    for pattern in patterns:
        assert re.search(rf"(?<!\w)(?:{pattern})(?!\w)", text), f"no {pattern!r} in: {text}"


def write_experiment(folder, keys, train, test=None, init=None):
    """Writes experiment.yaml, with arrays as its train.npz, test.npz and starting weights."""
    folder.mkdir(parents=True, exist_ok=True)
    keys = json.loads(json.dumps(keys))  # A deep copy with no shared parts, hence no YAML aliases.
    for name, arrays in (("train", train), ("test", test)):
        if arrays is not None:
            np.savez(folder / f"{name}.npz", **arrays)
            keys.setdefault("data", {})[name] = f"{name}.npz"
    if init is not None:
        save_file(init, folder / "init.safetensors")
        keys["model"]["init"] = "init.safetensors"
    path = folder / "experiment.yaml"
    path.write_text(yaml.safe_dump(keys, sort_keys=False))
    return path


def kind(name, **arguments):
    """A choice in an experiment file, such as a layer or an optimiser."""
    return {"kind": name, **arguments}


def blobs(rows, shape=(6,), classes=3, seed=0):
    """Noisy examples around one centre for each class. The seed does not move the centres."""
    centres = np.random.default_rng(99).normal(size=(classes, *shape))
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(rows) % classes)
    x = 0.5 * centres[y] + random.normal(size=(rows, *shape))
    return {"x": x.astype(np.float32), "y": y}


def regression(folder, x, y, clients, *, bias=False, **changes):
    """A zero linear model. Where x is 1, one step takes a client's weight to its mean target."""
    x = np.array(x, np.float32).reshape(len(y), -1)
    keys = {
        "rounds": 1,
        "model": {"layers": [kind("linear", out_features=1, bias=bias)], "loss": "mse"},
        "client": {"batch_size": 32, "optimizer": kind("sgd", lr=0.5)},
    }
    init = {"0.weight": np.zeros((1, x.shape[1]), np.float32)}
    if bias:
        init["0.bias"] = np.zeros(1, np.float32)
    train = {"x": x, "y": np.array(y, np.float32), "client": clients}
    return write_experiment(folder, keys | changes, train, init=init)


def small_experiment(folder, **changes):
    """A quick run that uses every random draw: partition, weights, cohorts, shuffles, dropout."""
    keys = {
        "rounds": 4,
        "data": {"partition": kind("dirichlet", clients=12, alpha=1.0, min_examples=2)},
        "model": {
            "layers": [
                kind("conv2d", out_channels=5, kernel_size=3, bias=False),
                "batch_norm2d",
                "tanh",
                kind("dropout", p=0.2),
                kind("avg_pool2d", kernel_size=2),
                "flatten",
                kind("linear", out_features=16),
                "gelu",
                kind("dropout", p=0.4),
                kind("linear", out_features=3),
            ]
        },
        "client": {"epochs": 2, "batch_size": 6, "optimizer": kind("sgd", lr=0.05, momentum=0.5)},
        "federated": {
            "clients_per_round": 7,
            "server_optimizer": kind("sgd", lr=1.0, momentum=0.5),
        },
        "evaluation": {"every": 2},
    }
    shape = (2, 8, 8)
    return write_experiment(folder, keys | changes, blobs(200, shape), blobs(700, shape, seed=1))


def small_gossip(folder, nodes=12, gossip=None, **changes):
    """A quick gossip run that saves its nodes. `gossip` adds to that section."""
    keys = {
        "rounds": 4,
        "data": {"partition": kind("iid", clients=nodes)},
        "model": {"name": kind("mlp", hidden=[5])},
        "client": {"batch_size": 3},
        "gossip": {"round_ticks": 10, "save_nodes": True} | (gossip or {}),
        "evaluation": {"every": 2},
    }
    train, test = blobs(6 * nodes, classes=2), blobs(60, classes=2, seed=1)
    return write_experiment(folder, keys | changes, train, test)


def python_in(page):
    """The blocks of Python in a Markdown file, as one program."""
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


def files_of(folder, pattern="**/*"):
    """The contents of the files in a folder, by their relative paths."""
    paths = filter(Path.is_file, folder.glob(pattern))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def assert_same_results(actual, expected):
    """Compares two finished runs: the bytes of their models, and each row but for its time."""
    assert [row["round"] for row in actual.metrics] == list(range(1, len(expected.metrics) + 1))
    assert actual.untimed_metrics == expected.untimed_metrics
    assert actual.client_scores == expected.client_scores
    models, expected_models = (files_of(run.out, "*.safetensors") for run in (actual, expected))
    assert "model.safetensors" in models
    assert sorted(models) == sorted(expected_models)
    assert [name for name in models if models[name] != expected_models[name]] == []
    totals, expected_totals = (run.summary["totals"] | {"seconds": 0} for run in (actual, expected))
    assert totals == expected_totals


def assert_models_close(actual, expected, tolerance):
    """Compares two states: names, shapes and types exactly, values to an absolute tolerance."""
    assert sorted(actual) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(
            actual[name], value, rtol=0, atol=tolerance, equal_nan=False, strict=True, err_msg=name
        )
