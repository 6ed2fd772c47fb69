"""A design held in a NumPy array of any layout and precision. Only blocks are ever copied."""

from collections.abc import Iterator

import numpy as np

from dualfit.data.local import LocalMatrix, accumulate, gram_copies
from dualfit.data.matrix import BLOCK_VALUES
from dualfit.runtime.arrays import Array, column_dots, multiply
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import checkpoint, parallel_map, split

SAMPLE = 33
HARMLESS_OFFSET = 3  # in interquartile ranges: it costs a Gram matrix about one digit
LARGEST_BLOCK_VALUES = 2**22
TILED_ROWS = 64


def offsets(X: Array, weights: Array | None) -> Array:
    """Each column's median, if a sample shows it large beside the spread; otherwise zero."""
    step = len(X) // SAMPLE + 1
    if weights is None:
        sample = X[::step]
    else:
        quantiles = (np.arange(SAMPLE) + 0.5) * (weights.sum() / SAMPLE)
        sample = X[np.searchsorted(weights.cumsum(), quantiles)]
    sample, last = np.sort(sample, axis=0).astype(np.float64, copy=False), len(sample) - 1
    median, low, high = sample[last // 2], sample[last // 4], sample[last - last // 4]
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(abs(median) > HARMLESS_OFFSET * (high - low), median, 0.0)


class DenseMatrix(LocalMatrix):
    def __init__(self, X: Array, weights: Array | None, centred: bool, threads: int) -> None:
        super().__init__(X, weights, centred, threads)
        if centred:
            self.origin = offsets(X, weights)

    @property
    def stored(self) -> int:  # type: ignore[override]
        return int(self.X.size)

    def _height(self, width: int) -> int:
        widest = max(self.n_columns, width)
        cached = BLOCK_VALUES // widest + 1
        if self.X.strides[0] < self.X.strides[1]:  # a column's part should be whole cache lines
            cached = max(cached, 256)
        # Wide products need taller blocks, to repay adding each block's result to the total.
        summed = min(width, self.n_columns)
        return max(
            cached, min(8 * summed, max(LARGEST_BLOCK_VALUES // widest, summed**2 // (2 * widest)))
        )

    def _block(self, rows: slice, columns: slice, moved: bool) -> Array:
        Z, origin = self.X[rows, columns], self.origin[columns]
        if moved and Z.flags.c_contiguous and Z.shape[1] < TILED_ROWS and len(Z) % TILED_ROWS == 0:
            # NumPy broadcasts slowly along short rows, so lay several end to end.
            Z = (Z.reshape(-1, TILED_ROWS * Z.shape[1]) - np.tile(origin, TILED_ROWS)).reshape(
                Z.shape
            )
        elif moved:
            Z = Z - origin
        elif Z.dtype != np.float64 or min(Z.strides) != Z.itemsize:
            Z = Z.astype(np.float64)
        if self.weights is not None:
            Z = np.multiply(Z, self.root[rows, None], out=Z if moved else None)
        return Z

    def _blocks(self, rows: slice, height: int) -> Iterator[tuple[slice, Array]]:
        moved = bool(self.origin.any())
        height += -height % TILED_ROWS if height > TILED_ROWS else 0
        for start in range(rows.start, rows.stop, height):
            part = slice(start, min(start + height, rows.stop))
            yield part, self._block(part, slice(None), moved)

    def _squares(self, Z: Array) -> Array:
        return column_dots(Z, Z)

    def _block_gram(self, Z: Array, dtype: type) -> Array:
        Z = Z.astype(dtype, copy=False)
        return multiply(Z.T, Z)

    def _row_gram(self, factors: Array | None, dtype: type) -> Array:
        n, moved = self.n_rows, bool(self.origin.any())
        width = max(LARGEST_BLOCK_VALUES // n, n // 2)

        def total(part: slice) -> list[Array]:
            totals: list[Array] = []
            for start in range(part.start, part.stop, width):
                checkpoint()
                columns = slice(start, min(start + width, part.stop))
                Z = self._block(slice(None), columns, moved)
                Z = Z if factors is None else Z * factors[columns]
                totals = accumulate(totals, [self._block_gram(Z.T, dtype)])
            return totals

        threads = min(self.threads, gram_copies(n), self.stored * n // 2**22 + 1)
        with serial_blas(threads > 1):
            first, *rest = parallel_map(total, split(self.n_columns, threads), threads)
        for part in rest:
            accumulate(first, part)
        return first[0]

    def _columns(self, index: Array) -> Array:
        return self.X.take(index, axis=1) if self.X.flags.c_contiguous else self.X[:, index]
