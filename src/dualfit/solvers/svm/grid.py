"""Solve one machine for every C and every fold, at one kernel, each solve starting from another.

A fold's held-out rows keep their place with both bounds at zero. So all the solves share their
kernel rows, and the residual of a held-out row gives its decision value.
"""

import itertools
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.runtime.threads import checkpoint
from dualfit.solvers.svm.batch import Batch
from dualfit.solvers.svm.problem import Problem
from dualfit.solvers.svm.reductions import warm_started
from dualfit.solvers.svm.smo import path
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK
from dualfit.solvers.svm.smo.path import Path

TABLE_BYTES = 40  # for each entry of the tables, with the paths that fill them
WAKE_SECONDS = 0.05  # a waiting solve looks so often for an interrupt


class Grid(NamedTuple):
    """The solutions of a search. Each field is indexed first by C, and then by fold."""

    tables: Array  # then the distinct rows, and their coefficients or their decision value
    intercepts: Array  # then the outputs
    w: dict[tuple[int, int], dict[int, Array]]  # for each output that was solved in the primal
    statuses: Array  # a solve that there was no time to start has `Status.TIME_LIMIT` too

    @classmethod
    def empty(cls, grid: tuple[int, int], table: tuple[int, int], outputs: int) -> "Grid":
        size = TABLE_BYTES * float(np.prod(grid + table))
        memory.require(size, "The search", "Try fewer Cs at a time.")
        statuses = np.empty(grid, object)
        statuses.fill(Status.CONVERGED)
        return cls(np.zeros(grid + table), np.zeros((*grid, outputs)), {}, statuses)


def follow(
    batch: Batch,
    part: int,
    output: int,
    units: list[Problem],
    Cs: Array,
    scale: float,
    grid: Grid,
    keep: Callable[[Array, Path], None],
    budget: Budget,
) -> None:
    """Fill in the grid's `output`. `units` are each fold's problem at C = 1, and `Cs` ascend.

    `keep(tables, path)` writes a fold's solutions into its tables.
    """
    paths = [Path.empty(Cs, len(unit.rows)) for unit in units]
    size = len(units[0].rows)

    def solve(step: int, fold: int) -> None:
        if budget.expired():
            grid.statuses[step, fold] = Status.TIME_LIMIT
            return
        problem, residual, is_new = path.pose(units[fold], paths[fold], step)
        if fold and not step and size > LARGEST_BLOCK:  # a small one is solved sooner than adapted
            problem = warm_started(problem, paths[0].beta[0])
            residual = None
        is_solved = not is_new and grid.statuses[step - 1, fold] is Status.CONVERGED
        if is_solved and not batch.is_primal:
            paths[fold].store(step, problem.start, residual, paths[fold].bias[step - 1])
            return
        found = batch.solve(problem, range(part, part + 1), scale, residual, is_fold=True)
        paths[fold].store(step, found.beta, found.residual, found.bias[0, 0])
        if found.w is not None:
            grid.w.setdefault((step, fold), {})[output] = found.w
        if not found.certificate.converged:
            status = Status.TIME_LIMIT if budget.expired() else found.certificate.status
            grid.statuses[step, fold] = status

    def walk(fold: int) -> None:
        """Let compiled code go as far as it can, and solve each step that it hands back."""
        block = batch.workspace.block(1)
        step = 0
        while step < len(Cs):
            if not budget.expired():
                step = path.walk(block, units[fold], paths[fold], step, batch.tol * scale)
            if step < len(Cs):
                solve(step, fold)
                step += 1

    if batch.allows_compiled_loop(size):
        batch.repeat(walk, len(units))
    else:
        _in_turn(batch, solve, len(Cs), len(units))
    for fold, found in enumerate(paths):
        keep(grid.tables[:, fold], found)
        grid.intercepts[:, fold, output] = found.bias


def _in_turn(batch: Batch, solve: Callable[[int, int], None], steps: int, folds: int) -> None:
    """Solve every fold at one C before the next C, so that a time limit leaves whole grid points.

    A solve waits only for the one that it starts from: its fold's last, or the first fold's first.
    """
    order = list(itertools.product(range(steps), range(folds)))
    done = [threading.Event() for _ in order]

    def job(k: int) -> None:
        while k and not done[max(k - folds, 0)].wait(WAKE_SECONDS):
            checkpoint()
        solve(*order[k])
        done[k].set()

    batch.repeat(job, len(order))
