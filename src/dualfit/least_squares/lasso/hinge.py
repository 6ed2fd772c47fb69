"""The l1-penalised linear SVM: minimise ‖w‖₁ + Σ Cᵢ max(0, 1 − yᵢ(wᵀxᵢ + b))².

On the rows that violate their margin, this is a LASSO problem. Solve that, step towards its
solution as far as the true objective falls, and repeat until those rows stay.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from dualfit.design.matrix import Design
from dualfit.least_squares.iterative import Limits
from dualfit.least_squares.lasso import path
from dualfit.least_squares.lasso.gap import Penalty, certify, is_within
from dualfit.least_squares.problem import PRECISION, Regression, design_of
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import STEPS, TIME, Certificate

BISECTIONS = 30
PATIENCE = 3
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


def fit(design: Design, y: Array, C: Array, limits: Limits) -> SparseMachine:
    """`design` has no weights, and y holds −1 and +1."""
    k, ones = design.n_columns, np.ones(1)
    w, bias, slack = np.zeros(k), 0.0, np.ones(len(y))  # the bias is that of the centred rows
    if limits.start is not None and limits.start.shape == w.shape:
        w = limits.start.copy()
        slack = 1 - y * design.times(w[:, None])[:, 0]
    steps, idle, least, note = 0, 0, np.inf, ""
    while True:
        violating = ((slack > 0) & (C > 0)).nonzero()[0]
        target, target_bias = np.zeros(k), 0.0
        if len(violating):
            rows = design_of(design.X[violating], 2 * C[violating], design.centred, design.threads)
            inner = dataclasses.replace(
                limits, tol=INNER_TOL * limits.tol, max_iter=None, start=w[:, None]
            )
            lasso = path.solve(
                Regression(rows, y[violating, None]), path.Penalties(ones, 0 * ones), inner
            )
            target = lasso.coef[:, 0]
            residual = y[violating] - design.times(lasso.coef)[violating, 0]
            target_bias = np.average(residual, weights=C[violating]) if design.centred else 0.0
        change = y * (design.times((target - w)[:, None])[:, 0] + (target_bias - bias))
        length = _step_length(slack, change, C, w, target - w)
        w = target if length == 1 else w + length * (target - w)
        bias = bias + length * (target_bias - bias)
        slack = slack - length * change
        steps = steps + 1

        beta, primal, gap, violation, total = _certify(design, y, C, w, slack)
        converged = bool(is_within(limits.tol, primal, gap, violation, total))
        # The method ends exactly a step or two after it comes near, and then the zeros are right.
        is_exact = length == 1 and is_within(INNER_TOL * limits.tol, primal, gap, violation, total)
        least, idle = (primal, 0) if primal < least else (least, idle + 1)
        if not is_exact:
            is_cut_short = steps == limits.max_iter
            note = (
                STEPS
                if is_cut_short
                else TIME
                if limits.watch.expired()
                else PRECISION * (idle == PATIENCE)
            )
        if is_exact or note:
            note = "" if converged else note
            proof = Certificate(primal, primal - gap, gap, violation, converged, steps, note)
            return SparseMachine(w, float(bias - design.mean @ w), beta, proof)


def _certify(
    design: Design, y: Array, C: Array, w: Array, slack: Array
) -> tuple[Array, float, float, float, float]:
    """The dual point is β = 2Cy·slack₊, with the heavier class scaled down so that Σβ = 0."""
    slack, total = np.maximum(slack, 0), 2 * float(C.sum())
    alpha = 2 * C * slack
    balanced = alpha.copy()
    if design.centred:
        sums = np.array([alpha[y < 0].sum(), alpha[y > 0].sum()]) + 1e-300
        balanced *= (sums.min() / sums)[(y > 0).astype(np.intp)]
    pull = design.transposed_times((y * balanced)[:, None])[:, 0].copy()
    norms = np.sqrt(design.squared_norms * 2 * C.max())
    penalty = Penalty(1.0, 0.0, np.ones(len(w)), False)
    primal, gap, violation = certify(penalty, w, pull, norms, float(alpha @ slack), total)
    return y * alpha, primal, gap + float((alpha - balanced) @ slack), violation, total
