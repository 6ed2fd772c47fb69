"""The kernel matrix K of the training rows, which solvers read a part at a time."""

import threading
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dualfit.data.forms import matrix_about
from dualfit.data.local import LocalMatrix
from dualfit.data.rows import Rows
from dualfit.kernels import definiteness
from dualfit.kernels.functions import EXP2, PRODUCT, Form, Kernel
from dualfit.kernels.tiles import (
    MOST_TASK_WORK,
    Points,
    Scratch,
    Sink,
    Weights,
    entry_work,
    row_tasks,
    sweep,
)
from dualfit.runtime.arrays import EPS, EPS_SINGLE, Array, Matrix
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.lanes import padded
from dualfit.runtime.threads import parallel_map, split

DENSE_BATCH = 8  # few, since SMO may never need some of them
SPARSE_BATCH = 32  # sparse rows are packed anew for each batch
BLOCK_VALUES = 2**19  # these stay in the cache while BLAS multiplies them
LARGEST_VALUE = 1e150  # solvers square kernel values


class Store(NamedTuple):
    """Where to put a copy of column j: `matrix[slots[j]]`, unless the slot is negative."""

    matrix: Array
    slots: Array


class Source(NamedTuple):
    """All that compiled code needs to evaluate K by itself."""

    form: Form
    points: Points
    scratch: Scratch
    nothing: Sink

    @property
    def batch(self) -> int:
        """Return how many rows of K are best computed together."""
        return SPARSE_BATCH if self.points.rows.is_sparse else DENSE_BATCH


class KernelMatrix(ABC):
    """`rows` and `columns` are arrays of row numbers; they may repeat."""

    dtype: np.dtype = np.dtype(np.float64)
    diagonal: Array
    magnitudes: Array  # |K[i, j]| is about magnitudes[i] · magnitudes[j] at most
    entry_work: float  # the multiply-adds that one value costs
    is_linear = is_remote = False
    samples: LocalMatrix  # the rows themselves, if K is their products
    rounding: float = EPS  # the relative error of one value
    is_symmetric = True  # to the last digits; the user's may be so only to those of float32
    is_trusted = False  # known to be positive semi-definite, with no test

    def __init__(self) -> None:
        self._semidefinite: bool | None = None
        self._testing = threading.Lock()

    @abstractmethod
    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        """Return K[rows, columns] @ v, and copy the columns into the `store`, if there is one."""

    @abstractmethod
    def _test_semidefinite(self) -> bool: ...

    @property
    def is_semidefinite(self) -> bool:
        """Tell whether K is positive semi-definite, up to rounding. It is tested once."""
        if self.is_trusted:
            return True
        with self._testing:
            if self._semidefinite is None:
                self._semidefinite = self._test_semidefinite()
            return self._semidefinite

    @property
    def is_convex_with_bias(self) -> bool:
        """Tell whether βᵀKβ is convex where the sum of β is fixed, as it is by a free bias."""
        return self.is_semidefinite

    def whole_times(self, v: Array) -> Array:
        """Return Kv on all the rows, for a K that is known to be symmetric."""
        every = np.arange(len(v))
        return self.matmul(every, every, v[:, None])[:, 0]

    def block(self, rows: Array, columns: Array, threads: int = 1) -> Array:
        """Return K[rows, columns]."""
        matrix = np.empty((len(rows), padded(len(columns), self.dtype)), self.dtype)
        store = Store(matrix, np.arange(len(rows)))
        self.matvec(columns, rows, np.zeros(len(rows)), threads, store)
        return matrix[:, : len(columns)]

    def matmul(self, rows: Array, columns: Array, V: Array, threads: int = 1) -> Array:
        """Return K[rows, columns] @ V."""

        def band(part: slice) -> Array:
            chunks = split(len(V), len(V) * (part.stop - part.start) // BLOCK_VALUES)
            return np.asarray(sum(self.block(columns[i], rows[part]).T @ V[i] for i in chunks))

        with serial_blas():
            return np.concatenate(parallel_map(band, split(len(rows), len(rows) // 512), threads))

    def write_block(self, rows: Array, columns: Array, out: Array) -> None:
        """Write K[rows, columns] into `out`, and zeros into the rest of its width."""
        out[:, : len(columns)] = self.block(rows, columns)
        out[:, len(columns) :] = 0

    def symmetric_matvec(self, rows: Array, v: Array, threads: int = 1) -> Array:
        """Return K[rows, rows] @ v."""
        return self.matvec(rows, rows, v, threads)

    def source(self, n_rows: int) -> Source | None:
        """Return what compiled code needs to evaluate K on `n_rows` rows, if it can do so."""
        return None

    @property
    def rough(self) -> "KernelMatrix":
        """Return K in float32 where that is faster and still meaningful, or else K itself."""
        return self


class FormulaKernel(KernelMatrix):
    """What follows from a kernel's formula and the squared `norms` of the rows."""

    # Beyond these, float32 would overflow, or keep fewer than four digits of a value.
    ROUGH_RANGE = 1e12
    ROUGH_ROUNDING = 1e-4
    TESTED_ROUNDINGS = 16  # those of a value's sum and profile, and of the test itself

    def __init__(self, kernel: Kernel, norms: Array, dtype: type) -> None:
        super().__init__()
        self.kernel = kernel
        self.dtype = np.dtype(dtype)
        self.is_trusted = kernel.is_always_semidefinite
        self._largest_norm = float(norms.max())
        bounds = kernel.bounds(norms)
        if not max(self._largest_norm, bounds.max()) < LARGEST_VALUE:
            raise ValueError(
                f"X holds values too large for the {kernel.name} kernel, which would overflow. "
                "Scale the features."
            )
        self.form = kernel.form(self._largest_norm)
        self.diagonal = kernel.diagonal(norms)
        self.magnitudes = np.sqrt(bounds)
        self.rounding = float(np.finfo(dtype).eps) * self._amplification

    @abstractmethod
    def _in_single(self) -> KernelMatrix: ...

    @property
    def _amplification(self) -> float:
        """Return how much a kernel value magnifies the rounding of its sum over the features."""
        if self.form.pairing != PRODUCT:
            return 1.0
        if self.form.profile == EXP2 or self.kernel.name == "sigmoid":
            return 1 + self.kernel.gamma * self._largest_norm
        return max(self.form.degree, 1)

    @property
    def fits_single(self) -> bool:
        """Tell whether the values are within float32's range."""
        return bool(1 / self.ROUGH_RANGE < self.magnitudes.max() ** 2 < self.ROUGH_RANGE)

    @cached_property
    def rough(self) -> KernelMatrix:
        sizes = (self._largest_norm, abs(self.form.scale))
        if (
            self.form.pairing == PRODUCT
            and self.fits_single
            and EPS_SINGLE * self._amplification < self.ROUGH_ROUNDING
            and all(1 / self.ROUGH_RANGE < size < self.ROUGH_RANGE for size in sizes)
        ):
            return self._in_single()
        return self

    def _test_semidefinite(self) -> bool:
        rows = definiteness.sample_of(len(self.diagonal))
        # A value's real rounding may be larger, but a wrong "no" costs only the gap.
        rounding = self.TESTED_ROUNDINGS * float(np.finfo(self.dtype).eps)
        return definiteness.is_semidefinite(self, self.block(rows, rows), rounding)

    @property
    def is_convex_with_bias(self) -> bool:
        is_affine = self.kernel.name == "poly" and self.kernel.degree <= 1
        return is_affine or self.is_semidefinite


class FeatureKernel(FormulaKernel):
    """K[i, j] = kernel(X[i], X[j]), computed as it is needed."""

    SYMMETRIC_BLOCK = 960

    def __init__(self, kernel: Kernel, X: Matrix, dtype: type = np.float64) -> None:
        rows = Rows.of(X)
        super().__init__(kernel, norms := rows.squared_norms(), dtype)
        self.points = Points(rows.astype(dtype), self.form.offsets(norms).astype(dtype))
        self._X = X
        self.entry_work = entry_work(self.form, rows)
        self._local = threading.local()
        self.is_linear = kernel.name == "linear"

    @cached_property
    def samples(self) -> LocalMatrix:  # type: ignore[override]
        return matrix_about(self._X, np.zeros(self._X.shape[1]))

    def _in_single(self) -> KernelMatrix:
        return FeatureKernel(self.kernel, self._X, np.float32)

    def source(self, n_rows: int) -> Source:
        scratch = Scratch.fitting(self.points.rows, keep=n_rows)
        return Source(self.form, self.points, scratch, Sink.nothing(self.dtype))

    def _sweep(self, rows: Array, part: slice, columns: Array, sink: Sink) -> None:
        if not hasattr(self._local, "scratch"):
            self._local.scratch = Scratch.fitting(self.points.rows)
        points = self.points
        scratch = self._local.scratch
        sweep(self.form, points, columns, points, rows, part.start, part.stop, sink, scratch)

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        nothing = Sink.nothing(self.dtype)
        sums = np.zeros((1, len(rows)))
        sink = Sink(Weights.of(v, self.dtype), sums, *(store or nothing[2:4]), *nothing[4:])
        tasks = row_tasks(len(rows), len(rows) * len(columns) * self.entry_work, threads)
        parallel_map(lambda part: self._sweep(rows, part, columns, sink), tasks, threads)
        return sums[0]

    def symmetric_matvec(self, rows: Array, v: Array, threads: int = 1) -> Array:
        """Let each block below the diagonal serve its mirror image too."""
        n = len(rows)
        size = self.SYMMETRIC_BLOCK
        row_weights = np.zeros((1, padded(n, self.dtype)), self.dtype)
        row_weights[0, :n] = v
        sums = np.zeros((1, n))
        mirrored = np.zeros(n)
        # Tasks do not depend on the threads, so that neither does the order of the sums.
        height = padded(int(MOST_TASK_WORK / (16 * size * self.entry_work)) + 1, self.dtype)
        for start in range(0, n, size):
            stop = min(start + size, n)
            columns = rows[start:stop]
            weights = v[start:stop]
            sink = Sink.nothing(self.dtype)._replace(
                weights=Weights.of(weights, self.dtype), sums=sums, row_weights=row_weights
            )

            def below(top: int, columns: Array = columns, sink: Sink = sink) -> Array:
                sink = sink._replace(column_sums=np.zeros(len(columns)))
                self._sweep(rows, slice(top, min(top + height, n)), columns, sink)
                return sink.column_sums

            mirrored[start:stop] = self.matvec(columns, columns, weights, threads)
            mirrored[start:stop] += sum(parallel_map(below, range(stop, n, height), threads))
        return sums[0] + mirrored
