"""A data matrix in a CSR matrix. A column is filled in only if its offset would cancel digits."""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from operator import iadd

import numpy as np
from scipy import sparse

from dualfit.data import gather, products
from dualfit.data.gather import ShiftedRows
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import BATCH, BLOCK_VALUES, PARALLEL_VALUES, Costs
from dualfit.data.rows import Rows
from dualfit.runtime.arrays import Array, Matrix, inner, read_only
from dualfit.runtime.lanes import aligned
from dualfit.runtime.threads import parallel_map, split

GATHERED_PAIR_WORK = 35  # two values of a chosen row that meet in a Gram matrix, as measured


class SparseMatrix(LocalMatrix):
    """Z is formed once. It shares X's arrays, unless there are weights or an origin."""

    def __init__(self, X: Matrix, weights: Array | None, centred: bool, threads: int) -> None:
        super().__init__(sparse.csr_array(X, dtype=np.float64), weights, centred, threads)
        self.stored = int(self.X.nnz) + self.n_rows
        if X.format == "csc":
            self._by_column = sparse.csc_array(X, dtype=np.float64)

    @cached_property
    def costs(self) -> Costs:
        return Costs.of(self.X.shape, self.stored, is_sparse=True)

    def gram_work(self, count: int) -> float:
        return GATHERED_PAIR_WORK * count * (self.stored / self.n_rows) ** 2

    @cached_property
    def Z(self) -> Matrix:
        """Return √W (X − 1·originᵀ)."""
        Z = self.X
        if self.origin.any():
            ones = sparse.csr_array(np.ones((self.n_rows, 1)))
            Z = Z - ones @ sparse.csr_array(self.origin[None]).sorted_indices()
            Z.sort_indices()
        if self.weights is not None:
            values = Z.data * self.root.repeat(np.diff(Z.indptr))
            Z = sparse.csr_array((values, Z.indices, Z.indptr), Z.shape)
        return Z

    def full_columns(self, share: float) -> Array:
        counts = np.zeros(self.n_columns, np.int64)
        products.count_features(Rows.of(self.X), counts)
        return np.flatnonzero(counts >= share * self.n_rows)

    def _move_origin(self, origin: Array) -> None:
        super()._move_origin(origin)
        vars(self).pop("Z", None)

    def _height(self, width: int) -> int:
        if width <= 1:
            return self.n_rows
        return max(BLOCK_VALUES // width, min(width, self.n_columns), 1)

    def _gram_height(self, width: int) -> int:
        return self.n_rows

    def _blocks(self, rows: slice, height: int) -> Iterator[tuple[slice, Matrix]]:
        Z = self.Z
        for start in range(rows.start, rows.stop, height):
            stop = min(start + height, rows.stop)
            if stop - start == self.n_rows:
                yield rows, Z
                continue
            stored = slice(Z.indptr[start], Z.indptr[stop])
            block = sparse.csr_array((stop - start, self.n_columns))  # filled in with no copy
            block.data = Z.data[stored]
            block.indices = Z.indices[stored]
            block.indptr = Z.indptr[start : stop + 1] - Z.indptr[start]
            yield slice(start, stop), block

    def _shifted_rows(self) -> ShiftedRows:
        return ShiftedRows(Rows.of(self.Z), np.zeros(self.n_columns), self.stored / self.n_rows)

    def _squares(self, Z: Matrix) -> Array:
        squares = np.zeros(self.n_columns)
        products.add_squares(Rows.of(Z), squares)
        return squares

    def _block_gram(self, Z: Matrix, dtype: type) -> Array:
        return products.sparse_gram(Rows.of(Z))[:-1].astype(dtype, copy=False)

    def _row_gram(self, factors: Array | None, dtype: type, rows: Array | None) -> Array:
        Z = self.Z if rows is None else self.Z[rows]
        columns = Z.T.tocsr()
        if factors is not None:
            columns.data *= factors.repeat(np.diff(columns.indptr))
        return self._block_gram(columns, dtype)

    @cached_property
    def _varying(self) -> tuple[Rows, Array]:
        """Return Z without the entries of constant columns, and the drift of the others."""
        drift, squared_norms = self._measured()
        rows = Rows.of(self.Z)
        varies = squared_norms > 0
        if drift[~varies].any():
            values = np.where(varies[rows.features], rows.values, 0.0)
            rows = rows._replace(values=read_only(values))
        return rows, np.where(varies, drift, 0.0)

    def normal_times(self, vectors: list[Array], threads: int) -> list[Array]:
        rows, drift = self._varying
        is_single = len(vectors) == 1
        H = vectors[0] if is_single else products.interleaved(vectors)
        shifts = np.zeros((1, BATCH))
        shifts[0, : len(vectors)] = [inner(drift, vector) for vector in vectors]

        def product(part: slice) -> Array:
            if is_single:
                total = np.zeros(self.n_columns)
                products.add_normal(rows, part.start, part.stop, H, self.root, shifts, total)
            else:
                total = aligned(self.n_columns, BATCH, np.float64)
                total[:] = 0
                products.add_normals(rows, part.start, part.stop, H, self.root, shifts, total)
            return total

        parts = split(self.n_rows, min(threads, self.stored // PARALLEL_VALUES))
        total = reduce(iadd, parallel_map(product, parts, threads))
        return [total] if is_single else products.separated(total, len(vectors))

    @cached_property
    def _by_column(self) -> Matrix:
        return self.X.tocsc()

    @cached_property
    def _Z_transposed(self) -> Matrix:
        """Return Zᵀ as a CSR matrix."""
        self._measured()
        return (self._by_column if self.Z is self.X else self.Z.tocsc()).T

    def _columns(self, index: Array) -> Matrix:
        return self._by_column[:, index].tocsr()

    def _vector_correlations(self, r: Array) -> Array:
        return gather.rmatmul(self.compiled_rows, np.arange(len(r)), r, self.threads)[None]

    def _sums_and_squares(self) -> Sequence[Array]:
        return self._vector_correlations(self.root)[0], self._squares(self.Z)

    def transposed(self, index: Array) -> Matrix:
        """Return some columns of Z, as the rows of a CSR matrix."""
        return self._Z_transposed[index]
