"""A data matrix whose rows are in this process."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from dualfit.data.matrix import (
    BLOCK_VALUES,
    LARGEST_SQUARES,
    PARALLEL_GRAM_WORK,
    PARALLEL_VALUES,
    WORST_CANCELLATION,
    DataMatrix,
    Summands,
    is_constant,
)
from dualfit.runtime.arrays import (
    SMALLEST_SQUARES,
    Array,
    Matrix,
    multiply,
    project_off,
    require_finite,
)
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import MOST_THREADS, checkpoint, parallel_map, split


class LocalMatrix(DataMatrix):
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

    def normal_equations(self, B: Array, dtype: type = np.float64) -> tuple[Array, Array]:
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
