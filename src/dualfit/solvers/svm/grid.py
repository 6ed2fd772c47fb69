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
from dualfit.runtime.threads import checkpoint
from dualfit.solvers.svm.problem import Problem
from dualfit.solvers.svm.reductions import warm_started
from dualfit.solvers.svm.smo import path
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK
from dualfit.solvers.svm.smo.path import Path
from dualfit.solvers.svm.solver import Batch


class Grid(NamedTuple):
    """Indexed by C and fold. `notes` is empty where the solve converged, and None if none ran."""

    tables: Array  # then the distinct rows, and their coefficients or their decision value
    intercepts: Array  # then the outputs
    w: dict[tuple[int, int], dict[int, Array]]  # for each output that was solved in the primal
    notes: Array

    @classmethod
    def empty(cls, grid: tuple[int, int], table: tuple[int, int], outputs: int) -> "Grid":
        memory.require(
            40.0 * np.prod(grid) * np.prod(table), "The search", "Try fewer Cs at a time."
        )
        return cls(
            np.zeros(grid + table), np.zeros((*grid, outputs)), {}, np.full(grid, "", object)
        )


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
    """`units` are each fold's problem at C = 1, and `Cs` ascend. They give the grid's `output`.

    `keep(tables, path)` writes a fold's solutions into its tables.
    """
    paths = [Path.empty(Cs, len(unit.rows)) for unit in units]
    is_small = len(units[0].rows) <= LARGEST_BLOCK

    def solve(step: int, fold: int) -> None:
        if budget.expired():
            grid.notes[step, fold] = None
            return
        problem, residual, is_new = path.pose(units[fold], paths[fold], step)
        if fold and not step and not is_small:  # a small one is solved sooner than adapted
            problem, residual = warm_started(problem, paths[0].beta[0]), None
        if not is_new and grid.notes[step - 1, fold] == "" and not batch.is_primal:
            paths[fold].store(step, problem.start, residual, paths[fold].bias[step - 1])
            return
        found = batch.solve(problem, range(part, part + 1), scale, residual, is_fold=True)
        paths[fold].store(step, found.beta, found.residual, found.bias[0, 0])
        if found.w is not None:
            grid.w.setdefault((step, fold), {})[output] = found.w
        if not found.certificate.converged:
            grid.notes[step, fold] = None if budget.expired() else found.certificate.note

    def hurry(fold: int) -> None:
        """Compiled code goes as far as it can, and hands back each step that needs more."""
        unit, step = units[fold], 0
        while step < len(Cs):
            if not budget.expired():
                step = path.walk(batch.block(1), unit, paths[fold], step, batch.tol * scale)
            if step < len(Cs):
                solve(step, fold)
                step += 1

    if is_small and batch.is_plain(units[0]):
        batch.repeat(hurry, len(units))
    else:
        _in_turn(batch, solve, len(Cs), len(units))
    for fold, found in enumerate(paths):
        keep(grid.tables[:, fold], found)
        grid.intercepts[:, fold, output] = found.bias


def _in_turn(batch: Batch, solve: Callable[[int, int], None], steps: int, folds: int) -> None:
    """Every fold at one C before the next C, so that a time limit leaves whole grid points.

    A solve waits only for the one that it starts from: its fold's last, or the first fold's first.
    """
    order = list(itertools.product(range(steps), range(folds)))
    done = [threading.Event() for _ in order]

    def task(k: int) -> None:
        while k and not done[max(k - folds, 0)].wait(0.05):
            checkpoint()
        solve(*order[k])
        done[k].set()

    batch.repeat(task, len(order))
