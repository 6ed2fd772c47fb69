"""Refine a solution of the normal equations (AᵀA + λP) h = Aᵀb against the data.

With g the negative gradient, d = (AᵀA + λP)⁺g is the step to the optimum. A factor only has to
make these steps converge. The answer is as accurate as g, which comes from the Gram matrix, from
the data, or from the data in double-double, as the condition number asks.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.linalg.refinement import refinements
from dualfit.runtime.arrays import EPS, Array, column_dots
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.ridge.batches import in_batches
from dualfit.solvers.ridge.certificate import Correction, Evidence, certify
from dualfit.solvers.ridge.problem import DirectMethod, Problem

# Condition numbers of the scaled Gram matrix, up to which each gradient gives twelve digits.
GRAM_CONDITION = 1e4
DATA_CONDITION = 1e7
# And up to which a Cholesky factor in each precision makes refinement converge fast.
SINGLE_CONDITION = 1e5
DOUBLE_CONDITION = 1e10
EXACT_WORK = 2e5  # products, up to which double-double costs less than a millisecond
FREE_WORK = 4000  # and up to which it costs no more than the calls round it
EASY_CONDITION = 1e3  # between those, so easy a problem does without
GOAL = 1e-11  # for a step, relative to the solution, on columns of unit norm
EXACT_GOAL = 4 * EPS  # in double-double, only the rounding of the coefficients is left
MANY_SOLUTIONS = 32  # with so many, a bound on the step saves more than it costs
GRAM_RESIDUAL = 1e-4  # a residual sum of squares below this share of the total would cancel

Solver = Callable[[Array], Array]


class Factor(NamedTuple):
    """A factor of the normal equations. `solve(g)` applies (AᵀA + λP)⁺, nearly."""

    solve: Solver
    cross: Array  # AᵀB
    condition: float
    curvature: Curvature
    gram: Array | None = None  # AᵀA, if it was formed in float64
    solve_basic: Solver | None = None  # for the certificate, if some columns may be dependent


class PrimalMethod(DirectMethod):
    """A way to factor the normal equations."""

    @abstractmethod
    def factor(self, problem: Problem) -> Factor | None:
        """Return None if the factor would not make refinement converge."""

    def solve(self, problem: Problem) -> Fit | None:
        factor = self.factor(problem)
        if factor is None:
            return None
        if not problem.has_one_penalty:
            return refine(problem, factor)
        cross = factor.cross
        return in_batches(
            problem, lambda part, targets: refine(part, factor._replace(cross=cross[:, targets]))
        )


def is_small(problem: Problem) -> bool:
    """Tell whether double-double is affordable as a matter of course."""
    return problem.data.design.stored * len(problem.lam) <= EXACT_WORK


def refine(problem: Problem, factor: Factor) -> Fit:
    """Refine until the steps are lost in rounding, and certify the result."""
    data = problem.data
    design = data.design
    penalties = data.penalty[:, None] * problem.lam
    cross = factor.cross[:, data.cycle(len(problem.lam))]
    scale = np.sqrt(design.squared_norms[:, None] + penalties)
    is_easy = factor.condition <= EASY_CONDITION and design.stored * len(problem.lam) > FREE_WORK
    is_exact = (is_small(problem) and not is_easy) or factor.condition > DATA_CONDITION

    def measure(H: Array) -> tuple[float, tuple[Evidence, Array | None]]:
        if is_exact:
            evidence = _exact_evidence(problem, penalties, H)
        elif factor.gram is not None and factor.condition <= GRAM_CONDITION:
            evidence = _gram_evidence(problem, factor.gram, cross, penalties, H)
        else:
            evidence = Evidence.from_data(data, H, problem.lam, problem.keeps_residual)
        G = evidence.negative_gradient
        size = abs(H * scale).max(axis=0) + 1e-300
        if not is_exact and len(problem.lam) >= MANY_SOLUTIONS:
            bound = factor.condition * (abs(G / (scale + 1e-300)).max(axis=0) / size).max()
            if bound <= GOAL:  # the step is then known to be too small to take
                return bound, (evidence, None)
        step = factor.solve(G)
        return (abs(step * scale).max(axis=0) / size).max(), (evidence, step)

    def step_of(found: tuple[Evidence, Array | None]) -> Array:
        evidence, step = found
        return factor.solve(evidence.negative_gradient) if step is None else step

    goal = EXACT_GOAL if is_exact else GOAL
    fewest_steps = 2 if is_exact else 1  # an exact step gives small coefficients their digits too
    start = factor.solve(cross)
    for last in refinements(start, measure, step_of, problem.limits.budget):
        if last.error <= goal and last.steps >= fewest_steps:
            break

    evidence, _ = last.residual
    if evidence.intercept is not None and last.error <= goal:
        # Take the intercept of the optimum, of which the coefficients are the rounding.
        moved = design.mean @ step_of(last.residual)
        evidence = evidence._replace(intercept=evidence.intercept - moved)
    tol = problem.limits.tol
    judge = partial(certify, data, problem.lam, last.x, evidence, tol=tol, iterations=last.steps)
    # Where the factor is that well conditioned, a gradient of mere rounding needs no correction.
    if factor.condition > SINGLE_CONDITION or not (fit := judge(None)).converged.all():
        fit = judge(_newton_correction(problem, factor, evidence, step_of(last.residual)))
    fit.curvature = factor.curvature
    return fit


def _gram_evidence(
    problem: Problem, gram: Array, cross: Array, penalties: Array, H: Array
) -> Evidence:
    """Read the data only for a residual that is wanted, or whose squares would cancel."""
    data = problem.data
    correlations = cross - gram @ H
    total_squares = data.total_squares[data.cycle(len(problem.lam))]
    squares = total_squares - column_dots(H, cross + correlations)
    residual = None
    if problem.keeps_residual or (squares < GRAM_RESIDUAL * total_squares).any():
        squares, residual = data.residual(H, problem.keeps_residual)
    return Evidence(correlations - penalties * H, squares, residual)


def _exact_evidence(problem: Problem, penalties: Array, H: Array) -> Evidence:
    data = problem.data
    residual, squares, negative_gradient, intercept = data.exact_gradient(H, penalties)
    negative_gradient[data.design.squared_norms == 0] = 0  # they vary by rounding at most
    # Centring leaves a constant target 1e-48 of its mean.
    is_constant = data.total_squares[data.cycle(len(problem.lam))] == 0
    negative_gradient[:, is_constant] = 0
    squares[is_constant] = 0
    return Evidence(negative_gradient, squares, residual, intercept)


def _newton_correction(
    problem: Problem, factor: Factor, evidence: Evidence, step: Array
) -> Correction:
    """Offer the judge A times the Newton `step`, through the Gram matrix if that is sound."""
    if factor.solve_basic is not None:
        step = factor.solve_basic(evidence.negative_gradient)
    if factor.gram is None or factor.condition > DOUBLE_CONDITION:
        return Correction.of_step(problem.data.design, step)
    product = factor.gram @ step
    return Correction(product, abs(column_dots(step, product)))
