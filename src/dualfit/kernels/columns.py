"""Sparse rows on only the columns that are in use, so that empty ones cost nothing."""

import numpy as np
from scipy import sparse

from dualfit.data.layout import MOST_FEATURES, with_layout
from dualfit.data.used_columns import stored_columns
from dualfit.runtime.arrays import Array, Matrix

FEW_COLUMNS = 2**14  # a table of so many costs no more than renumbering them


def columns_in_use(X: Matrix) -> Array | None:
    """Return the columns of a wide, sparse X that have entries, or None if it may stay as it is."""
    if isinstance(X, np.ndarray) or X.shape[1] <= max(FEW_COLUMNS, min(X.nnz, MOST_FEATURES)):
        return None
    return stored_columns(X) if X.nnz else np.zeros(1, np.int64)


def on_columns(X: Matrix, used: Array | None, rest_norm: int | None = None) -> Matrix:
    """Return X[:, used], at a cost that does not depend on X's width.

    Given a `rest_norm`, 1 or 2, one more column holds that norm of each row's other entries.
    """
    if used is None:
        return X
    X = with_layout(X, True)
    n = X.shape[0]
    places = np.searchsorted(used, X.indices)
    is_used = used.take(places, mode="clip") == X.indices
    starts = np.concatenate([[0], is_used.cumsum()])[X.indptr]
    values = X.data[is_used].astype(np.float64, copy=False)
    places = places[is_used]
    if rest_norm is None:
        return sparse.csr_array((values, places, starts), (n, len(used)))
    owners = np.arange(n).repeat(np.diff(X.indptr))[~is_used]
    powers = abs(X.data[~is_used].astype(np.float64)) ** rest_norm
    rest = np.bincount(owners, powers, n) ** (1 / rest_norm)
    values = np.insert(values, starts[1:], rest)
    places = np.insert(places, starts[1:], len(used))
    return sparse.csr_array((values, places, starts + np.arange(n + 1)), (n, len(used) + 1))
