"""The linear SVM on rows that lie on workers, by the stages of `solver.py`.

Each shard keeps its anchor. A round trip takes (w, b) to the shards, and brings back their terms
of the gradient and of the Hessian. A trial of the line search is one such trip, and a length that
is accepted has thereby brought the next Newton system too.
"""

import copy
import math
import operator
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualfit.design.layout import typical_row
from dualfit.design.samples import Samples
from dualfit.design.shards import Chunk, Shards, byte_size
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import EPS, NO_WEIGHT, Array, inner
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.watch import Watch
from dualfit.svm.gap import Optimality
from dualfit.svm.linear import costs, newton, smoothed, solver
from dualfit.svm.linear.fit import Loss
from dualfit.svm.linear.smoothed import Smoothed
from dualfit.svm.linear.stage import MOST_STEPS, Plane
from dualfit.svm.problem import Problem, Settings, Stop
from dualfit.svm.tolerance import certificate, judge

SHARD_BYTES = 2**26  # smaller chunks are joined, since each costs a task in every round
SAMPLED_TARGETS = 2**16


class Shard(NamedTuple):
    samples: Samples
    y: Array
    weights: Array
    size: int  # the bytes that Dask should count, unless it has counted these rows already

    def __sizeof__(self) -> int:
        return self.size


class _Stage(NamedTuple):
    problem: Problem
    softness: Array | None
    loss: Smoothed


class _Look(NamedTuple):
    """At one point. All of these add up over the shards."""

    pull: Array
    moments: Array
    anchor_move: float
    pieces: int  # a checksum of the piece of the hinge that each variable is on
    sides: Array  # the sums of the positive and of the negative β
    moves: list[float]  # each shard's largest, over the slope


def _survey(chunk: Chunk, step: int, has_bias: bool) -> tuple[list[Any], ...]:
    weights = np.ones(len(chunk.y)) if chunk.weights is None else chunk.weights
    is_sparse, rows = sparse.issparse(chunk.X), weights.nonzero()[0]
    centres = [typical_row(chunk.X, rows if len(rows) else None) * has_bias] * (
        is_sparse or len(rows) > 0
    )
    return centres, [is_sparse], [chunk.y[rows[::step]]], [weights[rows[::step]]]


def _shard(origin: Array, is_counted: bool, chunk: Chunk) -> Shard:
    X = chunk.X.astype(np.float64, copy=False) if sparse.issparse(chunk.X) else chunk.X
    weights = np.ones(len(chunk.y)) if chunk.weights is None else chunk.weights
    return Shard(Samples(X, origin), chunk.y, weights, 0 if is_counted else byte_size(X))


class ShardedSamples:
    """Held by the workers if they have the memory, and otherwise read again in every round."""

    def __init__(self, shards: Shards, has_bias: bool) -> None:
        d, size = shards.n_columns, shards.byte_size()
        memory.require(
            8.0 * (costs.MATRIX_COPIES + cluster.FAN_IN) * d * d,
            f"A Newton step on {d:,} columns",
            "Pass X in memory.",
        )
        count, is_held = (
            max(len(cluster.places()), size // SHARD_BYTES),
            cluster.is_held(shards.tasks),
        )
        if len(shards.sizes) > 4 * count:
            shards, is_held = shards.regrouped(count), False
        step = shards.shape[0] // SAMPLED_TARGETS + 1
        centres, layouts, *sample = shards.total(partial(_survey, step=step, has_bias=has_bias))
        self.sampled_y, self.sampled_weights = map(np.concatenate, sample)
        if not len(self.sampled_y):
            raise ValueError(NO_WEIGHT)
        # A sparse column can be moved only if it is full in every shard.
        is_free = np.all(centres, axis=0) | (not any(layouts))
        self.centre = np.median(centres, axis=0).astype(np.float64) * is_free
        self.shards = shards.changed(partial(_shard, self.centre, is_held))
        if is_held or cluster.can_hold(size):
            self.shards = self.shards.held(spread=not is_held)
        (self.column_squares,) = self.shards.total(lambda shard: (shard.samples.column_squares,))


def _posed(pose: Callable[[Array, Array, Array], Problem], loss: Loss, shard: Shard) -> _Stage:
    rows = shard.weights.nonzero()[0]
    problem, softness = loss.applied(pose(rows, shard.y[rows], shard.weights[rows]))
    slopes = problem.upper - problem.lower if softness is None else 1 / softness
    return _Stage(problem, softness, Smoothed(problem.start, slopes, problem.lower, problem.upper))


def _sizes(_: Shard, stage: _Stage) -> tuple[Any, ...]:
    problem = stage.problem
    return (
        len(problem.rows),
        abs(problem.target).sum(),
        stage.loss.slope.sum(),
        [abs(problem.target).max(initial=0)],
    )


def _respond(point: Array, shard: Shard, stage: _Stage) -> tuple[Plane, Array, Array, Array, float]:
    plane = Plane(shard.samples, stage.problem, 1)
    errors = stage.problem.target - plane.values(point)
    beta, free = np.zeros(len(errors)), np.zeros(len(errors), bool)
    return plane, errors, beta, free, smoothed.respond(stage.loss, errors, beta, free)[1]


class _Visit(NamedTuple):
    """A look, with what lets the next one go over only the variables that have changed."""

    look: _Look
    beta: Array
    system: newton.NewtonSystem


def _visit(point: Array, shard: Shard, stage: _Stage, last: _Visit | None) -> _Visit:
    plane, _, beta, free, anchor_move = _respond(point, shard, stage)
    if last is None:
        system, pull = newton.NewtonSystem(shard.samples, stage.problem, 1), plane.pull(beta)
    else:
        system, pull = copy.copy(last.system), last.look.pull + plane.pull(beta - last.beta)
    system.samples = shard.samples  # only lent, so that a visit does not keep the rows in memory
    moments, system.samples = system.updated_moments(free, stage.loss.slope), None
    pieces = zlib.crc32(np.packbits([beta != 0, free]).tobytes())
    total, size = beta.sum(), abs(beta).sum()
    move = (abs(beta - stage.loss.offset) / (stage.loss.slope + 1e-300)).max(initial=0)
    sides = np.array([size + total, size - total]) / 2
    return _Visit(_Look(pull, moments, anchor_move, pieces, sides, [move]), beta, system)


def _sharpened(point: Array | None, factor: float, shard: Shard, stage: _Stage) -> _Stage:
    anchor = stage.loss.offset if point is None else _respond(point, shard, stage)[2]
    return stage._replace(loss=stage.loss._replace(offset=anchor, slope=factor * stage.loss.slope))


def _audit(point: Array, shares: Array, shard: Shard, stage: _Stage) -> tuple[Any, ...]:
    """The dual point is β with each side scaled by its share, so that it sums to zero."""
    plane, errors, beta, _, _ = _respond(point, shard, stage)
    rise, fall = solver.row_terms(stage.problem, beta, errors, stage.softness)[2:]
    beta *= np.where(beta > 0, *shares)
    linear, slack = solver.row_terms(stage.problem, beta, errors, stage.softness)[:2]
    return plane.pull(beta), linear, slack, [rise], [fall]


class ShardedSolver:
    """`pose(rows, y, weights)` states a shard's part of the problem with the plain loss."""

    def __init__(
        self,
        data: ShardedSamples,
        pose: Callable[[Array, Array, Array], Problem],
        loss: Loss,
        settings: Settings,
        watch: Watch,
    ) -> None:
        self._data, self._loss, self._settings, self._watch = data, loss, settings, watch
        self._stages = cluster.hold(data.shards.each(partial(_posed, pose, loss)))
        n, targets, ranges, largest = data.shards.total(_sizes, self._stages)
        self._d, self.steps = data.shards.n_columns, 0
        self.point, self._tol = (
            np.zeros(self._d + loss.has_bias),
            settings.tol * settings.first_scale,
        )
        if n <= solver.EXACT_SIZE:
            self._tol = min(self._tol, solver.EXACT_TOL * (max(largest) or 1.0))
        self._slope = ranges / n
        self._visits: list[Any] = []
        if not loss.is_squared:
            rows = data.shards.shape[0]
            self._sharpen(
                None, solver.first_sharpness(targets / n, data.column_squares, rows, ranges / n)
            )

    def _sharpen(self, point: Array | None, factor: float) -> None:
        tasks = self._data.shards.each(partial(_sharpened, point, factor), self._stages)
        self._stages, self._slope = cluster.hold(tasks), self._slope * factor

    def _look(self, point: Array) -> _Look:
        self._visits = cluster.hold(
            self._data.shards.each(partial(_visit, point), self._stages, self._visits)
        )
        looks = [cluster.task(operator.itemgetter(0), visit) for visit in self._visits]
        look = _Look(*cluster.total(looks, cluster.add_each))
        pull = look.pull.copy()
        pull[: self._d] -= point[: self._d]
        return look._replace(pull=pull)

    def _search(self, step: Array, decrement: float) -> tuple[float, _Look]:
        low, high, length, curvature = 0.0, math.inf, 1.0, inner(step[: self._d], step[: self._d])
        for trials_left in reversed(range(smoothed.MOST_TRIALS)):
            look = self._look(self.point + length * step)
            slope, bend = -inner(step, look.pull), float(step @ look.moments @ step) + curvature
            if abs(slope) <= smoothed.SLOPE_REDUCTION * decrement or not trials_left:
                break
            if low >= (1 - 1e-3) * high or self._watch.expired():  # the slope is rounding noise
                break
            low, high, length = smoothed.next_trial(low, high, length, slope, bend)
        return length, look

    def _minimise(self, accuracy: float) -> tuple[_Look, Stop | None]:
        self._visits = [None] * len(self._stages)
        look = self._look(self.point)
        for _ in range(MOST_STEPS):
            if self.steps >= self._settings.max_steps or self._watch.expired():
                return look, Stop.STEPS if self.steps >= self._settings.max_steps else Stop.TIME
            self.steps += 1
            step = newton.solve_in_features(look.moments, self._d, look.pull, self._slope)
            decrement, w = inner(step, look.pull), self.point[: self._d]
            if not decrement > EPS**1.5 * (inner(w, w) + look.anchor_move):
                break
            pieces, (length, look) = look.pieces, self._search(step, decrement)
            self.point = self.point + length * step
            if look.pieces == pieces or decrement * max(length, 1) <= accuracy * look.anchor_move:
                break
        return look, None

    def _state(self, look: _Look) -> Optimality:
        shares = look.sides.min() / (look.sides + 1e-300) if self._loss.has_bias else np.ones(2)
        pull, linear, slack, rises, falls = self._data.shards.total(
            partial(_audit, self.point, shares), self._stages
        )
        implied, bias = pull[: self._d], self.point[self._d :]
        mismatch = self.point[: self._d] - implied
        gap = max(slack, 0.0) + inner(mismatch, mismatch) / 2
        return Optimality(max(rises) - min(falls), gap, linear - inner(implied, implied) / 2, bias)

    def solve(self, part: int) -> Certificate:
        tol, is_smooth, least, idle = self._tol, self._loss.is_squared, math.inf, 0
        accuracy = 0.0 if is_smooth else solver.STAGE_ACCURACY
        for stages_left in reversed(range(solver.MOST_STAGES)):
            look, stop = self._minimise(accuracy)
            violation = 0.0 if is_smooth else 2 * max(look.moves)
            if stop or violation <= 2 * tol or not stages_left:
                state = self._state(look)
                worst = max(state.violation / tol, state.relative_gap / self._settings.tol)
                least, idle = (worst, 0) if worst < 0.9 * least else (least, idle + 1)
                if stop or worst <= 1 or idle == solver.PATIENCE:
                    break
            self._watch.report([part], "violation", violation, tol)
            accuracy = 0.0 if violation <= solver.SHARPENING**2 * tol else accuracy
            if not is_smooth:
                self._sharpen(self.point, solver.SHARPENING)
        verdict = judge(state, 0.0, self._settings)
        is_within = max(verdict.violation, verdict.relative_gap) <= self._settings.tol
        return certificate(
            state, verdict, True, Stop.REACHED if is_within else stop or Stop.PRECISION, self.steps
        )
