"""Cholesky's factor of the normal equations, followed by iterative refinement.

It wins on a tall design with one λ, unless the columns are nearly dependent.
"""

import numpy as np

from dualfit.data.curvature import Curvature, HeldRows
from dualfit.linalg.cholesky import Cholesky
from dualfit.solvers.ridge import primal
from dualfit.solvers.ridge.primal import Factor, PrimalMethod
from dualfit.solvers.ridge.problem import Problem

IN_RANGE = 1e-3  # a float32 diagonal that is further off has overflowed or underflowed


class PrimalCholesky(PrimalMethod):
    """The Gram matrix and its factor are in float64."""

    name = "cholesky"
    is_final = True

    def factor(self, problem: Problem) -> Factor | None:
        data = problem.data
        lam = problem.lam[0]
        G, cross = data.normal_equations
        if lam == 0 and np.count_nonzero(G.diagonal()) > data.design.n_rows:
            return None  # it is singular
        factor = Cholesky(G, lam * data.penalty)
        # Refinement helps neither standard errors, nor a design that only stands for the data.
        is_strict = (primal.is_small(problem) and lam == 0) or data.magnitudes is not None
        if not factor.condition <= (
            primal.GRAM_CONDITION if is_strict else primal.DOUBLE_CONDITION
        ):
            return None
        factor.expect(len(problem.lam))
        return Factor(factor.solve, cross, factor.condition, Curvature(gram=G), gram=G)


class PrimalCholeskyFloat32(PrimalMethod):
    """Mixed-precision refinement: the Gram matrix, which is most of the work, is in float32."""

    name = "cholesky_float32"

    def factor(self, problem: Problem) -> Factor | None:
        data = problem.data
        design = data.design
        G, cross = design.normal_equations(data.B, np.float32)
        factor = Cholesky(G, problem.lam[0] * data.penalty)
        is_in_range = np.allclose(G.diagonal(), design.squared_norms, rtol=IN_RANGE, atol=0)
        if not (is_in_range and factor.condition <= primal.SINGLE_CONDITION):
            return None
        return Factor(factor.solve, cross, factor.condition, Curvature(rows=HeldRows(design)))
