"""A wide ridge problem in no more columns than rows, for when the dual cannot carry it.

The penalised part of h is P^(−½)Qz, for an orthonormal basis Q of the rows. Unpenalised columns,
and the few whose units dwarf the rest, stay as they are. The rotated problem's factor then steers
refinement against the data themselves. Keeping those columns apart is our own.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dualfit.data.curvature import Curvature
from dualfit.data.dense import DenseMatrix
from dualfit.data.heavy import heavy_columns
from dualfit.data.layout import with_layout
from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.linalg.lapack import pivoted_cholesky
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.cost import Cost
from dualfit.solvers.ridge.cholesky import PrimalCholesky
from dualfit.solvers.ridge.generalised_svd import GeneralisedSVD
from dualfit.solvers.ridge.primal import SINGLE_CONDITION, Factor, PrimalMethod
from dualfit.solvers.ridge.problem import Problem, factor_cost

FACTORS_PER_ROTATION = 12  # its own factor, the rotated problem's Gram matrix, and its whitening
QR_WORK = 20  # for each row squared and each column: pivoting keeps half of it from matrix products
QR_COPIES = 4  # of the filled-in design
LEAST_PIVOT = 1e-8  # of a row's squared norm: the rows' products leave a smaller one few digits
SPANNED = 1e-11  # of each column's norm: how nearly the basis must span the rows
PROBES = 4  # one random vector may happen to be small in a column, but hardly four
OFFSET_LIMIT = 1e5  # whitening allows for the rounding of offsets up to so many spreads


class Basis(NamedTuple):
    """With S the columns' scales: the rows' `coordinates` XSQ, and products with SQ."""

    coordinates: Array
    magnitudes: Array  # of the coordinates' columns, to which their rounding is relative
    matmul: Callable[[Array], Array]
    rmatmul: Callable[[Array], Array]


class Rotation:
    """Its `data` have the columns `kept` as they were, and then those of the basis."""

    def __init__(self, whole: Regression, kept: Array, basis: Basis) -> None:
        design = whole.design
        X = np.hstack([with_layout(design.X[:, kept], False), basis.coordinates])
        factors = np.append(whole.penalty[kept], np.ones(len(basis.magnitudes)))
        magnitudes = np.append(design.magnitudes[kept], basis.magnitudes)
        self._whole = whole
        self._kept = kept
        self._basis = basis
        self._width = X.shape[1]
        if not self._width:  # every column is constant
            X = np.zeros((len(X), 1))
            factors = np.ones(1)
            magnitudes = np.zeros(1)
        rotated = DenseMatrix(X, design.weights, design.centred, design.threads)
        self.data = Regression(rotated, whole.Y, factors)
        self.data.magnitudes = magnitudes

    def back(self, Z: Array) -> Array:
        """Turn the rotated problem's coefficients into the whole's."""
        H = self._basis.matmul(Z[len(self._kept) : self._width])
        H[self._kept] = Z[: len(self._kept)]
        return H

    def _forward(self, G: Array) -> Array:
        """Turn the whole's gradient into the rotated problem's."""
        rotated = np.vstack([G[self._kept], self._basis.rmatmul(G)])
        return rotated if self._width else np.zeros((1, G.shape[1]))

    def lifted(self, factor: Factor) -> Factor:
        """Turn a factor of the rotated problem into one of the whole."""
        solve_basic = factor.solve_basic or factor.solve
        return Factor(
            solve=lambda G: self.back(factor.solve(self._forward(G))),
            cross=self._whole.design.rmatmul(self._whole.B),
            condition=max(factor.condition, SINGLE_CONDITION + 1),  # the basis has rounding too
            curvature=Curvature(rotated=(factor.curvature, self.data.penalty)),
            solve_basic=lambda G: self.back(solve_basic(self._forward(G))),
        )


class RowBasis(PrimalMethod):
    """The rotated problem is factored as a tall one is: by Cholesky, or else by the SVD."""

    def cost(self, problem: Problem) -> Cost:
        return factor_cost(problem.data.design, FACTORS_PER_ROTATION)

    @abstractmethod
    def basis(self, design: LocalMatrix, scales: Array) -> Basis | None:
        """Span the rows of the design with its columns scaled, or return None."""

    def rotation(self, data: Regression) -> Rotation | None:
        """Pose the problem on the basis, if one is found."""
        design = data.design
        is_penalised = data.penalty > 0
        scales = np.zeros(design.n_columns)
        scales[is_penalised] = 1 / np.sqrt(data.penalty[is_penalised])
        heavy = heavy_columns(design.squared_norms * scales**2, design.n_rows)
        kept = np.union1d(np.flatnonzero(~is_penalised), heavy)
        scales[kept] = 0
        scales[design.squared_norms == 0] = 0
        basis = self.basis(design, scales)
        return None if basis is None else Rotation(data, kept, basis)

    def factor(self, problem: Problem) -> Factor | None:
        if (rotation := self.rotation(problem.data)) is None:
            return None
        rotated = problem._replace(data=rotation.data)
        factor = PrimalCholesky().factor(rotated) if problem.has_one_penalty else None
        if factor is None:
            svd = GeneralisedSVD()
            if not problem.limits.budget.affords(svd.cost(rotated).longest_call):
                return None
            factor = svd.factor(rotated)
        return rotation.lifted(factor)


class RowBasisQR(RowBasis):
    """Householder's QR with sorted rows and pivoted columns, which fills in a sparse design.

    It errs in each row only by that row's rounding, so small units survive beside large ones.
    """

    name = "row_basis_qr"
    is_final = True

    def cost(self, problem: Problem) -> Cost:
        design = problem.data.design
        rest = super().cost(problem)
        work = rest.work + QR_WORK * design.n_rows**2 * design.n_columns
        return Cost(work, rest.memory + _qr_bytes(design), longest_call=work)

    def basis(self, design: LocalMatrix, scales: Array) -> Basis:
        advice = "Scale the columns, or raise the penalty."
        memory.require(_qr_bytes(design), "This ill-conditioned wide problem", advice)
        norms = np.sqrt(design.squared_norms) * scales
        order = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
        scaled = design.dense().T[order] * scales[order, None]
        Q, R, rows = _pivoted_qr(scaled)
        magnitudes = (design.magnitudes * scales)[order] @ abs(Q)
        rounding = (8 + 2 * design.n_rows**0.5) * EPS  # centring adds up that of all the rows
        noise = rounding * np.minimum(magnitudes, OFFSET_LIMIT * (norms[order] @ abs(Q)))
        is_real = np.sqrt((R * R).sum(axis=1)) > noise
        X = R[is_real][:, np.argsort(rows)].T
        if design.weights is not None:
            root = design.root[:, None]
            X = np.divide(X, root, out=np.zeros_like(X), where=root > 0)
        SQ = np.zeros((design.n_columns, X.shape[1]))
        SQ[order] = Q[:, is_real] * scales[order, None]
        return Basis(X, magnitudes[is_real], SQ.__matmul__, SQ.T.__matmul__)


def _pivoted_qr(M: Array) -> tuple[Array, Array, Array]:
    """Return Q, R and the order of the columns. M is overwritten."""
    if not M.size:  # SciPy 1.13 refuses an empty matrix
        return *np.linalg.qr(M), np.arange(M.shape[1])
    Q, R, order = linalg.qr(M, mode="economic", pivoting=True, overwrite_a=True)
    return Q, R, order


def _qr_bytes(design: LocalMatrix) -> float:
    return 8.0 * QR_COPIES * design.n_rows * design.n_columns


class RowBasisCholesky(RowBasis):
    """Cholesky QR: with L the pivoted factor of the rows' products, Q = SXᵀL⁻ᵀ on the pivots' rows.

    It wins on a large design, since nothing as large as a filled-in one is formed. But it misses
    differences between rows that are lost in their products.
    """

    name = "row_basis_cholesky"

    def basis(self, design: LocalMatrix, scales: Array) -> Basis | None:
        rows = type(design)(design.X, None, False, design.threads)  # weights change no span
        rows.assume(design.origin, np.zeros(design.n_columns), design.squared_norms)
        K = rows.row_gram(scales)
        lengths = np.sqrt(K.diagonal())
        lengths[lengths == 0] = 1
        K /= lengths
        K /= lengths[:, None]
        order, lower = pivoted_cholesky(K, LEAST_PIVOT)
        lower *= lengths[order, None]
        pivots = order[: lower.shape[1]]
        L = np.asfortranarray(lower[: len(pivots)])
        squared_scales = scales[:, None] ** 2

        def matmul(Z: Array) -> Array:
            multipliers = np.zeros((design.n_rows, Z.shape[1]))
            multipliers[pivots] = linalg.solve_triangular(L, Z, "T", lower=True, check_finite=False)
            return squared_scales * rows.rmatmul(multipliers)

        def rmatmul(G: Array) -> Array:
            products = rows.matmul(squared_scales * G)[pivots]
            return np.asarray(linalg.solve_triangular(L, products, lower=True, check_finite=False))

        # Random combinations of the rows show whether anything of them lies outside the basis.
        probes = np.random.default_rng(0).standard_normal((design.n_rows, PROBES))
        missed = scales[:, None] * rows.rmatmul(probes)
        sizes = np.linalg.norm(missed, axis=1)
        inverse_scales = np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0)[:, None]
        for _ in range(2):  # the second projection takes off the rounding of the first
            missed -= inverse_scales * matmul(rmatmul(inverse_scales * missed))
        if not (np.linalg.norm(missed, axis=1) <= SPANNED * sizes).all():
            return None
        X = lower[np.argsort(order)]
        weights = np.ones(len(X)) if design.weights is None else design.weights
        magnitudes = OFFSET_LIMIT * np.sqrt(np.einsum("i,ij,ij->j", weights, X, X))
        return Basis(X, magnitudes, matmul, rmatmul)
