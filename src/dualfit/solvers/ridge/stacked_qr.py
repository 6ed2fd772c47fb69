"""Ridge by Householder's QR of the design stacked on the penalty, [A; √(λP)].

The monomials of a timestamp are dependent to the last digit, and their penalties may be 1e100
apart. Refinement can then diverge, while this factor errs by no more than each column's rounding.
A penalty below that rounding is raised to it, so that no weights rest on the rounding itself. The
result is a good model, but it gives no lower bound.
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from dualfit.data.duplicates import distinct_rows
from dualfit.runtime.arrays import EPS, Array, column_dots

COLUMN_ROUNDING = 4 * EPS  # of its norm: the factor's error in a column
QR_WORK = 2  # times rows · columns², in multiply-adds
LEAST_COMPLEMENT = 1e-3  # a smaller 1 − Hᵢᵢ would lose its digits in that subtraction
REFIT_COMPLEMENT = 1e-16  # below it, even a projection has lost half of them
MOST_REFIT_WORK = 2e10  # multiply-adds, about a second's


def qr_work(rows: int, columns: int) -> float:
    """Count the multiply-adds of a factor."""
    return float(QR_WORK * (rows + columns) * columns**2)


class StackedQR:
    """Factors the rows once, after which each λ costs only a factor on the columns."""

    def __init__(self, F: Array, Y: Array, weights: Array, penalty: Array, centred: bool) -> None:
        self._F = F
        self._Y = Y
        self._weights = weights
        self._penalty = penalty
        self._centred = centred
        self._k = F.shape[1]
        self._least_roots = COLUMN_ROUNDING * np.sqrt(np.einsum("i,ij,ij->j", weights, F, F))
        self._order = np.argsort(-weights)[: np.count_nonzero(weights)]  # heavy rows come first
        weights = weights[self._order]
        table = np.hstack([F, Y])[self._order]
        self._means = np.zeros(table.shape[1])
        if centred:
            for _ in range(2):  # the second pass takes out the first one's rounding
                mean = weights @ table / weights.sum()
                table -= mean
                self._means += mean
        self._root = np.sqrt(weights)[:, None]
        self._table = np.multiply(table, self._root, out=table)

    @cached_property
    def _R(self) -> Array:
        """Factor [A B]. Equal rows are merged, since rounding would tell them apart."""
        F = self._F[self._order]
        distinct = distinct_rows(F, np.zeros(len(F), np.intp), np.arange(len(F)))
        totals = distinct.total(self._root[:, 0] ** 2)
        merged = distinct.total((self._table * self._root).T) / np.sqrt(totals)
        return np.asarray(np.linalg.qr(merged.T[np.argsort(-totals)], "r"))

    def _stacked(self, rows: Array, lam: float) -> Array:
        roots = np.maximum(np.sqrt(lam * self._penalty), self._least_roots)
        diagonal = np.eye(self._k, rows.shape[1]) * np.where(roots > 0, roots, 1)[:, None]
        return np.vstack([rows, diagonal])

    def _factor(self, lam: float) -> tuple[Array, Array]:
        """Return R, with RᵀR = AᵀA + λP, and R⁻ᵀAᵀB."""
        R = np.asarray(np.linalg.qr(self._stacked(self._R, lam), "r"))[: self._k]
        return R[:, : self._k], R[:, self._k :]

    def leave_one_out(self, lam: float) -> Array:
        """Return each row's error when it is left out, for the rows of positive weight.

        It is vᵀr / vᵀv, where v is the part of that row's unit vector outside the columns' span.
        It is NaN where only a refit could tell, and that would take too long.
        """
        n = len(self._table)
        A, B = np.hsplit(self._stacked(self._table, lam), [self._k])
        if self._centred:
            A = np.column_stack([np.append(self._root, np.zeros(self._k)), A])
        Q = np.linalg.qr(A)[0]

        def outside(V: Array) -> Array:
            for _ in range(2):  # once leaves the rounding of what was taken away
                V = V - Q @ (Q.T @ V)
            return V

        residual = outside(B)
        complement = 1 - (Q[:n] ** 2).sum(axis=1)  # vᵀv, which is 1 − Hᵢᵢ
        products = residual[:n].copy()
        near = np.flatnonzero(complement < LEAST_COMPLEMENT)
        unit_vectors = np.zeros((len(Q), len(near)))
        unit_vectors[near, range(len(near))] = 1
        V = outside(unit_vectors)
        complement[near] = column_dots(V, V)
        products[near] = V.T @ residual
        errors = products / (np.maximum(complement, REFIT_COMPLEMENT)[:, None] * self._root)
        doubtful = np.flatnonzero(complement < REFIT_COMPLEMENT)
        errors[doubtful] = np.nan
        if len(doubtful) * qr_work(n, self._k) <= MOST_REFIT_WORK:
            for place in doubtful:
                errors[place] = self._refitted_error(self._order[place], lam)
        return np.asarray(errors[np.argsort(self._order)])

    def _refitted_error(self, row: int, lam: float) -> Array:
        others = self._weights.copy()
        others[row] = 0
        rest = StackedQR(self._F, self._Y, others, self._penalty, self._centred)
        coef, intercept = rest.solve(np.full(self._Y.shape[1], lam))
        return np.asarray(self._Y[row] - (self._F[row] @ coef + intercept))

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
