"""The augmented Lagrangian method of Hestenes and Powell, on the linear SVM's primal variables.

Each *stage* minimises the smoothed primal of `smoothed.py` by Newton's method, anchors β at the
result, and sharpens the hinge. The stages end at the exact solution, with w, b and β at once, after
a number of steps that hardly depends on C or on the features' units. A squared loss is smooth as it
stands, and takes stages only if Newton's method stalls on it.

The *sharpness* is 1/σ, for each unit of a variable's price. Its schedule is our own.
"""

import math
from operator import methodcaller
from typing import Protocol

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.monitor import Monitor
from dualfit.runtime.status import Status
from dualfit.solvers.svm.linear.primal_dual import PrimalDual
from dualfit.solvers.svm.linear.task import LinearTask
from dualfit.solvers.svm.linear.variables import PLAIN_SHARPNESS, Extremes

MOST_STAGES = 60  # the sharpness then spans all the digits of float64 twice over
MOST_NEWTON_STEPS = 300  # in one stage: more mean that rounding has it go round in circles
PENALTY_GROWTH = 3  # of the sharpness: with more, a stage's first steps are far from its minimum
STAGE_ACCURACY = 0.01  # an early stage ends when its decrement is this share of the anchor's move
PATIENCE = 4  # measured stages that do not cut the excess by a tenth
REDUCTION = 0.9
PLAIN_STEPS = 20  # a squared loss that needs more is as stiff as a hard margin, and takes stages

FIRST_STIFFNESS = 100  # the most that a typical row may outweigh ‖w‖² in the first stage
FIRST_NU_MARGIN = 1e-2  # a guess, as a share of the most that it could be
WARM_SHARPNESS = 0.3  # of that at which the start's violation moves a β by its own size

# Huge units make the first hinge very round. It is sharpened faster while stages are idle.
FAST_GROWTH = 100
IDLE_STEPS = 2
IDLE_VIOLATION = 0.1  # margins

WILD_ERROR = 1e10  # margins: only a step that huge units have led astray makes such an error
RESOLVED_BETA = 1e-8  # of a row's slope or its price: a smaller β has too few correct digits


class StepCount:
    """Counts Newton steps against the limits on their number and on the time."""

    def __init__(self, taken: int, most: float, budget: Budget) -> None:
        self.taken = taken
        self.most = most
        self.budget = budget
        self._monitor = Monitor(budget, most_steps=most)

    def limit(self) -> Status | None:
        """Return the limit that forbids another step, if any does."""
        return self._monitor.check(steps=self.taken)


class Minimiser(Protocol):
    """Newton's method on the smoothed loss that the task's variables hold."""

    penalty_growth: int  # of the sharpness, from one stage to the next

    def minimise(
        self, point: Array, accuracy: float, steps: StepCount
    ) -> tuple[Status | None, Extremes]:
        """Improve the `point` in place, and leave each β as β(e). Return any limit that was met.

        An `accuracy` above zero ends the stage early, as `smoothed.is_accurate` says.
        """


class AugmentedLagrangian(PrimalDual):
    """The outer loop, with its safeguards for features of huge units."""

    def __init__(self, task: LinearTask, newton: Minimiser, earlier: PrimalDual | None) -> None:
        super().__init__(task, earlier)
        self._newton = newton
        self._is_softened = False
        self._sharpness = math.inf if task.is_squared else self._first_sharpness()
        if self.start_violation is not None and not task.is_squared:
            self._sharpness = max(self._sharpness, self._warm_sharpness(self.start_violation))

    def _improve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        status = self._stages(tol, most_steps, budget)
        if status is Status.STALLED:
            self._restore_best()
        return status

    def _stages(self, tol: float, most_steps: float, budget: Budget) -> Status:
        monitor = Monitor(budget, PATIENCE, REDUCTION)
        is_observed = self._settings.observe is not None
        accuracy = STAGE_ACCURACY
        for stage in range(MOST_STAGES):
            steps_before = self.steps
            most = most_steps
            if stage == 0 and self._is_unrounded:
                most = min(most_steps, self.steps + PLAIN_STEPS)
            limit, largest = self._stage(accuracy, most, budget)
            if limit is Status.STEP_LIMIT and self.steps < most_steps:
                self._variables.update(methodcaller("restart", at_zero=True))
                self._sharpness = self._first_sharpness()
                continue
            is_astray = largest.error > WILD_ERROR * self.task.census.margin
            if not limit and self._soften(0.0 if is_astray else largest.beta):
                continue

            violation = 2 * largest.move
            if limit or violation <= 2 * tol or is_observed:
                self._conclude(from_beta=False)
                state, excess = self._optimality(tol, budget)
                if limit or excess <= 1:
                    return limit or Status.CONVERGED
                violation = state.violation - 2 * self.aim
                if is_observed and violation > 2 * tol and not self._is_unrounded:
                    monitor.reset()  # an early stage, which is measured only to be shown
                if status := monitor.check(excess):
                    # Far from the optimum, huge units have trapped the steps on a sharp hinge.
                    is_trapped = status is Status.STALLED and state.gap > state.primal / 2
                    if self.task.is_squared or not (is_trapped and self._soften(0.0)):
                        return status
                    monitor.reset()
                    accuracy = STAGE_ACCURACY
                    continue

            budget.report([self.task.part], "violation", violation, tol)
            if (
                violation <= PENALTY_GROWTH * self._newton.penalty_growth * tol
            ):  # the next stage may be the last
                accuracy = 0.0
            self._sharpness *= self._growth(violation, self.steps - steps_before)
        self._conclude(from_beta=False)
        self._optimality(tol, budget)
        return Status.STALLED

    def _stage(
        self, accuracy: float, most_steps: float, budget: Budget
    ) -> tuple[Status | None, Extremes]:
        """Anchor the multipliers, and minimise the smoothed primal."""
        self._variables.update(methodcaller("begin_stage", self._sharpness))
        steps = StepCount(self.steps, most_steps, budget)
        ending = self._newton.minimise(self._point, 0.0 if self._is_unrounded else accuracy, steps)
        self.steps = steps.taken
        return ending

    @property
    def _is_unrounded(self) -> bool:
        """Tell whether a stage minimises a squared loss as it stands."""
        return self.task.is_squared and self._sharpness > PLAIN_SHARPNESS

    def _first_sharpness(self) -> float:
        """Round the hinge over a margin, or over more if the rows would outweigh the penalty."""
        matrix = self.task.matrix
        census = self.task.census
        squares = matrix.squared_norms[matrix.squared_norms > 0]
        largest_margin = squares.sum() / matrix.n_rows * census.start_size
        margin = census.mean_target or FIRST_NU_MARGIN * largest_margin
        if not (len(squares) and margin and census.mean_price):
            return 1.0
        typical_row = np.median(squares) * len(squares) / matrix.n_rows
        return float(min(1 / margin, FIRST_STIFFNESS / (typical_row * census.mean_price)))

    def _warm_sharpness(self, violation: float) -> float:
        """Round the hinge so that this `violation` moves a β by about its own size."""
        _, variables, _ = self.task.in_memory()
        is_support = variables.beta != 0
        if not is_support.any():
            return 0.0
        share = np.mean(abs(variables.beta[is_support]) / variables.prices[is_support])
        return float(WARM_SHARPNESS * share / violation)

    def _growth(self, violation: float, steps: int) -> float:
        """Return the next stage's sharpness over that of one which took so many Newton `steps`."""
        margin = self.task.census.margin
        is_very_round = self._sharpness * margin < 1 / FAST_GROWTH**2
        is_idle = violation > IDLE_VIOLATION * margin and steps <= IDLE_STEPS
        return FAST_GROWTH if is_very_round and is_idle else self._newton.penalty_growth

    def _soften(self, largest_beta: float) -> bool:
        """Start again, once, from a far rounder hinge, if β is too small for this one to resolve.

        Where a column of huge units parts the classes, Σ|β| = ‖w‖² is below the rounding of
        slope · e.
        """
        census = self.task.census
        slope = census.mean_price * min(self._sharpness, PLAIN_SHARPNESS)
        is_unresolved = largest_beta < RESOLVED_BETA * min(slope, census.mean_price)
        if self._is_softened or not (is_unresolved and census.largest_target):
            return False
        softer = FIRST_STIFFNESS / (float(self._spreads.max()) ** 2 or 1.0)
        if not softer < RESOLVED_BETA * slope:
            return False
        self._sharpness = softer / census.mean_price
        self._is_softened = True
        self._point[:] = 0
        self._variables.update(methodcaller("restart", at_zero=False))
        return True
