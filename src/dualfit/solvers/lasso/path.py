"""Solve for a sequence of penalties, from the largest down, each starting from the last.

A narrow design is solved on its Gram matrix. A wide one is solved on a working set, and one pass
over the data then checks several penalties at once and names the columns to add.
"""

import copy
from typing import NamedTuple

import numpy as np

from dualfit.data.dense import DenseMatrix
from dualfit.data.matrix import PARALLEL_VALUES
from dualfit.data.regression import Regression
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, column_dots
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import PERFECT_SHARE
from dualfit.runtime.status import Status
from dualfit.runtime.threads import parallel_map, split
from dualfit.solvers.lasso import stable
from dualfit.solvers.lasso.active_set import Support, settle_each
from dualfit.solvers.lasso.gap import Penalty, certify, certify_at, is_within
from dualfit.solvers.lasso.gram import GramSolver
from dualfit.solvers.lasso.working_set import WorkingSet
from dualfit.solvers.least_squares import Fit, Limits

NARROW = 400  # a Gram matrix this wide costs about five passes over the data
PASSES_PER_TARGET = 4
COLUMNS_PER_PASS = 80
SMALL_RANK = 128
STEPS_PER_RANK = 100  # a signal that needs more is solved on its own
SIGNALS_PER_TASK = 256
GRAM_OBJECTIVE = 1e-6  # an objective below this share of ‖b‖² cancels on the Gram matrix
FIRST_COLUMNS = 64  # added in a round, and half as many again as the support has
STALE_SHARE = 2.5  # a working set this many times its support is started afresh
NEARLY = 0.85  # a column pulled with this share of its penalty is likely to enter soon
PENALTIES_PER_PASS = 8
PATIENCE = 3
UNLIMITED = 2**62
SQUARES, PRIMAL, GAP, VIOLATION, TAKEN = range(5)


class Penalties(NamedTuple):
    l1: Array
    l2: Array
    positive: bool = False

    def at(self, step: int, factors: Array) -> Penalty:
        return Penalty(float(self.l1[step]), float(self.l2[step]), factors, bool(self.positive))


def gram_pays(problem: Regression, solutions: int, budget: Budget) -> bool:
    design, k = problem.design, problem.design.n_columns
    if problem.has_gram or not design.is_local:
        return True
    passes = PASSES_PER_TARGET * problem.n_targets + solutions // 4
    if isinstance(design, DenseMatrix):
        is_cheap = k <= NARROW + COLUMNS_PER_PASS * (passes - PASSES_PER_TARGET)
        is_cheap &= k <= max(design.n_rows * problem.n_targets, SMALL_RANK)
        is_cheap &= budget.affords(design.stored * k / 2)
    else:
        is_cheap = k * k <= design.stored * problem.n_targets / 2
    return is_cheap and memory.fits(32.0 * k * k)


def solve(problem: Regression, penalties: Penalties, limits: Limits) -> Fit:
    """Solutions take the targets in turn, for the first penalty, then for the second, and so on."""
    design, (length, targets) = problem.design, (len(penalties.l1), problem.n_targets)
    k = design.n_columns
    memory.require(8.0 * length * targets * k, "The coefficients", "Solve for fewer at a time.")
    H, report = np.zeros((length, targets, k)), np.zeros((length, targets, 5))
    if limits.start is not None and limits.start.shape == (k, targets):
        H[0] = np.maximum(limits.start.T, 0) if penalties.positive else limits.start.T
        H[0] *= design.squared_norms > 0
    left = np.arange(targets)
    with serial_blas(design.stored * length * targets > PARALLEL_VALUES):
        if gram_pays(problem, length * targets, limits.budget):
            _on_gram(problem, penalties, limits, H, report)
            totals = problem.total_squares
            is_sure = is_within(
                limits.tol, report[..., PRIMAL], report[..., GAP], report[..., VIOLATION], totals
            )
            is_sure |= limits.budget.expired()
            is_sure &= report[..., PRIMAL] >= GRAM_OBJECTIVE * totals
            left = (~is_sure.all(axis=0)).nonzero()[0]

        local = problem.local() if len(left) else problem

        def finish(target: int) -> None:
            one = local if targets == 1 else local.targets([target])
            _on_working_set(one, penalties, limits, H[:, target], report[:, target])
            if k <= stable.MOST_COLUMNS:
                _on_factor(one, penalties, limits, H[:, target], report[:, target])

        parallel_map(finish, left.tolist(), design.threads)

    return _concluded(problem, H.reshape(-1, k).T, report.reshape(-1, 5), limits)


def judged(
    problem: Regression, penalties: Penalties, H: Array, limits: Limits, steps: Array
) -> Fit:
    """Certify a solution that was found elsewhere, for one target and one penalty."""
    report = np.column_stack([_measures(problem, penalties, H, range(1)), steps])
    return _concluded(problem, H, report, limits)


def _measures(problem: Regression, penalties: Penalties, H: Array, steps: range) -> Array:
    """Return ‖r‖² and `certify`'s results for one solution, at each of several penalties."""
    correlations, (squares,), _ = problem.gradient(H, False)
    norms, total = np.sqrt(problem.design.squared_norms), float(problem.total_squares[0])
    h, correlations = H[:, 0].copy(), correlations[:, 0].copy()
    each = (penalties.at(step, problem.penalty) for step in steps)
    return np.array(
        [(squares, *certify(at, h, correlations, norms, squares, total)) for at in each]
    )


def _concluded(problem: Regression, coef: Array, report: Array, limits: Limits) -> Fit:
    """Decide which solutions have converged. `report` has `certify`'s results for each."""
    squares, primal, gap, violation, steps = report.T
    totals = problem.total_squares[problem.cycle(len(gap))]
    intercept = problem.intercept(coef) if problem.design.centred else np.zeros(len(gap))
    loss = problem.intercept_loss(coef, intercept, primal + PERFECT_SHARE * totals)
    squares, primal, gap = squares + 2 * loss, primal + loss, gap + loss
    converged = is_within(limits.tol, primal, gap, violation, totals)
    status = Status.STEP_LIMIT if steps.max() >= (limits.max_iter or UNLIMITED) else Status.STALLED
    if limits.budget.expired():
        status = Status.TIME_LIMIT
    measures = squares, primal, gap, violation, converged, steps.astype(int)
    return Fit(coef, intercept, *measures, status, total_squares=totals)


def _on_gram(
    problem: Regression, penalties: Penalties, limits: Limits, H: Array, report: Array
) -> None:
    design, most_steps = problem.design, limits.max_iter or UNLIMITED
    (length, targets, k), factors = H.shape, problem.penalty
    rank = k if penalties.l2.any() else min(design.n_rows, k)

    def follow(target: int) -> None:
        G, cross = problem.normal_equations
        solver = GramSolver(float(problem.total_squares[target]), H[0, target].copy())
        solver.pose(G, cross[:, target])
        for step in range(length):
            penalty = penalties.at(step, factors)
            taken = 0 if limits.budget.expired() else solver.solve(penalty, limits, most_steps)
            H[step, target], report[step, target] = solver.h, (*solver.certify(penalty), taken)
            limits.budget.report(
                [step * targets + target], "gap", report[step, target, GAP], np.inf
            )

    if targets < SMALL_RANK // 16 or rank > SMALL_RANK or not design.is_local:
        problem.normal_equations  # noqa: B018  (once, before the threads ask)
        parallel_map(follow, range(targets), design.threads)
        return

    G = design.normal_equations(problem.B[:, :1])[0]
    norms, serial = np.sqrt(G.diagonal()), copy.copy(design)
    serial.threads = 1

    def follow_many(part: slice) -> None:
        crosses = np.ascontiguousarray(serial.rmatmul(problem.B[:, part]).T)
        gram = (G, crosses, norms, problem.total_squares[part])
        support, pull = Support.empty(min(k, 2 * rank) + 1, k), np.empty(k)
        for step in range(length):
            if step:
                H[step, part] = H[step - 1, part]
            allowed = 0 if limits.budget.expired() else min(most_steps, STEPS_PER_RANK * rank)
            penalty = penalties.at(step, factors)
            settle_each(support, gram, penalty, H[step, part], pull, allowed, report[step, part])
            parts = range(step * targets + part.start, step * targets + part.stop)
            limits.budget.report(parts, "gap", report[step, part, GAP].max(), np.inf)

    count = max(targets * max(k // 256, 1) // SIGNALS_PER_TASK, design.threads)
    parallel_map(follow_many, split(targets, count), design.threads)


def _on_working_set(
    problem: Regression, penalties: Penalties, limits: Limits, H: Array, report: Array
) -> None:
    design, length, total = problem.design, len(H), float(problem.total_squares[0])
    norms, factors = np.sqrt(design.squared_norms), problem.penalty
    held = ((H[0] != 0) | (factors == 0) & (norms > 0)).nonzero()[0]
    working = WorkingSet(problem, held, H[0, held])
    pulls = design.rmatmul(working.residual(working.h[:, None]))
    steps, idle, most_steps = range(0, 1), 0, limits.max_iter or UNLIMITED
    report[:, TAKEN] = 0
    while steps.start < length:
        if limits.budget.expired():  # the solution so far stands for the rest, with its true gaps
            h = np.zeros((design.n_columns, 1))
            h[working.index, 0] = working.h
            H[steps.start :] = h.T
            report[steps.start :, :TAKEN] = _measures(
                problem, penalties, h, range(steps.start, length)
            )
            return
        steps = range(steps.start, min(steps.start + PENALTIES_PER_PASS, length))
        new = _likely_columns(working, pulls, penalties.at(steps[-1], factors), norms)
        idle = 0 if len(new) else idle + 1
        working.add(new)
        solutions = np.empty((len(working.index), len(steps)))
        for column, step in enumerate(steps):
            allowed = int(most_steps - report[step, TAKEN])
            if not limits.budget.expired():
                penalty = penalties.at(step, factors[working.index])
                report[step, TAKEN] += working.solve(penalty, limits, allowed)
            solutions[:, column] = working.h
        residuals = working.residual(solutions)
        pulls, squares = design.rmatmul(residuals), column_dots(residuals, residuals)
        accepted = 0
        for column, step in enumerate(steps):
            H[step], pull = 0, np.ascontiguousarray(pulls[:, column])
            H[step, working.index] = solutions[:, column]
            measures = certify(
                penalties.at(step, factors), H[step], pull, norms, squares[column], total
            )
            report[step, :TAKEN] = squares[column], *measures
            limits.budget.report([step], "gap", measures[1], limits.tol * measures[0])
            is_final = idle >= PATIENCE or report[step, TAKEN] >= most_steps
            if not (is_final or is_within(limits.tol, *measures, total)):
                break
            accepted += 1
        idle = 0 if accepted else idle
        pulls = pulls[:, min(accepted, len(steps) - 1) :]
        held = solutions.any(axis=1) | (factors[working.index] == 0)
        if accepted == len(steps) and len(held) > STALE_SHARE * held.sum() + 8 * FIRST_COLUMNS:
            working = WorkingSet(problem, working.index[held], working.h[held])
        elif accepted < len(steps) - 1:
            working.restart(solutions[:, accepted])
        steps = range(steps.start + accepted, length)


def _on_factor(
    problem: Regression, penalties: Penalties, limits: Limits, H: Array, report: Array
) -> None:
    """Finish the solutions at which the Gram matrix's precision was the limit."""
    _, primal, gap, violation, _ = report.T
    is_short = ~is_within(limits.tol, primal, gap, violation, problem.total_squares[0])
    steps = (is_short & (report[:, TAKEN] < (limits.max_iter or UNLIMITED))).nonzero()[0]
    k, total = problem.design.n_columns, float(problem.total_squares[0])
    if not len(steps) or not limits.budget.affords(4 * problem.design.n_rows * k * k):
        return
    solver, start = stable.StableSolver(problem), H[steps[0]]
    norms = np.sqrt(problem.design.squared_norms)
    for step in steps:
        penalty = penalties.at(step, problem.penalty)
        if (found := solver.solve(penalty, start, limits.budget)) is not None:
            start = H[step] = found.h
            squares = float(problem.residual(found.h[:, None], False)[0][0])
            measures = certify_at(penalty, found.h, found.dual_point, norms, squares, total)
            report[step, :TAKEN] = squares, *measures


def _likely_columns(working: WorkingSet, pulls: Array, penalty: Penalty, norms: Array) -> Array:
    """Those outside the working set that are nearest to entering, or furthest past it."""
    pull = pulls.max(axis=1) if penalty.positive else abs(pulls).max(axis=1)
    excess = pull - NEARLY * penalty.l1 * penalty.factors
    excess[working.index] = -np.inf
    candidates = (excess > 0).nonzero()[0]
    most = FIRST_COLUMNS + np.count_nonzero(working.h) // 2
    if len(candidates) > most:
        scores = excess[candidates] / norms[candidates]
        candidates = np.sort(candidates[np.argpartition(-scores, most)[:most]])
    return candidates
