"""Ridge with more columns than rows, from the dual: (K + λI) α = b, K = AP⁻¹Aᵀ, h = P⁻¹Aᵀα.

Where K cannot carry the problem (columns of very different units, repeated rows with no penalty,
unpenalised columns), `row_basis.py` takes it.
"""

from functools import partial

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.linalg.refinement import refinements
from dualfit.runtime.arrays import Array, column_dots
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.ridge.certificate import Correction, Evidence, certify
from dualfit.solvers.ridge.primal import GOAL, Solver
from dualfit.solvers.ridge.problem import Problem

DOUBLE_CONDITION = 1e8  # of K + λI. There is no double-double here, so h keeps half its digits.


def column_scales(data: Regression) -> Array | None:
    """Return P^(−½), or None if it is the identity."""
    return None if data.factors is None else data.factors**-0.5


def row_gram(data: Regression, dtype: type) -> Array:
    """Return K."""
    with np.errstate(over="ignore", invalid="ignore"):  # float32 out of range fails its checks
        return data.design.row_gram(column_scales(data), dtype)


def deflated(design: LocalMatrix, K: Array, eigenvalue: float) -> Array:
    """Give K this eigenvalue along √w, where centring left it singular.

    No solution has a part there, so any value will do.
    """
    if not design.centred:
        return K
    u = (design.root * (eigenvalue / design.total_weight) ** 0.5).astype(K.dtype)
    return np.asarray(K + u[:, None] * u)


def refine(problem: Problem, solve: Solver, curvature: Curvature) -> Fit:
    """Refine α against the data, and certify its h. `solve` applies (K + λI)⁻¹, nearly."""
    data = problem.data
    design = data.design
    lam = problem.lam

    def measure(alpha: Array) -> tuple[float, tuple[Array, Evidence, Array, Array]]:
        if design.centred:  # rounding must not build up along √w
            alpha -= np.outer(design.root, design.root @ alpha / design.total_weight)
        H = design.rmatmul(alpha) / data.penalty[:, None]
        evidence = Evidence.from_data(data, H, lam, keep=True)
        dual_residual = evidence.residual - lam * alpha
        step = solve(dual_residual)
        sizes = abs(step).max(axis=0) / (abs(alpha).max(axis=0) + 1e-300)
        return sizes.max(), (H, evidence, dual_residual, step)

    start = solve(data.B[:, data.cycle(len(lam))])
    for last in refinements(start, measure, lambda found: found[-1], problem.limits.budget):
        if last.error <= GOAL:
            break

    H, evidence, dual_residual, _ = last.residual
    judge = partial(certify, data, lam, H, evidence, tol=problem.limits.tol, iterations=last.steps)
    fit = judge(None)
    if not fit.converged.all():  # take λα for the dual point
        squares = column_dots(dual_residual, dual_residual)
        fit = judge(Correction(design.rmatmul(dual_residual), squares))
    fit.multipliers = last.x
    fit.curvature = curvature
    return fit
