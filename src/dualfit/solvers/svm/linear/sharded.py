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

from dualfit.data.layout import typical_row
from dualfit.data.samples import Samples
from dualfit.data.shards import Chunk, Shards, byte_size
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import EPS, NO_WEIGHT, Array, inner
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.svm import gap
from dualfit.solvers.svm.converge import Point, Solver
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.linear import costs, newton, smoothed, solver
from dualfit.solvers.svm.linear.fit import Loss
from dualfit.solvers.svm.linear.smoothed import Smoothed
from dualfit.solvers.svm.linear.stage import MOST_STEPS, Allowance, Plane
from dualfit.solvers.svm.problem import Problem, Settings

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
    aim: float = 0.0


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
    if stage.aim:
        errors += stage.aim * gap.sides(stage.problem)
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
    anchor = stage.problem.start if point is None else _respond(point, shard, stage)[2]
    return stage._replace(loss=stage.loss._replace(offset=anchor, slope=factor * stage.loss.slope))


def _aimed(aim: float, _: Shard, stage: _Stage) -> _Stage:
    return stage._replace(aim=aim)


class _Audit(NamedTuple):
    """What the certificate needs. All of these add up over the shards."""

    implied: Array  # Aᵀβ, and then Σβ
    squares: float  # ‖β‖²
    sides: Array  # the sums of the positive and of the negative β, before they were balanced
    terms: list[gap.Terms]


def _audit(
    point: Array, step: Array | None, shares: Array, blur: float, shard: Shard, stage: _Stage
) -> _Audit:
    """The dual point is β after a Newton `step` in β alone, with each side scaled by its share."""
    plane, _, beta, free, _ = _respond(point, shard, stage)
    problem, d = stage.problem, shard.samples.n_features
    if step is not None:
        beta -= stage.loss.slope * free * plane.values(step)
        beta = beta.clip(problem.lower, problem.upper)
    sides = np.array([beta[beta > 0].sum(), -beta[beta < 0].sum()])
    residual = problem.target - plane.values(point[:d])
    before = gap.measure(problem, beta, residual, point[d:], blur, stage.softness)
    beta *= np.where(beta > 0, *shares)
    terms = gap.measure(problem, beta, residual, point[d:], blur, stage.softness)
    # Scaling takes each β a hair off its bound, which would count as a violation.
    terms = terms._replace(rise=before.rise, fall=before.fall, free_size=before.free_size)
    return _Audit(plane.pull(beta), inner(beta, beta), sides, [terms])


class ShardedSolver(Solver):
    """`pose(rows, y, weights)` states a shard's part of the problem with the plain loss."""

    def __init__(
        self,
        data: ShardedSamples,
        pose: Callable[[Array, Array, Array], Problem],
        loss: Loss,
        settings: Settings,
        budget: Budget,
        part: int,
    ) -> None:
        self._data, self._loss, self._settings, self._budget = data, loss, settings, budget
        self._stages = cluster.hold(data.shards.each(partial(_posed, pose, loss)))
        n, targets, ranges, largest = data.shards.total(_sizes, self._stages)
        self._d, self._part = data.shards.n_columns, part
        self.steps, self.aim = 0, 0.0
        self._point = np.zeros(self._d + loss.has_bias)
        is_small = n <= solver.EXACT_SIZE
        self._largest_tol = solver.EXACT_TOL * (max(largest) or 1.0) if is_small else math.inf
        self._slope = ranges / n
        self._span, self._scale = self._slope, max(largest) or 1.0
        self._spreads = np.sqrt(data.column_squares / data.shards.shape[0])
        self._is_softened = False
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
            look = self._look(self._point + length * step)
            slope, bend = -inner(step, look.pull), float(step @ look.moments @ step) + curvature
            if abs(slope) <= smoothed.SLOPE_REDUCTION * decrement or not trials_left:
                break
            if low >= (1 - 1e-3) * high or self._budget.expired():  # the slope is rounding noise
                break
            low, high, length = smoothed.next_trial(low, high, length, slope, bend)
        return length, look

    def _minimise(self, accuracy: float, most_steps: float) -> tuple[_Look, Status | None]:
        self._visits = [None] * len(self._stages)
        look = self._look(self._point)
        for _ in range(MOST_STEPS):
            if stop := Allowance(self.steps, most_steps, self._budget).end():
                return look, stop
            self.steps += 1
            step = newton.solve_in_features(look.moments, self._d, look.pull, self._slope)
            decrement, w = inner(step, look.pull), self._point[: self._d]
            if not decrement > EPS**1.5 * (inner(w, w) + look.anchor_move):
                break
            pieces, (length, look) = look.pieces, self._search(step, decrement)
            self._point = self._point + length * step
            if look.pieces == pieces or decrement * max(length, 1) <= accuracy * look.anchor_move:
                break
        return look, None

    def _audited(self, step: Array | None, sides: Array) -> tuple[Optimality, bool, _Audit]:
        """Also say whether β needs refining. `sides` are its sums, once it has taken the `step`."""
        data, (w, bias) = self._data, np.split(self._point, [self._d])
        shares = sides.min() / (sides + 1e-300) if self._loss.has_bias else np.ones(2)
        rounding, blur = solver.plane_rounding(self._spreads, w, bias, self._settings)
        audit = partial(_audit, self._point, step, shares, blur)
        found = _Audit(*data.shards.total(audit, self._stages))
        terms, sizes = gap.together(found.terms), np.sqrt(data.column_squares * found.squares)
        plane = gap.Plane(w, found.implied[: self._d], sizes)
        state = gap.plane_optimality(terms, plane, bias, rounding, blur)
        return state, solver.needs_refinement(state, terms, self._settings.tol), found

    def _measure(self, look: _Look) -> Optimality:
        state, needs_refinement, _ = self._audited(None, look.sides)
        step, even = np.zeros(len(self._point)), np.ones(2)
        descent = look.pull
        for _ in range(solver.MOST_REFINEMENTS):
            if not needs_refinement or self._budget.expired():
                break
            step = step + newton.solve_in_features(look.moments, self._d, descent, self._slope)
            found = self._audited(step, even)[2]
            descent = found.implied - np.append(self._point[: self._d], [0] * self._loss.has_bias)
            refined, needs_refinement, _ = self._audited(step, found.sides)
            state = refined if refined.gap < state.gap else state
        return state

    def _soften(self, largest_beta: float) -> bool:
        """Start again from a far rounder hinge, if that is called for."""
        softer = solver.softer_slope(largest_beta, self._slope, self._span, self._spreads)
        if softer is None or self._is_softened:
            return False
        self._sharpen(None, softer / self._slope)
        self._point, self._is_softened = 0 * self._point, True
        return True

    def aim_at(self, aim: float) -> None:
        self._stages = cluster.hold(self._data.shards.each(partial(_aimed, aim), self._stages))
        self.aim = aim

    def point(self) -> Point:
        return Point(np.empty(0), np.empty(0), self._point.copy())

    def assess(self, settings: Settings) -> Optimality:
        return self._state

    def solve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        tol, is_smooth = min(tol, self._largest_tol), self._loss.is_squared
        least, idle = math.inf, 0
        accuracy = 0.0 if is_smooth else solver.STAGE_ACCURACY
        for stages_left in reversed(range(solver.MOST_STAGES)):
            before = self.steps
            look, stop = self._minimise(accuracy, most_steps)
            if not (stop or is_smooth) and stages_left and self._soften(look.sides.max()):
                continue
            violation = 0.0 if is_smooth else 2 * max(look.moves)
            if stop or violation <= 2 * tol or not stages_left:
                self._state = self._measure(look)
                worst = solver.excess(self._state, self.aim, tol, self._settings)
                least, idle = (worst, 0) if worst < 0.9 * least else (least, idle + 1)
                if stop or worst <= 1:
                    return stop or Status.CONVERGED
                if idle == solver.PATIENCE:
                    # Far from the optimum, huge units have trapped the steps on a sharp hinge.
                    is_trapped = self._state.gap > self._state.primal / 2 and not is_smooth
                    if not (is_trapped and stages_left and self._soften(0.0)):
                        break
                    least, idle, accuracy = math.inf, 0, solver.STAGE_ACCURACY
                    continue
            budget.report([self._part], "violation", violation, tol)
            accuracy = 0.0 if violation <= solver.SHARPENING**2 * tol else accuracy
            if not is_smooth:
                roundness, taken = self._span / (self._slope * self._scale), self.steps - before
                factor = solver.sharpening(roundness, violation / self._scale, taken)
                self._sharpen(self._point, factor)
        return Status.STALLED
