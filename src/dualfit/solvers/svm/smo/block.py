"""Solve a problem small enough for its kernel rows to be kept: SMO, and Newton when it stalls."""

from collections.abc import Callable

import numpy as np

from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.functions import Kernel
from dualfit.kernels.matrix import KernelMatrix, Source, Store
from dualfit.runtime.arrays import EPS, Array, inner
from dualfit.runtime.budget import Budget
from dualfit.runtime.jit import jit
from dualfit.runtime.lanes import aligned, padded
from dualfit.runtime.status import Status
from dualfit.solvers.svm import gap
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.iterates import Point, Solver
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.smo.newton import Room, newton_step
from dualfit.solvers.svm.smo.steps import MAY_RISE, Block, synchronise, take_steps

LARGEST_BLOCK = 2048  # its kernel rows take 32 MB
STEPS_PER_VARIABLE = 8  # SMO needs fewer than this unless it zigzags
FACTOR_WORK_PER_STEP = 12  # a step's time, per variable, in multiply-adds of the factorisation
MOST_STEP_WORK = 1e8  # steps times variables in one compiled call: about 50 ms
MOST_ROW_WORK = 1e9
PATIENCE = 4  # cycles of SMO and Newton without progress
POLISHED_SIZE = 512  # up to here, an exact solution costs next to nothing more
POLISHED_TOL = 1e-10
POLISH_CYCLES = 12


@jit
def rounding_floor(magnitudes: Array, rows: Array, beta: Array) -> float:
    """Return eps · max|K| · ‖β‖₁ over the support, below which a residual means nothing."""
    largest = total = 0.0
    for i in range(len(beta)):
        magnitude = magnitudes[rows[i]] if beta[i] != 0 else 0.0
        largest = magnitude if magnitude > largest else largest
        total += magnitude * abs(beta[i])
    return EPS * largest * total


def assess(
    kernel: KernelMatrix,
    problem: Problem,
    beta: Array,
    residual: Array,
    aim: float,
    settings: Settings,
) -> Optimality:
    """Measure the model Kβ, whose `residual` is that of the problem as it was posed."""
    rounding = rounding_floor(kernel.magnitudes, problem.rows, beta)
    rounding *= 1 + kernel.skipped / float(np.finfo(kernel.dtype).eps)  # skipped values count too
    bias = gap.chosen_bias(problem, beta, residual, rounding, aim, settings)
    squared_norm = 0.0 if settings.origin is None else inner(beta, problem.target - residual)
    value_error = float(gap.kernel_value_error(rounding, squared_norm, settings))
    terms = gap.measure(problem, beta, residual, bias, value_error)
    return gap.kernel_optimality(terms, bias, rounding, value_error)


def polish(block: Block, source: Source, room: Room, most_steps: int) -> int:
    """Take Newton steps, which are exact once SMO has found the free set. Count SMO's steps."""
    n = len(block.beta)
    steps = 0
    for _ in range(POLISH_CYCLES):
        newton_step(block, room, steps)
        synchronise(block)
        taken, reached = take_steps(block, source, POLISHED_TOL, min(n, most_steps - steps), n + 1)
        synchronise(block)
        steps += taken
        if reached:
            break
    return steps


def _unused_source(dtype: type) -> Source:
    """Make a stand-in, since compiled code takes a source even if every row is known."""
    return FeatureKernel(Kernel("linear"), np.zeros((1, 1)), dtype).source(0)


class BlockSolver(Solver):
    """Holds the memory for blocks of up to `capacity` variables, and solves one at a time."""

    def __init__(self, kernel: KernelMatrix, capacity: int, n_groups: int) -> None:
        self.kernel = kernel
        self._lines = MAY_RISE + 2 * n_groups
        source = kernel.source(capacity)
        self.is_lazy = source is not None
        self.source = source or _unused_source(kernel.dtype.type)
        self.batch = np.empty((2, self.source.batch), np.int64)
        size = (capacity + self._lines) * padded(capacity, kernel.dtype)
        self.memory = aligned(1, size, kernel.dtype)[0]
        self.room = Room.for_blocks(capacity)

    def load(
        self, problem: Problem, residual: Array, recall: Callable[[Store], None] | None = None
    ) -> None:
        """Start on `problem`. `recall` may fill in kernel rows that are already known."""
        rows = problem.rows
        n = len(problem.rows)
        length = padded(n, self.kernel.dtype)
        memory = self.memory[: (n + self._lines) * length].reshape(-1, length)
        work = memory[: self._lines]
        gram = memory[self._lines :]
        slots = np.full(n, -1)
        if recall is not None:
            recall(Store(gram, slots))
        if not self.is_lazy:
            missing = np.flatnonzero(slots < 0)
            slots[missing] = np.arange(n - len(missing), n)
            self.kernel.write_block(rows[missing], rows, gram[n - len(missing) :])
        self.source.scratch.packed[:] = False
        self.beta = problem.start.copy()
        self.residual = residual.copy()
        self.steps = 0
        self.aim = 0.0
        diagonal = self.kernel.diagonal[rows]
        self.block = Block(
            problem, residual, diagonal, self.beta, self.residual, gram, slots, work, self.batch
        )

    def start_from(self, residual: Array) -> None:
        """Give the problem that has just been loaded another residual."""
        self.block.start_residual[:] = residual
        self.residual[:] = residual

    def reload(self, problem: Problem, residual: Array | None) -> bool:
        """Start on the last problem with other bounds, keeping its kernel rows, if they suffice."""
        block = self.block if hasattr(self, "beta") else None
        if (
            block is None
            or block.problem.rows is not problem.rows
            or block.problem.target is not problem.target
        ):
            return False
        if residual is None:
            if (block.slots[problem.start != block.problem.start] < 0).any():
                return False
            residual = np.empty(len(block.beta))
            synchronise(block._replace(beta=problem.start, residual=residual))
            if self.aim:
                residual -= self.aim * gap.sides(block.problem)
        self.beta = problem.start.copy()
        self.residual = residual.copy()
        self.steps = 0
        self.aim = 0.0
        self.block = block._replace(
            problem=problem, start_residual=residual, beta=self.beta, residual=self.residual
        )
        return True

    def call_limits(self, most_steps: float = np.inf) -> tuple[int, int]:
        """Return the most steps, and the most new kernel rows, of one compiled call."""
        n = len(self.beta)
        most_rows = int(MOST_ROW_WORK / (n * self.kernel.entry_work)) + 1
        return int(min(most_steps, MOST_STEP_WORK / n)), most_rows

    def _smo(self, tol: float, most_steps: float) -> bool:
        steps, reached = take_steps(self.block, self.source, tol, *self.call_limits(most_steps))
        self.steps += steps
        synchronise(self.block)
        return reached

    def polish(self, most_steps: float) -> None:
        if len(self.beta) <= POLISHED_SIZE:
            left = int(min(most_steps - self.steps, MOST_STEP_WORK))
            self.steps += polish(self.block, self.source, self.room, left)

    def aim_at(self, aim: float) -> None:
        shift = (aim - self.aim) * gap.sides(self.block.problem)
        self.block = self.block._replace(start_residual=self.block.start_residual + shift)
        self.residual += shift
        self.aim = aim

    @property
    def posed_residual(self) -> Array:
        """Return the residual without the aim."""
        if not self.aim:
            return self.residual
        return self.residual - self.aim * gap.sides(self.block.problem)

    def point(self) -> Point:
        return Point(self.beta.copy(), self.posed_residual.copy())

    def assess(self, settings: Settings) -> Optimality:
        problem = self.block.problem
        state = assess(self.kernel, problem, self.beta, self.posed_residual, self.aim, settings)
        is_convex = self.kernel.is_convex_with_bias
        return state._replace(is_convex=is_convex)

    @property
    def gain(self) -> float:
        """Return how much the objective has fallen since `load`."""
        change = self.beta - self.block.problem.start
        return float((change * (self.block.start_residual + self.residual)).sum()) / 2

    def solve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        """Bring the violation within `tol`, before `steps` passes `most_steps`."""
        block = self.block
        n = len(self.beta)
        newton_due = self.steps + STEPS_PER_VARIABLE * n
        best_gain = -np.inf
        idle = 0
        floor = 0.0
        while True:
            if self._smo(max(tol, floor), min(newton_due, most_steps) - self.steps):
                return Status.CONVERGED if tol >= floor else Status.STALLED
            if self.steps >= most_steps:
                return Status.STEP_LIMIT
            if budget.expired():
                return Status.TIME_LIMIT
            if self.steps < newton_due:
                continue
            if self.kernel.dtype != np.float64:
                return Status.STALLED
            n_free = newton_step(block, self.room, self.steps)
            synchronise(block)
            # SMO's next turn lasts about as long as the factorisation that will follow it.
            factor_work = n_free**3 / 6
            newton_due = self.steps + max(n // 2, int(factor_work / (FACTOR_WORK_PER_STEP * n)), 8)
            floor = rounding_floor(self.kernel.magnitudes, block.problem.rows, self.beta)
            gain = self.gain
            idle = 0 if gain > best_gain + 4 * EPS * abs(gain) else idle + 1
            best_gain = max(gain, best_gain)
            if idle == PATIENCE:
                return Status.STALLED
