"""The eigendecomposition of the dual system's K, which solves ridge for every λ.

It wins on a wide design with several λ, if the columns have similar units.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.cost import Cost
from dualfit.runtime.threads import split
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.ridge import dual
from dualfit.solvers.ridge.generalised_svd import EIGH_WORK
from dualfit.solvers.ridge.problem import DirectMethod, Problem, factor_cost

BLOCK_VALUES = 2**20  # that a block of the basis may grow to
BULK = 1e-3  # of the median eigenvalue: a grid that is yet to be chosen must reach down so far


@dataclass(frozen=True)
class RowSpectrum:
    """K = U diag(1/s) Uᵀ: the counterpart of `Spectrum`."""

    U: Array
    s: Array

    @classmethod
    def of(cls, data: Regression, least: float | None) -> "RowSpectrum | None":
        """Decompose K for λ down to `least`, or else down to the bulk of the spectrum.

        Return None if K does not exist, or is too inexact.
        """
        if not data.penalty.all():
            return None
        K = dual.row_gram(data, np.float64)
        values, U = np.linalg.eigh(dual.deflated(data.design, K, 2 * K.trace()))
        if data.design.centred:  # the last is √w
            values = values[:-1]
            U = U[:, :-1]
        if not len(values):
            return None
        floor = BULK * np.median(values) if least is None else values[0] + least
        if not values[-1] < dual.DOUBLE_CONDITION * floor:
            return None
        return cls(np.ascontiguousarray(U), 1 / np.maximum(values, EPS * values[-1]))

    def refined(self, problem: Problem) -> Fit:
        """Solve the problem, with this decomposition to steer the refinement."""
        shifted = 1 / self.s[:, None] + problem.lam
        curvature = Curvature(eigenvalues=1 / self.s)
        return dual.refine(problem, lambda R: self.U @ (self.U.T @ R / shifted), curvature)

    def coordinates(self, data: Regression) -> Array:
        """Return Uᵀb."""
        return self.U.T @ data.B

    def coefficients(self, data: Regression, Z: Array) -> Array:
        """Return the h of least penalty for which Ah = UZ."""
        alpha = self.U @ (Z * self.s[:, None])
        return data.design.rmatmul(alpha) / data.penalty[:, None]

    def sum_over_basis(
        self, design: LocalMatrix, terms: Callable[[slice, Array], tuple[Array, ...]], width: int
    ) -> Sequence[Array]:
        """Sum `terms(rows, U[rows])` over blocks of rows, each of which grows to `width`."""
        blocks = split(len(self.U), len(self.U) * width // BLOCK_VALUES)
        each = [terms(rows, self.U[rows]) for rows in blocks]
        return [np.sum(parts, axis=0) for parts in zip(*each, strict=True)]


class DualEigenvectors(DirectMethod):
    """The decomposition steers iterative refinement."""

    name = "dual_eigenvectors"

    def cost(self, problem: Problem) -> Cost:
        design = problem.data.design
        cost = factor_cost(design)
        own_work = EIGH_WORK * design.n_rows**3
        return Cost(cost.work + own_work, cost.memory, longest_call=max(cost.work, own_work))

    def solve(self, problem: Problem) -> Fit | None:
        spectrum = RowSpectrum.of(problem.data, problem.lam.min())
        return None if spectrum is None else spectrum.refined(problem)
