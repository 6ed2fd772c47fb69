"""The support of a solution, with a Cholesky factor that is updated as columns come and go."""

import math
from typing import NamedTuple

import numpy as np

from dualfit.linalg.lapack import cholesky
from dualfit.linalg.vectors import dot, subtract
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit, leaf
from dualfit.solvers.lasso.gram import Gram
from dualfit.solvers.lasso.penalty import Penalty, has_kink

LEAST_PIVOT = 1e-14  # of its diagonal entry: a smaller pivot is rounding
CLEAR_PIVOT = 1e3 * LEAST_PIVOT  # a smaller one has too few digits to show its column independent
SMALL_SUPPORT = 100  # up to here, admitting columns one by one costs less than a call of LAPACK


class Support(NamedTuple):
    """RᵀR = G + diag(l2) on the columns `order[:size[0]]`. The vectors are in that order too."""

    R: Array
    order: Array
    signs: Array  # zero for a coefficient that may pass through zero
    negative_gradient: Array
    scratch: Array
    size: Array  # an array of one, so that compiled code can change it

    @classmethod
    def empty(cls, capacity: int) -> "Support":
        """Return a support of no columns, with room for `capacity`."""
        # With an odd stride, the entries of a column do not compete for one set of the cache.
        R = np.empty((capacity, capacity | 1))
        order = np.empty(capacity, np.int64)
        vectors = np.empty(capacity), np.empty(capacity), np.empty(capacity)
        return cls(R, order, *vectors, np.zeros(1, np.int64))

    def enlarged(self, capacity: int) -> "Support":
        """Return a copy with room for `capacity` columns."""
        size = self.size[0]
        larger = Support.empty(capacity)
        larger.R[:size, :size] = self.R[:size, :size]
        larger.order[:size] = self.order[:size]
        larger.signs[:size] = self.signs[:size]
        larger.size[0] = size
        return larger

    def factorise(self, gram: Gram, penalty: Penalty, h: Array) -> None:
        """Hold h's non-zero columns, up to the first that depends on those before it."""
        columns = h.nonzero()[0]
        # The least important go last, since they are the likeliest to drop, and drop cheaply there.
        columns = columns[np.argsort(-abs(h[columns]) * gram.norms[columns])]
        M = np.zeros((len(columns), len(columns)))
        _take_upper_triangle(gram.G, columns, M)
        M.flat[:: len(M) + 1] += penalty.l2 * penalty.factors[columns]
        least_pivots = CLEAR_PIVOT * M.diagonal()
        lower, failed_at = cholesky(M)
        is_clear = lower.diagonal() ** 2 > least_pivots
        if failed_at:
            is_clear[failed_at - 1] = False
        size = len(columns) if is_clear.all() else int(is_clear.argmin())

        columns = columns[:size]
        has_kinks = (penalty.l1 * penalty.factors[columns] > 0) | penalty.positive
        self.R[:size, :size] = lower.T[:size, :size]
        self.order[:size] = columns
        self.signs[:size] = np.where(has_kinks, np.sign(h[columns]), 0)
        self.size[0] = size


@jit
def _take_upper_triangle(G: Array, columns: Array, M: Array) -> None:
    """Copy the half of G[columns][:, columns] that `cholesky` reads."""
    for k in range(len(columns)):
        row = G[columns[k]]
        for m in range(k, len(columns)):
            M[k, m] = row[columns[m]]


@leaf
def solve_transposed(R: Array, x: Array) -> None:
    """Replace x by R⁻ᵀx."""
    for k in range(len(x)):
        x[k] /= R[k, k]
        subtract(x[k + 1 :], x[k], R[k][k + 1 :])


@leaf
def solve_upper(R: Array, x: Array) -> None:
    """Replace x by R⁻¹x."""
    for k in range(len(x) - 1, -1, -1):
        x[k] = (x[k] - dot(x[k + 1 :], R[k][k + 1 :])) / R[k, k]


@leaf
def admit(support: Support, G: Array, penalty: Penalty, j: int, sign: float) -> bool:
    """Append column j, and tell whether it is independent of the others.

    If it is not, it gets a tiny pivot. The next step then runs along the dependence until some
    coefficient drops out.
    """
    R = support.R
    size = support.size[0]
    column = support.scratch[:size]
    for k in range(size):
        column[k] = G[j, support.order[k]]
    solve_transposed(R, column)
    for k in range(size):
        R[k, size] = column[k]
    diagonal = G[j, j] + penalty.l2 * penalty.factors[j]
    pivot = diagonal - dot(column, column)
    least = LEAST_PIVOT * diagonal
    R[size, size] = math.sqrt(pivot if pivot > least else least)
    support.order[size] = j
    support.signs[size] = sign if has_kink(penalty, j) else 0.0
    support.size[0] += 1
    return pivot > CLEAR_PIVOT * diagonal


@leaf
def drop(support: Support, position: int) -> None:
    """Delete a column of R, and restore the triangle by Givens rotations."""
    R = support.R
    size = support.size[0] - 1
    for k in range(position):
        row = R[k][position : size + 1]
        for m in range(len(row) - 1):
            row[m] = row[m + 1]
    for k in range(position, size):
        upper = R[k][k : size + 1]
        lower = R[k + 1][k + 1 : size + 1]
        length = math.sqrt(upper[1] * upper[1] + lower[0] * lower[0])
        cos = upper[1] / length
        sin = lower[0] / length
        for m in range(len(lower)):
            above = upper[m + 1]
            below = lower[m]
            upper[m] = cos * above + sin * below
            lower[m] = cos * below - sin * above
        support.order[k] = support.order[k + 1]
        support.signs[k] = support.signs[k + 1]
        support.negative_gradient[k] = support.negative_gradient[k + 1]
    support.size[0] = size
