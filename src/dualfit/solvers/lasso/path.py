"""Solve for a path of penalties: run the plan, and turn its table of solutions into a fit."""

import numpy as np

from dualfit.data.matrix import PARALLEL_VALUES
from dualfit.data.regression import Regression
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import PERFECT_SHARE, joined_names
from dualfit.runtime.status import Status, worst
from dualfit.solvers import loop
from dualfit.solvers.lasso import plan
from dualfit.solvers.lasso.certificate import Measures, is_within, measure_on_rows
from dualfit.solvers.lasso.gram_path import gram_cost
from dualfit.solvers.lasso.penalty import Penalties
from dualfit.solvers.lasso.problem import PathProblem, Solutions, for_each_target
from dualfit.solvers.lasso.support import SMALL_SUPPORT
from dualfit.solvers.least_squares import Fit, Limits


def solve(regression: Regression, penalties: Penalties, limits: Limits) -> Fit:
    """Return the solutions for each target at the first penalty, then at the second, and so on."""
    design = regression.design
    count = len(penalties.l1) * regression.n_targets
    memory.require(8.0 * count * design.n_columns, "The coefficients", "Solve for fewer at a time.")
    problem = PathProblem(regression, penalties, limits, is_gram_given=regression.has_gram)
    with serial_blas(design.stored * count > PARALLEL_VALUES or design.n_columns > SMALL_SUPPORT):
        outcome = loop.solve(problem, plan.plan(problem), limits.budget)
    return _as_fit(problem, outcome)


def judge(regression: Regression, penalties: Penalties, H: Array, tol: float) -> Fit:
    """Certify coefficients that were found elsewhere, for one penalty."""
    problem = PathProblem(regression, penalties, Limits(tol, start=H))
    return _as_fit(problem, loop.Outcome(Solutions(problem), Status.STALLED, ""))


def gram_pays(regression: Regression, solutions: int, budget: Budget) -> bool:
    """Tell a caller who could share one Gram matrix whether so many solutions would use it."""
    costs = regression.design.costs
    if regression.has_gram or costs.round_trip:
        return True
    cost = gram_cost(regression, costs)
    is_affordable = memory.fits(cost.memory) and budget.affords(cost.longest_call)
    return is_affordable and plan.prefers_gram(regression, costs, solutions)


def _as_fit(problem: PathProblem, outcome: loop.Outcome[Solutions]) -> Fit:
    """Judge the solutions as the user will hold them, which is with rounded intercepts."""
    regression = problem.regression
    solutions = outcome.model
    is_settled = outcome.status is Status.CONVERGED
    if not is_settled:
        _measure_the_rest(problem, solutions, outcome.method)
    count = solutions.steps.size
    coef = solutions.coef.reshape(count, -1).T
    steps = solutions.steps.ravel()
    measures = Measures(*solutions.table.reshape(count, -1).T)
    total_squares = regression.total_squares[regression.cycle(count)]

    intercept = regression.intercept(coef) if regression.design.centred else np.zeros(count)
    objectives = measures.primal + PERFECT_SHARE * total_squares
    loss = regression.intercept_loss(coef, intercept, objectives)
    converged = solutions.is_certified.ravel()
    status = outcome.status
    if not is_settled or loss.any():
        measures = measures._replace(
            squares=measures.squares + 2 * loss,
            primal=measures.primal + loss,
            gap=measures.gap + loss,
        )
        converged = np.asarray(is_within(problem.limits.tol, measures, total_squares))
        is_cut_short = (steps[~converged] >= problem.most_steps).any()
        status = worst([status, Status.STEP_LIMIT if is_cut_short else Status.STALLED])
    return Fit(
        coef=coef,
        intercept=intercept,
        squares=measures.squares,
        primal=measures.primal,
        gap=measures.gap,
        violation=measures.violation,
        converged=converged,
        iterations=steps,
        status=status,
        method=joined_names(solutions.methods.flat),
        total_squares=total_squares,
    )


def _measure_the_rest(problem: PathProblem, solutions: Solutions, method: str) -> None:
    """Give true measures to the solutions that a limit has left with none."""

    def measure(regression: Regression, target: int, places: list[int]) -> None:
        penalties = [problem.penalties.at(place, regression.penalty) for place in places]
        found = measure_on_rows(regression, solutions.coef[places, target].T, penalties)
        for place, measures in zip(places, found, strict=True):
            solutions.record(place, target, measures, solutions.methods[place, target] or method)

    for_each_target(problem.regression, ~solutions.is_measured, measure)
