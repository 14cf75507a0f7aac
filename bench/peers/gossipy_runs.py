"""Times gossipy on an experiment, or runs all of it for its accuracy. gossipy is one thread."""

# mypy: disable-error-code="import-not-found", allow-subclassing-any

import json
import statistics
import sys
import time
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from gossipy.simul import SimulationReport

from bench.peers.gossipy_simulator import Simulator
from bench.timing import Timing


class _Report(SimulationReport):
    """Notes the time and the messages sent so far as each round ends, after its evaluation."""

    def __init__(self, experiment: dict[str, Any]) -> None:
        super().__init__()
        self._round_ticks = experiment["gossip"]["round_ticks"]
        self.times: list[float] = []
        self.messages: list[int] = []

    def update_timestep(self, tick: int) -> None:
        if (tick + 1) % self._round_ticks == 0:
            self.times.append(time.perf_counter())
            self.messages.append(self._sent_messages)


def _time(experiment: dict[str, Any], warm_up: int, rounds: int) -> dict[str, Any]:
    start = time.perf_counter()
    simulator, report = Simulator(experiment), _Report(experiment)
    first_loss = simulator.loss()
    simulator.run(warm_up + rounds, report)
    times, messages = report.times[warm_up - 1 :], report.messages[warm_up - 1 :]
    timing = Timing(
        seconds=statistics.median(end - begin for begin, end in pairwise(times)),
        warm_up_seconds=times[0] - start,
        rounds=warm_up + rounds,
        first_loss=first_loss,
        last_loss=simulator.loss(),
        parameters=simulator.parameters,
        setup="one thread",
        messages=(messages[-1] - messages[0]) / rounds,
    )
    return asdict(timing)


def _score(experiment: dict[str, Any]) -> dict[str, Any]:
    simulator, report = Simulator(experiment | {"evaluation": {"every": 0}}), _Report(experiment)
    simulator.run(experiment["rounds"], report)
    return {"accuracy": simulator.accuracy(), "messages": report.messages[experiment["rounds"] - 1]}


def main(answer: str, task: str, experiment: str, *rounds: str) -> None:
    settings = json.loads(experiment)
    result = _score(settings) if task == "score" else _time(settings, *map(int, rounds))
    Path(answer).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
