"""Conjugate gradients, preconditioned by a randomly pivoted partial Cholesky factor of K.

The method is that of Díaz, Epperly, Frangella, Tropp and Webber, "Robust, randomized
preconditioning for kernel ridge regression" (arXiv 2304.12465). It wins on many rows, and never
holds K. Our own are the choice of the rank, and the shift for the diagonal that the factor leaves.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualfit.linalg.conjugate_gradients import System, conjugate_gradients
from dualfit.linalg.lapack import pivoted_cholesky
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, column_dots, inner
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.cost import Cost
from dualfit.runtime.status import Status
from dualfit.solvers.kernel_ridge.certificate import allowed_gap
from dualfit.solvers.kernel_ridge.operator import EIGEN_WORK, Operator
from dualfit.solvers.kernel_ridge.system import KernelSystem, Solution
from dualfit.solvers.loop import Iterate, Method

PIVOTS = 96  # drawn together, so that the factor grows by matrix products
BLOCK_COPIES = 3  # of those pivots' rows, that are held beside the factor
FACTOR_PRODUCTS = 8  # the partial factor may cost about this many products with K
RESERVED_PRODUCTS = 8  # and it leaves time for this many
ENOUGH_TRACE = 10  # times λ: with so little of K left over, a few steps suffice
NOISE_PIVOT = 1e3 * EPS  # of the largest diagonal entry: a smaller pivot is rounding
WEAK_PIVOT = 1e-3  # of the mean that is left: such a pivot nearly repeats another of its block


class KernelConjugateGradients(Method[KernelSystem, Solution]):
    """They run to the end, or else as a trial of at most so many `steps` before a `rival`."""

    name = "conjugate_gradients"

    def __init__(
        self, steps: float = math.inf, rival: Method[KernelSystem, Solution] | None = None
    ) -> None:
        self._steps = steps
        self._rival = rival

    def cost(self, problem: KernelSystem) -> Cost:
        """A trial is worth no more than its rival, and is left out with it."""
        return Cost() if self._rival is None else self._rival.cost(problem)

    def iterates(
        self, problem: KernelSystem, budget: Budget, guess: Solution | None
    ) -> Iterator[Iterate[Solution]]:
        if guess is not None and guess.status is Status.STALLED:
            return  # a trial has gone as far as they can
        max_iter = problem.limits.max_iter
        most_steps = min(self._steps, max_iter or problem.A.n)
        solution = problem.judged(*_iterate(problem, most_steps, budget))
        is_trial = self._rival is not None and solution.steps != max_iter
        hands_over = is_trial and solution.status is Status.STEP_LIMIT
        # Any later model replaces this one, since a factor may also show that K is not definite.
        yield Iterate(
            solution, solution.converged, np.inf, stop=None if hands_over else solution.status
        )


def _iterate(problem: KernelSystem, most_steps: float, budget: Budget) -> tuple[Array, int, Status]:
    """Return u, the count of steps, and why they ended."""
    A = problem.A
    tol = problem.limits.tol
    nystroem = _Nystroem.of(A, problem.lam.min(), problem.preconditioner_bytes, budget)
    systems = [System(b, lam) for b, lam in zip(problem.B.T, problem.lam, strict=True)]

    def times(vectors: list[Array]) -> Array:
        return A.times(np.column_stack(vectors)).T

    def precondition(active: list[System]) -> Array:
        R = np.column_stack([system.r for system in active])
        lam = np.array([system.shift[0] for system in active])
        with serial_blas():
            return A.centred(nystroem.solve(R, lam)).T

    def watch(system: System) -> Status | None:
        """Aim at what the judge will ask, with the dual objective for the primal."""
        total_squares = inner(system.b, system.b)
        dual = system.shift[0] * inner(system.x, system.b + system.r) / 2
        gap = allowed_gap(np.array(dual), np.array(total_squares), tol)
        system.goal = min((tol / 2) ** 2 * total_squares, float(gap))
        budget.report([0], "gap", system.error / 2, system.goal / 2)
        # The judge needs a product too.
        has_time = A.has_time(budget, passes=2, work=2 * A.n**2 * len(systems))
        return None if has_time else Status.TIME_LIMIT

    status = conjugate_gradients(
        times, systems, budget, most_steps, precondition=precondition, watch=watch
    )
    U = np.column_stack([system.x for system in systems])
    steps = max(system.steps for system in systems)
    return U, steps, status if status.is_limit else Status.STALLED  # only the judge says converged


class _Nystroem(NamedTuple):
    """The approximation A ≈ FᵀF + shift · I, where FFᵀ = V diag(values) Vᵀ."""

    F: Array
    V: Array
    values: Array
    shift: float

    @classmethod
    def of(cls, A: Operator, lam: float, most_bytes: float, budget: Budget) -> "_Nystroem":
        F, left = _partial_cholesky(A, lam, most_bytes, budget)
        if A.has_intercept:
            u = A.mean_direction[:, 0]
            for line in F:  # one at a time, since there may be no room for a copy
                line -= (line @ u) * u
        values, V = np.linalg.eigh(F @ F.T)
        return cls(F, V, np.maximum(values, 0), float(left.mean()))

    def solve(self, R: Array, lam: Array) -> Array:
        """Return a multiple of (FᵀF + shift + λ)⁻¹R, by Woodbury's identity."""
        inside = self.V @ (self.V.T @ (self.F @ R) / (self.values[:, None] + self.shift + lam))
        return np.asarray(R - self.F.T @ inside)


def _partial_cholesky(
    A: Operator, lam: float, most_bytes: float, budget: Budget
) -> tuple[Array, Array]:
    """Return F and the diagonal that it leaves. Pivots are drawn in proportion to that diagonal."""
    n = A.n
    root = A.root[:, 0]
    random = np.random.default_rng(0)
    rank_for_time = (FACTOR_PRODUCTS * A.product_work / n) ** 0.5
    rank_for_room = memory.affordable(most_bytes) / (8 * n) - BLOCK_COPIES * PIVOTS
    largest_rank = int(max(min(rank_for_time, rank_for_room, n), 1))
    F = np.empty((largest_rank, n))
    rank = 0
    left = np.maximum(A.kernel.diagonal[A.rows], 0) * root**2
    noise = NOISE_PIVOT * left.max()
    while rank < largest_rank and left.sum() > ENOUGH_TRACE * lam and left.max() > noise:
        grown = rank + PIVOTS
        if not A.has_time(budget, RESERVED_PRODUCTS, n * grown**2 + EIGEN_WORK * grown**3):
            break
        pivots = np.unique(random.choice(n, min(PIVOTS, largest_rank - rank), p=left / left.sum()))
        lines = A.kernel.block(A.rows[pivots], A.rows, A.threads) * root[pivots, None]
        lines *= root
        lines -= F[:rank, pivots].T @ F[:rank]
        order, lower = pivoted_cholesky(lines[:, pivots], max(noise, WEAK_PIVOT * left.mean()))
        if new := lower.shape[1]:
            added = F[rank : rank + new]
            np.matmul(np.linalg.inv(lower[:new]), lines[order[:new]], out=added)
            left = np.maximum(left - column_dots(added, added), 0)
            rank += new
        left[pivots] = 0
    return F[:rank], left
