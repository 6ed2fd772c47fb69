"""The l1-penalised linear SVM: minimise ‖w‖₁ + Σ Cᵢ max(0, 1 − yᵢ(wᵀxᵢ + b))².

On the rows that violate their margin, this is a LASSO problem. Solve that, step towards its
solution as far as the true objective falls, and repeat until those rows stay. This is the proximal
Newton method of Lee, Sun and Saunders, with an exact line search.

A large problem raises C by steps, since the first LASSO would otherwise keep nearly every column.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from dualfit.data.forms import design_of
from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.status import Status
from dualfit.solvers import loop
from dualfit.solvers.lasso import path
from dualfit.solvers.lasso.certificate import TINY, Measures, is_within, measure
from dualfit.solvers.lasso.penalty import Penalties, Penalty
from dualfit.solvers.lasso.plan import is_thin
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.svm import certificate
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.problem import Settings

BISECTIONS = 30  # they find a step's length to nine digits
FLAT_SLOPE = 1e-12  # of ‖dw‖₁: a smaller slope is rounding
SMALL_VALUES = 10**4  # with fewer, Python's time for an extra step is more than the step saves
LARGE_VALUES = 10**5  # with more, digits beyond the tolerance take a noticeable time
FIRST_CORRELATION = 30  # C starts where the largest is so many penalties, and few columns enter
C_GROWTH = 4  # a step's solution is then still a good start for the next
FORCING_TERM = 0.1  # the share of the gap so far that an inexact step may leave
EXACT_SHARE = 1e-4  # of the tolerance: the goal where digits are cheap, so that the zeros are right


class SparseMachine(NamedTuple):
    """A fitted machine, whose `beta` is minus the loss's derivative at each row."""

    w: Array
    intercept: float
    beta: Array
    certificate: Certificate


class _Problem(NamedTuple):
    design: LocalMatrix
    y: Array
    C: Array
    limits: Limits

    @property
    def total_squares(self) -> float:
        """Return ‖b‖² for the LASSO problem on all the rows."""
        return 2 * float(self.C.sum())


class _Point(NamedTuple):
    w: Array
    bias: float  # for the centred rows
    steps: int


def fit(design: LocalMatrix, y: Array, C: Array, limits: Limits) -> SparseMachine:
    """Fit one machine to labels y of −1 and +1, on a `design` that has no weights."""
    problem = _Problem(design, y, C, limits)
    (w, bias, steps), status, method = loop.solve(problem, [ProximalNewton()], limits.budget)

    # Measure the model afresh, since the slack that was carried along has gathered rounding.
    slack = 1 - y * (design.matmul(w[:, None])[:, 0] + bias)
    _, primal, gap, violation = _measure(problem, w, slack)
    # The multipliers are 2C times the slack, and so is their rounding.
    rounding = EPS * (1 + abs(bias) + float(np.sqrt(design.squared_norms / len(y)) @ abs(w)))
    gap_error = 2 * rounding * float(C[slack > -rounding].sum())
    state = Optimality(primal, primal - gap, gap, violation, np.array([bias]))
    state = state._replace(gap_error=gap_error, zero_loss=float(C.sum()))
    verdict = certificate.judge(state, Settings(limits.tol))
    proof = certificate.certify(state, verdict, status, steps, method)
    beta = 2 * C * y * np.maximum(slack, 0)
    return SparseMachine(w, float(bias - design.mean @ w), beta, proof)


class ProximalNewton(loop.Method[_Problem, _Point]):
    """The one method for this problem. LASSO's plan chooses how each of its steps is solved."""

    name = "proximal_newton"
    patience = 3  # an inexact step may gain nothing, and the next, more exact one still gain

    def iterates(
        self, problem: _Problem, budget: Budget, guess: _Point | None
    ) -> Iterator[loop.Iterate[_Point]]:
        design, y, C, limits = problem
        w, slack, share_of_C = _start(problem)
        bias = 0.0
        # Descent, which thin data get, pays for each digit. The active set gives them for nothing.
        is_inexact = is_thin(design.costs) and design.stored >= SMALL_VALUES
        goal = EXACT_SHARE * limits.tol
        if is_inexact and design.stored >= LARGE_VALUES:
            goal = limits.tol
        inner_tol = FORCING_TERM if is_inexact else goal
        newton_w = w
        for steps in count(1):
            inner_limits = Limits(inner_tol, start=newton_w[:, None], budget=budget)
            newton_w, newton_bias = _newton_point(design, y, share_of_C * C, slack, inner_limits)
            dw = newton_w - w
            margin_change = y * (design.matmul(dw[:, None])[:, 0] + (newton_bias - bias))
            length = _step_length(slack, margin_change, share_of_C * C, w, dw)
            w = newton_w if length == 1 else w + length * dw
            bias += length * (newton_bias - bias)
            slack = slack - length * margin_change

            measures = _measure(problem, w, slack)
            # Only a whole step leaves exact zeros, and one comes soon after the method is near.
            is_done = length == 1 and bool(is_within(goal, measures, problem.total_squares))
            yield loop.Iterate(
                _Point(w, bias, steps),
                is_done,
                merit=-steps,  # each step descends, though rounding may hide it
                errors=(measures.primal, 1 - share_of_C),
                stop=Status.STEP_LIMIT if steps == limits.max_iter else None,
            )
            share_of_C = min(C_GROWTH * share_of_C, 1.0)
            if is_inexact:
                inner_tol = max(FORCING_TERM * min(measures.gap / measures.primal, 1), goal / 2)


def _start(problem: _Problem) -> tuple[Array, Array, float]:
    """Return the first w, each row's slack at it, and the share of C for the first step."""
    design, y, C, limits = problem
    if limits.start is not None and limits.start.shape == (design.n_columns,):
        w = limits.start.copy()
        return w, 1 - y * design.matmul(w[:, None])[:, 0], 1.0
    share_of_C = 1.0
    if design.stored >= SMALL_VALUES:
        largest_correlation = abs(design.rmatmul((2 * C * y)[:, None])).max()
        share_of_C = FIRST_CORRELATION / max(largest_correlation, FIRST_CORRELATION)
    return np.zeros(design.n_columns), np.ones(len(y)), share_of_C


def _newton_point(
    design: LocalMatrix, y: Array, C: Array, slack: Array, limits: Limits
) -> tuple[Array, float]:
    """Return the best w and bias, if the rows that violate their margin stayed the same."""
    violating = ((slack > 0) & (C > 0)).nonzero()[0]
    if not len(violating):
        return np.zeros(design.n_columns), 0.0
    rows = design_of(design.X[violating], 2 * C[violating], design.centred, design.threads)
    penalties = Penalties(l1=np.ones(1), l2=np.zeros(1))
    w = path.solve(Regression(rows, y[violating, None]), penalties, limits).coef
    if not design.centred:
        return w[:, 0], 0.0
    residual = y[violating] - design.matmul(w)[violating, 0]
    return w[:, 0], float(np.average(residual, weights=C[violating]))


def _step_length(slack: Array, margin_change: Array, C: Array, w: Array, dw: Array) -> float:
    """Return the length, at most 1, at which the objective is least along the step."""

    def slope(length: float) -> float:
        shortfalls = np.maximum(slack - length * margin_change, 0)
        return float(np.sign(w + length * dw) @ dw - 2 * (C * margin_change) @ shortfalls)

    # The slope is taken just short of the end, where coefficients that vanish still have signs.
    if slope(1 - 2.0**-BISECTIONS) <= FLAT_SLOPE * abs(dw).sum():
        return 1.0
    low, high = 0.0, 1.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if slope(middle) < 0:
            low = middle
        else:
            high = middle
    return high


def _measure(problem: _Problem, w: Array, slack: Array) -> Measures[float]:
    """Measure w at the dual point α = 2C·slack₊, with the heavier class scaled so that yᵀα = 0."""
    design, y, C, _ = problem
    slack = np.maximum(slack, 0)
    alpha = 2 * C * slack
    balanced = alpha
    if design.centred:
        positive_sum = alpha[y > 0].sum() + TINY
        negative_sum = alpha[y < 0].sum() + TINY
        lighter_sum = min(positive_sum, negative_sum)
        balanced = alpha * np.where(y > 0, lighter_sum / positive_sum, lighter_sum / negative_sum)
    correlations = design.rmatmul((y * balanced)[:, None])[:, 0].copy()
    norms = np.sqrt(design.squared_norms * 2 * C.max())
    penalty = Penalty(1.0, 0.0, np.ones(len(w)), False)
    measures = measure(penalty, w, correlations, norms, float(alpha @ slack), problem.total_squares)
    return measures._replace(gap=measures.gap + float((alpha - balanced) @ slack))
