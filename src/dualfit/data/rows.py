"""Dense and sparse rows in the one form that compiled loops read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualfit.runtime.arrays import EPS, SMALLEST_SQUARES, Array, Matrix, read_only
from dualfit.runtime.jit import inlined, jit, leaf, strict_leaf
from dualfit.runtime.lanes import prefetch

PREFETCHED_VALUES = 64  # after so many, the processor fetches the rest of a row by itself
VALUES_PER_LINE = 8  # of the cache
FEATURES_PER_LINE = 16
_ONE: int = np.uint64(1)  # type: ignore[assignment]  # as `span` gives
_NO_FEATURES = read_only(np.empty(0, np.uint32))


def row_count(X: Any) -> int:
    """Count the rows of an array, a data frame or a list."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Array | slice) -> Any:
    """Return some rows of an array, a data frame or a list."""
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
        """Return a view of an array, or of a CSR matrix with no repeated entries."""
        n, d = X.shape
        if isinstance(X, np.ndarray):
            starts = np.arange(n + 1) * d
            return cls(read_only(X.reshape(-1)), _NO_FEATURES, read_only(starts), d, False)
        features = X.indices.astype(np.int32, copy=False).view(np.uint32)
        starts = X.indptr.astype(np.int64, copy=False)
        return cls(read_only(X.data), read_only(features), read_only(starts), d, True)

    def frozen(self) -> "Rows":
        """Return them read-only again, as after a pickle, so that nothing is compiled anew."""
        return Rows(
            read_only(self.values), read_only(self.features), read_only(self.starts), *self[3:]
        )

    def astype(self, dtype: type) -> "Rows":
        return self._replace(values=read_only(self.values.astype(dtype, copy=False)))

    def moments(self, about: float = 0.0) -> Array:
        """Return Σₖ (xₖ − about) and Σₖ (xₖ − about)², for each row."""
        moments = np.empty((2, len(self.starts) - 1))
        _sum_moments(self, about, moments)
        return moments

    def squared_norms(self) -> Array:
        return self.moments()[1]


@leaf
def span(rows: Rows, i: int) -> tuple[int, int]:
    """Return where row i is stored. Unsigned positions spare indexing its test for negatives."""
    return np.uint64(rows.starts[i]), np.uint64(rows.starts[i + 1])  # type: ignore[return-value]


@inlined
def prefetch_row(rows: Rows, i: int) -> None:
    """Ask memory for the start of row i. A fixed length spares the loops a mispredicted end."""
    start = rows.starts[i]
    for p in range(0, PREFETCHED_VALUES, VALUES_PER_LINE):
        prefetch(rows.values, start + p)
    if rows.is_sparse:
        for p in range(0, PREFETCHED_VALUES, FEATURES_PER_LINE):
            prefetch(rows.features, start + p)


@strict_leaf  # as written, since a vectorised gather is slower than plain loads
def sparse_dot(rows: Rows, i: int, w: Array) -> float:
    """Return (row i)ᵀw, from two sums, so that neither waits for its last addition."""
    p, stop = span(rows, i)
    values = rows.values
    features = rows.features
    even = odd = 0.0
    while p + _ONE < stop:
        even += values[p] * w[features[p]]
        odd += values[p + _ONE] * w[features[p + _ONE]]
        p += _ONE + _ONE
    return even + odd + (values[p] * w[features[p]] if p < stop else 0.0)


@leaf
def sparse_add(rows: Rows, i: int, factor: float, w: Array) -> None:
    """Add factor · row i to w."""
    start, stop = span(rows, i)
    for p in range(start, stop):
        w[rows.features[p]] += factor * rows.values[p]


@jit
def _sum_moments(rows: Rows, about: float, moments: Array) -> None:
    for i in range(moments.shape[1]):
        start, stop = span(rows, i)
        zeros = rows.n_features - np.int64(stop - start)
        first = -about * zeros
        second = about * about * zeros
        for p in range(start, stop):
            deviation = rows.values[p] - about
            first += deviation
            second += deviation * deviation
        moments[0, i] = first
        moments[1, i] = second


def entry_variance(moments: Callable[[float], Array], weights: Array, n_features: int) -> float:
    """Return `X.var()`, with row i counted `weights[i]` times, from the rows' `Rows.moments`."""
    shares = weights / (weights.sum() * n_features)
    with np.errstate(over="ignore", invalid="ignore"):  # the kernel matrix reports an overflow
        mean = (moments(0.0)[0] * shares).sum()
        about_mean = moments(mean)
        drift, spread = (about_mean * shares).sum(axis=1)
        if spread < SMALLEST_SQUARES and 0 < abs(about_mean[0]).max() < SMALLEST_SQUARES**0.5:
            raise ValueError("X is so small that its squares underflow. Scale it.")
        variance = float(spread - drift * drift)
        return variance if variance > (EPS * mean) ** 2 else 0.0
