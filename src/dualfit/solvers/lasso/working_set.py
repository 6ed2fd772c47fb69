"""Follow the path on a growing set of columns, as Blitz and Celer do.

Several penalties are solved on the working set. One pass over the data then judges them all, and
names the columns to add. Far from the solution, a few epochs of descent name them as well as an
exact solve would. Targets advance together, so that they share the passes.

It wins on wide data, of which a solution uses few columns. It also takes over from the Gram matrix
where the fit is nearly perfect, since it measures on the rows.
"""

import math
from collections.abc import Callable, Generator, Iterable
from functools import reduce

import numpy as np

from dualfit.data.columns import ColumnMatrix
from dualfit.data.matrix import DataMatrix
from dualfit.data.regression import Regression
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, column_dots
from dualfit.runtime.monitor import Monitor
from dualfit.runtime.status import Status
from dualfit.runtime.threads import parallel_map, split
from dualfit.solvers.lasso import active_set, coordinate_descent
from dualfit.solvers.lasso.certificate import is_within, measure, measure_on_rows
from dualfit.solvers.lasso.gram_path import GramEpochs, GramSolver, gram_bytes
from dualfit.solvers.lasso.penalty import Penalty
from dualfit.solvers.lasso.problem import (
    PathMethod,
    PathProblem,
    Progress,
    Solutions,
    unfinished,
)
from dualfit.solvers.least_squares import Limits

#: Takes a working set's columns, its stored values, and the size of the factor that the last solve
#: left, if any. Returns the passes that descent may make.
DescentPasses = Callable[[int, int, int], float]
#: One target's work, which yields residuals and is sent their correlations with all the columns.
Rounds = Generator[Array, Array, None]

VECTORS_PER_PASS = 8  # a pass for so many vectors takes little longer than for one
FEWEST_NEW_COLUMNS = 64  # a round may add so many, and half as many as the support has
STRONG_SHARE = 0.85  # a column whose correlation is this share of l1 is likely to enter soon
# A working set so many times its support, and so many columns more, is started afresh.
STALE_RATIO = 2.5
STALE_COLUMNS = 512
FEWEST_ROUGH_COLUMNS = 128  # and as many as the support has, since a rough round costs less
ROUGH_EPOCHS = 6  # enough to tell most of the columns that will stay
ROUGH_SHARE = 4  # with violators of under a quarter of the support, an exact round may be the last
ROUGH_GROWTH = 1.15  # once the support grows by less, the violators come from the roughness
ROUGH_RANK_SHARE = 0.8  # of the rows: descent cannot tell which of more columns will stay
PATIENCE = 3  # rounds that add no column: each still corrects the rounding of the last


class WorkingSet:
    """Some columns, and a solution `h` on them."""

    def __init__(
        self, regression: Regression, gram_epochs: GramEpochs, descent_passes: DescentPasses
    ) -> None:
        self.index = np.empty(0, np.int64)
        self.h = np.empty(0)
        self.n_rows = regression.design.n_rows
        self._regression = regression
        self._total_squares = float(regression.total_squares[0])
        self._columns = ColumnMatrix(regression.design)
        self._descent_passes = descent_passes
        self._has_descent_failed = False
        self._gram_solver = GramSolver(gram_epochs)
        self._G = np.empty((0, 0))
        self._columns_in_gram = 0
        self._is_posed = False
        self._is_rough = False
        self._factored_l2 = math.nan  # of the last solve, if the active set ended it

    @property
    def support_size(self) -> int:
        return int(np.count_nonzero(self.h))

    def add(self, index: Array) -> None:
        """Append these columns of the design."""
        self.index = np.concatenate([self.index, index])
        self.h = np.concatenate([self.h, np.zeros(len(index))])
        self._columns.add(index)
        self._is_posed = False

    def keep(self, is_kept: Array) -> None:
        """Drop the other columns, whose coefficients are zero."""
        order = self._columns.keep(is_kept)
        self.index = self.index[order]
        self._columns_in_gram = 0
        self._has_descent_failed = False
        self.restart(self.h[order])

    def sweep(self, penalty: Penalty) -> Array:
        """Improve h roughly, by a few epochs of descent, and return its residual."""
        residual = self.residuals(self.h[:, None])
        for _ in range(ROUGH_EPOCHS):
            coordinate_descent.epoch(self._columns.compiled, penalty, self.h, residual[:, 0])
        self.restart(self.h)
        self._is_rough = True
        return residual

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
        if passes := self._allowed_passes(penalty):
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
        steps, method = self._gram_solver.solve(
            penalty, limits, most_steps - cycles, self._is_rough
        )
        self._is_rough = False
        self._factored_l2 = penalty.l2 if method == active_set.NAME else math.nan
        return Progress(cycles + steps, method)

    def _allowed_passes(self, penalty: Penalty) -> float:
        if not memory.fits(gram_bytes(len(self.index))):
            return math.inf
        if self._has_descent_failed:
            return 0.0
        stored = len(self._columns.compiled.stored.values) + self.n_rows
        factored = self.support_size if penalty.l2 == self._factored_l2 else 0
        return self._descent_passes(len(self.index), stored, factored)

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
            self._columns.extend_gram(self._G, known)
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
        is_chosen = unfinished(problem, solutions)
        targets = np.flatnonzero(is_chosen.any(axis=0)).tolist()
        if not targets:
            return
        regression = problem.regression.local()
        threads = regression.design.threads
        regression.design.measure()
        design = regression.design.with_threads(max(threads // len(targets), 1))

        def follow_path(target: int) -> Rounds:
            own = regression
            if regression.n_targets > 1:
                own = Regression(design, regression.Y[:, [target]], regression.factors)
            places = is_chosen[:, target].nonzero()[0].tolist()
            return self._follow_path(problem, solutions, own, target, places)

        together = max(VECTORS_PER_PASS // len(is_chosen), 1)
        largest_working_set = 8.0 * design.stored + gram_bytes(min(design.n_rows, design.n_columns))
        if len(targets) > 1 and not memory.fits(together * threads * largest_working_set):
            together = 1
        groups = split(len(targets), max(math.ceil(len(targets) / together), threads))
        parallel_map(lambda g: _share_passes(design, map(follow_path, targets[g])), groups, threads)

    def _follow_path(
        self,
        problem: PathProblem,
        solutions: Solutions,
        regression: Regression,
        target: int,
        places: list[int],
    ) -> Rounds:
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
        working = WorkingSet(regression, *self._allowances)
        working.add(index)
        working.restart(start[index])
        correlations = yield working.residuals(working.h[:, None])
        first_penalty = problem.penalties.at(places[0], factors)
        correlations = yield from _approach(working, correlations, first_penalty, norms, limits)
        monitor = Monitor(limits.budget, PATIENCE)
        method = self.name
        while places and not limits.budget.expired():
            batch = places[:VECTORS_PER_PASS]
            least_penalty = problem.penalties.at(batch[-1], factors)
            most = FEWEST_NEW_COLUMNS + working.support_size // 2
            working.add(_likely_columns(working, correlations, least_penalty, norms, most))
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
            correlations = yield residuals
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
                working.keep(is_used)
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


def _share_passes(design: DataMatrix, paths: Iterable[Rounds]) -> None:
    """Run the `paths` in step, with one product for all the residuals that they yield."""
    waiting = {path: next(path) for path in paths}
    while waiting:
        correlations = design.rmatmul(np.hstack(list(waiting.values())))
        start = 0
        for path, residuals in list(waiting.items()):
            stop = start + residuals.shape[1]
            try:
                waiting[path] = path.send(correlations[:, start:stop])
            except StopIteration:
                del waiting[path]
            start = stop


def _approach(
    working: WorkingSet, correlations: Array, penalty: Penalty, norms: Array, limits: Limits
) -> Generator[Array, Array, Array]:
    """Grow the working set by rough solutions, while one more round could not complete it.

    Return the last correlations.
    """
    support = working.support_size
    most_support = math.inf if penalty.l2 else ROUGH_RANK_SHARE * working.n_rows
    while not limits.budget.expired():
        excess = _excess(correlations, penalty, 1.0)
        excess[working.index] = 0
        if np.count_nonzero(excess > 0) <= FEWEST_NEW_COLUMNS + support // ROUGH_SHARE:
            break
        most = FEWEST_ROUGH_COLUMNS + support
        working.add(_likely_columns(working, correlations, penalty, norms, most))
        factors = penalty.factors[working.index]
        correlations = yield working.sweep(penalty._replace(factors=factors))
        is_likely = _excess(correlations, penalty, STRONG_SHARE)[working.index] > 0
        working.keep(is_likely | (working.h != 0) | (factors == 0))
        last_support = support
        support = working.support_size
        if support <= ROUGH_GROWTH * last_support or support > most_support:
            break
    return correlations


def _excess(correlations: Array, penalty: Penalty, share: float) -> Array:
    """Return by how much each column's largest correlation exceeds this `share` of its l1."""
    sizes = correlations.T if penalty.positive else abs(correlations.T)
    return np.asarray(reduce(np.maximum, sizes) - share * penalty.l1 * penalty.factors)


def _likely_columns(
    working: WorkingSet, correlations: Array, penalty: Penalty, norms: Array, most: int
) -> Array:
    """Return the columns outside the working set that are nearest to entering, or furthest past."""
    excess = _excess(correlations, penalty, STRONG_SHARE)
    excess[working.index] = -np.inf
    candidates = (excess > 0).nonzero()[0]
    if len(candidates) > most:
        scores = excess[candidates] / norms[candidates]
        candidates = np.sort(candidates[np.argpartition(-scores, most)[:most]])
    return candidates
