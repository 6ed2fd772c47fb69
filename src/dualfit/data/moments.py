"""The one way to merge the means and the variances of several sets of rows.

It is the pairwise update of Chan, Golub and LeVeque. Sums of squares are taken about each set's own
mean and are only ever added, so neither an offset nor an outlier costs digits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualfit.runtime.arrays import Array, column_dots


class Mean(NamedTuple):
    """The mean origin + drift, in two parts so that an offset does not round the drift away."""

    origin: Array
    drift: Array

    @property
    def value(self) -> Array:
        return self.origin + self.drift

    def to(self, other: "Mean") -> Array:
        """Return the other mean less this one."""
        return (other.origin - self.origin) + (other.drift - self.drift)


def pooled(weights: Sequence[float], means: Sequence[Mean]) -> tuple[Mean, Array]:
    """Return the mean of several sets of rows, and a matrix D with a row for each but the first.

    The scatter matrix of all the rows is the sum of the sets' own, plus DᵀD.
    """
    first = means[0]
    offsets = np.array([first.to(mean) for mean in means])
    own = np.array(weights, np.float64)[:, None]
    so_far = own.cumsum(axis=0)
    running_means = (own * offsets).cumsum(axis=0) / so_far
    between = np.sqrt(own[1:] * (so_far[:-1] / so_far[1:])) * (offsets[1:] - running_means[:-1])
    return Mean(first.origin, first.drift + running_means[-1]), between


class Moments(NamedTuple):
    """The weight of some rows, the mean of each column, and its sum of squares about that mean."""

    weight: float
    mean: Mean
    squares: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Moments":
        """Measure some rows. A constant column has exactly no squares."""
        origin = values[weights.argmax()]
        deviations = values - origin
        drift = np.average(deviations, 0, weights)
        return cls(float(weights.sum()), Mean(origin, drift), weights @ (deviations - drift) ** 2)

    def __add__(self, other: "Moments") -> "Moments":  # type: ignore[override]
        mean, between = pooled([self.weight, other.weight], [self.mean, other.mean])
        squares = self.squares + other.squares + column_dots(between, between)
        return Moments(self.weight + other.weight, mean, squares)

    @property
    def variance(self) -> Array:
        return self.squares / self.weight


class Level(NamedTuple):
    """What a problem with no intercept would lose by centring, in case X spans a constant."""

    weight: float
    x_sums: Array
    y_mean: Array
    y_squares: Array  # about that mean

    @property
    def _y(self) -> Moments:
        return Moments(self.weight, Mean(self.y_mean, np.zeros_like(self.y_mean)), self.y_squares)

    def merged(self, other: "Level") -> "Level":
        """Return the level of both sets of rows."""
        y = self._y + other._y
        return Level(y.weight, self.x_sums + other.x_sums, y.mean.value, y.squares)
