"""Estimate the error of a residual that is kept up to date with a float32 kernel."""

import math

import numpy as np

from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array
from dualfit.solvers.svm.gap import sides
from dualfit.solvers.svm.iterates import Point
from dualfit.solvers.svm.problem import Problem
from dualfit.solvers.svm.smo.active import ActiveSet

NOISE_MARGIN = 4  # float32 serves while the violation is this many times its noise
SAMPLED_VARIABLES = 64
UNSAMPLED = 2  # the worst error of all the variables, over that of the sample


class Noise:
    """Adds up a bound, and measures the truth once that bound is in the way.

    The bound is far too high for a narrow kernel, where few of the changes reach any one row.
    """

    def __init__(
        self, rough: KernelMatrix, exact: KernelMatrix, problem: Problem, known: Point
    ) -> None:
        """`known` is a β with its residual by the `exact` kernel."""
        self._rough = rough
        self._exact = exact
        self._problem = problem
        self._known = known
        self.level = 0.0

    def count(self, rows: Array, change: Array) -> None:
        """Allow for a change of the variables at these rows. Independent errors add in squares."""
        if self._rough is not self._exact and change.any():
            magnitudes = self._rough.magnitudes[rows]
            errors = self._rough.rounding * magnitudes[change != 0].max() * magnitudes * change
            self.level = math.sqrt(self.level**2 + (errors * errors).sum())

    def hides(self, violation: float, active: ActiveSet, aim: float) -> bool:
        """Tell whether this violation of the `active` set, which has this `aim`, may be noise."""
        if violation < NOISE_MARGIN * self.level:
            self.level = min(self.level, UNSAMPLED * self._sampled_error(active, aim))
        return violation < NOISE_MARGIN * self.level

    def _sampled_error(self, active: ActiveSet, aim: float) -> float:
        sample = slice(None, None, len(active) // SAMPLED_VARIABLES + 1)
        variables = active.variables[sample]
        rows = self._problem.rows
        change = active.beta - self._known.beta
        moved = np.flatnonzero(change)
        values = self._exact.matvec(rows[variables], rows[moved], change[moved])
        residual = self._known.residual[variables] - values + aim * sides(active.problem)[sample]
        return float(abs(residual - active.residual[sample]).max())
