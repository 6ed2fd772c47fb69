"""What the dense and the sparse form of a data matrix share: their rows are in this process.

A product with all the rows goes by blocks, through BLAS or SciPy. A product with chosen rows goes
through the compiled loops of `gather.py`, which copy nothing.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from dualfit.data import gather
from dualfit.data.gather import ShiftedRows
from dualfit.data.heavy import heavy_columns
from dualfit.data.layout import with_layout
from dualfit.data.matrix import (
    BLOCK_VALUES,
    LARGEST_SQUARES,
    PARALLEL_VALUES,
    DataMatrix,
    RowMap,
    is_constant,
)
from dualfit.runtime.arrays import (
    SMALLEST_SQUARES,
    Array,
    Matrix,
    inner,
    multiply,
    project_off,
    require_finite,
)
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import MOST_THREADS, checkpoint, parallel_map, split

#: Takes some rows' numbers and their block, and returns that block's terms of one or more sums.
Summands = Callable[[slice, Matrix], tuple[Array, ...]]

PARALLEL_GRAM_WORK = 2**21  # less for each thread is done before the thread has started
TARGET_VALUES = 16  # a target adds as much to a pass for the Gram matrix as so many columns
GRAM_COPY_VALUES = 2**27  # the threads' Gram matrices may hold a gigabyte between them
SHARED_GRAM_SIZE = 6000  # from here on, BLAS's own threads do as well on one matrix
WORST_CANCELLATION = 100  # of a column's sum of squares by its drift: it costs two digits
CANCELLED_SPREAD = 1e-12  # what centring leaves below this share of the squares is rounding
SINGLE_SQUARES = (1e-25, 1e30)  # outside these, sums of squares in float32 lose digits or overflow
LARGEST_ROW_SQUARES = 1e150  # solvers that work on rows multiply two such numbers
TINY_VALUES = 2**16  # an array of so many stays in the cache
TINY_GRAM_WORK = 2**22  # and such a Gram matrix takes no longer than one call of SciPy


class LocalMatrix(DataMatrix):
    """A data matrix that can also give what is as long as its rows."""

    def __init__(self, X: Matrix, weights: Array | None, centred: bool, threads: int) -> None:
        weight = float(X.shape[0] if weights is None else weights.sum())
        super().__init__(X.shape, weight, centred, threads)
        self.X = X
        self.weights = weights
        self._is_recentred = False
        self._sums: Array | None = None

    @classmethod
    def about(cls, X: Matrix, origin: Array, threads: int) -> Self:
        """Return A = X − origin, with its rows and its columns measured in one pass."""
        matrix = cls(X, None, False, threads)
        matrix._move_origin(origin)
        matrix.row_squares, squared_norms = gather.squares(matrix.compiled_rows)
        matrix._require_squares_below(LARGEST_ROW_SQUARES, squared_norms)
        matrix._statistics = (np.zeros(matrix.n_columns), squared_norms)
        return matrix

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the view of the rows, which a pickle would turn into a second copy."""
        return {name: value for name, value in vars(self).items() if name != "compiled_rows"}

    # What differs between the forms.

    @abstractmethod
    def _blocks(self, rows: slice, height: int) -> Iterator[tuple[slice, Matrix]]:
        """Yield Z[rows], at most `height` rows at a time."""

    @abstractmethod
    def _height(self, width: int) -> int:
        """Return the rows of a block that will be multiplied by `width` columns."""

    @abstractmethod
    def _gram_height(self, width: int) -> int:
        """Return the same, for a block whose Gram matrix is wanted too."""

    @abstractmethod
    def _squares(self, Z: Matrix) -> Array:
        """Return the sum of squares of each of a block's columns."""

    @abstractmethod
    def _block_gram(self, Z: Matrix, dtype: type) -> Array:
        """Return ZᵀZ."""

    @abstractmethod
    def _row_gram(self, factors: Array | None, dtype: type, rows: Array | None) -> Array:
        """Return Z[rows] diag(factors)² Z[rows]ᵀ."""

    @abstractmethod
    def _shifted_rows(self) -> ShiftedRows:
        """Return Z for compiled loops."""

    @abstractmethod
    def gram_work(self, count: int) -> float:
        """Estimate the work of the smaller Gram matrix of so many chosen rows, both halves."""

    # What is known of the rows.

    @cached_property
    def root(self) -> Array:
        """Return √w, the direction that centring removes."""
        return np.ones(self.n_rows) if self.weights is None else np.sqrt(self.weights)

    @property
    def count(self) -> int:
        """Return the number of rows that have weight."""
        return self.n_rows if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def has_whole_weights(self) -> bool:
        """Tell whether the weights could count copies of the rows."""
        return self.weights is None or bool((self.weights == np.rint(self.weights)).all())

    @cached_property
    def compiled_rows(self) -> ShiftedRows:
        """Return Z for compiled loops. It is A itself, unless the matrix is centred."""
        return self._shifted_rows()

    @cached_property
    def row_squares(self) -> Array:
        """Return the sum of squares of each row of Z."""
        self._measured()
        return gather.squares(self.compiled_rows)[0]

    @cached_property
    def tiny(self) -> Array | None:
        values = self.n_rows * self.n_columns
        if values > TINY_VALUES or values * min(self.n_rows, self.n_columns) > TINY_GRAM_WORK:
            return None
        if self.centred or self.weights is not None:
            return self.dense()
        return np.asarray(with_layout(self.X, False) - self.origin)

    # What is known of the columns.

    @property
    def sums(self) -> Array:
        """Return Aᵀ√w, for a matrix that is not centred."""
        self._measured()
        if self._sums is None:
            self._sums = self.rmatmul(self.root)
        return self._sums

    @cached_property
    def heavy(self) -> Array:
        """Return the columns whose units dwarf those of the rest."""
        return heavy_columns(self.squared_norms, self.n_rows)

    @cached_property
    def heavy_values(self) -> Array:
        """Return the `heavy` columns of A, as an array."""
        if not len(self.heavy):
            return np.empty((self.n_rows, 0))
        return self.columns(self.heavy).dense()

    def _measured(self) -> tuple[Array, Array]:
        while self._statistics is None:
            self._learn(*self._sums_and_squares())
        return self._statistics

    def _sums_and_squares(self) -> Sequence[Array]:
        """Return Zᵀ√w, and the sum of squares of each column of Z."""
        return self._sum_blocks(
            lambda rows, Z: (multiply(self._root_of(rows), Z), self._squares(Z)), 1
        )

    def _learn(self, sums: Array, squares: Array) -> None:
        """Take in Z's column sums and squares, or move the origin if they show it too far off."""
        self._require_squares_below(LARGEST_SQUARES, squares)
        drift = sums / self.total_weight if self.centred else np.zeros(self.n_columns)
        squared_norms = squares - drift * sums
        is_cancelled = squares > WORST_CANCELLATION * squared_norms
        if is_cancelled.any() and not self._is_recentred:
            self._is_recentred = True
            self._move_origin(self.origin + np.where(is_cancelled, drift, 0.0))
            return
        squared_norms[squared_norms < CANCELLED_SPREAD * squares] = 0
        if self.origin.any():
            squared_norms[is_constant(squared_norms, self.origin, self.total_weight)] = 0
        if squares.min() < SMALLEST_SQUARES:
            self._require_zeros(np.flatnonzero(squares < SMALLEST_SQUARES))
        self._statistics = (drift, squared_norms)
        self._sums = sums

    def _require_squares_below(self, limit: float, squares: Array) -> None:
        if not squares.max() < limit:
            require_finite(self.X, "X")
            raise ValueError("X holds values so large that their squares overflow. Scale them.")

    def _require_zeros(self, columns: Array) -> None:
        (size,) = self._sum_blocks(lambda _, Z: (np.atleast_1d(abs(Z[:, columns]).sum()),), 1)
        if size.any():
            raise ValueError("X has a column so small that its squares underflow. Scale it.")

    def _move_origin(self, origin: Array) -> None:
        self.origin = origin
        vars(self).pop("compiled_rows", None)

    # Products.

    def matmul(self, H: Array, rows: Array | None = None) -> Array:
        if rows is not None:
            return self._matmul_rows(H, rows)
        if H.ndim == 1:
            return self.matmul(H[:, None])[:, 0]
        result = np.empty((self.n_rows, H.shape[1]))

        def keep(rows: slice, product: Array) -> tuple[()]:
            result[rows] = product
            return ()

        self.map_products(H, keep)
        return result

    def matmul_by_output(self, W: Array) -> Array:
        """Return WAᵀ, in which each row of W has its values side by side."""
        result = np.empty((len(W), self.n_rows))

        def keep(rows: slice, product: Array) -> tuple[()]:
            result[:, rows] = product.T
            return ()

        self.map_products(np.ascontiguousarray(W.T), keep)
        return result

    def _matmul_rows(self, H: Array, rows: Array) -> Array:
        if H.ndim == 2:
            return np.column_stack([self._matmul_rows(h.copy(), rows) for h in H.T])
        drift, _ = self._measured()
        product = gather.matmul(self.compiled_rows, rows, H, self.threads)
        if self.centred:
            product -= self.root[rows] * (drift @ H)
        return product

    def rmatmul(self, R: Array, rows: Array | None = None) -> Array:
        self._measured()
        if rows is not None:
            return self._rmatmul_rows(R, rows)
        if R.ndim == 1:
            return self.rmatmul(R[:, None])[:, 0]
        if R.shape[1] == 1:
            r = np.ascontiguousarray(R[:, 0], np.float64)
            return self._without_drift(
                self._vector_correlations(r), np.array([inner(self.root, r)])
            )
        sums = self._sum_blocks(lambda part, Z: self._correlations(part, Z, R[part]), R.shape[1])
        return self._without_drift(*sums)

    def _vector_correlations(self, r: Array) -> Array:
        """Return rᵀZ, as a row."""
        return self._sum_blocks(lambda rows, Z: (multiply(r[None, rows], Z),), 1)[0]

    def _rmatmul_rows(self, R: Array, rows: Array) -> Array:
        if R.ndim == 2:
            return np.column_stack([self._rmatmul_rows(r.copy(), rows) for r in R.T])
        product = gather.rmatmul(self.compiled_rows, rows, R, self.threads)
        if not self.centred:
            return product
        return self._without_drift(product[None], self.root[None, rows] @ R)[:, 0]

    def gram(
        self, rows: Array | None = None, weights: Array | None = None, dtype: type = np.float64
    ) -> Array:
        if rows is None and weights is None:
            return self.normal_equations(np.zeros((self.n_rows, 1)), dtype)[0]
        self._measured()
        rows = np.arange(self.n_rows) if rows is None else rows
        weights = np.ones(len(rows)) if weights is None else weights
        G = gather.gram(self.compiled_rows, rows, weights, self.threads)[:-1]
        if self.centred:
            root = self.root[rows]
            sums = gather.rmatmul(self.compiled_rows, rows, weights * root, self.threads)
            self._centre_gram(G, sums, float(weights @ root**2))
        return G.astype(dtype, copy=False)

    def gram_and_sums(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        if self.centred:
            return super().gram_and_sums(rows, weights)
        self._measured()
        both = gather.gram(self.compiled_rows, rows, weights, self.threads)
        return both[:-1], both[-1]

    def map_products(
        self, H: Array, use: Callable[[slice, Array], tuple[Array, ...]], width: int = 0
    ) -> list[Array]:
        """Sum `use(rows, A[rows] @ H)` over blocks, whose temporaries have `width` columns."""
        shift = self.drift @ H
        return self._sum_blocks(
            lambda rows, Z: use(rows, self._product(rows, Z, H, shift)), max(width, H.shape[1])
        )

    def through(self, H: Array, change: RowMap) -> tuple[Array, Array]:
        shift = self.drift @ H

        def summands(rows: slice, Z: Matrix) -> tuple[Array, ...]:
            R, summary = change(rows, self._product(rows, Z, H, shift))
            return summary, *self._correlations(rows, Z, R)

        summary, *correlations = self._sum_blocks(summands, H.shape[1])
        return self._without_drift(*correlations), summary

    def normal_equations(self, B: Array, dtype: type = np.float64) -> tuple[Array, Array]:
        """Return AᵀA at the precision `dtype`, and AᵀB in float64. The pass measures A too."""

        def summands(rows: slice, Z: Matrix) -> tuple[Array, ...]:
            sums = multiply(self._root_of(rows), Z)
            return self._block_gram(Z, dtype), sums, *self._correlations(rows, Z, B[rows])

        width = max(self.n_columns, B.shape[1])
        work = self.stored * (self.stored // self.n_rows + TARGET_VALUES * B.shape[1])
        threads = min(gram_copies(self.n_columns), work // PARALLEL_GRAM_WORK)
        least, most = SINGLE_SQUARES
        while True:
            origin = self.origin
            G, sums, *correlations = self._sum_blocks(
                summands, width, threads, self._gram_height(width)
            )
            squares = G.diagonal().astype(np.float64)
            is_in_range = dtype is np.float64 or (squares.min() > least and squares.max() < most)
            if self._statistics is None and is_in_range:
                self._learn(sums, squares)
            drift, _ = self._measured()
            if self.origin is origin:
                break
        if self.centred:
            _subtract_outer(G, (drift * self.total_weight**0.5).astype(dtype))
            self._clear_constant_columns(G)
        return G, self._without_drift(*correlations)

    def row_gram(self, factors: Array | None, dtype: type = np.float64) -> Array:
        """Return A diag(factors)² Aᵀ."""
        self._measured()
        K = self._row_gram(factors, dtype, None)
        if self.centred:
            project_off(K, (self.root / self.total_weight**0.5).astype(dtype))
        return K

    def weighted_normal_times(self, weights: Array, v: Array, shifts: Array) -> tuple[Array, Array]:
        """Return u = weights · (Av + shifts) and Aᵀu, for a matrix that is not centred."""
        return gather.normal_times(self.compiled_rows, weights, v, shifts, self.threads)

    def light_row_gram(self, rows: Array | None = None) -> Array:
        """Return A[rows] A[rows]ᵀ without the `heavy` columns, for a matrix that is not centred."""
        if self.tiny is not None:
            A = self.tiny.copy() if rows is None else self.tiny[rows]
            A[:, self.heavy] = 0
            return multiply(A, A.T)
        factors = None
        if len(self.heavy):
            factors = np.ones(self.n_columns)
            factors[self.heavy] = 0
        return self._row_gram(factors, np.float64, rows)

    # Parts.

    def dense(self, rows: slice | None = None) -> Array:
        """Return A itself, for a matrix or a run of its rows that is small."""
        rows = rows or slice(0, self.n_rows)
        drift, squared_norms = self._measured()
        ((_, Z),) = self._blocks(rows, self.n_rows)
        A = with_layout(Z, False) - self.root[rows, None] * drift
        A[:, squared_norms == 0] = 0
        return np.asarray(A)

    def columns(self, index: Array) -> Self:
        """Return the matrix of some columns."""
        drift, squared_norms = self._measured()
        part = type(self)(self._columns(index), self.weights, self.centred, self.threads)
        part.assume(self.origin[index], drift[index], squared_norms[index])
        return part

    def _columns(self, index: Array) -> Matrix:
        return self.X[:, index]

    def rows(self, index: Array | slice) -> Self:
        """Return the matrix of some rows. If it is centred, then it is on their own mean."""
        weights = None if self.weights is None else self.weights[index]
        return type(self)(self.X[index], weights, self.centred, self.threads)

    def detached(self) -> Self:
        """Return the same matrix on a copy of the data, which the user can no longer change."""
        weights = None if self.weights is None else self.weights.copy()
        return type(self)(self.X.copy(), weights, self.centred, self.threads)

    # Passes by blocks.

    def _sum_blocks(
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
            first, *rest = parallel_map(total, split(self.n_rows, threads), threads)
        for part in rest:
            accumulate(first, part)
        return first

    def _root_of(self, rows: slice) -> Array:
        return np.ones(rows.stop - rows.start) if self.weights is None else self.root[rows]

    def _product(self, rows: slice, Z: Matrix, H: Array, shift: Array) -> Array:
        product = multiply(Z, H)
        if self.centred:
            product -= shift if self.weights is None else self.root[rows, None] * shift
        return product

    def _correlations(self, rows: slice, Z: Matrix, R: Array) -> tuple[Array, Array]:
        """Return RᵀZ and Rᵀ√w, for a block."""
        return multiply(R.T, Z), multiply(self._root_of(rows), R)

    def _without_drift(self, correlations: Array, along_root: Array) -> Array:
        """Return AᵀR, from RᵀZ and Rᵀ√w."""
        drift, squared_norms = self._measured()
        if self.centred:
            correlations -= along_root[:, None] * drift
            correlations[:, squared_norms == 0] = 0
        return correlations.T


def accumulate(totals: list[Array], terms: Iterable[Array]) -> list[Array]:
    """Add the terms to the totals in place. If there are no totals yet, the terms become them."""
    for total, term in zip(totals, terms, strict=False):
        total += term
    return totals or list(terms)


def gram_copies(size: int) -> int:
    """Return how many threads may each hold a Gram matrix. If one, BLAS's threads share it."""
    return max(GRAM_COPY_VALUES // (size * size), 1) if size < SHARED_GRAM_SIZE else 1


def _subtract_outer(G: Array, v: Array) -> None:
    for rows in split(len(v), len(v) ** 2 // BLOCK_VALUES):
        G[rows] -= v[rows, None] * v
