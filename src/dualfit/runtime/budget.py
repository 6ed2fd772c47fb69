"""The clock and the progress bar of one fit."""

import math
import time
import timeit
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, Self

import numpy as np

from dualfit.runtime import progress
from dualfit.runtime.threads import checkpoint

ALWAYS_IN_TIME = 2e8  # multiply-adds: about a hundredth of a second
RATE_SIZE = 256  # of the matrices whose product is timed
FACTOR_EFFICIENCY = 0.5  # of a factorisation, beside a matrix product


@cache
def _work_per_second() -> float:
    """Measure this machine's multiply-adds in a matrix product."""
    M = np.ones((RATE_SIZE, RATE_SIZE))
    return RATE_SIZE**3 / min(timeit.repeat(lambda: M @ M, number=1, repeat=3))


def _until(wall_time: float) -> "Budget":
    return Budget(wall_time - time.time())


class Budget:
    """Shared by the `parts` sub-problems of a fit. As a context manager, it shows the bar."""

    stage = "fitting"

    def __init__(
        self, time_limit: float | None = None, verbose: bool = False, parts: int = 1
    ) -> None:
        self._deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
        self._verbose = verbose
        self.parts = parts
        self._bar: progress.Bar | None = None
        self._exits = ExitStack()
        self._done: dict[int, float] = {}
        self._largest: dict[int, float] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Send the deadline by the wall clock, which is all that machines share."""
        return _until, (time.time() + self._deadline - time.monotonic(),)

    def __enter__(self) -> Self:
        if self._verbose:
            self._bar = self._exits.enter_context(progress.bar_for(self.stage))
        return self

    def __exit__(self, *_exception: object) -> None:
        self._exits.close()

    def silent(self) -> "Budget":
        """Return the same deadline with no bar, for the inner loops of a part."""
        inner = Budget()
        inner._deadline = self._deadline
        return inner

    def expired(self, reserve: float = 0.0) -> bool:
        """Tell whether at most `reserve` seconds are left. Solvers ask about every 0.1 s."""
        checkpoint()
        return time.monotonic() + reserve >= self._deadline

    def seconds_left(self) -> float | None:
        """Return the `time_limit` of a part that may take all that is left."""
        if self._deadline == math.inf:
            return None
        return max(self._deadline - time.monotonic(), math.ulp(1.0))

    def affords(self, work: float) -> bool:
        """Tell whether so many multiply-adds, which cannot be interrupted, will end in time."""
        if self._deadline == math.inf or work <= ALWAYS_IN_TIME:
            return True
        return not self.expired(work / (FACTOR_EFFICIENCY * _work_per_second()))

    @property
    def has_bar(self) -> bool:
        """Tell whether progress is shown, so that a caller can skip the work of describing it."""
        return self._bar is not None

    def show(self, share: float, text: str) -> None:
        if self._bar is not None:
            self._bar.show(share, text)

    def report(self, parts: Sequence[int], measure: str, value: float, goal: float) -> None:
        """Show progress, as the share of the digits between the largest value and the goal."""
        if self._bar is None:
            return
        largest = self._largest[parts[0]] = max(value, self._largest.get(parts[0], value))
        goal = max(goal, 1e-100)
        done = 1.0
        if value > goal:
            done = (
                math.log(largest / value) / math.log(largest / goal) if largest < math.inf else 0.0
            )
        for part in parts:
            self._done[part] = max(done, self._done.get(part, 0.0))
        self.show(sum(self._done.copy().values()) / self.parts, f"{measure} {value:.1e}")
