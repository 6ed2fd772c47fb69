"""Compress the long tails of columns, so that a few huge values do not decide a fit.

A number x becomes asinh(x / knee). That is a logarithm above the knee, and a line through zero
below it, so it needs no shift and has no unit.
"""

import numpy as np
from scipy import stats

from dualfit.runtime.arrays import Array

SAMPLED_ROWS = 2**14  # enough to see a column's shape
LEAST_SKEWNESS = 1.0  # the usual line between moderate and strong skew
LEFT_SKEWNESS = 0.75  # of what it was, at most: a column of two values gains nothing
LOW_QUANTILE = 0.1  # a knee at half of this leaves nearly all amounts on the logarithm


def knees_of(X: Array, rows: Array) -> Array | None:
    """Return each column's knee, which is 0 to leave it alone, or None if all are."""
    block = X[rows[:: len(rows) // SAMPLED_ROWS + 1]]
    knees = np.array([_knee(column[~np.isnan(column)]) for column in block.T])
    return knees if knees.any() else None


def _knee(values: Array) -> float:
    if len(np.unique(values)) <= 2:
        return 0.0
    before = _skewness(values)
    if before <= LEAST_SKEWNESS:
        return 0.0
    sizes = abs(values[values != 0])
    # A low knee would tear values of both signs into two heaps.
    knee = np.median(sizes) if values.min() < 0 else np.quantile(sizes, LOW_QUANTILE) / 2
    knee = float(f"{knee:.2g}")  # so that the column's name shows the very value
    after = _skewness(np.arcsinh(values / knee))
    return knee if after < LEFT_SKEWNESS * before else 0.0


def _skewness(values: Array) -> float:
    spread = np.ptp(values)
    return abs(float(stats.skew((values - values.min()) / spread))) if spread else 0.0


def compress(block: Array, knees: Array | None) -> Array:
    """Compress these rows in place, and return them."""
    if knees is not None:
        has_knee = knees > 0
        block[:, has_knee] = np.arcsinh(block[:, has_knee] / knees[has_knee])
    return block


def compressed_names(names: list[str], knees: Array | None) -> list[str]:
    """Rename the columns that are compressed. The numbers come first among the `names`."""
    if knees is None:
        return names
    pairs = zip(names, knees.tolist(), strict=False)
    numbers = [f"asinh({name} / {knee:g})" if knee else name for name, knee in pairs]
    return numbers + names[len(numbers) :]
