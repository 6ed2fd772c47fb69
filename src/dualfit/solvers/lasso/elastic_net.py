"""A path of elastic-net penalties. Those with no l1 part are ridge problems, and solved as such."""

import numpy as np

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.solvers.lasso import path
from dualfit.solvers.lasso.nonnegative import solve_positive
from dualfit.solvers.least_squares import Fit, Limits, joined
from dualfit.solvers.ridge import solver as ridge


def solve(problem: Regression, l1: Array, l2: Array, positive: bool, limits: Limits) -> Fit:
    """`l1` must not increase. Solutions take the targets in turn, for each penalty in turn."""
    targets, count = problem.n_targets, np.count_nonzero(l1) if problem.penalty.any() else 0
    fits = []
    if count:
        fits.append(path.solve(problem, path.Penalties(l1[:count], l2[:count], positive), limits))
    if positive:
        fits += [solve_positive(problem, lam.repeat(targets), limits) for lam in l2[count:]]
    elif count < len(l1):
        fits.append(ridge.solve(problem, l2[count:].repeat(targets), limits))
    return fits[0] if len(fits) == 1 else joined(fits)


def largest_useful_l1(problem: Regression, positive: bool) -> float:
    """From here on, every penalised coefficient is zero."""
    free = (problem.penalty == 0).nonzero()[0]
    if len(free):
        problem = problem.local()
        unpenalised, zero = problem.columns(free), np.zeros(1)
        H = solve(unpenalised, zero, zero, positive, Limits()).coef
        pull = problem.design.rmatmul(problem.B - unpenalised.design.matmul(H))
    elif problem.has_gram or not problem.design.is_local:
        pull = problem.normal_equations[1]
    else:
        pull = problem.design.rmatmul(problem.B)
    pull = pull[problem.penalty > 0]
    pull = pull if positive else abs(pull)
    return float((pull / problem.penalty[problem.penalty > 0, None]).max(initial=0))
