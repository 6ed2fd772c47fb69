"""Solve on the columns themselves, where their Gram matrix would cost more than they do.

Coordinate descent finds the signs quickly, but converges slowly. So it alternates with conjugate
gradients on the support, whose step is kept if, with sign changes cut to zero, it gains.
"""

from typing import NamedTuple

import numpy as np

from dualfit.data.columns import Columns
from dualfit.data.rows import sparse_add, sparse_dot
from dualfit.linalg.vectors import dot, subtract
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.solvers.lasso.gap import Penalty, certify, is_within, minimiser
from dualfit.solvers.least_squares import Limits

EPOCHS = 2
FEWEST_CG_STEPS, MOST_CG_STEPS = 8, 64
MOST_WORK = 1e8  # stored values read in one compiled call
HALVINGS = 4


class _State(NamedTuple):
    h: Array
    pull: Array
    residual: Array
    support: Array
    by_column: Array
    by_row: Array


@leaf
def _dot(columns: Columns, j: int, v: Array) -> float:
    """Zⱼᵀv."""
    if columns.stored.is_sparse:
        return sparse_dot(columns.stored, j, v)
    return dot(columns.stored.values[j * len(v) : (j + 1) * len(v)], v)


@leaf
def _subtract(v: Array, factor: float, columns: Columns, j: int) -> None:
    """v ← v − factor · Zⱼ."""
    stored = columns.stored
    if stored.is_sparse:
        sparse_add(stored, j, -factor, v)
    else:
        subtract(v, factor, stored.values[j * len(v) :])


@leaf
def _subtract_product(v: Array, columns: Columns, support: Array, x: Array) -> None:
    """v ← v − A[:, support] @ x."""
    shift = 0.0
    for k in range(len(support)):
        _subtract(v, x[k], columns, support[k])
        shift += columns.drift[support[k]] * x[k]
    subtract(v, -shift, columns.root)


@leaf
def _epoch(columns: Columns, penalty: Penalty, state: _State) -> None:
    """The centring's share of each change is held back in `shift` until the end."""
    h, shift = state.h, 0.0
    for j in range(len(h)):
        squared_norm = columns.squared_norms[j]
        pull = _dot(columns, j, state.residual) + shift * columns.drift[j] * columns.total_weight
        change = minimiser(penalty, j, pull + squared_norm * h[j], squared_norm) - h[j]
        if change != 0:
            h[j] += change
            _subtract(state.residual, change, columns, j)
            shift += change * columns.drift[j]
    subtract(state.residual, -shift, columns.root)


@leaf
def _newton_step(columns: Columns, penalty: Penalty, state: _State, size: int, steps: int) -> None:
    """Approximate the step to the optimum at the present signs, in `by_column[0]`."""
    support, h, product = state.support[:size], state.h, state.by_row[0]
    step, pull, direction = state.by_column[0][:size], state.by_column[1], state.by_column[2]
    inverse, bent = state.by_column[3], state.by_column[4]
    energy = 0.0
    for k, j in enumerate(support):
        cost = (penalty.l1 if h[j] > 0 else -penalty.l1) + penalty.l2 * h[j]
        pull[k] = _dot(columns, j, state.residual) - penalty.factors[j] * cost
        inverse[k] = 1 / (columns.squared_norms[j] + penalty.l2 * penalty.factors[j])
        step[k], direction[k] = 0.0, inverse[k] * pull[k]
        energy += pull[k] * direction[k]
    for _ in range(steps):
        for i in range(len(product)):
            product[i] = 0.0
        _subtract_product(product, columns, support, direction)
        for k, j in enumerate(support):
            bent[k] = penalty.l2 * penalty.factors[j] * direction[k] - _dot(columns, j, product)
        curvature, following = dot(direction[:size], bent), 0.0
        if not curvature > 0:
            return
        for k in range(size):
            step[k] += energy / curvature * direction[k]
            pull[k] -= energy / curvature * bent[k]
            following += pull[k] * pull[k] * inverse[k]
        for k in range(size):
            direction[k] = inverse[k] * pull[k] + following / energy * direction[k]
        energy = following


@leaf
def _take_if_better(
    columns: Columns, penalty: Penalty, state: _State, size: int, length: float
) -> bool:
    support, h, change = state.support[:size], state.h, state.by_column[1]
    moved, cost = state.by_row[0], 0.0
    for k, j in enumerate(support):
        change[k] = length * state.by_column[0, k]
        has_kink = penalty.l1 * penalty.factors[j] > 0 or penalty.positive
        if has_kink and (h[j] + change[k]) * h[j] < 0:
            change[k] = -h[j]
        slope = (penalty.l1 if h[j] > 0 else -penalty.l1) + penalty.l2 * (h[j] + change[k] / 2)
        cost += penalty.factors[j] * slope * change[k]
    for i in range(len(moved)):
        moved[i] = 0.0
    _subtract_product(moved, columns, support, change)
    if not dot(moved, state.residual) + dot(moved, moved) / 2 + cost < 0:
        return False
    subtract(state.residual, -1.0, moved)
    for k, j in enumerate(support):
        h[j] += change[k]
    return True


@jit
def _cycle(columns: Columns, penalty: Penalty, state: _State, cg_steps: int) -> bool:
    """Return whether the whole of the Newton step was good."""
    for _ in range(EPOCHS):
        _epoch(columns, penalty, state)
    size, length = integer(0), 1.0
    for j in range(len(state.h)):
        state.support[size] = j
        size += state.h[j] != 0
    _newton_step(columns, penalty, state, size, cg_steps)
    for _ in range(HALVINGS):
        if _take_if_better(columns, penalty, state, size, length):
            break
        length /= 2
    for j in range(len(state.h)):
        state.pull[j] = _dot(columns, j, state.residual) if columns.squared_norms[j] else 0.0
    return length == 1


def descend(
    columns: Columns,
    penalty: Penalty,
    h: Array,
    residual: Array,
    total_squares: float,
    limits: Limits,
    most: tuple[int, float],
) -> tuple[int, bool]:
    """Improve h and its `residual` for at `most` so many cycles, and passes over the columns."""
    m, norms = len(h), np.sqrt(columns.squared_norms)
    by_column, by_row = np.empty((6, m)), np.empty((1, len(residual)))
    state = _State(h, by_column[5], residual, np.empty(m + 1, np.int64), by_column, by_row)
    longest = min(MOST_CG_STEPS, int(MOST_WORK / (len(columns.stored.values) + 1)) + 2)
    cycles, passes, cg_steps = 0, 0, FEWEST_CG_STEPS
    while cycles < most[0] and passes < most[1] and not limits.budget.expired():
        is_good = _cycle(columns, penalty, state, min(cg_steps, longest))
        cycles, passes = cycles + 1, passes + cg_steps + 2 * EPOCHS
        squares = float((residual * residual).sum())
        measures = certify(penalty, h, state.pull, norms, squares, total_squares)
        if is_within(limits.tol / 2, *measures, total_squares):
            return cycles, True
        cg_steps = (
            min(cg_steps * 3 // 2, longest) if is_good else max(cg_steps // 2, FEWEST_CG_STEPS)
        )
    return cycles, False
