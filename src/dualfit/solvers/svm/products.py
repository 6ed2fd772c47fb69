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
REFRESH_COST = 2.5  # a float64 value's time, in float32 values
FEWEST_SAMPLED = 16  # rows of each group, from which a bias is estimated


class Clock:
    """Learns how long a kernel value takes, so that time can be kept for the float64 residual."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._values = 0.0
        self._has_moved = np.zeros(0, bool)

    def count(self, started: float, n_rows: int, n_columns: int) -> None:
        """Note a product of this size, which has run since it `started`."""
        self._seconds += time.perf_counter() - started
        self._values += n_rows * n_columns

    def expect(self, has_moved: Array) -> None:
        """Begin a pass, whose residual will need the columns of the variables that have moved."""
        self._has_moved = has_moved

    def note_moved(self, variables: Array) -> None:
        self._has_moved[variables] = True

    @property
    def reserve(self) -> float:
        """Return the seconds that the float64 residual would take now."""
        values = len(self._has_moved) * int(np.count_nonzero(self._has_moved))
        return REFRESH_COST * values * self._seconds / max(self._values, 1)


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
    is_used = np.zeros(n, bool)
    is_used[rows] = True
    support = np.flatnonzero(weights)
    result = np.zeros(n)
    if len(support) and has_time(
        np.count_nonzero(is_used) * len(support) * kernel.entry_work, budget
    ):
        result[support] = kernel.symmetric_matvec(support, weights[support], threads)
        is_used[support] = False
    others = np.flatnonzero(is_used)
    values = rectangular_product(kernel, others, support, weights[support], threads, budget)
    if values is None:
        return None
    result[others] = values
    return result[rows]


def rectangular_product(
    kernel: KernelMatrix, rows: Array, columns: Array, v: Array, threads: int, budget: Budget
) -> Array | None:
    """Return K[rows, columns] @ v, or None out of time. Near a deadline, it goes in chunks."""
    if not (len(rows) and len(columns)):
        return np.zeros(len(rows))
    row_work = len(columns) * kernel.entry_work
    if has_time(len(rows) * row_work, budget):
        return kernel.matvec(rows, columns, v, threads)
    result = np.zeros(len(rows))
    left = kernel.order(rows)
    size = SHORT_WORK / SPARE_CHUNKS / row_work
    while len(left):
        if not has_time(len(left) * row_work, budget) and budget.expired():
            return None
        chunk, left = np.split(left, [int(size) + 1])
        started = time.perf_counter()
        result[chunk] = kernel.matvec(rows[chunk], columns, v, threads)
        if not budget.expired(SPARE_CHUNKS * (time.perf_counter() - started)):
            size *= 2
    return result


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
