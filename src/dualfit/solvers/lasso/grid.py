"""The penalties that a LASSO path takes by default, which are those of scikit-learn."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.solvers.lasso import elastic_net

DEFAULT_COUNT = 100
DEFAULT_EPS = 1e-3  # the least penalty over the largest
IDLE_ALPHA = 1e-15  # the largest, where no column is correlated with y and any penalty would do


def requested_penalties(alphas: ArrayLike, l1_ratios: ArrayLike) -> Array | int:
    """Return the user's `alphas` from the largest down, or how many to spread."""
    if not isinstance(alphas, Integral):
        return np.sort(np.array(alphas, float))[::-1]
    if not np.all(l1_ratios):
        raise ValueError("No grid of alphas can be chosen for l1_ratio=0. Give a list of alphas.")
    return int(alphas)


def spread_penalties(problem: Regression, count: int, eps: float, positive: bool) -> Array:
    """Return the LASSO's penalties, evenly spaced in logarithm, from one that keeps no feature."""
    largest = elastic_net.largest_useful_l1(problem, positive) / problem.design.total_weight
    return np.asarray((largest or IDLE_ALPHA) * eps ** np.linspace(0, 1, count))


def path_penalties(
    problem: Regression, alphas: ArrayLike, eps: float, l1_ratio: float, positive: bool
) -> Array:
    """Return an elastic net's decreasing penalties: the given `alphas`, or as many as that."""
    requested = requested_penalties(alphas, l1_ratio)
    if isinstance(requested, int):
        return spread_penalties(problem, requested, eps, positive) / l1_ratio
    return requested
