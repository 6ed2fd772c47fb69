"""One decomposition that solves ridge for every λ.

It finds directions Φ in which both terms are diagonal: U = AΦ is orthonormal, and ΦᵀPΦ = diag(s).
Then h(λ) = Φ · Uᵀb / (1 + λs). With equal penalties, 1/s are the eigenvalues of AᵀA.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.linalg.lapack import jacobi_svd
from dualfit.linalg.whitening import LARGEST_DEPENDENT, Whitening
from dualfit.runtime.arrays import Array

# The spread of s that each method resolves to ten digits. Beyond, Jacobi's method resolves any.
EIGH_SPREAD, SVD_SPREAD = 1e6, 1e12
JACOBI_SIZE = 100  # up to here, it is as fast as the others
# Their times, in multiply-adds of a factorisation for each cubed column, with the whitening's.
WHITENING_WORK, EIGH_WORK, JACOBI_WORK = 2, 8, 150


def decomposition_work(squared_norms: Array, penalties: Array) -> float:
    """Estimate the multiply-adds of a `Spectrum`, from the spread of the columns' scales."""
    work = WHITENING_WORK
    if penalties.any():
        least = np.maximum(squared_norms, 1e-300).min()
        is_graded = squared_norms.max() > SVD_SPREAD * least and penalties.max() > least
        work = JACOBI_WORK if is_graded or not penalties.all() else EIGH_WORK
    return work * float(len(penalties)) ** 3


def _rank(R: Array) -> int:
    """Count the independent columns, whatever their units."""
    norms = np.linalg.norm(R, axis=0)
    if not norms.any():
        return 0
    return int(np.linalg.matrix_rank(R[:, norms > 0] / norms[norms > 0], LARGEST_DEPENDENT))


@dataclass(frozen=True)
class Spectrum:
    directions: Array
    s: Array
    R: Array  # RᵀR = AᵀA
    basic: tuple[Array, ...]  # the factors of Φ before the null vectors were taken out of it

    @classmethod
    def of(cls, whitening: Whitening, penalty: Array, largest: float = np.inf) -> "Spectrum":
        """For λ up to `largest`."""
        J, R, project, basic, *_ = whitening
        M = J * np.sqrt(penalty)[:, None]
        if largest == 0 or not M.any():
            return cls(J, np.zeros(J.shape[1]), R, (basic,))
        s, V = np.linalg.eigh(M.T @ M)
        unpenalised = min(int(np.count_nonzero(penalty == 0)), len(s) - 1)
        spread = s[-1] / max(s[unpenalised], 1 / largest, 1e-300 * s[-1])
        if spread > EIGH_SPREAD or unpenalised:
            if spread > SVD_SPREAD or len(s) <= JACOBI_SIZE or unpenalised:
                values, V = jacobi_svd(whitening.penalised())
            else:
                _, values, Vt = np.linalg.svd(M, full_matrices=False)
                V = Vt.T
            s = values**2
            s[len(s) - _rank(R[:, penalty == 0]) :] = 0
        return cls(project(J @ V), np.maximum(s, 0), R, (basic, V))

    def solve(self, pull: Array, lam: Array) -> Array:
        """(AᵀA + λP)⁺ pull, with a λ for each column."""
        return self.directions @ (self.directions.T @ pull / (1 + self.s[:, None] * lam))

    def solve_basic(self, pull: Array, lam: Array) -> Array:
        """Like `solve`, but what rounding leaves unsolved falls on the dependent columns alone."""
        for factor in self.basic:
            pull = factor.T @ pull
        step = pull / (1 + self.s[:, None] * lam)
        for factor in reversed(self.basic):
            step = factor @ step
        return step

    def condition(self, design: LocalMatrix) -> float:
        """About that of the scaled Gram matrix: the trace of its inverse."""
        return float(design.squared_norms @ (self.directions**2).sum(axis=1))

    def coordinates(self, problem: Regression) -> Array:
        """Uᵀb. The Gram matrix's rounding leaves U slightly skew, which one step makes up for."""
        Z = self.directions.T @ problem.normal_equations[1]
        if self.condition(problem.design) > EIGH_SPREAD:
            Z += self.directions.T @ problem.gradient(self.directions @ Z, False)[0]
        return Z

    def map_basis(self, design: LocalMatrix, use: Callable[[slice, Array], Any], width: int) -> Any:
        """Sum `use(rows, U[rows])` over blocks of rows."""
        return design.map_products(self.directions, use, width)
