"""Coordinate descent on the columns themselves, with Newton steps by conjugate gradients.

Descent finds the signs quickly, but converges slowly. So it alternates with conjugate gradients on
the support, whose step is kept if, with sign changes cut to zero, it gains. This resembles the
subspace phase of Wen, Yin, Goldfarb and Zhang's FPC_AS.

It wins on a large support of sparse columns, whose Gram matrix would cost more than they do.
"""

from typing import NamedTuple

import numpy as np

from dualfit.data.columns import Columns
from dualfit.data.rows import sparse_add, sparse_dot
from dualfit.linalg.vectors import dot, subtract
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.solvers.lasso.certificate import is_within, measure
from dualfit.solvers.lasso.penalty import Penalty, has_kink, soft_threshold
from dualfit.solvers.least_squares import Limits

NAME = "coordinate_descent"
EPOCHS = 2  # between Newton steps: the first moves the signs, and the second settles them
FEWEST_CG_STEPS = 8  # while the signs still change, an exact step would be wasted
MOST_CG_STEPS = 64  # once they hold, each restart loses what the directions have learnt
MOST_VALUES = 1e8  # read in one compiled call, between looks at the clock
HALVINGS = 4  # a shorter Newton step gains less than the next epoch


class _State(NamedTuple):
    """The solution so far, and room for a Newton step, whose vectors follow `support`."""

    h: Array
    residual: Array
    correlations: Array
    support: Array
    step: Array
    change: Array  # the part of the step that is tried
    r: Array  # the residual of conjugate gradients
    p: Array  # their direction
    q: Array  # the Hessian times p
    preconditioner: Array  # the inverse of the Hessian's diagonal
    product: Array  # −A times a vector


@leaf
def _column_dot(columns: Columns, j: int, v: Array) -> float:
    """Return Zⱼᵀv, where Zⱼ is column j as it is stored, before centring."""
    if columns.stored.is_sparse:
        return sparse_dot(columns.stored, j, v)
    return dot(columns.stored.values[j * len(v) : (j + 1) * len(v)], v)


@leaf
def _subtract_column(v: Array, factor: float, columns: Columns, j: int) -> None:
    """Subtract factor · Zⱼ from v."""
    stored = columns.stored
    if stored.is_sparse:
        sparse_add(stored, j, -factor, v)
    else:
        subtract(v, factor, stored.values[j * len(v) :])


@leaf
def _negated_product(columns: Columns, support: Array, x: Array, product: Array) -> None:
    """Set `product` to −A[:, support] @ x."""
    for i in range(len(product)):
        product[i] = 0.0
    shift = 0.0
    for k in range(len(support)):
        _subtract_column(product, x[k], columns, support[k])
        shift += columns.drift[support[k]] * x[k]
    subtract(product, -shift, columns.root)


@jit
def epoch(columns: Columns, penalty: Penalty, h: Array, residual: Array) -> None:
    """Minimise along each coordinate in turn."""
    shift = 0.0  # the centring's share of the changes, which is dense, and so waits until the end
    for j in range(len(h)):
        squared_norm = columns.squared_norms[j]
        correlation = _column_dot(columns, j, residual)
        correlation += shift * columns.drift[j] * columns.total_weight
        change = soft_threshold(penalty, j, correlation + squared_norm * h[j], squared_norm) - h[j]
        if change != 0:
            h[j] += change
            _subtract_column(residual, change, columns, j)
            shift += change * columns.drift[j]
    subtract(residual, -shift, columns.root)


@leaf
def _newton_step(columns: Columns, penalty: Penalty, state: _State, size: int, steps: int) -> None:
    """Approximate the step to the optimum at the present signs, by conjugate gradients."""
    support = state.support[:size]
    h = state.h
    r = state.r
    p = state.p[:size]
    q = state.q
    preconditioner = state.preconditioner
    rho = 0.0  # rᵀz, where z is the preconditioned r
    for k, j in enumerate(support):
        slope = (penalty.l1 if h[j] > 0 else -penalty.l1) + penalty.l2 * h[j]
        r[k] = _column_dot(columns, j, state.residual) - penalty.factors[j] * slope
        preconditioner[k] = 1 / (columns.squared_norms[j] + penalty.l2 * penalty.factors[j])
        p[k] = preconditioner[k] * r[k]
        state.step[k] = 0.0
        rho += r[k] * p[k]
    for _ in range(steps):
        _negated_product(columns, support, p, state.product)
        for k, j in enumerate(support):
            q[k] = penalty.l2 * penalty.factors[j] * p[k] - _column_dot(columns, j, state.product)
        curvature = dot(p, q)
        if not curvature > 0:
            return
        alpha = rho / curvature
        next_rho = 0.0
        for k in range(size):
            state.step[k] += alpha * p[k]
            r[k] -= alpha * q[k]
            next_rho += r[k] * r[k] * preconditioner[k]
        beta = next_rho / rho
        for k in range(size):
            p[k] = preconditioner[k] * r[k] + beta * p[k]
        rho = next_rho


@leaf
def _step_if_better(
    columns: Columns, penalty: Penalty, state: _State, size: int, length: float
) -> bool:
    """Take that share of the step, with no change of sign, if it lowers the objective."""
    support = state.support[:size]
    h = state.h
    change = state.change
    penalty_change = 0.0
    for k, j in enumerate(support):
        change[k] = length * state.step[k]
        if has_kink(penalty, j) and (h[j] + change[k]) * h[j] < 0:
            change[k] = -h[j]
        slope = (penalty.l1 if h[j] > 0 else -penalty.l1) + penalty.l2 * (h[j] + change[k] / 2)
        penalty_change += penalty.factors[j] * slope * change[k]
    residual_change = state.product
    _negated_product(columns, support, change, residual_change)
    loss_change = dot(residual_change, state.residual) + dot(residual_change, residual_change) / 2
    if not loss_change + penalty_change < 0:
        return False
    subtract(state.residual, -1.0, residual_change)
    for k, j in enumerate(support):
        h[j] += change[k]
    return True


@jit
def _cycle(columns: Columns, penalty: Penalty, state: _State, cg_steps: int) -> bool:
    """Run some epochs and a Newton step, and tell whether the whole of that step was taken."""
    for _ in range(EPOCHS):
        epoch(columns, penalty, state.h, state.residual)
    size = integer(0)
    for j in range(len(state.h)):
        if state.h[j] != 0:
            state.support[size] = j
            size += 1
    _newton_step(columns, penalty, state, size, cg_steps)
    length = 1.0
    for _ in range(HALVINGS):
        if _step_if_better(columns, penalty, state, size, length):
            break
        length /= 2
    for j in range(len(state.h)):
        is_constant = columns.squared_norms[j] == 0
        state.correlations[j] = 0.0 if is_constant else _column_dot(columns, j, state.residual)
    return length == 1


def descend(
    columns: Columns,
    penalty: Penalty,
    h: Array,
    residual: Array,
    total_squares: float,
    limits: Limits,
    most_cycles: int,
    most_passes: float,
) -> tuple[int, bool]:
    """Improve h and its `residual`. Return the cycles, and whether they met the tolerance."""
    m = len(h)
    norms = np.sqrt(columns.squared_norms)
    state = _State(
        h,
        residual,
        correlations=np.empty(m),
        support=np.empty(m, np.int64),
        step=np.empty(m),
        change=np.empty(m),
        r=np.empty(m),
        p=np.empty(m),
        q=np.empty(m),
        preconditioner=np.empty(m),
        product=np.empty(len(residual)),
    )
    most_cg_steps = min(MOST_CG_STEPS, int(MOST_VALUES / (len(columns.stored.values) + 1)) + 2)
    cg_steps = FEWEST_CG_STEPS
    cycles = 0
    passes = 0
    while cycles < most_cycles and passes < most_passes and not limits.budget.expired():
        is_whole_step = _cycle(columns, penalty, state, min(cg_steps, most_cg_steps))
        cycles += 1
        passes += cg_steps + 2 * EPOCHS
        squares = float((residual * residual).sum())
        measures = measure(penalty, h, state.correlations, norms, squares, total_squares)
        if is_within(limits.tol / 2, measures, total_squares):  # half is left for rounding
            return cycles, True
        if is_whole_step:
            cg_steps = min(cg_steps * 3 // 2, most_cg_steps)
        else:
            cg_steps = max(cg_steps // 2, FEWEST_CG_STEPS)
    return cycles, False
