"""Ridge with more columns than rows, from the dual: (K + λI) α = b, K = AP⁻¹Aᵀ, h = P⁻¹Aᵀα.

Where K cannot carry the problem (columns of very different units, repeated rows with no penalty,
unpenalised columns), a path keeps a few columns in a `border.py`, or else `row_basis.py` takes it.
"""

from functools import partial

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression
from dualfit.linalg.refinement import refinements
from dualfit.runtime.arrays import Array, column_dots
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.ridge.border import Border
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


def deflated(K: Array, u: Array | None, eigenvalue: float) -> Array:
    """Give K this eigenvalue along the unit vector u, where centring left it singular.

    No solution has a part there, so any value will do.
    """
    if u is None:
        return K
    v = (u * eigenvalue**0.5).astype(K.dtype)
    result = np.outer(v, v)
    result += K
    return result


def centring_direction(design: LocalMatrix) -> Array | None:
    """Return √w at unit length, or None if the design is not centred."""
    return design.root / design.total_weight**0.5 if design.centred else None


def coefficients(data: Regression, x: Array, border: Border | None) -> Array:
    """Return h. x is α, and below that the coefficients of any border."""
    n = data.design.n_rows
    H = data.design.rmatmul(x[:n])
    if data.factors is not None:
        H /= np.where(data.factors > 0, data.factors, 1)[:, None]
    if border is not None:
        H[border.columns] = border.directions @ x[n:]
    return H


def refine(
    problem: Problem,
    solve: Solver,
    curvature: Curvature,
    least: float,
    border: Border | None = None,
) -> Fit:
    """Refine α against the data, and certify its h. `solve` applies (K + λI)⁻¹, nearly.

    `least` is about the least eigenvalue of K + λI. With a `border`, `solve` solves the bordered
    system instead, whose unknowns are α and then c.
    """
    data = problem.data
    design = data.design
    lam = problem.lam
    n = design.n_rows
    u = centring_direction(design)

    def measure(x: Array) -> tuple[float, tuple[Array, Evidence, Array, Array]]:
        alpha = x[:n]
        if u is not None:  # rounding must not build up along √w
            alpha -= np.outer(u, u @ alpha)
        H = coefficients(data, x, border)
        evidence = Evidence.from_data(data, H, lam, keep=True)
        dual_residual = evidence.residual - lam * alpha
        size = abs(alpha).max(axis=0) + 1e-300
        if border is not None:
            imbalance = border.V.T @ alpha - border.s[:, None] * x[n:]
            step = solve(np.vstack([dual_residual, imbalance]))
        elif (abs(dual_residual).max(axis=0) < GOAL * least * size).all():  # no step is needed
            return GOAL, (H, evidence, dual_residual, np.empty(0))
        else:
            step = solve(dual_residual)
        return (abs(step[:n]).max(axis=0) / size).max(), (H, evidence, dual_residual, step)

    B = data.B[:, data.cycle(len(lam))]
    start = solve(B if border is None else np.pad(B, [(0, len(border.s)), (0, 0)]))
    for last in refinements(start, measure, lambda found: found[-1], problem.limits.budget):
        if last.error <= GOAL:
            break

    H, evidence, dual_residual, _ = last.residual
    judge = partial(certify, data, lam, H, evidence, tol=problem.limits.tol, iterations=last.steps)
    fit = judge(None)
    if not fit.converged.all():  # take λα for the dual point
        squares = column_dots(dual_residual, dual_residual)
        fit = judge(Correction(design.rmatmul(dual_residual), squares))
    fit.multipliers = last.x[:n]
    fit.curvature = curvature
    return fit
