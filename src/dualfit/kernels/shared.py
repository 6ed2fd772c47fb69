"""A kernel matrix that keeps every column that it has multiplied by, for several fits in turn.

The folds behind probabilities have nearly the same support vectors as the model itself. So with a
costly kernel, they can read almost all that they need.
"""

import numpy as np

from dualfit.kernels.cache import WORTH_CACHING, RowCache
from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.matrix import KernelMatrix, Source, Store
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array

FEW_ROWS = 16  # one row in so many: a product with so few is no reason to compute whole columns


class SharedKernel(KernelMatrix):
    """The same matrix, in float64. Only one thread may ask at a time."""

    is_cached = True

    def __init__(self, kernel: KernelMatrix, most_bytes: float) -> None:
        super().__init__()
        self._kernel = kernel
        self._cache = RowCache(kernel, np.arange(len(kernel.diagonal)), most_bytes, 1.0)
        self.diagonal = kernel.diagonal
        self.magnitudes = kernel.magnitudes
        self.entry_work = kernel.entry_work
        self.rounding = kernel.rounding

    def _test_semidefinite(self) -> bool:
        return self._kernel.is_semidefinite

    @property
    def is_convex_with_bias(self) -> bool:
        return self._kernel.is_convex_with_bias

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        is_sample = FEW_ROWS * len(rows) < len(self.diagonal)
        if store is not None or is_sample:
            return self._kernel.matvec(rows, columns, v, threads, store)
        return self._cache.matvec(columns, v, np.ones(len(v), bool), threads)[rows]

    def source(self, n_rows: int) -> Source | None:
        return self._kernel.source(n_rows)

    def recall(self, rows: Array, store: Store, threads: int) -> None:
        self._cache.read(rows, store, threads)


def shared_if_costly(kernel: KernelMatrix, most_bytes: float) -> KernelMatrix:
    """Keep the columns of a costly kernel, if there would be room for all of them."""
    size = 8.0 * len(kernel.diagonal) ** 2
    is_costly = isinstance(kernel, FeatureKernel) and kernel.entry_work >= WORTH_CACHING
    has_room = size <= most_bytes and memory.fits(2 * size)
    return (
        SharedKernel(kernel, most_bytes)
        if is_costly and has_room and not kernel.is_linear
        else kernel
    )
