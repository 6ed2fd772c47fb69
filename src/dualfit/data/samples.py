"""Products with chosen rows of X − origin, light enough to be taken hundreds of times in a fit."""

import math
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np

from dualfit.data.dense import DenseMatrix
from dualfit.data.heavy import heavy_columns
from dualfit.data.layout import centred, with_layout
from dualfit.data.products import sparse_gram
from dualfit.data.rows import Rows, span, sparse_add, sparse_dot
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix, inner, multiply, require_finite
from dualfit.runtime.jit import jit, leaf
from dualfit.runtime.threads import checkpoint, parallel_map, split

PARALLEL_VALUES = 200_000  # for each thread
TASK_VALUES = 2**25
BLOCK_VALUES = 2**16
CACHED_SUMS = 2**14
SMALL_WORK = 2**22
LARGEST_SQUARES = 1e150
MOST_PRODUCT_ROWS = 12_000  # more take as long as a thousand passes over X


class Samples:
    """`index` arrays name rows of A = X − origin. A dense X is not copied."""

    def __init__(self, X: Matrix, origin: Array) -> None:
        self.centre = origin
        if not isinstance(X, np.ndarray) and origin.any():
            X, origin = centred(X, origin), np.zeros(len(origin))
        self.X, self.rows, self.origin = X, Rows.of(X), origin
        self.n_features, self.row_length = X.shape[1], len(self.rows.values) / X.shape[0] + 1
        self.squared_norms, self.column_squares = np.empty(X.shape[0]), np.zeros(X.shape[1])
        _measure(self.rows, origin, self.squared_norms, self.column_squares)
        if not self.column_squares.max() < LARGEST_SQUARES:
            require_finite(X, "X")
            raise ValueError("X holds values so large that their squares overflow. Scale them.")

        is_small = (
            X.shape[0] * X.shape[1] * min(X.shape) <= SMALL_WORK
            and X.shape[0] * X.shape[1] <= BLOCK_VALUES
        )
        self.small = with_layout(X, False) - origin if is_small else None  # A itself
        self.products: Array | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, rows=state["rows"].frozen())

    @cached_property
    def heavy(self) -> Array:
        return heavy_columns(self.column_squares, len(self.squared_norms))

    @cached_property
    def spreads(self) -> Array:
        """The root mean square of each column."""
        return np.asarray(np.sqrt(self.column_squares / len(self.squared_norms)))

    def term_sizes(self, weights: Array) -> Array:
        """Bound the sum of the terms' sizes in each entry of `combine`, by Cauchy and Schwarz."""
        return self.spreads * math.sqrt(len(self.squared_norms) * inner(weights, weights))

    def hold_products(self, threads: int, rows_per_feature: float = 4) -> None:
        """Keep AAᵀ, if there are at most so many rows, and it saves time."""
        n = len(self.squared_norms)
        is_tall = n > min(rows_per_feature * self.n_features, MOST_PRODUCT_ROWS)
        if self.products is not None or is_tall or len(self.heavy):
            return
        if self.small is not None:
            self.products = multiply(self.small, self.small.T) if 2 * self.n_features > n else None
        elif not self.rows.is_sparse and memory.fits(16.0 * (threads + 1) * n * n):
            design = DenseMatrix(self.X, None, False, threads)
            design.assume(self.origin, np.zeros(self.n_features), self.column_squares)
            self.products = design.row_gram(None)

    def _parts(self, count: int, threads: int) -> list[slice]:
        values = int(count * self.row_length)
        return split(count, max(min(threads, values // PARALLEL_VALUES), values // TASK_VALUES))

    def matmul(self, index: Array, w: Array, threads: int) -> Array:
        """A[index] @ w."""
        rows, out = self.rows, np.empty(len(index))
        if self.small is not None:
            _times(rows, self.origin, index, w, out)
            return out
        parts = self._parts(len(index), threads)
        parallel_map(lambda i: _times(rows, self.origin, index[i], w, out[i]), parts, threads)
        return out

    def combine(self, index: Array, weights: Array, threads: int) -> Array:
        """weights @ A[index]."""

        def total(part: slice) -> Array:
            out = np.zeros(self.n_features)
            _combine(self.rows, self.origin, index[part], weights[part], out)
            return out

        if self.small is not None:
            return total(slice(None))
        parts = self._parts(len(index), threads) or [slice(0)]
        return np.asarray(reduce(iadd, parallel_map(total, parts, threads)))

    def gram(self, index: Array, weights: Array, threads: int) -> Array:
        """A[index]ᵀ diag(weights) A[index]."""
        d = self.n_features

        def total(part: slice) -> Array:
            if self.rows.is_sparse:
                return sparse_gram(self.rows, index[part], weights[part])
            G, chosen, roots = np.zeros((d, d)), index[part], np.sqrt(weights[part])
            blocks = split(len(chosen), len(chosen) // max(BLOCK_VALUES // d, 4 * d))
            for block in blocks:
                checkpoint()
                A = np.empty((block.stop - block.start, d))
                _gather(self.rows, self.origin, chosen[block], roots[block], A)
                G += multiply(A.T, A)
            return G

        work = int(len(index) * self.row_length * (1 + self.row_length / 16))
        parts = split(len(index), min(threads, work // PARALLEL_VALUES)) or [slice(0)]
        return np.asarray(reduce(iadd, parallel_map(total, parts, threads)))

    def normal_times(
        self, weights: Array, v: Array, shifts: Array, threads: int
    ) -> tuple[Array, Array]:
        """u = weights · (Av + shifts), and Aᵀu, reading each row once."""
        u = np.empty(len(weights))

        def total(part: slice) -> Array:
            out = np.zeros(self.n_features)
            _normal(
                self.rows, self.origin, part.start, weights[part], v, shifts[part], u[part], out
            )
            return out

        return u, reduce(iadd, parallel_map(total, self._parts(len(u), threads), threads))

    @cached_property
    def heavy_values(self) -> Array:
        if not len(self.heavy):
            return np.empty((len(self.squared_norms), 0))
        return with_layout(self.X[:, self.heavy], False) - self.origin[self.heavy]

    def row_gram(self, index: Array) -> Array:
        """A[index] A[index]ᵀ, without the `heavy` columns."""
        if self.products is not None:
            return self.products.take(index, 0).take(index, 1)
        if self.rows.is_sparse and self.small is None:
            columns = self.X[index].T.tocsr()
            for j in self.heavy:
                columns.data[columns.indptr[j] : columns.indptr[j + 1]] = 0
            return sparse_gram(Rows.of(columns))
        A = self.X[index] - self.origin if self.small is None else self.small[index]
        A[:, self.heavy] = 0
        return multiply(A, A.T)


def row_products(X: Array, w: Array, threads: int) -> Array:
    """X @ w in float64, for a contiguous X, with no copy. NaN shows even where w is zero."""
    is_by_column = not X.flags.c_contiguous
    lines, out, origin = Rows.of(X.T if is_by_column else X), np.empty(X.shape[0]), np.zeros(len(w))

    def fill(part: slice) -> None:
        if is_by_column:
            _column_times(lines, part.start, w, out[part])
        else:
            _times(lines, origin, np.arange(part.start, part.stop), w, out[part])

    count = max(min(threads, X.size // PARALLEL_VALUES), X.size // TASK_VALUES)
    parallel_map(fill, split(len(out), count), threads)
    return out


@leaf
def row_dot(rows: Rows, origin: Array, i: int, w: Array) -> float:
    """(row i − origin)ᵀw. Sparse rows have no origin."""
    if rows.is_sparse:
        return sparse_dot(rows, i, w)
    row, total = rows.values[rows.starts[i] :], 0.0
    for k in range(len(w)):
        total += (row[k] - origin[k]) * w[k]
    return total


@leaf
def add_row(rows: Rows, origin: Array, i: int, factor: float, w: Array) -> None:
    """w += factor · (row i − origin)."""
    if rows.is_sparse:
        sparse_add(rows, i, factor, w)
    else:
        row = rows.values[rows.starts[i] :]
        for k in range(len(w)):
            w[k] += factor * (row[k] - origin[k])


@jit
def _times(rows: Rows, origin: Array, index: Array, w: Array, out: Array) -> None:
    for k in range(len(index)):
        out[k] = row_dot(rows, origin, index[k], w)


@jit
def _column_times(columns: Rows, first: int, w: Array, out: Array) -> None:
    for start in range(0, len(out), CACHED_SUMS):
        sums = out[start : start + CACHED_SUMS]
        for k in range(len(sums)):
            sums[k] = 0.0
        for j in range(len(w)):
            column = columns.values[columns.starts[j] + first + start :]
            for k in range(len(sums)):
                sums[k] += w[j] * column[k]


@jit
def _combine(rows: Rows, origin: Array, index: Array, weights: Array, out: Array) -> None:
    for k in range(len(index)):
        if weights[k] != 0:
            add_row(rows, origin, index[k], weights[k], out)


@jit
def _normal(
    rows: Rows,
    origin: Array,
    first: int,
    weights: Array,
    v: Array,
    shifts: Array,
    u: Array,
    out: Array,
) -> None:
    for k in range(len(u)):
        u[k] = weights[k] * (row_dot(rows, origin, first + k, v) + shifts[k])
        add_row(rows, origin, first + k, u[k], out)


@jit
def _gather(rows: Rows, origin: Array, index: Array, factors: Array, out: Array) -> None:
    for k in range(len(index)):
        row, line = rows.values[rows.starts[index[k]] :], out[k]
        for j in range(len(line)):
            line[j] = factors[k] * (row[j] - origin[j])


@jit
def _measure(rows: Rows, origin: Array, squared_norms: Array, column_squares: Array) -> None:
    for i in range(len(squared_norms)):
        start, stop = span(rows, i)
        row, total = rows.values[start:stop], 0.0
        if rows.is_sparse:
            for p in range(start, stop):
                square = np.float64(rows.values[p]) ** 2
                total += square
                column_squares[rows.features[p]] += square
        else:
            for k in range(len(row)):
                square = (row[k] - origin[k]) ** 2
                total += square
                column_squares[k] += square
        squared_norms[i] = total
