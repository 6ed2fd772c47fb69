"""Run a dual method for as long as it promises to finish before Newton's method would.

A dual method is quick on easy problems, and can take for ever, whereas Newton's is steady. The
race is our own. It counts work and not seconds, so results repeat.
"""

import math
from collections.abc import Callable
from typing import Protocol

from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.monitor import Monitor
from dualfit.runtime.status import Status
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.linear.primal_dual import EXACT_TOL, PrimalDual
from dualfit.solvers.svm.linear.task import LinearTask

EARLY = 0.02  # of Newton's work: before this, a rate says little
RECENT = 0.6  # the rate is that since this share of the work so far
REGRET = 0.2  # what is spent before giving up on a method that needs as long as Newton's again
MISSED = 3  # times the goal: so large a violation comes from variables that were not looked at
MISSED_TIGHTENING = 0.7  # so that rounding cannot be taken for that for ever
MOST_TIGHTENING = 100  # of the goal at once, since the gap is only roughly in step with it


class DualSteps(Protocol):
    """The steps of a dual method, which improve its own `beta` and, in place, the biases."""

    beta: Array
    violation: float
    n_active: int  # the variables that are not held at a bound
    is_stalled: bool

    @property
    def epochs(self) -> int:
        """Return the steps so far, over the number of variables."""

    @property
    def work(self) -> float:
        """Return what those steps have taken."""

    def measure(self) -> None:
        """Bring `beta`, `violation` and `n_active` up to date."""

    def recall(self) -> None:
        """Have the next `measure` look at every variable."""

    def improve(self, tol: float, most_epochs: float) -> None:
        """Take a turn of steps, or fewer if they bring the violation within `tol`.

        `most_epochs` bounds all its `epochs`, from the start.
        """


#: Starts a dual method from the task's multipliers and from these biases.
DualStart = Callable[[LinearTask, Array, Budget], DualSteps]


class Rate:
    """Remembers the least violation after each amount of work."""

    def __init__(self) -> None:
        self._history: list[tuple[float, float]] = []

    def is_too_slow(self, work: float, violation: float, tol: float, rival: float) -> bool:
        """Tell whether the recent rate promises more work than the `rival`: far more, early on."""
        if self._history and violation > MISSED * self._history[-1][1] and work < rival:
            self._history.clear()  # it was that of too few variables
        least = min(violation, self._history[-1][1]) if self._history else violation
        past = [entry for entry in self._history if entry[0] <= RECENT * work]
        self._history.append((work, least))
        if work < EARLY * rival or not past:
            return False
        past_work, past_violation = past[-1]
        rate = math.log(past_violation / least) / (work - past_work)
        return math.log(least / tol) > REGRET * rate * rival**2 / min(work, rival)


class DualRace(PrimalDual):
    """If it `has_lost`, the next method should go on from where it is."""

    def __init__(self, task: LinearTask, start: DualStart) -> None:
        super().__init__(task)
        self._start = start
        self.has_lost = False

    def _improve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        task = self.task
        matrix, variables, _ = task.in_memory()
        method = self._start(task, self.bias, budget)
        monitor = Monitor(budget, most_steps=most_steps)
        rate = Rate()
        first_step = self.steps
        goal = tol
        while goal >= min(tol, EXACT_TOL * task.census.margin):
            method.measure()
            violation = method.violation
            self.steps = first_step + method.epochs
            budget.report([task.part], "violation", violation, tol)
            limit = monitor.check(steps=self.steps)
            has_products = task.row_products is not None
            rival = costs.newton(
                matrix, task.census.size, method.n_active, task.is_squared, has_products
            )
            is_lost = violation > goal and (
                method.is_stalled or rate.is_too_slow(method.work, violation, goal, rival)
            )
            if limit or is_lost or violation <= goal:
                variables.beta = method.beta.copy()
                self._conclude(from_beta=True)
                state, excess = self._optimality(tol, budget)
                self.start_violation = state.violation + tol
                if excess <= 1:
                    return Status.CONVERGED
                if limit:
                    return limit
                if is_lost:
                    break
                method.recall()
                if state.violation - 2 * self.aim > MISSED * goal:
                    goal *= MISSED_TIGHTENING
                    continue
                goal = violation / min(2 * excess, MOST_TIGHTENING)
            method.improve(goal, most_steps - first_step)
        self.has_lost = True
        return Status.STALLED
