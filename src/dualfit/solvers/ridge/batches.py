"""Refine many targets a batch at a time, side by side, with one factor for them all.

A batch's arrays stay in the cache, and the work between its matrix products runs on every thread.
"""

from collections.abc import Callable

import numpy as np

from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import parallel_map, split
from dualfit.solvers.least_squares import Fit, joined
from dualfit.solvers.ridge.problem import Problem

BATCH_TARGETS = 200  # so many make a pass over dense rows a matrix product at full speed
SPARSE_BATCH_TARGETS = 16  # a sparse product gains nothing from more, and leaves the cache
LEAST_VALUES = 2**18  # of the solutions: fewer are in the cache already


def in_batches(problem: Problem, refine: Callable[[Problem, slice], Fit]) -> Fit:
    """Join `refine(part, targets)`, for the problems on runs of the targets."""
    data = problem.data
    design = data.design
    count = len(problem.lam)
    size = BATCH_TARGETS if design.costs.density >= 1 else SPARSE_BATCH_TARGETS
    n_batches = count // size
    is_small = count * max(design.n_rows, design.n_columns) < LEAST_VALUES
    if n_batches < 2 or is_small or count != data.n_targets or design.costs.round_trip:
        return refine(problem, slice(None))

    design.measure()
    threads = min(design.threads, n_batches)
    shared = design.with_threads(design.threads // threads)

    def refine_batch(targets: slice) -> Fit:
        part = problem._replace(data=data.target_run(targets, shared), lam=problem.lam[targets])
        return refine(part, targets)

    with serial_blas():
        fits = parallel_map(refine_batch, split(count, n_batches - n_batches % threads), threads)
    fit = joined(fits)
    fit.curvature = fits[0].curvature
    # Where the dual solver has left multipliers, nothing reads the residual.
    name = "residual" if fits[0].multipliers is None else "multipliers"
    parts = [getattr(part, name) for part in fits]
    if all(part is not None for part in parts):
        setattr(fit, name, np.hstack(parts))
    return fit
