"""The penalties that a LASSO path takes by default, and when cross-validation needs smaller ones.

The largest is set by the column of the largest units. A column of far smaller ones enters only far
below it, so the grid grows until the cross-validated error has stopped falling.
"""

from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.solvers.lasso import elastic_net

EXTENSION = 10.0  # each reaches so many times lower
MOST_EXTENSIONS = 40  # nanoseconds beside shares need about twenty
LEAST_SLOPE = 2e-3  # of log error against log penalty: about that share of it is left to gain
NEGLIGIBLE = 1e-8  # of the variance: an error so small is not worth lowering
WORTHWHILE = 4  # a squared t statistic: such a column is likely to lower the held-out error


class Curve(NamedTuple):
    """The cross-validated error at each of the decreasing `penalties`."""

    penalties: Array
    errors: Array
    standard_errors: Array


def penalty_grids(
    problem: Regression, alphas: ArrayLike, eps: float, ratios: Array, positive: bool
) -> Array:
    """Return a decreasing grid for each l1 ratio: the given `alphas`, or as many as that."""
    if not isinstance(alphas, Integral):
        return np.tile(np.sort(np.array(alphas, float))[::-1], (len(ratios), 1))
    if not ratios.all():
        raise ValueError("No grid of alphas can be chosen for l1_ratio=0. Give a list of alphas.")
    largest = elastic_net.largest_useful_l1(problem, positive) / problem.design.total_weight
    return np.outer((largest or 1e-15) / ratios, np.geomspace(1, eps, int(alphas)))


def extension(grids: Array) -> Array:
    """Continue each grid, at its own spacing."""
    step = grids[0, 1] / grids[0, 0]
    count = max(round(-np.log(EXTENSION) / np.log(step)), 1)
    return np.outer(grids[:, -1], step ** np.arange(1, count + 1))


def ends_too_soon(problem: Regression, curve: Curve, end: Array, positive: bool) -> bool:
    """Tell whether a smaller penalty may do better. `end` holds the last one's coefficients."""
    design, (penalties, errors, standard_errors) = problem.design, curve
    best = errors.argmin()
    is_perfect = errors[best] <= NEGLIGIBLE * problem.total_squares.mean() / design.total_weight
    if is_perfect or errors[-1] > errors[best] + standard_errors[best]:
        return False
    slope = (errors[-2] / errors[-1] - 1) / np.log(penalties[-2] / penalties[-1])
    if best == len(errors) - 1 and slope > LEAST_SLOPE:
        return True
    # The curve is flat. But a column may be waiting, whose units have kept it out so far.
    if problem.has_gram:
        G, cross = problem.normal_equations
        correlations = cross - G @ end
    else:
        correlations = problem.gradient(end, False)[0]
    correlations = np.maximum(correlations, 0) if positive else correlations
    explained = correlations**2 / (design.squared_norms[:, None] + 1e-300)
    noise = errors[-1] * design.total_weight / design.count  # the residual's vanishes on wide data
    return bool((explained > WORTHWHILE * noise).any())
