"""The linear system of kernel ridge, and what its steps cost.

Kernel ridge minimises ½ Σ wᵢ (yᵢ − f(xᵢ) − b)² + ½ λ ‖f‖², where f = Σ aᵢ K(xᵢ, ·). With
A = √W K √W, centred as the design of ridge is, u = a / √w solves (A + λI) u = B.
"""

import copy
import time
from functools import cached_property

import numpy as np

from dualfit.data.dense import DenseMatrix
from dualfit.data.regression import Regression
from dualfit.kernels.matrix import KernelMatrix
from dualfit.kernels.triangle import READ_WORK, HeldKernel, is_worth_holding, symmetric_matmul
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, column_dots, project_off
from dualfit.runtime.budget import Budget

DIRECT_COPIES = 4  # of K, at the worst moment of a factorisation
EIGEN_WORK = 3  # times n³: an eigendecomposition's time, in multiply-adds of a factorisation
COPY_WORK = 400  # the same for each value of a matrix that is allocated, scaled and centred
FEWEST_TIMED_ROWS = 32  # even a function of the user's multiplies so few at once
TIMED_SECONDS = 0.005  # a product that takes so long is no longer mostly overhead
FOR_EVER = 1e9  # seconds
SQUARE_WORK = 20  # for each value that is stored, so that BLAS can multiply it
VECTOR_WORK = 3  # and for each vector that it then meets, twice
TWICE_COMPUTED_WORK = 32  # so cheap a value is computed again for a second vector, and not stored
HOLDING_PASSES = 2  # one to compute K, and as long again to fill its memory and to use it
BANDS_SAMPLED = 256  # in which the share of values that are not skipped is estimated


def has_limit(budget: Budget) -> bool:
    """Tell whether the user has set a time limit."""
    return budget.expired(FOR_EVER)


def targets_alone(Y: Array, weights: Array, centred: bool) -> Regression:
    """Return a problem with no features, which centres and weighs Y as ridge does."""
    return Regression(DenseMatrix(np.zeros((len(Y), 1)), weights, centred, 1), Y)


class Operator:
    """A, on some `rows` of a kernel matrix, with their targets."""

    def __init__(
        self,
        kernel: KernelMatrix,
        rows: Array,
        Y: Array,
        weights: Array,
        centred: bool,
        threads: int,
        scatter: Array | None = None,
    ) -> None:
        """If the rows stand for equal ones, `scatter` is Σ w (y − their mean)² for each target."""
        self.scatter = np.zeros(Y.shape[1]) if scatter is None else scatter
        self.kernel = kernel
        self.rows = rows
        self.n = len(rows)
        self.threads = threads
        self.targets = targets_alone(Y, weights, centred)
        self.root = np.sqrt(weights)[:, None]
        self.has_intercept = bool(centred)
        #: The unit vector that centring removes, or zero.
        self.mean_direction = self.root / weights.sum() ** 0.5 if centred else 0 * self.root

    def on(self, kernel: KernelMatrix) -> "Operator":
        """Return the same operator, on another form of its kernel."""
        if kernel is self.kernel:
            return self
        other = copy.copy(self)
        other.kernel = kernel
        for measured in ("_pass_seconds", "near_share"):
            vars(other).pop(measured, None)
        return other

    def held(self, cache_bytes: float, budget: Budget) -> "Operator":
        """Return the same operator, with its kernel in memory if that pays, and there is time."""
        kernel = self.kernel
        if is_worth_holding(kernel, cache_bytes) and self.has_time(budget, HOLDING_PASSES):
            return self.on(HeldKernel.of(kernel, self.threads))
        return self

    def centred(self, V: Array) -> Array:
        """Return V without its part along the mean direction."""
        along = column_dots(np.broadcast_to(self.mean_direction, V.shape), V)
        return np.asarray(V - self.mean_direction * along)

    def kernel_times(self, rows: Array, V: Array) -> Array:
        """Return K[rows, self.rows] @ V. On all of its own rows, symmetry halves the work."""
        if not V.any():
            return np.zeros((len(rows), V.shape[1]))
        if self.kernel.dtype == V.dtype:
            return self._multiply(rows, V)
        sizes = abs(V).max(axis=0)  # these keep float32 in range
        sizes[sizes == 0] = 1
        return np.asarray(self._multiply(rows, V / sizes) * sizes)

    def _multiply(self, rows: Array, V: Array) -> Array:
        kernel = self.kernel
        threads = self.threads
        count = V.shape[1]
        if rows is not self.rows or not kernel.is_symmetric:
            if count == 1 and kernel.is_symmetric:
                return kernel.matvec(rows, self.rows, V[:, 0].copy(), threads)[:, None]
            return kernel.matmul(rows, self.rows, V, threads)
        if count == 1 or (count == 2 and READ_WORK < kernel.entry_work <= TWICE_COMPUTED_WORK):
            return np.column_stack([kernel.symmetric_matvec(rows, v.copy(), threads) for v in V.T])
        return symmetric_matmul(kernel, rows, V, threads)

    @property
    def diagonal(self) -> Array:
        """Return the diagonal of A, as it is before centring."""
        return np.asarray(self.kernel.diagonal[self.rows] * self.root[:, 0] ** 2)

    @property
    def factor_bytes(self) -> float:
        return 8.0 * DIRECT_COPIES * self.n**2

    def require_room_to_factor(self) -> None:
        advice = "Raise alpha, or use fewer rows."
        memory.require(self.factor_bytes, f"A factor of {self.n} rows' kernel", advice)

    def kernel_block(self) -> Array:
        """Return K on these rows, if there is room to factor it."""
        self.require_room_to_factor()
        return self.kernel.block(self.rows, self.rows, self.threads)

    def matrix(self) -> Array:
        """Return A itself."""
        A = self.kernel_block() * self.root
        A *= self.root.T
        if self.has_intercept:
            project_off(A, self.mean_direction[:, 0])
        return np.asarray(A)

    @cached_property
    def near_share(self) -> float:
        """Estimate the share of K's values that a product does not skip."""
        return self._share_among(self._ordered_rows()) if self.kernel.skipped else 1.0

    def _ordered_rows(self) -> Array:
        return np.asarray(self.rows[self.kernel.order(self.rows)])

    def _share_among(self, ordered: Array) -> float:
        bands = np.array_split(ordered, BANDS_SAMPLED * len(ordered) // self.n + 1)
        return float(self.kernel.couplings([band for band in bands if len(band)]).mean())

    def step_work(self, count: int) -> float:
        """Count the multiply-adds of one product with so many vectors."""
        kernel = self.kernel
        entry_work = max(kernel.entry_work, READ_WORK)
        shared_work = entry_work + VECTOR_WORK * count
        if entry_work > READ_WORK:
            shared_work += SQUARE_WORK
        values = self.near_share * self.n**2 / 2
        return values * min(count * entry_work, shared_work) * kernel.dtype.itemsize / 8

    @cached_property
    def _pass_seconds(self) -> float:
        """The time of a product with K. It is measured, since the user's function may take any."""
        count = FEWEST_TIMED_ROWS
        ordered = self._ordered_rows()
        while True:
            some = ordered[:count]
            seconds = min(self._product_seconds(some) for _ in range(2))  # the first may compile
            if seconds > TIMED_SECONDS or len(some) == self.n:
                return (
                    seconds * (self.n / len(some)) ** 2 * self.near_share / self._share_among(some)
                )
            count *= 2

    def _product_seconds(self, rows: Array) -> float:
        """Time a product by this thread's own clock, since a wait for a core would be scaled up."""
        start = time.thread_time()
        self.kernel.symmetric_matvec(rows, np.ones(len(rows)))
        return (time.thread_time() - start) / (self.threads if self.kernel.is_symmetric else 1)

    def times(self, V: Array) -> Array:
        """Return AV. The time that it takes replaces the estimate for the products to come."""
        start = time.perf_counter()
        product = self.centred(self.root * self.kernel_times(self.rows, self.root * V))
        self._pass_seconds = time.perf_counter() - start
        return product

    def has_time(self, budget: Budget, passes: float, work: float = 0.0) -> bool:
        """Tell whether so many `passes` over K, and so many multiply-adds, would end in time."""
        if not has_limit(budget):
            return True
        if budget.expired() or not budget.affords(work):
            return False
        return not budget.expired(passes * self._pass_seconds)
