"""All that least squares needs to know of the rows seen so far, in room that does not grow.

With A = QR, the rows count only through R, z = Qᵀb, and what is left of b outside Q's span. Adding
rows is a QR factorisation of the stacked triangles, as in tall-and-skinny QR. So nothing is
squared, and no row is needed again.
"""

from dataclasses import dataclass, replace

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.data.dense import DenseMatrix
from dualfit.data.matrix import is_constant
from dualfit.data.moments import Level, Mean, pooled
from dualfit.data.regression import Regression
from dualfit.data.used_columns import UsedColumns
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, column_dots
from dualfit.runtime.threads import split

BLOCK_VALUES = 2**18  # factored at a time, so that they stay in the cache
TRIANGLE_COPIES = 8  # at the worst moment of a merge


@dataclass(frozen=True)
class IncrementalQR:
    """The factor of some rows, with their means.

    A fit leaves only a Gram matrix and its `solution`. R and z are made from those when needed.
    """

    weight: float
    count: int  # of the rows with weight
    has_whole_weights: bool
    centred: bool
    x: Mean
    y: Mean
    total_squares: Array
    curvature: Curvature
    z: Array | None
    squares: Array  # those left over beside z, or else those of the solution's residual r
    solution: tuple[Array, Array] | None = None  # h and Aᵀr
    level: Level | None = None

    @classmethod
    def of(
        cls,
        problem: Regression,
        curvature: Curvature,
        z: Array | None,
        squares: Array,
        solution: tuple[Array, Array] | None = None,
    ) -> "IncrementalQR":
        """Take the means and counts from the `problem`, and the rest as it is given."""
        design = problem.design
        x, y = problem.means
        return cls(
            weight=design.total_weight,
            count=design.count,
            has_whole_weights=design.has_whole_weights,
            centred=design.centred,
            x=x,
            y=y,
            total_squares=problem.total_squares,
            curvature=curvature,
            z=z,
            squares=squares,
            solution=solution,
            level=problem.level,
        )

    @classmethod
    def of_rows(cls, problem: Regression) -> "IncrementalQR":
        """Factor the rows, wherever they are."""
        return problem.merged_blocks(cls._of_local_rows, cls.merged)

    @classmethod
    def _of_local_rows(cls, problem: Regression) -> "IncrementalQR":
        design = problem.design
        width = design.n_columns + problem.n_targets
        advice = "Use fit, or fewer features."
        memory.require(8.0 * TRIANGLE_COPIES * width**2, "partial_fit", advice)
        height = max(BLOCK_VALUES // width, 2 * width)
        triangle = np.empty((0, width))
        for rows in split(design.n_rows, design.n_rows // height + 1):
            triangle = _triangle(triangle, np.hstack([design.dense(rows), problem.B[rows]]))
        return cls.of(problem, *_parts(triangle, design.n_columns))

    def completed(self) -> "IncrementalQR":
        """Return it with no need of the rows."""
        return replace(self, curvature=self.curvature.completed())

    def _augmented(self) -> tuple[Array, Array]:
        """Return [R z], and the squares left over. The curvature must have a root."""
        R = self.curvature.dense_root()
        if self.solution is None:
            assert self.z is not None
            return np.hstack([R, self.z]), self.squares
        H, correlations = self.solution
        norms = np.sqrt(column_dots(R, R))[:, None] + 1e-300
        inside = correlations[:0]  # Qᵀr
        if len(R):
            inside = np.linalg.lstsq(R.T / norms, correlations / norms, EPS)[0]
        left = np.maximum(self.squares - column_dots(inside, inside), 0)
        return np.hstack([R, R @ H + inside]), left

    def resolved(self) -> "IncrementalQR":
        """Return it with R and z in place of a Gram matrix and a solution."""
        rows, left = self._augmented()
        k = len(self.x.origin)
        curvature = Curvature(root=rows[:, :k])
        return replace(self, curvature=curvature, z=rows[:, k:], squares=left, solution=None)

    def widened(self, columns: UsedColumns) -> "IncrementalQR":
        """Return it with more columns, which were zero in all of its rows."""
        if columns.index is None:
            return self
        whole = self.resolved()
        level = self.level
        return replace(
            whole,
            x=Mean(*map(columns.widen, self.x)),
            curvature=Curvature(root=columns.widen(whole.curvature.dense_root())),
            level=level and level._replace(x_sums=columns.widen(level.x_sums)),
        )

    def merged(self, new: "IncrementalQR") -> "IncrementalQR":
        """Return the factor of both sets of rows. One more row makes up for their means."""
        old_rows, old_left = self._augmented()
        new_rows, new_left = new._augmented()
        weights = [self.weight, new.weight]
        x, dx = pooled(weights, [self.x, new.x])
        y, dy = pooled(weights, [self.y, new.y])
        triangle = _triangle(old_rows, new_rows, np.hstack([dx, dy]))
        curvature, z, left = _parts(triangle, dx.shape[1])
        return IncrementalQR(
            weight=sum(weights),
            count=self.count + new.count,
            has_whole_weights=self.has_whole_weights and new.has_whole_weights,
            centred=self.centred,
            x=x,
            y=y,
            total_squares=self.total_squares + new.total_squares + column_dots(dy, dy),
            curvature=curvature,
            z=z,
            squares=old_left + new_left + left,
            level=self.level and new.level and self.level.merged(new.level),
        )

    def problem(self, factors: Array | None) -> Regression:
        """Return a small problem with the same curvature and, given z, the same solution."""
        R = self.curvature.dense_root()
        if self.z is None:
            targets = np.zeros((len(R) + 1, 1))
        else:
            targets = np.vstack([self.z, np.sqrt(self.squares)])
        R = np.vstack([R, np.zeros(R.shape[1])])
        R[:, is_constant(column_dots(R, R), self.x.value, self.weight)] = 0
        problem = Regression(DenseMatrix(R, None, False, 1), targets, factors)
        problem.magnitudes = np.sqrt(column_dots(R, R) + self.weight * self.x.value**2)
        return problem

    def intercept(self, H: Array) -> Array:
        """Return the rows' best intercept for the coefficients H."""
        return (self.y.origin - self.x.origin @ H) + (self.y.drift - self.x.drift @ H)


def _triangle(*blocks: Array) -> Array:
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def _parts(triangle: Array, k: int) -> tuple[Curvature, Array, Array]:
    """Split the factor of [A B] into R, z and the squares left over."""
    rest = triangle[k:, k:]
    return Curvature(root=triangle[:k, :k]), triangle[:k, k:], column_dots(rest, rest)
