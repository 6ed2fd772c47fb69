"""A data matrix that holds a growing selection of another's columns, each stored in one piece."""

from typing import NamedTuple

import numpy as np

from dualfit.data.layout import with_layout
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import Costs, DataMatrix
from dualfit.data.rows import Rows
from dualfit.runtime.arrays import Array, Matrix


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
        whole = self._whole
        self._index = np.concatenate([self._index, index])
        self.n_columns = len(self._index)
        if not isinstance(whole.X, np.ndarray):  # slicing all anew is as quick as joining
            self._transposed, drift = whole.transposed(self._index)
        else:
            drift = np.zeros(self.n_columns)
            if len(index):
                self._append(whole.transposed(index)[0])
        squared_norms = whole.squared_norms[self._index]
        self.assume(whole.mean[self._index] - drift, drift, squared_norms)
        rows = Rows.of(self._transposed)
        self.stored = len(rows.values)
        self.compiled = Columns(rows, drift, squared_norms, whole.root, whole.total_weight)

    def _append(self, columns: Array) -> None:
        known = len(self._transposed)
        if self.n_columns > len(self._buffer):
            capacity = min(2 * self.n_columns, self._whole.n_columns)
            self._buffer = np.empty((capacity, self.n_rows))
            self._buffer[:known] = self._transposed
        self._buffer[known : self.n_columns] = columns
        self._transposed = self._buffer[: self.n_columns]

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

    def gram_rows(self, first: int) -> Array:
        """Return the rows of the Gram matrix from the `first` on."""
        G = with_layout(self._transposed[first:] @ self._transposed.T, False)
        if self.drift.any():
            G -= np.outer(self.drift[first:] * self.total_weight, self.drift)
        return np.asarray(G)
