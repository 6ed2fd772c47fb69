"""Ridge by Householder's QR of the design stacked on the penalty, [A; √(λP)].

The monomials of a timestamp are dependent to the last digit, and their penalties may be 1e100
apart. Refinement can then diverge, while this factor errs by no more than each column's rounding.
A penalty below that rounding is raised to it, so that no weights rest on the rounding itself. The
result is a good model, but it gives no lower bound.
"""

import numpy as np
from scipy import linalg

from dualfit.runtime.arrays import EPS, Array

COLUMN_ROUNDING = 4 * EPS


class StackedQR:
    """Factors the rows once, after which each λ costs only a factor on the columns."""

    def __init__(self, F: Array, Y: Array, weights: Array, penalty: Array, centred: bool) -> None:
        self._k, self._penalty = F.shape[1], penalty
        self._least_roots = COLUMN_ROUNDING * np.sqrt(np.einsum("i,ij,ij->j", weights, F, F))
        table = np.hstack([F, Y])
        self._means = np.zeros(table.shape[1])
        for _ in range(2 if centred else 0):  # the second pass takes out the first one's rounding
            table -= (mean := weights @ table / weights.sum())
            self._means += mean
        table *= np.sqrt(weights)[:, None]
        self._R = np.linalg.qr(table[np.argsort(-weights)], "r")  # heavy rows must come first

    def _factor(self, lam: float) -> tuple[Array, Array]:
        """Return R, with RᵀR = AᵀA + λP, and R⁻ᵀAᵀB."""
        k, roots = self._k, np.maximum(np.sqrt(lam * self._penalty), self._least_roots)
        diagonal = np.eye(k, self._R.shape[1]) * np.where(roots > 0, roots, 1)[:, None]
        R = np.linalg.qr(np.vstack([self._R, diagonal]), "r")
        return R[:k, :k], R[:k, k:]

    def solve(self, lam: Array) -> tuple[Array, Array]:
        """Return the coefficients, with a column for each target and its λ, and the intercepts."""
        coef = np.empty((self._k, len(lam)))
        for penalty in np.unique(lam):
            R, right = self._factor(penalty)
            coef[:, lam == penalty] = linalg.solve_triangular(R, right[:, lam == penalty])
        return coef, self._means[self._k :] - self._means[: self._k] @ coef

    def decrease(self, gradient: Array, lam: float) -> float:
        """Return what Newton steps would gain from these gradients, ½ Σ gᵀ(AᵀA + λP)⁻¹g."""
        whitened = linalg.solve_triangular(self._factor(lam)[0], gradient, trans="T")
        return float((whitened**2).sum() / 2)
