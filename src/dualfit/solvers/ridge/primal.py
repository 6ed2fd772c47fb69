"""Ridge from the normal equations (AᵀA + λP) h = Aᵀb: factor once, then refine against the data.

With g the negative gradient, d = (AᵀA + λP)⁺g is the step to the optimum. The factor only has to
make these steps converge. The answer is as accurate as g, which comes from the Gram matrix, from
the data, or from the data in double-double, as the condition number asks.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.data.curvature import Curvature, HeldRows
from dualfit.data.dense import DenseMatrix
from dualfit.data.regression import Regression
from dualfit.linalg.cholesky import Cholesky
from dualfit.runtime.arrays import EPS, Array, column_dots
from dualfit.runtime.budget import Budget
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge.certificate import Correction, Evidence, certify
from dualfit.solvers.ridge.spectrum import Spectrum, decomposition_work

# Condition numbers of the scaled Gram matrix up to which each means gives about twelve digits.
GRAM_CONDITION, DATA_CONDITION = 1e4, 1e7
# And up to which a Cholesky factor makes refinement converge fast.
SINGLE_CONDITION, DOUBLE_CONDITION = 1e5, 1e10
SINGLE_SIZE = 400  # from here on, a float32 Gram matrix saves more than its refinement costs
SINGLE_WORK = 2e9  # a smaller one saves too few milliseconds to be worth holding on to the rows
SINGLE_COLUMNS_PER_TARGET = 50
NEARLY_SQUARE = 1.2  # such a design is rarely conditioned well enough for float32
EXACT_WORK = 2e5  # up to here, double-double costs less than a millisecond
FREE_WORK, EASY_CONDITION = 4000, 1e3  # beyond that work, an easy problem does without
GOAL = 1e-11
MOST_STEPS = 30
GRAM_RESIDUAL = 1e-4  # a residual sum of squares below this share of the total would cancel

Solver = Callable[[Array], Array]


class System(NamedTuple):
    """`solve(g)` applies (AᵀA + λP)⁺, nearly."""

    solve: Solver
    cross: Array  # AᵀB
    condition: float
    curvature: Curvature
    has_gram: bool = True  # in float64
    solve_basic: Solver | None = None  # for the certificate, if some columns may be dependent


def single_precision_pays(problem: Regression, size: int, solutions: int) -> bool:
    design = problem.design
    return (
        size >= max(SINGLE_SIZE, SINGLE_COLUMNS_PER_TARGET * solutions)
        and max(design.n_rows, design.n_columns) >= NEARLY_SQUARE * size
        and design.stored * size / 2 >= SINGLE_WORK
        and isinstance(design, DenseMatrix)
        and not problem.has_gram
    )


def decompose(problem: Regression, largest: float = np.inf) -> Spectrum:
    return Spectrum.of(problem.whitening(problem.penalty), problem.penalty, largest)


def _is_small(problem: Regression, lam: Array) -> bool:
    return problem.design.stored * len(lam) <= EXACT_WORK


def factored(problem: Regression, lam: Array, budget: Budget) -> System | None:
    """Return a Cholesky factor if one will do, and else a spectrum; None if time is too short."""
    design = problem.design
    if (lam == lam[0]).all():
        diagonal = lam[0] * problem.penalty
        if single_precision_pays(problem, design.n_columns, len(lam)):
            G, cross = design.normal_equations(problem.B, np.float32)
            factor = Cholesky(G, diagonal)
            in_range = np.allclose(G.diagonal(), design.squared_norms, rtol=1e-3, atol=0)
            if in_range and factor.condition <= SINGLE_CONDITION:
                curvature = Curvature(rows=HeldRows(design))
                return System(factor.solve, cross, factor.condition, curvature, has_gram=False)
            if not budget.affords(design.stored * design.n_columns / 2):
                return None
        G, cross = problem.normal_equations
        factor = Cholesky(G, diagonal)
        # Refinement helps neither standard errors, nor a design that only stands for the data.
        is_strict = (_is_small(problem, lam) and lam[0] == 0) or problem.magnitudes is not None
        if factor.condition <= (GRAM_CONDITION if is_strict else DOUBLE_CONDITION):
            return System(factor.solve, cross, factor.condition, Curvature(gram=G))
    if not budget.affords(decomposition_work(design.squared_norms, lam.max() * problem.penalty)):
        return None
    return decomposed(problem, lam, decompose(problem, lam.max()))


def decomposed(problem: Regression, lam: Array, spectrum: Spectrum) -> System:
    return System(
        solve=partial(spectrum.solve, lam=lam),
        cross=problem.normal_equations[1],
        condition=spectrum.condition(problem.design),
        curvature=Curvature(root=spectrum.R),
        solve_basic=partial(spectrum.solve_basic, lam=lam),
    )


def solve(problem: Regression, lam: Array, limits: Limits, keep: bool) -> Fit | None:
    """Solution j is for `lam[j]` and for target j modulo their number. `keep` the residual?"""
    system = factored(problem, lam, limits.budget)
    return None if system is None else refine(problem, lam, system, limits, keep)


def refine(problem: Regression, lam: Array, system: System, limits: Limits, keep: bool) -> Fit:
    """Iterative refinement, until the steps are lost in rounding."""
    design, which = problem.design, problem.cycle(len(lam))
    penalty, cross = problem.penalty[:, None] * lam, system.cross[:, which]

    def from_gram(H: Array) -> Evidence:
        correlations, total = cross - problem.normal_equations[0] @ H, problem.total_squares[which]
        squares, residual = total - column_dots(H, cross + correlations), None
        if (keep and design.is_local) or (squares < GRAM_RESIDUAL * total).any():
            squares, residual = problem.residual(H, keep)
        return Evidence(correlations - penalty * H, squares, residual)

    def from_data(H: Array) -> Evidence:
        return Evidence.from_data(problem, H, lam, keep)

    def exactly(H: Array) -> Evidence:
        residual, squares, negative_gradient, intercept = problem.exact_gradient(H, penalty)
        negative_gradient[design.squared_norms == 0] = 0  # they vary by rounding at most
        is_flat = problem.total_squares[which] == 0  # centring leaves it 1e-48 of its mean
        negative_gradient[:, is_flat] = squares[is_flat] = 0
        return Evidence(negative_gradient, squares, residual, intercept)

    measure, goal = from_data, GOAL
    is_easy = system.condition <= EASY_CONDITION and design.stored * len(lam) > FREE_WORK
    if (_is_small(problem, lam) and not is_easy) or system.condition > DATA_CONDITION:
        measure, goal = exactly, 4 * EPS
    elif system.condition <= GRAM_CONDITION and system.has_gram:
        measure = from_gram

    H, previous = system.solve(cross), np.inf
    scale = np.sqrt(design.squared_norms[:, None] + penalty)
    for steps in range(1, MOST_STEPS + 1):
        evidence = measure(H)
        step = system.solve(evidence.negative_gradient)
        size = (abs(step * scale).max(axis=0) / (abs(H * scale).max(axis=0) + 1e-300)).max()
        # One exact step is always taken: it gives the small coefficients their digits too.
        is_done = size <= goal and (steps > 1 or measure is not exactly)
        if is_done or size > previous / 2 or steps == MOST_STEPS or limits.budget.expired():
            break
        H, previous = H + step, size

    if evidence.intercept is not None and size <= goal:  # the optimum's, of which H is the rounding
        evidence = evidence._replace(intercept=evidence.intercept - design.mean @ step)
    judge = partial(certify, problem, lam, H, evidence, tol=limits.tol, iterations=steps)
    # Where the factor is that well conditioned, a gradient of mere rounding needs no correction.
    if system.condition > SINGLE_CONDITION or not (fit := judge(None)).converged.all():
        if system.solve_basic is not None:
            step = system.solve_basic(evidence.negative_gradient)
        if system.has_gram and system.condition <= DOUBLE_CONDITION:
            product = problem.normal_equations[0] @ step
            fit = judge(Correction(product, abs(column_dots(step, product))))
        else:
            fit = judge(Correction.of_step(design, step))
    fit.curvature = system.curvature
    return fit
