"""A run's progress, as a bar in a terminal or a notebook."""

import math
import sys
from typing import Any

from tqdm.auto import tqdm

from fedflock._connection import Proto

# Beyond these, the metrics have the rest.
MAX_WARNINGS = 20
SHOWN = ("test_accuracy", "pooled_accuracy", "test_loss", "epsilon")


class Progress:
    """Without a bar, it still prints warnings."""

    def __init__(self, shows_bar: bool) -> None:
        self._shows_bar = shows_bar
        self._bar: Any = None
        self._warnings = 0

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _say(self, line: str) -> None:
        if self._shows_bar or line.startswith("warning"):
            tqdm.write(line, file=sys.stderr)

    def show(self, event: Proto) -> None:
        kind = event.WhichOneof("kind")
        if kind == "news":
            self._say(event.news)
        elif kind == "started" and self._bar is None:
            started = event.started
            for note in started.engine.notes:
                self._say(f"note: {note}")
            devices = ", ".join(sorted({worker.device for worker in started.workers}))
            self._bar = tqdm(
                total=started.rounds,
                initial=started.rounds_done,
                desc=devices,
                unit="round",
                disable=not self._shows_bar,
            )
        elif kind == "round" and self._bar is not None:
            self._show_round(event.round)

    def _show_round(self, row: Proto) -> None:
        for note in row.notes:
            self._say(f"note: round {row.round}: {note}")
        empty = row.clients == 0 and not row.HasField("traffic")
        if (row.diverged_clients or empty) and self._warnings < MAX_WARNINGS:
            self._warnings += 1
            diverged = f"clients {row.diverged_clients[:10]} diverged and are left out"
            self._say(
                f"warning: round {row.round}: "
                f"{diverged if row.diverged_clients else 'no update arrived'}"
            )
        if row.figures:
            figures = [*row.figures, *row.measures]
            shown = {
                f.name: f.value for f in figures if f.name in SHOWN and not math.isnan(f.value)
            }
            self._bar.set_postfix(shown, refresh=False)
        self._bar.update(max(row.round - self._bar.n, 0))
