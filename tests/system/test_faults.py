"""Killed and frozen processes change no result. tests/chaos has many more such faults."""

import pytest
from system.faults import (
    Local,
    Served,
    Tally,
    check_busy_worker_is_kept,
    check_faults,
    heavy_federated,
    heavy_gossip,
)

QUICK = ["kill_worker", "kill_coordinator", "pause_worker", "pause_coordinator"]


@pytest.mark.parametrize(
    ("target", "write", "faults"),
    [
        pytest.param(Local, heavy_federated, [*QUICK, "freeze_worker"], id="run-federated"),
        pytest.param(Local, heavy_gossip, QUICK, id="run-gossip"),
        pytest.param(Served, heavy_federated, QUICK, id="service-federated"),
        pytest.param(Served, heavy_gossip, [*QUICK, "freeze_worker"], id="service-gossip"),
    ],
)
def test_faults_change_no_result(tmp_path, start, request, target, write, faults):
    tally = Tally()
    check_faults(target, write(tmp_path, rounds=80), start, faults, request.node.name, tally)
    assert sorted(tally.faults.elements()) == sorted(faults)


def test_a_busy_worker_is_not_taken_for_dead(tmp_path, start):
    check_busy_worker_is_kept(tmp_path, start, seconds=25)
