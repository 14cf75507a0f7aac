"""Shares a time limit among measurements."""

import contextlib
import math
import time
from collections.abc import Iterator

from bench.process import TIMEOUT_SECONDS, BenchError, UntimedError

OUT_OF_TIME = "out of time"
# With less than this left, no measurement could finish.
LAST_SECONDS = 1


class Budget:
    def __init__(self, seconds: float | None) -> None:
        self._end = time.monotonic() + (math.inf if seconds is None else seconds)
        # A measurement that hangs must not take all of a budget.
        self._each = TIMEOUT_SECONDS if seconds is None else max(60, seconds / 8)

    @property
    def spent(self) -> bool:
        return time.monotonic() + LAST_SECONDS >= self._end

    @contextlib.contextmanager
    def measurement(self) -> Iterator[float]:
        """Gives a deadline. To be cut short by the end of the whole budget is not a failure."""
        if self.spent:
            raise UntimedError(OUT_OF_TIME)
        try:
            yield min(self._end, time.monotonic() + self._each)
        except BenchError:
            if time.monotonic() >= self._end:
                raise UntimedError(OUT_OF_TIME) from None
            raise
