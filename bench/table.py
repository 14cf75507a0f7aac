"""Prints the results as Markdown tables, which read well in a terminal too."""

from collections.abc import Iterator, Sequence

from bench.comparison import Comparison
from bench.scale import Figure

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
            f"{2 * comparison.multiplications / timing.seconds / flops:.0%}",
            f"{timing.warm_up_seconds:.2f}",
            f"{_loss(timing.first_loss)} to {_loss(timing.last_loss)} in {timing.rounds}",
            timing.setup,
        ]


def speed(comparisons: Sequence[Comparison], flops: float) -> str:
    rows = [row for comparison in comparisons for row in _rows(comparison, flops)]
    return (
        f"{_table(COLUMNS, rows)}\n\nThe machine multiplies fp32 matrices at {flops / 1e9:.0f} "
        "GFLOP/s. Share is a round's direct multiplications over that rate."
    )


def scale(figures: Sequence[Figure]) -> str:
    def row(figure: Figure) -> list[str]:
        limit = figure.at_most
        target = "" if limit is None else f"{limit:.4g} {_outcome(figure.value <= limit)}"
        return [figure.name, f"{figure.value:.4g}", target]

    return _table(("Scale", "Measured", "At most"), [row(figure) for figure in figures])
