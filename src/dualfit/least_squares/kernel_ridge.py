"""Kernel ridge: minimise ½ Σ wᵢ (yᵢ − f(xᵢ) − b)² + ½ λ ‖f‖², where f = Σ aᵢ K(xᵢ, ·).

With A = √W K √W, centred as the design of ridge is, u = a / √w solves (A + λI) u = B. For the
error e = B − Au − λu the duality gap is ½‖e‖². Small problems are factored. Large ones reach
the same solution by conjugate gradients, preconditioned by a partial Cholesky factor of K.
"""

from typing import NamedTuple

import numpy as np

from dualfit.design.dense import DenseDesign
from dualfit.kernels.matrix import KernelMatrix
from dualfit.least_squares.cholesky import Cholesky
from dualfit.least_squares.problem import Fit, Limits, Regression
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, column_dots, project_off
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.certificate import NOT_CONVEX, TIME
from dualfit.runtime.lapack import pivoted_cholesky

DIRECT_COPIES = 4
FEWEST_PRODUCTS = 40  # iterating is not tried if a factor costs fewer products with K
FACTORED_PENALTIES = 8  # an eigendecomposition costs about this many factors
DOUBLE_CONDITION = 1e13
PIVOTS = 96  # drawn together, so that the factor grows by matrix products
FACTOR_PRODUCTS = 8  # the partial factor may cost about this many products with K
ENOUGH_TRACE = 10  # times λ: with so little of K left over, a few steps suffice
PRECISION = "The precision of float64 was the limit; scale X, or raise alpha."
STEPS = "It stopped at max_iter; raise max_iter or alpha."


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
    ) -> None:
        self.kernel, self.rows, self.threads, self.n = kernel, rows, threads, len(rows)
        self.targets = Regression(DenseDesign(np.zeros((self.n, 1)), weights, centred, 1), Y)
        self.root = np.sqrt(weights)[:, None]
        self.mean_direction = self.root * centred / weights.sum() ** 0.5

    def centred(self, V: Array) -> Array:
        return np.asarray(
            V - self.mean_direction * column_dots(np.broadcast_to(self.mean_direction, V.shape), V)
        )

    def kernel_times(self, rows: Array, V: Array) -> Array:
        """K[rows, self.rows] @ V."""
        kernel, threads = self.kernel, self.threads
        if V.shape[1] <= 2 and rows is self.rows:
            return np.column_stack([kernel.symmetric_matvec(rows, v.copy(), threads) for v in V.T])
        return kernel.matmul(rows, self.rows, V, threads)

    def matrix(self) -> Array:
        memory.require(
            8.0 * DIRECT_COPIES * self.n**2,
            f"A factor of {self.n} rows' kernel",
            "Raise alpha, or use fewer rows.",
        )
        A = self.kernel.block(self.rows, self.rows, self.threads) * self.root
        u = self.mean_direction
        A *= self.root.T
        if u.any():
            project_off(A, u[:, 0])
        return np.asarray(A)

    @property
    def product_work(self) -> float:
        return self.n**2 * self.kernel.entry_work / 2


class _Preconditioner(NamedTuple):
    """(FᵀF + shift + λ)⁻¹, where A ≈ FᵀF and FFᵀ = V diag(values) Vᵀ."""

    F: Array
    V: Array
    values: Array
    shift: float

    def __call__(self, R: Array, lam: Array) -> Array:
        inside = self.V @ (self.V.T @ (self.F @ R) / (self.values[:, None] + self.shift + lam))
        return np.asarray(R - self.F.T @ inside)


def _partial_factor(A: Operator, lam: float, most_bytes: float) -> _Preconditioner:
    """Pivots are drawn in proportion to the diagonal that is still unexplained."""
    n, root, random = A.n, A.root[:, 0], np.random.default_rng(0)
    balanced = (FACTOR_PRODUCTS * A.product_work / n) ** 0.5
    most = int(max(min(balanced, memory.affordable(most_bytes) / (8 * n) - 3 * PIVOTS, n), 1))
    F, left, rank = np.empty((most, n)), A.kernel.diagonal[A.rows] * root**2, 0
    noise = 1e3 * EPS * left.max()
    while rank < most and left.sum() > ENOUGH_TRACE * lam and left.max() > noise:
        pivots = np.unique(random.choice(n, min(PIVOTS, most - rank), p=left / left.sum()))
        lines = A.kernel.block(A.rows[pivots], A.rows, A.threads) * root[pivots, None]
        lines *= root
        lines -= F[:rank, pivots].T @ F[:rank]
        order, lower = pivoted_cholesky(lines[:, pivots], max(noise, 1e-3 * left.mean()))
        new = lower.shape[1]
        if new:
            added = np.matmul(
                np.linalg.inv(lower[:new]), lines[order[:new]], out=F[rank : rank + new]
            )
            left = np.maximum(left - column_dots(added, added), 0)
        left[pivots], rank = 0, rank + new
    F, u = F[:rank], A.mean_direction[:, 0]
    for line in F if u.any() else ():
        line -= (line @ u) * u
    values, V = np.linalg.eigh(F @ F.T)
    return _Preconditioner(F, V, np.maximum(values, 0), float(left.mean()))


def _iterate(
    A: Operator, B: Array, lam: Array, limits: Limits, most: tuple[float, float]
) -> tuple[Array, int]:
    """`most` holds the steps and the bytes allowed."""
    precondition = _partial_factor(A, lam.min(), most[1])
    goals = (limits.tol / 2) ** 2 * column_dots(B, B)
    U = np.zeros(B.shape)
    R = B.copy()
    direction = np.zeros(B.shape)
    energy = np.ones(len(lam))
    steps = 0
    while steps < most[0] and not limits.watch.expired():
        squares = column_dots(R, R)
        limits.watch.report([0], "gap", squares.max() / 2, goals.max() / 2)
        if not len(busy := (squares > goals).nonzero()[0]):
            break
        with serial_blas():
            Z = A.centred(precondition(R[:, busy], lam[busy]))
        following = column_dots(R[:, busy], Z)
        D = direction[:, busy] = Z + following / energy[busy] * direction[:, busy]
        bent = A.centred(A.root * A.kernel_times(A.rows, A.root * D)) + lam[busy] * D
        curvature = column_dots(D, bent)
        if not (curvature > 0).all() or not (following > 0).all():
            break
        U[:, busy] += following / curvature * D
        R[:, busy] -= following / curvature * bent
        energy[busy], steps = following, steps + 1
    return U, steps


def _factor_and_solve(A: Operator, B: Array, lam: Array) -> Array:
    M, penalties, U = A.matrix(), np.unique(lam), np.empty(B.shape)
    if A.mean_direction.any():  # centring leaves M singular along a direction that B lacks
        M += (M.trace() / A.n * A.mean_direction) * A.mean_direction.T
    for penalty in penalties if len(penalties) <= FACTORED_PENALTIES else ():
        factor, chosen = Cholesky(M, penalty), lam == penalty
        if factor.condition > DOUBLE_CONDITION:
            break
        first = factor.solve(B[:, chosen])
        U[:, chosen] = first + factor.solve(B[:, chosen] - M @ first - penalty * first)
        if penalty == penalties[-1]:
            return U
    values, V = np.linalg.eigh(M)
    shifted = values[:, None] + lam
    is_clear = abs(shifted) > 10 * EPS * abs(values).max()
    return np.asarray(V @ np.divide(V.T @ B, shifted, out=np.zeros(B.shape), where=is_clear))


def solve(A: Operator, lam: Array, limits: Limits, most_bytes: float) -> Fit:
    """Solution j is for `lam[j]` and target j modulo their number. Its `coef` is a."""
    B = A.targets.B[:, A.targets.cycle(len(lam))]
    is_convex = A.kernel.is_positive_semidefinite(A.rows, A.root[:, 0])
    factor_work = A.n**3 / 6 * min(len(np.unique(lam)), FACTORED_PENALTIES) + 100 * A.n**2
    allowance = factor_work / (A.product_work * min(len(lam), 2) + A.n**2 * (len(lam) - 1))
    allowance = allowance if memory.fits(8.0 * DIRECT_COPIES * A.n**2) else np.inf
    if is_convex and lam.all() and allowance >= FEWEST_PRODUCTS:
        most_steps = limits.max_iter or A.n
        U, steps = _iterate(A, B, lam, limits, (min(allowance, most_steps), most_bytes))
        fit = _judged(A, B, lam, U, limits, steps)
        if not fit.converged.all() and (limits.watch.expired() or steps >= most_steps):
            fit.note = TIME if limits.watch.expired() else STEPS
        if fit.note != PRECISION or allowance == np.inf:
            return fit
    fit = _judged(A, B, lam, A.centred(_factor_and_solve(A, B, lam)), limits, 1)
    if not is_convex:
        fit.gap, fit.note = np.full(len(lam), np.nan), f"{NOT_CONVEX} {fit.note}".strip()
    return fit


def _judged(A: Operator, B: Array, lam: Array, U: Array, limits: Limits, steps: int) -> Fit:
    a, targets, which = A.root * U, A.targets, A.targets.cycle(len(lam))
    f = A.root * A.kernel_times(A.rows, a)
    residual = B - A.centred(f)
    error, squares = residual - lam * U, column_dots(residual, residual)
    intercept = (targets.origin + targets.drift)[which] - (A.mean_direction * f).sum(
        axis=0
    ) / targets.design.total_weight**0.5
    gap, total = column_dots(error, error) / 2, column_dots(B, B)
    violation = np.sqrt(2 * gap / (total + 1e-300))
    magnitudes = A.kernel.magnitudes[A.rows]
    rounding = 4 * EPS * np.linalg.norm(magnitudes * A.root[:, 0]) * (magnitudes @ abs(a))
    # Rounding may pass for convergence only while it leaves most of the digits.
    converged = violation <= np.maximum(
        limits.tol, np.minimum(rounding / (total**0.5 + 1e-300), limits.tol**0.5)
    )
    primal, note = (squares + lam * column_dots(U, f)) / 2, "" if converged.all() else PRECISION
    return Fit(
        a, intercept, squares, primal, gap, violation, converged, np.full(len(lam), steps), note
    )
