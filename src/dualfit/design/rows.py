"""Dense and sparse rows in the one form that compiled loops read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualfit.runtime.arrays import EPS, SMALLEST_SQUARES, Array, Matrix, read_only
from dualfit.runtime.jit import jit, leaf, strict_leaf
from dualfit.runtime.lanes import prefetch

PREFETCHED_VALUES = 128
_ONE: int = np.uint64(1)  # type: ignore[assignment]  # as `span` gives
_NO_FEATURES = read_only(np.empty(0, np.uint32))


def row_count(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Array | slice) -> Any:
    """Of an array, a data frame or a list."""
    if isinstance(X, np.ndarray):
        return X[rows]
    from sklearn.utils import _safe_indexing

    return _safe_indexing(X, rows)


class Rows(NamedTuple):
    """Row i is `values[starts[i]:starts[i + 1]]`. Sparse rows name their `features`."""

    values: Array
    features: Array
    starts: Array
    n_features: int
    is_sparse: bool

    @classmethod
    def of(cls, X: Matrix) -> "Rows":
        """A view of an array, or of a CSR matrix with no repeated entries."""
        n, d = X.shape
        if isinstance(X, np.ndarray):
            starts = np.arange(n + 1) * d
            return cls(read_only(X.reshape(-1)), _NO_FEATURES, read_only(starts), d, False)
        features = X.indices.astype(np.int32, copy=False).view(np.uint32)
        starts = X.indptr.astype(np.int64, copy=False)
        return cls(read_only(X.data), read_only(features), read_only(starts), d, True)

    def frozen(self) -> "Rows":
        return Rows(
            read_only(self.values), read_only(self.features), read_only(self.starts), *self[3:]
        )

    def astype(self, dtype: type) -> "Rows":
        return self._replace(values=read_only(self.values.astype(dtype, copy=False)))

    def moments(self, about: float = 0.0) -> Array:
        """Σₖ (xₖ − about) and Σₖ (xₖ − about)², for each row."""
        moments = np.empty((2, len(self.starts) - 1))
        _sum_moments(self, about, moments)
        return moments

    def squared_norms(self) -> Array:
        return self.moments()[1]


@leaf
def span(rows: Rows, i: int) -> tuple[int, int]:
    """Where row i is stored. Unsigned, so that indexing needs no test for negative positions."""
    return np.uint64(rows.starts[i]), np.uint64(rows.starts[i + 1])  # type: ignore[return-value]


@leaf
def prefetch_row(rows: Rows, i: int) -> None:
    """Of a long row only the start, since the processor then fetches the rest by itself."""
    start, stop = rows.starts[i], rows.starts[i + 1]
    stop = stop if stop < start + PREFETCHED_VALUES else start + PREFETCHED_VALUES
    for p in range(start, stop + 7, 8):
        prefetch(rows.values, p)
    for p in range(start, (stop + 15) * rows.is_sparse, 16):
        prefetch(rows.features, p)


@strict_leaf  # as written, since a vectorised gather is slower than plain loads
def sparse_dot(rows: Rows, i: int, w: Array) -> float:
    """Two sums, so that neither waits for its last addition."""
    (p, stop), values, features = span(rows, i), rows.values, rows.features
    even = odd = 0.0
    while p + _ONE < stop:
        even += values[p] * w[features[p]]
        odd += values[p + _ONE] * w[features[p + _ONE]]
        p += _ONE + _ONE
    return even + odd + (values[p] * w[features[p]] if p < stop else 0.0)


@leaf
def sparse_add(rows: Rows, i: int, factor: float, w: Array) -> None:
    """w += factor · row i."""
    start, stop = span(rows, i)
    for p in range(start, stop):
        w[rows.features[p]] += factor * rows.values[p]


@jit
def _sum_moments(rows: Rows, about: float, moments: Array) -> None:
    for i in range(moments.shape[1]):
        start, stop = span(rows, i)
        zeros = rows.n_features - np.int64(stop - start)
        first, second = -about * zeros, about * about * zeros
        for p in range(start, stop):
            deviation = rows.values[p] - about
            first += deviation
            second += deviation * deviation
        moments[0, i], moments[1, i] = first, second


def entry_variance(moments: Callable[[float], Array], weights: Array, n_features: int) -> float:
    """`X.var()`, with row i counted `weights[i]` times, from the rows' `Rows.moments`."""
    shares = weights / (weights.sum() * n_features)
    with np.errstate(over="ignore", invalid="ignore"):  # the kernel matrix reports an overflow
        mean = (moments(0.0)[0] * shares).sum()
        drift, spread = ((about_mean := moments(mean)) * shares).sum(axis=1)
        if spread < SMALLEST_SQUARES and 0 < abs(about_mean[0]).max() < SMALLEST_SQUARES**0.5:
            raise ValueError("X is so small that its squares underflow. Scale it.")
        variance = float(spread - drift * drift)
        return variance if variance > (EPS * mean) ** 2 else 0.0


def compress(X: Array) -> Matrix:
    """`csr_array(X)`, in one pass and with no larger temporary."""
    capacity = np.count_nonzero(X) + 1
    values, features = np.empty(capacity), np.empty(capacity, np.int32)
    starts = np.zeros(len(X) + 1, np.int64)
    _keep_nonzeros(read_only(X), values, features, starts)
    return sparse.csr_array((values[:-1], features[:-1], starts), shape=X.shape)


@jit
def _keep_nonzeros(X: Array, values: Array, features: Array, starts: Array) -> None:
    kept = 0
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            values[kept], features[kept] = X[i, k], k
            kept += X[i, k] != 0
        starts[i + 1] = kept


# Below this share of non-zeros, a kernel value is cheaper from sparse rows than from dense ones.
SPARSE_DENSITY = 0.25
FEWEST_SPARSE_FEATURES = 32
_DENSITY_SAMPLE = 256


def is_mostly_zero(X: Matrix) -> bool:
    n, d = X.shape
    if d < FEWEST_SPARSE_FEATURES:
        return False
    if not isinstance(X, np.ndarray):
        return bool(X.nnz < SPARSE_DENSITY * n * d)
    sample = X[:: n // _DENSITY_SAMPLE + 1]
    return bool(np.count_nonzero(sample) < SPARSE_DENSITY * sample.size)


def with_layout(X: Matrix, as_sparse: bool) -> Matrix:
    if isinstance(X, np.ndarray):
        return compress(X) if as_sparse else X
    return X if as_sparse else X.toarray()


def shifted(X: Matrix, shift: int) -> Matrix:
    """A sparse X, with `shift` added to every column's number."""
    X = sparse.csr_array(with_layout(X, True))
    shape = (X.shape[0], max(X.shape[1] + shift, 1))
    return sparse.csr_array((X.data, X.indices + shift, X.indptr), shape)


def fastest_layout(X: Matrix) -> Matrix:
    """The same matrix, sparse or dense as its values suggest, however the user stored it."""
    return with_layout(X, is_mostly_zero(X))


_CENTRE_SAMPLE = 64


def typical_row(X: Matrix, among: Array | None = None) -> Array:
    """A centre that outliers do not drag: the columns' medians over a sample of rows.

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
    """X less its `typical_row`."""
    if isinstance(X, np.ndarray):
        return X - centre
    return sparse.csr_array((X.data - centre[X.indices], X.indices, X.indptr), shape=X.shape)


MOST_FEATURES = 2**22  # compiled loops keep a table of the features of sparse rows


def without_empty_columns(*matrices: Matrix) -> tuple[Array | None, list[Matrix]]:
    """The columns in use, if the matrices have too many to tabulate, and the matrices on those."""
    if isinstance(matrices[0], np.ndarray) or matrices[0].shape[1] <= MOST_FEATURES:
        return None, list(matrices)
    used = np.unique(np.concatenate([[0], *(X.indices for X in matrices)]))
    return used, [
        sparse.csr_array(
            (X.data, np.searchsorted(used, X.indices), X.indptr), shape=(X.shape[0], len(used))
        )
        for X in matrices
    ]
