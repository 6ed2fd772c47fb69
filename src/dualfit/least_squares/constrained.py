"""Ridge and least squares with h ≥ 0: find the support as LASSO does, then solve exactly on it."""

import dataclasses

import numpy as np

from dualfit.least_squares import ridge
from dualfit.least_squares.curvature import Curvature
from dualfit.least_squares.lasso import path
from dualfit.least_squares.problem import EXACT_GAP, Fit, Limits, Regression, joined
from dualfit.runtime.arrays import EPS, Array


def solve_positive(problem: Regression, lam: Array, limits: Limits) -> Fit:
    """One λ for each target."""
    limits = dataclasses.replace(limits, tol=EXACT_GAP, start=None)
    if path.gram_pays(problem, len(lam)):
        problem.normal_equations  # noqa: B018  (the targets share them)
    local = problem.local()
    fit = joined([_one(local.targets([j]), lam[j : j + 1], limits) for j in range(len(lam))])
    fit.intercept = fit.intercept if local is problem else problem.intercept(fit.coef)
    fit.pull, _, fit.residual = problem.gradient(fit.coef, True)
    if problem.has_gram:
        fit.curvature = Curvature(gram=problem.normal_equations[0])
    return fit


def _one(problem: Regression, lam: Array, limits: Limits) -> Fit:
    fit = path.solve(problem, path.Penalties(np.zeros(1), lam, positive=True), limits)
    support = fit.coef[:, 0].nonzero()[0]
    if not len(support) or limits.watch.expired():
        return fit
    exact = ridge.solve(problem.columns(support), lam)
    if (exact.coef > 0).all() and exact.converged.all():
        # Both objectives bound the optimum from above; the first fit's dual bounds it from below.
        fit.gap = np.maximum(fit.gap - np.maximum(fit.primal - exact.primal, 0), exact.gap)
        fit.coef[support], fit.intercept = exact.coef, exact.intercept
        fit.squares, fit.primal = exact.squares, exact.primal
        fit.converged |= fit.primal <= EPS * problem.total_squares  # nothing beats a perfect fit
    return fit
