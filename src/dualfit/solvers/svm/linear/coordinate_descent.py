"""The dual coordinate descent of Hsieh, Chang, Lin, Keerthi and Sundararajan, with shrinking.

A single β cannot move and keep Σβ fixed. So the bias acts as a multiplier: it follows the sum's
excess within an epoch, like a constant feature, and keeps its value for the next. That is our own.

A variable that is held at a bound *rests* until the end of the turn. One that is held firmly is
*retired* for longer, and the judge finds out if that was wrong.

Nearly equal rows pull against each other, and lag long after the rest have settled. So each epoch
ends with more passes over its few *laggards*.

Rows come in random order, so the time would go in waiting for memory. Each variable therefore has
one record, and records and rows are asked for some visits ahead.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.data import gather
from dualfit.data.gather import add_row, row_dot
from dualfit.data.rows import Rows, prefetch_row
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.runtime.lanes import aligned, prefetch
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.linear.primal_dual import EXACT_SIZE
from dualfit.solvers.svm.linear.task import LinearTask

# Of the violation: a variable that is held at a bound by more rests, or is retired.
RESTING = 0.03
RETIRING = 0.5
# Those that rest go stale, so a turn ends after so many epochs' worth, or at this reduction.
TURN_EPOCHS = 4
TURN_REDUCTION = 0.03
RETIRED_EPOCHS = 10  # of work, after which all return: that bounds what a wrong guess can waste
OVER_RELAXATION = 1.3  # it saves a sixth of the visits on text and embeddings, more at a large C
# Variables with this share of an epoch's largest projected gradient lag, and get at most this share
# of its visits again. On text, that saves a tenth of the visits, and with the hinge over a quarter.
LAGGING = 0.2
REVISITS = 0.5
MOST_LAGGARDS = 0.15  # of the active variables: if more lag, whole epochs serve them better
EPOCH_VISITS = 4  # what an epoch itself costs
FEWEST_VISITS = 4000  # in a turn, since each turn costs Python's time
MOST_VALUES = 10**8  # a compiled call that read more would keep Ctrl-C waiting
STIFFNESS = 0.05  # of the bias, beside a typical row's: more would shorten every step
MOST_PACKED_VALUES = 2**23  # a larger copy would not stay in the last cache
SINGLE_EPS = 2.0**-23
LARGEST_SINGLE_SQUARES = 1e70  # beyond it, a value may overflow float32
AHEAD = 6  # visits that pass while memory answers

# A record fills one cache line. SOFTNESS is the squared loss's D, and STEP_SIZE is the relaxation
# over the curvature ‖row‖² + D + stiffness.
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
    is_retired: Array
    sizes: Array  # of the projected gradients in the last pass, in its order
    laggards: Array


@leaf
def _shuffle(order: Array, seed: int) -> None:
    state = np.uint64(seed)
    for k in range(len(order) - 1, 0, -1):
        state = state * _MULTIPLIER + _INCREMENT
        other = (state >> _HALF) * np.uint64(k + 1) >> _HALF
        order[k], order[other] = order[other], order[k]


@leaf
def _pass(
    rows: Rows, origin: Array, state: _State, order: Array, violation: float
) -> tuple[int, float]:
    """Visit the variables in `order`, and drop those held by enough of the last `violation`.

    Return how many stay active, and the largest projected gradient.
    """
    count = len(order)
    records = state.records
    has_bias = len(state.bias) > 0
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
            if abs(gradient) > RESTING * violation:
                state.is_retired[order[k]] = abs(gradient) > RETIRING * violation
                continue
            gradient = 0.0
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
        state.sizes[kept] = abs(gradient)
        kept += 1
    return kept, largest


@leaf
def _revisit(rows: Rows, origin: Array, state: _State, count: int, largest: float) -> int:
    """Pass over the laggards among `count` active variables, if they are few. Return the visits."""
    n_laggards = 0
    for k in range(count):
        state.laggards[n_laggards] = state.order[k]
        n_laggards += 1 if state.sizes[k] > LAGGING * largest else 0
    if not 1 < n_laggards <= MOST_LAGGARDS * count:
        return 0
    laggards = state.laggards[:n_laggards]
    visits = 0
    while visits + n_laggards <= REVISITS * count:
        visits += n_laggards
        if _pass(rows, origin, state, laggards, math.inf)[1] < LAGGING * largest:
            break
    return visits


@jit
def _epochs(
    rows: Rows,
    origin: Array,
    state: _State,
    count: int,
    violation: float,
    goal: float,
    visits: int,
    most_visits: int,
) -> tuple[int, float, float, int]:
    """Run at least one epoch. Return the active count, the violation and the visits so far.

    The violation comes without, and then with, that of the groups' sums.
    """
    while True:
        _shuffle(state.order[:count], visits)
        visits += count + EPOCH_VISITS
        for group in range(len(state.bias)):
            state.bias[group] += state.stiffness * state.excess[group]
        count, largest = _pass(rows, origin, state, state.order[:count], violation)
        if visits < most_visits:
            visits += _revisit(rows, origin, state, count, largest)
        violation = 2 * largest
        for excess in state.excess:
            imbalance = abs(excess) * state.stiffness / STIFFNESS
            largest = imbalance if imbalance > largest else largest
        if visits >= most_visits or 2 * largest <= goal:
            return count, violation, 2 * largest, visits


def _wants_packing(task: LinearTask, squares: Array) -> bool:
    """Tell whether to descend on a float32 copy of rows with these `squares`.

    The errors that it makes in a margin add up as a random walk. The judge reads the true rows.
    """
    n = len(squares)
    d = task.matrix.n_columns
    if task.matrix.costs.density < 1 or n * d > MOST_PACKED_VALUES:
        return False
    if task.settings.is_whole and n <= EXACT_SIZE:
        return False
    largest = float(squares.max())
    rounding = SINGLE_EPS * math.sqrt(n / d) * task.census.largest_price * largest
    return rounding < task.settings.tol * task.census.margin and largest < LARGEST_SINGLE_SQUARES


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
            records[:, STEP_SIZE] = OVER_RELAXATION / (squares + softness + stiffness)
        self._rows = self._matrix.compiled_rows
        places = problem.rows
        if _wants_packing(task, squares):
            self._rows = gather.packed(self._rows, problem.rows)
            places = np.arange(n)
        records[:, ROW] = places
        records[:, GROUP] = 0
        for number, group in enumerate(plane.groups):
            records[group, GROUP] = number
        (w,) = aligned(1, plane.n_features, np.float64)
        w[:] = gather.rmatmul(self._rows, places, variables.beta, self._matrix.threads)
        excess = plane.sums(variables.beta) - task.totals
        self._state = _State(
            records,
            w,
            bias,
            excess,
            stiffness,
            order=np.arange(n),
            is_retired=np.zeros(n, bool),
            sizes=np.empty(n),
            laggards=np.empty(n, np.int64),
        )
        self._visits = 0
        self._visits_at_recall = 0
        self._variables_violation = math.inf
        self.beta = records[:, BETA]
        self.n_active = n
        self.violation = math.inf

    def _sweep(self, count: int, goal: float, visits: int) -> tuple[int, float]:
        rows, origin, _ = self._rows
        visited = (self._visits, self._visits + visits)
        count, self._variables_violation, violation, self._visits = _epochs(
            rows, origin, self._state, count, self._variables_violation, goal, *visited
        )
        return count, violation

    @property
    def epochs(self) -> int:
        return self._visits // len(self.beta)

    @property
    def work(self) -> float:
        return self._visits * costs.visit(self._matrix)

    def recall(self) -> None:
        self._state.is_retired[:] = False
        self._visits_at_recall = self._visits

    def measure(self) -> None:
        if self._visits > self._visits_at_recall + RETIRED_EPOCHS * len(self.beta):
            self.recall()
        serving = np.flatnonzero(~self._state.is_retired)
        self._state.order[: len(serving)] = serving
        self.n_active, self.violation = self._sweep(len(serving), 0.0, 0)

    def improve(self, tol: float, most_epochs: float) -> None:
        visits = max(TURN_EPOCHS * len(self.beta), FEWEST_VISITS)
        visits = min(visits, int(MOST_VALUES / self._rows.row_length))
        left = (most_epochs - 1) * len(self.beta) - self._visits  # `measure` may take an epoch
        if left > 0:
            goal = max(TURN_REDUCTION * self.violation, tol / 2)
            self._sweep(self.n_active, goal, int(min(visits, left)))
        else:
            self.recall()
