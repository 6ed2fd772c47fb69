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
from dualfit.runtime.watch import Watch
from dualfit.svm.block import LARGEST_BLOCK
from dualfit.svm.problem import Problem, Settings, Solutions
from dualfit.svm.solver import Batch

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


def _rescaled(problems: Problem, last: Solutions, ratio: float) -> tuple[Problem, Array]:
    """Keep each β's share of its bound. If none was at its bound, the solution stands."""
    bounds, f = problems.upper - problems.lower, problems.target - last.residual
    was_bound = (last.beta != 0) & (ratio * abs(last.beta) >= (1 - 1e-9) * bounds)
    is_scaled = np.logical_or.reduceat(was_bound, problems.groups[:-1])
    scale = np.where(is_scaled, ratio, 1.0).repeat(np.diff(problems.groups))
    start = np.clip(scale * last.beta, problems.lower, problems.upper)
    near = 1e-14 * abs(start)  # what was on a bound is so again, whatever the rounding
    start = np.where(
        start + near >= problems.upper,
        problems.upper,
        np.where(start - near <= problems.lower, problems.lower, start),
    )
    return problems._replace(start=start), problems.target - scale * f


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
            unit, residual, earlier = units[fold], None, last[fold]
            if watch.expired():
                paths.notes[step, fold] = None
                return
            problems = unit._replace(lower=C * unit.lower, upper=C * unit.upper)
            if earlier is not None:
                problems, residual = _rescaled(problems, earlier, C / Cs[step - 1])
            found = last[fold] = batch.solve(problems, parts, scale, residual)
            keep(paths.coefficients[step, fold], found)
            paths.intercepts[step, fold, parts.start : parts.stop] = np.nan_to_num(
                found.bias[:, 0], posinf=0, neginf=0
            )
            if found.w is not None:
                paths.w.setdefault((step, fold), {})[parts.start] = found.w[0]
            if not found.certificate.converged:
                paths.notes[step, fold] = None if watch.expired() else found.certificate.note

        batch.repeat(solve, len(units))
