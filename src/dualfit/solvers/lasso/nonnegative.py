"""Ridge and least squares with h ≥ 0.

LASSO's plan, with l1 = 0, finds the support. Ridge's plan then solves on it, to ridge's accuracy.
"""

from dataclasses import replace

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.data.regression import EXACT_GAP, Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import joined_names
from dualfit.solvers.lasso import path
from dualfit.solvers.lasso.penalty import Penalties
from dualfit.solvers.least_squares import Fit, Limits, joined
from dualfit.solvers.ridge import solver as ridge


def solve_positive(problem: Regression, lam: Array, limits: Limits) -> Fit:
    """Solve for each target, at its own λ."""
    limits = replace(limits, tol=EXACT_GAP, start=None)
    curvature = Curvature()
    if path.gram_pays(problem, len(lam), limits.budget):
        curvature = Curvature(gram=problem.normal_equations[0])  # `targets` passes it on to each
    local = problem.local()
    fit = joined([_solve_one(local.targets([j]), lam[j : j + 1], limits) for j in range(len(lam))])
    if local is not problem:
        fit.intercept = problem.intercept(fit.coef)
    fit.correlations, _, fit.residual = problem.gradient(fit.coef, True)
    fit.curvature = curvature
    return fit


def _solve_one(problem: Regression, lam: Array, limits: Limits) -> Fit:
    penalties = Penalties(np.zeros(1), lam, positive=True)
    fit = path.solve(problem, penalties, limits)
    support = fit.coef[:, 0].nonzero()[0]
    if not len(support) or limits.budget.expired():
        return fit
    on_support = ridge.solve(problem.columns(support), lam, Limits(budget=limits.budget))
    if not ((on_support.coef > 0).all() and on_support.converged.all()):
        return fit
    H = np.zeros(fit.coef.shape)
    H[support] = on_support.coef
    polished = path.judge(problem, penalties, H, limits.tol)
    if fit.converged.all() and not polished.converged.all():
        return fit
    method = joined_names([fit.method, on_support.method])
    return replace(polished, iterations=fit.iterations, status=fit.status, method=method)
