"""The zoo's models have their documented sizes and layers."""

import pytest
import torch
from oracle.case import TOLERANCE, assert_metrics_close
from oracle.fedavg import evaluate
from oracle.models import build, randomize, state_arrays
from support import assert_mentions, blobs, fedflock, kind, run, write_experiment

MNIST = (1, 28, 28)
ONE_CLIENT = {"partition": kind("iid", clients=1)}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("logistic", 7_850),
        ("mlp", 199_210),
        ("lenet", 44_426),
        (kind("emnist_cnn", classes=62), 1_206_590),
        ("vgg", 2_731_082),
        (kind("vgg", blocks=4), 5_827_658),
    ],
    ids=["logistic", "mlp", "lenet", "emnist_cnn", "vgg", "deeper_vgg"],
)
def test_check_prints_the_parameter_count(tmp_path, name, count):
    model = {"name": name}
    assert sum(p.numel() for p in build(model, MNIST, 10).parameters()) == count
    keys = {"data": ONE_CLIENT, "model": model}
    done = fedflock("check", write_experiment(tmp_path, keys, blobs(20, MNIST, classes=10)))
    assert_mentions(done.stdout, f"{count:,}|{count}")


def test_emnist_cnn_scores_as_its_sequential(tmp_path, engine):
    """Its dropout keeps it out of the training comparisons, so compare it at rest."""
    shape = (1, 12, 12)
    keys = {
        "rounds": 1,
        "data": ONE_CLIENT,
        "model": {"name": "emnist_cnn"},
        "client": {"optimizer": kind("sgd", lr=0)},
    }
    torch.manual_seed(0)
    module = randomize(build(keys["model"], shape, 3))
    test = blobs(30, shape, seed=1)
    expected = evaluate(module, "cross_entropy", test)
    path = write_experiment(tmp_path, keys, blobs(6, shape), test, state_arrays(module))
    assert_metrics_close(run(path, *engine).metrics, [expected], TOLERANCE)
