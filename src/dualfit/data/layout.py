"""The same matrix in another form: dense or sparse, centred, or on other columns."""

import numpy as np
from scipy import sparse

from dualfit.runtime.arrays import Array, Matrix, read_only
from dualfit.runtime.jit import jit

# Below this share of non-zeros, a kernel value is cheaper from sparse rows than from dense ones.
SPARSE_DENSITY = 0.25
FEWEST_SPARSE_FEATURES = 32  # a shorter dense row is only a few vector instructions
_DENSITY_SAMPLE = 256  # rows: enough to tell the density within a few percent
_CENTRE_SAMPLE = 64  # rows: a centre need only be within the spread
MOST_FEATURES = 2**22  # compiled loops keep a table of the features of sparse rows


def compress(X: Array) -> Matrix:
    """Return `csr_array(X)`, in one pass and with no larger temporary."""
    capacity = np.count_nonzero(X) + 1
    values = np.empty(capacity)
    features = np.empty(capacity, np.int32)
    starts = np.zeros(len(X) + 1, np.int64)
    _keep_nonzeros(read_only(X), values, features, starts)
    return sparse.csr_array((values[:-1], features[:-1], starts), shape=X.shape)


@jit
def _keep_nonzeros(X: Array, values: Array, features: Array, starts: Array) -> None:
    kept = 0
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            values[kept] = X[i, k]  # a zero is overwritten, which is quicker than a branch
            features[kept] = k
            kept += 1 if X[i, k] != 0 else 0
        starts[i + 1] = kept


def is_mostly_zero(X: Matrix) -> bool:
    """Tell whether X is multiplied faster as a sparse matrix."""
    n, d = X.shape
    if d < FEWEST_SPARSE_FEATURES:
        return False
    if not isinstance(X, np.ndarray):
        return bool(X.nnz < SPARSE_DENSITY * n * d)
    sample = X[:: n // _DENSITY_SAMPLE + 1]
    return bool(np.count_nonzero(sample) < SPARSE_DENSITY * sample.size)


def with_layout(X: Matrix, as_sparse: bool) -> Matrix:
    """Return X as a CSR matrix or as an array, with no copy if it is one already."""
    if isinstance(X, np.ndarray):
        return compress(X) if as_sparse else X
    return X if as_sparse else X.toarray()


def shifted(X: Matrix, shift: int) -> Matrix:
    """Return a sparse X, with `shift` added to every column's number."""
    X = sparse.csr_array(with_layout(X, True))
    shape = (X.shape[0], max(X.shape[1] + shift, 1))
    return sparse.csr_array((X.data, X.indices + shift, X.indptr), shape)


def fastest_layout(X: Matrix) -> Matrix:
    """Return X sparse or dense as its values suggest, however the user stored it."""
    return with_layout(X, is_mostly_zero(X))


def typical_row(X: Matrix, among: Array | None = None) -> Array:
    """Return a centre that outliers do not drag: the columns' medians over a sample of rows.

    It is zero for a sparse column with any zero in it, so that centring keeps X as sparse.
    """
    among = np.arange(X.shape[0]) if among is None else among
    among = among[:: len(among) // _CENTRE_SAMPLE + 1]
    if isinstance(X, np.ndarray):
        return np.sort(X[among], axis=0)[len(among) // 2]
    centre = np.zeros(X.shape[1])
    first = min(X.shape[0], _CENTRE_SAMPLE)
    if np.bincount(X.indices[: X.indptr[first]]).max(initial=0) == first:  # else none is full
        filled = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0])
        centre[filled] = typical_row(X[among][:, filled].toarray())
    return centre


def centred(X: Matrix, centre: Array) -> Matrix:
    """Return X less its `typical_row`."""
    if isinstance(X, np.ndarray):
        return X - centre
    return sparse.csr_array((X.data - centre[X.indices], X.indices, X.indptr), shape=X.shape)


def without_empty_columns(*matrices: Matrix) -> tuple[Array | None, list[Matrix]]:
    """Return the columns in use, if there are too many to tabulate, and the matrices on those."""
    if isinstance(matrices[0], np.ndarray) or matrices[0].shape[1] <= MOST_FEATURES:
        return None, list(matrices)
    used = np.unique(np.concatenate([[0], *(X.indices for X in matrices)]))
    return used, [
        sparse.csr_array(
            (X.data, np.searchsorted(used, X.indices), X.indptr), shape=(X.shape[0], len(used))
        )
        for X in matrices
    ]
