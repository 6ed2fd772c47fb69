"""The l1-penalised linear SVM: minimise ‖w‖₁ + Σ Cᵢ max(0, 1 − yᵢ(wᵀxᵢ + b))².

On the rows that violate their margin, this is a LASSO problem. Solve that, step towards its
solution as far as the true objective falls, and repeat until those rows stay.

A large problem raises C by steps, since the first LASSO would otherwise keep nearly every column.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression, design_of
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.status import Status
from dualfit.solvers.lasso import path
from dualfit.solvers.lasso.gap import Penalty, certify, is_within
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.svm import certificate
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.problem import Settings

BISECTIONS = 30
PATIENCE = 3
STEPPED_VALUES, LARGE_VALUES = 10**4, 10**5
FIRST_PULL, GROWTH = 30, 4  # C starts where the strongest column is pulled with so many penalties
ROUGH_TOL = 0.1  # of the gap so far
INNER_TOL = 1e-4  # of tol


class SparseMachine(NamedTuple):
    w: Array
    intercept: float
    beta: Array  # minus the loss's derivative at each row
    certificate: Certificate


def _step_length(slack: Array, change: Array, C: Array, w: Array, dw: Array) -> float:
    def slope(length: float) -> float:
        moved = w + length * dw
        return float(
            np.sign(moved) @ dw - 2 * (C * change) @ np.maximum(slack - length * change, 0)
        )

    low, high = 0.0, 1.0
    if slope(1 - 1e-9) <= 1e-12 * abs(dw).sum():
        return 1.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if slope(middle) < 0 else (low, middle)
    return high


def _lasso_step(
    design: LocalMatrix, y: Array, C: Array, slack: Array, limits: Limits
) -> tuple[Array, float]:
    """The best w and bias, if the rows that violate their margin stayed the same."""
    violating, ones = ((slack > 0) & (C > 0)).nonzero()[0], np.ones(1)
    if not len(violating):
        return np.zeros(design.n_columns), 0.0
    rows = design_of(design.X[violating], 2 * C[violating], design.centred, design.threads)
    w = path.solve(
        Regression(rows, y[violating, None]), path.Penalties(ones, 0 * ones), limits
    ).coef
    residual = y[violating] - design.matmul(w)[violating, 0]
    return w[:, 0], np.average(residual, weights=C[violating]) if design.centred else 0.0


def fit(design: LocalMatrix, y: Array, C: Array, limits: Limits) -> SparseMachine:
    """`design` has no weights, and y holds −1 and +1."""
    w, bias, slack = np.zeros(design.n_columns), 0.0, np.ones(len(y))  # for the centred rows
    share = 1.0
    if limits.start is not None and limits.start.shape == w.shape:
        w = limits.start.copy()
        slack = 1 - y * design.matmul(w[:, None])[:, 0]
    elif design.stored >= STEPPED_VALUES:
        pull = abs(design.rmatmul((2 * C * y)[:, None])).max()
        share = FIRST_PULL / max(pull, FIRST_PULL)
    # Descent, which sparse problems get, pays for each digit. Otherwise they cost nothing.
    is_rough = design.is_sparse and design.stored >= STEPPED_VALUES
    goal = limits.tol * (1 if is_rough and design.stored >= LARGE_VALUES else INNER_TOL)
    inner_tol = ROUGH_TOL if is_rough else goal
    steps, idle, least, target = 0, 0, np.inf, w
    while True:
        inner = dataclasses.replace(limits, tol=inner_tol, max_iter=None, start=target[:, None])
        target, target_bias = _lasso_step(design, y, share * C, slack, inner)
        change = y * (design.matmul((target - w)[:, None])[:, 0] + (target_bias - bias))
        length = _step_length(slack, change, share * C, w, target - w)
        w = target if length == 1 else w + length * (target - w)
        bias = bias + length * (target_bias - bias)
        slack = slack - length * change
        steps += 1

        _, primal, gap, violation, total = _measure(design, y, C, w, slack)
        # The method ends exactly a step or two after it comes near, and then the zeros are right.
        is_done = length == 1 and is_within(goal, primal, gap, violation, total)
        least, idle = (primal, 0) if primal < least or share < 1 else (least, idle + 1)
        is_cut_short = steps == limits.max_iter
        if is_done or is_cut_short or idle == PATIENCE or limits.budget.expired():
            stop = Status.TIME_LIMIT if limits.budget.expired() else Status.STALLED
            return _judged(
                design, y, C, w, bias, Status.STEP_LIMIT if is_cut_short else stop, steps, limits
            )
        share = min(GROWTH * share, 1.0)
        if is_rough:
            inner_tol = max(ROUGH_TOL * min(gap / primal, 1), goal / 2)


def _judged(
    design: LocalMatrix,
    y: Array,
    C: Array,
    w: Array,
    bias: float,
    stop: Status,
    steps: int,
    limits: Limits,
) -> SparseMachine:
    """Measure the model afresh, since the slack that was carried along has gathered rounding."""
    slack = 1 - y * (design.matmul(w[:, None])[:, 0] + bias)
    beta, primal, gap, violation, _ = _measure(design, y, C, w, slack)
    # The multipliers are 2C times the slack, and so is their rounding.
    blur = EPS * (1 + abs(bias) + float(np.sqrt(design.squared_norms / len(y)) @ abs(w)))
    doubt = 2 * blur * float(C[slack > -blur].sum())
    state = Optimality(primal, primal - gap, gap, violation, np.array([bias]))
    state = state._replace(doubt=doubt, zero_loss=float(C.sum()))
    verdict = certificate.judge(state, Settings(limits.tol))
    proof = certificate.certify(state, verdict, stop, steps, "")
    return SparseMachine(w, float(bias - design.mean @ w), beta, proof)


def _measure(
    design: LocalMatrix, y: Array, C: Array, w: Array, slack: Array
) -> tuple[Array, float, float, float, float]:
    """The dual point is β = 2Cy·slack₊, with the heavier class scaled down so that Σβ = 0."""
    slack, total = np.maximum(slack, 0), 2 * float(C.sum())
    alpha = 2 * C * slack
    balanced = alpha.copy()
    if design.centred:
        sums = np.array([alpha[y < 0].sum(), alpha[y > 0].sum()]) + 1e-300
        balanced *= (sums.min() / sums)[(y > 0).astype(np.intp)]
    pull = design.rmatmul((y * balanced)[:, None])[:, 0].copy()
    norms = np.sqrt(design.squared_norms * 2 * C.max())
    penalty = Penalty(1.0, 0.0, np.ones(len(w)), False)
    primal, gap, violation = certify(penalty, w, pull, norms, float(alpha @ slack), total)
    return y * alpha, primal, gap + float((alpha - balanced) @ slack), violation, total
