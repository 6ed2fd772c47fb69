"""The columns that a sparse solution may use, with the solver that suits them."""

import numpy as np

from dualfit.data.columns import ColumnMatrix
from dualfit.data.regression import Regression
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.solvers.lasso.descent import descend
from dualfit.solvers.lasso.gap import Penalty
from dualfit.solvers.lasso.gram import GramSolver
from dualfit.solvers.least_squares import Limits

SMALL_GRAM = 300
GRAM_PER_STORED = 4  # beyond, a pass over the columns beats one over the Gram matrix
GRAM_COPIES = 4
PASS_WORK = 10  # a stored value's time in a pass, in multiply-adds of a factorisation
FACTORS_TO_FINISH = 6
DESCENT_PASSES = 200  # as a rule


class WorkingSet:
    """`index` only grows, so a solution on it stays one when padded with zeros."""

    def __init__(self, problem: Regression, index: Array, h: Array) -> None:
        self.problem, self.index = problem, np.empty(0, np.int64)
        self._total = float(problem.total_squares[0])
        self._gram, self._G = GramSolver(self._total, h), np.empty((0, 0))
        self._in_gram, self._is_hard, self._is_posed = 0, False, False
        self.columns = ColumnMatrix(problem.design)
        self.add(index)

    @property
    def h(self) -> Array:
        return self._gram.h

    def add(self, index: Array) -> None:
        self.index = np.concatenate([self.index, index])
        self.columns.add(index)
        self._gram.h = np.concatenate([self.h, np.zeros(len(self.index) - len(self.h))])
        self._is_posed = False

    def restart(self, h: Array) -> None:
        self._gram.restart(h)
        self._is_posed = False

    def residual(self, H: Array) -> Array:
        return self.problem.B - self.columns.matmul(H)

    def solve(self, penalty: Penalty, limits: Limits, most_steps: int) -> int:
        m, steps = len(self.index), 0
        stored = len(self.columns.compiled.stored.values) + len(self.problem.B)
        gram_fits = memory.fits(8.0 * GRAM_COPIES * m * m)
        factor_passes = FACTORS_TO_FINISH * m**3 / 6 / (PASS_WORK * stored)
        is_cheap = m * m <= GRAM_PER_STORED * stored
        is_cheap &= factor_passes <= DESCENT_PASSES or not self.problem.design.is_sparse
        wants_gram = m <= SMALL_GRAM or is_cheap or self._is_hard
        if not (wants_gram and gram_fits):
            passes = DESCENT_PASSES + factor_passes if gram_fits else np.inf
            residual = np.ascontiguousarray(self.residual(self.h[:, None])[:, 0])
            h = self.h.copy()
            steps, is_done = descend(
                self.columns.compiled,
                penalty,
                h,
                residual,
                self._total,
                limits,
                (most_steps, passes),
            )
            self.restart(h)
            if is_done or steps >= most_steps or limits.budget.expired():
                return steps
            self._is_hard = True
        self._pose()
        return steps + self._gram.solve(penalty, limits, most_steps - steps)

    def _pose(self) -> None:
        if self._is_posed:
            return
        m, known = len(self.index), self._in_gram
        if m > len(self._G):
            old, size = self._G, min(m + m // 2, self.problem.design.n_columns)
            self._G = np.empty((size, size))
            self._G[:known, :known] = old[:known, :known]
        if m > known:
            self._G[known:m, :m] = new = self.columns.gram_rows(known)
            self._G[:known, known:m] = new[:, :known].T
        self._gram.pose(self._G, self.columns.rmatmul(self.problem.B)[:, 0])
        self._in_gram, self._is_posed = m, True
