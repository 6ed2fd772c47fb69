"""What a model remembers of its training rows: each number's range, and each column's effect."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.threads import split
from dualfit.tabular.encoder import BLOCK_VALUES, Encoder

# Of the range's width, beyond either end. For 150 normal values that is five standard deviations.
FAR = 0.5


@dataclass(frozen=True)
class Profile:
    least: Array  # of each column of numbers or dates, in its own unit
    most: Array
    effects: Array | None = None  # of each encoded column, if the model is linear

    def far_counts(self, numbers: Matrix) -> Array:
        """Count each column's values that lie far outside its range."""
        allowance = FAR * (self.most - self.least)
        low = self.least - allowance
        high = self.most + allowance
        if not sparse.issparse(numbers):
            return np.asarray(np.count_nonzero((numbers < low) | (numbers > high), axis=0))
        columns = numbers.indices
        is_far = (numbers.data < low[columns]) | (numbers.data > high[columns])
        return np.bincount(columns[is_far], minlength=len(low))


def effects_of(coef: Array, X: Matrix, encoder: Encoder) -> Array:
    """Return how far each encoded column moves a linear function from its mean, on average.

    That is |w| times the column's mean absolute deviation. The standard deviation would instead
    let one extreme row decide. With several functions, it is the largest.
    """
    means = np.asarray(X.mean(axis=0)).ravel()
    effects = abs(coef) * _mean_deviations(X, means)
    for levels in encoder.level_columns:
        # Adding a constant to all of a column's categories changes nothing but the intercept, so
        # each is measured against the rows of the others.
        shares = means[levels]
        contrasts = coef[:, levels] - coef[:, levels] @ shares[:, None]
        effects[:, levels] = 2 * shares * abs(contrasts)
    return np.asarray(effects.max(axis=0))


def _mean_deviations(X: Matrix, means: Array) -> Array:
    n_rows, width = X.shape
    if not sparse.issparse(X):
        blocks = split(n_rows, X.size // BLOCK_VALUES)
        return np.asarray(sum(abs(X[rows] - means).sum(axis=0) for rows in blocks) / n_rows)
    stored = np.bincount(X.indices, abs(X.data - means[X.indices]), width)
    zeros = n_rows - np.bincount(X.indices, minlength=width)
    return np.asarray((stored + zeros * abs(means)) / n_rows)
