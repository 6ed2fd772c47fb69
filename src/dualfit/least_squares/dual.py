"""Ridge with more columns than rows, from the dual: (K + λI) α = b, K = AP⁻¹Aᵀ, h = P⁻¹Aᵀα.

With e = b − Ah − λα, the duality gap is ½‖e‖². Where K cannot carry the problem (columns of very
different units, repeated rows with no penalty, unpenalised columns), it is rotated into one with
no more columns than rows, which the primal solver takes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from dualfit.design.dense import DenseDesign
from dualfit.design.layout import with_layout
from dualfit.design.matrix import Design
from dualfit.least_squares import primal
from dualfit.least_squares.cholesky import Cholesky
from dualfit.least_squares.curvature import Curvature
from dualfit.least_squares.problem import Fit, Regression
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, column_dots
from dualfit.runtime.threads import split

DOUBLE_CONDITION = 1e8
ROTATED_COPIES = 4
BASIS_VALUES = 2**20


def _row_gram(problem: Regression, dtype: type) -> Array:
    factors = None if problem.factors is None else problem.factors**-0.5
    with np.errstate(over="ignore", invalid="ignore"):  # float32 out of range fails its checks
        return problem.design.row_gram(factors, dtype)


def _fill_mean(design: Design, K: Array, eigenvalue: float) -> Array:
    """Centring leaves K singular along √w. No solution has a part there, so any value will do."""
    if not design.centred:
        return K
    u = (design.root * (eigenvalue / design.total_weight) ** 0.5).astype(K.dtype)
    return np.asarray(K + u[:, None] * u)


@dataclass(frozen=True)
class RowSpectrum:
    """K = U diag(1/s) Uᵀ: the counterpart of `Spectrum`."""

    U: Array
    s: Array

    def solve(self, e: Array, lam: Array) -> Array:
        return self.U @ (self.U.T @ e / (1 / self.s[:, None] + lam))

    def map_basis(self, design: Design, use: Callable[[slice, Array], Any], width: int) -> Any:
        parts = split(len(self.U), len(self.U) * width // BASIS_VALUES)
        return [sum(terms) for terms in zip(*(use(i, self.U[i]) for i in parts), strict=True)]


def decompose(problem: Regression, least: float | None) -> RowSpectrum | None:
    """For λ down to `least`, or down to the bulk of the spectrum. None if K is too inexact."""
    if not problem.penalty.all():
        return None
    design, K = problem.design, _row_gram(problem, np.float64)
    values, U = np.linalg.eigh(_fill_mean(design, K, 2 * K.trace()))
    if design.centred:
        values, U = values[:-1], U[:, :-1]
    if not len(values):
        return None
    floor = values[0] + least if least is not None else np.median(values) / 1e3
    if not values[-1] < DOUBLE_CONDITION * floor:
        return None
    return RowSpectrum(np.ascontiguousarray(U), 1 / np.maximum(values, EPS * values[-1]))


def _system(
    problem: Regression, lam: Array, spectrum: RowSpectrum | None
) -> tuple[Callable[[Array], Array], Curvature] | None:
    if spectrum is None and (lam != lam[0]).any():
        spectrum = decompose(problem, lam.min())
    elif spectrum is None and problem.penalty.all():
        attempts = [(np.float32, primal.SINGLE_CONDITION), (np.float64, DOUBLE_CONDITION)]
        single = primal.single_precision_pays(problem, problem.design.n_rows, len(lam))
        for dtype, limit in attempts[not single :]:
            K = _row_gram(problem, dtype)
            typical = float(K.trace()) / len(K)
            expected = (problem.design.squared_norms / problem.penalty).sum() / len(K)
            factor = Cholesky(_fill_mean(problem.design, K, typical), lam[0], scaled=False)
            if factor.condition <= limit and abs(typical - expected) <= 1e-3 * expected:
                return factor.solve, Curvature(row_gram=K)
    if spectrum is None:
        return None
    return lambda e: spectrum.solve(e, lam), Curvature(eigenvalues=1 / spectrum.s)


def solve(problem: Regression, lam: Array, spectrum: RowSpectrum | None = None) -> Fit | None:
    """None if K cannot carry the problem."""
    if (system := _system(problem, lam, spectrum)) is None:
        return None
    design, (apply, curvature) = problem.design, system
    B = problem.B[:, problem.cycle(len(lam))]
    alpha, previous = apply(B), np.inf
    for steps in range(1, primal.MOST_STEPS + 1):
        if design.centred:
            alpha -= np.outer(design.root, design.root @ alpha / design.total_weight)
        H = design.transposed_times(alpha) / problem.penalty[:, None]
        residual = B - design.times(H)
        error = residual - lam * alpha
        step = apply(error)
        size = (abs(step).max(axis=0) / (abs(alpha).max(axis=0) + 1e-300)).max()
        if size <= primal.GOAL or size > previous / 2 or steps == primal.MOST_STEPS:
            break
        alpha, previous = alpha + step, size
    gap = column_dots(error, error) / 2
    fit = problem.fit(H, lam, np.sqrt(2 * gap), column_dots(residual, residual), gap, steps)
    fit.residual, fit.multipliers, fit.curvature = residual, alpha, curvature
    return fit


class Rotation:
    """The same problem in few columns: the penalised part of h is P^(−½)Qz, where Q spans A's rows.

    Householder's QR with sorted rows and pivoted columns errs in each row only by that row's
    rounding, so columns of small units survive beside large ones.
    """

    def __init__(self, problem: Regression) -> None:
        design, penalty = problem.design, problem.penalty
        memory.require(
            8 * ROTATED_COPIES * design.n_rows * design.n_columns,
            "This ill-conditioned wide problem",
            "Scale the columns, or raise the penalty.",
        )
        A, norms = design.dense(), np.sqrt(design.squared_norms)
        self._whole, self._free = problem, (penalty == 0).nonzero()[0]
        order = (penalty > 0).nonzero()[0]
        self._order = order[np.argsort(-norms[order] / np.sqrt(penalty[order]), kind="stable")]
        self._scale = 1 / np.sqrt(penalty[self._order])[:, None]
        Q, R, rows = linalg.qr(A.T[self._order] * self._scale, mode="economic", pivoting=True)
        magnitudes = (design.magnitudes[self._order] * self._scale[:, 0]) @ abs(Q)
        sizes = (norms[self._order] * self._scale[:, 0]) @ abs(Q)
        rounding = (8 + 2 * design.n_rows**0.5) * EPS  # centring adds up that of all the rows
        real = np.sqrt((R * R).sum(axis=1)) > rounding * np.minimum(magnitudes, 1e5 * sizes)
        self._Q, X = Q[:, real], R[real][:, np.argsort(rows)].T
        weights = design.weights
        if weights is not None:
            X = np.divide(X, design.root[:, None], out=np.zeros_like(X), where=weights[:, None] > 0)
        X = np.hstack([with_layout(design.X[:, self._free], False), X])
        X = X if X.shape[1] else np.zeros((len(X), 1))
        factors = (np.arange(X.shape[1]) >= len(self._free)).astype(float)
        self.problem = Regression(
            DenseDesign(X, weights, design.centred, design.threads), problem.Y, factors
        )
        if real.any():
            self.problem.magnitudes = np.concatenate(
                [design.magnitudes[self._free], magnitudes[real]]
            )

    def back(self, H: Array) -> Array:
        whole, free = np.empty((self._whole.design.n_columns, H.shape[1])), len(self._free)
        whole[self._free] = H[:free]
        whole[self._order] = self._scale * (self._Q @ H[free : free + self._Q.shape[1]])
        return whole

    def fit_back(self, fit: Fit) -> Fit:
        fit.coef = self.back(fit.coef)
        fit.intercept = self._whole.intercept(fit.coef)
        root = fit.curvature.dense_root()
        fit.curvature = Curvature(
            eigenvalues=np.linalg.svdvals(root) ** 2 if root.size else root[:, 0]
        )
        return fit
