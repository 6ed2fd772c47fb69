"""Solve ridge and least squares: run the plan, and mend what a shared factor left short."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.status import Status
from dualfit.solvers import loop
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import plan
from dualfit.solvers.ridge.problem import Problem

DEFERRED_VALUES = 2**20  # fewer multipliers take only milliseconds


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


def defers_dual(data: Regression) -> bool:
    """Tell whether α is better left until it is wanted.

    With more targets than columns, it takes a third of the fit, and X is the smaller to keep.
    """
    design = data.design
    is_large = design.n_rows * data.n_targets >= DEFERRED_VALUES
    is_tall = design.n_columns <= min(design.n_rows, data.n_targets)
    return is_large and is_tall and data.n_targets > 1 and not design.costs.round_trip


def deferred_dual(data: Regression, fit: Fit, lam: Array) -> Callable[[], Array]:
    """Return a function that gives α, from copies of the data."""
    B = data.B.copy() if data.B is data.Y else data.B
    return partial(_dual_of_residual, data.design.detached(), B, fit.coef.copy(), lam)


def _dual_of_residual(design: LocalMatrix, B: Array, H: Array, lam: Array) -> Array:
    return np.asarray((B - design.matmul(H)) * design.root[:, None] / lam)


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
