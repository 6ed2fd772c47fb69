"""Factor the whole of K, and refine the solution against the kernel itself.

This wins on up to a few thousand rows, and needs neither a penalty nor a definite kernel.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.linalg.cholesky import Cholesky
from dualfit.linalg.lapack import cholesky, cholesky_solve
from dualfit.linalg.refinement import refinements
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.cost import Cost
from dualfit.runtime.threads import parallel_map, split
from dualfit.solvers.kernel_ridge.operator import COPY_WORK, EIGEN_WORK, Operator
from dualfit.solvers.kernel_ridge.system import KernelSystem, Solution
from dualfit.solvers.loop import Iterate, Method

DOUBLE_CONDITION = 1e13  # beyond it, a step of refinement gains less than three digits
MANY_TARGETS = 32  # with so many, a step against the matrix is no longer next to nothing
EASY_CONDITION = 1e6  # and up to here, one solve has ten digits without it
BATCH_TARGETS = 128  # so many repay reading the factor
MOST_SOLVES = 3  # the residual is no more exact than the factor, so more would gain nothing
MOST_SINGLE_SOLVES = 12  # each gains some three digits, so more mean that float32 is too coarse
BAND_VALUES = 2**18  # are scaled and cast while they are in the cache
# Added to every value, far below float32's rounding, it keeps slow subnormal numbers out.
SINGLE_FLOOR = 2.0**-36
NOISE_EIGENVALUE = 10  # times eps and the largest: a smaller one is rounding
NEGATIVE_EIGENVALUE = 1e4  # in the same unit: no rounding of float64 goes so far below zero


class _Factor(NamedTuple):
    """`solve` applies (A + λ)⁻¹ to a column for each λ."""

    solve: Callable[[Array], Array]
    is_definite: bool = True


class _DirectMethod(Method[KernelSystem, Solution]):
    is_final = True
    most_solves = MOST_SOLVES

    @abstractmethod
    def _work(self, system: KernelSystem) -> float:
        """Count its multiply-adds."""

    @abstractmethod
    def _factor(self, A: Operator, lam: Array) -> _Factor | None:
        """Factor A + λI for each λ, or return None if that would be too inexact."""

    def cost(self, problem: KernelSystem) -> Cost:
        work = self._work(problem)
        return Cost(work, problem.A.factor_bytes, longest_call=work)

    def iterates(
        self, problem: KernelSystem, budget: Budget, guess: Solution | None
    ) -> Iterator[Iterate[Solution]]:
        A = problem.A
        if not A.has_time(budget, passes=2):  # one to form K, and one for the judge
            return
        if (factor := self._factor(A, problem.lam)) is None:
            return
        system = problem._replace(is_convex=problem.is_convex and factor.is_definite)

        def measure(U: Array) -> tuple[float, Solution]:
            solution = system.judged(U, steps=1)
            return float(np.linalg.norm(solution.error)), solution

        def correction(solution: Solution) -> Array:
            return factor.solve(A.centred(solution.error))

        start = factor.solve(system.B)
        steps = refinements(start, measure, correction, budget, self.most_solves)
        for _, error, solution, _ in steps:
            yield Iterate(solution, solution.converged, error)
            if not A.has_time(budget, passes=1):
                return


def _regular_matrix(A: Operator) -> Array:
    M = A.matrix()
    if A.has_intercept:  # centring leaves M singular along a direction that B lacks
        M += (abs(M.trace()) / A.n * A.mean_direction) * A.mean_direction.T
    return M


def _solve_in_batches(factor: Cholesky, threads: int, B: Array) -> Array:
    """Share many targets among our own threads."""
    U = np.empty(B.shape)

    def solve(batch: slice) -> None:
        U[:, batch] = factor.solve(B[:, batch])

    batches = split(B.shape[1], B.shape[1] // BATCH_TARGETS)
    with serial_blas(len(batches) > 1):
        parallel_map(solve, batches, threads)
    return U


class KernelCholeskySingle(_DirectMethod):
    """Cholesky's factor in float32, for one λ. It forms one triangle, and factors that in place."""

    name = "cholesky_float32"
    is_final = False
    most_solves = MOST_SINGLE_SOLVES

    def _work(self, system: KernelSystem) -> float:
        return system.A.n**3 / 12

    def cost(self, problem: KernelSystem) -> Cost:
        return super().cost(problem)._replace(memory=4.0 * problem.A.n**2)

    def _factor(self, A: Operator, lam: Array) -> _Factor | None:
        unit = A.diagonal.max() + lam[0]
        root = A.root[:, 0] / unit**0.5
        M = np.empty((A.n, A.n), np.float32)

        def fill(band: slice) -> None:
            later = slice(band.start, None)
            values = A.kernel.block(A.rows[band], A.rows[later]) * root[later]
            values *= root[band, None]
            np.add(values, SINGLE_FLOOR, out=M[band, later], casting="same_kind")

        parallel_map(fill, split(A.n, A.n**2 // BAND_VALUES, 64), A.threads)
        M.flat[:: A.n + 1] += lam[0] / unit
        factor, failed = cholesky(M)
        if failed:
            return None

        def solve_uncentred(B: Array) -> Array:
            sizes = np.maximum(abs(B).max(axis=0), 1e-300)  # these keep float32 in range
            return np.asarray(cholesky_solve(factor, B / sizes) * (sizes / unit))

        if not A.has_intercept:
            return _Factor(solve_uncentred)
        mean = A.mean_direction
        bias = solve_uncentred(mean)

        def solve(B: Array) -> Array:
            U = solve_uncentred(B)
            return np.asarray(U - bias * (mean.T @ U / (mean.T @ bias)))

        return _Factor(solve)


class KernelCholesky(_DirectMethod):
    """Cholesky's factor for each λ. Only the latest is kept in memory."""

    name = "cholesky"

    def _work(self, system: KernelSystem) -> float:
        n = system.A.n
        return system.n_penalties * (n**3 / 6 + COPY_WORK * n**2)

    def _factor(self, A: Operator, lam: Array) -> _Factor | None:
        M = _regular_matrix(A)
        held: dict[float, Cholesky] = {}

        def factor_at(penalty: float) -> Cholesky:
            if penalty not in held:
                held.clear()
                held[penalty] = Cholesky(M, penalty)
                held[penalty].expect(int(np.count_nonzero(lam == penalty)))
            return held[penalty]

        def solve(B: Array) -> Array:
            U = np.empty(B.shape)
            for penalty in sorted(set(lam.tolist())):
                factor = factor_at(penalty)
                right = B[:, lam == penalty]
                u = factor.solve(right)
                # One step against M, while this factor is at hand, costs next to nothing.
                U[:, lam == penalty] = u + factor.solve(right - M @ u - penalty * u)
            return U

        worst_condition = factor_at(lam.min()).condition
        if len(lam) >= MANY_TARGETS and worst_condition <= EASY_CONDITION and not np.ptp(lam):
            return _Factor(partial(_solve_in_batches, factor_at(lam[0]), A.threads))
        return None if worst_condition > DOUBLE_CONDITION else _Factor(solve)


class KernelEigenvectors(_DirectMethod):
    """One eigendecomposition for every λ. It leaves out the directions that are mere rounding."""

    name = "eigenvectors"

    def _work(self, system: KernelSystem) -> float:
        n = system.A.n
        return EIGEN_WORK * n**3 + COPY_WORK * n**2

    def _factor(self, A: Operator, lam: Array) -> _Factor:
        values, V = np.linalg.eigh(_regular_matrix(A))
        shifted = values[:, None] + lam
        rounding = EPS * abs(values).max()
        is_clear = abs(shifted) > NOISE_EIGENVALUE * rounding

        def solve(B: Array) -> Array:
            coordinates = np.divide(V.T @ B, shifted, out=np.zeros(B.shape), where=is_clear)
            return np.asarray(V @ coordinates)

        return _Factor(solve, is_definite=shifted.min() >= -NEGATIVE_EIGENVALUE * rounding)
