"""The certificate of a ridge or least-squares model, from the data and that model alone.

Let r = b − Ah, and let g = Aᵀr − λPh be the negative gradient. Every θ = r − Δ is a point of the
dual problem, whose objective is below the model's by

    gap = ½‖Δ‖² + Σⱼ (g − AᵀΔ)ⱼ² / (2λpⱼ).

So a solver may offer any correction Δ, and a bad one only weakens the bound. The best is A times
the Newton step. A mismatch (g − AᵀΔ)ⱼ within the rounding of column j counts as none. If an
unpenalised column has more, the only bound left is that the objective is not negative.
"""

from typing import NamedTuple

import numpy as np

from dualfit.data.matrix import DataMatrix
from dualfit.data.regression import EXACT_GAP, Regression
from dualfit.linalg.whitening import LARGEST_DEPENDENT
from dualfit.runtime.arrays import EPS, Array, column_dots
from dualfit.runtime.certificate import PERFECT_SHARE
from dualfit.solvers.least_squares import Fit

#: A mismatch below this, over the norms of its column and of b, is rounding: some 450 of them.
FEASIBLE = 1e-13
LEAST_TOL = 1e-10  # the gap is the square of this error, so a smaller one is lost in rounding
PRODUCT_ROUNDINGS = 100  # of its terms, by which Ah may be off in a model that is exact
LARGEST_ROUNDED_GAP = 1e-8  # relative: rounding excuses no more, however large the coefficients


class Evidence(NamedTuple):
    """What the data, or their float64 Gram matrix, say of some coefficients."""

    negative_gradient: Array
    squares: Array  # ‖r‖²
    residual: Array | None = None
    intercept: Array | None = None  # the best, if it is known more exactly than from the means

    @classmethod
    def from_data(cls, problem: Regression, H: Array, lam: Array, keep: bool) -> "Evidence":
        """Measure H in one pass over the data, and `keep` the residual if asked."""
        correlations, squares, residual = problem.gradient(H, keep)
        return cls(correlations - problem.penalty[:, None] * lam * H, squares, residual)


class Correction(NamedTuple):
    """A correction Δ of the dual point, known by AᵀΔ and ‖Δ‖²."""

    correlations: Array
    squares: Array

    @classmethod
    def of_step(cls, design: DataMatrix, step: Array) -> "Correction":
        """Take Δ = A · step."""
        return cls(*design.through(step, lambda _, rows: (rows, column_dots(rows, rows))))


def certify(
    problem: Regression,
    lam: Array,
    H: Array,
    evidence: Evidence,
    correction: Correction | None,
    tol: float | Array,
    iterations: int,
) -> Fit:
    """Judge H: it has converged if its fitted values are within tol · ‖b‖ of the optimum's."""
    design = problem.design
    total_squares = problem.total_squares[problem.cycle(len(lam))]
    norms = np.sqrt(design.squared_norms)
    target_norms = np.sqrt(total_squares)
    # These have one line for each solution, since NumPy is slow along a short last axis.
    penalties = lam[:, None] * problem.penalty
    negative_gradient = evidence.negative_gradient.T

    mismatch = negative_gradient
    gap = np.zeros(len(lam))
    if correction is not None:
        mismatch = negative_gradient - correction.correlations.T
        gap = correction.squares / 2
    excess = abs(mismatch) - target_norms[:, None] * (_rounding_share(problem, norms) * norms)
    if not excess.max() <= 0:
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            gap = gap + np.where(excess <= 0, 0, excess**2 / penalties).sum(axis=1) / 2

    primal = (evidence.squares + lam * (problem.penalty @ (H * H))) / 2
    floor = PERFECT_SHARE * total_squares / 2
    intercept = problem.intercept(H) if evidence.intercept is None else evidence.intercept
    intercept_loss = problem.intercept_loss(H, intercept, primal + floor)
    gap = np.fmin(gap, primal) + intercept_loss
    primal = primal + intercept_loss

    rounding = (PRODUCT_ROUNDINGS * EPS * (norms @ abs(H))) ** 2 + intercept_loss
    rounding = np.minimum(rounding, LARGEST_ROUNDED_GAP * (primal + floor))
    allowed = np.maximum(tol, LEAST_TOL) ** 2 * total_squares / 2 + EXACT_GAP * primal + rounding
    scales = np.sqrt(design.squared_norms + penalties) + 1e-300
    return Fit(
        coef=H,
        intercept=intercept,
        squares=evidence.squares + 2 * intercept_loss,
        primal=primal,
        gap=gap,
        violation=(abs(negative_gradient) / scales).max(axis=1) / (target_norms + 1e-300),
        converged=gap <= allowed,
        iterations=np.full(len(lam), iterations),
        residual=evidence.residual,
        total_squares=total_squares,
    )


def _rounding_share(problem: Regression, norms: Array) -> float:
    """Return the mismatch that counts as rounding, over the norms of a column and of b.

    A column's stored values are rounded in proportion to their offset, not to their spread.
    """
    if problem.magnitudes is None and not problem.design.origin.any():
        return FEASIBLE
    magnitudes = problem.design.magnitudes if problem.magnitudes is None else problem.magnitudes
    offset = np.divide(magnitudes, norms, out=np.ones(len(norms)), where=norms > 0).max()
    return min(FEASIBLE + 8 * EPS * float(offset), LARGEST_DEPENDENT)
