"""The design matrix of a linear model: A = √W (X − 1μᵀ), with μ the weighted mean, or zero.

A is never formed. A backend yields blocks of Z = √W (X − 1·originᵀ), where the origin is zero for
columns whose offset is small beside their spread and near μ for the rest. The remaining `drift`,
μ − origin, is then small enough to take off after multiplying, with no cancellation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dualfit.runtime.arrays import (
    EPS,
    SMALLEST_SQUARES,
    Array,
    Matrix,
    multiply,
    project_off,
    require_finite,
)
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import MOST_THREADS, checkpoint, parallel_map, split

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
ROUNDINGS = 4  # a computed column, such as sin² + cos², is off by up to so many


def is_constant(squared_norms: Array, mean: Array, weight: float) -> Array:
    """Tell which centred columns vary by no more than the rounding of their values."""
    return np.sqrt(squared_norms) <= ROUNDINGS * EPS * weight**0.5 * abs(mean)


class Costs(NamedTuple):
    """What a plan must know of a matrix, in the multiply-adds of `runtime/cost.py`."""

    product: float  # a pass over the values, which multiplies a vector by A and by Aᵀ
    gram: float  # the Gram matrix of the shorter side
    round_trip: float  # what any pass costs besides, if the rows are on other machines
    density: float  # the share of the entries that are stored


class Statistics(ABC):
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


class Design(Statistics):
    """Rows that are in this process."""

    def __init__(self, X: Matrix, weights: Array | None, centred: bool, threads: int) -> None:
        weight = float(X.shape[0] if weights is None else weights.sum())
        super().__init__(X.shape, weight, centred, threads)
        self.X, self.weights, self._recentred = X, weights, False
        self._sums: Array | None = None

    @property
    def sums(self) -> Array:
        """Aᵀ√w, for a design that is not centred."""
        self._measured()
        if self._sums is None:
            self._sums = self.rmatmul(self.root[:, None])[:, 0]
        return self._sums

    @property
    def count(self) -> int:
        """Of the rows with weight."""
        return self.n_rows if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def has_whole_weights(self) -> bool:
        return self.weights is None or bool((self.weights == np.rint(self.weights)).all())

    @abstractmethod
    def _blocks(self, rows: slice, height: int) -> Iterator[tuple[slice, Matrix]]:
        """Z[rows], at most `height` rows at a time."""

    @abstractmethod
    def _squares(self, Z: Matrix) -> Array:
        """The columns' sums of squares."""

    @abstractmethod
    def _block_gram(self, Z: Matrix, dtype: type) -> Array:
        """ZᵀZ."""

    @abstractmethod
    def _row_gram(self, factors: Array | None, dtype: type) -> Array:
        """Z diag(factors)² Zᵀ."""

    @abstractmethod
    def _height(self, width: int) -> int:
        """The rows of a block that will be multiplied by `width` columns."""

    @cached_property
    def root(self) -> Array:
        """√w, the direction that centring removes."""
        return np.ones(self.n_rows) if self.weights is None else np.sqrt(self.weights)

    def _reduce(
        self, summands: Summands, width: int, most_threads: int = MOST_THREADS, height: int = 0
    ) -> list[Array]:
        height = height or self._height(width)

        def total(part: slice) -> list[Array]:
            totals: list[Array] = []
            with np.errstate(over="ignore", invalid="ignore"):  # `_learn` names the cause
                for rows, Z in self._blocks(part, height):
                    checkpoint()
                    totals = accumulate(totals, summands(rows, Z))
            return totals

        threads = min(self.threads, most_threads, self.stored * width // PARALLEL_VALUES)
        if threads <= 1:
            return total(slice(0, self.n_rows))
        with serial_blas():
            parts = parallel_map(total, split(self.n_rows, threads), threads)
        for part in parts[1:]:
            accumulate(parts[0], part)
        return parts[0]

    def _root_of(self, rows: slice) -> Array:
        return np.ones(rows.stop - rows.start) if self.weights is None else self.root[rows]

    def _learn(self, sums: Array, squares: Array) -> None:
        """Take in Z's column sums and squares, or move the origin if they show it too far off."""
        if not squares.max() < LARGEST_SQUARES:
            require_finite(self.X, "X")
            raise ValueError("X holds values so large that their squares overflow. Scale them.")
        drift = sums / self.total_weight if self.centred else np.zeros(self.n_columns)
        spread = squares - drift * sums
        cancelled = squares > WORST_CANCELLATION * spread
        if cancelled.any() and not self._recentred:
            self._recentred = True
            self._move_origin(self.origin + drift * cancelled)
            return
        spread[spread < 1e-12 * squares] = 0  # a constant column
        if self.origin.any():
            spread[is_constant(spread, self.origin, self.total_weight)] = 0
        if squares.min() < SMALLEST_SQUARES:
            faint = np.flatnonzero(squares < SMALLEST_SQUARES)
            if self._reduce(lambda _, Z: (np.atleast_1d(abs(Z[:, faint]).sum()),), 1)[0].any():
                raise ValueError("X has a column so small that its squares underflow. Scale it.")
        self._statistics = drift, spread
        self._sums = sums

    def _measured(self) -> tuple[Array, Array]:
        while self._statistics is None:
            self._learn(
                *self._reduce(lambda i, Z: (multiply(self._root_of(i), Z), self._squares(Z)), 1)
            )
        return self._statistics

    def map_products(self, H: Array, use: Callable[[slice, Array], Any], width: int = 0) -> Any:
        """Sum `use(rows, A[rows] @ H)`, a tuple of arrays, over blocks of rows."""
        shift = self.drift @ H
        return self._reduce(
            lambda rows, Z: use(rows, self._product(rows, Z, H, shift)), max(width, H.shape[1])
        )

    def _product(self, rows: slice, Z: Matrix, H: Array, shift: Array) -> Array:
        product = multiply(Z, H)
        if self.centred:
            product -= shift if self.weights is None else self.root[rows, None] * shift
        return product

    def matmul(self, H: Array) -> Array:
        """A @ H."""
        result = np.empty((self.n_rows, H.shape[1]))

        def keep(rows: slice, product: Array) -> tuple[()]:
            result[rows] = product
            return ()

        self.map_products(H, keep)
        return result

    def _pull(self, rows: slice, Z: Matrix, R: Array) -> tuple[Array, Array]:
        return multiply(R.T, Z), multiply(self._root_of(rows), R)

    def _without_drift(self, pull: Array, along_root: Array) -> Array:
        drift, squared_norms = self._measured()
        if self.centred:
            pull -= along_root[:, None] * drift
            pull[:, squared_norms == 0] = 0
        return pull.T

    def rmatmul(self, R: Array) -> Array:
        """Aᵀ @ R."""
        self._measured()
        return self._without_drift(*self._reduce(lambda i, Z: self._pull(i, Z, R[i]), R.shape[1]))

    def through(
        self, H: Array, change: Callable[[slice, Array], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        shift = self.drift @ H

        def summands(rows: slice, Z: Matrix) -> tuple[Array, ...]:
            R, summary = change(rows, self._product(rows, Z, H, shift))
            return summary, *self._pull(rows, Z, R)

        summary, *pull = self._reduce(summands, H.shape[1])
        return self._without_drift(*pull), summary

    def gram(self, B: Array, dtype: type = np.float64) -> tuple[Array, Array]:
        """AᵀA at the precision `dtype`, and AᵀB in float64."""
        k, is_double = self.n_columns, dtype is np.float64

        def summands(rows: slice, Z: Matrix) -> tuple[Array, ...]:
            return (
                self._block_gram(Z, dtype),
                multiply(self._root_of(rows), Z),
                *self._pull(rows, Z, B[rows]),
            )

        work = self.stored * (self.stored // self.n_rows + 16 * B.shape[1])
        threads = min(gram_copies(k), work // PARALLEL_GRAM_WORK)
        while True:
            origin = self.origin
            G, sums, *pull = self._reduce(
                summands, max(k, B.shape[1]), threads, self.n_rows * self.is_sparse
            )
            squares = G.diagonal().astype(np.float64)
            in_range = is_double or (squares.min() > 1e-25 and squares.max() < 1e30)
            if self._statistics is None and in_range:
                self._learn(sums, squares)
            if self._measured() and self.origin is origin:
                break
        drift, squared_norms = self._measured()
        if self.centred:
            _subtract_outer(G, (drift * self.total_weight**0.5).astype(dtype))
            G[squared_norms == 0] = G[:, squared_norms == 0] = 0
        return G, self._without_drift(*pull)

    def row_gram(self, factors: Array | None, dtype: type = np.float64) -> Array:
        """A diag(factors)² Aᵀ."""
        self._measured()
        K = self._row_gram(factors, dtype)
        if self.centred:
            project_off(K, (self.root / self.total_weight**0.5).astype(dtype))
        return K

    def dense(self, rows: slice | None = None) -> Array:
        """A itself, for a design or a run of its rows that is small."""
        rows, (drift, squared_norms) = rows or slice(0, self.n_rows), self._measured()
        ((_, Z),) = self._blocks(rows, self.n_rows)
        A = (Z if isinstance(Z, np.ndarray) else Z.toarray()) - self.root[rows, None] * drift
        A[:, squared_norms == 0] = 0
        return np.asarray(A)

    def columns(self, index: Array) -> Self:
        drift, squared_norms = self._measured()
        part = type(self)(self._columns(index), self.weights, self.centred, self.threads)
        part.assume(self.origin[index], drift[index], squared_norms[index])
        return part

    def _columns(self, index: Array) -> Matrix:
        return self.X[:, index]

    def rows(self, index: Array | slice) -> Self:
        weights = None if self.weights is None else self.weights[index]
        return type(self)(self.X[index], weights, self.centred, self.threads)


def accumulate(totals: list[Array], terms: Any) -> list[Array]:
    for total, term in zip(totals, terms, strict=False):
        total += term
    return totals or list(terms)


def gram_copies(size: int) -> int:
    """Threads that may each hold a Gram matrix. With just one, BLAS's threads share it."""
    return max(2**27 // (size * size), 1) if size < 6000 else 1


def _subtract_outer(G: Array, v: Array) -> None:
    for rows in split(len(v), len(v) ** 2 // BLOCK_VALUES):
        G[rows] -= v[rows, None] * v
