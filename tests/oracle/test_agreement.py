"""Every engine gives the oracle's weights, buffers and metrics after three rounds."""

import copy

import pytest
from oracle.case import TOLERANCE, assert_metrics_close
from oracle.cases import CASES
from oracle.fedavg import evaluate
from safetensors.torch import load_file
from support import ENGINES, assert_mentions, assert_models_close, error_line, run

SUPPORTED = [
    (name, setup)
    for name, case in CASES.items()
    for setup in ENGINES
    if case.native or setup != "native"
]
TORCH_ONLY = [name for name, case in CASES.items() if not case.native]


def run_and_compare(case, folder, *args, **options):
    state, metrics = case.expected
    result = run(case.write(folder), *args, **options)
    assert_models_close(result.model, state, TOLERANCE)
    assert_metrics_close(result.metrics, metrics, TOLERANCE)
    return result


@pytest.mark.parametrize(("name", "setup"), SUPPORTED)
def test_cpu_agrees_with_pytorch(tmp_path, name, setup):
    case = CASES[name]
    result = run_and_compare(case, tmp_path, *ENGINES[setup], "--workers", case.workers)
    assert result.summary["engine"] == ENGINES[setup][1]


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(("name", "setup"), [pair for pair in SUPPORTED if pair[1] != "stacked"])
def test_cuda_agrees_with_pytorch(tmp_path, name, setup):
    result = run_and_compare(CASES[name], tmp_path, *ENGINES[setup], device="cuda:0")
    (worker,) = result.summary["workers"]
    assert worker["device"] == "cuda:0" or worker["device_name"] == "emulated GPU"


@pytest.mark.parametrize("name", TORCH_ONLY)
def test_native_engine_refuses_what_it_cannot_run(tmp_path, name):
    result = run(CASES[name].write(tmp_path), "--engine", "native", status=2)
    assert_mentions(error_line(result.stderr), "native")
    assert not (result.out / "metrics.jsonl").exists()


@pytest.mark.parametrize("name", TORCH_ONLY)
def test_auto_falls_back_to_torch_and_says_so(tmp_path, name):
    result = run_and_compare(CASES[name], tmp_path)
    assert result.summary["engine"] == "torch"
    assert_mentions(result.stderr.splitlines()[0], "torch engine")


def test_result_loads_into_the_sequential(tmp_path):
    case = CASES["batch_norm_short_batches"]
    result = run(case.write(tmp_path))
    module = copy.deepcopy(case.start)
    module.load_state_dict(load_file(result.out / "model.safetensors"), strict=True)
    assert_metrics_close(result.metrics[-1:], [evaluate(module, case.loss, case.test)], TOLERANCE)
