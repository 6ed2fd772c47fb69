"""Products with chosen rows, light enough to be taken hundreds of times in a fit.

Each row is read where it lies, and the origin comes off it on the way.
"""

from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from dualfit.data.products import sparse_gram
from dualfit.data.rows import Rows, span, sparse_add, sparse_dot
from dualfit.runtime.arrays import Array, multiply
from dualfit.runtime.jit import inlined, jit
from dualfit.runtime.lanes import aligned
from dualfit.runtime.threads import checkpoint, parallel_map, split

PARALLEL_VALUES = 200_000  # fewer for each thread are multiplied before the thread has started
TASK_VALUES = 2**25  # a compiled call on more would keep Ctrl-C waiting
BLOCK_VALUES = 2**16  # the rows that are copied for BLAS stay in the cache
BLOCK_HEIGHT = 4  # rows for each column, to repay adding a block's Gram matrix to the total
TALL_ENOUGH = 1024  # rows: a taller block takes more memory, and hardly less time
GRAM_SPEEDUP = 16  # of a multiply-add in a Gram matrix, over reading a value
CACHED_SUMS = 2**14  # so many sums stay in the cache while every column is added to them


class ShiftedRows(NamedTuple):
    """The rows of Z are the `rows` less the `origin`, unless they are sparse or it is empty."""

    rows: Rows
    origin: Array
    row_length: float  # the mean number of values in a row, and one for finding it


def _parts(values: float, count: int, threads: int) -> list[slice]:
    """Split so many rows, which hold so many `values`, into tasks."""
    tasks = int(max(min(threads, values // PARALLEL_VALUES), values // TASK_VALUES))
    return split(count, tasks) if tasks > 1 and count else [slice(0, count)]


def _total(function: Callable[[slice], Array], parts: list[slice], threads: int) -> Array:
    if len(parts) == 1:
        return function(parts[0])
    return np.asarray(reduce(iadd, parallel_map(function, parts, threads)))


def squares(Z: ShiftedRows) -> tuple[Array, Array]:
    """Return the sums of squares of the rows, and those of the columns."""
    of_rows = np.empty(len(Z.rows.starts) - 1)
    of_columns = np.zeros(Z.rows.n_features)
    _add_squares(Z.rows, Z.origin, of_rows, of_columns)
    return of_rows, of_columns


def packed(Z: ShiftedRows, index: Array) -> ShiftedRows:
    """Return a float32 copy of the dense rows Z[index], which is several times as quick to read."""
    copy = aligned(len(index), Z.rows.n_features, np.float32)
    _gather(Z.rows, Z.origin, index, np.ones(len(index)), copy)
    return ShiftedRows(Rows.of(copy), np.empty(0), Z.row_length)


def matmul(Z: ShiftedRows, index: Array, w: Array, threads: int) -> Array:
    """Return Z[index] @ w."""
    out = np.empty(len(index))
    parts = _parts(len(index) * Z.row_length, len(index), threads)
    if len(parts) == 1:
        _times(Z.rows, Z.origin, index, w, out)
    else:
        parallel_map(lambda i: _times(Z.rows, Z.origin, index[i], w, out[i]), parts, threads)
    return out


def rmatmul(Z: ShiftedRows, index: Array, weights: Array, threads: int) -> Array:
    """Return weights @ Z[index]. A row whose weight is zero is not read."""

    def total(part: slice) -> Array:
        out = np.zeros(Z.rows.n_features)
        _combine(Z.rows, Z.origin, index[part], weights[part], out)
        return out

    return _total(total, _parts(len(index) * Z.row_length, len(index), threads), threads)


def gram(Z: ShiftedRows, index: Array, weights: Array, threads: int) -> Array:
    """Return Z[index]ᵀ diag(weights) Z[index], and weights @ Z[index] as one more line."""
    add_up = _sparse_gram if Z.rows.is_sparse else _dense_gram
    work = int(len(index) * Z.row_length * (1 + Z.row_length / GRAM_SPEEDUP))
    repaid = 2 * len(index) // Z.rows.n_features  # each thread has a whole matrix of its own
    parts = split(len(index), min(threads, repaid, work // PARALLEL_VALUES)) or [slice(0)]
    return _total(lambda part: add_up(Z, index[part], weights[part]), parts, threads)


def _sparse_gram(Z: ShiftedRows, index: Array, weights: Array) -> Array:
    return sparse_gram(Z.rows, index, weights)


def _dense_gram(Z: ShiftedRows, index: Array, weights: Array) -> Array:
    d = Z.rows.n_features
    G = np.zeros((d + 1, d))
    height = max(BLOCK_VALUES // d, min(BLOCK_HEIGHT * d, TALL_ENOUGH))
    for combine, chosen in ((np.add, weights > 0), (np.subtract, weights < 0)):
        rows = index[chosen]
        roots = np.sqrt(abs(weights[chosen]))
        for block in split(len(rows), len(rows) // height):
            checkpoint()
            A = np.empty((block.stop - block.start, d))
            _gather(Z.rows, Z.origin, rows[block], roots[block], A)
            combine(G[:d], multiply(A.T, A), out=G[:d])
            combine(G[d], multiply(roots[block], A), out=G[d])
    return G


def normal_times(
    Z: ShiftedRows, weights: Array, v: Array, shifts: Array, threads: int
) -> tuple[Array, Array]:
    """Return u = weights · (Zv + shifts) and Zᵀu, reading each row once."""
    u = np.empty(len(weights))

    def total(part: slice) -> Array:
        out = np.zeros(Z.rows.n_features)
        _normal(Z.rows, Z.origin, part.start, weights[part], v, shifts[part], u[part], out)
        return out

    return u, _total(total, _parts(len(u) * Z.row_length, len(u), threads), threads)


def row_products(X: Array, w: Array, threads: int) -> Array:
    """Return X @ w in float64, for a contiguous X, with no copy. NaN shows even where w is zero."""
    is_by_column = not X.flags.c_contiguous
    lines = Rows.of(X.T if is_by_column else X)
    origin = np.zeros(len(w))
    out = np.empty(X.shape[0])

    def fill(part: slice) -> None:
        if is_by_column:
            _column_times(lines, part.start, w, out[part])
        else:
            _times(lines, origin, np.arange(part.start, part.stop), w, out[part])

    parallel_map(fill, _parts(X.size, len(out), threads), threads)
    return out


@inlined
def row_dot(rows: Rows, origin: Array, i: int, w: Array) -> float:
    """Return (row i − origin)ᵀw."""
    if rows.is_sparse:
        return sparse_dot(rows, i, w)
    row = rows.values[rows.starts[i] :]
    total = 0.0
    if len(origin):
        for k in range(len(w)):
            total += (row[k] - origin[k]) * w[k]
    else:
        for k in range(len(w)):
            total += row[k] * w[k]
    return total


@inlined
def add_row(rows: Rows, origin: Array, i: int, factor: float, w: Array) -> None:
    """Add factor · (row i − origin) to w."""
    if rows.is_sparse:
        sparse_add(rows, i, factor, w)
        return
    row = rows.values[rows.starts[i] :]
    if len(origin):
        for k in range(len(w)):
            w[k] += factor * (row[k] - origin[k])
    else:
        for k in range(len(w)):
            w[k] += factor * row[k]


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
        row = rows.values[rows.starts[index[k]] :]
        line = out[k]
        for j in range(len(line)):
            line[j] = factors[k] * (row[j] - origin[j])


@jit
def _add_squares(rows: Rows, origin: Array, of_rows: Array, of_columns: Array) -> None:
    for i in range(len(of_rows)):
        start, stop = span(rows, i)
        total = 0.0
        if rows.is_sparse:
            for p in range(start, stop):
                square = np.float64(rows.values[p]) ** 2
                total += square
                of_columns[rows.features[p]] += square
        else:
            row = rows.values[start:stop]
            for k in range(len(row)):
                square = (row[k] - origin[k]) ** 2
                total += square
                of_columns[k] += square
        of_rows[i] = total
