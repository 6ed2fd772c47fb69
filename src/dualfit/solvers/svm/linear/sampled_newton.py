"""Newton's method on a sample of the rows, for rows that are costly to write out.

A *round* draws the rows near a bend of the hinge, and a few of the others, each standing for the
inverse of its probability. It writes out their features, and minimises

    ½‖w‖² + (the tangent of all the rows' loss) + (the sample's loss, less its own tangent).

That has the true gradient at the present point, as in Johnson and Zhang's variance reduction. It is
the true objective for as long as only rows that were certain to be drawn reach a bend. One pass
then takes the step to all the rows, and a line search on their errors keeps it safe. The way of
sampling is our own.

Only the sample and a few vectors travel from a block, so its traffic does not grow with the rows.
"""

import math
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from dualfit.data.duplicates import scrambled
from dualfit.data.forms import matrix_about
from dualfit.data.mapped import FeatureMap, MappedMatrix
from dualfit.data.matrix import DataMatrix, Sums
from dualfit.data.shards import stacked
from dualfit.runtime.arrays import Array, inner
from dualfit.runtime.status import Status
from dualfit.solvers.svm.linear import smoothed
from dualfit.solvers.svm.linear.augmented_lagrangian import StepCount
from dualfit.solvers.svm.linear.plane import Plane
from dualfit.solvers.svm.linear.semismooth_newton import Screening
from dualfit.solvers.svm.linear.smoothed import TINY, NewtonState, Smoothed
from dualfit.solvers.svm.linear.task import LinearTask
from dualfit.solvers.svm.linear.variables import Extremes, Variables

MOST_ROUNDS = 12  # in a stage: more mean that rounding keeps the gradient from falling
SOUND_LENGTH = 0.5  # a shorter step shows that the sample misled, so the stage takes another
GAP_SHARE = 0.2  # of the gap that `tol` allows, for the gradient's part of it
SAMPLE_ACCURACY = 1e-3  # of the sample's own problem, which is in any case only an estimate
SLOPE_REDUCTION = 0.3  # ends the line search; on a cluster, each trial is a round trip
BINS_PER_OCTAVE = 4  # of the histogram of scores, which sets the sample's size to within a tenth
OCTAVES = 2 * 128  # that it spans


class _Survey(NamedTuple):
    """The smoothed primal at the present point."""

    gradient: Array
    loss: float  # Σβe, which is near that of the plain hinge
    counts: Array  # of the variables, by their scores


def _scores(variables: Variables) -> Array:
    """Return how much each variable matters to the next step: more, the nearer it is to a bend."""
    loss = variables.loss
    assert loss is not None
    assert variables.errors is not None
    prices = variables.prices
    width = prices / (loss.slope + TINY)
    return np.asarray(prices / (np.maximum(loss.distances(variables.errors), 0) + width) ** 2)


def _bins(scores: Array) -> Array:
    octaves = np.log2(scores + TINY) + OCTAVES / 2
    return np.asarray((BINS_PER_OCTAVE * octaves).clip(0, BINS_PER_OCTAVE * OCTAVES - 1), np.intp)


def _survey_block(point: Array, block: DataMatrix, variables: Variables) -> Sums:
    if variables.errors is None:
        variables.errors = variables.errors_at(variables.plane_on(block), point)
    variables.residual = None
    variables.follow_errors(variables.errors)
    counts = np.bincount(_bins(_scores(variables)), minlength=BINS_PER_OCTAVE * OCTAVES)
    return variables.implied(block), inner(variables.beta, variables.errors), counts


def _probabilities(counts: Array, size: int) -> Array:
    """Return min(1, rate · score) for each bin, at the rate that draws about `size` variables."""
    levels = 2.0 ** (np.arange(len(counts)) / BINS_PER_OCTAVE)
    by_certain_bin = np.minimum(levels / levels[:, None], 1)
    is_affordable = by_certain_bin @ counts <= size
    if counts.sum() <= size or not is_affordable.any():
        return np.full(len(counts), min(size / max(counts.sum(), 1), 1.0))
    return np.asarray(by_certain_bin[is_affordable.argmax()])


def _draw_block(probabilities: Array, seed: int, block: DataMatrix, variables: Variables) -> Sums:
    """Return, in lists, the drawn rows, and a table of their weighted loss and their errors."""
    assert isinstance(block, MappedMatrix)
    assert variables.loss is not None
    assert variables.errors is not None
    own = probabilities[_bins(_scores(variables))]
    uniform = scrambled(np.arange(len(own), dtype=np.uint64), seed) / 2.0**64
    drawn = np.flatnonzero(uniform <= own)
    table = np.vstack([variables.loss.take(drawn) / own[drawn], variables.errors[drawn]])
    return [block.X.X[variables.posed.rows[drawn]]], [table]


def _step_block(step: Array, block: DataMatrix, variables: Variables) -> Sums:
    variables.change = variables.plane_on(block).values(step)
    return _slopes(1.0, variables)


def _slopes(length: float, variables: Variables) -> Sums:
    assert variables.loss is not None
    assert variables.errors is not None
    assert variables.change is not None
    return smoothed.derivatives(variables.loss, variables.errors, variables.change, length)


def _move(length: float, variables: Variables) -> None:
    assert variables.errors is not None
    assert variables.change is not None
    variables.errors = variables.errors - length * variables.change
    variables.change = None
    variables.follow_errors(variables.errors)


def _extremes(variables: Variables) -> Sums:
    assert variables.errors is not None
    return ([variables.extremes(variables.errors)],)


class SampledNewton:
    """Minimises the stages of one task, whose rows have these features."""

    penalty_growth = 6  # more than usual, since a round costs far more than the steps within it

    def __init__(self, task: LinearTask, feature_map: FeatureMap) -> None:
        self._task = task
        self._map = feature_map
        self._d = task.matrix.n_columns
        self._rounds = 0

    def minimise(
        self, point: Array, accuracy: float, steps: StepCount
    ) -> tuple[Status | None, Extremes]:
        task = self._task
        for taken in range(MOST_ROUNDS):
            survey = self._survey(point)
            is_exact = taken > 0 and self._is_stationary(point, survey)
            if (limit := steps.limit()) or is_exact:
                break
            step = self._sampled_step(point, survey, steps)
            decrement = -inner(step, survey.gradient)
            if (limit := steps.limit()) is Status.TIME_LIMIT or not decrement > 0:
                break
            length = self._line_search(step, decrement)
            point += length * step
            task.variables.update(partial(_move, length))
            if limit or (accuracy and length >= SOUND_LENGTH):
                break
        (extremes,) = task.variables.total(_extremes)
        task.variables.update(methodcaller("end_stage"))
        return limit, Extremes(*np.max(extremes, axis=0).tolist())

    def _survey(self, point: Array) -> _Survey:
        task = self._task
        on_block = partial(_survey_block, point.copy())
        implied, loss, counts = task.matrix.reduce(on_block, task.variables)
        return _Survey(np.append(point[: self._d], task.totals) - implied, loss, counts)

    def _is_stationary(self, point: Array, survey: _Survey) -> bool:
        """Tell whether ½‖w − Aᵀβ‖², which is part of the gap, is well within the tolerance."""
        w = point[: self._d]
        allowed = GAP_SHARE * self._task.settings.tol * (inner(w, w) / 2 + survey.loss)
        return inner(survey.gradient, survey.gradient) / 2 <= allowed

    def _sampled_step(self, point: Array, survey: _Survey, steps: StepCount) -> Array:
        """Return the step to the minimum of the sampled objective."""
        task = self._task
        self._rounds += 1
        probabilities = _probabilities(survey.counts, self._map.sample_size)
        on_block = partial(_draw_block, probabilities, self._rounds)
        rows, tables = task.matrix.reduce(on_block, task.variables)
        *loss, errors = np.hstack(tables)
        n = len(errors)
        threads = task.matrix.threads
        matrix = matrix_about(
            self._map.features(stacked(rows), threads), np.zeros(self._d), threads
        )
        plane = Plane(matrix, np.arange(n), np.array([0, n][: len(task.totals) + 1]))
        now = NewtonState(
            point.copy(), self._d, np.empty(len(point)), errors, np.zeros(n), np.zeros(n, bool)
        )
        smoothed.set_multipliers(Smoothed(*loss), errors, now.beta, now.free)
        linear = survey.gradient + plane.transposed(now.beta)
        linear[: self._d] -= point[: self._d]
        Screening(matrix, plane, None).minimise(
            Smoothed(*loss), linear, now, SAMPLE_ACCURACY, steps
        )
        return np.asarray(now.point - point)

    def _line_search(self, step: Array, decrement: float) -> float:
        task = self._task
        curvature = inner(step[: self._d], step[: self._d])
        first, second = task.matrix.reduce(partial(_step_block, step), task.variables)
        low = 0.0
        high = math.inf
        length = 1.0
        for _ in range(smoothed.MOST_TRIALS):
            slope = first - decrement + length * curvature
            if abs(slope) <= SLOPE_REDUCTION * decrement:
                break
            low, high, length = smoothed.next_trial(low, high, length, slope, second + curvature)
            first, second = task.variables.total(partial(_slopes, length))
        return length
