"""Kernel ridge as ridge on the kernel's own features, which needs no n × n matrix."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.design.layout import with_layout
from dualfit.estimators.ridge import Ridge
from dualfit.kernels.columns import columns_in_use, on_columns
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import COPIES, PolynomialExpansion, Terms, monomials
from dualfit.kernels.training import Function
from dualfit.least_squares.kernel_certificate import PRECISION, FeatureModel, judge_features
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.warning import silently

MOST_DENSIFIED = 2**22  # values of sparse features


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
    def penalty(self) -> Array | None:
        return None if self.terms is None else 1 / self.terms.coefficients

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


def fit_features(ridge: Ridge, features: Features, X: Matrix, Y: Array, weights: Array) -> Fitted:
    """Fit `ridge`, whose alpha has an entry for each target, to the features of X."""
    ridge.penalty_factor = features.penalty
    silently(ridge.fit, features.values, Y, weights)  # the judge of kernel ridge has the last word
    lam, w = ridge.alpha, np.atleast_2d(ridge.coef_)
    intercept = np.zeros(len(lam)) + ridge.intercept_
    function = features.function(w, X)
    with np.errstate(invalid="ignore"):
        residual = (Y - intercept) - function(X, np.transpose, 1)
    residual[weights == 0] = 0
    penalised = w if features.penalty is None else w * features.penalty
    roundings = 0 if features.terms is None else features.terms.factors.shape[1] - 1
    model = FeatureModel(
        features.values, w.T, intercept, lam @ (penalised * w).sum(axis=1) / 2, roundings
    )
    centred = Y - np.average(Y, 0, weights) if ridge.fit_intercept else Y
    total_squares = float((weights @ centred**2).sum())
    proof = ridge.certificate_
    verdict = judge_features(model, residual, weights, total_squares, proof, ridge.tol)
    reason = PRECISION if proof.converged else proof.note
    dual_coef = ridge.dual_coef_
    if dual_coef is None and lam.all():
        dual_coef = weights[:, None] * residual / lam
    elif dual_coef is None:
        dual_coef = _least_dual_coef(features.values, penalised, weights, ridge.fit_intercept)
    return Fitted(function, dual_coef, intercept, verdict.certificate(proof.iterations, reason))


def _least_dual_coef(
    F: Matrix, products: Array, weights: Array, sums_to_zero: bool
) -> Array | None:
    """Return the least a with Fᵀa = productsᵀ, for alpha = 0, or None if it is too costly."""
    n, k = F.shape
    if (sparse.issparse(F) and n * k > MOST_DENSIFIED) or not memory.fits(8.0 * COPIES * n * k):
        return None
    root = np.sqrt(weights)
    M, right = with_layout(F, False).T * root, products.T
    if sums_to_zero:
        M, right = np.vstack([M, root]), np.vstack([right, np.zeros(len(products))])
    sizes = np.linalg.norm(M, axis=1, keepdims=True)
    sizes[sizes == 0] = 1
    return np.asarray(root[:, None] * np.linalg.lstsq(M / sizes, right / sizes, None)[0])
