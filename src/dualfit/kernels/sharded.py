"""The kernel matrix of rows that lie on workers.

For a product, the few rows that have weights travel to the shards, with those weights. Each shard
multiplies them with its own rows, and returns a number for each.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.duplicates import row_keys
from dualfit.data.layout import is_mostly_zero, typical_row, with_layout
from dualfit.data.rows import Rows
from dualfit.data.shards import Chunk, Shards, stacked
from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.functions import PRODUCT, Form, Kernel
from dualfit.kernels.matrix import FormulaKernel, KernelMatrix, Store
from dualfit.kernels.tiles import Points, Sink, Weights, entry_work, sweep_all
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.cluster import Task
from dualfit.runtime.lanes import padded
from dualfit.runtime.threads import checkpoint, split

SAMPLE = 256
SENT_VALUES = 2**19  # of rows, in one message
NEAR_VALUES = 2**21  # of rows that are kept here for a while
TRIP_WORK = 2e8  # multiply-adds that take about as long as a round trip


class _Places(NamedTuple):
    """Some rows: a bit for each row of each shard, and where each comes in the joined answers."""

    masks: list[Array]
    order: Array
    counts: list[int]


def _marked(mask: Array) -> Array:
    return np.unpackbits(mask).view(bool).nonzero()[0]


def _rows(mask: Array, chunk: Chunk) -> Matrix:
    return chunk.X[_marked(mask)]


class ShardedRows:
    """X, held as one shard for each thread of the cluster. `X[rows]` fetches those rows."""

    def __init__(self, shards: Shards) -> None:
        self.shape = shards.shape
        shards = shards.regrouped(len(cluster.places()))
        self.shards = shards.held()
        self.sample = self[np.arange(0, self.shape[0], self.shape[0] // SAMPLE + 1)]
        self.is_mostly_zero = is_mostly_zero(self.sample)

    def places(self, rows: Array) -> _Places:
        is_wanted = np.zeros(self.shape[0], bool)
        is_wanted[rows] = True
        parts = [is_wanted[span] for span in self.shards.spans]
        if 16 * len(rows) < self.shape[0]:
            order = np.searchsorted(is_wanted.nonzero()[0], rows)
        else:
            order = is_wanted.cumsum()[rows] - 1
        return _Places(list(map(np.packbits, parts)), order, list(map(np.count_nonzero, parts)))

    def __getitem__(self, rows: Array) -> Matrix:
        masks, order, counts = self.places(rows)
        tasks = self.shards.each_own([partial(_rows, mask) for mask in masks])
        return stacked(
            cluster.compute([t for t, count in zip(tasks, counts, strict=True) if count] or tasks)
        )[order]

    def for_each_row(self, function: Callable[[Matrix], Array]) -> Array:
        """Apply `function` to the shards in their best layout, and join along the last axis."""
        is_sparse = self.is_mostly_zero
        tasks = self.shards.each(lambda chunk: function(_laid_out(chunk.X, is_sparse)))
        return np.concatenate(cluster.compute(tasks), axis=-1)

    def moments(self, about: float = 0.0) -> Array:
        return self.for_each_row(lambda X: Rows.of(X).moments(about))

    def keys(self) -> Array:
        return self.for_each_row(lambda X: row_keys(Rows.of(X), np.arange(X.shape[0])))


def _laid_out(X: Matrix, is_sparse: bool, centre: Array | None = None) -> Matrix:
    X = with_layout(X.astype(np.float64, copy=False), is_sparse)
    return X if centre is None else X - centre


def _squared_norms(centre: Array | None, X: Matrix) -> Array:
    return Rows.of(X if centre is None else X - centre).squared_norms()


def _points(form: Form, dtype: Any, X: Matrix) -> Points:
    rows = Rows.of(X)
    return Points(rows.astype(dtype), form.offsets(rows.squared_norms()).astype(dtype))


def _product(
    form: Form, columns: Points, V: Array, mask: Array, weights: Array | None, own: Points
) -> Any:
    """Return K[rows, columns] @ V for the marked rows, and the product of Kᵀ with any `weights`."""
    rows = _marked(mask)
    dtype = own.offsets.dtype
    sink = Sink.nothing(dtype)._replace(
        weights=Weights.of_table(V, dtype), sums=np.zeros((V.shape[1], len(rows)))
    )
    if weights is not None:
        line = np.zeros((1, padded(len(rows), dtype)), dtype)
        line[0, : len(rows)] = weights
        sink = sink._replace(row_weights=line, column_sums=np.zeros(len(V)))
    # Arrays that have travelled may be writable, which would compile the sweep again.
    sweep_all(
        form,
        columns._replace(rows=columns.rows.frozen()),
        own._replace(rows=own.rows.frozen()),
        rows,
        sink,
    )
    return sink.sums.astype(dtype, copy=False), sink.column_sums


def gathered(X: Matrix) -> Matrix:
    """Return the rows in this process, wherever they are."""
    return X[np.arange(X.shape[0])] if isinstance(X, ShardedRows) else X


class ShardedKernel(FormulaKernel):
    """K[i, j] = kernel(X[index[i]], X[index[j]])."""

    is_remote = True

    def __init__(
        self, kernel: Kernel, X: ShardedRows, index: Array, dtype: type = np.float64
    ) -> None:
        self._X = X
        self._index = index
        is_sparse = X.is_mostly_zero
        sample = _laid_out(X.sample, is_sparse)
        for centre in (
            [typical_row(sample), None] if kernel.name == "rbf" and not is_sparse else [None]
        ):
            norms = X.for_each_row(partial(_squared_norms, centre))
            if kernel.form(norms[index].max()).pairing == PRODUCT:
                break  # otherwise differences are exact as they are
        super().__init__(kernel, norms[index], dtype)
        self._arrange = arrange = partial(_laid_out, is_sparse=is_sparse, centre=centre)
        self.entry_work = entry_work(self.form, Rows.of(sample))
        form = self.form
        self._row_values = sample.size // sample.shape[0] + 1
        self._held: list[Task] = cluster.hold(
            X.shards.each(lambda chunk: _points(form, dtype, arrange(chunk.X)))
        )
        self._local = threading.local()

    def _in_single(self) -> KernelMatrix:
        return ShardedKernel(self.kernel, self._X, self._index, np.float32)

    def _near(self, *wanted: Array, fetch: bool = True) -> tuple[Any, ...] | None:
        """Return a kernel on fetched rows, those rows, and where the `wanted` are."""
        rows, kernel, X = getattr(self._local, "near", (np.array([-1]), None, None))
        places = [np.searchsorted(rows, part).clip(max=len(rows) - 1) for part in wanted]
        if all((rows[place] == part).all() for place, part in zip(places, wanted, strict=True)):
            return kernel, X, *places
        if not fetch:
            return None
        rows = np.unique(np.concatenate(wanted))
        X = self._arrange(self._X[self._index[rows]])
        self._local.near = rows, FeatureKernel(self.kernel, X, self.dtype.type), X
        return self._near(*wanted)

    def _values(self, rows: Array) -> Matrix:
        near = self._near(rows, fetch=False)
        return self._arrange(self._X[self._index[rows]]) if near is None else near[1][near[2]]

    def _places(self, rows: Array) -> _Places:
        """Locate these rows. The last answer is kept, since rounds repeat their question."""
        if getattr(self._local, "asked", (None,))[0] is not rows:
            self._local.asked = rows, self._X.places(self._index[rows])
        return self._local.asked[1]

    def _spread(
        self, rows: Array, columns: Array, V: Array, weights: Array | None = None
    ) -> tuple[Array, Any]:
        """Send the columns to the shards, and collect their products, in one round trip."""
        (masks, order, counts) = self._places(rows)
        sent = _points(self.form, self.dtype.type, self._values(columns))
        shares: list[Any] = [None] * len(masks)
        if weights is not None:
            shares = np.split(np.bincount(order, weights), np.cumsum(counts)[:-1])
        tasks = [
            cluster.task(partial(_product, self.form, sent, V, mask, share), held)
            for mask, share, held, count in zip(masks, shares, self._held, counts, strict=True)
            if count
        ]
        checkpoint()
        sums, mirrored = zip(*cluster.compute(tasks), strict=True)
        return np.concatenate(sums, axis=1).T[order], sum(mirrored)

    def _batches(self, count: int) -> list[slice]:
        return split(count, count * self._row_values // SENT_VALUES)

    def matmul(self, rows: Array, columns: Array, V: Array, threads: int = 1) -> Array:
        product = np.zeros((len(rows), V.shape[1]))
        for part in self._batches(len(columns)) if len(rows) else ():
            product += self._spread(rows, columns[part], V[part])[0]
        return product

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        if not (len(rows) and len(columns)):
            return np.zeros(len(rows))
        if are_few := (len(rows) + len(columns)) * self._row_values <= NEAR_VALUES:
            self._near(rows, columns)  # later blocks come from these rows, and need no fetching
        is_quicker_here = are_few and len(rows) * len(columns) * self.entry_work <= TRIP_WORK
        if store is None and not is_quicker_here:
            return self.matmul(rows, columns, v[:, None])[:, 0]
        kernel, _, i, j = self._near(rows, columns) or ()
        return np.asarray(kernel.matvec(i, j, v, threads, store))

    def block(self, rows: Array, columns: Array, threads: int = 1) -> Array:
        parts = split(len(columns), len(columns) * self._row_values // NEAR_VALUES)
        blocks = [FormulaKernel.block(self, rows, columns[part], threads) for part in parts]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def write_block(self, rows: Array, columns: Array, out: Array) -> None:
        self.matvec(columns, rows, np.zeros(len(rows)), 1, Store(out, np.arange(len(rows))))

    def symmetric_matvec(self, rows: Array, v: Array, threads: int = 1) -> Array:
        """Let each batch of columns meet the rows after it once, for both halves of K."""
        product = np.zeros(len(rows))
        for part in self._batches(len(rows)):
            own = rows[part]
            later = slice(part.stop, None)
            self._near(own)
            if part.stop < len(rows):
                sums, mirrored = self._spread(rows[later], own, v[part, None], v[later])
                product[later] += sums[:, 0]
                product[part] += mirrored
            product[part] += self.matvec(own, own, v[part], threads)
        return product
