"""Qi and Sun's semismooth Newton method on the smoothed primal, for rows in memory.

A step multiplies the rows once, and its line search then needs only their errors. Once the rounded
part of the hinge is narrow, most variables lie far from it. The steps then run on the nearest only,
within a trust region, and one pass over the rest checks that they have stayed put. That screening
is our own.
"""

import math

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.runtime.arrays import Array
from dualfit.runtime.status import Status
from dualfit.solvers.svm.linear import tiny_newton
from dualfit.solvers.svm.linear.augmented_lagrangian import (
    MOST_NEWTON_STEPS,
    PENALTY_GROWTH,
    StepCount,
)
from dualfit.solvers.svm.linear.newton_system import NewtonSystem
from dualfit.solvers.svm.linear.plane import Plane
from dualfit.solvers.svm.linear.smoothed import (
    AT_RADIUS,
    UNFINISHED,
    NewtonState,
    Smoothed,
    advance,
    set_multipliers,
)
from dualfit.solvers.svm.linear.task import LinearTask
from dualfit.solvers.svm.linear.variables import Extremes

NEAR_PER_FREE = 12  # variables that take part for each free one, so that few others stray
FEWEST_NEAR = 3000  # a step on fewer takes no less time
NEAR_GROWTH = 2.5  # after some have strayed; the rounds before the last then cost less than it
SAMPLED_DISTANCES = 4096  # enough for a quantile
TRUST_RADIUS = 2  # times the distance to the nearest variable that is left out
STALE_ERRORS = 1e3  # errors that have shrunk this much are mostly the rounding of larger ones


class ScreenedNewton:
    """Minimises the stages of one task. The errors are updated from each stage to the next."""

    penalty_growth = PENALTY_GROWTH

    def __init__(self, task: LinearTask) -> None:
        matrix, self._variables, self._plane = task.in_memory()
        self._screening = Screening(matrix, self._plane, task.row_products)
        self._linear = np.append(np.zeros(matrix.n_columns), task.totals)
        self._peak_error = 0.0  # since the errors were last computed afresh

    def minimise(
        self, point: Array, accuracy: float, steps: StepCount
    ) -> tuple[Status | None, Extremes]:
        variables = self._variables
        assert variables.loss is not None
        if variables.errors is None:
            variables.errors = variables.errors_at(self._plane, point)
            self._peak_error = 0.0
        variables.residual = None
        n = len(variables.beta)
        variables.beta = np.zeros(n)
        gradient = np.empty(len(point))
        free = np.zeros(n, bool)
        now = NewtonState(
            point, self._plane.n_features, gradient, variables.errors, variables.beta, free
        )
        limit = self._screening.minimise(variables.loss, self._linear, now, accuracy, steps)
        largest = variables.extremes(now.errors)
        variables.end_stage()
        self._peak_error = max(self._peak_error, largest.error)
        if self._peak_error > STALE_ERRORS * largest.error:
            variables.errors = None
        return limit, largest


class Screening:
    """Minimises a smoothed loss on the variables of a `plane`, plus ½‖w‖² and a linear term."""

    def __init__(self, matrix: LocalMatrix, plane: Plane, row_products: Array | None) -> None:
        self._matrix = matrix
        self._plane = plane
        self._row_products = row_products

    def minimise(
        self, loss: Smoothed, linear: Array, now: NewtonState, accuracy: float, steps: StepCount
    ) -> Status | None:
        """Improve the state `now`, whose point and errors agree. Return any limit that it met."""
        plane = self._plane
        point, d, gradient, errors, beta, free = now
        n = len(beta)
        set_multipliers(loss, errors, beta, free)
        near = np.zeros(n, bool)
        wanted = max(NEAR_PER_FREE * int(np.count_nonzero(free)), FEWEST_NEAR)
        while True:
            gradient[:] = linear - plane.transposed(beta)
            gradient[:d] += point[:d]
            if 2 * wanted > n or not point.any():  # at zero, all are equally near
                return self._newton(plane, loss, now, accuracy, math.inf, steps)[0]
            distances = loss.distances(errors)
            sample = distances[:: n // SAMPLED_DISTANCES + 1]
            reach = max(float(np.quantile(sample, wanted / n)), 0.0)
            near |= distances <= reach
            chosen = near.nonzero()[0]
            start = point.copy()
            part = now._replace(errors=errors[chosen], beta=beta[chosen], free=free[chosen])
            limit, outcome = self._newton(
                plane.take(chosen), loss.take(chosen), part, accuracy, TRUST_RADIUS * reach, steps
            )
            errors -= plane.values(point - start)
            errors[chosen] = part.errors
            earlier = beta.copy()
            set_multipliers(loss, errors, beta, free)
            strayed = (beta != earlier) & ~near
            if limit or (outcome != AT_RADIUS and not strayed.any()):
                return limit
            near |= strayed
            wanted = int(NEAR_GROWTH * wanted)

    def _newton(
        self,
        plane: Plane,
        loss: Smoothed,
        now: NewtonState,
        accuracy: float,
        radius: float,
        steps: StepCount,
    ) -> tuple[Status | None, int]:
        """Take Newton steps. Return any limit that was met, and how the last step ended."""
        outcome = UNFINISHED
        if plane.array is not None and not steps.limit():
            most = int(min(MOST_NEWTON_STEPS, steps.most - steps.taken))
            taken, outcome = tiny_newton.minimise(plane.array, loss, now, accuracy, radius, most)
            steps.taken += taken
            if outcome != UNFINISHED:
                return None, outcome
        system = NewtonSystem(self._matrix, plane, loss.slope, self._row_products)
        for _ in range(MOST_NEWTON_STEPS):
            if limit := steps.limit():
                return limit, outcome
            steps.taken += 1
            step = system.solve(now.free, -now.gradient, steps.budget)
            change = plane.values(step)
            start = now.point.copy()
            outcome = advance(loss, now, step, change, accuracy, radius)
            if outcome != UNFINISHED:
                break
            now.gradient[:] -= system.implied_change(now.point - start, change, now.free)
        return None, outcome
