"""All that least squares needs to know of the rows seen so far, in room that does not grow.

With A = QR, the rows count only through R, z = Qᵀb, and what is left of b outside Q's span. Adding
rows is a QR factorisation, so that nothing is squared, and no row is needed again.
"""

from dataclasses import dataclass, replace

import numpy as np

from dualfit.data.dense import DenseMatrix
from dualfit.data.matrix import is_constant
from dualfit.data.regression import Level, Mean, Regression
from dualfit.data.used_columns import UsedColumns
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, column_dots
from dualfit.runtime.threads import split
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.ridge.curvature import Curvature

BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class Digest:
    weight: float
    count: int  # of the rows with weight
    has_whole_weights: bool
    centred: bool
    x: Mean
    y: Mean
    total_squares: Array
    curvature: Curvature
    # Either z and the squares left over, or else a solution h, its Aᵀr and its ‖r‖².
    z: Array | None
    squares: Array
    solution: tuple[Array, Array] | None = None
    level: Level | None = None

    @classmethod
    def of(
        cls,
        problem: Regression,
        curvature: Curvature,
        z: Array | None,
        squares: Array,
        solution: tuple[Array, Array] | None = None,
    ) -> "Digest":
        design, means = problem.design, problem.means
        counts = design.total_weight, design.count, design.has_whole_weights, design.centred
        return cls(
            *counts, *means, problem.total_squares, curvature, z, squares, solution, problem.level
        )

    @classmethod
    def of_fit(cls, problem: Regression, fit: Fit, lam: Array) -> "Digest":
        pull = (
            problem.penalty[:, None] * lam * fit.coef
            if fit.correlations is None
            else fit.correlations
        )
        may_continue = fit.curvature.has_root or fit.curvature.rows is not None
        solution = (fit.coef.copy(), pull) if may_continue else None
        return cls.of(problem, fit.curvature, None, fit.squares, solution)

    def completed(self) -> "Digest":
        """Return it with no need of the rows."""
        return replace(self, curvature=self.curvature.completed())

    @classmethod
    def of_rows(cls, problem: Regression) -> "Digest":
        design, k = problem.design, problem.design.n_columns
        width = k + problem.n_targets
        memory.require(64.0 * width**2, "partial_fit", "Use fit, or fewer features.")
        stack, height = np.empty((0, width)), max(BLOCK_VALUES // width, 2 * width)
        for rows in split(design.n_rows, design.n_rows // height + 1):
            stack = _triangle(stack, np.hstack([design.dense(rows), problem.B[rows]]))
        return cls.of(problem, *_parts(stack, k, 0))

    def _stack(self) -> tuple[Array, Array]:
        """[R z], and the squares left over. The curvature must have a root."""
        R = self.curvature.dense_root()
        if self.solution is None:
            assert self.z is not None
            return np.hstack([R, self.z]), self.squares
        (H, pull), norms = self.solution, np.sqrt(column_dots(R, R))[:, None] + 1e-300
        inside = np.linalg.lstsq(R.T / norms, pull / norms, EPS)[0] if len(R) else pull[:0]
        return np.hstack([R, R @ H + inside]), np.maximum(
            self.squares - column_dots(inside, inside), 0
        )

    def resolved(self) -> "Digest":
        """With R and z in place of a Gram matrix and a solution."""
        (stack, left), k = self._stack(), len(self.x.origin)
        curvature = Curvature(root=stack[:, :k])
        return replace(self, curvature=curvature, z=stack[:, k:], squares=left, solution=None)

    def widened(self, columns: UsedColumns) -> "Digest":
        """Return it with more columns, which were zero in all of its rows."""
        if columns.index is None:
            return self
        whole, level = self.resolved(), self.level
        return replace(
            whole,
            x=Mean(*map(columns.widen, self.x)),
            curvature=Curvature(root=columns.widen(whole.curvature.dense_root())),
            level=level and level._replace(x_sums=columns.widen(level.x_sums)),
        )

    def merged(self, new: "Digest") -> "Digest":
        (old_rows, old_left), (new_rows, new_left) = self._stack(), new._stack()
        weight, dx, dy = self.weight + new.weight, self.x.to(new.x), self.y.to(new.y)
        between = np.sqrt(self.weight * new.weight / weight)
        stack = _triangle(old_rows, new_rows, between * np.concatenate([dx, dy])[None])
        return Digest(
            weight,
            self.count + new.count,
            self.has_whole_weights and new.has_whole_weights,
            self.centred,
            Mean(self.x.origin, self.x.drift + dx * new.weight / weight),
            Mean(self.y.origin, self.y.drift + dy * new.weight / weight),
            self.total_squares + new.total_squares + (between * dy) ** 2,
            *_parts(stack, len(dx), old_left + new_left),
            level=self.level and new.level and self.level.merged(new.level),
        )

    def problem(self, factors: Array | None) -> Regression:
        """A small problem with the same curvature and, given z, the same solution."""
        R = self.curvature.dense_root()
        z = np.zeros((len(R), 1)) if self.z is None else self.z
        left = np.zeros(1) if self.z is None else np.sqrt(self.squares)
        R, z = np.vstack([R, np.zeros(R.shape[1])]), np.vstack([z, left])
        R[:, is_constant(column_dots(R, R), self.x.value, self.weight)] = 0
        problem = Regression(DenseMatrix(R, None, False, 1), z, factors)
        problem.magnitudes = np.sqrt(column_dots(R, R) + self.weight * self.x.value**2)
        return problem

    def complete(self, fit: Fit) -> Fit:
        """Turn the fit of `problem` into that of the rows."""
        H, x, y = fit.coef, self.x, self.y
        intercept = (y.origin - x.origin @ H) + (y.drift - x.drift @ H)
        return replace(fit, intercept=intercept, residual=None)


def _triangle(*blocks: Array) -> Array:
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def _parts(stack: Array, k: int, left: Array | float) -> tuple[Curvature, Array, Array]:
    rest = stack[k:, k:]
    return Curvature(root=stack[:k, :k]), stack[:k, k:], left + column_dots(rest, rest)
