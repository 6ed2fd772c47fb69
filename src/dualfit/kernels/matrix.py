"""The kernel matrix K of the training rows, which solvers read a part at a time."""

import threading
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.kernels import definiteness
from dualfit.kernels.functions import EXP2, PRODUCT, Form, Kernel
from dualfit.kernels.neighbours import Neighbours
from dualfit.kernels.tiles import (
    Points,
    Scratch,
    Sink,
)
from dualfit.runtime.arrays import EPS, EPS_SINGLE, Array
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
    skipped: float = 0.0  # a bound on any value that a product leaves out
    is_cached = False  # whether it keeps its own columns, so that a solver need not
    has_neighbours = False  # whether rows that are near each other are coupled most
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

    def recall(self, rows: Array, store: Store, threads: int) -> None:
        """Copy the rows of K[rows, rows] that it has kept, as `RowCache.read` does."""
        store.slots[:] = -1

    def order(self, rows: Array) -> Array:
        """Return the order of these rows in which blocks of K are quickest."""
        return np.arange(len(rows))

    def neighbours(self, rows: Array) -> Neighbours:
        """Prepare to find neighbours among rows in that order, if this matrix `has_neighbours`."""
        raise NotImplementedError

    def couplings(self, sets: list[Array]) -> Array:
        """Tell, for each two sets of rows, whether any value between them is not skipped."""
        return np.ones((len(sets), len(sets)), bool)

    @property
    def localised(self) -> "KernelMatrix":
        """Return K in a form whose products skip negligible values, if that pays, or else K."""
        return self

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

    def __init__(self, kernel: Kernel, norms: Array, dtype: type, form: Form | None = None) -> None:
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
        self.form = form or kernel.form(self._largest_norm)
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

    def _suits_single(self, largest_norm: float, amplification: float) -> bool:
        sizes = (largest_norm, abs(self.form.scale))
        is_in_range = all(1 / self.ROUGH_RANGE < size < self.ROUGH_RANGE for size in sizes)
        return is_in_range and self.fits_single and EPS_SINGLE * amplification < self.ROUGH_ROUNDING

    @property
    def suits_single(self) -> bool:
        """Tell whether its own form is still meaningful in float32."""
        is_product = self.form.pairing == PRODUCT
        return is_product and self._suits_single(self._largest_norm, self._amplification)

    @cached_property
    def rough(self) -> KernelMatrix:
        return self._in_single() if self.suits_single else self

    def _test_semidefinite(self) -> bool:
        rows = definiteness.sample_of(len(self.diagonal))
        # A value's real rounding may be larger, but a wrong "no" costs only the gap.
        rounding = self.TESTED_ROUNDINGS * float(np.finfo(self.dtype).eps)
        return definiteness.is_semidefinite(self, self.block(rows, rows), rounding)

    @property
    def is_convex_with_bias(self) -> bool:
        is_affine = self.kernel.name == "poly" and self.kernel.degree <= 1
        return is_affine or self.is_semidefinite
