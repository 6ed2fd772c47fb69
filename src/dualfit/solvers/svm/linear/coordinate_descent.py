"""The dual coordinate descent of Hsieh, Chang, Lin, Keerthi and Sundararajan, with shrinking.

A single β cannot move and keep Σβ fixed. So the bias acts as a multiplier: it follows the sum's
excess within an epoch, like a constant feature, and keeps its value for the next. That is our own.

Rows come in random order, so the time would go in waiting for memory. Each variable therefore has
one record, and records and rows are asked for some visits ahead.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.data.gather import add_row, row_dot
from dualfit.data.rows import Rows, prefetch_row
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.runtime.lanes import aligned, prefetch
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.linear.task import LinearTask

SHRINKING = 0.03  # of the violation: a variable held at a bound by more is left out for a while
# Those left out go stale, so a turn ends after so many epochs' worth, or at this reduction.
TURN_EPOCHS = 4
TURN_REDUCTION = 0.05
EPOCH_VISITS = 4  # what an epoch itself costs
FEWEST_VISITS = 4000  # in a turn, since each turn costs Python's time
MOST_VALUES = 10**8  # a compiled call that read more would keep Ctrl-C waiting
STIFFNESS = 0.1  # of the bias, beside a typical row's: more would shorten every step
AHEAD = 6  # visits that pass while memory answers

# A record fills one cache line. SOFTNESS is the squared loss's D, and STEP_SIZE is the inverse of
# the curvature ‖row‖² + D + stiffness.
BETA, TARGET, LOWER, UPPER, SOFTNESS, STEP_SIZE, ROW, GROUP = FIELDS = range(8)

# Knuth's linear congruential generator, whose upper half is the random part.
_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1)
_HALF = np.uint64(32)


class _State(NamedTuple):
    records: Array
    w: Array
    bias: Array
    excess: Array  # of each group's sum
    stiffness: float  # how fast the bias follows the excess
    order: Array  # the active variables come first


@leaf
def _shuffle(order: Array, seed: int) -> None:
    state = np.uint64(seed)
    for k in range(len(order) - 1, 0, -1):
        state = state * _MULTIPLIER + _INCREMENT
        other = (state >> _HALF) * np.uint64(k + 1) >> _HALF
        order[k], order[other] = order[other], order[k]


@leaf
def _epoch(rows: Rows, origin: Array, state: _State, count: int, reach: float) -> tuple[int, float]:
    """Visit the `count` active variables, and drop those held at a bound by more than `reach`.

    Return how many stay active, and the largest projected gradient.
    """
    order = state.order
    records = state.records
    has_bias = len(state.bias) > 0
    for group in range(len(state.bias)):
        state.bias[group] += state.stiffness * state.excess[group]
    kept = 0
    largest = 0.0
    for k in range(count):
        if k + 3 * AHEAD < count:
            prefetch(records[order[k + 3 * AHEAD]], 0)
            prefetch(rows.starts, integer(records[order[k + 2 * AHEAD], ROW]))
            prefetch_row(rows, integer(records[order[k + AHEAD], ROW]))
        record = records[order[k]]
        beta = record[BETA]
        row = integer(record[ROW])
        group = integer(record[GROUP])
        gradient = row_dot(rows, origin, row, state.w) - record[TARGET]
        gradient += record[SOFTNESS] * beta + (state.bias[group] if has_bias else 0.0)
        if beta == (record[UPPER] if gradient < 0 else record[LOWER]):
            if abs(gradient) > reach:
                continue
        elif gradient != 0:
            largest = abs(gradient) if abs(gradient) > largest else largest
            value = beta - gradient * record[STEP_SIZE]
            value = record[UPPER] if value > record[UPPER] else value
            value = record[LOWER] if value < record[LOWER] else value
            record[BETA] = value
            add_row(rows, origin, row, value - beta, state.w)
            if has_bias:
                state.excess[group] += value - beta
                state.bias[group] += state.stiffness * (value - beta)
        order[kept] = order[k]
        kept += 1
    return kept, largest


@jit
def _epochs(
    rows: Rows,
    origin: Array,
    state: _State,
    count: int,
    reach: float,
    goal: float,
    visits: int,
    most_visits: int,
) -> tuple[int, float, int]:
    """Run at least one epoch. Return the active count, the violation and the visits so far."""
    while True:
        _shuffle(state.order[:count], visits)
        visits += count + EPOCH_VISITS
        count, largest = _epoch(rows, origin, state, count, reach)
        for excess in state.excess:
            imbalance = abs(excess) * state.stiffness / STIFFNESS
            largest = imbalance if imbalance > largest else largest
        if visits >= most_visits or 2 * largest <= goal:
            return count, 2 * largest, visits


class CoordinateSteps:
    """The `DualSteps` of coordinate descent. Each is one product with one row."""

    is_stalled = False

    def __init__(self, task: LinearTask, bias: Array, _budget: Budget) -> None:
        self._matrix, variables, plane = task.in_memory()
        problem = variables.aimed
        n = len(problem.rows)
        squares = self._matrix.row_squares[problem.rows]
        stiffness = STIFFNESS * float(squares.sum()) / n if plane.groups else 0.0
        softness = 0.0 if variables.softness is None else variables.softness
        records = aligned(n, len(FIELDS), np.float64)
        records[:, BETA] = variables.beta
        records[:, TARGET] = problem.target
        records[:, LOWER] = problem.lower
        records[:, UPPER] = problem.upper
        records[:, SOFTNESS] = softness
        with np.errstate(divide="ignore"):  # an empty row goes straight to its bound
            records[:, STEP_SIZE] = 1 / (squares + softness + stiffness)
        records[:, ROW] = problem.rows
        records[:, GROUP] = 0
        for number, group in enumerate(plane.groups):
            records[group, GROUP] = number
        w, sums = np.split(plane.transposed(variables.beta), [plane.n_features])
        self._state = _State(records, w, bias, sums - task.totals, stiffness, np.arange(n))
        self._visits = 0
        self.beta = records[:, BETA]
        self.n_active = n
        self.violation = math.inf

    def _sweep(self, count: int, goal: float, visits: int) -> tuple[int, float]:
        rows, origin, _ = self._matrix.compiled_rows
        reach = SHRINKING * self.violation
        count, violation, self._visits = _epochs(
            rows, origin, self._state, count, reach, goal, self._visits, self._visits + visits
        )
        return count, violation

    @property
    def epochs(self) -> int:
        return self._visits // len(self.beta)

    @property
    def work(self) -> float:
        return self._visits * costs.visit(self._matrix)

    def measure(self) -> None:
        self._state.order[:] = np.arange(len(self.beta))
        self.n_active, self.violation = self._sweep(len(self.beta), 0.0, 0)

    def improve(self, tol: float) -> None:
        visits = max(TURN_EPOCHS * len(self.beta), FEWEST_VISITS)
        visits = min(visits, int(MOST_VALUES / self._matrix.compiled_rows.row_length))
        self._sweep(self.n_active, max(TURN_REDUCTION * self.violation, tol / 2), visits)
