"""A kernel matrix held in memory: the user's, or one computed once for many fits."""

import copy

import numpy as np

from dualfit.kernels.cache import PARALLEL_VALUES, add_rows, fill_symmetric, gather
from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.functions import EXP2, POWER
from dualfit.kernels.matrix import KernelMatrix, Store
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS_SINGLE, Array, read_only
from dualfit.runtime.jit import jit
from dualfit.runtime.lanes import aligned, exp2, load, padded, store, width
from dualfit.runtime.threads import parallel_map, split

TASK_VALUES = 2**24  # read in some 20 ms, so that Ctrl-C need not wait
COSTLY_ENTRY = 700  # multiply-adds: one such value outweighs all of SMO's work on it
MOST_COSTLY_ROWS = 2048  # larger problems have the cache of `cache.py` instead
WHOLE_ROWS = 8  # with one value in so many wanted, every cache line of a row is read anyway


class StoredKernel(KernelMatrix):
    """K[index, index] of a symmetric, C-ordered K, with no copy."""

    entry_work = 1

    def __init__(
        self, K: Array, index: Array, like: KernelMatrix, single: Array | None = None
    ) -> None:
        """Wrap K. `like` has the same values, and answers for their magnitudes and curvature.

        `single` is K in float32, if there is such a copy.
        """
        super().__init__()
        self._K = read_only(K)
        self._index = index
        self._like = like
        self._single = single
        self.diagonal = like.diagonal
        self.magnitudes = like.magnitudes
        self.is_symmetric = like.is_symmetric
        self.is_trusted = like.is_trusted

    @property
    def rough(self) -> KernelMatrix:
        if self._single is None:
            return self
        rough = StoredKernel(self._single, self._index, self._like)
        rough.dtype = self._single.dtype
        rough.rounding = EPS_SINGLE
        return rough

    def _test_semidefinite(self) -> bool:
        return self._like.is_semidefinite

    @property
    def is_convex_with_bias(self) -> bool:
        return self._like.is_convex_with_bias

    def block(self, rows: Array, columns: Array, threads: int = 1) -> Array:
        block = np.empty((len(rows), len(columns)), self.dtype)
        self.write_block(rows, columns, block)
        return block

    def write_block(self, rows: Array, columns: Array, out: Array) -> None:
        gather(self._K, self._index[rows], self._index[columns], out)

    def matmul(self, rows: Array, columns: Array, V: Array, threads: int = 1) -> Array:
        """Multiply by the user's own matrix, if this one may be its transpose."""
        if self.is_symmetric:
            return super().matmul(rows, columns, V, threads)
        return self._like.matmul(rows, columns, V, threads)

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        if store is not None or WHOLE_ROWS * len(rows) < len(self._K):
            block = self.block(columns, rows)
            if store is not None:
                store.matrix[store.slots[store.slots >= 0], : len(rows)] = block[store.slots >= 0]
            return np.asarray(np.einsum("j,ji->i", v, block))
        product = np.zeros(len(self._K))
        lines = self._index[columns]
        values = len(self._K) * len(v)
        parts = split(
            len(product), max(min(threads, values // PARALLEL_VALUES), values // TASK_VALUES)
        )
        parallel_map(
            lambda part: add_rows(self._K, lines, v, part.start, product[part]), parts, threads
        )
        return np.asarray(product[self._index[rows]])


def held_if_costly(kernel: KernelMatrix, threads: int) -> KernelMatrix:
    """Store a small matrix of costly values, since all threads on half of it beat lazy rows."""
    n = len(kernel.diagonal)
    is_costly = kernel.entry_work >= COSTLY_ENTRY and n <= MOST_COSTLY_ROWS
    if not (is_costly and isinstance(kernel, FeatureKernel)) or kernel.is_linear:
        return kernel
    if not memory.fits(16.0 * n * n):  # SMO may hold as much again
        return kernel
    K = aligned(n, padded(n, np.float64), np.float64)
    every = np.arange(n)
    fill_symmetric(kernel, every, K, threads)
    K[:, n:] = 0
    return StoredKernel(K, every, kernel)


class KernelStore:
    """Holds the kernel matrices of the same rows, one γ after another.

    RBF and Laplacian kernels are 2^(γ · distances), so the distances are computed only once.
    """

    BYTES = 12  # for each value
    DISTANCE_BYTES = 8

    def __init__(self, most_bytes: float, threads: int) -> None:
        self._most_bytes = most_bytes
        self._threads = threads
        self._matrices: list[Array] = []
        self._exponents: tuple[int, float, Array] | None = None  # pairing, scale, log₂ K

    def _fits(self, n: int, size: int) -> bool:
        return size * n * n <= self._most_bytes and memory.fits(2.0 * size * n * n)

    def hold(self, kernel: KernelMatrix) -> KernelMatrix:
        """Return `kernel` from memory, if it fits. This overwrites the one held before."""
        n = len(kernel.diagonal)
        if not isinstance(kernel, FeatureKernel) or not (
            self._matrices or self._fits(n, self.BYTES)
        ):
            return kernel
        every = np.arange(n)
        length = padded(n, np.float32)
        self._matrices = self._matrices or [aligned(n, length, t) for t in (np.float64, np.float32)]
        K, single = self._matrices
        exponents = self._log_values(kernel, length)
        if exponents is None:
            fill_symmetric(kernel, every, K, self._threads)
            K[:, n:] = 0

        def finish(rows: slice) -> None:
            if exponents is not None:
                _powers_of_two(exponents[1][rows], exponents[0], K[rows])
            with np.errstate(over="ignore"):
                single[rows] = K[rows]

        parallel_map(finish, split(n, n * n // 2**16), self._threads)
        return StoredKernel(K, every, kernel, single if kernel.fits_single else None)

    def _log_values(self, kernel: FeatureKernel, length: int) -> tuple[float, Array] | None:
        """Return a factor and a matrix whose product is log₂ K."""
        form = kernel.form
        n = len(kernel.diagonal)
        if self._exponents is None or self._exponents[0] != form.pairing:
            self._exponents = None
            is_exponential = form.profile == EXP2 and form.scale != 0
            if not (is_exponential and self._fits(n, self.BYTES + self.DISTANCE_BYTES)):
                return None
            logarithm = copy.copy(kernel)
            matrix = aligned(n, length, np.float64)
            logarithm.form = form._replace(profile=POWER)
            fill_symmetric(logarithm, np.arange(n), matrix, self._threads)
            matrix[:, n:] = 0
            self._exponents = form.pairing, form.scale, matrix
        return form.scale / self._exponents[1], self._exponents[2]


@jit
def _powers_of_two(exponents: Array, factor: float, out: Array) -> None:
    for i in range(len(out)):
        for j in range(0, out.shape[1], width(out)):
            store(out, i, j, exp2(factor * load(exponents, i, j)))
