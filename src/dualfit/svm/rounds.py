"""Solve a large problem in rounds: pick the worst violators, solve that block, update the rest.

Rounds work on a shrinking set of active variables, and in float32 while its rounding noise is far
below the violation. Their residual is therefore an estimate. A *pass* of rounds ends by
recomputing it for every variable in float64, and the next pass corrects whatever that reveals.
"""

import math
import time

import numpy as np

from dualfit.kernels.cache import RowCache
from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array
from dualfit.runtime.threads import thread_share
from dualfit.runtime.watch import Watch
from dualfit.svm.active import ActiveSet
from dualfit.svm.block import LARGEST_BLOCK, BlockSolver, assess, rounding_floor
from dualfit.svm.gap import Optimality, optimality
from dualfit.svm.problem import Problem, Settings, Stop
from dualfit.svm.tolerance import judge

BLOCK = 1024
BLOCK_REDUCTION = 0.15  # a block's violation need not fall further, since the rest will disturb it
LAST_BLOCK_REDUCTION = 1e-3  # nothing disturbs a block that holds every active variable
HARD_BLOCK_STEPS = 4  # per variable. Beyond this, free variables interact strongly: take more.
SHRINK_SHARE = 0.8  # shrink only if at most this share of the active variables stays
SHRINK_EVERY = 3
MOSTLY_SUPPORT = 0.8  # if this share of the first block moves, most kernel rows will be needed
NOISE_MARGIN = 4  # float32 serves while the violation is this many times its noise
ROUGH_STALLS = 3  # and until this many blocks in a row have needed Newton's method
HEADROOM = 0.8  # aim below the tolerance, so that the exact residual is still within it
REFRESH_COST = 2.5  # a float64 value's time, in float32 values
SLOW_WORK_RATE = 1e10  # multiply-adds a second that any core manages
PATIENCE = 50  # rounds without progress


def product(kernel: KernelMatrix, rows: Array, v: Array, threads: int) -> Array:
    """K[rows, rows] @ v, for a v with many zeros and rows that may repeat."""
    n = len(kernel.diagonal)
    weights, result = np.bincount(rows, v, n), np.zeros(n)
    support = np.flatnonzero(weights)
    if len(support):
        others = np.flatnonzero((np.bincount(rows, minlength=n) > 0) & (weights == 0))
        result[support] = kernel.symmetric_matvec(support, weights[support], threads)
        result[others] = kernel.matvec(others, support, weights[support], threads)
    return result[rows]


class RoundSolver:
    def __init__(
        self,
        kernel: KernelMatrix,
        problem: Problem,
        settings: Settings,
        part: int,
        residual: Array | None,
    ) -> None:
        self.kernel, self.problem, self.settings, self.part = kernel, problem, settings, part
        self.beta, self.steps, self._rough = problem.start.copy(), 0, kernel.rough
        self._exact = np.zeros(len(self.beta)), problem.target  # a β, and its float64 residual
        is_exact = residual is not None or self._rough is kernel
        if residual is None:
            residual = problem.target - product(
                self._rough, problem.rows, self.beta, settings.threads
            )
        self.residual = residual
        if is_exact:
            self._exact = self.beta, residual

    def assess(self) -> tuple[Optimality, float, bool]:
        return assess(self.kernel, self.problem, self.beta, self.residual)

    def solve(self, tol: float, most_steps: float, watch: Watch) -> Stop:
        """Run one pass towards a violation of `tol`."""
        active = ActiveSet(self.problem, self.beta, self.residual)
        rounds = _Pass(self._rough, self.problem, active, self.settings, watch)
        if self._exact[0] is not self.beta:  # the start's residual is an estimate too
            rounds.count_noise(self.problem.rows, self.beta)
        stop = rounds.run(tol, most_steps - self.steps, self.part)
        self.steps += rounds.steps
        self.beta, (known, residual), threads = active.beta, self._exact, self.settings.threads
        self.residual = residual - product(
            self.kernel, self.problem.rows, self.beta - known, threads
        )
        self._exact = self.beta, self.residual
        if self._rough is self.kernel:
            return stop
        noise = abs(self.residual[active.variables] - active.residual).max()
        if stop is Stop.PRECISION or noise * NOISE_MARGIN > tol:
            self._rough = self.kernel
        return Stop.REACHED if stop is Stop.PRECISION else stop


class _Pass:
    def __init__(
        self,
        kernel: KernelMatrix,
        problem: Problem,
        active: ActiveSet,
        settings: Settings,
        watch: Watch,
    ) -> None:
        self.kernel, self.problem, self.active = kernel, problem, active
        self.settings, self.watch, self.steps = settings, watch, 0
        self._is_rough = kernel.dtype != np.float64
        self._dual = float((active.beta * (problem.target + active.residual)).sum()) / 2
        share = thread_share(settings.threads)
        self._cache = RowCache(kernel, problem.rows, settings.cache_bytes, share)
        self._block = BlockSolver(kernel, LARGEST_BLOCK, len(problem.groups) - 1)
        self._usual_size = LARGEST_BLOCK if kernel.is_remote else BLOCK  # a round trip is costly
        self._size, self._noise = self._usual_size, 0.0
        self._has_moved = active.beta != 0
        self._seconds = self._values = 0.0

    def run(self, tol: float, most_steps: float, part: int) -> Stop:
        active, goal = self.active, HEADROOM * tol
        least, rounds, idle, stalls = math.inf, 0, 0, 0
        while True:
            violation = active.measure()
            self.watch.report([part], "violation", violation, tol)
            if violation <= goal and violation <= (goal := self._goal_for_gap(violation)):
                return Stop.REACHED
            if self.steps >= most_steps:
                return Stop.STEPS
            if self.watch.expired(self._refresh_seconds()):
                return Stop.TIME
            if violation < NOISE_MARGIN * self._noise or idle == PATIENCE:
                return Stop.PRECISION
            rounds += 1
            if rounds % SHRINK_EVERY == 0:
                if violation < rounding_floor(
                    self.kernel.magnitudes, self.problem.rows, active.beta
                ):
                    return Stop.PRECISION
                self._shrink()
            is_last, dual = len(active) <= LARGEST_BLOCK, self._dual
            if is_last:
                chosen, block_tol = np.arange(len(active)), violation * LAST_BLOCK_REDUCTION
            else:
                chosen, block_tol = active.choose(self._size), violation * BLOCK_REDUCTION
            block_tol = max(block_tol, goal if is_last else goal / 2, self._noise)
            stop = self._round(chosen, block_tol, most_steps - self.steps)
            stalls = stalls + 1 if stop is Stop.PRECISION else 0
            if stalls == (1 if is_last else ROUGH_STALLS):
                return stop
            idle = 0 if violation < least or self._dual > dual else idle + 1
            least = min(least, violation)

    def _goal_for_gap(self, violation: float) -> float:
        """The violation at which the gap should be within the tolerance too."""
        active = self.active
        q = 2 * (float((self.problem.target * active.beta).sum()) - self._dual)
        if self.settings.observe:  # the caller sets each goal
            return violation
        whole = (self._dual, q)
        state = optimality(active.problem, active.problem.start, active.residual, whole=whole)
        floor = rounding_floor(self.kernel.magnitudes, self.problem.rows, active.beta)
        return violation * judge(state, floor, self.settings).tighter(HEADROOM * self.settings.tol)

    def _refresh_seconds(self) -> float:
        values = len(self._has_moved) * np.count_nonzero(self._has_moved)
        return REFRESH_COST * values * self._seconds / max(self._values, 1)

    def _shrink(self) -> None:
        if self.settings.shrinking and not self._cache.is_complete:
            stay = self.active.violators()
            if stay.mean() < SHRINK_SHARE:
                self.active.shrink(stay)
                self._cache.restrict(stay)

    def _round(self, chosen: Array, tol: float, most_steps: float) -> Stop:
        active, block, threads = self.active, self._block, self.settings.threads
        problem = active.problem.take(chosen, active.problem.start)
        block.load(
            problem, active.residual[chosen], lambda to: self._cache.read(chosen, to, threads)
        )
        stop = block.solve(tol, most_steps, self.watch)
        self.steps += block.steps
        self._dual += block.gain
        free = (problem.lower < block.beta) & (block.beta < problem.upper)
        is_hard = block.steps > HARD_BLOCK_STEPS * BLOCK and free.sum() > BLOCK // 2
        self._size = LARGEST_BLOCK if is_hard else self._usual_size
        active.move(chosen, block.beta, free)

        moved = np.flatnonzero(block.beta != problem.start)
        rows, change = problem.rows[moved], (block.beta - problem.start)[moved]
        self._has_moved[active.variables[chosen[moved]]] = True
        if len(chosen) == len(active):
            active.residual = block.residual
        else:
            if not self._values and len(moved) > MOSTLY_SUPPORT * BLOCK:
                self._fill_cache()
            started = time.perf_counter()
            active.residual -= self._cache.matvec(rows, change, free[moved], threads)
            self._seconds += time.perf_counter() - started
            self._values += len(active) * len(moved)
        self.count_noise(rows, change)
        return stop

    def count_noise(self, rows: Array, change: Array) -> None:
        if self._is_rough and len(rows):  # independent errors add in squares
            magnitudes = self.kernel.magnitudes[rows]
            errors = self.kernel.rounding * magnitudes.max() * magnitudes * change
            self._noise = math.sqrt(self._noise**2 + (errors * errors).sum())

    def _fill_cache(self) -> None:
        work = len(self.active) ** 2 * self.kernel.entry_work
        if not self.watch.expired(work / SLOW_WORK_RATE):
            self._cache.fill(self.settings.threads)
