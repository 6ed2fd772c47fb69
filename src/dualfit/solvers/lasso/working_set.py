"""Follow the path on a growing set of columns, as Blitz and Celer do.

Several penalties are solved on the working set. One pass over the data then judges them all, and
names the columns to add. It wins on wide data, of which a solution uses few columns. It also takes
over from the Gram matrix where the fit is nearly perfect, since it measures on the rows.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dualfit.data.columns import ColumnMatrix
from dualfit.data.regression import Regression
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, column_dots
from dualfit.runtime.monitor import Monitor
from dualfit.runtime.status import Status
from dualfit.solvers.lasso import coordinate_descent
from dualfit.solvers.lasso.certificate import is_within, measure, measure_on_rows
from dualfit.solvers.lasso.gram_path import GramEpochs, GramSolver, gram_bytes
from dualfit.solvers.lasso.penalty import Penalty
from dualfit.solvers.lasso.problem import (
    PathMethod,
    PathProblem,
    Progress,
    Solutions,
    for_each_target,
    unfinished,
)
from dualfit.solvers.least_squares import Limits

#: Takes a working set's columns and stored values, and returns the passes that descent may make.
DescentPasses = Callable[[int, int], float]

PENALTIES_PER_PASS = 8  # a pass for so many vectors takes little longer than for one
FEWEST_NEW_COLUMNS = 64  # a round may add so many, and half as many as the support has
STRONG_SHARE = 0.85  # a column whose correlation is this share of l1 is likely to enter soon
# A working set so many times its support, and so many columns more, is started afresh.
STALE_RATIO = 2.5
STALE_COLUMNS = 512
PATIENCE = 3  # rounds that add no column: each still corrects the rounding of the last


class WorkingSet:
    """Some columns, and a solution `h` on them. `index` only grows, and h is padded with zeros."""

    def __init__(
        self, regression: Regression, gram_epochs: GramEpochs, descent_passes: DescentPasses
    ) -> None:
        self.index = np.empty(0, np.int64)
        self.h = np.empty(0)
        self._regression = regression
        self._total_squares = float(regression.total_squares[0])
        self._columns = ColumnMatrix(regression.design)
        self._descent_passes = descent_passes
        self._has_descent_failed = False
        self._gram_solver = GramSolver(gram_epochs)
        self._G = np.empty((0, 0))
        self._columns_in_gram = 0
        self._is_posed = False

    def add(self, index: Array) -> None:
        """Append these columns of the design."""
        self.index = np.concatenate([self.index, index])
        self.h = np.concatenate([self.h, np.zeros(len(index))])
        self._columns.add(index)
        self._is_posed = False

    def restart(self, h: Array) -> None:
        """Go on from these coefficients."""
        self.h = h.copy()
        self._gram_solver.forget_factor()
        self._is_posed = False

    def residuals(self, H: Array) -> Array:
        """Return the residual of each column of coefficients."""
        return self._regression.B - self._columns.matmul(H)

    def solve(self, penalty: Penalty, limits: Limits, most_steps: int) -> Progress:
        """Improve h: by descent on the columns while that is allowed, then on their Gram matrix."""
        cycles = 0
        if passes := self._allowed_passes():
            h = self.h
            residual = np.ascontiguousarray(self.residuals(h[:, None])[:, 0])
            state = (self._columns.compiled, penalty, h, residual, self._total_squares)
            cycles, is_done = coordinate_descent.descend(*state, limits, most_steps, passes)
            self.restart(h)
            if is_done or cycles >= most_steps or limits.budget.expired():
                return Progress(cycles, coordinate_descent.NAME)
            self._has_descent_failed = True
        if not self._is_posed:
            self._pose()
        steps, method = self._gram_solver.solve(penalty, limits, most_steps - cycles)
        return Progress(cycles + steps, method)

    def _allowed_passes(self) -> float:
        if not memory.fits(gram_bytes(len(self.index))):
            return math.inf
        if self._has_descent_failed:
            return 0.0
        stored = len(self._columns.compiled.stored.values) + self._regression.design.n_rows
        return self._descent_passes(len(self.index), stored)

    def _pose(self) -> None:
        """Extend the Gram matrix to the new columns, and hand it to its solver."""
        m = len(self.index)
        known = self._columns_in_gram
        if m > len(self._G):
            capacity = min(m + m // 2, self._regression.design.n_columns)
            larger = np.empty((capacity, capacity))
            larger[:known, :known] = self._G[:known, :known]
            self._G = larger
        if m > known:
            new_rows = self._columns.gram_rows(known)
            self._G[known:m, :m] = new_rows
            self._G[:known, known:m] = new_rows[:, :known].T
        self._columns_in_gram = m
        cross = self._columns.rmatmul(self._regression.B)[:, 0]
        self._gram_solver.pose(self._G, cross, self._total_squares, self.h)
        self._is_posed = True


class WorkingSetPath(PathMethod):
    """A solution is named for the method that ended it, as in "working_set_active_set"."""

    name = "working_set"

    def __init__(self, gram_epochs: GramEpochs, descent_passes: DescentPasses) -> None:
        self._allowances = (gram_epochs, descent_passes)

    def improve(self, problem: PathProblem, solutions: Solutions) -> None:
        follow_path = partial(self._follow_path, problem, solutions)
        for_each_target(problem.regression, unfinished(problem, solutions), follow_path)

    def _working_set(self, regression: Regression, index: Array, h: Array) -> WorkingSet:
        working = WorkingSet(regression, *self._allowances)
        working.add(index)
        working.restart(h)
        return working

    def _follow_path(
        self,
        problem: PathProblem,
        solutions: Solutions,
        regression: Regression,
        target: int,
        places: list[int],
    ) -> None:
        """Solve for one target, whose own `regression` this is, at these places on the path."""
        design = regression.design
        limits = problem.limits
        factors = regression.penalty
        norms = np.sqrt(design.squared_norms)
        total_squares = float(regression.total_squares[0])
        coef = solutions.coef[:, target]
        steps = solutions.steps[:, target]

        start = coef[places[0]]
        index = ((start != 0) | (factors == 0) & (norms > 0)).nonzero()[0]
        working = self._working_set(regression, index, start[index])
        correlations = design.rmatmul(working.residuals(working.h[:, None]))
        monitor = Monitor(limits.budget, PATIENCE)
        method = self.name
        while places and not limits.budget.expired():
            batch = places[:PENALTIES_PER_PASS]
            least_penalty = problem.penalties.at(batch[-1], factors)
            working.add(_likely_columns(working, correlations, least_penalty, norms))
            has_stalled = monitor.check(design.n_columns - len(working.index)) is Status.STALLED

            H = np.empty((len(working.index), len(batch)))
            methods = []
            for column, place in enumerate(batch):
                if not limits.budget.expired():
                    penalty = problem.penalties.at(place, factors[working.index])
                    allowed = problem.most_steps - int(steps[place])
                    progress = working.solve(penalty, limits, allowed)
                    steps[place] += progress.steps
                    method = f"{self.name}_{progress.method}"
                H[:, column] = working.h
                methods.append(method)

            residuals = working.residuals(H)
            correlations = design.rmatmul(residuals)
            squares = column_dots(residuals, residuals)
            accepted = 0
            for column, place in enumerate(batch):
                coef[place] = 0
                coef[place, working.index] = H[:, column]
                penalty = problem.penalties.at(place, factors)
                g = np.ascontiguousarray(correlations[:, column])
                measures = measure(penalty, coef[place], g, norms, squares[column], total_squares)
                solutions.record(place, target, measures, methods[column])
                limits.budget.report([place], "gap", measures.gap, limits.tol * measures.primal)
                is_final = has_stalled or steps[place] >= problem.most_steps
                if not (is_final or is_within(limits.tol, measures, total_squares)):
                    break
                accepted += 1

            places = places[accepted:]
            correlations = correlations[:, min(accepted, len(batch) - 1) :]
            if accepted:
                monitor.reset()
            is_used = H.any(axis=1) | (factors[working.index] == 0)
            is_stale = len(is_used) > STALE_RATIO * is_used.sum() + STALE_COLUMNS
            if accepted == len(batch) and is_stale:
                working = self._working_set(regression, working.index[is_used], working.h[is_used])
            elif accepted < len(batch) - 1:
                working.restart(H[:, accepted])

        if places:  # time ran out, so the solution so far stands for the rest, with its true gaps
            h = np.zeros(design.n_columns)
            h[working.index] = working.h
            coef[places] = h
            penalties = [problem.penalties.at(place, factors) for place in places]
            found = measure_on_rows(regression, h[:, None], penalties)
            for place, measures in zip(places, found, strict=True):
                solutions.record(place, target, measures, method)


def _likely_columns(
    working: WorkingSet, correlations: Array, penalty: Penalty, norms: Array
) -> Array:
    """Return the columns outside the working set that are nearest to entering, or furthest past."""
    largest = correlations.max(axis=1) if penalty.positive else abs(correlations).max(axis=1)
    excess = largest - STRONG_SHARE * penalty.l1 * penalty.factors
    excess[working.index] = -np.inf
    candidates = (excess > 0).nonzero()[0]
    most = FEWEST_NEW_COLUMNS + np.count_nonzero(working.h) // 2
    if len(candidates) > most:
        scores = excess[candidates] / norms[candidates]
        candidates = np.sort(candidates[np.argpartition(-scores, most)[:most]])
    return candidates
