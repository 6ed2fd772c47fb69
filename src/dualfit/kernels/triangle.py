"""One triangle of a symmetric kernel matrix, in squares that each serve their mirror image too.

The squares meet several vectors at once, by BLAS. They are computed anew for each product, or, if
their values are costly, once for all.
"""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import TypeGuard

import numpy as np

from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.matrix import KernelMatrix, Store
from dualfit.kernels.tiles import MOST_TASK_WORK
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS_SINGLE, Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.jit import jit
from dualfit.runtime.lanes import aligned
from dualfit.runtime.threads import checkpoint, parallel_map, split, stream_map

SIDE = 256  # a square stays in the cache for both of its products, and BLAS need not pack it
STRIP = 8  # squares are handled together, so that Python's share of the time is small
FEWEST_ROWS = 4 * SIDE  # with fewer, the padding and the diagonal squares waste what symmetry saves
READ_WORK = 16  # multiply-adds that take as long as one value from memory
COSTLY_WORK = 64  # a value of so much work is read several times as fast as it is computed
VERY_COSTLY_WORK = 200  # and this over ten times, which is worth more memory than the cache has

#: Given a band of rows and some bands before it, returns their squares, each of them transposed.
Squares = Callable[[int, Array], Array]


def _in_bands(rows: Array) -> Array:
    """Cut the rows into bands. The last is filled up with repeats."""
    return np.pad(rows, (0, -len(rows) % SIDE), "edge").reshape(-1, SIDE)


def _compute(kernel: KernelMatrix, rows: Array, columns: Array, out: Array) -> None:
    """Write K[columns, rows] into `out`."""
    store = Store(out, np.arange(len(columns)))
    kernel.matvec(rows, columns, np.zeros(len(columns)), 1, store)


def _multiply(squares: Squares, is_coupled: Array, V: Array, threads: int) -> Array:
    """Return KV, from those squares on and below the diagonal whose bands are coupled."""
    count = len(is_coupled)
    pieces = np.pad(V, ((0, count * SIDE - len(V)), (0, 0))).reshape(count, SIDE, -1)

    def multiply_band(band: int) -> tuple[Array, Array]:
        others = np.union1d(is_coupled[band, :band].nonzero()[0], [band])
        parts = np.empty((len(others), *pieces.shape[1:]), V.dtype)
        own = np.zeros(pieces.shape[1:])
        for first in range(0, len(others), STRIP):
            checkpoint()
            strip = others[first : first + STRIP]
            values = squares(band, strip)
            own += (values.transpose(0, 2, 1) @ pieces[strip]).sum(axis=0)
            np.matmul(values, pieces[band], out=parts[first : first + STRIP])
        parts[-1] = own  # the square on the diagonal is its own mirror image
        return others, parts

    product = np.zeros(pieces.shape)
    with serial_blas():
        for others, parts in stream_map(multiply_band, reversed(range(count)), threads):
            product[others] += parts
    return product.reshape(count * SIDE, -1)[: len(V)]


def symmetric_matmul(kernel: KernelMatrix, rows: Array, V: Array, threads: int) -> Array:
    """Return K[rows, rows] @ V."""
    if not isinstance(kernel, FeatureKernel) or len(rows) < FEWEST_ROWS:
        return kernel.matmul(rows, rows, V, threads)
    order = kernel.order(rows)
    bands = _in_bands(rows[order])
    local = threading.local()

    def squares(band: int, others: Array) -> Array:
        if not hasattr(local, "strip"):
            local.strip = aligned(STRIP * SIDE, SIDE, kernel.dtype)
        values = local.strip[: len(others) * SIDE]
        _compute(kernel, bands[band], bands[others].ravel(), values)
        return np.asarray(values.reshape(-1, SIDE, SIDE))

    is_coupled = kernel.couplings(list(bands))
    product = np.empty(V.shape)
    product[order] = _multiply(squares, is_coupled, V[order].astype(kernel.dtype), threads)
    return product


def is_worth_holding(kernel: KernelMatrix, cache_bytes: float) -> TypeGuard[FeatureKernel]:
    """Tell whether a kernel that is to give many products should be a `HeldKernel`."""
    n = len(kernel.diagonal)
    if not isinstance(kernel, FeatureKernel):
        return False
    if n < FEWEST_ROWS and (n < SIDE or kernel.entry_work < VERY_COSTLY_WORK):
        return False
    size = _first_square(-(-n // SIDE)) * SIDE**2 * kernel.dtype.itemsize
    if kernel.entry_work < (COSTLY_WORK if size <= cache_bytes else VERY_COSTLY_WORK):
        return False
    return memory.affordable(size) == size and not kernel.localised.skipped


def _first_square(band: int) -> int:
    return band * (band + 1) // 2


class HeldKernel(KernelMatrix):
    """The matrix `like`, from its `values`: a band after another, each as K[earlier rows, band]."""

    entry_work = READ_WORK

    def __init__(self, like: FeatureKernel, values: Array, threads: int) -> None:
        super().__init__()
        self.like = like
        self._values = values
        self._threads = threads
        self.dtype = values.dtype
        self.diagonal = like.diagonal
        self.magnitudes = like.magnitudes
        self.rounding = like.rounding if values.dtype == like.dtype else EPS_SINGLE
        self.is_trusted = like.is_trusted

    @classmethod
    def of(cls, kernel: FeatureKernel, threads: int) -> "HeldKernel":
        n = len(kernel.diagonal)
        count = -(-n // SIDE)
        values = aligned(_first_square(count) * SIDE, SIDE, kernel.dtype)
        values[_first_square(count - 1) * SIDE + n :] = 0  # the last band is filled up with zeros

        def fill(task: tuple[int, slice]) -> None:
            band, part = task
            rows = np.arange(band * SIDE, min((band + 1) * SIDE, n))
            out = values[_first_square(band) * SIDE :]
            _compute(kernel, rows, np.arange(part.start, part.stop), out[part])
            out[part, len(rows) :] = 0

        tasks = []
        for band in reversed(range(count)):
            height = min((band + 1) * SIDE, n)
            work = height * SIDE * kernel.entry_work
            tasks += [(band, part) for part in split(height, int(work / MOST_TASK_WORK), SIDE)]
        parallel_map(fill, tasks, threads)
        return cls(kernel, values, threads)

    @cached_property
    def rough(self) -> KernelMatrix:
        size = self._values.size * 4
        if self.dtype == np.float32 or not self.like.fits_single or memory.affordable(size) < size:
            return self
        single = aligned(len(self._values), SIDE, np.float32)
        parts = split(len(single), len(single) // (STRIP * SIDE))
        parallel_map(lambda part: np.copyto(single[part], self._values[part]), parts, self._threads)
        return HeldKernel(self.like, single, self._threads)

    def _test_semidefinite(self) -> bool:
        return self.like.is_semidefinite

    @property
    def is_convex_with_bias(self) -> bool:
        return self.like.is_convex_with_bias

    def block(self, rows: Array, columns: Array, threads: int = 1) -> Array:
        block = np.empty((len(rows), len(columns)), self.dtype)
        parts = split(len(rows), block.size // (STRIP * SIDE**2))
        parallel_map(lambda i: _gather(self._values, rows[i], columns, block[i]), parts, threads)
        return block

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        assert store is None  # what is held needs no cache
        return self.matmul(rows, columns, v[:, None], threads)[:, 0]

    def matmul(self, rows: Array, columns: Array, V: Array, threads: int = 1) -> Array:
        n = len(self.diagonal)
        if READ_WORK * len(rows) * len(columns) < n * n:  # so few are gathered sooner
            return super().matmul(rows, columns, V, threads)
        spread = V
        if not np.array_equal(columns, np.arange(n)):
            spread = np.zeros((n, V.shape[1]))
            np.add.at(spread, columns, V)
        held = self._values.reshape(-1, SIDE, SIDE)

        def squares(band: int, others: Array) -> Array:
            return held[_first_square(band) + others[0] :][: len(others)]

        is_coupled = np.ones((-(-n // SIDE),) * 2, bool)
        return np.asarray(_multiply(squares, is_coupled, spread.astype(self.dtype), threads)[rows])


@jit
def _gather(values: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(len(rows)):
        for j in range(len(columns)):
            later = np.uint64(max(rows[i], columns[j]))
            earlier = np.uint64(min(rows[i], columns[j]))
            band = later // np.uint64(SIDE)
            first = band * (band + np.uint64(1)) * np.uint64(SIDE // 2)
            out[i, j] = values[first + earlier, later % np.uint64(SIDE)]
