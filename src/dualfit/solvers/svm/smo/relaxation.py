"""The method of multipliers around the waves of `wave.py`, and the way back to a feasible β."""

import itertools
import math
import time

import numpy as np

from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.solvers.svm.problem import Problem
from dualfit.solvers.svm.products import Clock, product, rectangular_product
from dualfit.solvers.svm.reductions import warm_started
from dualfit.solvers.svm.smo.active import ActiveSet
from dualfit.solvers.svm.smo.wave import NEIGHBOURS, Lagrangian, Wave, violations
from dualfit.solvers.svm.smo.workspace import Workspace

WAVES = 4  # between two updates of the variables that are well settled
SETTLED_ERRORS = 1.0  # such a one is beyond the bias by this, times a free variable's usual error
SAMPLED_ROWS = 256  # from which the mean of K is estimated
MULTIPLIER_STEP = 0.3  # of the usual one, which overshoots, since a wave moves only some variables
GENTLE_CHANGE = 0.1  # of the goal: the most that restoring the sum should move one variable


class Relaxation:
    """Moves the variables of an active set in waves, while their sums may be a little off."""

    def __init__(
        self, kernel: KernelMatrix, active: ActiveSet, threads: int, clock: Clock, budget: Budget
    ) -> None:
        self._kernel = kernel
        self._clock = clock
        self._budget = budget
        self._active = active
        self._threads = threads
        self._workspace = Workspace(kernel, NEIGHBOURS)
        self._random = np.random.default_rng(0)
        problem = active.problem
        self._bias = np.array(
            [_median(active.residual[own], problem.is_free[own]) for own in _groups(problem)]
        )
        self._excess = np.zeros(problem.n_groups)
        self.usual_error = math.inf  # the root mean square of the free variables' violations

    def improve(self, goal: float, most_steps: float) -> int:
        """Run a few waves on the variables that may move, update the rest, and count the steps."""
        active = self._active
        before = active.problem.start.copy()
        is_free = active.problem.is_free
        own_violations = violations(active.problem, active.residual, self._bias)
        self.usual_error = math.sqrt(np.mean(own_violations[is_free] ** 2))
        is_inner = own_violations >= -SETTLED_ERRORS * self.usual_error
        inner = np.flatnonzero(is_inner)
        problem = active.problem.take(inner, before)
        residual = active.residual[inner]
        stiffness = self._mean_value(active.problem.rows[is_free])
        budget = self._budget
        steps = 0
        for _ in range(WAVES):
            lagrangian = Lagrangian(self._bias, self._excess, stiffness)
            wave = Wave(self._kernel, problem, residual, lagrangian, goal)
            if not wave.blocks or budget.expired(self._clock.reserve):
                break
            steps += wave.run(self._workspace, most_steps - steps, self._threads, budget)
            change = wave.beta - problem.start
            problem = problem._replace(start=wave.beta)
            self._excess = self._excess + [change[own].sum() for own in _groups(problem)]
            self._bias = self._bias + MULTIPLIER_STEP * stiffness * self._excess
            self._clock.note_moved(active.variables[inner[change != 0]])
            started = time.perf_counter()
            values = product(self._kernel, problem.rows, change, self._threads, budget)
            if values is None:
                break
            self._clock.count(started, len(change), int(np.count_nonzero(change)))
            residual -= values
        active.place(inner, problem.start)
        active.residual[inner] = residual
        change = active.problem.start - before
        self._update(~is_inner, change)
        return steps

    def restore(self, goal: float) -> None:
        """Take the excess back from free variables, so many that each moves only a little."""
        problem = self._active.problem
        beta = problem.start.copy()
        room = np.minimum(problem.upper - beta, beta - problem.lower)
        feasible = beta.copy()  # in its sums alone
        for own, excess in zip(_groups(problem), self._excess, strict=True):
            if own.start == own.stop:
                continue
            feasible[own.start] -= excess
            free = own.start + np.flatnonzero(room[own] > 0)
            count = max(min(abs(excess) / (GENTLE_CHANGE * goal + 1e-300), len(free)), NEIGHBOURS)
            chosen = self._random.permutation(free)[: int(count)]
            beta[chosen] -= room[chosen] * (excess / (room[chosen].sum() or 1.0))
        beta = warm_started(problem._replace(start=feasible), beta).start
        change = beta - problem.start
        self._active.place(np.arange(len(beta)), beta)
        self._update(np.ones(len(beta), bool), change)

    def _update(self, is_outdated: Array, change: Array) -> None:
        """Subtract K · change from some residuals, unless time is up and the pass is ending."""
        rows = self._active.problem.rows
        moved = np.flatnonzero(change)
        values = rectangular_product(
            self._kernel, rows[is_outdated], rows[moved], change[moved], self._threads, self._budget
        )
        if values is not None:
            self._active.residual[is_outdated] -= values

    def _mean_value(self, rows: Array) -> float:
        """Estimate the mean of K on the free rows: about the bias's response to their sum."""
        first, second = self._random.choice(
            rows, (2, SAMPLED_ROWS), replace=len(rows) < 2 * SAMPLED_ROWS
        )
        sums = self._kernel.matvec(first, second, np.ones(SAMPLED_ROWS))
        return float(sums.mean()) / SAMPLED_ROWS + 1 / len(rows)


def _groups(problem: Problem) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(problem.groups.tolist())))


def _median(residual: Array, is_free: Array) -> float:
    """Estimate a group's bias, from its free variables if it has any."""
    values = residual[is_free] if is_free.any() else residual
    return float(np.median(values)) if len(values) else 0.0
