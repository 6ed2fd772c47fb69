"""Solve ridge and least squares: run the plan, and mend what a shared factor left short."""

import numpy as np

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.status import Status
from dualfit.solvers import loop
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import plan
from dualfit.solvers.ridge.problem import Problem


def solve(data: Regression, lam: Array, limits: Limits | None = None, *, keep: bool = False) -> Fit:
    """Solution j is for `lam[j]` and target j modulo their number. `keep` asks for the residual."""
    problem = Problem.of(data, lam, limits or Limits(), keep)
    fit = _run_plan(problem)
    if fit.status is Status.STALLED and not problem.has_one_penalty:
        mend(fit, problem)
    return fit


def _run_plan(problem: Problem) -> Fit:
    fit, status, method = loop.solve(problem, plan.plan(problem), problem.limits.budget)
    fit.status = status
    fit.method = method
    return fit


def mend(fit: Fit, problem: Problem) -> None:
    """Give each λ that a shared spectrum left short a factor of its own.

    A λ some 1e30 times a column's squared norm magnifies the rounding of the spectrum's directions.
    """
    targets = problem.data.n_targets
    for value in np.unique(problem.lam[~fit.converged]):
        lam = np.full(targets, value)
        own = _run_plan(problem._replace(lam=lam))
        for j in np.flatnonzero((problem.lam == value) & ~fit.converged).tolist():
            if own.converged[j % targets]:
                fit.put(j, own, j % targets)


def dual_coefficients(data: Regression, fit: Fit, lam: Array) -> Array | None:
    """Return α with P·coef = (X − mean)ᵀα, or None if it is unknown. One target has a vector.

    It is the weighted residual over λ, and overwrites the fit's residual.
    """
    multipliers = fit.multipliers
    if multipliers is None:
        if fit.residual is None or not lam.all():
            return None
        multipliers = np.divide(fit.residual, lam, out=fit.residual)
    if data.design.weights is not None:
        multipliers = multipliers * data.design.root[:, None]
    return multipliers[:, 0] if len(lam) == 1 else multipliers
