"""Ridge and least squares with h ≥ 0: find the support as LASSO does, then solve exactly on it."""

import dataclasses

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.data.regression import EXACT_GAP, Regression
from dualfit.runtime.arrays import Array
from dualfit.solvers.lasso import path
from dualfit.solvers.least_squares import Fit, Limits, joined
from dualfit.solvers.ridge import solver as ridge


def solve_positive(problem: Regression, lam: Array, limits: Limits) -> Fit:
    """One λ for each target."""
    limits = dataclasses.replace(limits, tol=EXACT_GAP, start=None)
    if path.gram_pays(problem, len(lam), limits.budget):
        problem.normal_equations  # noqa: B018  (the targets share them)
    local = problem.local()
    fit = joined([_one(local.targets([j]), lam[j : j + 1], limits) for j in range(len(lam))])
    fit.intercept = fit.intercept if local is problem else problem.intercept(fit.coef)
    fit.correlations, _, fit.residual = problem.gradient(fit.coef, True)
    if problem.has_gram:
        fit.curvature = Curvature(gram=problem.normal_equations[0])
    return fit


def _one(problem: Regression, lam: Array, limits: Limits) -> Fit:
    penalties = path.Penalties(np.zeros(1), lam, positive=True)
    fit = path.solve(problem, penalties, limits)
    support = fit.coef[:, 0].nonzero()[0]
    if not len(support) or limits.budget.expired():
        return fit
    exact = ridge.solve(problem.columns(support), lam, Limits(budget=limits.budget))
    if not ((exact.coef > 0).all() and exact.converged.all()):
        return fit
    H = np.zeros(fit.coef.shape)
    H[support] = exact.coef
    polished = path.judged(problem, penalties, H, limits, fit.iterations)
    return polished if polished.converged.all() or not fit.converged.all() else fit
