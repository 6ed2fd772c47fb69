"""Solve several blocks of neighbours in turn, each seeing the changes of those before it.

With a kernel that falls with distance, the variables that are coupled are neighbours. So a block
is a bad violator with the free and violating variables nearest to it, and a *wave* of such blocks
is one step of a multiplicative Schwarz method.

Only the equality Σβ = const couples far blocks, so it is relaxed by its augmented Lagrangian, with
the bias b as the multiplier. Each block gets one more variable for each group, a *reservoir*, whose
residual is b + ρs when the variables have drawn the sum s from it. A few reservoirs are handed on
from block to block. Blocks that share neither a reservoir nor a kernel value run side by side.
"""

import math
import threading
from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.kernels.matrix import KernelMatrix, Store
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import checkpoint, parallel_map
from dualfit.solvers.svm.problem import Problem
from dualfit.solvers.svm.smo.block import BlockSolver
from dualfit.solvers.svm.smo.workspace import Workspace

NEIGHBOURS = 1024  # variables in a block, with its reservoirs
LEAST_FILLED = 0.25  # of a block: a smaller set of neighbours is joined by the next
COVERED = 0.3  # of the candidates, by one wave. Later blocks would be made of leftovers.
RESERVOIRS = 4  # more let more blocks run at once, but each must then be stiffer
BLOCK_REDUCTION = 0.04  # of a block's violation. Less leaves smooth errors, which are slow to go.
STEPS_PER_VARIABLE = 4  # the next waves disturb a block too much for more to pay
LAST_TOL = 1 / 3  # of the goal, so that a block whose centre was worth choosing does move
LOOK_AHEAD = 2  # the latest blocks are awaited last, while they may still be running
WAKE_SECONDS = 0.05  # a waiting block looks so often for an interrupt


class Lagrangian(NamedTuple):
    """The relaxed equality. The arrays have an entry for each group."""

    bias: Array
    excess: Array  # of Σβ, over what it should be
    stiffness: float  # ρ, of all the reservoirs together


class _Move(NamedTuple):
    """What one block did."""

    rows: Array  # of the variables that moved
    change: Array
    drawn: Array  # from its reservoirs, by it and by the blocks before it
    steps: int


def violations(problem: Problem, residual: Array, bias: Array) -> Array:
    """Return how far each variable is from optimal at this bias, or below 0 if it is settled."""
    error = residual - bias.repeat(np.diff(problem.groups))
    rising = np.where(problem.start < problem.upper, error, -np.inf)
    return np.maximum(rising, np.where(problem.start > problem.lower, -error, -np.inf))


class Wave:
    """Chooses blocks for a `problem`, whose start has this `residual`, and then solves them."""

    def __init__(
        self,
        kernel: KernelMatrix,
        problem: Problem,
        residual: Array,
        lagrangian: Lagrangian,
        goal: float,
    ) -> None:
        self._kernel = kernel
        self._problem = problem
        self._residual = residual
        self._lagrangian = lagrangian
        self._goal = goal
        own_violations = violations(problem, residual, lagrangian.bias)
        self.blocks = self._blocks(own_violations)
        self.beta = problem.start.copy()
        self._reservoirs = min(RESERVOIRS, len(self.blocks))
        self._moves: dict[int, _Move] = {}
        self._is_done = [threading.Event() for _ in self.blocks]

    def _blocks(self, own_violations: Array) -> list[Array]:
        """Gather neighbours around the worst violator that no block has yet, again and again."""
        rows = self._problem.rows
        candidates = np.flatnonzero(own_violations >= 0)
        candidates = candidates[self._kernel.order(rows[candidates])]
        neighbours = self._kernel.neighbours(rows[candidates])
        left = own_violations[candidates]
        size = NEIGHBOURS - self._problem.n_groups
        blocks: list[Array] = []
        covered = 0
        while covered < COVERED * len(candidates):
            centre = int(left.argmax())
            if left[centre] <= self._goal / 2:
                break
            is_joining = bool(blocks) and len(blocks[-1]) < LEAST_FILLED * size
            first = blocks.pop() if is_joining else candidates[:0]
            places = neighbours.take(centre, size - len(first))
            blocks.append(np.concatenate([first, candidates[places]]))
            left[places] = -np.inf
            covered += len(places)
        return blocks

    def run(self, workspace: Workspace, most_steps: float, threads: int, budget: Budget) -> int:
        """Solve the blocks into `beta`, and return the number of steps."""
        coupled = self._kernel.couplings([self._problem.rows[block] for block in self.blocks])
        most_steps = min(most_steps / len(self.blocks), STEPS_PER_VARIABLE * NEIGHBOURS)

        def solve(k: int) -> None:
            solver = workspace.block(self._problem.n_groups)
            earlier = np.flatnonzero(coupled[k, :k])
            self._moves[k] = self._solve(k, earlier, solver, math.floor(most_steps), budget)
            self._is_done[k].set()

        parallel_map(solve, range(len(self.blocks)), threads)
        return sum(move.steps for move in self._moves.values())

    def _move(self, k: int) -> _Move:
        while not self._is_done[k].wait(WAKE_SECONDS):
            checkpoint()
        return self._moves[k]

    def _effect(self, rows: Array, blocks: Array) -> Array | float:
        """Return what the changes of these earlier blocks add to Kβ at the `rows`."""
        if not len(blocks):
            return 0.0
        moves = [self._move(k) for k in blocks.tolist()]
        columns = np.concatenate([move.rows for move in moves])
        return self._kernel.matvec(rows, columns, np.concatenate([move.change for move in moves]))

    def _solve(
        self, k: int, earlier: Array, solver: BlockSolver, most_steps: int, budget: Budget
    ) -> _Move:
        """Solve block k, once the `earlier` blocks that it is coupled with are done."""
        problem = self._problem
        bias, excess, stiffness = self._lagrangian
        stiffness *= self._reservoirs
        groups = problem.groups.searchsorted(self.blocks[k], "right")
        block = self.blocks[k][np.argsort(groups, kind="stable")]
        rows = problem.rows[block]
        ends = np.bincount(groups, minlength=len(problem.groups))[1:].cumsum()
        posed, reservoirs = _with_reservoirs(problem, block, ends)
        fill = partial(self._fill, posed.rows, reservoirs, stiffness)
        solver.load(posed, np.zeros(len(posed.rows)), fill)
        solver.block.diagonal[reservoirs] = stiffness

        is_recent = earlier >= k - LOOK_AHEAD
        residual = self._residual[block] - self._effect(rows, earlier[~is_recent])
        residual -= self._effect(rows, earlier[is_recent])
        is_first = k < self._reservoirs
        drawn = excess / self._reservoirs if is_first else self._move(k - self._reservoirs).drawn
        level = bias + stiffness * drawn
        residual = np.insert(residual, ends, level)
        solver.start_from(residual)
        violation = 2 * violations(posed, residual, level).max()
        if not budget.expired():
            solver.solve(
                max(BLOCK_REDUCTION * violation, LAST_TOL * self._goal), most_steps, budget
            )

        self.beta[block] = np.delete(solver.beta, reservoirs)
        change = self.beta[block] - problem.start[block]
        moved = np.flatnonzero(change)
        return _Move(rows[moved], change[moved], drawn - solver.beta[reservoirs], solver.steps)

    def _fill(self, rows: Array, reservoirs: Array, stiffness: float, store: Store) -> None:
        """Write a block's matrix, in which a reservoir meets only itself."""
        store.slots[:] = np.arange(len(rows))
        self._kernel.matvec(rows, rows, np.zeros(len(rows)), 1, store)
        store.matrix[reservoirs] = 0
        store.matrix[: len(rows), reservoirs] = 0
        store.matrix[reservoirs, reservoirs] = stiffness


def _with_reservoirs(problem: Problem, block: Array, ends: Array) -> tuple[Problem, Array]:
    """Pose a block with an unbounded variable at each group's end, and return their places too."""
    reservoirs = ends + np.arange(len(ends))
    variables = np.insert(block, ends, block[ends - 1])  # a reservoir borrows a neighbour's row
    posed = problem.take(variables, problem.start)._replace(groups=np.append(0, reservoirs + 1))
    posed.lower[reservoirs] = -np.inf
    posed.upper[reservoirs] = np.inf
    posed.start[reservoirs] = 0
    return posed, reservoirs
