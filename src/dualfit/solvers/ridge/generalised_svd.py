"""The generalised singular value decomposition of A and √P, which solves ridge for every λ.

It finds directions Φ in which both terms are diagonal: U = AΦ is orthonormal, and ΦᵀPΦ = diag(s).
Then h(λ) = Φ · Uᵀb / (1 + λs). With equal penalties, 1/s are the eigenvalues of AᵀA.

It wins with several λ, and it is the one method for a tall design of dependent columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import DataMatrix
from dualfit.data.regression import Regression
from dualfit.linalg.lapack import jacobi_svd
from dualfit.linalg.whitening import LARGEST_DEPENDENT
from dualfit.runtime.arrays import Array
from dualfit.runtime.cost import Cost
from dualfit.solvers.ridge.primal import Factor, PrimalMethod
from dualfit.solvers.ridge.problem import MATRIX_COPIES, Problem, factor_cost

# The spread of s that each routine resolves to ten digits. Beyond, Jacobi's method resolves any.
EIGH_SPREAD = 1e6
SVD_SPREAD = 1e12
JACOBI_SIZE = 100  # up to here, it is as fast as the others
# Their work for each cubed column, with the whitening's.
WHITENING_WORK = 2
EIGH_WORK = 8
JACOBI_WORK = 150
USUAL_FACTORS = 4  # Cholesky solves that take as long as the whole method usually does


@dataclass(frozen=True)
class Spectrum:
    """The `directions` Φ, and s."""

    directions: Array
    s: Array
    R: Array  # RᵀR = AᵀA
    basic: tuple[Array, ...]  # the factors of Φ before the null vectors were taken out of it

    @classmethod
    def of(cls, data: Regression, largest: float = np.inf) -> "Spectrum":
        """Decompose the data, accurately enough for λ up to `largest`."""
        penalty = data.penalty
        whitening = data.whitening(penalty)
        J, R, project, basic, *_ = whitening
        if largest == 0 or not (M := J * np.sqrt(penalty)[:, None]).any():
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

    def factor(self, data: Regression, lam: Array) -> Factor:
        """Return the factor of the normal equations for these penalties."""
        G, cross = data.normal_equations
        if (lam == lam[0]).all():  # it then serves any number of targets
            lam = lam[:1]
        return Factor(
            solve=partial(self._solve, lam),
            cross=cross,
            condition=self.condition(data.design),
            curvature=Curvature(root=self.R),
            gram=G,
            solve_basic=partial(self._solve_basic, lam),
        )

    def _solve(self, lam: Array, G: Array) -> Array:
        """Return (AᵀA + λP)⁺G, with a λ for each column."""
        return self.directions @ (self.directions.T @ G / (1 + self.s[:, None] * lam))

    def _solve_basic(self, lam: Array, G: Array) -> Array:
        """Solve likewise, but let what rounding leaves unsolved fall on the dependent columns."""
        for factor in self.basic:
            G = factor.T @ G
        step = G / (1 + self.s[:, None] * lam)
        for factor in reversed(self.basic):
            step = factor @ step
        return step

    def condition(self, design: DataMatrix) -> float:
        """Estimate the scaled Gram matrix's condition number by the trace of its inverse."""
        return float(design.squared_norms @ np.einsum("ij,ij->i", self.directions, self.directions))

    def coordinates(self, data: Regression) -> Array:
        """Return Uᵀb. The Gram matrix's rounding leaves U skew, which one step makes up for."""
        Z = self.directions.T @ data.normal_equations[1]
        if self.condition(data.design) > EIGH_SPREAD:
            Z += self.directions.T @ data.gradient(self.directions @ Z, False)[0]
        return Z

    def coefficients(self, data: Regression, Z: Array) -> Array:
        """Return the h for which Ah = UZ."""
        return self.directions @ Z

    def sum_over_basis(
        self, design: LocalMatrix, terms: Callable[[slice, Array], tuple[Array, ...]], width: int
    ) -> Sequence[Array]:
        """Sum `terms(rows, U[rows])` over blocks of rows, each of which grows to `width`."""
        return design.map_products(self.directions, terms, width)


def _rank(R: Array) -> int:
    """Count the independent columns, whatever their units."""
    norms = np.linalg.norm(R, axis=0)
    if not norms.any():
        return 0
    return int(np.linalg.matrix_rank(R[:, norms > 0] / norms[norms > 0], LARGEST_DEPENDENT))


def _decomposition_work(squared_norms: Array, penalties: Array) -> float:
    """Foresee which routine will run, from the spread of the columns' scales."""
    cube = float(len(penalties)) ** 3
    if not penalties.any():
        return WHITENING_WORK * cube
    least = np.maximum(squared_norms, 1e-300).min()
    is_graded = squared_norms.max() > SVD_SPREAD * least and penalties.max() > least
    return (JACOBI_WORK if is_graded or not penalties.all() else EIGH_WORK) * cube


class GeneralisedSVD(PrimalMethod):
    """The decomposition steers iterative refinement."""

    name = "generalised_svd"
    is_final = True

    def cost(self, problem: Problem) -> Cost:
        data = problem.data
        design = data.design
        gram_work = factor_cost(design).work
        own_work = _decomposition_work(design.squared_norms, problem.lam.max() * data.penalty)
        size = 8.0 * MATRIX_COPIES * design.n_columns**2
        return Cost(USUAL_FACTORS * gram_work, size, longest_call=max(gram_work, own_work))

    def factor(self, problem: Problem) -> Factor:
        return Spectrum.of(problem.data, problem.lam.max()).factor(problem.data, problem.lam)
