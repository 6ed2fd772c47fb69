"""A wide ridge problem in no more columns than rows, for when the dual cannot carry it.

The penalised part of h is P^(−½)Qz, for an orthonormal basis Q of the rows. Unpenalised columns,
and the few whose units dwarf the rest, stay as they are. The rotated problem's factor then steers
refinement against the data themselves.
"""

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
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import primal

QR_COPIES = 4  # of the filled-in design
SMALL_VALUES = 10**5  # up to here QR, which is the more exact, takes milliseconds
LEAST_PIVOT = 1e-8  # of a row's squared norm: the rows' products leave a smaller one few digits
SPANNED = 1e-11  # of each column's norm: how nearly the basis must span the rows
MIXTURES, PROJECTIONS = 4, 2  # the second projection takes off the rounding of the first
OFFSET_LIMIT = 1e5  # whitening allows for the rounding of offsets up to so many spreads


class Basis(NamedTuple):
    """With S the columns' scales: the rows' `coordinates` XSQ, and products with SQ."""

    coordinates: Array
    magnitudes: Array  # of the coordinates' columns, to which their rounding is relative
    matmul: Callable[[Array], Array]
    rmatmul: Callable[[Array], Array]


def qr_bytes(design: LocalMatrix) -> float:
    return 8.0 * QR_COPIES * design.n_rows * design.n_columns


def qr_basis(design: LocalMatrix, scales: Array) -> Basis:
    """Use Householder's QR with sorted rows and pivoted columns, which fills in a sparse design.

    It errs in each row only by that row's rounding, so small units survive beside large ones.
    """
    advice = "Scale the columns, or raise the penalty."
    memory.require(qr_bytes(design), "This ill-conditioned wide problem", advice)
    norms = np.sqrt(design.squared_norms) * scales
    order = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
    scaled = design.dense().T[order] * scales[order, None]
    Q, R, rows = linalg.qr(scaled, mode="economic", pivoting=True, overwrite_a=True)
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


def cholesky_basis(design: LocalMatrix, scales: Array) -> Basis | None:
    """Use a pivoted Cholesky factor L of the rows' products: Q = SXᵀL⁻ᵀ, on the pivots' rows.

    Nothing as large as a filled-in design is formed. Return None if Q misses part of the rows.
    """
    rows = type(design)(design.X, None, False, design.threads)  # weights change no span
    rows.assume(design.origin, np.zeros(design.n_columns), design.squared_norms)
    K = rows.row_gram(scales)
    lengths = np.sqrt(K.diagonal())
    lengths[lengths == 0] = 1
    K /= lengths
    K /= lengths[:, None]
    order, lower = pivoted_cholesky(K, LEAST_PIVOT)
    lower *= lengths[order, None]
    rank, squared_scales = lower.shape[1], scales[:, None] ** 2
    pivots, L = order[:rank], np.asfortranarray(lower[:rank])

    def matmul(Z: Array) -> Array:
        multipliers = np.zeros((design.n_rows, Z.shape[1]))
        multipliers[pivots] = linalg.solve_triangular(L, Z, "T", lower=True, check_finite=False)
        return squared_scales * rows.rmatmul(multipliers)

    def rmatmul(G: Array) -> Array:
        products = rows.matmul(squared_scales * G)[pivots]
        return np.asarray(linalg.solve_triangular(L, products, lower=True, check_finite=False))

    # Random mixtures of the rows show whether anything of them lies outside the basis.
    mixtures = np.random.default_rng(0).standard_normal((design.n_rows, MIXTURES))
    missed = scales[:, None] * rows.rmatmul(mixtures)
    sizes = np.linalg.norm(missed, axis=1)
    inverse_scales = np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0)[:, None]
    for _ in range(PROJECTIONS):
        missed -= inverse_scales * matmul(rmatmul(inverse_scales * missed))
    if not (np.linalg.norm(missed, axis=1) <= SPANNED * sizes).all():
        return None
    X = lower[np.argsort(order)]
    weights = np.ones(len(X)) if design.weights is None else design.weights
    magnitudes = OFFSET_LIMIT * np.sqrt(np.einsum("i,ij,ij->j", weights, X, X))
    return Basis(X, magnitudes, matmul, rmatmul)


class Rotation:
    """`problem` has the columns `kept` as they were, and then the basis's."""

    def __init__(self, whole: Regression, kept: Array, basis: Basis) -> None:
        self._whole, self._kept, self._basis, design = whole, kept, basis, whole.design
        X = np.hstack([with_layout(design.X[:, kept], False), basis.coordinates])
        factors = np.append(whole.penalty[kept], np.ones(len(basis.magnitudes)))
        magnitudes = np.append(design.magnitudes[kept], basis.magnitudes)
        self._width = X.shape[1]
        if not self._width:  # every column is constant
            X, factors, magnitudes = np.zeros((len(X), 1)), np.ones(1), np.zeros(1)
        rotated = DenseMatrix(X, design.weights, design.centred, design.threads)
        self.problem = Regression(rotated, whole.Y, factors)
        self.problem.magnitudes = magnitudes

    @classmethod
    def of(cls, whole: Regression, basis_of: "BasisMaker") -> "Rotation | None":
        design, is_penalised = whole.design, whole.penalty > 0
        scales = np.divide(1, np.sqrt(whole.penalty), out=0.0 * is_penalised, where=is_penalised)
        heavy = heavy_columns(design.squared_norms * scales**2, design.n_rows)
        kept = np.union1d(np.flatnonzero(~is_penalised), heavy)
        scales[kept] = scales[design.squared_norms == 0] = 0
        basis = basis_of(design, scales)
        return None if basis is None else cls(whole, kept, basis)

    def back(self, Z: Array) -> Array:
        """Turn the rotated problem's coefficients into the whole's."""
        H = self._basis.matmul(Z[len(self._kept) : self._width])
        H[self._kept] = Z[: len(self._kept)]
        return H

    def _forward(self, G: Array) -> Array:
        """Turn the whole's gradient into the rotated problem's."""
        rotated = np.vstack([G[self._kept], self._basis.rmatmul(G)])
        return rotated if self._width else np.zeros((1, G.shape[1]))

    def lifted(self, system: primal.System) -> primal.System:
        """Turn a system of the rotated problem into one of the whole."""
        solve_basic = system.solve_basic or system.solve
        return primal.System(
            solve=lambda G: self.back(system.solve(self._forward(G))),
            cross=self._whole.design.rmatmul(self._whole.B),
            condition=max(system.condition, primal.SINGLE_CONDITION + 1),
            curvature=Curvature(rotated=(system.curvature, self.problem.penalty)),
            has_gram=False,
            solve_basic=lambda G: self.back(solve_basic(self._forward(G))),
        )


BasisMaker = Callable[[LocalMatrix, Array], Basis | None]


def bases_for(design: LocalMatrix) -> list[BasisMaker]:
    """List the ways to find a basis, in the order in which to try them."""
    is_small = design.n_rows * design.n_columns <= SMALL_VALUES
    return [qr_basis] if is_small else [cholesky_basis, qr_basis]


def solve(
    basis_of: BasisMaker, problem: Regression, lam: Array, limits: Limits, keep: bool
) -> Fit | None:
    """Return None if the basis was not found, or if time is too short."""
    if (rotation := Rotation.of(problem, basis_of)) is None:
        return None
    if (system := primal.factored(rotation.problem, lam, limits.budget)) is None:
        return None
    return primal.refine(problem, lam, rotation.lifted(system), limits, keep)
