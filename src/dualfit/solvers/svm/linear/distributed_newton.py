"""The semismooth Newton method on the smoothed primal, in as few passes as possible.

A pass takes (w, b) to the blocks of rows, and brings back their terms of the gradient and of the
Hessian. A trial of the line search is one such pass, and a length that is accepted has thereby
brought the next Newton system too.
"""

import math
import zlib
from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.data.matrix import DataMatrix, Sums
from dualfit.runtime.arrays import EPS, Array, inner
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.svm.linear import smoothed
from dualfit.solvers.svm.linear.augmented_lagrangian import (
    MOST_NEWTON_STEPS,
    PENALTY_GROWTH,
    StepCount,
)
from dualfit.solvers.svm.linear.newton_system import free_gram, solve_in_features
from dualfit.solvers.svm.linear.task import LinearTask
from dualfit.solvers.svm.linear.variables import Extremes, Variables

NOISE_DECREMENT = EPS**1.5  # of the objective's terms: a smaller decrement is their rounding
CLOSED_BRACKET = 0.999  # if the slope is still steep between such near lengths, it is rounding


class _Evaluation(NamedTuple):
    """The smoothed primal at one point."""

    gradient: Array
    G: Array  # as in `FreeGram`
    anchor_move: float
    pieces: int  # a checksum of the piece of the hinge that each variable is on
    mean_slope: float
    largest: Extremes


def _evaluate_block(point: Array, block: DataMatrix, variables: Variables) -> Sums:
    """Set β for this point. Only the rows whose β has changed since the last one are added up."""
    loss = variables.loss
    assert loss is not None
    plane = variables.plane_on(block)
    variables.residual = None
    errors = variables.errors_at(plane, point)
    free, anchor_move = variables.follow_errors(errors)
    beta = variables.beta
    implied = variables.implied(block, afresh=variables.gram is None)
    variables.gram = free_gram(plane, free, loss.slope, variables.gram)
    pieces = zlib.crc32(np.packbits([beta > 0, beta < 0, free]).tobytes())
    largest = variables.extremes(errors)
    return implied, variables.gram.G, anchor_move, pieces, loss.slope.sum(), [largest]


class OnePassNewton:
    """Minimises the stages of one task, with one pass for each point that it tries."""

    penalty_growth = PENALTY_GROWTH

    def __init__(self, task: LinearTask) -> None:
        self._task = task
        self._d = task.matrix.n_columns

    def minimise(
        self, point: Array, accuracy: float, steps: StepCount
    ) -> tuple[Status | None, Extremes]:
        w = point[: self._d]
        now = self._evaluate(point.copy())
        for _ in range(MOST_NEWTON_STEPS):
            if limit := steps.limit():
                return limit, now.largest
            steps.taken += 1
            step = solve_in_features(now.G, self._d, -now.gradient, now.mean_slope)
            decrement = -inner(step, now.gradient)
            if not decrement > NOISE_DECREMENT * (inner(w, w) + now.anchor_move):
                break
            pieces = now.pieces
            length, now = self._line_search(point, step, decrement, steps.budget)
            point += length * step
            if now.pieces == pieces:  # the objective was quadratic all the way
                break
            if smoothed.is_accurate(decrement, length, now.anchor_move, accuracy):
                break
        return None, now.largest

    def _evaluate(self, point: Array) -> _Evaluation:
        task = self._task
        sums = task.matrix.reduce(partial(_evaluate_block, point), task.variables)
        implied, G, anchor_move, pieces, slopes, extremes = sums
        gradient = np.concatenate([point[: self._d], task.totals]) - implied
        largest = Extremes(*np.max(extremes, axis=0).tolist())
        return _Evaluation(gradient, G, anchor_move, pieces, slopes / task.census.size, largest)

    def _line_search(
        self, point: Array, step: Array, decrement: float, budget: Budget
    ) -> tuple[float, _Evaluation]:
        """Return the last length that was tried, and what was found there."""
        penalty_curvature = inner(step[: self._d], step[: self._d])
        low = 0.0
        high = math.inf
        following = 1.0
        for _ in range(smoothed.MOST_TRIALS):
            length = following
            found = self._evaluate(point + length * step)
            slope = inner(step, found.gradient)
            is_flat = abs(slope) <= smoothed.SLOPE_REDUCTION * decrement
            if is_flat or low >= CLOSED_BRACKET * high or budget.expired():
                break
            curvature = float(step @ found.G @ step) + penalty_curvature
            low, high, following = smoothed.next_trial(low, high, length, slope, curvature)
        return length, found
