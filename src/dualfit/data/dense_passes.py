"""Compiled passes over a contiguous array, in either order and precision, that copy nothing.

BLAS would need each block converted to float64 and moved to the origin first, which takes longer
than its product with one vector.
"""

from functools import reduce
from operator import iadd

import numpy as np

from dualfit.runtime.arrays import Array, read_only
from dualfit.runtime.jit import jit, strict_jit
from dualfit.runtime.threads import parallel_map, split

PARALLEL_VALUES = 2**18  # fewer for each thread are read before the thread has started
TASK_VALUES = 2**23  # a task of so many answers Ctrl-C soon, and its sums gather little rounding
PARALLEL_GATHERED = 2**15  # scattered values take about eight times as long
TILE_ROWS = 32  # their cache lines stay at hand while neighbouring columns are copied


def _parts(count: int, values: int, least_values: int, threads: int) -> list[slice]:
    return split(count, max(min(threads, values // least_values), values // TASK_VALUES))


def column_sums(X: Array, origin: Array, v: Array, has_squares: bool, threads: int) -> Array:
    """Return the row vᵀ(X − origin), and below it vᵀ(X − origin)² if it `has_squares`."""
    shape = (2 if has_squares else 1, X.shape[1])
    origin = read_only(origin)
    v = read_only(v)

    def of_rows(rows: slice) -> Array:
        sums = np.zeros(shape)
        _add_rows(read_only(X[rows]), origin, v[rows], sums)
        return sums

    def of_columns(columns: slice) -> Array:
        sums = np.empty((shape[0], columns.stop - columns.start))
        _sum_columns(read_only(X.T[columns]), origin[columns], v, sums)
        return sums

    if X.flags.c_contiguous:
        parts = _parts(len(X), X.size, PARALLEL_VALUES, threads)
        return np.asarray(reduce(iadd, parallel_map(of_rows, parts, threads)))
    parts = _parts(X.shape[1], X.size, PARALLEL_VALUES, threads)
    return np.hstack(parallel_map(of_columns, parts, threads))


@jit
def _add_rows(X: Array, origin: Array, v: Array, sums: Array) -> None:
    """Take four rows at a time, so that the sums are read and written less often than X."""
    n = len(X)
    linear = sums[0]
    squares = sums[-1]
    for i in range(0, n, 4):
        # Past the end, the first row stands in with no weight.
        row_b, vb = (X[i + 1], v[i + 1]) if i + 1 < n else (X[i], 0.0)
        row_c, vc = (X[i + 2], v[i + 2]) if i + 2 < n else (X[i], 0.0)
        row_d, vd = (X[i + 3], v[i + 3]) if i + 3 < n else (X[i], 0.0)
        row_a, va = X[i], v[i]
        for j in range(len(linear)):
            a, b = row_a[j] - origin[j], row_b[j] - origin[j]
            c, d = row_c[j] - origin[j], row_d[j] - origin[j]
            linear[j] += va * a + vb * b + vc * c + vd * d
        if len(sums) == 2:
            for j in range(len(squares)):
                a, b = row_a[j] - origin[j], row_b[j] - origin[j]
                c, d = row_c[j] - origin[j], row_d[j] - origin[j]
                squares[j] += va * a * a + vb * b * b + vc * c * c + vd * d * d


@jit
def _sum_columns(columns: Array, origin: Array, v: Array, sums: Array) -> None:
    for j in range(len(columns)):
        column = columns[j]
        linear = 0.0
        squares = 0.0
        for i in range(len(v)):
            value = column[i] - origin[j]
            linear += v[i] * value
            squares += v[i] * value * value
        sums[-1, j] = squares
        sums[0, j] = linear


def copy_columns(
    X: Array, index: Array, origin: Array, drift: Array, root: Array, out: Array, threads: int
) -> None:
    """Set row k of `out` to root · (X[:, index[k]] − origin[k] − drift[k])."""
    if not X.flags.forc:
        X = np.asfortranarray(X[:, index])
        index = np.arange(len(index))
    is_by_row = X.flags.c_contiguous
    values = read_only(X.ravel("K"))
    starts = index.astype(np.int64) * (1 if is_by_row else len(X))
    stride = X.shape[1] if is_by_row else 1
    tile = TILE_ROWS if is_by_row else len(X)

    def copy(part: slice) -> None:
        _copy_columns(
            values, starts[part], stride, tile, origin[part], drift[part], root, out[part]
        )

    parallel_map(copy, _parts(len(index), out.size, PARALLEL_GATHERED, threads), threads)


@strict_jit  # adding the drift to the origin first would round it away
def _copy_columns(
    values: Array,
    starts: Array,
    stride: int,
    tile: int,
    origin: Array,
    drift: Array,
    root: Array,
    out: Array,
) -> None:
    for top in range(0, len(root), tile):
        roots = root[top : top + tile]
        for k in range(len(starts)):
            column = values[starts[k] + top * stride :]
            line = out[k][top:]
            for i in range(len(roots)):
                line[i] = roots[i] * (column[np.uint64(i * stride)] - origin[k] - drift[k])
