"""The active-set method on a QR factor, for columns so nearly dependent that AᵀA has lost them.

With the support's columns factored as QT, and c the penalty's gradient on it, the solution is
h = T⁻¹(Qᵀb − u), where u = T⁻ᵀc. Its residual is b⊥ + Qu, in which nothing cancels, and the
correlation of any other column follows from that. It is the slowest method, and the last resort.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from dualfit.data.incremental_qr import IncrementalQR
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.cost import Cost
from dualfit.solvers.lasso.certificate import TINY, DualPoint, measure_at
from dualfit.solvers.lasso.penalty import Penalty
from dualfit.solvers.lasso.problem import (
    PathMethod,
    PathProblem,
    Solutions,
    for_each_target,
    unfinished,
)

STEPS_PER_COLUMN = 20  # more mean that rounding makes the support cycle
ROUNDINGS = 8  # allowed to a correlation: half of what the judge allows
QR_WORK = 4  # for each row and each column squared
PROJECTIONS = 3  # two suffice for Gram–Schmidt, unless the first leaves nothing but rounding


class _Factor:
    """A[:, support] = QT, updated as columns come and go."""

    def __init__(self, A: Array, support: Array) -> None:
        self._A = A
        self.support = support
        self.refresh()

    def refresh(self) -> None:
        """Factorise afresh, to shed the rounding of the updates."""
        self.Q, self.T = np.linalg.qr(self._A[:, self.support])
        self.is_fresh = True

    def split(self, v: Array) -> tuple[Array, Array]:
        """Return Qᵀv, and the part of v outside the span of Q."""
        inside = np.zeros(len(self.support))
        for _ in range(PROJECTIONS):
            part = v @ self.Q
            inside += part
            v = v - self.Q @ part
        return inside, v

    def solve(self, v: Array, *, transposed: bool = False) -> Array:
        """Return T⁻¹v, or T⁻ᵀv."""
        if not len(v):  # SciPy 1.13 refuses an empty system
            return v
        return np.asarray(linalg.solve_triangular(self.T, v, "T" if transposed else "N"))

    def admit(self, j: int) -> None:
        """Append column j."""
        inside, outside = self.split(self._A[:, j])
        length = linalg.norm(outside)
        self.Q = np.column_stack([self.Q, outside / length])
        self.T = np.pad(self.T, (0, 1))
        self.T[:, -1] = np.append(inside, length)
        self.support = np.append(self.support, j)
        self.is_fresh = False

    def drop(self, position: int) -> None:
        """Delete the column at this position in the support."""
        self.Q, self.T = linalg.qr_delete(self.Q, self.T, position, which="col", check_finite=False)
        self.support = np.delete(self.support, position)
        self.is_fresh = False


class _Optimum(NamedTuple):
    h: Array
    dual_point: DualPoint


def _solve(R: Array, z: Array, penalty: Penalty, start: Array, budget: Budget) -> _Optimum | None:
    """Minimise ½‖z − Rh‖² and the penalty. Return None if the optimum was not reached."""
    norms = np.linalg.norm(R, axis=0)
    l1 = penalty.l1 * penalty.factors
    # The floor, at the level of rounding, lets a dependent column enter and displace another.
    A = np.vstack([R, np.diag(np.hypot(np.sqrt(penalty.l2 * penalty.factors), EPS * norms))])
    b = np.pad(z, (0, len(start)))
    has_kink = (l1 > 0) | penalty.positive
    h = np.where(norms > 0, start, 0)
    signs = np.sign(h)
    factor = _Factor(A, h.nonzero()[0])
    for _ in range(STEPS_PER_COLUMN * len(h)):
        if budget.expired():
            return None
        S = factor.support
        inside, outside = factor.split(b)
        u = factor.solve((l1 * signs)[S], transposed=True)
        step = factor.solve(inside - u) - h[S]
        is_blocked = has_kink[S] & (signs[S] * (h[S] + step) <= 0)
        if is_blocked.any():
            lengths = np.where(is_blocked, abs(h[S]) / (abs(step) + TINY), np.inf)
            blocking = int(lengths.argmin())
            h[S] += lengths[blocking] * step
            h[S[blocking]] = 0
            signs[S[blocking]] = 0
            factor.drop(blocking)
            continue

        h[S] += step
        residual = outside + factor.Q @ u
        correlations = residual @ A
        noise = ROUNDINGS * EPS * norms * np.linalg.norm(residual)
        excess = (correlations if penalty.positive else abs(correlations)) - l1 - noise
        scores = np.where((signs == 0) & (norms > 0), excess / (norms + TINY), 0)
        if scores.max() > 0:
            j = int(scores.argmax())
            signs[j] = np.sign(correlations[j])
            factor.admit(j)
        elif not factor.is_fresh:
            factor.refresh()
        else:
            theta = residual[: len(z)]
            distance = float(np.linalg.norm(z - R @ h - theta))
            return _Optimum(h, DualPoint(theta @ R, float(theta @ theta), distance))
    return None


class QrActiveSet(PathMethod):
    """The rows are first reduced to a triangle, so that a step costs the same however many."""

    name = "qr_active_set"

    def cost(self, problem: PathProblem) -> Cost:
        design = problem.regression.design
        # Rows on other machines have been reduced to a triangle already.
        rows = design.n_columns if design.costs.round_trip else design.n_rows
        work = QR_WORK * rows * design.n_columns**2
        return Cost(work, longest_call=work)

    def improve(self, problem: PathProblem, solutions: Solutions) -> None:
        def follow_path(regression: Regression, target: int, places: list[int]) -> None:
            triangle = IncrementalQR.of_rows(regression).problem(None)
            R = triangle.design.X
            z = triangle.Y[:, 0]
            h = solutions.coef[places[0], target]
            for place in places:
                penalty = problem.penalties.at(place, regression.penalty)
                if optimum := _solve(R, z, penalty, h, problem.limits.budget):
                    h = optimum.h
                    solutions.coef[place, target] = h
                    measures = measure_at(regression, penalty, h, optimum.dual_point)
                    solutions.record(place, target, measures, self.name)

        for_each_target(problem.regression, unfinished(problem, solutions), follow_path)
