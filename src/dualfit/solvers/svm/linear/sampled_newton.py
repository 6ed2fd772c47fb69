"""Newton's method for rows that are costly to write out, such as a kernel's features.

It holds only a sample of them at a time. A *round* finds a step in one of three ways:

| when | the step |
|---|---|
| At first | To the minimum of a uniform sample's objective. |
| Many rows are free | A quasi-Newton step, by BFGS from the Hessian of a sample. |
| Few are | To the minimum of the true objective's tangent, plus how a sample bends away from it. |

The last has the true gradient, as in Johnson and Zhang's variance reduction. It is the true
objective for as long as only rows that were certain to be drawn reach a bend. One pass then takes
the step to all the rows, and a line search on their errors keeps it safe.

Only samples and a few vectors travel from a block, so its traffic does not grow with the rows.
"""

import math
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from dualfit.data.forms import matrix_about
from dualfit.data.local import LocalMatrix
from dualfit.data.mapped import FeatureMap
from dualfit.data.matrix import DataMatrix, Sums
from dualfit.data.shards import stacked
from dualfit.linalg.bfgs import LimitedMemoryBFGS
from dualfit.linalg.cholesky import Cholesky
from dualfit.runtime.arrays import EPS, Array, Matrix, inner
from dualfit.runtime.status import Status
from dualfit.solvers.svm.linear import row_sample, smoothed
from dualfit.solvers.svm.linear.augmented_lagrangian import StepCount
from dualfit.solvers.svm.linear.plane import Plane
from dualfit.solvers.svm.linear.semismooth_newton import Screening
from dualfit.solvers.svm.linear.smoothed import NewtonState
from dualfit.solvers.svm.linear.task import LinearTask
from dualfit.solvers.svm.linear.variables import Extremes, Variables

MOST_ROUNDS = 30  # in a stage: more mean that samples mislead, as among very many equal rows
FEW_FREE = 0.25  # of the sample's size: so many leave it room for the rows that come near
SOUND_LENGTH = 0.5  # a shorter step shows that the sample misled, so the stage takes another
LOOSE_ACCURACY = 15  # times the usual accuracy of a stage, since the next one's rounds gain more
GAP_SHARE = 0.2  # of the gap that `tol` allows, for the gradient's part of it
SAMPLE_ACCURACY = 1e-3  # of the sample's own problem, which is in any case only an estimate
FIRST_ACCURACY = 1e-2  # the first sample's is only a start
FIRST_SHARE = 0.5  # of the sample's size
HESSIAN_SHARE = 0.6  # likewise, which leaves room for the anchors
# Where the rows are sparse, none may be free, and a step would meet no curvature until it overshot.
# So rows near the rounded part of the hinge have some too, and so have the anchors.
CURVATURE_REACH = 0.7  # widths of the rounded part, at which a row has a quarter of its slope
ANCHOR_SHARE = 1.5  # of a drawn row's curvature
SLOPE_REDUCTION = 0.3  # ends the line search; on a cluster, each trial is a round trip


class _Survey(NamedTuple):
    """The smoothed primal at the present point."""

    gradient: Array
    loss: float  # Σβe, which is near that of the plain hinge
    anchor_move: float
    n_free: int
    counts: Array  # of the variables, by their scores


def _survey_block(point: Array, block: DataMatrix, variables: Variables) -> Sums:
    if variables.errors is None:
        variables.errors = variables.errors_at(variables.plane_on(block), point)
    variables.residual = None
    free, anchor_move = variables.follow_errors(variables.errors)
    # The first step takes its gradient from the sample alone.
    implied = variables.implied(block) if point.any() else np.zeros(len(point))
    loss = inner(variables.beta, variables.errors)
    return implied, loss, anchor_move, np.count_nonzero(free), row_sample.histogram(variables)


def _step_block(step: Array, block: DataMatrix, variables: Variables) -> Sums:
    change = variables.plane_on(block).values(step)
    variables.change = change
    return *_slopes(1.0, variables), abs(change).sum()


def _slopes(length: float, variables: Variables) -> Sums:
    assert variables.loss is not None
    assert variables.errors is not None
    assert variables.change is not None
    return smoothed.derivatives(variables.loss, variables.errors, variables.change, length)


def _move(length: float, typical_change: float, variables: Variables) -> None:
    assert variables.errors is not None
    assert variables.change is not None
    row_sample.note_move(typical_change, variables)
    variables.errors = variables.errors - length * variables.change
    variables.change = None


def _follow(variables: Variables) -> None:
    assert variables.errors is not None
    variables.follow_errors(variables.errors)


def _extremes(variables: Variables) -> Sums:
    assert variables.errors is not None
    return ([variables.extremes(variables.errors)],)


class SampledNewton:
    """Minimises the stages of one task, whose rows have these features."""

    penalty_growth = 5  # more than usual, since each stage costs passes

    def __init__(self, task: LinearTask, feature_map: FeatureMap) -> None:
        self._task = task
        self._map = feature_map
        self._d = task.matrix.n_columns
        self._draws = 0
        self._inverse: LimitedMemoryBFGS | None = None  # of the stage that is under way

    def minimise(
        self, point: Array, accuracy: float, steps: StepCount
    ) -> tuple[Status | None, Extremes]:
        task = self._task
        limit = self._rounds(point, accuracy, steps)
        self._inverse = None
        task.variables.update(_follow)
        (extremes,) = task.variables.total(_extremes)
        task.variables.update(methodcaller("end_stage"))
        return limit, Extremes(*np.max(extremes, axis=0).tolist())

    def _rounds(self, point: Array, accuracy: float, steps: StepCount) -> Status | None:
        for taken in range(MOST_ROUNDS):
            survey = self._survey(point)
            if limit := steps.limit():
                return limit
            if not point.any():
                self._advance(point, self._sampled_step(point, survey, steps, is_first=True), None)
                if accuracy:
                    break
                continue
            if taken and self._is_stationary(point, survey):
                break
            has_few_free = survey.n_free <= FEW_FREE * self._map.sample_size
            if has_few_free:
                step = self._sampled_step(point, survey, steps, is_first=False)
            else:
                step = self._quasi_newton_step(point, survey, steps)
            if not (decrement := -inner(step, survey.gradient)) > 0:
                break
            length = self._advance(point, step, decrement)
            if accuracy and has_few_free and length >= SOUND_LENGTH:
                break
            if smoothed.is_accurate(
                decrement, length, survey.anchor_move, LOOSE_ACCURACY * accuracy
            ):
                break
        else:
            return steps.limit() or Status.STALLED
        return steps.limit()

    def _survey(self, point: Array) -> _Survey:
        task = self._task
        implied, *others = task.matrix.reduce(partial(_survey_block, point.copy()), task.variables)
        return _Survey(np.append(point[: self._d], task.totals) - implied, *others)

    def _is_stationary(self, point: Array, survey: _Survey) -> bool:
        """Tell whether ½‖w − Aᵀβ‖², which is part of the gap, is well within the tolerance."""
        w = point[: self._d]
        allowed = GAP_SHARE * self._task.settings.tol * (inner(w, w) / 2 + survey.loss)
        return inner(survey.gradient, survey.gradient) / 2 <= allowed

    def _draw(self, counts: Array, share: float) -> row_sample.RowSample:
        self._draws += 1
        size = share * self._map.sample_size
        return row_sample.draw(self._task, counts, size, self._draws)

    def _written_out(self, X: Matrix) -> tuple[LocalMatrix, Plane]:
        threads = self._task.matrix.threads
        n = X.shape[0]
        matrix = matrix_about(self._map.features(X, threads), np.zeros(self._d), threads)
        return matrix, Plane(matrix, np.arange(n), np.array([0, n][: len(self._task.totals) + 1]))

    def _sampled_step(
        self, point: Array, survey: _Survey, steps: StepCount, *, is_first: bool
    ) -> Array:
        """Return the step to the minimum of a sample's objective."""
        X, loss, errors = self._draw(survey.counts, FIRST_SHARE if is_first else 1)
        matrix, plane = self._written_out(X)
        n = len(errors)
        now = NewtonState(
            point.copy(), self._d, np.empty(len(point)), errors, np.zeros(n), np.zeros(n, bool)
        )
        linear = survey.gradient.copy()
        linear[: self._d] -= point[: self._d]
        if not is_first:
            smoothed.set_multipliers(loss, errors, now.beta, now.free)
            linear += plane.transposed(now.beta)
        accuracy = FIRST_ACCURACY if is_first else SAMPLE_ACCURACY
        Screening(matrix, plane, None).minimise(loss, linear, now, accuracy, steps)
        return np.asarray(now.point - point)

    def _sampled_hessian(self, survey: _Survey, shift: Array) -> Cholesky:
        """Return the factor of a sample's Hessian, whose diagonal has this `shift`."""
        X, loss, errors = self._draw(survey.counts, HESSIAN_SHARE)
        reach = CURVATURE_REACH * (loss.upper - loss.lower) / loss.slope
        slopes = loss.slope / (1 + np.maximum(loss.distances(errors), 0) / reach) ** 2
        anchors = self._map.anchors
        slopes = np.append(slopes, np.full(anchors.shape[0], ANCHOR_SHARE * slopes.mean()))
        G = self._written_out(stacked([X, anchors]))[1].gram(np.arange(len(slopes)), slopes)
        return Cholesky(G, shift + 4 * EPS * G.trace())

    def _quasi_newton_step(self, point: Array, survey: _Survey, steps: StepCount) -> Array:
        """Return the step of BFGS, which starts anew in each stage."""
        steps.taken += 1
        if self._inverse is None:
            shift = np.append(np.ones(self._d), np.zeros(len(self._task.totals)))
            self._inverse = LimitedMemoryBFGS(self._sampled_hessian(survey, shift))
        return self._inverse.step(point, survey.gradient)

    def _advance(self, point: Array, step: Array, decrement: float | None) -> float:
        """Move along the step, and return how far. Without its `decrement`, it is taken whole."""
        task = self._task
        first, second, moved = task.matrix.reduce(partial(_step_block, step), task.variables)
        curvature = inner(step[: self._d], step[: self._d])
        low = 0.0
        high = math.inf
        length = 1.0
        for _ in range(smoothed.MOST_TRIALS if decrement else 0):
            assert decrement is not None
            slope = first - decrement + length * curvature
            if abs(slope) <= SLOPE_REDUCTION * decrement:
                break
            low, high, length = smoothed.next_trial(low, high, length, slope, second + curvature)
            first, second = task.variables.total(partial(_slopes, length))
        point += length * step
        task.variables.update(partial(_move, length, moved / task.census.size or 1.0))
        return length
