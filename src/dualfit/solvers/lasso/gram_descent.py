"""Coordinate descent on a Gram matrix: the covariance updates of Friedman, Hastie and Tibshirani.

It wins along an elastic-net path with a large, well-conditioned support. There l2 changes with each
penalty, so the active-set method would factorise afresh, while descent needs only a few epochs.
"""

import math

import numpy as np

from dualfit.linalg.vectors import subtract
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.jit import jit
from dualfit.solvers.lasso.certificate import TINY, Measures, is_within, measures_on_gram
from dualfit.solvers.lasso.gram import Gram
from dualfit.solvers.lasso.penalty import Penalty, soft_threshold
from dualfit.solvers.least_squares import Limits

NAME = "gram_descent"
SUPPORT_PER_EPOCH = 8  # signs that are still moving after support / 8 epochs will take far longer
EPOCHS_PER_CHECK = 4  # the violation after a single epoch is too erratic to give a rate


@jit
def _epoch(G: Array, penalty: Penalty, h: Array, correlations: Array) -> int:
    """Minimise along each coordinate in turn, and return how many changed their sign."""
    flips = 0
    for j in range(len(h)):
        change = soft_threshold(penalty, j, correlations[j] + G[j, j] * h[j], G[j, j]) - h[j]
        if change != 0:
            if h[j] * (h[j] + change) <= 0:
                flips += 1
            h[j] += change
            subtract(correlations, change, G[j])
    return flips


def settle_signs(
    gram: Gram, penalty: Penalty, h: Array, correlations: Array, budget: Budget
) -> None:
    """Descend while that changes signs for less than the active-set method would pay for them."""
    for _ in range(int(np.count_nonzero(h)) // (SUPPORT_PER_EPOCH * EPOCHS_PER_CHECK)):
        if budget.expired():
            return
        flips = sum(_epoch(gram.G, penalty, h, correlations) for _ in range(EPOCHS_PER_CHECK))
        if flips < EPOCHS_PER_CHECK:  # admitting or dropping a column takes about an epoch
            return


def descend(
    gram: Gram,
    penalty: Penalty,
    h: Array,
    correlations: Array,
    limits: Limits,
    most_steps: int,
    horizon: float,
) -> tuple[int, bool]:
    """Improve h and its `correlations`, while the rate promises an end within `horizon` epochs.

    Return the epochs, and whether they met the tolerance.
    """
    epochs = 0
    last_violation = math.inf
    while epochs + EPOCHS_PER_CHECK < most_steps and not limits.budget.expired():
        for _ in range(EPOCHS_PER_CHECK):
            _epoch(gram.G, penalty, h, correlations)
        epochs += EPOCHS_PER_CHECK
        measures = Measures(*measures_on_gram(gram, penalty, h, correlations))
        if is_within(limits.tol / 2, measures, gram.total_squares):  # half is left for rounding
            return epochs, True
        rate = min(measures.violation / last_violation, 1)
        error = max(measures.gap, measures.violation * measures.primal)
        if not error * rate ** (horizon / EPOCHS_PER_CHECK) <= limits.tol * measures.primal:
            break
        last_violation = measures.violation + TINY
    return epochs, False
