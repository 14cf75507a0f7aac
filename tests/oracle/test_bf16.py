"""`precision: bf16` takes effect, and stays near the fp32 result."""

import numpy as np
import pytest
from oracle.case import Case
from oracle.models import conv, linear
from support import kind, run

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


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_bf16_differs_from_fp32_but_stays_close(tmp_path, case, engine):
    state, metrics = case.expected
    result = run(case.write(tmp_path), *engine, "--set", "precision=bf16")
    assert result.summary["precision"] == "bf16"
    errors = {}
    for name, start in case.start.named_parameters():
        assert result.model[name].dtype == np.float32
        update = np.linalg.norm(state[name] - start.detach().numpy())
        errors[name] = np.linalg.norm(result.model[name] - state[name]) / update
    # As a share of the update, fp32 errs by about 1e-6 and bf16 by about 1e-2.
    assert 2e-4 < max(errors.values()) < 0.1, errors
    for key in ("train_loss", "test_loss"):
        assert result.metrics[-1][key] == pytest.approx(metrics[-1][key], abs=0.03)
