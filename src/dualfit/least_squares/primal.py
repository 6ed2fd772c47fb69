"""Ridge from the normal equations (AᵀA + λP) h = Aᵀb: factor once, then refine against the data.

With g the negated gradient, d = (AᵀA + λP)⁺g is the step to the optimum and ½gᵀd is the gap. The
factor only has to make these steps converge. The answer is as accurate as g, which comes from the
Gram matrix, from the data, or from the data in double-double, as the condition number asks.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualfit.design.dense import DenseDesign
from dualfit.least_squares.cholesky import Cholesky
from dualfit.least_squares.curvature import Curvature
from dualfit.least_squares.problem import Fit, Regression
from dualfit.least_squares.spectrum import Spectrum
from dualfit.least_squares.whitening import whiten
from dualfit.runtime.arrays import EPS, Array, column_dots

# Condition numbers of the scaled Gram matrix up to which each means gives about twelve digits.
GRAM_CONDITION, DATA_CONDITION = 1e4, 1e7
# And up to which a Cholesky factor makes refinement converge fast.
SINGLE_CONDITION, DOUBLE_CONDITION = 1e5, 1e10
SINGLE_SIZE = 400  # from here on, a float32 Gram matrix saves more than its refinement costs
SINGLE_COLUMNS_PER_TARGET = 50
NEARLY_SQUARE = 1.2  # such a design is rarely conditioned well enough for float32
EXACT_WORK = 2e5  # up to here, double-double costs less than a millisecond
FREE_WORK, EASY_CONDITION = 4000, 1e3  # beyond that work, an easy problem does without
GOAL = 1e-11
MOST_STEPS = 30
GRAM_RESIDUAL = 1e-4  # a residual sum of squares below this share of the total would cancel


class Gradient(NamedTuple):
    pull: Array  # Aᵀr − λPh
    squares: Array
    residual: Array | None = None
    intercept: Array | None = None


class System(NamedTuple):
    """`solve(g)` applies (AᵀA + λP)⁺, nearly."""

    solve: Callable[[Array], Array]
    cross: Array
    condition: float
    curvature: Curvature
    is_single: bool = False


def single_precision_pays(problem: Regression, size: int, solutions: int) -> bool:
    enough = size >= max(SINGLE_SIZE, SINGLE_COLUMNS_PER_TARGET * solutions)
    is_square = max(problem.design.n_rows, problem.design.n_columns) < NEARLY_SQUARE * size
    return (
        enough
        and not is_square
        and isinstance(problem.design, DenseDesign)
        and not problem.has_gram
    )


def decompose(problem: Regression, largest: float = np.inf) -> Spectrum:
    G = problem.normal_equations[0]
    whitening = whiten(problem.design, G, problem.penalty, problem.magnitudes)
    return Spectrum.of(whitening, problem.penalty, largest)


def _system(problem: Regression, lam: Array, spectrum: Spectrum | None, is_small: bool) -> System:
    if spectrum is None and (lam == lam[0]).all():
        diagonal = lam[0] * problem.penalty
        if single_precision_pays(problem, problem.design.n_columns, len(lam)):
            G, cross = problem.design.gram(problem.B, np.float32)
            factor = Cholesky(G, diagonal)
            in_range = np.allclose(G.diagonal(), problem.design.squared_norms, rtol=1e-3, atol=0)
            if in_range and factor.condition <= SINGLE_CONDITION:
                return System(factor.solve, cross, factor.condition, Curvature(gram=G), True)
        G, cross = problem.normal_equations
        factor = Cholesky(G, diagonal)
        # Refinement helps neither standard errors, nor a design that only stands for the data.
        is_strict = (is_small and lam[0] == 0) or problem.magnitudes is not None
        if factor.condition <= (GRAM_CONDITION if is_strict else DOUBLE_CONDITION):
            return System(factor.solve, cross, factor.condition, Curvature(gram=G))
    known = spectrum or decompose(problem, lam.max())
    condition = known.condition(problem.design)
    cross = problem.normal_equations[1]
    return System(lambda g: known.solve(g, lam), cross, condition, Curvature(root=known.R))


def solve(problem: Regression, lam: Array, keep: bool, spectrum: Spectrum | None = None) -> Fit:
    """Solution j is for `lam[j]` and for target j modulo their number. `keep` the residual?"""
    design, which = problem.design, problem.cycle(len(lam))
    is_small = design.stored * len(lam) <= EXACT_WORK
    system = _system(problem, lam, spectrum, is_small)
    penalty, cross = problem.penalty[:, None] * lam, system.cross[:, which]

    def from_gram(H: Array) -> Gradient:
        pull, total = cross - problem.normal_equations[0] @ H, problem.total_squares[which]
        squares, residual = total - column_dots(H, cross + pull), None
        if (keep and design.is_local) or (squares < GRAM_RESIDUAL * total).any():
            squares, residual = problem.residual(H, keep)
        return Gradient(pull - penalty * H, squares, residual)

    def from_data(H: Array) -> Gradient:
        pull, squares, residual = problem.gradient(H, keep)
        return Gradient(pull - penalty * H, squares, residual)

    def exactly(H: Array) -> Gradient:
        residual, squares, pull, intercept = problem.exact_gradient(H, penalty)
        return Gradient(pull, squares, residual, intercept)

    gradient_at, goal = from_data, GOAL
    is_easy = system.condition <= EASY_CONDITION and design.stored * len(lam) > FREE_WORK
    if (is_small and not is_easy) or system.condition > DATA_CONDITION:
        gradient_at, goal = exactly, 4 * EPS
    elif system.condition <= GRAM_CONDITION and not system.is_single:
        gradient_at = from_gram

    H, previous = system.solve(cross), np.inf
    scale = np.sqrt(design.squared_norms[:, None] + penalty)
    for steps in range(1, MOST_STEPS + 1):
        gradient = gradient_at(H)
        step = system.solve(gradient.pull)
        size = (abs(step * scale).max(axis=0) / (abs(H * scale).max(axis=0) + 1e-300)).max()
        # One exact step is always taken: it gives the small coefficients their digits too.
        is_done = size <= goal and (steps > 1 or gradient_at is not exactly)
        if is_done or size > previous / 2 or steps == MOST_STEPS:
            break
        H, previous = H + step, size

    intercept = problem.intercept(H)
    if gradient.intercept is not None:
        intercept = gradient.intercept - design.mean @ step
    gap = np.maximum(column_dots(gradient.pull, step), 0) / 2
    fit = problem.fit(H, lam, gradient.pull, gradient.squares, gap, steps)
    fit.intercept, fit.residual, fit.curvature = intercept, gradient.residual, system.curvature
    return fit
