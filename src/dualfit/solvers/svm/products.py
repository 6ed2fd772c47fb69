"""Products with the kernel matrix that a deadline can cut short."""

import time

import numpy as np

from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.solvers.svm.problem import Problem

SLOW_WORK_RATE = 1e10  # multiply-adds a second that any core manages
SHORT_WORK = 1e9  # is done even past a deadline, since it takes at most 0.1 s
SPARE_CHUNKS = 8  # a chunk grows while there is time for so many like it
FEWEST_SAMPLED = 16  # rows of each group, from which a bias is estimated


def has_time(work: float, budget: Budget) -> bool:
    """Tell whether so many multiply-adds, which cannot be interrupted, would end in time."""
    return work <= SHORT_WORK or not budget.expired(work / SLOW_WORK_RATE)


def product(
    kernel: KernelMatrix, rows: Array, v: Array, threads: int, budget: Budget
) -> Array | None:
    """Return K[rows, rows] @ v, or None out of time. v has many zeros, and rows may repeat."""
    if not v.any():
        return np.zeros(len(v))
    n = len(kernel.diagonal)
    weights = np.bincount(rows, v, n)
    result = np.zeros(n)
    support = np.flatnonzero(weights)
    is_used = np.bincount(rows, minlength=n) > 0
    row_work = len(support) * kernel.entry_work
    if not has_time(np.count_nonzero(is_used) * row_work, budget):
        left = np.flatnonzero(is_used)
        size = SHORT_WORK / SPARE_CHUNKS / row_work
        while len(left):
            if not has_time(len(left) * row_work, budget) and budget.expired():
                return None
            chunk, left = np.split(left, [int(size) + 1])
            started = time.perf_counter()
            result[chunk] = kernel.matvec(chunk, support, weights[support], threads)
            is_late = budget.expired(SPARE_CHUNKS * (time.perf_counter() - started))
            size = size if is_late else 2 * size
    elif len(support):
        others = np.flatnonzero(is_used & (weights == 0))
        result[support] = kernel.symmetric_matvec(support, weights[support], threads)
        result[others] = kernel.matvec(others, support, weights[support], threads)
    return result[rows]


def sampled_residual(
    kernel: KernelMatrix, problem: Problem, beta: Array, threads: int
) -> tuple[Problem, Array]:
    """Return evenly spaced variables of each group, starting at their β, and their residual."""
    support = beta.nonzero()[0]
    count = SHORT_WORK / SPARE_CHUNKS / (max(len(support), 1) * kernel.entry_work)
    count = max(int(count), FEWEST_SAMPLED)
    spaced = np.linspace(problem.groups[:-1], problem.groups[1:] - 1, min(count, len(beta)))
    part = problem.take(np.unique(spaced.astype(np.int64)), beta)
    values = kernel.matvec(part.rows, problem.rows[support], beta[support], threads)
    return part, part.target - values
