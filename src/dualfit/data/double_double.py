"""The residual and gradient of least squares in double-double arithmetic, about 32 digits.

A number is a pair (high, low) of floats. Sums and products of floats are split into such pairs
without error, so offsets and large residuals cancel without taking the answer's digits with them.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from scipy import sparse

from dualfit.data.local import LocalMatrix
from dualfit.data.rows import Rows, span
from dualfit.runtime.arrays import Array, column_dots
from dualfit.runtime.jit import strict_jit, strict_leaf
from dualfit.runtime.threads import parallel_map, split

CHUNK_VALUES = 2**20
_fractions: Any = np.frompyfunc(Fraction, 1, 1)
Pair = tuple[float, float]


class Exact(NamedTuple):
    """At the best intercept: the weighted residual, its squares and the negated gradient."""

    residual: Array | None
    squares: Array
    pull: Array
    intercept: Array


def exact_residual(design: LocalMatrix, Y: Array, H: Array, penalty: Array) -> Exact:
    """`pull` is Aᵀr − penalty · H, the negated gradient of ridge, rounded once."""
    residual, intercept, totals = _sweep(design, Y, H)
    result, weighted = np.empty(H.T.shape), (residual * design.root).T
    _finish(totals, np.broadcast_to(penalty, H.shape).T.copy(), np.array(H.T, order="C"), result)
    return Exact(weighted, column_dots(weighted, weighted), result.T, intercept)


def chunk_sums(design: LocalMatrix, Y: Array, H: Array, intercept: Array) -> tuple[Array, Array]:
    """For r = Y − XH − intercept: [r 1]ᵀW[X 1] as fractions, which add exactly, and Σ w r²."""
    ones = np.ones((design.n_rows, 1))
    X = sparse.hstack([design.X, ones], "csr") if design.is_sparse else np.hstack([design.X, ones])
    H = np.pad(np.vstack([H, intercept]), [(0, 0), (0, 1)])
    residual, _, totals = _sweep(type(design)(X, design.weights, False, 1), np.hstack([Y, ones]), H)
    sums = _fractions(totals).sum(axis=(0, 1))
    return sums, residual[:-1] ** 2 @ design.root**2


def of_sums(
    sums: Array, squares: Array, H: Array, penalty: Array, intercept: Array, centred: bool
) -> Exact:
    """`exact_residual`, from the total of `chunk_sums`."""
    mean = sums[:-1, -1] / sums[-1, -1] * centred
    pull = (sums[:-1, :-1] - np.outer(mean, sums[-1, :-1])).T - _fractions(penalty) * _fractions(H)
    squares = np.maximum(squares - (mean * sums[:-1, -1]).astype(float), 0)
    return Exact(None, squares, pull.astype(float), intercept + mean.astype(float))


@strict_jit
def exact_dot(a: Array, b: Array) -> float:
    """aᵀb, rounded once."""
    high = low = 0.0
    for j in range(len(a)):
        high, low = _add_product(high, low, a[j], b[j], 0.0)
    return high + low


def _sweep(design: LocalMatrix, Y: Array, H: Array) -> tuple[Array, Array, Array]:
    """The residual, the intercept, and each thread's part of XᵀWr as a pair."""
    (n, t), k = Y.shape, design.n_columns
    weights = np.ones(n) if design.weights is None else np.array(design.weights)
    H, Y, residual = np.array(H.T, order="C"), np.array(Y.T, order="C"), np.empty((2, t, n))
    chunks = split(n, design.stored * t // CHUNK_VALUES)
    whole = Rows.of(design.X.astype(np.float64, copy=False)) if len(chunks) == 1 else None

    def rows_of(chunk: slice) -> Rows:
        return whole or Rows.of(design.X[chunk].astype(np.float64, copy=False))

    def subtract(chunk: slice) -> None:
        _subtract_products(rows_of(chunk), chunk.start, Y, H, residual)

    def pull(part: slice) -> Array:
        total = np.zeros((2, t, k))
        for chunk in chunks[part]:
            _add_rows(rows_of(chunk), chunk.start, weights, residual, total)
        return total

    parallel_map(subtract, chunks, design.threads)
    intercept = np.zeros(t)
    if design.centred:
        _centre(weights, residual, intercept)
    totals = parallel_map(pull, split(len(chunks), design.threads), design.threads)
    return residual[0], intercept, np.array(totals)


@intrinsic
def _fused_multiply_add(_typing: Any, _a: Any, _b: Any, _c: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.fma(*values)

    return types.float64(types.float64, types.float64, types.float64), emit


@strict_leaf
def _sum(a: float, b: float) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@strict_leaf
def _add_product(high: float, low: float, a: float, b: float, b_low: float) -> Pair:
    """(high, low) + a · (b, b_low)."""
    product = a * b
    high, error = _sum(high, product)
    return high, low + (error + (_fused_multiply_add(a, b, -product) + a * b_low))


@strict_jit
def _subtract_products(rows: Rows, first: int, Y: Array, H: Array, residual: Array) -> None:
    for target in range(len(H)):
        h = H[target]
        for i in range(len(rows.starts) - 1):
            start, stop = span(rows, i)
            high, low = Y[target, first + i], 0.0
            for p in range(start, stop):
                feature = np.uint64(rows.features[p]) if rows.is_sparse else p - start
                high, low = _add_product(high, low, -rows.values[p], h[feature], 0.0)
            residual[0, target, first + i], residual[1, target, first + i] = _sum(high, low)


@strict_jit
def _centre(weights: Array, residual: Array, intercept: Array) -> None:
    """Subtract the weighted mean, then the mean of what its rounding left, and once more."""
    total_weight = 0.0
    for weight in weights:
        total_weight += weight
    for target in range(len(intercept)):
        highs, lows = residual[0, target], residual[1, target]
        for _ in range(3):
            high = low = 0.0
            for i in range(len(weights)):
                high, low = _add_product(high, low, weights[i], highs[i], lows[i])
            mean = (high + low) / total_weight
            intercept[target] += mean
            for i in range(len(weights)):
                high, low = _sum(highs[i], -mean)
                highs[i], lows[i] = _sum(high, low + lows[i])


@strict_jit
def _add_rows(rows: Rows, first: int, weights: Array, residual: Array, total: Array) -> None:
    for target in range(total.shape[1]):
        highs, lows = total[0, target], total[1, target]
        for i in range(len(rows.starts) - 1):
            start, stop = span(rows, i)
            high, low = residual[0, target, first + i], residual[1, target, first + i]
            high, low = _add_product(0.0, 0.0, weights[first + i], high, low)
            for p in range(start, stop):
                j = np.uint64(rows.features[p]) if rows.is_sparse else p - start
                highs[j], lows[j] = _add_product(highs[j], lows[j], rows.values[p], high, low)


@strict_jit
def _finish(totals: Array, penalty: Array, H: Array, result: Array) -> None:
    for target in range(len(H)):
        for j in range(H.shape[1]):
            high, low = _add_product(0.0, 0.0, -penalty[target, j], H[target, j], 0.0)
            for total in totals:
                high, low = _add_product(high, low, 1.0, total[0, target, j], total[1, target, j])
            result[target, j] = high + low
