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
from dualfit.svm.problem import Problem

_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1)
_HALF = np.uint64(32)


class Descent(NamedTuple):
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


@jit
def epoch(
    rows: Rows, origin: Array, problem: Problem, state: Descent, count: int, reach: float, seed: int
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
