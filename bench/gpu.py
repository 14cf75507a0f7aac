"""The GPU table: fedflock and its peers on one GPU, or a rehearsal of that on the CPU."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from bench import data, product
from bench.budget import OUT_OF_TIME, Budget
from bench.comparison import FEDFLOCK, Comparison
from bench.peers import launch, tasks
from bench.peers.measure import TIMED_SECONDS
from bench.peers.sweep import Peer
from bench.process import BenchError
from bench.timing import Timing
from bench.workloads import GPU, Workload

# In the order that they are timed, so that a short budget goes to the most used.
PRECISIONS = ("bf16", "fp32", "tf32")
AGAINST_LOOP = "fedflock against the loop"
BUSY_TARGET = 0.9
# Multiplications an example. On a CPU, XLA takes minutes to scan such a model's convolutions.
LARGE_MODEL = 2e8
REHEARSAL = "REHEARSAL on the CPU with tiny cohorts: these figures say nothing about a GPU"


@dataclass(frozen=True)
class Plan:
    workloads: Sequence[str]
    precisions: Sequence[str]
    peers: Sequence[str]
    rehearsal: bool
    seconds: float | None

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    @property
    def hurried(self) -> bool:
        return self.rehearsal or self.seconds is not None

    def workload(self, name: str) -> Workload:
        whole = GPU[name]
        # Five examples leave a short last batch.
        tiny = replace(whole, cohort=4, examples=5, batch=2, lr=whole.lr / 5)
        return replace(tiny, clients=4 if whole.ring else 8) if self.rehearsal else whole


@dataclass(kw_only=True)
class Row(Comparison):
    precision: str
    data: str
    # By peer and set-up: the seconds of a trial's round, or why there are none.
    trials: dict[str, dict[str, float | str]] = field(default_factory=dict)

    def misses(self) -> list[str]:
        missed = [
            f"{verdict.speed_up:.2f}x {verdict.peer} misses the target, {verdict.target}x"
            for verdict in self.verdicts.values()
            if verdict.speed_up < verdict.target
        ]
        busy = self.timings[FEDFLOCK].busy if FEDFLOCK in self.timings else None
        if busy is not None and busy <= BUSY_TARGET:
            missed.append(f"busy for {busy:.0%} of the time, not above {BUSY_TARGET:.0%}")
        return missed


@dataclass
class Results:
    rehearsal: bool
    title: str
    finished: bool = False
    matmul_flops: dict[str, float] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    @property
    def failures(self) -> list[str]:
        return [f"{r.workload} {r.precision}: {text}" for r in self.rows for text in r.failures]

    def record(self) -> dict[str, object]:
        return asdict(self) | {"failures": self.failures}


def _time_fedflock(plan: Plan, budget: Budget, experiment: product.Experiment, to: Path) -> Timing:
    # The first rounds hold the capture of the graphs, so it takes several to size the long run.
    pace = product.Pace(probe_rounds=3 if plan.rehearsal else 15)
    if plan.hurried:
        pace = replace(pace, long_run_seconds=2, repeats=1)
    # One GPU, as the peers have.
    options = ["--engine", "torch", "--stack", "4"] if plan.rehearsal else ["--device", "cuda:0"]
    with budget.measurement() as deadline:
        return product.measure(experiment, to, replace(pace, deadline=deadline), *options)


def _fill(
    row: Row, plan: Plan, budget: Budget, peers: Sequence[Peer], train: Path, scratch: Path
) -> None:
    workload = plan.workload(row.workload)
    # A rehearsal's few examples are too noisy for the loss to be sure to fall.
    record = partial(row.record, must_learn=not plan.rehearsal)
    experiment = product.experiment_for(workload, train, row.precision)
    record(FEDFLOCK, partial(_time_fedflock, plan, budget, experiment, scratch))
    seconds = 0.15 if plan.hurried else TIMED_SECONDS
    for peer in peers:
        if peer.name in workload.left_out_peers:
            continue
        if plan.rehearsal and peer.name == "jax" and workload.example_multiplications > LARGE_MODEL:
            row.untimed[peer.name] = "too slow on a CPU"
            continue
        case = tasks.Case(launch.PEERS[peer.name], workload, train, row.precision, plan.device)
        trials = row.trials[peer.name] = {}
        record(peer.name, partial(peer.measure, row.workload, case, seconds, trials))
        row.failures += [
            f"{peer.name} ({setup}): {why}"
            for setup, why in trials.items()
            if isinstance(why, str) and why != OUT_OF_TIME
        ]
    row.judge(FEDFLOCK, plan.peers, None, workload.target)
    row.judge(FEDFLOCK, ["loop"], None, workload.loop_target, AGAINST_LOOP)
    if not plan.rehearsal:
        row.failures += row.misses()


def _prepare(plan: Plan, peers: Sequence[Peer]) -> None:
    """Starts every peer's processes at once. One that fails here fails again in its row."""
    teams = [(peer, count) for peer in peers for count in peer.servers]
    with ThreadPoolExecutor(len(teams)) as pool:
        for peer, count in teams:
            pool.submit(peer.call, count, tasks.prepare, launch.PEERS[peer.name], plan.device)


def measure(plan: Plan, scratch: Path, save: Callable[[Results], None]) -> Results:
    """Calls `save` after each row."""
    budget = Budget(plan.seconds)
    results = Results(plan.rehearsal, REHEARSAL)
    most_processes = min(plan.workload(name).cohort for name in plan.workloads)
    # The loop's process also describes the device, even where the loop is not timed.
    started = {
        name: Peer(name, plan.device, budget, most_processes) for name in {"loop", *plan.peers}
    }
    peers, loop = [started[name] for name in plan.peers], started["loop"]

    @functools.cache
    def write_data(name: str) -> Path:
        write = data.write_workload if data.is_at_hand(GPU[name]) else data.write_random
        return write(plan.workload(name), scratch)

    with contextlib.ExitStack() as servers:
        for peer in started.values():
            for server in peer.servers.values():
                servers.callback(server.close)
        _prepare(plan, [*started.values()])
        if not plan.rehearsal:
            results.title = f"One {loop.call(1, tasks.gpu_name)}"
        for precision in plan.precisions:
            with contextlib.suppress(BenchError):
                results.matmul_flops[precision] = loop.call(
                    1, tasks.matmul_rate, plan.device, precision, 512 if plan.rehearsal else 8192
                )
            for name in plan.workloads:
                workload = plan.workload(name)
                row = Row(
                    name,
                    workload.round_multiplications,
                    workload.parameter_count,
                    precision=precision,
                    data=data.NAME if data.is_at_hand(workload) else "random",
                )
                if budget.spent:
                    row.untimed = dict.fromkeys([FEDFLOCK, *plan.peers], OUT_OF_TIME)
                else:
                    _fill(row, plan, budget, peers, write_data(name), scratch)
                results.rows.append(row)
                save(results)
    results.finished = True
    save(results)
    return results
