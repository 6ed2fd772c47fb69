"""Dual coordinate descent, for many features: each step is one product with one row.

A single β cannot move and keep Σβ fixed. So the bias acts as a multiplier: it follows the sum's
excess within an epoch, like a constant feature, and keeps its value for the next.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.design.rows import Rows
from dualfit.design.samples import add_row, row_dot
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.svm.linear.stage import Plane
from dualfit.svm.problem import Problem

PARKED = 0.03  # of the violation: a variable held at a bound by more is left out for a while
INNER_EPOCHS, INNER_REDUCTION = 4, 0.05
EPOCH_VISITS = 4  # what an epoch itself costs
FEWEST_VISITS = 4000  # between two looks at all the variables, each of which costs Python's time
STIFFNESS = 0.1  # of the bias, beside a typical row's
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1)
_HALF = np.uint64(32)


class _State(NamedTuple):
    beta: Array
    w: Array
    bias: Array
    excess: Array  # of each group's sum
    softness: Array  # the squared loss's D
    curvatures: Array  # ‖row‖² + D + stiffness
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
def _epoch(
    rows: Rows, origin: Array, problem: Problem, state: _State, count: int, reach: float, seed: int
) -> tuple[int, float]:
    """Visit the `count` active variables, and park those held at a bound by more than `reach`.

    Return how many stay active, and the largest gradient that was free to act.
    """
    order, beta, has_bias = state.order, state.beta, len(state.bias) > 0
    _shuffle(order[:count], seed)
    for group in range(len(state.bias)):
        state.bias[group] += state.stiffness * state.excess[group]
    k, largest = 0, 0.0
    while k < count:
        i = order[k]
        group = integer(len(state.bias) > 1 and i >= problem.groups[1])
        pull = problem.target[i] - row_dot(rows, origin, problem.rows[i], state.w)
        pull -= state.softness[i] * beta[i] + (state.bias[group] if has_bias else 0.0)
        if beta[i] == (problem.upper[i] if pull > 0 else problem.lower[i]):
            if abs(pull) > reach:
                count -= 1
                order[k], order[count] = order[count], i
                continue
        elif pull != 0:
            largest = abs(pull) if abs(pull) > largest else largest
            value = beta[i] + pull / state.curvatures[i] if state.curvatures[i] else pull * math.inf
            value = problem.upper[i] if value > problem.upper[i] else value
            value = problem.lower[i] if value < problem.lower[i] else value
            change, beta[i] = value - beta[i], value
            add_row(rows, origin, problem.rows[i], change, state.w)
            if has_bias:
                state.excess[group] += change
                state.bias[group] += state.stiffness * change
        k += 1
    return count, largest


@jit
def _epochs(
    rows: Rows,
    origin: Array,
    problem: Problem,
    state: _State,
    count: int,
    reach: float,
    goal: float,
    visits: int,
    most_visits: int,
) -> tuple[int, float, int]:
    """At least one. Return the active count, the violation and the visits so far."""
    while True:
        seed, visits = visits, visits + count + EPOCH_VISITS
        count, largest = _epoch(rows, origin, problem, state, count, reach, seed)
        for excess in state.excess:
            imbalance = abs(excess) * state.stiffness / STIFFNESS
            largest = imbalance if imbalance > largest else largest
        if visits >= most_visits or 2 * largest <= goal:
            return count, 2 * largest, visits


class Descent:
    """Improves `beta` and `point`, which is (w, b), in place."""

    def __init__(self, plane: Plane, point: Array, beta: Array, softness: Array | None) -> None:
        self._plane, n, d = plane, len(beta), plane.samples.n_features
        norms = plane.samples.squared_norms[plane.problem.rows]
        D = np.zeros(n) if softness is None else softness
        stiffness = STIFFNESS * float(norms.mean()) if plane.groups else 0.0
        pull = plane.pull(beta)
        point[:d], excess = pull[:d], pull[d:] - plane.sums(plane.problem.start)
        curvatures, order = norms + D + stiffness, np.arange(n)
        self._state = _State(beta, point[:d], point[d:], excess, D, curvatures, stiffness, order)
        self.visits, self.active, self.violation = 0, n, math.inf

    def _sweep(self, count: int, goal: float, visits: int) -> tuple[int, float]:
        samples, reach = self._plane.samples, PARKED * self.violation
        given = samples.rows, samples.origin, self._plane.problem, self._state
        count, violation, self.visits = _epochs(
            *given, count, reach, goal, self.visits, self.visits + visits
        )
        return count, violation

    def visit_all(self) -> None:
        self.active, self.violation = self._sweep(len(self._state.beta), 0.0, 0)

    def visit_active(self, tol: float) -> None:
        """Many epochs over the variables that are not held at a bound."""
        visits = max(INNER_EPOCHS * len(self._state.beta), FEWEST_VISITS)
        self._sweep(self.active, max(INNER_REDUCTION * self.violation, tol / 2), visits)
