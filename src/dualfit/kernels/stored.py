"""A kernel matrix held in memory: the user's, or one computed once for many fits."""

import numpy as np

from dualfit.kernels.cache import PARALLEL_VALUES, add_rows, fill_symmetric, gather
from dualfit.kernels.matrix import KernelMatrix, Store
from dualfit.runtime.arrays import Array, read_only
from dualfit.runtime.lanes import aligned, padded
from dualfit.runtime.threads import parallel_map, split

TASK_VALUES = 2**24
WHOLE_ROWS = 8  # with one value in so many wanted, every cache line of a row is read anyway


class StoredKernel(KernelMatrix):
    """K[index, index] of a symmetric, C-ordered K, with no copy."""

    entry_work = 1

    def __init__(self, K: Array, index: Array, like: KernelMatrix) -> None:
        """`like` has the same values, and answers for their magnitudes and their curvature."""
        self._K, self._index, self._like = read_only(K), index, like
        self.diagonal, self.magnitudes = like.diagonal, like.magnitudes

    @classmethod
    def of(cls, kernel: KernelMatrix, threads: int) -> "StoredKernel":
        every = np.arange(len(kernel.diagonal))
        K = aligned(len(every), padded(len(every), np.float64), np.float64)
        fill_symmetric(kernel, every, K, threads)
        return cls(K, every, kernel)

    def is_positive_semidefinite(self, rows: Array, beta: Array) -> bool:
        return self._like.is_positive_semidefinite(rows, beta)

    def block(self, rows: Array, columns: Array, threads: int = 1) -> Array:
        block = np.empty((len(rows), len(columns)))
        gather(self._K, self._index[rows], self._index[columns], block)
        return block

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        if store is not None or WHOLE_ROWS * len(rows) < len(self._K):
            block = self.block(columns, rows)
            if store is not None:
                store.matrix[store.slots[store.slots >= 0], : len(rows)] = block[store.slots >= 0]
            return np.asarray(np.einsum("j,ji->i", v, block))
        product, lines, values = np.zeros(len(self._K)), self._index[columns], len(self._K) * len(v)
        parts = split(
            len(product), max(min(threads, values // PARALLEL_VALUES), values // TASK_VALUES)
        )
        parallel_map(
            lambda part: add_rows(self._K, lines, v, part.start, product[part]), parts, threads
        )
        return np.asarray(product[self._index[rows]])
