"""The Newton system of the smoothed primal, and the three ways to solve it.

For the free rows A, their slopes S and their group indicators E:

    [ I + AᵀSA   AᵀSE ] [dw]   [r]
    [   EᵀSA     EᵀSE ] [db] = [s]

It is factored in the features, or in the rows if those are fewer, or else it is left to conjugate
gradients. A group with no free row has no curvature in its bias. Any may stand in for that, since
a line search follows.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dualfit.data.local import LocalMatrix
from dualfit.linalg.conjugate_gradients import System, conjugate_gradients
from dualfit.linalg.lapack import cholesky
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.cost import WORK_PER_NANOSECOND
from dualfit.runtime.status import Status
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.linear.plane import FEW_FEATURES, Plane

FORCING_TERM = 0.05  # of an inexact Newton step: the free rows will change before more would pay
USUAL_GRADIENT_STEPS = 100  # a factor that costs fewer is the safer choice
MOST_GRADIENT_STEPS = 2000  # beyond these, even a poor step is better than waiting
SHORT_WORK = 1e8 * WORK_PER_NANOSECOND  # 0.1 s, by which any solver may pass a deadline
STALE_DIAGONAL = 1e-4  # an updated Gram matrix that has shrunk this far has lost its digits
HARMLESS_DIAGONAL = 1e8  # unless it was below this, whose rounding vanishes beside the identity
FEWEST_SPARED_ROWS = 3000  # a pass over fewer is as quick as the Python that would spare it
RIDGE_GROWTH = 100
MOST_RIDGES = 8  # the last is as large as the diagonal itself


class FreeGram(NamedTuple):
    """G = [A E]ᵀS[A E] over the `free` variables."""

    G: Array
    free: Array
    peak: Array  # the largest that G's diagonal has been


def free_gram(plane: Plane, free: Array, slopes: Array, last: FreeGram | None = None) -> FreeGram:
    """Update the `last` one, which had the same slopes, for the rows that came and went."""
    if last is not None:
        changed = (free != last.free).nonzero()[0]
        if 2 * len(changed) < np.count_nonzero(free):
            G = plane.gram(changed, np.where(free[changed], 1.0, -1.0) * slopes[changed])
            G += last.G
            peak = np.maximum(last.peak, G.diagonal())
            if ((G.diagonal() >= STALE_DIAGONAL * peak) | (peak < HARMLESS_DIAGONAL)).all():
                return FreeGram(G, free.copy(), peak)
    variables = free.nonzero()[0]
    G = plane.gram(variables, slopes[variables])
    return FreeGram(G, free.copy(), G.diagonal().copy())


def solve_in_features(G: Array, n_features: int, right: Array, stand_in: float) -> Array:
    """Solve the system by Cholesky, given the matrix G of a `FreeGram`."""
    hessian = G.copy()
    diagonal = hessian.reshape(-1)[:: len(G) + 1]
    diagonal[:n_features] += 1
    diagonal[diagonal == 0] = stand_in
    return _solve(hessian, right)


def _solve(M: Array, right: Array) -> Array:
    """Overwrite M. A ridge at the level of rounding keeps huge units from breaking the factor."""
    diagonal = M.diagonal().copy()
    ridge = 4 * EPS * len(M)
    for _ in range(MOST_RIDGES):
        M.flat[:: len(M) + 1] = diagonal * (1 + ridge)
        factor, failed = cholesky(M.copy())
        if not failed:
            return np.asarray(lapack.dpotrs(factor, right, lower=True)[0])
        ridge *= RIDGE_GROWTH
    raise np.linalg.LinAlgError("The Newton system is not positive definite.")


class GeneralisedHessian:
    """The system's matrix as an operator, on a copy of the free rows that is read in order."""

    def __init__(self, free_rows: LocalMatrix, slopes: Array, E: Array, stand_in: float) -> None:
        self._rows = free_rows
        self._slopes = slopes
        self._E = E.astype(np.float64)
        #: The part that is not a Gram matrix.
        self.shift = np.append(np.ones(free_rows.n_columns), _stand_ins(E, stand_in))

    def jacobi(self) -> Array:
        """Estimate the diagonal, with the mean slope for every row."""
        on_w = self._rows.squared_norms * self._slopes.mean()
        return self.shift + np.append(on_w, self._slopes @ self._E)

    def __call__(self, vectors: list[Array]) -> list[Array]:
        """Multiply one vector by the matrix without its `shift`."""
        (p,) = vectors
        d = self._rows.n_columns
        u, on_w = self._rows.weighted_normal_times(self._slopes, p[:d], np.dot(self._E, p[d:]))
        return [np.append(on_w, np.dot(u, self._E))]


def _stand_ins(E: Array, stand_in: float) -> Array:
    return np.where(E.any(axis=0), 0.0, stand_in)


class NewtonSystem:
    """Solves the systems of one stage, whose slopes stay the same, each in the cheapest way."""

    def __init__(
        self, matrix: LocalMatrix, plane: Plane, slopes: Array, row_products: Array | None
    ) -> None:
        self._matrix = matrix
        self._plane = plane
        self._slopes = slopes
        self._row_products = row_products
        self._stand_in = float(slopes[0] or slopes.max() or 1.0)
        self._gram: FreeGram | None = None
        self._is_gram_current = False  # whether the last step was solved with it
        self._is_ill_conditioned = False  # as conjugate gradients have found

    def solve(self, free: Array, right: Array, budget: Budget) -> Array:
        """Return (dw, db)."""
        matrix = self._matrix
        d = matrix.n_columns
        count = int(np.count_nonzero(free))
        self._is_gram_current = False
        has_products = self._row_products is not None
        factor_work = costs.factored_step(matrix, count, has_products)
        longest_call = costs.FIRST_STEP * factor_work
        if count and longest_call > SHORT_WORK and not budget.affords(longest_call):
            return self._by_conjugate_gradients(free, right, MOST_GRADIENT_STEPS, budget)[0]
        break_even = factor_work / costs.gradient_step(matrix, count)
        if count and break_even > USUAL_GRADIENT_STEPS and not self._is_ill_conditioned:
            most_steps = int(min(break_even, MOST_GRADIENT_STEPS))
            step, status = self._by_conjugate_gradients(free, right, most_steps, budget)
            if status is not Status.STEP_LIMIT or break_even >= MOST_GRADIENT_STEPS:
                return step
            self._is_ill_conditioned = True
        # The features' Gram matrix is only updated, whereas the rows' is new each time.
        if count > (d if has_products else d // 2) or d < FEW_FEATURES:
            self._gram = free_gram(self._plane, free, self._slopes, self._gram)
            self._is_gram_current = True
            return solve_in_features(self._gram.G, d, right, self._stand_in)
        if not count:
            return np.concatenate([right[:d], right[d:] / self._stand_in])
        return self._in_rows(free.nonzero()[0], right)

    def implied_change(self, move: Array, change: Array, free: Array) -> Array:
        """Return [A E]ᵀ`change`, where a `move` of the point along the last step changed β so.

        The Gram matrix of that step accounts for all the variables that have stayed `free`.
        """
        gram = self._gram
        n_free = np.count_nonzero(free)
        if gram is None or not self._is_gram_current or n_free < FEWEST_SPARED_ROWS:
            return self._plane.transposed(change)
        others = np.flatnonzero((gram.free != free) | (~free & (change != 0)))
        if 2 * len(others) > n_free:
            return self._plane.transposed(change)
        part = self._plane.take(others)
        foreseen = -self._slopes[others] * gram.free[others] * part.values(move)
        return np.asarray(part.transposed(change[others] - foreseen) - gram.G @ move)

    def _by_conjugate_gradients(
        self, free: Array, right: Array, most_steps: int, budget: Budget
    ) -> tuple[Array, Status]:
        matrix = self._matrix
        variables = free.nonzero()[0]
        free_rows = matrix.about(
            matrix.X[self._plane.rows[variables]], matrix.origin, matrix.threads
        )
        slopes = self._slopes[variables]
        E = self._plane.indicators(variables)
        hessian = GeneralisedHessian(free_rows, slopes, E, self._stand_in)
        system = System(right, hessian.shift, hessian.jacobi(), rtol=FORCING_TERM)
        status = conjugate_gradients(hessian, [system], budget, most_steps)
        if status is not Status.STEP_LIMIT and len(matrix.heavy):
            # The preconditioned error hardly sees these columns' residual, but the gap does.
            border, F, penalty = self._border(variables)
            system.x[border] += _solve(F.T @ (slopes[:, None] * F) + penalty, system.r[border])
        return system.x, status

    def _border(self, variables: Array) -> tuple[Array, Array, Array]:
        """Return the heavy columns and the biases: their places in a step, values and penalty."""
        matrix = self._matrix
        E = self._plane.indicators(variables)
        places = np.append(matrix.heavy, matrix.n_columns + np.arange(E.shape[1]))
        F = np.hstack([matrix.heavy_values[self._plane.rows[variables]], E])
        penalty = np.append(np.ones(len(matrix.heavy)), _stand_ins(E, self._stand_in))
        return places, F, np.diag(penalty)

    def _in_rows(self, variables: Array, right: Array) -> Array:
        """Solve by Woodbury's identity, and the border by its Schur complement.

        With y = S(A dw + E db), the system is dw = r − Aᵀy, (S⁻¹ + AAᵀ) y = Ar + E db and Eᵀy = s.
        Heavy columns would drown the others in AAᵀ, so they join E, where they keep their penalty.
        """
        matrix = self._matrix
        d = matrix.n_columns
        rows = self._plane.rows[variables]
        if self._row_products is None:
            M = matrix.light_row_gram(rows)
        else:
            M = self._row_products.take(rows, 0).take(rows, 1)
        M.flat[:: len(M) + 1] += 1 / self._slopes[variables]
        border, F, penalty = self._border(variables)
        step = right.copy()
        step[border] = 0
        solved = _solve(M, np.column_stack([matrix.matmul(step[:d], rows), F]))
        on_border = right[border] - F.T @ solved[:, 0]
        if len(border):
            on_border = _solve(F.T @ solved[:, 1:] + penalty, on_border)
        step[:d] -= matrix.rmatmul(solved[:, 0] + solved[:, 1:] @ on_border, rows)
        step[border] = on_border
        return step
