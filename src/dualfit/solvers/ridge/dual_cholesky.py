"""Cholesky's factor of the dual system K + λI, followed by iterative refinement.

It wins on a wide design with one λ, if the columns have similar units.
"""

import numpy as np

from dualfit.data.curvature import Curvature, HeldRows
from dualfit.data.regression import Regression
from dualfit.linalg.cholesky import Cholesky
from dualfit.runtime.arrays import Array
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.ridge import dual, primal
from dualfit.solvers.ridge.batches import in_batches
from dualfit.solvers.ridge.cholesky import IN_RANGE
from dualfit.solvers.ridge.problem import DirectMethod, Problem


class DualCholesky(DirectMethod):
    """K and its factor are in float64."""

    name = "dual_cholesky"
    dtype: type = np.float64
    largest_condition = dual.DOUBLE_CONDITION

    def solve(self, problem: Problem) -> Fit | None:
        data = problem.data
        design = data.design
        K = dual.row_gram(data, self.dtype)
        trace = float(K.trace())
        expected = (design.squared_norms / data.penalty).sum()
        deflated = dual.deflated(K, dual.centring_direction(design), trace / design.n_rows)
        factor = Cholesky(deflated, problem.lam[0], scaled=False)
        del deflated  # refinement may need its room
        is_in_range = abs(trace - expected) <= IN_RANGE * expected
        if not (is_in_range and factor.condition <= self.largest_condition):
            return None
        factor.expect(len(problem.lam))
        curvature = self._curvature(data, K)
        least = trace / design.n_rows / factor.condition
        return in_batches(
            problem, lambda part, _: dual.refine(part, factor.solve, curvature, least)
        )

    def _curvature(self, data: Regression, K: Array) -> Curvature:
        return Curvature(row_gram=K)


class DualCholeskyFloat32(DualCholesky):
    """Mixed-precision refinement: K, which is most of the work, is in float32."""

    name = "dual_cholesky_float32"
    dtype = np.float32
    largest_condition = primal.SINGLE_CONDITION

    def _curvature(self, data: Regression, K: Array) -> Curvature:
        return Curvature(rows=HeldRows(data.design, True, dual.column_scales(data)))
