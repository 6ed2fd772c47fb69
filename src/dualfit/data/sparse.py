"""A design held in a CSR matrix. A column is filled in only if its offset would cancel digits."""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import iadd

import numpy as np
from scipy import sparse

from dualfit.data import products
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import BATCH, BLOCK_VALUES, PARALLEL_VALUES
from dualfit.data.rows import Rows
from dualfit.runtime.arrays import Array, Matrix, inner, read_only
from dualfit.runtime.lanes import aligned
from dualfit.runtime.threads import parallel_map, split


class SparseMatrix(LocalMatrix):
    is_sparse = True

    def __init__(self, X: Matrix, weights: Array | None, centred: bool, threads: int) -> None:
        super().__init__(sparse.csr_array(X, dtype=np.float64), weights, centred, threads)
        if X.format == "csc":
            self._by_column = sparse.csc_array(X, dtype=np.float64)

    @property
    def stored(self) -> int:  # type: ignore[override]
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

    @property
    def column_counts(self) -> Array:
        """The values that each column stores."""
        counts = np.zeros(self.n_columns, np.int64)
        products.count_features(Rows.of(self.X), counts)
        return counts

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
        products.add_squares(Rows.of(Z), squares)
        return squares

    def _block_gram(self, Z: Matrix, dtype: type) -> Array:
        return products.sparse_gram(Rows.of(Z)).astype(dtype, copy=False)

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

    def normal_times(self, vectors: list[Array], threads: int) -> list[Array]:
        (rows, drift), k, is_one = self._rows, self.n_columns, len(vectors) == 1
        H = vectors[0] if is_one else products.interleaved(vectors)
        shifts = np.zeros((1, BATCH))
        shifts[0, : len(vectors)] = [inner(drift, vector) for vector in vectors]

        def pull(part: slice) -> Array:
            total = np.empty(k) if is_one else aligned(k, BATCH, np.float64)
            total[:], add = 0, products.add_normal if is_one else products.add_normals
            add(rows, part.start, part.stop, H, self.root, shifts, total)
            return total

        parts = split(self.n_rows, min(threads, self.stored // PARALLEL_VALUES))
        total = reduce(iadd, parallel_map(pull, parts, threads))
        return [total] if is_one else products.separated(total, len(vectors))

    @cached_property
    def _by_column(self) -> Matrix:
        return self.X.tocsc()

    @cached_property
    def Z_by_column(self) -> Matrix:
        self._measured()
        return self._by_column if self.Z is self.X else self.Z.tocsc()

    def _columns(self, index: Array) -> Matrix:
        return self._by_column[:, index].tocsr()
