"""The one rule by which iterations stop short of their goal."""

import math

from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status


class Monitor:
    """Watches errors that an iteration should drive down, and the limits on its steps and time.

    A check shows progress if any error falls below `reduction` times the least that it has been.
    The iteration has stalled after `patience` checks in a row without progress.
    """

    def __init__(
        self,
        budget: Budget,
        patience: float = math.inf,
        reduction: float = 1.0,
        most_steps: float = math.inf,
    ) -> None:
        self._budget = budget
        self._patience = patience
        self._reduction = reduction
        self._most_steps = most_steps
        self._least: dict[int, float] = {}
        self._idle_checks = 0

    def check(self, *errors: float, steps: int = 0) -> Status | None:
        """Return the reason to stop after so many `steps`, or None to go on."""
        self._idle_checks += 1
        for place, error in enumerate(errors):
            if error < self._reduction * self._least.get(place, math.inf):
                self._least[place] = error
                self._idle_checks = 0
        if steps >= self._most_steps:
            return Status.STEP_LIMIT
        if self._budget.expired():
            return Status.TIME_LIMIT
        return Status.STALLED if self._idle_checks >= self._patience else None

    def reset(self) -> None:
        """Forget the errors so far, because the iteration has been given another problem."""
        self._least.clear()
        self._idle_checks = 0
