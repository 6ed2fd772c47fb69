"""The residual and gradient of least squares in double-double arithmetic, about 32 digits.

A number is a pair (high, low) of floats. Sums and products of floats are split into such pairs
without error, as Dekker showed. So offsets and large residuals cancel without taking the answer's
digits with them.
"""

from collections.abc import Callable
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

CHUNK_VALUES = 2**20  # a compiled call on more would keep Ctrl-C waiting
CENTRING_PASSES = 3  # each takes off what the rounding of the last one's mean has left
_fractions: Callable[[Array], Array] = np.frompyfunc(Fraction, 1, 1)
Pair = tuple[float, float]


class Exact(NamedTuple):
    """What ridge has at the best intercept. The residual is weighted, and None on shards."""

    residual: Array | None
    squares: Array
    negative_gradient: Array  # Aᵀr − penalty · H, rounded once
    intercept: Array


def exact_residual(design: LocalMatrix, Y: Array, H: Array, penalty: Array) -> Exact:
    """Measure the coefficients H, one column for each of Y's."""
    residual, intercept, totals = _sweep(design, Y, H)
    weighted = (residual * design.root).T
    result = np.empty(H.T.shape)
    _finish(totals, np.broadcast_to(penalty, H.shape).T.copy(), np.array(H.T, order="C"), result)
    return Exact(weighted, column_dots(weighted, weighted), result.T, intercept)


def chunk_sums(design: LocalMatrix, Y: Array, H: Array, intercept: Array) -> tuple[Array, Array]:
    """For r = Y − XH − intercept, return [r 1]ᵀW[X 1] as exact fractions, and Σ w r²."""
    ones = np.ones((design.n_rows, 1))
    if isinstance(design.X, np.ndarray):
        X = np.hstack([design.X, ones])
    else:
        X = sparse.hstack([design.X, ones], "csr")
    H = np.pad(np.vstack([H, intercept]), [(0, 0), (0, 1)])
    residual, _, totals = _sweep(type(design)(X, design.weights, False, 1), np.hstack([Y, ones]), H)
    sums = _fractions(totals).sum(axis=(0, 1))
    return sums, residual[:-1] ** 2 @ design.root**2


def of_sums(
    sums: Array, squares: Array, H: Array, penalty: Array, intercept: Array, centred: bool
) -> Exact:
    """Return what `exact_residual` does, from the total of `chunk_sums`."""
    residual_sums = sums[:-1, -1]
    mean = residual_sums / sums[-1, -1] if centred else 0 * residual_sums
    correlations = (sums[:-1, :-1] - np.outer(mean, sums[-1, :-1])).T
    negative_gradient = correlations - _fractions(penalty) * _fractions(H)
    squares = np.maximum(squares - (mean * residual_sums).astype(float), 0)
    return Exact(None, squares, negative_gradient.astype(float), intercept + mean.astype(float))


@strict_jit
def exact_dot(a: Array, b: Array) -> float:
    """Return aᵀb, rounded once."""
    high = low = 0.0
    for j in range(len(a)):
        high, low = _add_product(high, low, a[j], b[j], 0.0)
    return high + low


def _sweep(design: LocalMatrix, Y: Array, H: Array) -> tuple[Array, Array, Array]:
    """Return the residual, the intercept, and each thread's part of XᵀWr as a pair."""
    n_rows, n_targets = Y.shape
    weights = np.ones(n_rows) if design.weights is None else np.array(design.weights)
    H = np.array(H.T, order="C")
    Y = np.array(Y.T, order="C")
    residual = np.empty((2, n_targets, n_rows))
    chunks = split(n_rows, design.stored * n_targets // CHUNK_VALUES)
    whole = Rows.of(design.X.astype(np.float64, copy=False)) if len(chunks) == 1 else None

    def rows_of(chunk: slice) -> Rows:
        return whole or Rows.of(design.X[chunk].astype(np.float64, copy=False))

    def subtract(chunk: slice) -> None:
        _subtract_products(rows_of(chunk), chunk.start, Y, H, residual)

    def correlations(part: slice) -> Array:
        total = np.zeros((2, n_targets, design.n_columns))
        for chunk in chunks[part]:
            _add_rows(rows_of(chunk), chunk.start, weights, residual, total)
        return total

    parallel_map(subtract, chunks, design.threads)
    intercept = np.zeros(n_targets)
    if design.centred:
        _centre(weights, residual, intercept)
    totals = parallel_map(correlations, split(len(chunks), design.threads), design.threads)
    return residual[0], intercept, np.array(totals)


@intrinsic
def _fused_multiply_add(_typing: Any, _a: Any, _b: Any, _c: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.fma(*values)

    return types.float64(types.float64, types.float64, types.float64), emit


@strict_leaf
def _sum(a: float, b: float) -> Pair:
    """Return a + b and its rounding error, by Knuth's two-sum."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@strict_leaf
def _add_product(high: float, low: float, a: float, b: float, b_low: float) -> Pair:
    """Return (high, low) + a · (b, b_low). A fused multiply-add gives the product's error."""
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
    """Move the weighted mean from the residual to the intercept."""
    total_weight = 0.0
    for weight in weights:
        total_weight += weight
    for target in range(len(intercept)):
        highs, lows = residual[0, target], residual[1, target]
        for _ in range(CENTRING_PASSES):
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
