"""Each lower precision takes effect, and stays near the fp32 result."""

import numpy as np
import pytest
from oracle.case import Case
from oracle.models import conv, linear
from support import kind, run, write_experiment

CLIENT = {"optimizer": kind("sgd", lr=0.05)}
# Smooth models: rounding would flip a ReLU or a maximum, and that is no fault of the engine.
CASES = [
    Case("dense", (24,), [linear(32), "tanh", linear(3)], CLIENT),
    Case(
        "conv",
        (3, 7, 7),
        [conv(16, 3, bias=False), "batch_norm2d", "tanh", conv(32, 3), "flatten", linear(3)],
        {"optimizer": kind("sgd", lr=0.02, momentum=0.5), "epochs": 2},
    ),
]


# As a share of the update, fp32 errs by about 1e-6, bf16 by 1e-2, and tf32 and fp16 by 1e-3.
ERRORS = {"bf16": (2e-4, 0.1), "fp16": (2e-5, 0.02), "tf32": (0, 0.02)}
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
def test_bf16_on_each_engine(tmp_path, case, engine):
    check(case, "bf16", run(case.write(tmp_path), *engine, "--set", "precision=bf16"))


@each_case
@pytest.mark.parametrize("precision", ERRORS)
def test_each_precision_in_a_stack(tmp_path, case, precision, device):
    options = ("--stack", 3, "--set", f"precision={precision}")
    check(case, precision, run(case.write(tmp_path), *options, device=device))


def test_fp16_keeps_small_gradients_and_skips_only_what_overflows(tmp_path, device):
    # The gradient of (w x - y)^2 is 2 (w x - y) x. Client 0's is below fp16's smallest value until
    # it is scaled; client 1's overflows at the first scale and fits the second.
    train = {
        "x": np.float32([[2.0**-13], [8], [8]]),
        "y": np.float32([2.0**-13, 8, 8]),
        "client": np.array([0, 1, 1]),
    }
    keys = {
        "rounds": 1,
        "precision": "fp16",
        "model": {"layers": [linear(1, bias=False)], "loss": "mse"},
        "client": {"batch_size": 1, "optimizer": kind("sgd", lr=1)},
        "federated": {"weighting": "uniform"},
    }
    init = {"0.weight": np.zeros((1, 1), np.float32)}
    both = run(
        write_experiment(tmp_path / "a", keys, train, init=init), "--stack", 2, device=device
    )
    assert both.metrics[0]["skipped_steps"] == 1
    assert both.model["0.weight"] == pytest.approx(128 / 2)
    first = {name: values[:1] for name, values in train.items()}
    alone = run(write_experiment(tmp_path / "b", keys, first, init=init), device=device)
    assert alone.model["0.weight"].item() == pytest.approx(2.0**-25, rel=1e-2)


def check(case, precision, result):
    state, metrics = case.expected
    assert result.summary["precision"] == precision
    errors = {}
    for name, start in case.start.named_parameters():
        assert result.model[name].dtype == np.float32
        update = np.linalg.norm(state[name] - start.detach().numpy())
        errors[name] = np.linalg.norm(result.model[name] - state[name]) / update
    least, most = ERRORS[precision]
    assert least <= max(errors.values()) < most, errors
    for key in ("train_loss", "test_loss"):
        assert result.metrics[-1][key] == pytest.approx(metrics[-1][key], abs=0.03)
