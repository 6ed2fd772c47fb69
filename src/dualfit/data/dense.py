"""A data matrix in a NumPy array of any layout and precision. Only blocks are ever copied."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from dualfit.data import dense_passes
from dualfit.data.gather import ShiftedRows
from dualfit.data.local import LocalMatrix, accumulate, gram_copies
from dualfit.data.matrix import BLOCK_VALUES, Costs
from dualfit.data.rows import Rows
from dualfit.runtime.arrays import Array, column_dots, multiply
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import checkpoint, parallel_map, split

SAMPLED_ROWS = 33  # enough for quartiles, and quick to sort
HARMLESS_OFFSET = 3  # in interquartile ranges: it costs a Gram matrix about one digit
LARGEST_BLOCK_VALUES = 2**22  # 32 MB for each thread
FEWEST_STRIDED_ROWS = 256  # a block's part of a stored column should be many whole cache lines
BLOCK_HEIGHT = 8  # rows for each column of a product, to repay adding it to the total
TILED_ROWS = 64  # NumPy broadcasts slowly along shorter rows, so this many are laid end to end
SHORTEST_COMPILED_SIDE = 64  # along a shorter one, starting each loop takes most of the time
PARALLEL_ROW_GRAM_WORK = 2**22  # less for each thread is done before the thread has started


def offsets(X: Array, weights: Array | None) -> Array:
    """Return each column's median, if a sample shows it large beside the spread, or else zero."""
    if weights is None:
        sample = X[:: len(X) // SAMPLED_ROWS + 1]
    else:
        quantiles = (np.arange(SAMPLED_ROWS) + 0.5) * (weights.sum() / SAMPLED_ROWS)
        sample = X[np.searchsorted(weights.cumsum(), quantiles)]
    sample = np.sort(sample, axis=0).astype(np.float64, copy=False)
    last = len(sample) - 1
    median = sample[last // 2]
    with np.errstate(invalid="ignore", over="ignore"):
        interquartile_range = sample[last - last // 4] - sample[last // 4]
        return np.where(abs(median) > HARMLESS_OFFSET * interquartile_range, median, 0.0)


class DenseMatrix(LocalMatrix):
    """The origin and the weights are applied to one block at a time."""

    def __init__(self, X: Array, weights: Array | None, centred: bool, threads: int) -> None:
        super().__init__(X, weights, centred, threads)
        self.stored = int(X.size)
        self.is_single = X.dtype == np.float32
        if centred:
            self.origin = offsets(X, weights)

    @cached_property
    def costs(self) -> Costs:
        return Costs.of(self.X.shape, self.stored, is_sparse=False)

    def gram_work(self, count: int) -> float:
        return count * (self.n_columns + 1) * min(count, self.n_columns)

    def _height(self, width: int) -> int:
        widest = max(self.n_columns, width)
        cached = BLOCK_VALUES // widest + 1
        if self.X.strides[0] < self.X.strides[1]:
            cached = max(cached, FEWEST_STRIDED_ROWS)
        summed = min(width, self.n_columns)
        # A block may always be half as large as the total that it adds to.
        affordable = max(LARGEST_BLOCK_VALUES // widest, summed**2 // (2 * widest))
        return max(cached, min(BLOCK_HEIGHT * summed, affordable))

    def _gram_height(self, width: int) -> int:
        return self._height(width)

    def _block(self, rows: slice | Array, columns: slice, is_moved: bool) -> Array:
        """Return Z[rows, columns]. It `is_moved` if the origin is not zero."""
        Z = self.X[rows, columns]
        if is_moved:
            Z = _subtract_row(Z, self.origin[columns])
        elif Z.dtype != np.float64 or min(Z.strides) != Z.itemsize:
            Z = Z.astype(np.float64)
        if self.weights is not None:
            Z = np.multiply(Z, self.root[rows, None], out=Z if is_moved else None)
        return Z

    def _blocks(self, rows: slice, height: int) -> Iterator[tuple[slice, Array]]:
        is_moved = bool(self.origin.any())
        if height > TILED_ROWS:
            height += -height % TILED_ROWS
        for start in range(rows.start, rows.stop, height):
            part = slice(start, min(start + height, rows.stop))
            yield part, self._block(part, slice(None), is_moved)

    def _shifted_rows(self) -> ShiftedRows:
        row_length = self.n_columns + 1
        if self.weights is None:
            return ShiftedRows(Rows.of(self.X), self.origin, row_length)
        Z = self._block(slice(None), slice(None), is_moved=True)
        return ShiftedRows(Rows.of(Z), np.zeros(self.n_columns), row_length)

    def _squares(self, Z: Array) -> Array:
        return column_dots(Z, Z)

    def _block_gram(self, Z: Array, dtype: type) -> Array:
        Z = Z.astype(dtype, copy=False)
        return multiply(Z.T, Z)

    def _row_gram(self, factors: Array | None, dtype: type, rows: Array | None) -> Array:
        n = self.n_rows if rows is None else len(rows)
        is_moved = bool(self.origin.any())
        width = max(LARGEST_BLOCK_VALUES // n, n // 2)

        def total(part: slice) -> list[Array]:
            totals: list[Array] = []
            for start in range(part.start, part.stop, width):
                checkpoint()
                columns = slice(start, min(start + width, part.stop))
                Z = self._block(slice(None) if rows is None else rows, columns, is_moved)
                if factors is not None:
                    Z = Z * factors[columns]
                totals = accumulate(totals, [self._block_gram(Z.T, dtype)])
            return totals

        useful_threads = self.n_columns * n * n // PARALLEL_ROW_GRAM_WORK + 1
        threads = min(self.threads, gram_copies(n), useful_threads)
        with serial_blas(threads > 1):
            first, *rest = parallel_map(total, split(self.n_columns, threads), threads)
        for part in rest:
            accumulate(first, part)
        return first[0]

    def _columns(self, index: Array) -> Array:
        return self.X.take(index, axis=1) if self.X.flags.c_contiguous else self.X[:, index]

    def copy_columns(self, index: Array, out: Array) -> None:
        """Write some columns of A into the rows of `out`."""
        drift, squared_norms = self._measured()
        shifts = (self.origin[index], drift[index])
        dense_passes.copy_columns(self.X, index, *shifts, self.root, out, self.threads)
        out[squared_norms[index] == 0] = 0

    @property
    def _has_compiled_passes(self) -> bool:
        return bool(self.X.flags.forc) and min(self.X.shape) >= SHORTEST_COMPILED_SIDE

    def _sums_and_squares(self) -> Sequence[Array]:
        if not self._has_compiled_passes:
            return super()._sums_and_squares()
        weights = self.root if self.weights is None else self.weights
        return list(dense_passes.column_sums(self.X, self.origin, weights, True, self.threads))

    def _vector_correlations(self, r: Array) -> Array:
        if not self._has_compiled_passes:
            return super()._vector_correlations(r)
        return dense_passes.column_sums(self.X, self.origin, r * self.root, False, self.threads)


def _subtract_row(X: Array, row: Array) -> Array:
    """Return X − row."""
    if X.flags.c_contiguous and X.shape[1] < TILED_ROWS and len(X) % TILED_ROWS == 0:
        long_rows = X.reshape(-1, TILED_ROWS * X.shape[1])
        return np.asarray(long_rows - np.tile(row, TILED_ROWS)).reshape(X.shape)
    return np.asarray(X - row)
