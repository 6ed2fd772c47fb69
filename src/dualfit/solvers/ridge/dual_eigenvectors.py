"""The eigendecomposition of the dual system's K, which solves ridge for every λ.

It wins on a wide design with several λ, if the columns have similar units.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.cost import Cost
from dualfit.runtime.threads import parallel_map, split
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.ridge import dual
from dualfit.solvers.ridge.batches import in_batches
from dualfit.solvers.ridge.border import Border, border_columns
from dualfit.solvers.ridge.generalised_svd import EIGH_WORK
from dualfit.solvers.ridge.problem import DirectMethod, Problem, factor_cost

BLOCK_VALUES = 2**20  # that a block of the basis may grow to
BULK = 1e-3  # of the median eigenvalue: a grid that is yet to be chosen must reach down so far


@dataclass(frozen=True)
class RowSpectrum:
    """K = U diag(1/s) Uᵀ: the counterpart of `Spectrum`. K leaves out any `border`'s columns."""

    U: Array
    s: Array
    K: Array
    border: Border | None = None

    @classmethod
    def of(
        cls, data: Regression, least: float | None, *, may_border: bool = False
    ) -> "RowSpectrum | None":
        """Decompose K for λ down to `least`, or else down to the bulk of the spectrum.

        Return None if K does not exist, or is too inexact.
        """
        columns = border_columns(data) if may_border else None
        u = dual.centring_direction(data.design)
        if columns is None or not len(columns):
            if not data.penalty.all():
                return None
            return cls.of_gram(dual.row_gram(data, np.float64), u, least)
        scales = np.where(data.penalty > 0, data.penalty, 1) ** -0.5
        scales[columns] = 0
        spectrum = cls.of_gram(data.design.row_gram(scales), u, least)
        return spectrum and replace(spectrum, border=Border.of(data, columns, spectrum.U))

    @classmethod
    def of_gram(
        cls, K: Array, u: Array | None, least: float | None, size: float = 0
    ) -> "RowSpectrum | None":
        """Decompose a K that is singular along any u. It was rounded at no less than `size`."""
        values, U = np.linalg.eigh(dual.deflated(K, u, 2 * abs(K.trace())).T)
        if u is not None:  # it is the last
            values = values[:-1]
            U = U[:, :-1]
        if not len(values) or not values[-1] > 0:
            return None
        floor = BULK * np.median(values) if least is None else values[0] + least
        if not max(values[-1], size) < dual.DOUBLE_CONDITION * floor:
            return None
        return cls(U, 1 / np.maximum(values, EPS * values[-1]), K)

    def solve(self, lam: Array, R: Array) -> Array:
        """Solve the dual system, bordered or not, with a λ for each column of R."""
        n = len(self.U)
        Z = self.U.T @ R[:n]
        if self.border is None:
            Z /= 1 / self.s[:, None] + lam
            return self.U @ Z
        c = np.empty((len(self.border.s), len(lam)))
        for value in np.unique(lam):
            own = lam == value
            D = 1 / (1 / self.s + value)
            Z[:, own], c[:, own] = self.border.solve(D, Z[:, own], R[n:, own])
        return np.vstack([self.U @ Z, c])

    def refined(self, problem: Problem) -> Fit:
        """Solve the problem, with this decomposition to steer the refinement."""
        curvature = Curvature(eigenvalues=1 / self.s) if self.border is None else Curvature()

        def refine(part: Problem, _: slice) -> Fit:
            least = 1 / self.s.max() + part.lam.min()
            return dual.refine(part, partial(self.solve, part.lam), curvature, least, self.border)

        return in_batches(problem, refine)

    def coordinates(self, data: Regression) -> Array:
        """Return Uᵀb."""
        return self.U.T @ data.B

    def coefficients(self, data: Regression, Z: Array) -> Array:
        """Return the h of least penalty for which Ah = UZ, if there is no border."""
        return dual.coefficients(data, self.U @ (Z * self.s[:, None]), None)

    def bordered_coefficients(self, data: Regression, lam: Array) -> Array:
        """Return them as λ × columns × targets."""
        assert self.border is not None
        B = np.pad(data.B, [(0, len(self.border.s)), (0, 0)])
        x = self.solve(lam.repeat(data.n_targets), np.tile(B, len(lam)))
        H = dual.coefficients(data, x, self.border)
        return H.reshape(len(H), len(lam), data.n_targets).transpose(1, 0, 2)

    def sum_over_basis(
        self, design: LocalMatrix, terms: Callable[[slice, Array], tuple[Array, ...]], width: int
    ) -> Sequence[Array]:
        """Sum `terms(rows, U[rows])` over blocks of rows, each of which grows to `width`."""
        n = len(self.U)
        count = n * max(width, n) // BLOCK_VALUES
        threads = min(design.threads, count) or 1
        with serial_blas(threads > 1):
            blocks = split(n, count + -count % threads)
            each = parallel_map(lambda rows: terms(rows, self.U[rows]), blocks, threads)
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
