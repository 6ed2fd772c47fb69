"""The exact solution on a Gram matrix, by an active-set method.

On a support with fixed signs the problem is a linear system. Step towards its solution, dropping
each coefficient that reaches zero on the way; then admit the columns that violate the KKT
conditions most, and repeat. This is the method of Osborne, Presnell and Turlach, which for h ≥ 0
is Lawson and Hanson's. Admitting columns in batches is our own change.

It wins wherever the Gram matrix is affordable: correlated columns do not slow it, and its factor
serves the next penalty of a path as well.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.linalg.vectors import dot
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.jit import jit, leaf
from dualfit.runtime.monitor import Monitor
from dualfit.solvers.lasso.certificate import TINY, Measures, measures_on_gram, rounding
from dualfit.solvers.lasso.gram import Gram, update_correlations
from dualfit.solvers.lasso.penalty import Penalty, excess
from dualfit.solvers.lasso.support import (
    SMALL_SUPPORT,
    Support,
    admit,
    drop,
    solve_transposed,
    solve_upper,
)

NAME = "active_set"
PATIENCE = 3  # steps with no gain: one may only have swapped dependent columns
MOST_WORK = 2e8  # multiply-adds in one compiled call, between looks at the clock
STEPS_PER_COLUMN = 100  # more mean that rounding in the Gram matrix makes the support zigzag
FIRST_CAPACITY = 128  # most supports never outgrow it
INDEX_BITS = 24  # of a score, which `_worst_violator` gives up to hold its column's number
IN_SUPPORT = -1.0  # the score of a column that cannot be admitted again

# Why `run_steps` returned.
OPTIMAL = 0  # or as nearly so as rounding allows
FULL = 1  # the support needs more room
PAUSED = 2  # the steps or the work ran out
PAUSED_WHILE_DROPPING = 3  # no column may be admitted until the support's own optimum is reached


class Scores(NamedTuple):
    """By how much each column violates the KKT conditions, for each unit of its norm."""

    values: Array
    bits: Array  # the same memory, as integers

    @classmethod
    def empty(cls, columns: int) -> "Scores":
        """Return room for the scores of so many columns."""
        values = np.empty(columns)
        return cls(values, values.view(np.int64))


class ActiveSet:
    """Keeps the support's factor from one penalty to the next, and while columns are appended."""

    def __init__(self) -> None:
        self._support = Support.empty(FIRST_CAPACITY)
        self._scores = Scores.empty(0)
        self._factored_l2 = math.nan

    def has_factor(self, penalty: Penalty) -> bool:
        """Tell whether the factor that is held serves this penalty."""
        return penalty.l2 == self._factored_l2

    def forget_factor(self) -> None:
        """Take note that something else has changed the coefficients."""
        self._factored_l2 = math.nan

    def solve(
        self,
        gram: Gram,
        penalty: Penalty,
        h: Array,
        correlations: Array,
        budget: Budget,
        most_steps: int,
    ) -> int:
        """Improve h and its `correlations` in place, and return the number of steps."""
        if len(self._scores.values) != len(h):
            self._scores = Scores.empty(len(h))
        if not self.has_factor(penalty):
            self._factorise(gram, penalty, h)
        most_steps = min(most_steps, STEPS_PER_COLUMN * (len(h) + 1))
        monitor = Monitor(budget, PATIENCE)
        steps = 0
        state = PAUSED
        while True:
            allowance = (most_steps - steps, MOST_WORK, state == PAUSED_WHILE_DROPPING)
            taken, state = run_steps(
                gram, penalty, h, correlations, self._support, self._scores, *allowance
            )
            steps += taken
            if state == FULL:
                self._enlarge(gram, 2 * len(self._support.order))
            elif state == OPTIMAL or steps >= most_steps or budget.expired():
                return steps
            elif state == PAUSED:
                measures = Measures(*measures_on_gram(gram, penalty, h, correlations))
                if monitor.check(measures.primal):
                    return steps

    def _enlarge(self, gram: Gram, capacity: int) -> None:
        self._support = self._support.enlarged(min(capacity, len(gram.G) + 1))

    def _factorise(self, gram: Gram, penalty: Penalty, h: Array) -> None:
        """Give a large support to LAPACK. `run_steps` admits whatever that leaves."""
        self._factored_l2 = penalty.l2
        self._support.size[0] = 0
        size = int(np.count_nonzero(h))
        if size > SMALL_SUPPORT:
            if len(self._support.order) <= size:
                self._enlarge(gram, 2 * size)
            self._support.factorise(gram, penalty, h)


@leaf
def _minimise_on_support(
    support: Support, h: Array, most_drops: float, is_last_dependent: bool
) -> tuple[float, int]:
    """Take Newton steps until one changes no sign. Return the gain, and the columns dropped."""
    order = support.order
    signs = support.signs
    gain = 0.0
    drops = 0
    while drops <= most_drops:
        size = support.size[0]
        step = support.scratch[:size]
        for k in range(size):
            step[k] = support.negative_gradient[k]
        solve_transposed(support.R, step)
        decrement = dot(step, step)
        solve_upper(support.R, step)

        length = 1.0
        blocking = -1
        for k in range(size):
            if signs[k] * step[k] < 0 and abs(h[order[k]]) <= length * abs(step[k]):
                length = abs(h[order[k]] / step[k])
                blocking = k
        if is_last_dependent:
            is_last_dependent = False
            if blocking < 0:  # it displaces no column, so its violation was only rounding
                drop(support, size - 1)
                continue

        for k in range(size):
            h[order[k]] += length * step[k]
            support.negative_gradient[k] *= 1 - length
        gain += length * decrement / 2
        if blocking < 0:
            break
        h[order[blocking]] = 0.0
        for k in range(size - 1, -1, -1):  # newcomers that point the wrong way go together
            if signs[k] * step[k] < 0 and signs[k] * h[order[k]] <= 0:
                h[order[k]] = 0.0
                drop(support, k)
                drops += 1
    return gain, drops


@leaf
def _batch_size(size: int) -> int:
    """Return how many columns to admit together. Of a larger batch, many would soon drop again."""
    return 1 + size // 3 if size < 50 else 16 + size // 32


@leaf
def _worst_violator(scores: Scores) -> int:
    """Return the column with the largest positive score, or −1.

    Positive floats order as their bits do, and a maximum of integers vectorises.
    """
    bits = scores.bits
    best = 0
    for j in range(len(bits)):
        tagged = bits[j] >> INDEX_BITS << INDEX_BITS | j
        best = tagged if tagged > best else best
    return best & (2**INDEX_BITS - 1) if best >= 2**INDEX_BITS else -1


@leaf
def _admit_nonzeros(G: Array, penalty: Penalty, h: Array, support: Support, scores: Array) -> bool:
    """Make the support hold every non-zero coefficient, and tell whether it had the room."""
    for j in range(len(h)):
        scores[j] = 0.0
    for j in support.order[: support.size[0]]:
        scores[j] = IN_SUPPORT
    for j in range(len(h)):
        if h[j] != 0 and scores[j] != IN_SUPPORT:
            if support.size[0] == len(support.order):
                return False
            if not admit(support, G, penalty, j, 1.0 if h[j] > 0 else -1.0):
                h[j] = 0.0
                support.size[0] -= 1
    return True


@jit
def run_steps(
    gram: Gram,
    penalty: Penalty,
    h: Array,
    correlations: Array,
    support: Support,
    scores: Scores,
    most_steps: int,
    most_work: float,
    is_dropping: bool,
) -> tuple[int, int]:
    """Improve h and its `correlations` in place. Return the steps, and why they ended."""
    norms = gram.norms
    values = scores.values
    if not _admit_nonzeros(gram.G, penalty, h, support, values):
        return 0, FULL
    steps = 0
    idle_steps = 0
    work = 0.0
    while True:
        update_correlations(gram, h, correlations)
        if idle_steps == PATIENCE:
            return steps, OPTIMAL
        noise = rounding(h, norms, gram.total_squares) / 2  # half of what the judge allows
        size = support.size[0]
        for j in range(len(h)):
            values[j] = excess(penalty, j, correlations[j]) / (norms[j] + TINY) - noise
        for j in support.order[:size]:
            values[j] = IN_SUPPORT

        is_last_dependent = False
        if steps < most_steps and work < most_work and not is_dropping:
            for _ in range(_batch_size(size)):
                j = _worst_violator(scores)
                if j < 0:
                    break
                if support.size[0] == len(support.order):
                    return steps, FULL
                values[j] = IN_SUPPORT
                work += size * size
                sign = 1.0 if correlations[j] > 0 else -1.0
                is_last_dependent = not admit(support, gram.G, penalty, j, sign)
                if is_last_dependent or work > most_work:
                    break

        has_grown = support.size[0] > size
        is_optimal = not has_grown and _worst_violator(scores) < 0
        for k in range(support.size[0]):
            j = support.order[k]
            slope = penalty.l1 * support.signs[k] + penalty.l2 * h[j]
            support.negative_gradient[k] = correlations[j] - penalty.factors[j] * slope
            allowed = noise * norms[j] + 4 * EPS * abs(correlations[j])
            is_optimal &= abs(support.negative_gradient[k]) <= allowed
        if is_optimal:
            return steps, OPTIMAL
        if not has_grown and (steps >= most_steps or work >= most_work):
            return steps, PAUSED_WHILE_DROPPING if is_dropping else PAUSED

        drop_work = 3 * size * size  # the rotations, and the two triangular solves that follow
        most_drops = most_work / (drop_work + 1)
        gain, drops = _minimise_on_support(support, h, most_drops, is_last_dependent)
        is_dropping = drops > most_drops
        idle_steps = 0 if gain > noise * noise else idle_steps + 1
        steps += 1
        work += size * len(h) + drop_work * (drops + 1)
