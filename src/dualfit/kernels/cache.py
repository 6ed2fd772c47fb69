"""A cache of kernel rows, for kernels whose values cost more to compute than to fetch."""

import numpy as np

from dualfit.kernels.matrix import KernelMatrix, Store
from dualfit.linalg.vectors import mirror
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit
from dualfit.runtime.lanes import aligned, lane_count, padded
from dualfit.runtime.memory import affordable
from dualfit.runtime.threads import parallel_map, split

# Writing a value to fresh memory and reading it back costs about this many multiply-adds.
WORTH_CACHING = 100
BAND = 512  # rows that one task fills
FEWEST_BANDS = 8  # since each band's square on the diagonal is computed whole
PARALLEL_VALUES = 500_000  # fewer are read sooner than a thread wakes


def fill_symmetric(kernel: KernelMatrix, rows: Array, matrix: Array, threads: int) -> None:
    """Write K[rows, rows] into `matrix`, computing only half of it."""
    count = max(len(rows) // BAND + 1, FEWEST_BANDS)
    bands = split(len(rows), count, lane_count(matrix.dtype))[::-1]

    def compute(band: slice) -> None:
        slots = np.arange(band.start, band.stop)
        kernel.matvec(rows[: band.stop], rows[band], np.zeros(len(slots)), 1, Store(matrix, slots))

    parallel_map(compute, bands, threads)
    parallel_map(lambda band: mirror(matrix, band.start, band.stop), bands, threads)


class RowCache:
    """Products with K[rows, ·], which remember the columns that will be needed again.

    Solvers visit columns in cycles, which defeat least-recently-used eviction. So a column stays
    until the solver lets it go, and a full cache admits nothing.
    """

    def __init__(self, kernel: KernelMatrix, rows: Array, most_bytes: float, share: float) -> None:
        """Take the memory. `share` is this fit's part of a machine that others may use."""
        self.kernel = kernel
        n = len(kernel.diagonal)
        self._set_rows(rows)
        rows = self.rows
        item = kernel.dtype.itemsize
        size = 0
        if kernel.entry_work >= WORTH_CACHING and not (kernel.is_remote or kernel.is_cached):
            wanted = min(most_bytes, len(rows) * padded(len(rows), kernel.dtype) * item)
            size = int(affordable(wanted, share / 2) / item)
        self._memory = aligned(1, size, kernel.dtype)[0]
        self._slot_of = np.full(n if size else 0, -1)
        self._matrix = self._shaped()
        self.is_complete = False

    def _set_rows(self, rows: Array) -> None:
        """Note the distinct rows. Regression names each row twice, but it is computed once."""
        is_present = np.bincount(rows) > 0
        self.rows = is_present.nonzero()[0]
        self._place = (is_present.cumsum() - 1)[rows]

    def _shaped(self) -> Array:
        length = padded(len(self.rows), self.kernel.dtype)
        count = min(len(self._memory) // length, len(self.rows))
        return self._memory[: count * length].reshape(count, length)

    def matvec(self, columns: Array, v: Array, keep: Array, threads: int) -> Array:
        """Return K[rows, columns] @ v, and hold on to the columns that are marked `keep`."""
        if not len(self._matrix):
            return self.kernel.matvec(self.rows, columns, v, threads)[self._place]
        slots = self._slot_of[columns]
        hit = slots >= 0
        product = np.zeros(len(self.rows))
        hit_slots = slots[hit]
        hit_v = v[hit]
        parts = split(len(product), min(threads, len(product) * len(hit_v) // PARALLEL_VALUES))
        parallel_map(
            lambda part: add_rows(self._matrix, hit_slots, hit_v, part.start, product[part]),
            parts,
            threads,
        )
        if len(self._matrix) < len(self.rows):
            self._slot_of[columns[hit & ~keep]] = -1
        if hit.all():
            return product[self._place]
        vacant = np.ones(len(self._matrix) + 1, bool)
        vacant[self._slot_of] = False
        vacant = np.flatnonzero(vacant[:-1])
        missed = columns[~hit]
        slots = np.full(len(columns) - len(hit_v), -1)
        admitted = np.flatnonzero(keep[~hit])[: len(vacant)]
        slots[admitted] = self._slot_of[missed[admitted]] = vacant[: len(admitted)]
        store = Store(self._matrix, slots)
        return (product + self.kernel.matvec(self.rows, missed, v[~hit], threads, store))[
            self._place
        ]

    def fill(self, threads: int) -> None:
        """Compute the whole matrix, if it fits."""
        rows = self.rows
        matrix = self._matrix
        n = len(self.rows)
        if len(matrix) < n:
            return
        fill_symmetric(self.kernel, rows, matrix, threads)
        self._slot_of[rows] = np.arange(n)
        self.is_complete = True

    def read(self, positions: Array, store: Store, threads: int) -> None:
        """Copy K[rows[positions[j]], rows[positions]] into the store for each j that is cached.

        The store's slots are set: consecutive for those, negative for the rest.
        """
        positions = self._place[positions]
        if not len(self._matrix):
            self.kernel.recall(self.rows[positions], store, threads)
            return
        slots = self._slot_of[self.rows[positions]]
        hit = np.flatnonzero(slots >= 0)
        store.slots[:] = -1
        store.slots[hit] = np.arange(len(hit))
        slots = slots[hit]
        parallel_map(
            lambda part: gather(self._matrix, slots[part], positions, store.matrix[part]),
            split(len(hit), min(threads, len(hit) * len(self.rows) // PARALLEL_VALUES)),
            threads,
        )

    def restrict(self, stay: Array) -> None:
        """Keep only `rows[stay]`, which makes room for more columns."""
        before = self.rows
        self._set_rows(before[self._place[stay]])
        old = self._matrix
        self._matrix = self._shaped()
        if not len(old):
            return
        columns = self.rows[self._slot_of[self.rows] >= 0]
        columns = columns[np.argsort(self._slot_of[columns])]
        gather(old, self._slot_of[columns], np.searchsorted(before, self.rows), self._matrix)
        self._slot_of[:] = -1
        self._slot_of[columns] = np.arange(len(columns))


@jit
def add_rows(matrix: Array, slots: Array, v: Array, start: int, out: Array) -> None:
    """Add v[j] times row slots[j] to `out`. Four rows at a time keep four memory streams busy."""
    whole = len(slots) - len(slots) % 4
    for j in range(0, whole, 4):
        a = matrix[slots[j]][start:]
        b = matrix[slots[j + 1]][start:]
        c = matrix[slots[j + 2]][start:]
        d = matrix[slots[j + 3]][start:]
        va = v[j]
        vb = v[j + 1]
        vc = v[j + 2]
        vd = v[j + 3]
        for i in range(len(out)):
            out[i] += va * a[i] + vb * b[i] + vc * c[i] + vd * d[i]
    for j in range(whole, len(slots)):
        row = matrix[slots[j]][start:]
        for i in range(len(out)):
            out[i] += v[j] * row[i]


@jit
def gather(matrix: Array, slots: Array, positions: Array, out: Array) -> None:
    """Set out[j] = matrix[slots[j], positions]. If both indices ascend, that is safe in place."""
    for j in range(len(slots)):
        row = matrix[slots[j]]
        target = out[j]
        for i in range(len(positions)):
            target[i] = row[np.uint64(positions[i])]
        for i in range(len(positions), len(target)):
            target[i] = 0
