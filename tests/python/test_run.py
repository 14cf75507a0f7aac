"""`fedflock.run` gives what the command line gives, from Python's own objects."""

import copy
import signal
import subprocess
import sys
import tracemalloc

import fedflock
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import DEADLINE, ROOT, blobs, error_line, kind, run, small_experiment
from system.processes import descendants, is_alive, rows_in, wait_for
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

DATA = blobs(60) | {"client": np.arange(60) // 5}
KEYS = {"rounds": 3, "model": {"name": kind("mlp", hidden=[5])}, "client": {"batch_size": 2}}


def normed():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))


def model_hash(experiment, **arguments):
    return fedflock.run(experiment, progress=False, **arguments).summary["model_hash"]


def test_a_file_gives_what_the_command_line_gives(tmp_path, capfd):
    path = small_experiment(tmp_path / "files")
    expected, result = run(path), fedflock.run(path, workers=2, threads=1)
    np.testing.assert_equal({n: t.numpy() for n, t in result.state_dict.items()}, expected.model)
    rows = pd.DataFrame(expected.untimed_metrics)
    pd.testing.assert_frame_equal(result.metrics.drop(columns="seconds"), rows)
    assert (len(result.summary["workers"]), result.out, result.client_scores) == (2, None, None)
    assert "4/4" in capfd.readouterr().err
    assert [entry.name for entry in tmp_path.iterdir()] == ["files"]


def test_a_module_is_trained_and_left_as_it_was(served):
    module = normed().eval()
    before = copy.deepcopy(module.state_dict())
    keys = KEYS | {"client": {"batch_size": 5}}
    result = fedflock.run(keys, model=module, train=DATA, test=DATA, **served)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert not any(part.training for part in module.modules())
    module.load_state_dict(result.state_dict)
    loss = nn.functional.cross_entropy(
        module(torch.from_numpy(DATA["x"])), torch.from_numpy(DATA["y"])
    )
    assert result.metrics.test_loss.iloc[-1] == pytest.approx(loss.item(), abs=1e-5)
    assert module[1].num_batches_tracked == 3


def test_thousands_of_clients_come_as_a_list_in_its_order():
    clients = [(DATA["x"][: 2 + i % 7], DATA["y"][: 2 + i % 7]) for i in range(3000)]
    with fedflock.Simulation(KEYS, train=clients) as simulation:
        assert simulation.client_sizes == [len(y) for _, y in clients]


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.table = nn.Linear(4, 3), nn.Embedding(9, 4)

    def forward(self, tokens):
        return self.head(self.table(tokens).mean(1))


def test_an_embedding_gets_token_ids(served):
    tokens = DATA | {"x": DATA["y"][:, None].repeat(2, 1).astype(int)}
    result = fedflock.run(KEYS, model=torch.compile(HeadFirst()), train=tokens, **served)
    assert result.metrics.train_loss.iloc[-1] < result.metrics.train_loss.iloc[0]


class Stream(IterableDataset):
    def __iter__(self):
        return ({name: values[i] for name, values in DATA.items()} for i in range(60))


def test_every_form_of_data_gives_the_same_model(served):
    tensors = TensorDataset(*map(torch.from_numpy, DATA.values()))
    pairs = TensorDataset(*tensors.tensors[:2])
    frame = pd.DataFrame(DATA["x"]).add_prefix("f").assign(client=DATA["client"], y=DATA["y"])
    forms = {
        "tuple": tuple(DATA.values()),
        "tensors": tensors,
        "indexed": Subset(tensors, range(60)),
        "items": list(tensors),
        "stream": Stream(),
        "a dataset each": [Subset(pairs, range(i, i + 5)) for i in range(0, 60, 5)],
        "arrays each": [
            {"x": DATA["x"][i : i + 5], "y": DATA["y"][i : i + 5]} for i in range(0, 60, 5)
        ],
        "pairs each": [(DATA["x"][i : i + 5], DATA["y"][i : i + 5]) for i in range(0, 60, 5)],
    }
    hashes = {name: model_hash(KEYS, train=data, **served) for name, data in forms.items()}
    hashes["frame"] = model_hash(KEYS | {"data": {"client": "client"}}, train=frame, **served)
    assert hashes == dict.fromkeys(hashes, model_hash(KEYS, train=DATA, **served))


def test_images_become_channels_first(served):
    pixels = np.random.default_rng(0).integers(256, size=(12, 4, 5, 3), dtype=np.uint8)
    keys = KEYS | {"data": {"partition": kind("iid", clients=2)}}
    images = [(Image.fromarray(image), i % 3) for i, image in enumerate(pixels)]
    arrays = pixels.transpose(0, 3, 1, 2), np.arange(12) % 3
    assert model_hash(keys, train=images, **served) == model_hash(keys, train=arrays, **served)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 4), nn.Linear(4, 3)

    def forward(self, input_ids, attention_mask=None):
        vectors = self.words(input_ids)
        return self.head(
            (vectors if attention_mask is None else vectors * attention_mask[..., None]).sum(1)
        )


@pytest.mark.parametrize("columns", [("x",), ("attention_mask", "input_ids")])
def test_inputs_may_be_tokens_and_several(served, columns):
    ids = torch.arange(240).view(60, 4) * 7 % 9
    inputs = {name: ids % 2 if name == "attention_mask" else ids for name in columns}
    data, module = inputs | {"labels": DATA["y"], "client": DATA["client"]}, Masked()
    result = fedflock.run(KEYS, model=module, train=data, test=data, **served)
    module.load_state_dict(result.state_dict)
    loss = nn.functional.cross_entropy(
        module(ids, inputs.get("attention_mask")), torch.from_numpy(DATA["y"])
    )
    assert result.metrics.test_loss.iloc[-1] == pytest.approx(loss.item(), abs=1e-5)


def test_an_array_is_written_without_a_copy(tmp_path):
    x = np.zeros((2**14, 2**11), np.float32)
    tracemalloc.start()
    fedflock._data.write({"x": torch.from_numpy(x), "y": np.zeros(len(x))}, tmp_path, "train")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


def test_errors_are_those_of_the_command_line(tmp_path, served):
    misspelt = small_experiment(tmp_path / "a", client={"batchsize": 3})
    diverging = small_experiment(tmp_path / "b", client={"optimizer": kind("sgd", lr=1e30)})
    for path, error, status in (
        (misspelt, fedflock.BadInput, 2),
        (diverging, fedflock.RunFailed, 1),
    ):
        expected = error_line(run(path, status=status).stderr).removeprefix("error: ")
        for place in ({}, served):
            with pytest.raises(error) as raised:
                fedflock.run(path, **place)
            assert str(raised.value) == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"train": DATA["x"]}, "train: expected a dataset, or arrays"),
        ({"train": DataLoader([1])}, "DataLoader"),
        (
            {"train": [(np.zeros(2), 0), (np.zeros(3), 1)]},
            r"example 1: expected `x` as float64 \[2\]",
        ),
        ({"train": [(np.zeros(2), 0), (np.zeros(2), 0.5)]}, "example 1: expected `y`"),
        ({"train": []}, "empty"),
        ({"train": {"x": [object()], "y": [0]}}, "`x`: expected numbers or text"),
        ({"train": DATA, "model": "lenet"}, "torch.nn.Module"),
        ({"train": DATA, "model": nn.Linear(5, 3)}, r"(?s)cannot export.*input of \[6\]"),
        ({"train": DATA, "model": nn.Bilinear(6, 6, 3)}, "none for `input2`"),
        ({"train": [DATA["x"], DATA["y"]]}, "Give a tuple"),
        ({"train": {"ann": DATA, "bo": DATA}}, "as a list"),
        ({"train": DATA | {"y": [0]}}, "^train.npz"),
        ({"train": pd.DataFrame({"y": [0, 1], "flag": [1, 0]})}, "label is ambiguous"),
        ({"train": DATA, "rounds": 2}, "key of the experiment"),
        ({"train": DATA, "resume": True}, "`out`"),
        ({"train": DATA, "wokers": 2}, "wokers"),
        ({"train": DATA, "credentials": "nowhere"}, "nowhere"),
        ({"credentials": {"token": "secret"}}, "path of the file, found a dict$"),
    ],
)
def test_bad_arguments_are_named(tmp_path, arguments, words):
    with pytest.raises(fedflock.BadInput, match=words):
        fedflock.run(KEYS, **arguments)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_repeats_and_resumes_its_run(tmp_path):
    arguments = {"model": normed(), "train": DATA, "out": "out"}
    keys = KEYS | {"client": {"batch_size": 5}}
    fedflock.run(keys, **arguments)
    with pytest.raises(fedflock.BadInput, match="already holds a run"):
        fedflock.run(keys, **arguments)
    result = fedflock.run(keys | {"rounds": 6}, resume=True, **arguments)
    again = run(result.out / "experiment.yaml", out=tmp_path / "again")
    assert again.summary["model_hash"] == result.summary["model_hash"]
    assert len(list(result.out.glob("inputs-*"))) == 1
    assert (result.out / "report.html").exists()


ENDLESS = """
import sys, fedflock
credentials = sys.argv[2] if sys.argv[2:] else None
fedflock.run(sys.argv[1], out="out", set="rounds=100000000", credentials=credentials)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_local_run_ends_at_a_checkpoint_with_python(tmp_path, number):
    command = [sys.executable, "-c", ENDLESS, small_experiment(tmp_path)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as python:
        wait_for(lambda: rows_in(tmp_path / "out") > 20, "some rounds")
        children = descendants(python.pid)
        python.send_signal(number)
        said = python.communicate(timeout=DEADLINE)[1]
    assert number == signal.SIGKILL or said.endswith("KeyboardInterrupt\n")
    wait_for(lambda: not any(map(is_alive, children)), "the end of all processes")
    assert (tmp_path / f"out/checkpoint/round-{rows_in(tmp_path / 'out'):09}").exists()


def test_ctrl_c_cancels_a_run_on_a_service(tmp_path, service):
    command = [sys.executable, "-c", ENDLESS, small_experiment(tmp_path), service.credentials]
    number = len(service.status()["runs"]) + 1
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as python:
        wait_for(lambda: rows_in(service.folder_of(number)) > 200, "some rounds")
        python.send_signal(signal.SIGINT)
        python.communicate(timeout=DEADLINE)
    assert service.status(number)["state"] == "cancelled"


def test_the_program_is_found_or_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.delenv("FEDFLOCK_BIN")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(fedflock.Error, match="make install"):
        fedflock.run(KEYS, train=DATA)
    (tmp_path / "fedflock").write_text("#!/bin/sh\necho fedflock 0.0.1\n")
    (tmp_path / "fedflock").chmod(0o755)
    with pytest.raises(fedflock.Error, match=rf"version {fedflock.__version__}.*found 0\.0\.1"):
        fedflock.run(KEYS, train=DATA)


def test_a_coordinator_of_another_version_is_refused(served, monkeypatch):
    assert f"VERSION {fedflock.__version__} " in (ROOT / "CMakeLists.txt").read_text()
    program = fedflock._programs.find()
    monkeypatch.setattr(fedflock._programs, "find", lambda: program)
    monkeypatch.setattr(fedflock._programs, "__version__", "9.9")
    with pytest.raises(fedflock.Error, match=r"the coordinator at .* version 9\.9"):
        fedflock.run(KEYS, train=DATA, **served)
