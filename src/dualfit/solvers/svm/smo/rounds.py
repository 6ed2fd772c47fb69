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
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.runtime.threads import thread_share
from dualfit.solvers.svm.certificate import AIMED_VIOLATION, judge, next_aim, unmeasured
from dualfit.solvers.svm.gap import Optimality, chosen_bias, sides
from dualfit.solvers.svm.iterates import Point, Solver
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.products import SLOW_WORK_RATE, product, sampled_residual
from dualfit.solvers.svm.smo.active import ActiveSet
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK, BlockSolver, assess, rounding_floor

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
PATIENCE = 50  # rounds without progress


class RoundSolver(Solver):
    """`posed_residual` is NaN if there was no time to compute it."""

    def __init__(
        self,
        kernel: KernelMatrix,
        problem: Problem,
        settings: Settings,
        part: int,
        residual: Array | None,
    ) -> None:
        self.kernel = kernel
        self.problem = problem
        self.settings = settings
        self.part = part
        self.beta = problem.start.copy()
        self.steps = 0
        self._rough = kernel.rough
        self.aim = 0.0
        self.posed_residual = np.full(len(self.beta), np.nan) if residual is None else residual
        # A β, and its float64 residual.
        self._exact = (0 * self.beta, problem.target) if residual is None else (self.beta, residual)
        self._is_measured = residual is not None
        self._clock = _Clock()

    def aim_at(self, aim: float) -> None:
        self.aim = aim

    def point(self) -> Point:
        return Point(self.beta, self.posed_residual)

    def assess(self, settings: Settings) -> Optimality:
        kernel = self.kernel
        problem = self.problem
        beta = self.beta
        if not self._is_measured:
            part, residual = sampled_residual(kernel, problem, beta, settings.threads)
            return unmeasured(chosen_bias(part, part.start, residual, 0.0, 0.0, settings))
        state = assess(kernel, problem, beta, self.posed_residual, self.aim, settings)
        return state._replace(is_convex=kernel.is_convex_with_bias)

    def _measure(self, kernel: KernelMatrix, budget: Budget) -> bool:
        """Compute the residual of β with this `kernel`, and say whether there was time."""
        known, residual = self._exact
        change = self.beta - known
        started = time.perf_counter()
        values = product(kernel, self.problem.rows, change, self.settings.threads, budget)
        self._is_measured = values is not None
        self.posed_residual = residual - (np.nan if values is None else values)
        if values is not None and kernel is self.kernel:
            self._exact = self.beta, self.posed_residual
        elif change.any():
            self._clock.count(started, len(change) * int(np.count_nonzero(change)))
        return self._is_measured

    def solve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        """Run one pass towards a violation of `tol`."""
        if not self._is_measured:
            first = self._rough if self.beta.any() else self.kernel
            if not self._measure(first, budget):
                return Status.TIME_LIMIT
        residual = self.posed_residual + self.aim * sides(self.problem)
        active = ActiveSet(self.problem, self.beta, residual)
        rounds = _Pass(self._rough, self, active, budget, self._clock)
        if self._exact[0] is not self.beta:  # the start's residual is an estimate too
            rounds.count_noise(self.problem.rows, self.beta)
        stop = rounds.run(tol, most_steps - self.steps, self.part)
        self.steps += rounds.steps
        self.beta = active.beta
        if not self._measure(self.kernel, budget):
            return Status.TIME_LIMIT
        if self._rough is self.kernel:
            return stop
        estimate = active.residual - self.aim * sides(active.problem)
        noise = abs(self.posed_residual[active.variables] - estimate).max()
        if stop is Status.STALLED or noise * NOISE_MARGIN > tol:
            self._rough = self.kernel
        return Status.CONVERGED if stop is Status.STALLED else stop


class _Clock:
    """Learns how long a kernel value takes, so that time can be kept for the float64 residual."""

    def __init__(self) -> None:
        self._seconds = self._values = 0.0

    def count(self, started: float, values: float) -> None:
        self._seconds += time.perf_counter() - started
        self._values += values

    def refresh_seconds(self, values: float) -> float:
        return REFRESH_COST * values * self._seconds / max(self._values, 1)


class _Pass:
    def __init__(
        self,
        kernel: KernelMatrix,
        solver: RoundSolver,
        active: ActiveSet,
        budget: Budget,
        clock: _Clock,
    ) -> None:
        """Start from `active`, whose residual includes an aim that this pass may raise."""
        problem = solver.problem
        settings = solver.settings
        self.kernel = kernel
        self.problem = problem
        self.active = active
        self.settings = settings
        self.budget = budget
        self.steps = 0
        self._solver = solver
        self._clock = clock
        self._is_rough = kernel.dtype != np.float64
        # That of the problem that is aimed at.
        self._dual = float((active.beta * (problem.target + solver.posed_residual)).sum()) / 2
        self._dual += solver.aim * float(abs(active.beta).sum())
        share = thread_share(settings.threads)
        self._cache = RowCache(kernel, problem.rows, settings.cache_bytes, share)
        self._block = BlockSolver(kernel, LARGEST_BLOCK, len(problem.groups) - 1)
        self._usual_size = LARGEST_BLOCK if kernel.is_remote else BLOCK  # a round trip is costly
        self._size = self._usual_size
        self._noise = 0.0
        self._has_moved = active.beta != 0
        self._is_first_update = True

    def run(self, tol: float, most_steps: float, part: int) -> Status:
        active = self.active
        goal = HEADROOM * tol
        least = math.inf
        rounds = 0
        idle = 0
        stalls = 0
        while True:
            violation = active.measure()
            self.budget.report([part], "violation", violation, tol)
            if violation <= goal:
                aim = self._solver.aim
                goal = self._goal_for_gap(violation)
                if self._solver.aim > aim:
                    continue
                if violation <= goal:
                    return Status.CONVERGED
            if self.steps >= most_steps:
                return Status.STEP_LIMIT
            if self.budget.expired(self._refresh_seconds()):
                return Status.TIME_LIMIT
            if violation < NOISE_MARGIN * self._noise or idle == PATIENCE:
                return Status.STALLED
            rounds += 1
            if rounds % SHRINK_EVERY == 0:
                if violation < rounding_floor(
                    self.kernel.magnitudes, self.problem.rows, active.beta
                ):
                    return Status.STALLED
                self._shrink()
            is_last = len(active) <= LARGEST_BLOCK
            dual = self._dual
            if is_last:
                chosen = np.arange(len(active))
                block_tol = violation * LAST_BLOCK_REDUCTION
            else:
                chosen = active.choose(self._size)
                block_tol = violation * BLOCK_REDUCTION
            block_tol = max(block_tol, goal if is_last else goal / 2, self._noise)
            stop = self._round(chosen, block_tol, most_steps - self.steps)
            stalls = stalls + 1 if stop is Status.STALLED else 0
            if stalls == (1 if is_last else ROUGH_STALLS):
                return stop
            idle = 0 if violation < least or self._dual > dual else idle + 1
            least = min(least, violation)

    def _goal_for_gap(self, violation: float) -> float:
        """Return the violation at which the gap too should be within tol. The aim may rise."""
        active = self.active
        solver = self._solver
        settings = self.settings
        if settings.observe:  # the caller sets each goal
            return violation
        signs = sides(active.problem)
        size = float(abs(active.beta).sum())
        residual = active.residual - solver.aim * signs
        part = active.problem
        state = assess(self.kernel, part, part.start, residual, solver.aim, settings)
        dual = self._dual - solver.aim * size
        rounding = rounding_floor(self.kernel.magnitudes, self.problem.rows, active.beta)
        state = state._replace(primal=dual + state.gap, dual=dual, rounding=rounding)
        if (aim := next_aim(solver.aim, state, settings)) > solver.aim:
            active.residual = residual + aim * signs
            self._dual = dual + aim * size
            solver.aim_at(aim)
            return AIMED_VIOLATION * aim
        return violation * judge(state, settings).tightening(HEADROOM * settings.tol)

    def _refresh_seconds(self) -> float:
        moved = int(np.count_nonzero(self._has_moved))
        return self._clock.refresh_seconds(len(self._has_moved) * moved)

    def _shrink(self) -> None:
        if self.settings.shrinking and not self._cache.is_complete:
            stay = self.active.violators()
            if stay.mean() < SHRINK_SHARE:
                self.active.shrink(stay)
                self._cache.restrict(stay)

    def _round(self, chosen: Array, tol: float, most_steps: float) -> Status:
        active = self.active
        block = self._block
        threads = self.settings.threads
        problem = active.problem.take(chosen, active.problem.start)
        block.load(
            problem, active.residual[chosen], lambda to: self._cache.read(chosen, to, threads)
        )
        stop = block.solve(tol, most_steps, self.budget)
        self.steps += block.steps
        self._dual += block.gain
        free = (problem.lower < block.beta) & (block.beta < problem.upper)
        is_hard = block.steps > HARD_BLOCK_STEPS * BLOCK and free.sum() > BLOCK // 2
        self._size = LARGEST_BLOCK if is_hard else self._usual_size
        active.move(chosen, block.beta, free)

        moved = np.flatnonzero(block.beta != problem.start)
        rows = problem.rows[moved]
        change = (block.beta - problem.start)[moved]
        self._has_moved[active.variables[chosen[moved]]] = True
        if len(chosen) == len(active):
            active.residual = block.residual
        else:
            if self._is_first_update and len(moved) > MOSTLY_SUPPORT * BLOCK:
                self._fill_cache()
            self._is_first_update = False
            started = time.perf_counter()
            active.residual -= self._cache.matvec(rows, change, free[moved], threads)
            self._clock.count(started, len(active) * len(moved))
        self.count_noise(rows, change)
        return stop

    def count_noise(self, rows: Array, change: Array) -> None:
        if self._is_rough and len(rows):  # independent errors add in squares
            magnitudes = self.kernel.magnitudes[rows]
            errors = self.kernel.rounding * magnitudes.max() * magnitudes * change
            self._noise = math.sqrt(self._noise**2 + (errors * errors).sum())

    def _fill_cache(self) -> None:
        work = len(self.active) ** 2 * self.kernel.entry_work
        if not self.budget.expired(work / SLOW_WORK_RATE):
            self._cache.fill(self.settings.threads)
