"""A design held in a CSR matrix. A column is filled in only if its offset would cancel digits."""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import iadd

import numpy as np
from scipy import sparse

from dualfit.design.matrix import PARALLEL_VALUES, Design
from dualfit.design.rows import Rows, span
from dualfit.runtime.arrays import Array, Matrix, read_only
from dualfit.runtime.jit import jit, strict_jit
from dualfit.runtime.threads import checkpoint, parallel_map, split
from dualfit.runtime.vectors import dot

LARGEST_PRODUCT_VALUES = 2**21
MOST_GRAM_WORK = 5e7  # pairs of stored values in one compiled call


class SparseDesign(Design):
    def __init__(self, X: Matrix, weights: Array | None, centred: bool, threads: int) -> None:
        super().__init__(sparse.csr_array(X, dtype=np.float64), weights, centred, threads)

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
        if self.weights is not None:
            values = Z.data * self.root.repeat(np.diff(Z.indptr))
            Z = sparse.csr_array((values, Z.indices, Z.indptr), Z.shape)
        return Z

    def _move_origin(self, origin: Array) -> None:
        self.origin = origin
        vars(self).pop("Z", None)

    def _height(self, width: int) -> int:
        return max(LARGEST_PRODUCT_VALUES // width, 4 * min(width, self.n_columns) ** 2 // width, 1)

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
        return np.bincount(Z.indices, Z.data * Z.data, self.n_columns).astype(np.float64)

    def _block_gram(self, Z: Matrix, dtype: type) -> Array:
        Z.sort_indices()
        G, rows = np.zeros((Z.shape[1], Z.shape[1])), Rows.of(Z)
        work = (np.diff(rows.starts).astype(float) ** 2).sum() / 2
        for part in split(Z.shape[0], int(work / MOST_GRAM_WORK)):
            checkpoint()
            _add_outer_products(rows, part.start, part.stop, G)
        _mirror(G)
        return G.astype(dtype, copy=False)

    def _row_gram(self, factors: Array | None, dtype: type) -> Array:
        Z = self.Z if factors is None else self.Z * factors
        return self._block_gram(sparse.csr_array(Z.T), dtype)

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


@jit
def _add_outer_products(rows: Rows, first: int, last: int, G: Array) -> None:
    """To the lower triangle."""
    for i in range(first, last):
        start, stop = span(rows, i)
        for p in range(start, stop):
            line, value = G[rows.features[p]], rows.values[p]
            for q in range(start, p + np.uint64(1)):
                line[rows.features[q]] += value * rows.values[q]


@strict_jit  # a vectorised gather is slower than plain loads
def _add_normal_product(
    rows: Rows, first: int, last: int, h: Array, root: Array, drift: Array, total: Array
) -> None:
    """Zᵀ(Ah), reading each row once. It is AᵀAh, since Ah has no part along √w."""
    shift = dot(drift, h)
    for i in range(first, last):
        start, stop = span(rows, i)
        product = -shift * root[i]
        for p in range(start, stop):
            product += rows.values[p] * h[rows.features[p]]
        for p in range(start, stop):
            total[rows.features[p]] += product * rows.values[p]


@jit
def _mirror(G: Array) -> None:
    for corner in range(0, len(G), 16):
        for i in range(corner, len(G)):
            for j in range(corner, corner + 16 if corner + 16 < i else i):
                G[j, i] = G[i, j]
