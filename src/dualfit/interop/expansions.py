"""Whether scikit-learn's sum Σ βⱼ K(vⱼ, x) keeps a model's digits, and what to use if it does not.

On badly scaled data the terms of that sum nearly cancel. Our linear and polynomial models then
predict from w itself, which scikit-learn can do too: w is the one vector of a linear kernel.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures
from sklearn.utils import check_array

from dualfit.interop.counterparts import INPUT_ATTRIBUTES, copy_attributes, inexpressible
from dualfit.kernels.polynomial import ONE, PolynomialExpansion
from dualfit.runtime.arrays import Array, Matrix

SAMPLED_ROWS = 100  # rounding spares no row, so a few show it
MISMATCH = 1e-6  # of the values' range: a thousandth of an SVM's default tol
ROUNDING = 1e-13  # of the values' size, which is all that is left if they are constant
MOST_POWERS = 10**7  # entries in PolynomialFeatures' table of monomials by columns: 80 MB
LOSES_DIGITS = "its kernel would lose the digits of these predictions. Scale the features."


def sample_of(vectors: Matrix) -> Matrix:
    """Return some of the rows, evenly spread, on which to compare two models."""
    return vectors[:: vectors.shape[0] // SAMPLED_ROWS + 1].astype(np.float64)


def agree(ours: Array, theirs: Array, least_range: float = 0.0) -> bool:
    """Tell whether two models' values are the same. `ours` has a column for each output."""
    allowed = MISMATCH * np.maximum(np.ptp(ours, axis=0), least_range)
    allowed += ROUNDING * abs(ours).max(axis=0)
    return bool((abs(theirs.reshape(ours.shape) - ours) <= allowed).all())


def on_monomials(
    model: BaseEstimator, function: PolynomialExpansion, linear: Callable[[Array], BaseEstimator]
) -> Pipeline:
    """Return a pipeline that forms the monomials, for the model that `linear` makes from w."""
    n_features = model.n_features_in_
    degree = function.factors.shape[1]
    if math.comb(n_features + degree, degree) * n_features > MOST_POWERS:
        raise inexpressible(model, LOSES_DIGITS)
    # PolynomialFeatures would multiply float32 rows in float32.
    options = {"accept_sparse": "csr", "dtype": "float64"}
    widen = FunctionTransformer(check_array, validate=True, accept_sparse=True, kw_args=options)
    copy_attributes(model, widen, INPUT_ATTRIBUTES)
    monomials = PolynomialFeatures(degree).fit(np.zeros((1, n_features)))
    for step in (widen, monomials):  # whatever `set_config` says where the model is served
        step.set_output(transform="default")
    places = {tuple(powers): place for place, powers in enumerate(monomials.powers_.tolist())}
    w = np.zeros((len(function.w), len(places)))
    for factors, weights in zip(function.factors, function.w.T, strict=True):
        powers = np.bincount(factors[factors != ONE], minlength=n_features)
        w[:, places[tuple(powers.tolist())]] += weights
    last = linear(w)
    last.n_features_in_ = len(places)
    return Pipeline([("float64", widen), ("monomials", monomials), ("linear", last)])


def as_stored(vectors: Matrix) -> Matrix:
    """Return rows as LIBSVM and skl2onnx read them: float64, dense or a `csr_matrix` of int32."""
    if not sparse.issparse(vectors):
        return np.ascontiguousarray(vectors, np.float64)
    rows = sparse.csr_matrix(vectors, dtype=np.float64).sorted_indices()
    # Built from its parts, it takes the narrowest indices that will do.
    return sparse.csr_matrix((rows.data, rows.indices, rows.indptr), rows.shape)
