"""A growing selection of a design's columns, each stored in one piece."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.layout import with_layout
from dualfit.data.local import LocalMatrix
from dualfit.data.rows import Rows
from dualfit.data.sparse import SparseMatrix
from dualfit.runtime.arrays import Array, Matrix


class Columns(NamedTuple):
    """For compiled code: column j of A is row j of `stored`, less drift[j] · root."""

    stored: Rows
    drift: Array
    squared_norms: Array
    root: Array
    total_weight: float


class ColumnMatrix:
    def __init__(self, design: LocalMatrix) -> None:
        self._design, self._index = design, np.empty(0, np.int64)
        self._buffer = np.empty((0, design.n_rows))

    def add(self, index: Array) -> None:
        design, known = self._design, len(self._index)
        self._index = np.concatenate([self._index, index])
        count = len(self._index)
        self._transposed: Matrix
        if isinstance(design, SparseMatrix):
            self._transposed = sparse.csr_array(design.Z_by_column[:, self._index].T)
            drift = design.drift[self._index]
        else:
            if count > len(self._buffer):
                old = self._buffer
                self._buffer = np.empty((min(2 * count, design.n_columns), design.n_rows))
                self._buffer[:known] = old[:known]
            if len(index):
                self._buffer[known:count] = design.columns(index).dense().T
            self._transposed, drift = self._buffer[:count], np.zeros(count)
        squared_norms = design.squared_norms[self._index]
        rows = Rows.of(self._transposed)
        self.compiled = Columns(rows, drift, squared_norms, design.root, design.total_weight)

    def matmul(self, H: Array) -> Array:
        columns = self.compiled
        return np.asarray(self._transposed.T @ H - np.outer(columns.root, columns.drift @ H))

    def rmatmul(self, R: Array) -> Array:
        """For an R that is centred."""
        return np.asarray(self._transposed @ R)

    def gram_rows(self, first: int) -> Array:
        """The Gram matrix's rows from the `first` on."""
        columns = self.compiled
        G = with_layout(self._transposed[first:] @ self._transposed.T, False)
        if columns.drift.any():
            G -= np.outer(columns.drift[first:] * columns.total_weight, columns.drift)
        return np.asarray(G)
