"""A run is a function of its experiment file."""

import pytest
import yaml
from support import ENGINES, assert_models_close, run, small_experiment


@pytest.fixture(scope="module", params=["native", "torch"])
def engine(request):
    """Without stacking, which is equal only to rounding."""
    return ENGINES[request.param]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory, engine):
    folder = tmp_path_factory.mktemp("baseline")
    return run(small_experiment(folder), *engine, "--workers", 1, "--threads", 1)


@pytest.mark.parametrize(("workers", "threads"), [(1, 2), (2, 1), (2, 2), (3, 1), (3, 2), (5, 1)])
def test_workers_and_threads_change_no_byte(experiment, engine, baseline, workers, threads):
    result = run(experiment, *engine, "--workers", workers, "--threads", threads)
    assert [worker["threads"] for worker in result.summary["workers"]] == [threads] * workers
    assert result.model_bytes == baseline.model_bytes
    assert result.untimed_metrics == baseline.untimed_metrics


def test_more_workers_than_clients_change_no_byte(tmp_path):
    path = small_experiment(tmp_path, federated={"clients_per_round": 1})
    assert run(path, "--workers", 3, "--threads", 1).model_bytes == run(path).model_bytes


@pytest.mark.parametrize("change", ["seed=2", "client.shuffle=false"])
def test_other_draws_give_other_bytes(experiment, engine, baseline, change):
    assert run(experiment, *engine, "--set", change).model_bytes != baseline.model_bytes


@pytest.mark.parametrize(("every", "evaluated"), [(0, []), (1, [1, 2, 3, 4]), (3, [3, 4])])
def test_evaluation_does_not_change_training(experiment, engine, baseline, every, evaluated):
    result = run(experiment, *engine, "--set", f"evaluation.every={every}")
    assert [row["round"] for row in result.metrics if "test_loss" in row] == evaluated
    assert result.model_bytes == baseline.model_bytes


def test_written_experiment_repeats_the_run(experiment, tmp_path):
    first = run(experiment, "--set", "seed=5", "--set", "client.optimizer.lr=0.0123456789")
    written = first.out / "experiment.yaml"
    keys = yaml.safe_load(written.read_text())
    assert keys["seed"] == 5
    assert keys["client"]["optimizer"]["lr"] == 0.0123456789
    assert keys["client"]["shuffle"] is True
    assert keys["federated"]["weighting"] == "examples"

    second = run(written, out=tmp_path / "again")
    assert second.model_bytes == first.model_bytes
    assert yaml.safe_load((second.out / "experiment.yaml").read_text()) == keys


def test_engines_share_shuffles_and_dropout_masks(experiment):
    native, *others = (run(experiment, *options) for options in ENGINES.values())
    for other in others:
        assert_models_close(other.model, native.model, 1e-4)
