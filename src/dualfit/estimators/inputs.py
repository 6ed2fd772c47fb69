"""Check the user's data. Plain arrays take a short way; the rest goes through scikit-learn."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from dualfit.estimators import cells
from dualfit.estimators.sparse_checks import is_canonical, require_sound
from dualfit.runtime.arrays import NO_WEIGHT, Array, Matrix, require_finite
from dualfit.runtime.device import on_host
from dualfit.runtime.partitions import collected

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def features(
    estimator: BaseEstimator, X: Any, *, fitting: bool, finite: bool = True, by_column: bool = False
) -> Matrix:
    """Return a float array, or a CSR array with sorted, unrepeated entries. X is never changed.

    With `finite=False`, the caller looks for NaN and infinity itself. With `by_column`, a CSC
    matrix may stay one.
    """
    if not fitting:
        require_fitted(estimator)
    X = on_host(X)
    if (values := _frame_values(X)) is not None:
        validate_data(estimator, X, reset=fitting, skip_check_array=True)
        X = values
    elif (
        _is_plain(X, by_column)
        and not hasattr(estimator, "feature_names_in_")
        and (fitting or X.shape[1] == getattr(estimator, "n_features_in_", None))
    ):
        if fitting:
            estimator.n_features_in_ = X.shape[1]
    else:
        _require_convertible(X, "X", fitting=fitting)
        X = validate_data(
            estimator, X, reset=fitting, accept_sparse="csr", dtype=_FLOATS, ensure_all_finite=False
        )
    X = canonical(X)
    if finite:
        require_finite(X, "X")
    return X


def _frame_values(X: Any) -> Array | None:
    """Return the values of a pandas frame of plain floats, which scikit-learn checks slowly."""
    if type(X).__name__ != "DataFrame" or not hasattr(X, "iloc") or 0 in X.shape:
        return None
    return X.to_numpy() if set(X.dtypes.tolist()) <= set(_FLOATS) else None


def matrix(X: Any, name: str) -> Matrix:
    """Check X as `features` does, for a function. The caller looks for NaN and infinity."""
    if not _is_plain(X):
        X = on_host(collected(X))
        _require_convertible(X, name, fitting=True)
        X = check_array(X, "csr", dtype=_FLOATS, ensure_all_finite=False, input_name=name)
    return canonical(X)


def _require_convertible(values: object, name: str, *, fitting: bool) -> None:
    """Refuse what a conversion to floats, or to CSR, would misread or crash on."""
    if sparse.issparse(values):
        require_sound(values, name)
    else:
        cells.require_numbers(values, name, distinct=fitting)


def _is_plain(X: Any, by_column: bool = False) -> bool:
    formats = ("csr", "csc") if by_column else ("csr",)
    is_known = type(X) is np.ndarray or (sparse.issparse(X) and X.format in formats)
    return is_known and X.ndim == 2 and X.dtype in _FLOATS and 0 not in X.shape


def canonical(X: Matrix) -> Matrix:
    """Return X with its sparse entries sorted and its repeats summed, as a copy if need be."""
    if isinstance(X, np.ndarray):
        return X
    require_sound(X, "X")
    if not is_canonical(X):
        X = X.astype(np.float64)
        X.sum_duplicates()
    return X


def require_fitted(estimator: BaseEstimator) -> None:
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)


def require_target(estimator: BaseEstimator, y: object) -> None:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def require_length(length: int, name: str, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_rows} rows, but {name} has {length}."
        )


def numbers(values: Any, name: str) -> Array:
    """Return a finite float64 array of one or two dimensions."""
    values = on_host(collected(values))
    if not (type(values) is np.ndarray and values.dtype.kind == "f"):
        _require_convertible(values, name, fitting=True)
        values = values.toarray() if sparse.issparse(values) else values
    if not (type(values) is np.ndarray and values.dtype.kind in "fiub" and 0 < values.ndim < 3):
        values = check_array(
            values, ensure_2d=False, dtype=np.float64, input_name=name, ensure_all_finite=False
        )
    values = values.astype(np.float64, copy=False)
    require_finite(values, name)
    return values


def targets(estimator: BaseEstimator, y: Any, n_rows: int, *, several: bool) -> Array:
    """Check the targets of a regression, which may have `several` columns."""
    require_target(estimator, y)
    y = numbers(y, "y")
    if y.ndim == 2 and not several:
        y = column_or_1d(y, warn=True)
    require_length(len(y), "y", n_rows)
    if not y.size:
        raise ValueError("y has no columns.")
    return y


def penalty_factors(values: Any, n_features: int) -> Array | None:
    cells.require_numbers(values, "penalty_factor")
    if values is not None and len(values) != n_features:
        raise ValueError(f"There are {n_features} features, but {len(values)} in penalty_factor.")
    return None if values is None else np.array(values, np.float64)


def row_weights(sample_weight: Any, n_rows: int, *, may_be_zero: bool = False) -> Array:
    """Check the rows' weights. Only if they `may_be_zero` can all of them be."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = numbers(sample_weight, "sample_weight")
    if weights.ndim != 1:
        raise ValueError("Sample weights must be 1D array or scalar.")
    require_length(len(weights), "sample_weight", n_rows)
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, but row {weights.argmin()}'s is.")
    if not (may_be_zero or weights.any()):
        raise ValueError(NO_WEIGHT)
    return weights


def class_labels(y: Any) -> Array:
    if not (type(y) is np.ndarray and y.ndim == 1 and _are_plain_labels(y)):
        cells.require_labels(y, "y")
        if getattr(getattr(y, "dtype", None), "kind", None) in ("i", "u"):
            y = np.asarray(y)  # scikit-learn would round pandas's nullable integers to floats
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        try:
            check_classification_targets(y)
        except TypeError as error:
            raise ValueError(f"y has missing labels, or labels of mixed types: {error}") from None
    return np.asarray(y)


def _are_plain_labels(y: Array) -> bool:
    if y.dtype.kind == "f":
        return bool(np.isfinite(y).all() and (y == np.rint(y)).all())
    return y.dtype.kind in "iubU"
