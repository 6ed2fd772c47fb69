"""The design matrix of a linear model: A = √W (X − 1μᵀ), with μ the weighted mean, or zero.

A is never formed. A backend yields blocks of Z = √W (X − 1·originᵀ), where the origin is zero for
columns whose offset is small beside their spread and near μ for the rest. The remaining `drift`,
μ − origin, is then small enough to take off after multiplying, with no cancellation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualfit.runtime.arrays import (
    EPS,
    ROUNDINGS,
    Array,
    Matrix,
)

#: Takes some rows' numbers and their block, and returns that block's terms of one or more sums.
Summands = Callable[[slice, Matrix], tuple[Array, ...]]

BLOCK_VALUES = 2**17  # a block of this many stays in the second-level cache
PARALLEL_VALUES, PARALLEL_GRAM_WORK = 2**17, 2**21  # for each thread
BATCH = 8  # vectors whose entries for one column fill a cache line
WORST_CANCELLATION = 100  # of a column's sum of squares, by its drift
LARGEST_SQUARES = 1e280
VALUE_WORK = 60  # a stored value's time in a step of conjugate gradients
SPARSE_PAIR_WORK = 20  # of two sparse values that meet in a Gram matrix
ROUND_TRIP_WORK = 1e9  # some 30 ms


def is_constant(squared_norms: Array, mean: Array, weight: float) -> Array:
    """Tell which centred columns vary by no more than the rounding of their values."""
    return np.sqrt(squared_norms) <= ROUNDINGS * EPS * weight**0.5 * abs(mean)


class Costs(NamedTuple):
    """What a plan must know of a matrix, in the multiply-adds of `runtime/cost.py`."""

    product: float  # a pass over the values, which multiplies a vector by A and by Aᵀ
    gram: float  # the Gram matrix of the shorter side
    round_trip: float  # what any pass costs besides, if the rows are on other machines
    density: float  # the share of the entries that are stored


class DataMatrix(ABC):
    """What is known of A's columns, wherever its rows are."""

    is_local, is_sparse = True, False
    stored: int  # how many values a product with A reads

    def __init__(self, shape: tuple[int, int], weight: float, centred: bool, threads: int) -> None:
        (self.n_rows, self.n_columns), self.total_weight = shape, weight
        self.centred, self.threads, self.origin = centred, threads, np.zeros(shape[1])
        self._statistics: tuple[Array, Array] | None = None

    @property
    def costs(self) -> Costs:
        short, long = sorted((self.n_rows, self.n_columns))
        sparse_gram = SPARSE_PAIR_WORK * self.stored**2 / long
        return Costs(
            product=VALUE_WORK * (self.stored + 4 * self.n_columns),
            gram=sparse_gram if self.is_sparse else self.stored * short / 2,
            round_trip=0 if self.is_local else ROUND_TRIP_WORK,
            density=self.stored / (short * long or 1),
        )

    def _measured(self) -> tuple[Array, Array]:
        assert self._statistics is not None
        return self._statistics

    def _move_origin(self, origin: Array) -> None:
        self.origin = origin

    @property
    def drift(self) -> Array:
        return self._measured()[0]

    @property
    def squared_norms(self) -> Array:
        """Of A's columns."""
        return self._measured()[1]

    @property
    def mean(self) -> Array:
        drift = self.drift
        return self.origin + drift

    @property
    def magnitudes(self) -> Array:
        """The columns' norms before centring, to which the data's own rounding is relative."""
        return np.hypot(np.sqrt(self.squared_norms), self.mean * self.total_weight**0.5)

    def assume(self, origin: Array, drift: Array, squared_norms: Array) -> None:
        """Take these statistics, known from elsewhere, in place of measuring them."""
        self._move_origin(origin)
        self._statistics = drift, squared_norms

    @abstractmethod
    def through(
        self, H: Array, change: Callable[[slice, Array], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        """In one pass, with (R, s) = change(rows, A[rows] @ H): return AᵀR, and the sum of s."""

    def normal_times(self, vectors: list[Array], threads: int) -> list[Array]:
        """AᵀA times each, in one pass. They are at most `BATCH`."""
        pulls, _ = self.through(np.array(vectors).T, lambda _, product: (product, np.zeros(1)))
        return list(np.ascontiguousarray(pulls.T))
