"""Kernel ridge as ridge on the kernel's own features, which needs no n × n matrix."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.layout import with_layout
from dualfit.estimators.ridge import Ridge
from dualfit.kernels.columns import columns_in_use, on_columns
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.model import Function
from dualfit.kernels.polynomial import COPIES, PolynomialExpansion, Terms, monomials, rounding_times
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.status import Status
from dualfit.runtime.warning import silently
from dualfit.solvers.kernel_ridge.certificate import judge_features
from dualfit.solvers.kernel_ridge.operator import targets_alone
from dualfit.solvers.ridge.stacked_qr import StackedQR, qr_work

MOST_DENSIFIED = 2**22  # values of sparse features
MOST_STACKED = 2000  # features, whose QR factor then takes seconds
NEGLIGIBLE = 1e-12  # of its penalty: a monomial's squared rounding that cannot gain more than this
# Of one row's share of the objective. Where rounding alone gains more, some combination of the
# monomials is within a few hundred roundings of zero, and what it could fit is unknown.
HIDDEN_GAIN = 1e-6


class Features(NamedTuple):
    """K = values · diag(1 / penalty) · valuesᵀ.

    Monomials are left unscaled, since rounding would make equal columns differ.
    """

    values: Matrix
    terms: Terms | None = None
    used: Array | None = None  # the columns of a linear kernel, if not all

    @classmethod
    def linear(cls, X: Matrix) -> "Features":
        used = columns_in_use(X)
        return cls(on_columns(X, used), used=used)

    @classmethod
    def polynomial(cls, X: Matrix, terms: Terms, weights: Array) -> "Features":
        if not weights.all():  # a row of no weight may be of any size
            X = sparse.diags_array(np.sign(weights)) @ X
        return cls(monomials(X, terms.factors), terms)

    @property
    def penalty(self) -> Array:
        return np.ones(self.values.shape[1]) if self.terms is None else 1 / self.terms.coefficients

    def dense(self) -> Array | None:
        """Return the values as an array, if that is affordable."""
        size = math.prod(self.values.shape)
        is_small = isinstance(self.values, np.ndarray) or size <= MOST_DENSIFIED
        if not (is_small and memory.fits(8.0 * COPIES * size)):
            return None
        return np.asarray(with_layout(self.values, False), np.float64)

    def for_qr(self) -> Array | None:
        return self.dense() if self.values.shape[1] <= MOST_STACKED else None

    def function(self, w: Array, X: Matrix) -> LinearExpansion | PolynomialExpansion:
        """`w` has a row for each target."""
        if self.terms is not None:
            return PolynomialExpansion(self.terms.factors, w, np.zeros(len(w)))
        if self.used is None:
            return LinearExpansion(w, np.zeros(len(w)))
        return LinearExpansion.of(w, np.zeros(w.shape[1]), self.used, X)


class Fitted(NamedTuple):
    function: Function
    dual_coef: Array | None
    intercept: Array
    certificate: Certificate


class _Model(NamedTuple):
    w: Array
    intercept: Array
    residual: Array
    objective: float


class FeatureProblem:
    """Kernel ridge on the `features` of X. `ridge` solves it, and has an alpha for each target."""

    def __init__(
        self, ridge: Ridge, features: Features, X: Matrix, Y: Array, weights: Array, budget: Budget
    ) -> None:
        self._ridge, self._lam = ridge, ridge.alpha
        self._features, self._budget = features, budget
        self._X, self._Y, self._weights = X, Y, weights

    def fit(self) -> Fitted:
        ridge, features = self._ridge, self._features
        ridge.penalty_factor = None if features.terms is None else features.penalty
        silently(ridge.fit, features.values, self._Y, self._weights)  # our judge has the last word
        proof, dual_coef = ridge.certificate_, ridge.dual_coef_
        model = self._measured(np.atleast_2d(ridge.coef_), ridge.intercept_ + 0 * self._lam)
        targets = targets_alone(self._Y, self._weights, ridge.fit_intercept)
        doubt = (
            math.inf if proof.status is Status.TIME_LIMIT and features.terms else self._doubt(model)
        )
        verdict = judge_features(model.objective, proof, doubt, targets, ridge.tol)
        is_limited = proof.status is Status.TIME_LIMIT or proof.iterations == ridge.max_iter
        if not (verdict.converged.all() or is_limited) and self._stacked is not None:
            coef, intercept = self._stacked.solve(self._lam)
            second = self._measured(np.ascontiguousarray(coef.T), intercept)
            if second.objective < model.objective:
                model, dual_coef = second, None
                verdict = judge_features(model.objective, proof, doubt, targets, ridge.tol)
        return Fitted(
            features.function(model.w, self._X),
            self._dual_coef(model) if dual_coef is None else dual_coef,
            model.intercept,
            verdict.certificate(
                proof.iterations,
                proof.status if proof.status.is_limit and is_limited else Status.STALLED,
            ),
        )

    def _measured(self, w: Array, intercept: Array) -> _Model:
        """Take the objective from the very function that will predict."""
        values = self._features.function(w, self._X)(self._X, np.transpose, 1)
        residual = np.where(self._weights[:, None] > 0, self._Y - (values + intercept), 0)
        squared_norms = (w * w) @ self._features.penalty
        objective = (self._weights @ residual**2 + self._lam * squared_norms).sum() / 2
        return _Model(w, intercept, residual, float(objective))

    @cached_property
    def _stacked(self) -> StackedQR | None:
        F = self._features.for_qr()
        if F is None or not self._budget.affords(qr_work(*F.shape)):
            return None
        penalty, centred = self._features.penalty, self._ridge.fit_intercept
        return StackedQR(F, self._Y, self._weights, penalty, centred)

    def _doubt(self, model: _Model) -> float:
        """Estimate how far the optimum on the exact monomials may lie below that on the rounded.

        To first order, their errors move the predictions; this takes three standard deviations of
        that. To second order, they move the gradient, which matters if they exceed the penalty.
        """
        terms, weights = self._features.terms, self._weights
        if terms is None:
            return 0.0
        variances = self._features.values**2
        variances *= (terms.factors.shape[1] - 1) * (EPS / 2) ** 2
        moves, weighted = variances @ (model.w**2).T, weights[:, None] * model.residual
        doubt = float(np.sqrt((weighted**2 * moves).sum()) + (weights @ moves).sum() / 2)
        least_penalties = self._lam.min() * self._features.penalty
        if (weights @ variances <= NEGLIGIBLE * least_penalties).all() or self._stacked is None:
            return doubt
        gradient = rounding_times(self._X, terms.factors, weighted)
        gain = self._stacked.decrease(gradient, self._lam.min())
        is_hidden = gain > HIDDEN_GAIN * model.objective / np.count_nonzero(weights)
        return math.inf if is_hidden else doubt + 2 * gain

    def _dual_coef(self, model: _Model) -> Array | None:
        """It is the weighted residual over alpha, or else the least a that gives the same w."""
        if self._lam.all():
            return np.asarray(self._weights[:, None] * model.residual / self._lam)
        if (F := self._features.dense()) is None:
            return None
        root = np.sqrt(self._weights)
        M, right = F.T * root, (model.w * self._features.penalty).T
        if self._ridge.fit_intercept:  # then a sums to zero
            M, right = np.vstack([M, root]), np.vstack([right, 0 * self._lam])
        sizes = np.linalg.norm(M, axis=1, keepdims=True)
        sizes[sizes == 0] = 1
        return np.asarray(root[:, None] * np.linalg.lstsq(M / sizes, right / sizes, None)[0])
