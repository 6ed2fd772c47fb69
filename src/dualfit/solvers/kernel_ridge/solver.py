"""Solve the linear system of kernel ridge, (A + λI) u = B, which `kernel_operator` states.

Small problems are factored. Large ones reach the same solution by conjugate gradients,
preconditioned by a partial Cholesky factor of K. No step starts that cannot end in time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualfit.kernels.definiteness import COSTLY_STEPS, FACTORED_ROWS
from dualfit.linalg.cholesky import Cholesky
from dualfit.linalg.lapack import pivoted_cholesky
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, column_dots
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.kernel_ridge.certificate import (
    Verdict,
    allowed_gap,
    judge_expansion,
)
from dualfit.solvers.kernel_ridge.operator import COPY_WORK, DIRECT_COPIES, EIGEN_WORK, Operator
from dualfit.solvers.least_squares import Limits

FEWEST_PRODUCTS = 40  # iterating is not tried if a factor costs fewer products with K
FACTORED_PENALTIES = 8  # an eigendecomposition costs about this many factors
DOUBLE_CONDITION = 1e13
REFINEMENTS = 2  # against the kernel itself, of a factored solution that falls short
NOISE_EIGENVALUE = 10  # times eps and the largest: a smaller one is rounding
NEGATIVE_EIGENVALUE = 1e4  # in the same unit: no rounding of float64 goes so far below zero
PIVOTS = 96  # drawn together, so that the factor grows by matrix products
FACTOR_PRODUCTS = 8  # the partial factor may cost about this many products with K
RESERVED_PRODUCTS = 8  # and it leaves time for this many
ENOUGH_TRACE = 10  # times λ: with so little of K left over, a few steps suffice


class Solution(NamedTuple):
    """A column of `coef`, which is a, for each pair of a target and a penalty."""

    coef: Array
    intercept: Array
    verdict: Verdict
    error: Array  # of the linear system
    steps: int
    status: Status  # why the solver stopped, if the verdict is that it fell short


class _Preconditioner(NamedTuple):
    """(FᵀF + shift + λ)⁻¹, where A ≈ FᵀF and FFᵀ = V diag(values) Vᵀ."""

    F: Array
    V: Array
    values: Array
    shift: float

    def __call__(self, R: Array, lam: Array) -> Array:
        inside = self.V @ (self.V.T @ (self.F @ R) / (self.values[:, None] + self.shift + lam))
        return np.asarray(R - self.F.T @ inside)


def _partial_factor(A: Operator, lam: float, most_bytes: float, budget: Budget) -> _Preconditioner:
    """Pivots are drawn in proportion to the diagonal that is still unexplained."""
    n, root, random = A.n, A.root[:, 0], np.random.default_rng(0)
    balanced = (FACTOR_PRODUCTS * A.product_work / n) ** 0.5
    most = int(max(min(balanced, memory.affordable(most_bytes) / (8 * n) - 3 * PIVOTS, n), 1))
    F, rank = np.empty((most, n)), 0
    left = np.maximum(A.kernel.diagonal[A.rows], 0) * root**2
    noise = 1e3 * EPS * left.max()
    while rank < most and left.sum() > ENOUGH_TRACE * lam and left.max() > noise:
        grown = rank + PIVOTS
        if not A.has_time(budget, RESERVED_PRODUCTS, n * grown**2 + EIGEN_WORK * grown**3):
            break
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
    A: Operator, B: Array, lam: Array, limits: Limits, most_steps: float, most_bytes: float
) -> tuple[Array, int, Status]:
    """Return u, the steps of conjugate gradients, and why they ended."""
    precondition = _partial_factor(A, lam.min(), most_bytes, limits.budget)
    total_squares = column_dots(B, B)
    U = np.zeros(B.shape)
    R = B.copy()
    direction = np.zeros(B.shape)
    last_rz = np.ones(len(lam))
    steps = 0
    while True:
        squares, dual = column_dots(R, R), lam * column_dots(U, B + R) / 2
        goals = np.minimum(
            (limits.tol / 2) ** 2 * total_squares, allowed_gap(dual, total_squares, limits.tol)
        )
        limits.budget.report([0], "gap", squares.max() / 2, goals.max() / 2)
        if not len(busy := (squares > goals).nonzero()[0]):
            return U, steps, Status.STALLED
        if steps >= most_steps:
            return U, steps, Status.STEP_LIMIT
        if limits.budget.expired() or not A.has_time(limits.budget, 2, 2 * A.n**2 * len(lam)):
            return U, steps, Status.TIME_LIMIT  # the judge needs a product too
        with serial_blas():
            Z = A.centred(precondition(R[:, busy], lam[busy]))
        rz = column_dots(R[:, busy], Z)
        D = direction[:, busy] = Z + rz / last_rz[busy] * direction[:, busy]
        product = A.times(D) + lam[busy] * D
        curvature = column_dots(D, product)
        if not (curvature > 0).all() or not (rz > 0).all():
            return U, steps, Status.STALLED
        U[:, busy] += rz / curvature * D
        R[:, busy] -= rz / curvature * product
        last_rz[busy] = rz
        steps += 1


class _Factored(NamedTuple):
    """`solve` applies (A + λ)⁻¹ to a column for each λ."""

    solve: Callable[[Array], Array]
    is_definite: bool = True


def _cholesky(M: Array, lam: Array) -> _Factored | None:
    """Return None if a factor is too badly conditioned. Only the latest is kept in memory."""
    held: dict[float, Cholesky] = {}

    def solve(B: Array) -> Array:
        U = np.empty(B.shape)
        for penalty in np.unique(lam):
            if penalty not in held:
                held.clear()
                held[penalty] = Cholesky(M, penalty)
            factor, chosen = held[penalty], lam == penalty
            first = factor.solve(B[:, chosen])
            U[:, chosen] = first + factor.solve(B[:, chosen] - M @ first - penalty * first)
        return U

    least = lam.min()  # its factor is the worst
    held[least] = Cholesky(M, least)
    return None if held[least].condition > DOUBLE_CONDITION else _Factored(solve)


def _eigenvectors(M: Array, lam: Array) -> _Factored:
    values, V = np.linalg.eigh(M)
    shifted, unit = values[:, None] + lam, EPS * abs(values).max()
    is_clear = abs(shifted) > NOISE_EIGENVALUE * unit

    def solve(B: Array) -> Array:
        return np.asarray(V @ np.divide(V.T @ B, shifted, out=np.zeros(B.shape), where=is_clear))

    return _Factored(solve, shifted.min() >= -NEGATIVE_EIGENVALUE * unit)


def _factored(A: Operator, lam: Array, budget: Budget) -> _Factored | None:
    """Return None if there is no time."""
    count = len(np.unique(lam))
    eigen_work = EIGEN_WORK * A.n**3 + COPY_WORK * A.n**2
    cholesky_work = count * (A.n**3 / 6 + COPY_WORK * A.n**2)
    if not A.has_time(budget, 2, cholesky_work if count <= FACTORED_PENALTIES else eigen_work):
        return None
    M = A.matrix()
    if A.has_intercept:  # centring leaves M singular along a direction that B lacks
        M += (abs(M.trace()) / A.n * A.mean_direction) * A.mean_direction.T
    if count <= FACTORED_PENALTIES and (factored := _cholesky(M, lam)) is not None:
        return factored
    return _eigenvectors(M, lam) if A.has_time(budget, 1, eigen_work) else None


def _steps_worth_a_factor(A: Operator, lam: Array) -> float:
    if not memory.fits(8.0 * DIRECT_COPIES * A.n**2):
        return np.inf
    factor_work = A.n**3 / 6 * min(len(np.unique(lam)), FACTORED_PENALTIES) + 100 * A.n**2
    return float(factor_work / (A.product_work * min(len(lam), 2) + A.n**2 * (len(lam) - 1)))


def solve(A: Operator, lam: Array, limits: Limits, most_bytes: float) -> Solution:
    """Solution j is for `lam[j]` and target j modulo their number."""
    which, budget, kernel = A.targets.cycle(len(lam)), limits.budget, A.kernel
    B, most_steps = A.targets.B[:, which], limits.max_iter or A.n

    def judged(U: Array, steps: int, status: Status, is_convex: bool = True) -> Solution:
        a = A.root * A.centred(U)
        values = A.kernel_times(A.rows, a)
        if status != Status.STALLED and a.any():
            # An early iterate can be worse than no model at all. Its best multiple cannot.
            fitted = A.centred(A.root * values)
            curvature = column_dots(fitted, fitted) + lam * column_dots(a, values)
            multiple = column_dots(B, fitted) / np.where(curvature > 0, curvature, np.inf)
            a, values = multiple * a, multiple * values
        mean = (A.root * A.mean_direction * values).sum(axis=0) / np.linalg.norm(A.root)
        intercept = A.targets.origin[which] + (A.targets.drift[which] - mean)
        verdict, error = judge_expansion(A, lam, a, values, intercept, limits.tol, is_convex)
        return Solution(a, intercept, verdict, error, steps, status)

    test_work = min(A.n, FACTORED_ROWS) ** 3 / 2
    if not (kernel.is_trusted or A.has_time(budget, 2 + COSTLY_STEPS, test_work)):
        return judged(np.zeros(B.shape), 0, Status.TIME_LIMIT, is_convex=False)
    is_convex = kernel.is_convex_with_bias if A.has_intercept else kernel.is_semidefinite
    can_iterate = lam.all() and kernel.is_semidefinite
    found, allowance = None, _steps_worth_a_factor(A, lam)
    if can_iterate and allowance >= FEWEST_PRODUCTS:
        found = judged(*_iterate(A, B, lam, limits, min(allowance, most_steps), most_bytes))
        is_stopped = (
            found.status == Status.TIME_LIMIT
            or found.steps == limits.max_iter
            or allowance == np.inf
        )
        if found.verdict.converged.all() or is_stopped:
            return found
    if (factored := _factored(A, lam, budget)) is None:
        if can_iterate and (found is None or found.status == Status.STEP_LIMIT):
            return judged(*_iterate(A, B, lam, limits, most_steps, most_bytes))
        return (found or judged(np.zeros(B.shape), 0, Status.TIME_LIMIT, is_convex))._replace(
            status=Status.TIME_LIMIT
        )
    is_convex = is_convex and factored.is_definite
    found = judged(factored.solve(B), 1, Status.STALLED, is_convex)
    for _ in range(REFINEMENTS):
        if found.verdict.converged.all() or not A.has_time(budget, 1):
            break
        U = found.coef / A.root + factored.solve(A.centred(found.error))
        refined = judged(U, 1, Status.STALLED, is_convex)
        if not np.linalg.norm(refined.error) < np.linalg.norm(found.error):
            break
        found = refined
    return found
