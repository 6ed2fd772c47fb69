"""One pass of decomposition: pick a block, solve it, update the residual, and shrink.

A *round* takes the worst violators as its block. They lie far apart, so with many free variables
that converges slowly. Then the blocks are neighbours instead, if the kernel has any (`wave.py`).
"""

import time

import numpy as np

from dualfit.kernels.cache import WORTH_CACHING, RowCache
from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array, inner
from dualfit.runtime.budget import Budget
from dualfit.runtime.monitor import Monitor
from dualfit.runtime.status import Status
from dualfit.runtime.threads import thread_share
from dualfit.solvers.svm.certificate import AIMED_VIOLATION, judge, next_aim
from dualfit.solvers.svm.gap import sides
from dualfit.solvers.svm.iterates import Point
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.products import SLOW_WORK_RATE, Clock
from dualfit.solvers.svm.smo.active import ActiveSet
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK, BlockSolver, assess, rounding_floor
from dualfit.solvers.svm.smo.noise import Noise
from dualfit.solvers.svm.smo.relaxation import Relaxation

BLOCK = 1024  # variables, whose kernel rows fit in the last-level cache
BLOCK_REDUCTION = 0.15  # a block's violation need not fall further, since the rest will disturb it
LAST_BLOCK_REDUCTION = 1e-3  # nothing disturbs a block that holds every active variable
HARD_BLOCK_STEPS = 4  # per variable. Beyond this, free variables interact strongly: take more.
SHRINK_SHARE = 0.8  # shrink only if at most this share of the active variables stays
SHRINK_EVERY = 3  # rounds
MOSTLY_SUPPORT = 0.8  # if this share of the first block moves, most kernel rows will be needed
ROUGH_STALLS = 3  # float32 serves until this many blocks in a row have needed Newton's method
HEADROOM = 0.8  # aim below the tolerance, so that the exact residual is still within it
PATIENCE = 50  # rounds without progress
MANY_FREE = 2048  # more than one block can hold
WORTH_WAVES = 2  # times the goal: a smaller violation takes only a few rounds
WAVE_PATIENCE = 4  # runs of waves without progress


class Pass:
    """Its `active` set's residual includes the `aim`, which it may raise."""

    def __init__(
        self,
        kernel: KernelMatrix,
        problem: Problem,
        start: Point,
        aim: float,
        settings: Settings,
        noise: Noise,
        clock: Clock,
        budget: Budget,
    ) -> None:
        self.active = ActiveSet(problem, start.beta, start.residual + aim * sides(problem))
        self.aim = aim
        self.steps = 0
        self.was_noisy = False  # whether it ended because noise hid the violation
        self._kernel = kernel
        self._problem = problem
        self._settings = settings
        self._noise = noise
        self._clock = clock
        self._budget = budget
        # The dual objective of the problem that is aimed at.
        self._dual = inner(start.beta, problem.target + start.residual) / 2
        self._dual += aim * float(abs(start.beta).sum())
        share = thread_share(settings.threads)
        self._cache = RowCache(kernel, problem.rows, settings.cache_bytes, share)
        self._block = BlockSolver(kernel, LARGEST_BLOCK, problem.n_groups)
        self._usual_size = LARGEST_BLOCK if kernel.is_remote else BLOCK  # a round trip is costly
        self._size = self._usual_size
        self._is_first_update = True
        self._allows_waves = kernel.entry_work < WORTH_CACHING

    def run(self, tol: float, most_steps: float, part: int) -> Status:
        """Bring the estimated violation within `tol`, and the estimated gap within its own."""
        active = self.active
        goal = tol if active.measure() <= tol else HEADROOM * tol  # a good start needs no step
        monitor = Monitor(self._budget, PATIENCE, most_steps=most_steps)
        rounds = 0
        stalls = 0
        while True:
            violation = active.measure()
            self._budget.report([part], "violation", violation, tol)
            if violation <= goal:
                aim = self.aim
                goal = self._goal_for_gap(violation)
                if self.aim > aim:
                    continue
                if violation <= goal:
                    return Status.CONVERGED
            if stop := self._obstacle(monitor, violation, -self._dual):
                return stop
            if self._suits_waves(violation, goal):
                self._waves(goal, tol, most_steps, part)
                continue
            rounds += 1
            if rounds % SHRINK_EVERY == 0:
                if violation < self._rounding():
                    return Status.STALLED
                self._shrink()
            is_last = len(active) <= LARGEST_BLOCK
            if is_last:
                chosen = np.arange(len(active))
                block_tol = max(violation * LAST_BLOCK_REDUCTION, goal)
            else:
                chosen = active.choose(self._size)
                block_tol = max(violation * BLOCK_REDUCTION, goal / 2)
            stop = self._round(chosen, max(block_tol, self._noise.level), most_steps - self.steps)
            stalls = stalls + 1 if stop is Status.STALLED else 0
            if stalls == (1 if is_last else ROUGH_STALLS):
                return stop

    def _obstacle(self, monitor: Monitor, violation: float, other_error: float) -> Status | None:
        """Return the reason to stop short of the goal, if there is one."""
        if stop := monitor.check(violation, other_error, steps=self.steps):
            return stop
        if self._budget.expired(self._clock.reserve):
            return Status.TIME_LIMIT
        self.was_noisy = self._noise.hides(violation, self.active, self.aim)
        return Status.STALLED if self.was_noisy else None

    def _rounding(self) -> float:
        return rounding_floor(self._kernel.magnitudes, self._problem.rows, self.active.beta)

    def _goal_for_gap(self, violation: float) -> float:
        """Return the violation at which the gap too should be within tol. The aim may rise."""
        active = self.active
        settings = self._settings
        if settings.observe:  # the caller sets each goal
            return violation
        part = active.problem
        size = float(abs(active.beta).sum())
        residual = active.residual - self.aim * sides(part)
        dual = self._dual - self.aim * size
        state = assess(self._kernel, part, part.start, residual, self.aim, settings)
        state = state._replace(primal=dual + state.gap, dual=dual, rounding=self._rounding())
        aim = next_aim(self.aim, state, settings)
        if aim > self.aim:
            active.residual = residual + aim * sides(part)
            self._dual = dual + aim * size
            self.aim = aim
            return AIMED_VIOLATION * aim
        headroom = HEADROOM if self.steps else 1.0
        return violation * judge(state, settings).tightening(headroom * settings.tol)

    def _shrink(self) -> None:
        if self._settings.shrinking and not self._cache.is_complete:
            stay = self.active.violators()
            if stay.mean() < SHRINK_SHARE:
                self.active.shrink(stay)
                self._cache.restrict(stay)

    def _suits_waves(self, violation: float, goal: float) -> bool:
        return bool(
            self._allows_waves
            and violation > WORTH_WAVES * goal
            and np.count_nonzero(self.active.problem.is_free) > MANY_FREE
            and self._kernel.has_neighbours
        )

    def _waves(self, goal: float, tol: float, most_steps: float, part: int) -> None:
        """Work in waves until the goal is met, or they no longer help. Leave β feasible."""
        active = self.active
        relaxation = Relaxation(
            self._kernel, active, self._settings.threads, self._clock, self._budget
        )
        monitor = Monitor(self._budget, WAVE_PATIENCE, most_steps=most_steps)
        while True:
            before = self._snapshot()
            steps = relaxation.improve(goal, most_steps - self.steps)
            self.steps += steps
            self._account(before)
            violation = active.measure()
            self._budget.report([part], "violation", violation, tol)
            if violation <= goal or np.count_nonzero(active.problem.is_free) <= MANY_FREE // 2:
                break
            if not steps or self._obstacle(monitor, violation, relaxation.usual_error):
                self._allows_waves = False
                break
            self._shrink()
        before = self._snapshot()
        relaxation.restore(goal)
        self._account(before)

    def _snapshot(self) -> Point:
        return Point(self.active.problem.start.copy(), self.active.residual.copy())

    def _account(self, before: Point) -> None:
        """Add what has changed since then to the dual objective, and to the noise."""
        active = self.active
        change = active.problem.start - before.beta
        self._dual += inner(change, before.residual + active.residual) / 2
        self._noise.count(active.problem.rows, change)

    def _round(self, chosen: Array, tol: float, most_steps: float) -> Status:
        active = self.active
        block = self._block
        threads = self._settings.threads
        problem = active.problem.take(chosen, active.problem.start)
        block.load(
            problem, active.residual[chosen], lambda to: self._cache.read(chosen, to, threads)
        )
        stop = block.solve(tol, most_steps, self._budget)
        self.steps += block.steps
        self._dual += block.gain
        free = (problem.lower < block.beta) & (block.beta < problem.upper)
        is_hard = block.steps > HARD_BLOCK_STEPS * BLOCK and free.sum() > BLOCK // 2
        self._size = LARGEST_BLOCK if is_hard else self._usual_size
        active.move(chosen, block.beta, free)

        moved = np.flatnonzero(block.beta != problem.start)
        rows = problem.rows[moved]
        change = (block.beta - problem.start)[moved]
        self._clock.note_moved(active.variables[chosen[moved]])
        if len(chosen) == len(active):
            active.residual = block.residual
        else:
            if self._is_first_update and len(moved) > MOSTLY_SUPPORT * BLOCK:
                self._fill_cache()
            self._is_first_update = False
            started = time.perf_counter()
            active.residual -= self._cache.matvec(rows, change, free[moved], threads)
            self._clock.count(started, len(active), len(moved))
        self._noise.count(rows, change)
        return stop

    def _fill_cache(self) -> None:
        work = len(self.active) ** 2 * self._kernel.entry_work
        if not self._budget.expired(work / SLOW_WORK_RATE):
            self._cache.fill(self._settings.threads)
