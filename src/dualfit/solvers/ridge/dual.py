"""Ridge with more columns than rows, from the dual: (K + λI) α = b, K = AP⁻¹Aᵀ, h = P⁻¹Aᵀα.

Where K cannot carry the problem (columns of very different units, repeated rows with no penalty,
unpenalised columns), `rotation.py` takes it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dualfit.data.curvature import Curvature, HeldRows
from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.linalg.cholesky import Cholesky
from dualfit.runtime.arrays import EPS, Array, column_dots
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import split
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import primal
from dualfit.solvers.ridge.certificate import Correction, Evidence, certify
from dualfit.solvers.ridge.spectrum import EIGH_WORK

DOUBLE_CONDITION = 1e8
BASIS_VALUES = 2**20


def _scales(problem: Regression) -> Array | None:
    return None if problem.factors is None else problem.factors**-0.5


def _row_gram(problem: Regression, dtype: type) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # float32 out of range fails its checks
        return problem.design.row_gram(_scales(problem), dtype)


def _fill_mean(design: LocalMatrix, K: Array, eigenvalue: float) -> Array:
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

    def map_basis(self, design: LocalMatrix, use: Callable[[slice, Array], Any], width: int) -> Any:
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
    problem: Regression, lam: Array, spectrum: RowSpectrum | None, budget: Budget
) -> tuple[primal.Solver, Curvature] | None:
    design, n = problem.design, problem.design.n_rows
    if spectrum is None and (lam != lam[0]).any():
        spectrum = decompose(problem, lam.min()) if budget.affords(EIGH_WORK * n**3) else None
    elif spectrum is None and problem.penalty.all():
        attempts = [(np.float32, primal.SINGLE_CONDITION), (np.float64, DOUBLE_CONDITION)]
        for dtype, limit in attempts[not primal.single_precision_pays(problem, n, len(lam)) :]:
            K = _row_gram(problem, dtype)
            typical = float(K.trace()) / n
            expected = (design.squared_norms / problem.penalty).sum() / n
            factor = Cholesky(_fill_mean(design, K, typical), lam[0], scaled=False)
            if factor.condition <= limit and abs(typical - expected) <= 1e-3 * expected:
                if dtype is np.float32:
                    return factor.solve, Curvature(rows=HeldRows(design, True, _scales(problem)))
                return factor.solve, Curvature(row_gram=K)
            if not budget.affords(design.stored * n / 2):
                break
    if spectrum is None:
        return None
    return partial(spectrum.solve, lam=lam), Curvature(eigenvalues=1 / spectrum.s)


def solve(
    problem: Regression, lam: Array, limits: Limits, spectrum: RowSpectrum | None = None
) -> Fit | None:
    """None if K cannot carry the problem."""
    if (system := _system(problem, lam, spectrum, limits.budget)) is None:
        return None
    design, (apply, curvature) = problem.design, system
    alpha, previous = apply(problem.B[:, problem.cycle(len(lam))]), np.inf
    for steps in range(1, primal.MOST_STEPS + 1):
        if design.centred:
            alpha -= np.outer(design.root, design.root @ alpha / design.total_weight)
        H = design.rmatmul(alpha) / problem.penalty[:, None]
        evidence = Evidence.from_data(problem, H, lam, keep=True)
        error = evidence.residual - lam * alpha
        step = apply(error)
        size = (abs(step).max(axis=0) / (abs(alpha).max(axis=0) + 1e-300)).max()
        is_last = steps == primal.MOST_STEPS or limits.budget.expired()
        if size <= primal.GOAL or size > previous / 2 or is_last:
            break
        alpha, previous = alpha + step, size
    judge = partial(certify, problem, lam, H, evidence, tol=limits.tol, iterations=steps)
    if not (fit := judge(None)).converged.all():  # take λα for the dual point
        fit = judge(Correction(design.rmatmul(error), column_dots(error, error)))
    return replace(fit, multipliers=alpha, curvature=curvature)
