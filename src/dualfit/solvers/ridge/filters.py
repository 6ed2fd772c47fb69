"""Multiply rows W by diag(f) Z for the filter factors f of every λ, without forming coefficients.

The factors are smooth in λ, so they have far fewer independent columns than there are λs. With many
targets, only those few are multiplied by W, and each λ's product is a mixture of theirs. What that
loses is measured for every λ and target beforehand. This is our own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array, column_dots
from dualfit.runtime.threads import checkpoint, split

MANY_TARGETS = 8  # from here on, a low rank pays: 1.5 times at 10 targets, and 3 at 100
SCALED_ROWS_TARGETS = 200  # from here on, it costs little to scale W in place of Z
#: Of each ‖diag(f) z‖: refinement's goal in float64, and the rounding of float32.
ACCURACY: dict[type, float] = {np.float64: 1e-11, np.float32: 1e-7}
MOST_CANCELLATION = 30  # among the terms of a mixture, whose rounding then costs under two digits
LEAST_WEIGHT = 1e-3  # of the largest coordinate: even a direction that y lacks keeps some digits
SINGLE_WORK = 1e8  # multiply-adds for each λ: on fewer, float32 would save only milliseconds
SINGLE_VARIANCES = (1e-10, 1e10)  # within these, float32 holds the errors' fourth powers
LEAST_SINGLE_FACTOR = 1e-15  # smaller ones would take their products out of float32's range
MOST_SINGLE_ROWS = 128  # of a block, so that a sum over them in float32 keeps six digits
PRODUCT_ROWS = 768  # of one matrix product, enough to repay reading Z
CACHED_VALUES = 2**17  # of a block of results, which then stays in the second-level cache


def score_precision(problem: Regression) -> type:
    """Return float32 for a large search on many targets, if X itself is no more precise."""
    design = problem.design
    rank = min(design.n_rows, design.n_columns)
    work = design.n_rows * rank * problem.n_targets
    variances = problem.total_squares[problem.total_squares > 0] / design.n_rows
    least, most = SINGLE_VARIANCES
    is_in_range = ((least < variances) & (variances < most)).all()
    is_large = problem.n_targets >= MANY_TARGETS and work >= SINGLE_WORK
    return np.float32 if design.is_single and is_large and is_in_range else np.float64


class Filters(NamedTuple):
    """The factors, directions × λ, as `left` times `right`, with the coordinates Z."""

    left: Array
    right: Array | None  # None is the identity
    Z: Array

    @classmethod
    def of(cls, factors: Array, Z: Array, dtype: type = np.float64) -> "Filters":
        """Compress the factors if that pays, for products in the precision `dtype`."""
        if Z.shape[1] < MANY_TARGETS or not len(Z):
            return cls(factors, None, Z)
        if (compressed := _low_rank(factors, Z, ACCURACY[dtype])) is not None:
            left, right = compressed
            return cls(left.astype(dtype), right, Z.astype(dtype, copy=False))
        if abs(factors).max(axis=0).min() < LEAST_SINGLE_FACTOR:
            dtype = np.float64
        return cls(factors.astype(dtype), None, Z.astype(dtype, copy=False))

    def blocks(self, W: Array, base: Array, scales: Array) -> Iterator[tuple[slice, Array]]:
        """Yield some rows, and their scales · (base + W diag(f) Z), as rows × λ × targets.

        `base` is rows × targets, and `scales` is rows × λ.
        """
        dtype = self.Z.dtype
        height = CACHED_VALUES // (scales.shape[1] * base.shape[1]) + 1
        if dtype == np.float32:
            height = min(height, MOST_SINGLE_ROWS)
        for rows, products in self._products(W.astype(dtype, copy=False)):
            for part in split(len(products), len(products) // height):
                own = slice(rows.start + part.start, rows.start + part.stop)
                yield own, self._mixed(products[part], base[own], scales[own])

    def _mixed(self, products: Array, base: Array, scales: Array) -> Array:
        dtype = products.dtype
        if self.right is None:
            products += base[:, None].astype(dtype, copy=False)
            products *= scales[:, :, None].astype(dtype, copy=False)
            return products
        mixtures = np.column_stack([np.ones(scales.shape[1]), self.right.T]) * scales[:, :, None]
        mixtures[~base.any(axis=1), :, 0] = 0  # their scales may be out of float32's range
        terms = np.concatenate([base[:, None], products], axis=1, dtype=dtype)
        return np.asarray(mixtures.astype(dtype, copy=False) @ terms)

    def _products(self, W: Array) -> Iterator[tuple[slice, Array]]:
        """Yield some rows, and their W diag(f) Z for each column f of `left`."""
        rank, count = self.left.shape
        targets = self.Z.shape[1]
        if targets >= SCALED_ROWS_TARGETS:
            factors = np.ascontiguousarray(self.left.T)
            for rows in split(len(W), len(W) * count // PRODUCT_ROWS):
                checkpoint()
                height = rows.stop - rows.start
                scaled = (W[rows, None, :] * factors).reshape(height * count, rank)
                yield rows, (scaled @ self.Z).reshape(height, count, targets)
            return
        terms = (self.left[:, :, None] * self.Z[:, None, :]).reshape(rank, count * targets)
        height = max(PRODUCT_ROWS, CACHED_VALUES // (count * targets))
        for rows in split(len(W), len(W) // height):
            checkpoint()
            yield rows, (W[rows] @ terms).reshape(-1, count, targets)


def _low_rank(factors: Array, Z: Array, accuracy: float) -> tuple[Array, Array] | None:
    """Truncate the SVD of the factors, weighted by the coordinates that they multiply.

    Return None if no lower rank keeps every diag(f) z to this `accuracy`.
    """
    largest = abs(factors).max(axis=0) + 1e-300
    factors = factors / largest
    shares = Z * Z / (column_dots(Z, Z) + 1e-300)

    def sizes(F: Array) -> Array:
        """Return ‖diag(f) z‖ / ‖z‖ for each column f and each target."""
        return np.asarray(np.sqrt((F * F).T @ shares))

    weights = np.sqrt(shares.sum(axis=1, keepdims=True))
    weights += LEAST_WEIGHT * weights.max() + 1e-100
    norms = np.linalg.norm(factors * weights, axis=0) + 1e-300
    _, values, right = np.linalg.svd(factors * weights / norms, full_matrices=False)
    left = (factors / norms) @ right.T
    right = right * norms
    wanted = sizes(factors)
    for rank in range(max(int(np.count_nonzero(values > accuracy * values[0])), 1), len(values)):
        if (sizes(factors - left[:, :rank] @ right[:rank]) <= accuracy * wanted).all():
            if (abs(right[:rank]).T @ sizes(left[:, :rank]) <= MOST_CANCELLATION * wanted).all():
                return left[:, :rank], right[:rank] * largest
            break
    return None
