"""Solve one machine for every C and every fold, at one kernel, each solve starting from the last.

A fold's held-out rows keep their place with both bounds at zero, so all the solves share their
kernel rows. Scaling β scales Kβ, so the step from one C to the next needs no kernel values at all.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualfit.kernels.matrix import KernelMatrix
from dualfit.kernels.stored import StoredKernel
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit
from dualfit.runtime.watch import Watch
from dualfit.svm.block import LARGEST_BLOCK
from dualfit.svm.problem import Problem, Settings, Solutions
from dualfit.svm.smo import SNAP
from dualfit.svm.solver import Batch

LOWER, UPPER, START, RESIDUAL = range(4)
WORTH_STORING = 60  # multiply-adds in a value, beyond which reading it back is quicker


class Paths(NamedTuple):
    """Indexed by C and fold. `notes` is empty where the solve converged, and None if none ran."""

    coefficients: Array  # then the distinct rows, and their coefficients
    intercepts: Array  # then the outputs
    w: dict[tuple[int, int], dict[int, Array]]  # for each output that was solved in the primal
    notes: Array

    @classmethod
    def empty(cls, grid: tuple[int, int], table: tuple[int, int], outputs: int) -> "Paths":
        memory.require(
            8.0 * np.prod(grid) * np.prod(table), "The search", "Try fewer Cs at a time."
        )
        return cls(
            np.zeros(grid + table), np.zeros((*grid, outputs)), {}, np.full(grid, "", object)
        )


def batch_for(
    kernel: KernelMatrix, sizes: Array, bound: float, folds: int, settings: Settings, watch: Watch
) -> Batch:
    size = 8.0 * len(kernel.diagonal) ** 2
    is_costly = kernel.entry_work >= WORTH_STORING and not kernel.is_linear
    if (
        is_costly
        and sizes.max() > LARGEST_BLOCK
        and size <= settings.cache_bytes
        and memory.fits(2 * size)
    ):
        kernel = StoredKernel.of(kernel, settings.threads)
    return Batch(kernel, sizes, bound, settings, watch, folds)


@jit
def _rescale(
    unit: Problem, C: float, ratio: float, beta: Array, residual: Array, scaled: Array
) -> bool:
    """Write the bounds, the start and its residual at C, `ratio` times the last, into `scaled`.

    Each β keeps its share of its bound. A problem with none at its bound stands as it is; return
    whether any does not.
    """
    has_changed = False
    for group in range(len(unit.groups) - 1):
        members, was_bound = range(unit.groups[group], unit.groups[group + 1]), False
        for i in members:
            scaled[LOWER, i], scaled[UPPER, i] = C * unit.lower[i], C * unit.upper[i]
            bound = scaled[UPPER, i] if beta[i] > 0 else scaled[LOWER, i]
            is_bound = beta[i] != 0 and ratio * abs(beta[i]) >= (1 - SNAP) * abs(bound)
            scaled[START, i] = bound if is_bound else ratio * beta[i]
            was_bound = was_bound | is_bound
            scaled[RESIDUAL, i] = unit.target[i] - ratio * (unit.target[i] - residual[i])
        if not was_bound:
            for i in members:
                scaled[START, i], scaled[RESIDUAL, i] = beta[i], residual[i]
        has_changed |= was_bound
    return has_changed


def follow(
    batch: Batch,
    parts: range,
    units: list[Problem],
    Cs: Array,
    scale: float,
    paths: Paths,
    keep: Callable[[Array, Solutions], None],
    watch: Watch,
) -> None:
    """`units` are each fold's problems at C = 1, and `Cs` ascend.

    `keep(table, solutions)` writes the solutions' β into a table of coefficients.
    """
    last: list[Solutions | None] = [None] * len(units)
    for step, C in enumerate(Cs.tolist()):

        def solve(fold: int, step: int = step, C: float = C) -> None:
            unit, found = units[fold], last[fold]
            if watch.expired():
                paths.notes[step, fold] = None
                return
            if found is None:
                found = batch.solve(
                    unit._replace(lower=C * unit.lower, upper=C * unit.upper), parts, scale
                )
            else:
                scaled = np.empty((4, len(unit.rows)))
                has_changed = _rescale(
                    unit, C, C / Cs[step - 1], found.beta, found.residual, scaled
                )
                if has_changed or not found.certificate.converged:
                    lower, upper, start, residual = scaled
                    problems = Problem(unit.rows, unit.target, lower, upper, start, unit.groups)
                    found = batch.solve(problems, parts, scale, residual)
            last[fold] = found
            keep(paths.coefficients[step, fold], found)
            paths.intercepts[step, fold, parts.start : parts.stop] = found.bias[:, 0]
            if found.w is not None:
                paths.w.setdefault((step, fold), {})[parts.start] = found.w[0]
            if not found.certificate.converged:
                paths.notes[step, fold] = None if watch.expired() else found.certificate.note

        batch.repeat(solve, len(units))
