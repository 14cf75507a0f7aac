"""A run stops at its target or on a plateau, and keeps its best model."""

import pytest
from support import (
    assert_mentions,
    assert_same_results,
    kind,
    run,
    small_experiment,
    small_gossip,
)

# At this rate the test loss falls and then wanders.
RESTLESS = {"client": {"batch_size": 6, "optimizer": kind("sgd", lr=0.6)}}
KINDS = pytest.mark.parametrize("write", [small_experiment, small_gossip])


def losses(result):
    return {row["round"]: row["test_loss"] for row in result.metrics if "test_loss" in row}


@KINDS
def test_a_plateau_ends_the_run_and_the_best_model_is_kept(tmp_path, write):
    stop = {"metric": "test_loss", "patience": 3}
    path = write(tmp_path, rounds=400, stop=stop, checkpoint={"every": 3}, **RESTLESS)
    result = run(path, "--workers", 2, "--threads", 1)
    best = min(losses(result), key=losses(result).get)
    assert len(result.metrics) == best + 3 * 2 < 400
    assert result.summary["best"] == {
        "metric": "test_loss",
        "round": best,
        "value": losses(result)[best],
    }
    assert_mentions(result.summary["stop_reason"], "no progress in 3")
    assert_mentions(result.stderr, f"stopping after round {best + 6}")

    for rounds, name in ((best, "best"), (best + 6, "model")):
        plain = run(write(tmp_path / name, rounds=rounds, **RESTLESS))
        assert (result.out / f"{name}.safetensors").read_bytes() == plain.model_bytes

    # The standing outlasts a resume, and a run that has stopped stays so.
    begun = run(path, "--set", f"rounds={best + 2}")
    (begun.out / "best.safetensors").write_text("as if from a round after the checkpoint")
    assert_same_results(run(path, "--resume", out=begun.out), result)
    assert_same_results(run(path, "--resume", "--set", "rounds=500", out=begun.out), result)


@KINDS
def test_a_target_ends_the_run_at_the_first_evaluation_that_meets_it(tmp_path, write):
    whole = run(write(tmp_path, rounds=20))
    accuracies = {row["round"]: row["test_accuracy"] for row in whole.metrics[1::2]}
    first = min(number for number, value in accuracies.items() if value >= accuracies[10])
    stop = {"metric": "test_accuracy", "target": accuracies[10], "keep_best": False}
    result = run(write(tmp_path, rounds=20, stop=stop))
    assert result.untimed_metrics == whole.untimed_metrics[:first]
    assert not (result.out / "best.safetensors").exists()


def test_small_gains_are_no_progress(tmp_path):
    stop = {"metric": "test_loss", "patience": 2, "min_change": 10}
    result = run(small_experiment(tmp_path, rounds=20, stop=stop))
    assert len(result.metrics) == 6
    assert result.summary["best"]["value"] == min(losses(result).values())
