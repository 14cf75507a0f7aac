"""Many faults, and the time that work takes to restart. It needs an otherwise idle machine."""

import itertools

import pytest
from system.faults import (
    Local,
    Served,
    check_busy_worker_is_kept,
    check_faults,
    heavy_federated,
    heavy_gossip,
)

# Seconds until the workers have loaded the checkpoint and are ready for its next round.
RESTART_LIMITS = {"kill_worker": 2, "freeze_worker": 15}

# The faults of one test, of 50. Freezes are few because each takes over 10 seconds.
KILLS = ["kill_worker", "kill_coordinator"]
MIX = [*KILLS, "freeze_worker", "freeze_coordinator"]
MIX += [*KILLS, "pause_worker", "pause_coordinator", "kill_worker"] * 9 + ["freeze_worker"]


@pytest.mark.parametrize("write", [heavy_federated, heavy_gossip], ids=["federated", "gossip"])
@pytest.mark.parametrize("target", [Local, Served], ids=["run", "service"])
def test_faults_change_no_result(tmp_path, start, request, tally, target, write):
    options = request.config.option
    faults = list(itertools.islice(itertools.cycle(MIX), options.faults // 4))
    earlier = {fault: len(tally.restarts[fault]) for fault in tally.restarts}
    seed = f"{options.seed} {request.node.name}"
    check_faults(target, write(tmp_path, rounds=400), start, faults, seed, tally)
    for fault, seconds in tally.restarts.items():
        assert max(seconds[earlier.get(fault, 0) :], default=0) < RESTART_LIMITS[fault], fault


def test_a_worker_busy_for_minutes_is_not_taken_for_dead(tmp_path, start):
    check_busy_worker_is_kept(tmp_path, start, seconds=130)
