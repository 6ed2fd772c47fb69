"""Fit the l1-penalised linear SVM: on a working set while that is small, then by LASSO's plan.

A large problem raises C by steps, since the first LASSO would otherwise keep nearly every column.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from dualfit.data.forms import design_of
from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.status import Status
from dualfit.solvers import loop
from dualfit.solvers.lasso import path
from dualfit.solvers.lasso.certificate import is_within
from dualfit.solvers.lasso.l1_svm_problem import (
    EXACT_SHARE,
    Point,
    Problem,
    judge,
    measure_machine,
    step_length,
)
from dualfit.solvers.lasso.l1_svm_working_set import WorkingSetNewton
from dualfit.solvers.lasso.penalty import Penalties
from dualfit.solvers.lasso.plan import is_thin
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.svm import certificate

SMALL_VALUES = 10**4  # with fewer, Python's time for an extra step is more than the step saves
LARGE_VALUES = 10**5  # with more, digits beyond the tolerance take a noticeable time
FIRST_CORRELATION = 30  # C starts where the largest is so many penalties, and few columns enter
C_GROWTH = 4  # a step's solution is then still a good start for the next
TALL_RATIO = 4  # with so many rows a column, letting all the columns enter at once does no harm
FORCING_TERM = 0.1  # the share of the gap so far that an inexact step may leave


class SparseMachine(NamedTuple):
    """A fitted machine, whose `beta` is minus the loss's derivative at each row."""

    w: Array
    intercept: float
    beta: Array
    certificate: Certificate


def plan() -> list[loop.Method[Problem, Point]]:
    """List the methods in order. The first hands over if it needs too many columns."""
    return [WorkingSetNewton(), ProximalNewton()]


def fit(design: LocalMatrix, y: Array, C: Array, limits: Limits) -> SparseMachine:
    """Fit one machine to labels y of −1 and +1, on a `design` that has no weights."""
    problem = Problem(design, y, C, limits)
    (w, bias, steps, judged), status, method = loop.solve(problem, plan(), limits.budget)
    if judged is None:  # a slack that was carried along has gathered rounding
        slack = 1 - y * (design.matmul(w) + bias)
        judged = judge(problem, w, bias, slack, measure_machine(problem, w, slack)[0])
    slack, state, verdict = judged
    proof = certificate.certify(state, verdict, status, steps, method)
    beta = 2 * C * y * np.maximum(slack, 0)
    return SparseMachine(w, float(bias - design.mean @ w), beta, proof)


class ProximalNewton(loop.Method[Problem, Point]):
    """LASSO's plan solves each step afresh. It wins where the solution has many columns."""

    name = "proximal_newton"
    patience = 3  # an inexact step may gain nothing, and the next, more exact one still gain

    def iterates(
        self, problem: Problem, budget: Budget, guess: Point | None
    ) -> Iterator[loop.Iterate[Point]]:
        design, y, C, limits = problem
        w, slack, share_of_C = _start(problem)
        bias = 0.0
        if guess is not None and design.n_rows >= TALL_RATIO * design.n_columns:
            w, bias, *_ = guess
            slack = 1 - y * (design.matmul(w) + bias)
            share_of_C = 1.0
        # Descent, which thin data get, pays for each digit. The active set gives them for nothing.
        is_inexact = is_thin(design.costs) and design.stored >= SMALL_VALUES
        goal = EXACT_SHARE * limits.tol
        if is_inexact and design.stored >= LARGE_VALUES:
            goal = limits.tol
        inner_tol = FORCING_TERM if is_inexact else goal
        newton_w = w
        for steps in count(1 if guess is None else guess.steps + 1):
            inner_limits = Limits(inner_tol, start=newton_w[:, None], budget=budget)
            newton_w, newton_bias = _newton_point(design, y, share_of_C * C, slack, inner_limits)
            dw = newton_w - w
            margin_change = y * (design.matmul(dw[:, None])[:, 0] + (newton_bias - bias))
            length = step_length(slack, margin_change, share_of_C * C, w, dw)
            w = newton_w if length == 1 else w + length * dw
            bias += length * (newton_bias - bias)
            slack = slack - length * margin_change

            measures, _ = measure_machine(problem, w, slack)
            # Only a whole step leaves exact zeros, and one comes soon after the method is near.
            is_done = length == 1 and bool(is_within(goal, measures, problem.total_squares))
            yield loop.Iterate(
                Point(w, bias, steps),
                is_done,
                merit=-steps,  # each step descends, though rounding may hide it
                errors=(measures.primal, 1 - share_of_C),
                stop=Status.STEP_LIMIT if steps == limits.max_iter else None,
            )
            share_of_C = min(C_GROWTH * share_of_C, 1.0)
            if is_inexact:
                inner_tol = max(FORCING_TERM * min(measures.gap / measures.primal, 1), goal / 2)


def _start(problem: Problem) -> tuple[Array, Array, float]:
    """Return the first w, each row's slack at it, and the share of C for the first step."""
    design, y, C, _ = problem
    if problem.start is not None:
        w = problem.start.copy()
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
