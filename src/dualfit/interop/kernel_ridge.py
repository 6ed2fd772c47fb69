"""Kernel ridge as scikit-learn's, which has no intercept of its own."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler

from dualfit.data.layout import with_layout
from dualfit.estimators.kernel_ridge import KernelRidgeBase
from dualfit.interop import expansions
from dualfit.interop.counterparts import (
    INPUT_ATTRIBUTES,
    copy_attributes,
    counterpart,
    inexpressible,
)
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.given import GivenExpansion, PairwiseKernel
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.runtime.arrays import Matrix


def kernel_ridge_counterpart(model: KernelRidgeBase) -> BaseEstimator:
    """Return scikit-learn's fitted `KernelRidge`, wrapped if an intercept must be added."""
    theirs = _without_intercept(model)
    if not hasattr(theirs, "steps"):
        copy_attributes(model, theirs, INPUT_ATTRIBUTES)
    return _with_intercept(model, theirs) if np.any(model.intercept_) else theirs


def _without_intercept(model: KernelRidgeBase) -> BaseEstimator:
    def linear(w: Matrix) -> BaseEstimator:
        return _assembled(model, w, np.eye(w.shape[0]), kernel="linear", gamma=None)

    match function := model._function:
        case LinearExpansion():
            return linear(function.w)
        case PolynomialExpansion():
            return _from_multipliers(model) or expansions.on_monomials(model, function, linear)
        case Expansion():
            gamma: float | None = function.kernel.gamma
            theirs = _assembled(model, function.vectors, function.coefficients, gamma=gamma)
            if _has_same_values(model, theirs):
                return theirs
        case GivenExpansion(function=PairwiseKernel() as kernel):
            gamma = None if callable(kernel.metric) else kernel.options["gamma"]
            return _assembled(model, function.support, function.coefficients, gamma=gamma)
        case GivenExpansion():
            # Of a precomputed kernel's training rows, scikit-learn uses only their number.
            coefficients = np.zeros((model.n_features_in_, function.coefficients.shape[1]))
            coefficients[function.support] = with_layout(function.coefficients, False)
            return _assembled(model, np.zeros((len(coefficients), 1)), coefficients, gamma=None)
    raise inexpressible(model, expansions.LOSES_DIGITS)


def _assembled(
    model: KernelRidgeBase, vectors: Matrix, coefficients: Matrix, **parameters: object
) -> BaseEstimator:
    theirs = counterpart(model, **parameters)
    theirs.X_fit_ = expansions.as_stored(vectors)
    theirs.dual_coef_ = with_layout(coefficients, False).reshape(-1, *np.shape(model.intercept_))
    return theirs


def _from_multipliers(model: KernelRidgeBase) -> BaseEstimator | None:
    """Return a polynomial model as a sum over its rows, if that keeps its digits."""
    if model.dual_coef_ is None:
        return None
    coefficients = model.dual_coef_.reshape(len(model.dual_coef_), -1)
    used = np.flatnonzero(coefficients.any(axis=1))  # a row of no weight may be of any size
    gamma = model.gamma_ if hasattr(model, "gamma_") else model.gamma
    if gamma == "scale" or not len(used):  # that γ depends on the weights, which are not kept
        return None
    X = model.X_fit_
    vectors = (X.tocsr() if sparse.issparse(X) else X)[used]
    theirs = _assembled(
        model, vectors, coefficients[used], gamma=None if gamma == "auto" else gamma
    )
    return theirs if _has_same_values(model, theirs) else None


def _has_same_values(model: KernelRidgeBase, theirs: BaseEstimator) -> bool:
    rows = expansions.sample_of(theirs.X_fit_)
    with np.errstate(over="ignore", invalid="ignore"):
        return expansions.agree(model._function(rows, np.transpose, 1), theirs.predict(rows))


def _with_intercept(model: KernelRidgeBase, fitted: BaseEstimator) -> TransformedTargetRegressor:
    """Add the intercept as the mean of the targets, which a `StandardScaler` puts back."""
    scaler = StandardScaler(with_std=False)
    whole = TransformedTargetRegressor(clone(fitted), transformer=scaler)
    whole.regressor_ = fitted
    # Under `set_config(transform_output=...)`, it must still give arrays.
    whole.transformer_ = clone(scaler).set_output(transform="default")
    whole.transformer_.fit(np.reshape(model.intercept_, (1, -1)))
    whole._training_dim = np.ndim(model.intercept_) + 1
    copy_attributes(model, whole, ("feature_names_in_",))
    return whole
