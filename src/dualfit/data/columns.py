"""A data matrix that holds a growing selection of another's columns, each stored in one piece."""

from typing import NamedTuple

import numpy as np

from dualfit.data.dense import DenseMatrix
from dualfit.data.layout import with_layout
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import Costs, DataMatrix
from dualfit.data.rows import Rows, span
from dualfit.data.sparse import SparseMatrix
from dualfit.linalg.vectors import mirror, subtract
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.jit import jit
from dualfit.runtime.threads import parallel_map, split

SPARE_ROOM = 4  # times the columns: pages that are never written cost nothing, while copies do
GRAM_BLOCK = 128  # rows: enough for BLAS's speed, with little waste above the diagonal
PARALLEL_GRAM_WORK = 2**23  # less is done before a second thread has started
PAIRS_PER_TASK = 2**19  # of sparse values: fewer are added before a second thread has started


class Columns(NamedTuple):
    """For compiled code: column j of A is row j of `stored`, less drift[j] · root."""

    stored: Rows
    drift: Array
    squared_norms: Array
    root: Array
    total_weight: float


class ColumnMatrix(DataMatrix):
    """It starts with none of the columns of the `whole` matrix. Coordinate descent reads it."""

    compiled: Columns

    def __init__(self, whole: LocalMatrix) -> None:
        super().__init__((whole.n_rows, 0), whole.total_weight, whole.centred, whole.threads)
        self._whole = whole
        self._index = np.empty(0, np.int64)
        self._buffer = np.empty((0, whole.n_rows))
        self._transposed: Matrix = self._buffer

    def add(self, index: Array) -> None:
        """Append these columns of the whole matrix."""
        known = self.n_columns
        total = known + len(index)
        if isinstance(self._whole, DenseMatrix) and len(index):
            if total > len(self._buffer):
                capacity = min(SPARE_ROOM * total, self._whole.n_columns)
                self._buffer = np.empty((capacity, self.n_rows))
                self._buffer[:known] = self._transposed
            self._whole.copy_columns(index, self._buffer[known:total])
        self._hold(np.concatenate([self._index, index]))

    def keep(self, is_kept: Array) -> Array:
        """Drop the other columns. Return the former places of the rest, of which few move."""
        order = np.arange(np.count_nonzero(is_kept))
        holes = np.flatnonzero(~is_kept[: len(order)])
        order[holes] = len(order) + np.flatnonzero(is_kept[len(order) :])
        if isinstance(self._whole, DenseMatrix):
            for hole in holes:
                self._buffer[hole] = self._buffer[order[hole]]
        self._hold(self._index[order])
        return order

    def _hold(self, index: Array) -> None:
        whole = self._whole
        self._index = index
        self.n_columns = len(index)
        if isinstance(whole, SparseMatrix):  # slicing all anew is as quick as joining
            self._transposed = whole.transposed(index)
            drift = whole.drift[index]
        else:
            self._transposed = self._buffer[: len(index)]
            drift = np.zeros(len(index))
        squared_norms = whole.squared_norms[index]
        self.assume(whole.origin[index] + whole.drift[index] - drift, drift, squared_norms)
        rows = Rows.of(self._transposed)
        self.stored = len(rows.values)
        self.compiled = Columns(rows, drift, squared_norms, whole.root, whole.total_weight)

    @property
    def costs(self) -> Costs:
        shape = (self.n_rows, self.n_columns)
        return Costs.of(shape, self.stored, is_sparse=self.compiled.stored.is_sparse)

    def _chosen(self, rows: Array | None) -> tuple[Matrix, Array]:
        """Return Z[rows]ᵀ and √w[rows]."""
        if rows is None:
            return self._transposed, self.compiled.root
        return self._transposed[:, rows], self.compiled.root[rows]

    def matmul(self, H: Array, rows: Array | None = None) -> Array:
        transposed, root = self._chosen(rows)
        product = np.asarray(transposed.T @ H)
        if self.drift.any():
            product -= np.multiply.outer(root, self.drift @ H)
        return product

    def rmatmul(self, R: Array, rows: Array | None = None) -> Array:
        transposed, root = self._chosen(rows)
        product = np.asarray(transposed @ R)
        if self.drift.any():
            product -= np.multiply.outer(self.drift, root @ R)
        return product

    def gram(
        self, rows: Array | None = None, weights: Array | None = None, dtype: type = np.float64
    ) -> Array:
        transposed, root = self._chosen(rows)
        weights = np.ones(len(root)) if weights is None else weights
        G = np.asarray(with_layout((transposed * weights) @ transposed.T, False))
        self._centre_gram(G, transposed @ (weights * root), float(weights @ root**2))
        return G.astype(dtype, copy=False)

    def extend_gram(self, G: Array, first: int) -> None:
        """Fill in the rows and columns of the Gram matrix from the `first` on."""
        T = self._transposed
        count = self.n_columns - first
        if isinstance(T, np.ndarray):
            is_long = count * self.stored > PARALLEL_GRAM_WORK
            parts = max(count // GRAM_BLOCK, self.threads if is_long else 1)

            def fill(start: int, stop: int) -> None:
                np.matmul(T[start:stop], T[:stop].T, out=G[start:stop, :stop])

        else:
            by_row = Rows.of(T.tocsc().T)
            pairs = int((np.diff(by_row.starts) ** 2).sum()) * count // self.n_columns
            parts = pairs // PAIRS_PER_TASK

            def fill(start: int, stop: int) -> None:
                _sparse_gram_rows(self.compiled, by_row, start, stop, G)

        longest_first = split(count, parts)[::-1]
        parallel_map(lambda p: fill(first + p.start, first + p.stop), longest_first, self.threads)
        mirror(G, first, self.n_columns)


@jit
def _sparse_gram_rows(columns: Columns, by_row: Rows, start: int, stop: int, G: Array) -> None:
    """Fill in these rows of G up to the diagonal, by Gustavson's method."""
    stored = columns.stored
    for j in range(start, stop):
        line = G[j]
        centring = columns.drift[j] * columns.total_weight
        for k in range(j + 1):
            line[k] = 0.0
        for p in range(*span(stored, j)):
            value = stored.values[p]
            for q in range(*span(by_row, stored.features[p])):
                if by_row.features[q] > j:
                    break
                line[by_row.features[q]] += value * by_row.values[q]
        subtract(line[: j + 1], centring, columns.drift)
