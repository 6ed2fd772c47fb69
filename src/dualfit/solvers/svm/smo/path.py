"""One machine along a path of C. Scaling β scales Kβ, so a step along it needs no kernel values."""

from typing import Any, NamedTuple

import numpy as np

from dualfit.kernels.matrix import Source
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit
from dualfit.solvers.svm.gap import best_bias
from dualfit.solvers.svm.problem import Problem
from dualfit.solvers.svm.smo.block import (
    STEPS_PER_VARIABLE,
    BlockSolver,
    rounding_floor,
)
from dualfit.solvers.svm.smo.steps import SNAP, Block, synchronise, take_steps

LOWER, UPPER, START, RESIDUAL = range(4)


class Path(NamedTuple):
    """A line for each C."""

    Cs: Array
    beta: Array
    residual: Array
    bias: Array

    @classmethod
    def empty(cls, Cs: Array, n: int) -> "Path":
        return cls(Cs, np.zeros((len(Cs), n)), np.zeros((len(Cs), n)), np.zeros(len(Cs)))

    def store(self, step: int, beta: Array, residual: Any, bias: float) -> None:
        self.beta[step] = beta
        self.residual[step] = residual
        self.bias[step] = bias


def pose(unit: Problem, path: Path, step: int) -> tuple[Problem, Array | None, bool]:
    """Return this step's problem, its start's residual, and whether the last β is outdated."""
    lower, upper, start, residual = scaled = np.empty((4, len(unit.rows)))
    is_new = _rescale(unit, path, step, scaled)
    return Problem(unit.rows, unit.target, lower, upper, start, unit.groups), residual, is_new


@jit
def _rescale(unit: Problem, path: Path, step: int, scaled: Array) -> bool:
    """Scale each β with its bound. A solution with none at its bound stands as it is."""
    C = path.Cs[step]
    last = step - 1 if step else 0
    ratio = C / path.Cs[last] if step else 0.0
    beta = path.beta[last]
    residual = path.residual[last]
    was_bound = step == 0
    for i in range(len(beta)):
        scaled[LOWER, i] = C * unit.lower[i]
        scaled[UPPER, i] = C * unit.upper[i]
        bound = scaled[UPPER, i] if beta[i] > 0 else scaled[LOWER, i]
        is_bound = beta[i] != 0 and ratio * abs(beta[i]) >= (1 - SNAP) * abs(bound)
        scaled[START, i] = bound if is_bound and step else ratio * beta[i]
        scaled[RESIDUAL, i] = unit.target[i] - ratio * (unit.target[i] - residual[i])
        was_bound = was_bound | is_bound
    if not was_bound:
        for i in range(len(beta)):
            scaled[START, i] = beta[i]
            scaled[RESIDUAL, i] = residual[i]
    return was_bound


def walk(solver: BlockSolver, unit: Problem, path: Path, first: int, tol: float) -> int:
    """Solve from step `first` on in one compiled call. Return the first step that is not solved.

    This is the short way to a violation of `tol`, for small folds that plain SMO settles.
    """
    kernel = solver.kernel
    n = len(unit.rows)
    if not solver.reload(unit, unit.target):
        solver.load(unit, unit.target)
    limits = solver.call_limits()
    room = np.empty((2, 4, n))
    return _walk(
        solver.block, solver.source, unit, path, first, tol, limits, kernel.magnitudes, room
    )


@jit
def _walk(
    loaded: Block,
    source: Source,
    unit: Problem,
    path: Path,
    first: int,
    tol: float,
    limits: tuple[int, int],
    magnitudes: Array,
    room: Array,
) -> int:
    scaled = room[0]
    (steps_left, most_rows) = limits
    n = len(unit.rows)
    problem = Problem(
        unit.rows, unit.target, scaled[LOWER], scaled[UPPER], scaled[START], unit.groups
    )
    for step in range(first, len(path.Cs)):
        is_new = _rescale(unit, path, step, scaled)
        beta = path.beta[step]
        residual = path.residual[step]
        for i in range(n):
            beta[i] = scaled[START, i]
            residual[i] = scaled[RESIDUAL, i]
        if not is_new and step > first:
            path.bias[step] = path.bias[step - 1]
            continue
        gram = loaded.gram
        slots = loaded.slots
        work = loaded.work
        batch = loaded.batch
        block = Block(
            problem, scaled[RESIDUAL], loaded.diagonal, beta, residual, gram, slots, work, batch
        )
        most_steps = min(STEPS_PER_VARIABLE * n, steps_left)
        steps, _ = take_steps(block, source, tol, most_steps, most_rows)
        synchronise(block)
        violation = best_bias(problem, beta, residual, path.bias[step : step + 1], room[1])
        if not violation <= tol or rounding_floor(magnitudes, unit.rows, beta) > tol:
            return step
        steps_left -= steps
    return len(path.Cs)
