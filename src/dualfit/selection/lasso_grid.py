"""The penalties of a LASSO search, and when it needs smaller ones.

The largest is set by the column of the largest units. A column of far smaller ones enters only far
below it, so the default grid grows until the cross-validated error has stopped falling. That rule
is our own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.selection.grid import Axis, Curve, Edge, Parameters
from dualfit.selection.scoring import standard_error
from dualfit.solvers.lasso import elastic_net

EXTENSION = 10.0  # each reaches a decade lower, which is short work from a warm start
MOST_EXTENSIONS = 40  # nanoseconds beside shares need about twenty
LEAST_SLOPE = 2e-3  # of log error against log penalty: about that share of it is left to gain
NEGLIGIBLE = 1e-8  # of the variance: an error so small is not worth lowering
WORTHWHILE = 4  # a squared t statistic: such a column is likely to lower the held-out error
RIDGE_RATIO = 1e-3  # no penalty empties a model with l1_ratio=0, so it takes this ratio's grid


@dataclass(frozen=True)
class LassoAxis(Axis):
    """Penalties that the user gave. `l1_ratio` holds unless the grid has an axis for it."""

    problem: Regression
    positive: bool
    l1_ratio: float

    def _ratio(self, others: Parameters) -> float:
        return others.get("l1_ratio", self.l1_ratio)

    def is_open(self, edge: Edge, curve: Curve) -> bool:
        """Tell whether a penalty beyond this edge would change the model."""
        if edge is Edge.LOWER:
            return True
        l1 = self.values_at(curve.others).max() * self._ratio(curve.others)
        largest = elastic_net.largest_useful_l1(self.problem, self.positive)
        return bool(l1 * self.problem.design.total_weight < largest)


class SpreadLassoAxis(LassoAxis):
    """Penalties down from the one that keeps no feature. `values` are those for l1_ratio=1."""

    def values_at(self, others: Parameters) -> Array:
        return self.values / (self._ratio(others) or RIDGE_RATIO)

    def is_open(self, edge: Edge, curve: Curve) -> bool:
        return edge is Edge.LOWER


@dataclass(frozen=True)
class GrowingLassoAxis(SpreadLassoAxis):
    """The default: it goes on downwards, at its own spacing, while that may lower the error."""

    #: Gives the coefficients on all the rows, on a curve's line, at its last penalty.
    last_coefficients: Callable[[Curve, float], Array]
    extensions: int = 0
    may_grow: ClassVar[bool] = True

    def grown(self, curve: Curve) -> Axis | None:
        if self.extensions == MOST_EXTENSIONS or not self._ends_too_soon(curve):
            return None
        step = self.values[1] / self.values[0]
        count = max(round(-np.log(EXTENSION) / np.log(step)), 1)
        values = np.append(self.values, self.values[-1] * step ** np.arange(1, count + 1))
        return replace(self, values=values, extensions=self.extensions + 1)

    def is_open(self, edge: Edge, curve: Curve) -> bool:
        return edge is Edge.LOWER and self.extensions == MOST_EXTENSIONS

    def _ends_too_soon(self, curve: Curve) -> bool:
        """Tell whether a smaller penalty may do better. It follows errors, whatever the scorer."""
        errors = curve.squared_errors.mean(axis=1)
        best = errors.argmin()
        variance = self.problem.total_squares.mean() / self.problem.design.total_weight
        if errors[best] <= NEGLIGIBLE * variance:
            return False
        if errors[-1] > errors[best] + standard_error(curve.squared_errors[best]):
            return False
        slope = (errors[-2] / errors[-1] - 1) / np.log(self.values[-2] / self.values[-1])
        if best == len(errors) - 1 and slope > LEAST_SLOPE:
            return True
        coef = self.last_coefficients(curve, self.values_at(curve.others)[-1])
        return self._has_waiting_column(coef, errors[-1])

    def _has_waiting_column(self, coef: Array, held_out_error: float) -> bool:
        """Tell whether a column that only its small units have kept out would explain much."""
        problem = self.problem
        design = problem.design
        if problem.has_gram:
            G, cross = problem.normal_equations
            correlations = cross - G @ coef
        else:
            correlations = problem.gradient(coef, False)[0]
        if self.positive:
            correlations = np.maximum(correlations, 0)
        # The residual would understate the noise: on wide data it vanishes.
        noise = held_out_error * design.total_weight / design.count
        explained = correlations**2 / (design.squared_norms[:, None] + 1e-300)
        return bool((explained > WORTHWHILE * noise).any())
