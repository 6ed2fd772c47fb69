"""The l1-penalised SVM by proximal Newton steps on a working set of columns.

The Gram matrix of the rows that violate their margin is updated as rows come and go, so a step is
one compiled call. It wins where a machine uses few columns, as each of many classes does.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualfit.data.gather import add_row, row_dot
from dualfit.data.rows import Rows, span
from dualfit.linalg.vectors import dot, mirror
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.runtime.status import Status
from dualfit.solvers import loop
from dualfit.solvers.lasso.active_set import MOST_WORK, STEPS_PER_COLUMN, Scores, run_steps
from dualfit.solvers.lasso.certificate import TINY, is_within
from dualfit.solvers.lasso.gram import Gram
from dualfit.solvers.lasso.l1_svm_problem import (
    EXACT_SHARE,
    Point,
    Problem,
    judge,
    measure_machine,
    step_length,
)
from dualfit.solvers.lasso.penalty import Penalty
from dualfit.solvers.lasso.support import Support

FEWEST_COLUMNS = 32  # the Gram matrix of so few costs less than another round
MOST_COLUMNS = 512  # beyond, each step's factor costs more than Python's share of the other method
MOST_GRAM_WORK = 4e8  # multiply-adds, beyond which BLAS is the quicker, and Ctrl-C would wait
ROUGH_STEPS = 2  # in a round that leaves out violators, and so cannot be the last
MOST_STEPS = 50  # in any other: more show that rounding moves the rows in and out
RIDGE = 1e-12  # of each column's squares over all the rows: above the rounding of the updates


class _Machine(NamedTuple):
    """The problem on some columns of Z. Its vectors end with the bias, if there is one."""

    rows: Rows
    origin: Array
    y: Array
    C: Array
    slack: Array
    h: Array
    newton_h: Array  # the solution of the last step's LASSO, from which the next one starts
    G: Array  # Σ 2Cᵢ zᵢzᵢᵀ over the rows that are `in_gram`, and a small ridge
    in_gram: Array
    margin_change: Array
    vectors: Array  # room for four


@leaf
def _add_to_gram(machine: _Machine, i: int, weight: float) -> None:
    """Add weight · zᵢzᵢᵀ to the lower triangle."""
    rows = machine.rows
    origin = machine.origin
    G = machine.G
    m = len(origin)
    start, stop = span(rows, i)
    if rows.is_sparse:
        for p in range(start, stop):
            line = G[rows.features[p]]
            for q in range(start, p + np.uint64(1)):
                line[rows.features[q]] += weight * rows.values[p] * rows.values[q]
    else:
        row = rows.values[start:stop]
        for j in range(m):
            line = G[j]
            factor = weight * (row[j] - origin[j])
            for k in range(min(j | 7, m - 1) + 1):  # whole vectors are quicker than their parts
                line[k] += factor * (row[k] - origin[k])
    if len(G) > m:
        add_row(rows, origin, i, weight, G[m][:m])
        G[m, m] += weight


@jit
def _newton_step(
    machine: _Machine, penalty: Penalty, support: Support, scores: Scores, total_squares: float
) -> tuple[bool, bool]:
    """Take a step. Tell whether it was whole, and whether it kept the same violating rows."""
    rows, origin, y, C, slack, h, newton_h, G, in_gram, margin_change, vectors = machine
    cross, norms, correlations, step = vectors[0], vectors[1], vectors[2], vectors[3]
    m = len(origin)
    has_bias = len(h) > m
    for j in range(len(h)):
        cross[j] = 0.0
    for i in range(len(y)):
        is_violating = slack[i] > 0
        if is_violating != in_gram[i]:
            _add_to_gram(machine, i, 2 * C[i] if is_violating else -2 * C[i])
            in_gram[i] = is_violating
        if is_violating:
            beta = 2 * C[i] * y[i] * slack[i]
            add_row(rows, origin, i, beta, cross[:m])
            if has_bias:
                cross[m] += beta
    mirror(G, integer(0), len(G))
    # With the true gradient at h, an error in G can only slow the steps, and not move their end.
    for j in range(len(h)):
        cross[j] += dot(h, G[j])
        norms[j] = math.sqrt(G[j, j])

    support.size[0] = 0
    gram = Gram(G, cross, norms, total_squares)
    most_steps = STEPS_PER_COLUMN * len(h)
    is_dropping = m < 0  # False, but not as a literal, for which Numba would compile again
    run_steps(
        gram, penalty, newton_h, correlations, support, scores, most_steps, MOST_WORK, is_dropping
    )

    for j in range(len(h)):
        step[j] = newton_h[j] - h[j]
    bias_change = step[m] if has_bias else 0.0
    for i in range(len(y)):
        margin_change[i] = y[i] * (row_dot(rows, origin, i, step[:m]) + bias_change)
    length = step_length(slack, margin_change, C, h[:m], step[:m])
    for j in range(len(h)):
        h[j] = newton_h[j] if length == 1 else h[j] + length * step[j]
    are_rows_kept = True
    for i in range(len(y)):
        slack[i] -= length * margin_change[i]
        are_rows_kept &= (slack[i] > 0) == in_gram[i]
    return length == 1, are_rows_kept


class WorkingSetNewton(loop.Method[Problem, Point]):
    """Each round solves on the support and the columns that are nearest to entering it."""

    name = "working_set_newton"
    patience = 2

    def iterates(
        self, problem: Problem, budget: Budget, guess: Point | None
    ) -> Iterator[loop.Iterate[Point]]:
        design, y, C, limits = problem
        varying = np.flatnonzero(design.squared_norms)
        w = np.zeros(design.n_columns)
        bias = float(y @ C / C.sum()) if design.centred else 0.0  # the best for w = 0
        slack = 1 - y * bias
        if problem.start is not None:
            w[varying] = problem.start[varying]
            slack -= y * design.matmul(w)
        point = Point(w, bias, 0)
        correlations = None
        while True:
            index = varying
            is_complete = True
            if len(varying) > FEWEST_COLUMNS:
                if correlations is None:
                    _, correlations = measure_machine(problem, point.w, slack)
                index, is_complete = _working_set(problem, varying, point.w, correlations)
            if not 0 < len(index) <= MOST_COLUMNS:
                return
            most_steps = MOST_STEPS if is_complete else ROUGH_STEPS
            if limits.max_iter:
                most_steps = min(most_steps, limits.max_iter - point.steps)
            solved = _solve_on(problem, index, point, slack, most_steps)
            if solved is None:
                return
            point, slack, is_whole = solved
            measures, correlations = measure_machine(problem, point.w, slack)
            is_near = is_within(EXACT_SHARE * limits.tol, measures, problem.total_squares)
            is_done = False
            if is_whole and is_near:  # only a whole step leaves exact zeros
                judged = judge(problem, point.w, point.bias, slack, measures)
                point = point._replace(judged=judged)
                is_done = judged.verdict.is_within
            yield loop.Iterate(
                point,
                is_done,
                merit=-point.steps,
                errors=(measures.primal,),
                stop=Status.STEP_LIMIT if point.steps == limits.max_iter else None,
            )


def _working_set(
    problem: Problem, varying: Array, w: Array, correlations: Array
) -> tuple[Array, bool]:
    """Return the next round's columns, and whether they hold all that violate the conditions."""
    excess = abs(correlations[varying]) - 1
    scores = excess / np.sqrt(problem.design.squared_norms[varying])
    is_in_support = w[varying] != 0
    scores[is_in_support] = np.inf
    support = int(np.count_nonzero(is_in_support))
    wanted = int(np.count_nonzero(scores > 0))
    size = max(FEWEST_COLUMNS, min(2 * support, wanted + support // 4))
    if size >= len(varying):
        return varying, True
    return varying[np.sort(np.argpartition(-scores, size)[:size])], wanted <= size


def _solve_on(
    problem: Problem, index: Array, point: Point, slack: Array, most_steps: int
) -> tuple[Point, Array, bool] | None:
    """Take steps on these columns, unless their Gram matrix would take too long.

    Return the point, its slack computed afresh, and whether the last step was whole.
    """
    design, y, C, limits = problem
    n = len(y)
    m = len(index)
    part = design if m == design.n_columns else design.columns(index)
    if part.stored**2 / n / 2 > MOST_GRAM_WORK:
        return None
    rows, origin, _ = part.compiled_rows
    size = m + 1 if design.centred else m
    drift = part.drift
    w = point.w[index]
    h = np.append(w, point.bias - drift @ w)[:size]
    squares = np.append(part.squared_norms + n * drift**2, n)[:size]
    G = np.diag(2 * RIDGE * (C.sum() / n) * squares + TINY)
    state = (slack.copy(), h, h.copy(), G, np.zeros(n, bool), np.empty(n), np.empty((4, size)))
    machine = _Machine(rows.astype(np.float64), origin, y, C, *state)
    factors = np.ones(size)
    factors[m:] = 0
    penalty = Penalty(1.0, 0.0, factors, False)
    workspace = (Support.empty(size + 1), Scores.empty(size), problem.total_squares)

    steps = point.steps
    is_whole = False
    for _ in range(most_steps):
        is_whole, are_rows_kept = _newton_step(machine, penalty, *workspace)
        steps += 1
        if (is_whole and are_rows_kept) or limits.budget.expired():
            break
    w = np.zeros(design.n_columns)
    w[index] = h[:m]
    bias = float(h[m] + drift @ h[:m]) if design.centred else 0.0
    slack = 1 - y * (part.matmul(h[:m], np.arange(n)) + bias)
    return Point(w, bias, steps), slack, is_whole
