"""A design held in a CSR matrix. A column is filled in only if its offset would cancel digits."""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import iadd

import numpy as np
from scipy import sparse

from dualfit.design.matrix import BLOCK_VALUES, PARALLEL_VALUES, Design
from dualfit.design.rows import Rows, span, sparse_add, sparse_dot
from dualfit.runtime.arrays import Array, Matrix, read_only
from dualfit.runtime.jit import jit
from dualfit.runtime.threads import checkpoint, parallel_map, split
from dualfit.runtime.vectors import dot

MOST_GRAM_WORK = 5e7  # pairs of stored values in one compiled call


class SparseDesign(Design):
    is_sparse = True

    def __init__(self, X: Matrix, weights: Array | None, centred: bool, threads: int) -> None:
        super().__init__(sparse.csr_array(X, dtype=np.float64), weights, centred, threads)
        if X.format == "csc":
            self._by_column = sparse.csc_array(X, dtype=np.float64)

    @property
    def stored(self) -> int:
        return int(self.X.nnz) + self.n_rows

    @cached_property
    def Z(self) -> Matrix:
        Z = self.X
        if self.origin.any():
            Z = Z - sparse.csr_array(np.ones((self.n_rows, 1))) @ sparse.csr_array(
                self.origin[None]
            )
            Z.sort_indices()
        if self.weights is not None:
            values = Z.data * self.root.repeat(np.diff(Z.indptr))
            Z = sparse.csr_array((values, Z.indices, Z.indptr), Z.shape)
        return Z

    def _move_origin(self, origin: Array) -> None:
        self.origin = origin
        vars(self).pop("Z", None)

    def _height(self, width: int) -> int:
        return (
            max(BLOCK_VALUES // width, min(width, self.n_columns), 1) if width > 1 else self.n_rows
        )

    def _blocks(self, rows: slice, height: int) -> Iterator[tuple[slice, Matrix]]:
        Z = self.Z
        for start in range(rows.start, rows.stop, height):
            stop = min(start + height, rows.stop)
            if stop - start == self.n_rows:
                yield rows, Z
                continue
            stored = slice(Z.indptr[start], Z.indptr[stop])
            block = sparse.csr_array((stop - start, self.n_columns))  # filled in with no copy
            block.data, block.indices = Z.data[stored], Z.indices[stored]
            block.indptr = Z.indptr[start : stop + 1] - Z.indptr[start]
            yield slice(start, stop), block

    def _squares(self, Z: Matrix) -> Array:
        squares = np.zeros(self.n_columns)
        _add_squares(Rows.of(Z), squares)
        return squares

    def _block_gram(self, Z: Matrix, dtype: type) -> Array:
        return sparse_gram(Rows.of(Z)).astype(dtype, copy=False)

    def _row_gram(self, factors: Array | None, dtype: type) -> Array:
        Z = self.Z if factors is None else self.Z * factors
        return self._block_gram(sparse.csr_array(Z.T).sorted_indices(), dtype)

    @cached_property
    def _rows(self) -> tuple[Rows, Array]:
        """Z without the entries of constant columns, and the drift of the others."""
        drift, squared_norms = self._measured()
        rows, varies = Rows.of(self.Z), squared_norms > 0
        if drift[~varies].any():
            rows = rows._replace(values=read_only(rows.values * varies[rows.features]))
        return rows, drift * varies

    def normal_times(self, h: Array, threads: int) -> Array:
        rows, drift = self._rows

        def pull(part: slice) -> Array:
            total = np.zeros(len(h))
            _add_normal_product(rows, part.start, part.stop, h, self.root, drift, total)
            return total

        parts = split(self.n_rows, min(threads, self.stored // PARALLEL_VALUES))
        return np.asarray(reduce(iadd, parallel_map(pull, parts, threads)))

    @cached_property
    def _by_column(self) -> Matrix:
        return self.X.tocsc()

    @cached_property
    def Z_by_column(self) -> Matrix:
        self._measured()
        return self._by_column if self.Z is self.X else self.Z.tocsc()

    def _columns(self, index: Array) -> Matrix:
        return self._by_column[:, index].tocsr()


def sparse_gram(rows: Rows, index: Array | None = None, weights: Array | None = None) -> Array:
    """Σ weight · row rowᵀ, over the rows `index`. Their features must be in order."""
    index = np.arange(len(rows.starts) - 1) if index is None else index
    weights = np.ones(len(index)) if weights is None else weights
    G, lengths = np.zeros((rows.n_features,) * 2), rows.starts[index + 1] - rows.starts[index]
    for part in split(len(index), int((lengths * lengths).sum() / 2 / MOST_GRAM_WORK)):
        checkpoint()
        _add_outer_products(rows, index[part], weights[part], G)
    _mirror(G)
    return G


@jit
def _add_squares(rows: Rows, squares: Array) -> None:
    for p in range(len(rows.values)):
        squares[rows.features[p]] += rows.values[p] * rows.values[p]


@jit
def _add_outer_products(rows: Rows, index: Array, weights: Array, G: Array) -> None:
    """To the lower triangle."""
    for k in range(len(index)):
        start, stop = span(rows, index[k])
        for p in range(start, stop):
            line, value = G[rows.features[p]], weights[k] * rows.values[p]
            for q in range(start, p + np.uint64(1)):
                line[rows.features[q]] += value * rows.values[q]


@jit
def _add_normal_product(
    rows: Rows, first: int, last: int, h: Array, root: Array, drift: Array, total: Array
) -> None:
    """Zᵀ(Ah), reading each row once. It is AᵀAh, since Ah has no part along √w."""
    shift = dot(drift, h)
    for i in range(first, last):
        sparse_add(rows, i, sparse_dot(rows, i, h) - shift * root[i], total)


@jit
def _mirror(G: Array) -> None:
    for corner in range(0, len(G), 16):
        for i in range(corner, len(G)):
            for j in range(corner, corner + 16 if corner + 16 < i else i):
                G[j, i] = G[i, j]
