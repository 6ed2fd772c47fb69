"""Dual coordinate descent, for many features: each step is one product with one row.

A single β cannot move and keep Σβ fixed. So the bias acts as a multiplier: it follows the sum's
excess within an epoch, like a constant feature, and keeps its value for the next.

Rows come in random order, so the time would go in waiting for memory. Each variable therefore has
one record, and records and rows are asked for some visits ahead.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.data.rows import Rows, prefetch_row
from dualfit.data.samples import add_row, row_dot
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.runtime.lanes import aligned, prefetch
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.linear.stage import Plane

PARKED = 0.03  # of the violation: a variable held at a bound by more is left out for a while
INNER_EPOCHS, INNER_REDUCTION = 4, 0.05
EPOCH_VISITS = 4  # what an epoch itself costs
FEWEST_VISITS = 4000  # between two looks at all the variables, each of which costs Python's time
MOST_VALUES = 10**8  # read in one compiled call
STIFFNESS = 0.1  # of the bias, beside a typical row's
AHEAD = 6
# A record. SOFTNESS is the squared loss's D, and EASE is 1 / (‖row‖² + D + stiffness).
BETA, TARGET, LOWER, UPPER, SOFTNESS, EASE, ROW, GROUP = FIELDS = range(8)
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1)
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
    """Visit the `count` active variables, and park those held at a bound by more than `reach`.

    Return how many stay active, and the largest gradient that was free to act.
    """
    order, records, has_bias = state.order, state.records, len(state.bias) > 0
    for group in range(len(state.bias)):
        state.bias[group] += state.stiffness * state.excess[group]
    kept, largest = 0, 0.0
    for k in range(count):
        if k + 3 * AHEAD < count:
            prefetch(records[order[k + 3 * AHEAD]], 0)
            prefetch(rows.starts, integer(records[order[k + 2 * AHEAD], ROW]))
            prefetch_row(rows, integer(records[order[k + AHEAD], ROW]))
        record = records[order[k]]
        beta, row, group = record[BETA], integer(record[ROW]), integer(record[GROUP])
        pull = record[TARGET] - row_dot(rows, origin, row, state.w)
        pull -= record[SOFTNESS] * beta + (state.bias[group] if has_bias else 0.0)
        if beta == (record[UPPER] if pull > 0 else record[LOWER]):
            if abs(pull) > reach:
                continue
        elif pull != 0:
            largest = abs(pull) if abs(pull) > largest else largest
            value = beta + pull * record[EASE]
            value = record[UPPER] if value > record[UPPER] else value
            record[BETA] = value = record[LOWER] if value < record[LOWER] else value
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
    """At least one. Return the active count, the violation and the visits so far."""
    while True:
        _shuffle(state.order[:count], visits)
        visits += count + EPOCH_VISITS
        count, largest = _epoch(rows, origin, state, count, reach)
        for excess in state.excess:
            imbalance = abs(excess) * state.stiffness / STIFFNESS
            largest = imbalance if imbalance > largest else largest
        if visits >= most_visits or 2 * largest <= goal:
            return count, 2 * largest, visits


class Descent:
    """Improves its own `beta`, and in place the `bias`."""

    is_stuck = False

    def __init__(self, plane: Plane, bias: Array, beta: Array, softness: Array | None) -> None:
        self._samples, problem, n = plane.samples, plane.problem, len(beta)
        norms, d = plane.samples.squared_norms[problem.rows], plane.samples.n_features
        stiffness = STIFFNESS * float(norms.sum()) / n if plane.groups else 0.0
        pull, D = plane.pull(beta), 0.0 if softness is None else softness
        excess = pull[d:] - plane.sums(problem.start)
        with np.errstate(divide="ignore"):  # an empty row goes straight to its bound
            ease = 1 / (norms + D + stiffness)
        records = aligned(n, len(FIELDS), np.float64)
        values = beta, problem.target, problem.lower, problem.upper, D, ease, problem.rows, 0
        for field, column in enumerate(values):
            records[:, field] = column
        for number, group in enumerate(plane.groups):
            records[group, GROUP] = number
        self._state = _State(records, pull[:d], bias, excess, stiffness, np.arange(n))
        self.beta, self._visits, self.active, self.violation = records[:, BETA], 0, n, math.inf

    def _sweep(self, count: int, goal: float, visits: int) -> tuple[int, float]:
        given = self._samples.rows, self._samples.origin, self._state
        count, violation, self._visits = _epochs(
            *given, count, PARKED * self.violation, goal, self._visits, self._visits + visits
        )
        return count, violation

    @property
    def epochs(self) -> int:
        return self._visits // len(self.beta)

    @property
    def spent(self) -> float:
        return self._visits * costs.visit(self._samples)

    def measure(self) -> None:
        self._state.order[:] = np.arange(len(self.beta))
        self.active, self.violation = self._sweep(len(self.beta), 0.0, 0)

    def improve(self, tol: float) -> None:
        """Many epochs over the variables that are not held at a bound."""
        visits = max(INNER_EPOCHS * len(self.beta), FEWEST_VISITS)
        visits = min(visits, int(MOST_VALUES / self._samples.row_length))
        self._sweep(self.active, max(INNER_REDUCTION * self.violation, tol / 2), visits)
