"""A path of elastic-net penalties. Those with no l1 part are ridge problems, and solved as such."""

import numpy as np

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.solvers.lasso import path
from dualfit.solvers.lasso.nonnegative import solve_positive
from dualfit.solvers.lasso.penalty import Penalties
from dualfit.solvers.least_squares import Fit, Limits, joined
from dualfit.solvers.ridge import solver as ridge


def solve(problem: Regression, l1: Array, l2: Array, positive: bool, limits: Limits) -> Fit:
    """Return the solutions for each target at the first penalty, then at the second, and so on.

    `l1` must not increase.
    """
    targets = problem.n_targets
    with_l1 = np.count_nonzero(l1) if problem.penalty.any() else 0
    fits = []
    if with_l1:
        fits.append(path.solve(problem, Penalties(l1[:with_l1], l2[:with_l1], positive), limits))
    if positive:
        fits += [solve_positive(problem, lam.repeat(targets), limits) for lam in l2[with_l1:]]
    elif with_l1 < len(l1):
        fits.append(ridge.solve(problem, l2[with_l1:].repeat(targets), limits))
    return fits[0] if len(fits) == 1 else joined(fits)


def largest_useful_l1(problem: Regression, positive: bool) -> float:
    """Return the least l1 at which every penalised coefficient is zero."""
    is_penalised = problem.penalty > 0
    if not is_penalised.all():
        problem = problem.local()
        unpenalised = problem.columns((~is_penalised).nonzero()[0])
        H = solve(unpenalised, np.zeros(1), np.zeros(1), positive, Limits()).coef
        correlations = problem.design.rmatmul(problem.B - unpenalised.design.matmul(H))
    elif problem.has_gram or problem.design.costs.round_trip:  # AᵀB comes with the Gram matrix
        correlations = problem.normal_equations[1]
    else:
        correlations = problem.design.rmatmul(problem.B)
    sizes = correlations[is_penalised] if positive else abs(correlations[is_penalised])
    return float((sizes / problem.penalty[is_penalised, None]).max(initial=0))
