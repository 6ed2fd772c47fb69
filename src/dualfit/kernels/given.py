"""Kernel matrices that the user supplies: precomputed, or as a function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualfit.design.layout import with_layout
from dualfit.design.rows import row_count, take_rows
from dualfit.kernels.expansion import Finish, in_chunks
from dualfit.kernels.matrix import LARGEST_VALUE, KernelMatrix, Store
from dualfit.kernels.stored import StoredKernel
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.memory import affordable
from dualfit.runtime.threads import parallel_map, split

Blocks = Callable[[Array, Array], Array]

TILE_VALUES = 2**20  # values asked for at a time
CHECKED_ROWS = 256
# A kernel that was computed in float32 is symmetric and semi-definite only this nearly.
SINGLE_ROUNDING = 1e-5
CALL_WORK = 1000  # a guess at what a value costs in the user's function, high enough to cache it


def call_kernel(
    function: Callable[[Any, Any], Any], A: Any, B: Any, shape: tuple[int, int]
) -> Array:
    values = function(A, B)
    values = np.asarray(values.toarray() if sparse.issparse(values) else values, np.float64)
    if values.shape != shape:
        raise ValueError(
            f"The kernel function must return a row for each row of its first argument and a "
            f"column for each of its second: expected shape {shape}, got {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return values


class PairwiseKernel(NamedTuple):
    """One of scikit-learn's kernels by its name, or a function of two rows."""

    metric: Any
    options: dict[str, Any]

    def __call__(self, A: Matrix, B: Matrix) -> Array:
        from sklearn.metrics.pairwise import pairwise_kernels

        A, B = A.astype(float), B.astype(float)
        return np.asarray(pairwise_kernels(A, B, self.metric, **self.options))


class GivenKernel(KernelMatrix):
    """K[rows, columns] = blocks(rows, columns)."""

    def __init__(self, blocks: Blocks, diagonal: Array, entry_work: float) -> None:
        self._blocks, self.diagonal, self.entry_work = blocks, diagonal, entry_work
        self.magnitudes = np.sqrt(abs(diagonal))
        sample = np.arange(0, len(diagonal), len(diagonal) // CHECKED_ROWS + 1)
        block = blocks(sample, sample)
        if not max(abs(block).max(), abs(diagonal).max()) < LARGEST_VALUE:
            raise ValueError("The kernel's values are too large, and would overflow. Scale them.")
        if abs(block - block.T).max() > SINGLE_ROUNDING * abs(block).max():
            raise ValueError("The kernel matrix of the training rows is not symmetric.")

    @classmethod
    def precomputed(cls, K: Array, rows: Array) -> KernelMatrix:
        """K[rows, rows], with no copy."""
        diagonal = K[rows, rows].astype(np.float64)
        given = cls(lambda i, j: K[np.ix_(rows[i], rows[j])].astype(np.float64), diagonal, 1)
        return (
            StoredKernel(K if K.flags.c_contiguous else K.T, rows, given) if K.flags.forc else given
        )

    @classmethod
    def of_function(
        cls, function: Callable[[Any, Any], Any], X: Any, rows: Array, most_bytes: float
    ) -> KernelMatrix:
        """One call if the whole matrix fits in `most_bytes`; otherwise a call for each tile."""

        def blocks(i: Array, j: Array) -> Array:
            A, B = take_rows(X, rows[i]), take_rows(X, rows[j])
            return call_kernel(function, A, B, (len(i), len(j)))

        everything = np.arange(len(rows))
        if (size := 8 * len(rows) ** 2) <= most_bytes and affordable(size, 0.25) == size:
            return cls.precomputed(blocks(everything, everything), everything)
        parts = np.array_split(everything, len(rows) // 64 + 1)
        return cls(blocks, np.concatenate([blocks(i, i).diagonal() for i in parts]), CALL_WORK)

    def block(self, rows: Array, columns: Array, threads: int = 1) -> Array:
        return self._blocks(rows, columns) if len(rows) else np.empty((0, len(columns)))

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        result = np.zeros(len(rows))

        def multiply(part: slice) -> None:
            tile = self._blocks(columns, rows[part])
            result[part] = np.einsum("j,ji->i", v, tile)
            if store is not None:
                store.matrix[store.slots[store.slots >= 0], part] = tile[store.slots >= 0]

        if len(columns):
            parts = split(len(rows), len(rows) * len(columns) // TILE_VALUES + 1)
            parallel_map(multiply, parts, threads)
        return result

    def is_positive_semidefinite(self, rows: Array, beta: Array) -> bool:
        """Judged on the diagonal, and on a sample of rows that starts with the support vectors."""
        sample = rows[np.argsort(beta == 0, kind="stable")[:CHECKED_ROWS]]
        block = self._blocks(sample, sample)
        slack = SINGLE_ROUNDING * abs(block).max() + np.finfo(float).tiny
        try:
            np.linalg.cholesky(block + slack * np.eye(len(sample)))
        except np.linalg.LinAlgError:
            return False
        return bool(self.diagonal.min() >= -slack)


class GivenExpansion:
    """Σⱼ coefficients[j] K(x, support[j]), where K is `function`, or else X holds K's rows."""

    def __init__(
        self, coefficients: Matrix, function: Callable[[Any, Any], Any] | None, support: Any
    ) -> None:
        self.coefficients, self.function, self.support = coefficients, function, support

    def __call__(
        self, X: Any, finish: Finish, threads: int, threshold: float | None = None
    ) -> Array:
        n, (count, outputs) = row_count(X), self.coefficients.shape

        def values(part: slice) -> Array:
            if self.function is None:
                K = with_layout(X[part][:, self.support], False)
            else:
                rows, shape = take_rows(X, part), (part.stop - part.start, count)
                K = (
                    call_kernel(self.function, rows, self.support, shape)
                    if count
                    else np.empty(shape)
                )
            return np.asarray(self.coefficients.T @ K.T)

        return in_chunks(values, [slice(0, n)], count + outputs, finish, 1)
