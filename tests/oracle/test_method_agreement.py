"""Each method gives the oracle's models, rows and clients' scores, on every engine."""

import pytest
from oracle.case import TOLERANCE, assert_metrics_close
from oracle.methods.cases import CASES
from support import ENGINES, assert_models_close, run
from system.service import lasting_service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Its workers start once for all the cases."""
    with lasting_service(tmp_path_factory.mktemp("service"), workers=2) as service:
        yield service


def compare(case, result):
    model, personal, rows, clients = case.expected
    assert_models_close(result.model, model, TOLERANCE)
    assert_models_close(result.personal_tensors, personal, TOLERANCE)
    assert_metrics_close(result.metrics, rows, TOLERANCE)
    assert_metrics_close(result.client_scores, clients, TOLERANCE)
    assert ("test_loss" in result.metrics[-1]) == ("test_loss" in rows[-1])


@pytest.mark.parametrize("setup", ENGINES)
@pytest.mark.parametrize("name", CASES)
def test_cpu_agrees_with_pytorch(tmp_path, service, name, setup):
    result = service.submit(CASES[name].write(tmp_path), f"{name}-{setup}", *ENGINES[setup])
    compare(CASES[name], result)
    assert result.summary["engine"] == ENGINES[setup][1]


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("name", CASES)
def test_cuda_agrees_with_pytorch(tmp_path, name):
    compare(CASES[name], run(CASES[name].write(tmp_path), device="cuda:0"))
