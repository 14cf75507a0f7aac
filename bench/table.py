"""Prints the results as Markdown tables, which read well in a terminal too."""

from collections.abc import Iterator, Sequence

from bench.comparison import FEDFLOCK, Comparison
from bench.gossip_accuracy import SEEDS, TOLERANCE, Accuracies, Outcome, mean
from bench.gpu import AGAINST_LOOP, BUSY_TARGET, Row
from bench.scale import Figure
from bench.timing import Timing

COLUMNS = (
    "Workload",
    "Simulator",
    "s a round",
    "Speed-up",
    "First step",
    "Target",
    "Share",
    "Warm-up s",
    "Training loss",
    "Set-up",
)
GPU_COLUMNS = (
    "Workload",
    "Precision",
    "Data",
    "Simulator",
    "ms a round",
    "Over the fastest",
    "Over the loop",
    "Busy",
    "Share",
    "Warm-up s",
    "Training loss",
    "Set-up",
)
GOSSIP_COLUMNS = (
    "Experiment",
    "Data",
    "Simulator",
    "ms a round",
    "Speed-up",
    "Target",
    "Messages a round",
    "Warm-up s",
    "Training loss",
    "Set-up",
)
ACCURACY_COLUMNS = (
    "Experiment",
    "Seed",
    "gossipy's accuracy",
    "fedflock's",
    "gossipy's messages",
    "fedflock's",
    "Target",
)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _outcome(met: bool) -> str:
    return "met" if met else "MISSED"


def _goal(speed_up: float, goal: float | None) -> str:
    return "" if goal is None else f"{goal:g}x {_outcome(speed_up >= goal)}"


def _loss(value: float | None) -> str:
    return "none" if value is None else f"{value:.2f}"


def _share(comparison: Comparison, timing: Timing, flops: float | None) -> str:
    return f"{2 * comparison.multiplications / timing.seconds / flops:.0%}" if flops else ""


def _details(timing: Timing) -> list[str]:
    return [
        f"{timing.warm_up_seconds:.2f}",
        f"{_loss(timing.first_loss)} to {_loss(timing.last_loss)} in {timing.rounds}",
        timing.setup,
    ]


def _rows(comparison: Comparison, flops: float) -> Iterator[list[str]]:
    for simulator, timing in comparison.timings.items():
        judged = ["", "", ""]
        if verdict := comparison.verdicts.get(simulator):
            judged = [
                f"{verdict.speed_up:.2f}x {verdict.peer}",
                _goal(verdict.speed_up, verdict.first_step),
                _goal(verdict.speed_up, verdict.target),
            ]
        yield [
            comparison.workload,
            simulator,
            f"{timing.seconds:#.3g}",
            *judged,
            _share(comparison, timing, flops),
            *_details(timing),
        ]


def speed(comparisons: Sequence[Comparison], flops: float) -> str:
    rows = [row for comparison in comparisons for row in _rows(comparison, flops)]
    return (
        f"{_table(COLUMNS, rows)}\n\nThe machine multiplies fp32 matrices at {flops / 1e9:.0f} "
        "GFLOP/s. Share is a round's direct multiplications over that rate."
    )


def _gpu_rows(row: Row, flops: float | None) -> Iterator[list[str]]:
    def against(name: str) -> str:
        if not (verdict := row.verdicts.get(name)):
            return ""
        return f"{verdict.speed_up:.2f}x {verdict.peer}: {_goal(verdict.speed_up, verdict.target)}"

    names = [row.workload, row.precision, row.data]
    for simulator, timing in row.timings.items():
        judged = ["", "", ""]
        if timing.busy is not None:
            busy = f"{timing.busy:.0%} {_outcome(timing.busy > BUSY_TARGET)}"
            judged = [against(FEDFLOCK), against(AGAINST_LOOP), busy]
        milliseconds = f"{1000 * timing.seconds:.2f}"
        yield [
            *names,
            simulator,
            milliseconds,
            *judged,
            _share(row, timing, flops),
            *_details(timing),
        ]
    for simulator, why in row.untimed.items():
        yield [*names, simulator, why, *[""] * (len(GPU_COLUMNS) - len(names) - 2)]


def gpu(rows: Sequence[Row], flops: dict[str, float]) -> str:
    lines = [line for row in rows for line in _gpu_rows(row, flops.get(row.precision))]
    rates = ", ".join(f"{rate / 1e12:.3g} TFLOP/s in {name}" for name, rate in flops.items())
    return (
        f"{_table(GPU_COLUMNS, lines)}\n\nShare is a round's direct multiplications over the "
        f"device's matrix-multiply rate: {rates or 'not measured'}."
    )


def _gossip_rows(comparison: Comparison, data: str) -> Iterator[list[str]]:
    for simulator, timing in comparison.timings.items():
        judged = ["", ""]
        if verdict := comparison.verdicts.get(simulator):
            judged = [f"{verdict.speed_up:.0f}x", _goal(verdict.speed_up, verdict.target)]
        yield [
            comparison.workload,
            data,
            simulator,
            f"{1000 * timing.seconds:.3f}",
            *judged,
            f"{timing.messages:,.0f}",
            *_details(timing),
        ]


def gossip(comparisons: Sequence[Comparison], data: str) -> str:
    rows = [row for comparison in comparisons for row in _gossip_rows(comparison, data)]
    return _table(GOSSIP_COLUMNS, rows)


def _accuracy_rows(result: Accuracies) -> Iterator[list[str]]:
    def cells(*pair: Outcome) -> list[str]:
        return [f"{one.accuracy:.4f}" for one in pair] + [f"{one.messages:,.0f}" for one in pair]

    for seed, gossipy, fedflock in zip(SEEDS, result.gossipy, result.fedflock, strict=True):
        yield [result.experiment, str(seed), *cells(gossipy, fedflock), ""]
    target = f"at most {TOLERANCE} below: {_outcome(result.met)}"
    yield [result.experiment, "mean", *cells(mean(result.gossipy), mean(result.fedflock)), target]


def accuracy(results: Sequence[Accuracies]) -> str:
    return _table(ACCURACY_COLUMNS, [row for result in results for row in _accuracy_rows(result)])


def scale(figures: Sequence[Figure]) -> str:
    def row(figure: Figure) -> list[str]:
        limit = figure.at_most
        target = "" if limit is None else f"{limit:.4g} {_outcome(figure.met)}"
        return [figure.name, f"{figure.value:.4g}", target]

    return _table(("Scale", "Measured", "At most"), [row(figure) for figure in figures])
