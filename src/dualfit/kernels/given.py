"""Kernel matrices that the user supplies: precomputed, or as a function."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from dualfit.data.layout import with_layout
from dualfit.data.rows import row_count, take_rows
from dualfit.kernels import definiteness
from dualfit.kernels.cache import gather
from dualfit.kernels.columns import columns_in_use, on_columns
from dualfit.kernels.matrix import LARGEST_VALUE, KernelMatrix, Store
from dualfit.kernels.model import Block, Finish, Function, in_chunks
from dualfit.kernels.stored import StoredKernel
from dualfit.runtime.arrays import EPS_SINGLE, Array, Matrix, read_only
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.memory import affordable
from dualfit.runtime.threads import checkpoint, parallel_map, split

Blocks = Callable[[Array, Array], Array]

TILE_VALUES = 2**20  # values asked for at a time
# The diagonal comes from blocks of so many rows: fewer if each value is a call in Python.
DIAGONAL = 64
PAIRED_DIAGONAL = 8
CAST_VALUES = 2**16  # that are multiplied while still in the cache
ASYMMETRY = 1e-5  # a kernel that was computed in float32 is symmetric only this nearly
SINGLE_ROUNDING = 4 * EPS_SINGLE  # of each value of such a kernel
NOISE = 6e-7  # allows for any kernel having been through float32, or printed with six digits
NOT_SYMMETRIC = "The kernel matrix of the training rows is not symmetric."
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

    @property
    def is_always_semidefinite(self) -> bool:
        return self.metric in ("cosine", "chi2")

    def __call__(self, A: Matrix, B: Matrix) -> Array:
        from sklearn.metrics.pairwise import pairwise_kernels

        A = A.astype(float)
        B = B.astype(float)
        # scikit-learn's default γ depends on the width, and so may a function of the user's.
        ignores_width = self.metric == "cosine" or (self.metric == "poly" and self.options["gamma"])
        if ignores_width and (used := columns_in_use(B)) is not None:
            A = on_columns(A, used, 2)
            B = on_columns(B, used, 2)
        return np.asarray(pairwise_kernels(A, B, self.metric, **self.options))


class GivenKernel(KernelMatrix):
    """K[rows, columns] = blocks(rows, columns)."""

    is_symmetric = False

    def __init__(
        self, blocks: Blocks, diagonal: Array, entry_work: float, is_trusted: bool = False
    ) -> None:
        """Check a sample of the values. A kernel that `is_trusted` needs no further test."""
        super().__init__()
        self._blocks = blocks
        self.diagonal = diagonal
        self.entry_work = entry_work
        self.magnitudes = np.sqrt(abs(diagonal))
        self.is_trusted = is_trusted
        rows = definiteness.sample_of(len(diagonal))
        self._sample = sample = blocks(rows, rows)
        if not max(abs(sample).max(), abs(diagonal).max()) < LARGEST_VALUE:
            raise ValueError("The kernel's values are too large, and would overflow. Scale them.")
        if abs(sample - sample.T).max() > ASYMMETRY * abs(sample).max():
            raise ValueError(NOT_SYMMETRIC)

    @classmethod
    def precomputed(cls, K: Array, rows: Array, is_trusted: bool = False) -> KernelMatrix:
        """Return the matrix K[rows, rows], with no copy."""
        given = _Precomputed(K, rows, is_trusted)
        if not K.flags.forc:
            return given
        return StoredKernel(K if K.flags.c_contiguous else K.T, rows, given)

    @classmethod
    def of_function(
        cls, function: Callable[[Any, Any], Any], X: Any, rows: Array, most_bytes: float
    ) -> KernelMatrix:
        """Call the function once if the matrix fits in `most_bytes`, or else for each tile."""

        def blocks(i: Array, j: Array) -> Array:
            A = take_rows(X, rows[i])
            B = take_rows(X, rows[j])
            return call_kernel(function, A, B, (len(i), len(j)))

        everything = np.arange(len(rows))
        is_trusted = isinstance(function, PairwiseKernel) and function.is_always_semidefinite
        if (size := 8 * len(rows) ** 2) <= most_bytes and affordable(size, 0.25) == size:
            return cls.precomputed(blocks(everything, everything), everything, is_trusted)
        is_by_pair = isinstance(function, PairwiseKernel) and callable(function.metric)
        parts = split(len(rows), len(rows) // (PAIRED_DIAGONAL if is_by_pair else DIAGONAL) + 1)
        diagonal = np.concatenate([blocks(everything[i], everything[i]).diagonal() for i in parts])
        return cls(blocks, diagonal, CALL_WORK, is_trusted)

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

    def matmul(self, rows: Array, columns: Array, V: Array, threads: int = 1) -> Array:
        parts = split(len(rows), len(rows) * len(columns) // TILE_VALUES + 1)
        with serial_blas():
            bands = parallel_map(lambda part: self._blocks(rows[part], columns) @ V, parts, threads)
        return np.concatenate(bands)

    def _both_products(self, v: Array) -> tuple[Array, Array]:
        """Return Kv and Kᵀv."""
        every = np.arange(len(v))
        product = np.empty(len(v))
        transposed = np.zeros(len(v))
        for part in split(len(v), len(v) ** 2 // TILE_VALUES + 1):
            checkpoint()
            band = self._blocks(every[part], every)
            product[part] = band @ v
            transposed += v[part] @ band
        return product, transposed

    def _require_symmetric(self) -> None:
        """Compare Kv with Kᵀv for random signs, where a single unequal pair shows."""
        n = len(self.diagonal)
        scales = definiteness.row_scales(self.diagonal, self._sample)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], n)
        with serial_blas():
            product, transposed = scales * np.array(self._both_products(scales * signs))
        if (abs(product - transposed) > ASYMMETRY * (n**0.5 + abs(product).max())).any():
            raise ValueError(NOT_SYMMETRIC)

    def _test_semidefinite(self) -> bool:
        if len(self._sample) < len(self.diagonal):
            self._require_symmetric()
        with np.errstate(over="ignore"):
            was_single = (self._sample.astype(np.float32) == self._sample).all()
        rounding = SINGLE_ROUNDING if was_single else 0.0
        return definiteness.is_semidefinite(self, self._sample, rounding, NOISE)


def _gathered(K: Array, rows: Array, columns: Array) -> Array:
    if not K.flags.forc:
        return K[np.ix_(rows, columns)].astype(np.float64)
    if not K.flags.c_contiguous:
        return _gathered(K.T, columns, rows).T
    block = np.empty((len(rows), len(columns)))
    gather(read_only(K), rows, columns, block)
    return block


class _Precomputed(GivenKernel):
    """K[index, index] of an array, whose products read it in the order in which it is stored."""

    def __init__(self, K: Array, index: Array, is_trusted: bool) -> None:
        self._K = K
        self._index = index
        diagonal = K[index, index].astype(np.float64)
        super().__init__(lambda i, j: _gathered(K, index[i], index[j]), diagonal, 1, is_trusted)

    def _times(self, K: Array, rows: Array, columns: Array, V: Array) -> Array:
        spread = np.zeros((len(K), V.shape[1]))
        np.add.at(spread, self._index[columns], V)
        if K.dtype == np.float64 and K.flags.forc:
            return np.asarray(K @ spread)[self._index[rows]]
        parts = split(len(K), K.size // CAST_VALUES)
        if K.flags.f_contiguous:
            product = np.asarray(sum(K[:, part].astype(float) @ spread[part] for part in parts))
        else:
            product = np.concatenate([K[part].astype(float) @ spread for part in parts])
        return np.asarray(product[self._index[rows]])

    def matmul(self, rows: Array, columns: Array, V: Array, threads: int = 1) -> Array:
        return self._times(self._K, rows, columns, V)

    def whole_times(self, v: Array) -> Array:
        """Read one triangle, which halves the time."""
        K = self._K if self._K.flags.f_contiguous else self._K.T
        if K.dtype != np.float64 or not K.flags.f_contiguous:
            return super().whole_times(v)
        return np.asarray(blas.dsymv(1.0, K, np.bincount(self._index, v, len(K)))[self._index])

    def _both_products(self, v: Array) -> tuple[Array, Array]:
        every = np.arange(len(v))
        product, transposed = (
            self._times(K, every, every, v[:, None]) for K in (self._K, self._K.T)
        )
        return product[:, 0], transposed[:, 0]


class GivenExpansion(Function):
    """Σⱼ coefficients[j] K(x, support[j]), where K is `function`, or else X holds K's rows."""

    def __init__(
        self, coefficients: Matrix, function: Callable[[Any, Any], Any] | None, support: Any
    ) -> None:
        self.coefficients = coefficients
        self.function = function
        self.support = support

    def __call__(
        self, X: Any, finish: Finish, threads: int, threshold: float | None = None
    ) -> Array:
        n = row_count(X)
        (count, outputs) = self.coefficients.shape

        def values(part: slice) -> Array:
            if self.function is None:
                K = with_layout(X[part][:, self.support], False)
            else:
                rows = take_rows(X, part)
                shape = (part.stop - part.start, count)
                K = (
                    call_kernel(self.function, rows, self.support, shape)
                    if count
                    else np.empty(shape)
                )
            return np.asarray(self.coefficients.T @ K.T)

        return in_chunks(values, [slice(0, n)], count + outputs, finish, 1)

    def blocks(self, X: Matrix, size: int, dtype: type = np.float64) -> Iterator[Block]:
        """Yield runs of the rows with about `size` values, at the function's own precision."""
        assert self.function is not None
        n = X.shape[0]
        count = self.coefficients.shape[0]
        for rows in split(n, n * count // size):
            checkpoint()
            K = call_kernel(self.function, X[rows], self.support, (rows.stop - rows.start, count)).T
            yield Block(rows, K, self.coefficients.T @ K)
