"""Every method gives the same bytes with other workers, after a lost worker and after a resume."""

import signal

import pytest
from oracle.methods.cases import CASES
from support import assert_mentions, assert_same_results, run
from system.processes import rows_in, wait_for
from system.service import lasting_service

ROUNDS, MIDDLE = 120, 100


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with lasting_service(tmp_path_factory.mktemp("alone"), workers=1, threads=2) as service:
        yield service


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with lasting_service(tmp_path_factory.mktemp("three"), workers=3) as service:
        yield service


def lose_a_worker(service, experiment, *args):
    """One dies between two checkpoints, and another joins when the run is over."""
    number = service.enqueue(experiment, *args)
    wait_for(lambda: rows_in(service.folder_of(number)) > 8, "a checkpoint", interval=0.0005)
    victim = service.workers.pop(number % 3)
    victim.popen.send_signal(signal.SIGKILL)
    result = service.result(number)
    victim.wait()
    service.add_workers(1)
    assert len(result.summary["workers"]) == 2, "the run ended before the fault"
    return result


@pytest.mark.parametrize("name", CASES)
def test_results_depend_on_the_experiment_alone(tmp_path, alone, three, name):
    keys = CASES[name].keys
    experiment = CASES[name].write(
        tmp_path,
        rounds=ROUNDS,
        client=keys["client"] | {"shuffle": True},
        evaluation=keys["evaluation"] | {"every": 20},
        checkpoint={"every": 7},
    )
    expected = alone.submit(experiment, name)
    begun = lose_a_worker(three, experiment, "--set", f"rounds={MIDDLE}")
    resumed = run(experiment, "--resume", "--threads", 1, out=begun.out)
    assert_mentions(resumed.stderr, f"resuming after round {MIDDLE}")
    assert_same_results(resumed, expected)
