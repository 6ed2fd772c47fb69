"""The Newton system of the smoothed primal, in features or in rows, whichever are fewer.

For the free rows A, their slopes S and their group indicators E:

    [ I + AᵀSA   AᵀSE ] [dw]   [pull on w]
    [   EᵀSA     EᵀSE ] [db] = [pull on b]
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from dualfit.data.samples import Samples
from dualfit.linalg.conjugate_gradients import conjugate_step
from dualfit.linalg.lapack import cholesky
from dualfit.runtime.arrays import EPS, Array, inner
from dualfit.runtime.budget import Budget
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.problem import Problem

GRADIENT_REDUCTION = 0.05  # of the pull, by conjugate gradients
MOST_GRADIENT_STEPS = 2000
USUAL_GRADIENT_STEPS = 100
FEW_FEATURES = 64
STALE_DIAGONAL = 1e-4  # an updated Gram matrix that has shrunk this far has lost its digits


def _solve(M: Array, right: Array) -> Array:
    """Overwrites M. A ridge at the level of rounding keeps huge units from breaking the factor."""
    diagonal, ridge = M.diagonal().copy(), 4 * EPS * len(M)
    for _ in range(8):
        M.flat[:: len(M) + 1] = diagonal * (1 + ridge)
        factor, failed = cholesky(M.copy())
        if not failed:
            return np.asarray(lapack.dpotrs(factor, right, lower=True)[0])
        ridge *= 100
    raise np.linalg.LinAlgError("The Newton system is not positive definite.")


def indicators(problem: Problem, variables: Array) -> Array:
    """E: a column for each group."""
    return (problem.groups[:-1] <= variables[:, None]) & (variables[:, None] < problem.groups[1:])


def solve_in_features(moments: Array, d: int, pull: Array, lone: float) -> Array:
    """`lone` is the curvature of a group with no free row. Any will do: a line search follows."""
    M = moments.copy()
    diagonal = M.reshape(-1)[:: len(M) + 1]
    diagonal[:d] += 1
    diagonal[d:][diagonal[d:] == 0] = lone
    return _solve(M, pull)


class NewtonSystem:
    """Keeps the free rows' Gram matrix, and updates it for the rows that come and go."""

    def __init__(self, samples: Samples, problem: Problem, threads: int) -> None:
        self.samples: Any = samples
        self._problem, self._threads = problem, threads
        self._counted: Array | None = None
        self._is_hard = False  # for conjugate gradients
        self._M: Array
        self._peak: Array  # the largest that M's diagonal has been

    def _moments(self, variables: Array, slopes: Array) -> Array:
        """[A E]ᵀ S [A E] over these variables."""
        samples, threads, d = self.samples, self._threads, self.samples.n_features
        rows, slopes = self._problem.rows[variables], slopes[variables]
        edges = np.searchsorted(variables, self._problem.groups).tolist()
        M = np.zeros((d + len(edges) - 1,) * 2)
        M[:d, :d] = samples.gram(rows, slopes, threads)
        for g, group in enumerate(map(slice, edges, edges[1:]), d):
            M[g, :d] = M[:d, g] = samples.combine(rows[group], slopes[group], threads)
            M[g, g] = slopes[group].sum()
        return M

    def updated_moments(self, free: Array, slopes: Array) -> Array:
        if self._counted is not None:
            changed = (free != self._counted).nonzero()[0]
            if 2 * len(changed) < np.count_nonzero(free):
                # New arrays, so that a shallow copy of this system stays as it was.
                self._M = self._M + self._moments(changed[free[changed]], slopes)
                self._peak = np.maximum(self._peak, self._M.diagonal())
                self._M -= self._moments(changed[~free[changed]], slopes)
                now = self._M.diagonal()
                if (
                    (now >= STALE_DIAGONAL * self._peak) | (self._peak < 1 / STALE_DIAGONAL**2)
                ).all():
                    self._counted = free.copy()
                    return self._M
        self._M, self._counted = self._moments(free.nonzero()[0], slopes), free.copy()
        self._peak = self._M.diagonal().copy()
        return self._M

    def _iterate(
        self, variables: Array, slopes: Array, pull: Array, most_steps: int, budget: Budget
    ) -> tuple[Array, bool]:
        """By conjugate gradients. Also say whether they got far enough."""
        d, E = self.samples.n_features, indicators(self._problem, variables).astype(float)
        free = Samples(self.samples.X[self._problem.rows[variables]], self.samples.origin)
        lone, slopes = slopes[0], slopes[variables]
        penalty = np.append(np.ones(d), lone * ~E.any(axis=0))
        inverse = 1 / (penalty + np.append(free.column_squares * slopes.mean(), slopes @ E))
        step, pull, direction = np.zeros(len(pull)), pull.copy(), inverse * pull
        scales, energy = np.array([penalty, inverse, inverse]), inner(pull, direction)
        goal = GRADIENT_REDUCTION**2 * energy
        for _ in range(most_steps):
            if energy <= goal or budget.expired():
                if len(self.samples.heavy):  # the energy hardly sees their pull, but the gap does
                    border, F, own = self._border(variables, lone)
                    step[border] += _solve(F.T @ (slopes[:, None] * F) + own, pull[border])
                return step, True
            u, bent = free.normal_times(
                slopes, direction[:d], np.dot(E, direction[d:]), self._threads
            )
            energy = conjugate_step(
                step, pull, direction, np.append(bent, np.dot(u, E)), scales, energy
            )[2]
        return step, False

    def solve(self, free: Array, slopes: Array, pull: Array, budget: Budget) -> Array:
        """(dw, db), for the `pull` on (w, b)."""
        samples, d, count = self.samples, self.samples.n_features, int(np.count_nonzero(free))
        worth = costs.factored_step(samples, count) / costs.gradient_step(samples, count)
        if count and not costs.has_time_to_factor(samples, count, budget):
            return self._iterate(free.nonzero()[0], slopes, pull, MOST_GRADIENT_STEPS, budget)[0]
        if count and worth > USUAL_GRADIENT_STEPS and not self._is_hard:
            most_steps = int(min(worth, MOST_GRADIENT_STEPS))
            step, is_good = self._iterate(free.nonzero()[0], slopes, pull, most_steps, budget)
            self._is_hard = not is_good and worth < MOST_GRADIENT_STEPS
            if not self._is_hard:
                return step
        lone = slopes[0] or slopes.max() or 1.0
        if count > (d // 2 if samples.products is None else d) or d < FEW_FEATURES:
            return solve_in_features(self.updated_moments(free, slopes), d, pull, lone)
        if not count:
            return np.concatenate([pull[:d], pull[d:] / lone])
        return self._solve_in_rows(free.nonzero()[0], slopes, pull, lone)

    def _border(self, variables: Array, lone: float) -> tuple[Array, Array, Array]:
        """The heavy columns and the biases: their places in a step, columns F and penalties."""
        samples, E = self.samples, indicators(self._problem, variables)
        places = np.append(samples.heavy, samples.n_features + np.arange(E.shape[1]))
        F = np.hstack([samples.heavy_values[self._problem.rows[variables]], E])
        return places, F, np.diag(np.append(np.ones(len(samples.heavy)), lone * ~E.any(axis=0)))

    def _solve_in_rows(self, variables: Array, slopes: Array, pull: Array, lone: float) -> Array:
        """With y = S(A dw + E db): dw = pull − Aᵀy, (S⁻¹ + AAᵀ) y = A·pull + E db, Eᵀy = pull on b.

        Heavy columns leave A and join E, where they keep their penalty.
        """
        samples, d, rows = self.samples, self.samples.n_features, self._problem.rows[variables]
        M, (border, F, penalty) = samples.row_gram(rows), self._border(variables, lone)
        M.flat[:: len(M) + 1] += 1 / slopes[variables]
        step = pull.copy()
        step[border] = 0
        solved = _solve(M, np.column_stack([samples.matmul(rows, step[:d], 1), F]))
        coupling, right = F.T @ solved[:, 1:] + penalty, pull[border] - F.T @ solved[:, 0]
        on_border = _solve(coupling, right) if len(border) else right
        step[:d] -= samples.combine(rows, solved[:, 0] + solved[:, 1:] @ on_border, 1)
        step[border] = on_border
        return step
