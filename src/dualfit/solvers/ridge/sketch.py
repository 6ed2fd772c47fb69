"""Conjugate gradients on the normal equations, preconditioned by the Gram matrix of a sample.

They win where the rows are a kernel's features: a pass then costs a hundredth of the Gram matrix,
and a dozen passes are enough. This is Rudi, Carratino and Rosasco's Falkon, whose sample is the
landmarks alone. Ours adds rows that are drawn in proportion to their weights, which takes fewer
passes, and bounds the Hessian from below for the certificate.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.data.mapped import FeatureMap, MappedMatrix, MappedRows
from dualfit.data.regression import Regression
from dualfit.data.shards import stacked
from dualfit.data.state import Sums
from dualfit.linalg.cholesky import Cholesky
from dualfit.linalg.conjugate_gradients import System, conjugate_gradients
from dualfit.runtime.arrays import EPS, Array, Matrix, column_dots, inner
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.loop import Iterate, Method
from dualfit.solvers.ridge.certificate import LEAST_TOL, Correction, Evidence, certify
from dualfit.solvers.ridge.problem import Problem, iterate_of

ANCHOR_SHARE = 0.4  # of a drawn row's weight, for an anchor: it stands for rows that none is near
MOST_FACTORS = 3  # for more penalties, one eigendecomposition is quicker
GOAL_SHARE = 0.5  # of the allowed gap, since the recurrence's residual drifts from the true one
SAMPLES = 1.75  # the drawn rows are never held together, so there may be more than the map's size
MOST_SINGLE_ERROR = 0.01  # of a step in float32: with more, the restarts cost what it saves
LEAST_REDUCTION = 0.1  # of the gradient, by a step in float32; or else the next is in float64
RESTARTS = 4  # from the true residual: more would mean that rounding is the limit
REFINEMENT_STEPS = 20  # with the whole Gram matrix: more mean the same


class Sketch(NamedTuple):
    """`gram` is about AᵀA, and `share` times `drawn_gram` is a part of AᵀA."""

    gram: Array
    drawn_gram: Array
    share: float


class _Shifted:
    """Solves (G + λⱼI) x = b, for several solutions j."""

    def __init__(self, G: Array, lam: Array) -> None:
        # Rounding may leave G indefinite by this much.
        self._lam = np.maximum(lam, 4 * EPS * G.trace())
        distinct = np.unique(self._lam)
        self._factors = {}
        if len(distinct) <= MOST_FACTORS:
            self._factors = {value: Cholesky(G, value) for value in distinct}
        else:
            self._values, self._vectors = np.linalg.eigh(G)

    def solve(self, B: Array, solutions: Array) -> Array:
        """B has a column for each of these `solutions`."""
        lam = self._lam[solutions]
        if not self._factors:
            shifted = np.maximum(self._values, 0)[:, None] + lam
            return np.asarray(self._vectors @ (self._vectors.T @ B / shifted))
        X = np.empty(B.shape)
        for value in np.unique(lam):
            X[:, lam == value] = self._factors[value].solve(B[:, lam == value])
        return X


def _draw(rate: float, part: Regression) -> Sums:
    """Return, in lists, some rows before their map, their weights and their probabilities."""
    design = part.design
    assert isinstance(design, MappedMatrix)
    weights = 1.0 if design.weights is None else design.weights
    is_drawn = np.random.default_rng(design.n_rows).random(design.n_rows) < rate * weights
    rows = np.flatnonzero(is_drawn)
    own = np.ones(len(rows)) if design.weights is None else design.weights[rows]
    return [design.X.X[rows]], [own], [np.minimum(rate * own, 1)]


def _normal_times(part: Regression, H: Array, dtype: type) -> Sums:
    assert isinstance(part.design, MappedMatrix)
    return part.design.through(H, lambda _, AH: (AH, np.zeros(1)), dtype)[:1]


def _gram(data: Regression, X: Matrix, weights: Array) -> Array:
    """Return Σ weight · (φ − μ)(φ − μ)ᵀ over the rows X."""
    design = data.design
    assert design.feature_map is not None
    rows = MappedMatrix(MappedRows(X, design.feature_map), weights, design.centred, design.threads)
    rows.assume(design.origin, design.drift, design.squared_norms)
    return rows.gram()


def _sampled(data: Regression, feature_map: FeatureMap) -> Sketch:
    rate = SAMPLES * feature_map.sample_size / data.design.total_weight
    rows, weights, probabilities = data.total(partial(_draw, rate))
    chances = np.concatenate(probabilities)
    drawn = _gram(data, stacked(rows), np.concatenate(weights) / chances)
    anchors = feature_map.anchors
    gram = drawn + _gram(data, anchors, np.full(anchors.shape[0], ANCHOR_SHARE / rate))
    return Sketch(gram, drawn, float(chances.min(initial=1)))


class SketchedConjugateGradients(Method[Problem, Fit]):
    """It gives up after `most_steps`. Its `tol` is relative to the objective, not to ‖b‖."""

    name = "sketched_conjugate_gradients"

    def __init__(self, feature_map: FeatureMap, most_steps: float) -> None:
        self._map = feature_map
        self._most_steps = most_steps

    def _sketch(self, data: Regression) -> Sketch:
        return _sampled(data, self._map)

    def _single_error(self, lam: Array) -> float:
        """Estimate the relative error of a step whose passes are in float32."""
        return self._map.single_rounding / math.sqrt(lam.min())

    def iterates(
        self, problem: Problem, budget: Budget, guess: Fit | None
    ) -> Iterator[Iterate[Fit]]:
        data, lam, limits, _ = problem
        H = np.zeros((data.design.n_columns, len(lam))) if guess is None else guess.coef
        steps = 0 if guess is None else int(guess.iterations.max())
        allowed = math.inf if limits.max_iter is None else limits.max_iter
        last_step = min(allowed, steps + self._most_steps)
        evidence = Evidence.from_data(data, H, lam, keep=False)
        fit = _judged(problem, H, evidence, None, steps)
        yield iterate_of(fit)

        sketch = self._sketch(data)
        preconditioner = _Shifted(sketch.gram, lam)
        bound = preconditioner
        if sketch.drawn_gram is not sketch.gram:
            bound = _Shifted(sketch.share * sketch.drawn_gram, lam)
        single_error = self._single_error(lam)
        for _ in range(RESTARTS + 1):
            error = single_error if single_error < MOST_SINGLE_ERROR else 0.0
            before = np.linalg.norm(evidence.negative_gradient, axis=0)
            step, taken = _newton_step(
                problem, evidence, fit.primal, preconditioner, bound, last_step - steps, error
            )
            H = H + step
            steps += taken
            evidence = Evidence.from_data(data, H, lam, keep=False)
            # This Δ is on the drawn rows alone, so it takes no pass.
            direction = bound.solve(evidence.negative_gradient, np.arange(len(lam)))
            correlations = sketch.share * (sketch.drawn_gram @ direction)
            squares = np.maximum(column_dots(direction, correlations), 0)
            fit = _judged(problem, H, evidence, Correction(correlations, squares), steps)
            yield iterate_of(fit, Status.STEP_LIMIT if steps >= allowed else None)
            if steps >= last_step:
                return
            after = np.linalg.norm(evidence.negative_gradient, axis=0)
            if (after > LEAST_REDUCTION * before)[~fit.converged].any():
                single_error = math.inf


class BlockwiseCholesky(SketchedConjugateGradients):
    """The sample is all the rows, a block at a time, and the steps only refine.

    It wins with few rows, many targets, or a kernel whose values are costly.
    """

    name = "blockwise_cholesky"

    def __init__(self, feature_map: FeatureMap) -> None:
        super().__init__(feature_map, REFINEMENT_STEPS)

    def _sketch(self, data: Regression) -> Sketch:
        (gram,) = data.total(lambda part: (part.design.gram(),))
        return Sketch(gram, gram, 1.0)

    def _single_error(self, lam: Array) -> float:
        return math.inf  # one exact step is all that it takes


def _judged(
    problem: Problem, H: Array, evidence: Evidence, correction: Correction | None, steps: int
) -> Fit:
    data, lam, limits, _ = problem
    objectives = evidence.squares + lam * column_dots(H, H)
    shares = objectives / (data.total_squares[data.cycle(len(lam))] + 1e-300)
    tol = limits.tol * np.sqrt(np.minimum(shares, 1))
    return certify(data, lam, H, evidence, correction, tol, steps)


def _newton_step(
    problem: Problem,
    evidence: Evidence,
    objectives: Array,
    preconditioner: _Shifted,
    bound: _Shifted,
    most_steps: float,
    error: float,
) -> tuple[Array, int]:
    """Return the step to the optimum from a model with these `objectives`, and its iterations.

    If it may have a relative `error`, its passes are in float32.
    """
    data, lam, limits, _ = problem
    gradients = evidence.negative_gradient.T
    dtype = np.float32 if error else np.float64
    numbers = {System(gradients[j], lam[j], rtol=error): j for j in range(len(lam))}
    floors = LEAST_TOL**2 * data.total_squares[data.cycle(len(lam))] / 2

    def solved(inverse: _Shifted, systems: list[System]) -> Array:
        residuals = np.array([system.r for system in systems]).T
        return inverse.solve(residuals, np.array([numbers[system] for system in systems])).T

    def times(vectors: list[Array]) -> list[Array]:
        H = np.array(vectors).T
        (products,) = data.total(lambda part: _normal_times(part, H, dtype))
        return list(products.T)

    def stop_if_proved(systems: list[System]) -> None:
        gaps = [inner(s.r, z) / 2 for s, z in zip(systems, solved(bound, systems), strict=True)]
        for system, gap in zip(systems, gaps, strict=True):
            j = numbers[system]
            objective = objectives[j] - inner(system.x, system.b + system.r) / 2
            goal = GOAL_SHARE * max(limits.tol**2 * objective, floors[j])
            limits.budget.report([j], "gap", gap, goal)
            if gap <= goal:
                system.status = Status.CONVERGED

    with serial_blas():
        conjugate_gradients(
            times,
            list(numbers),
            limits.budget,
            most_steps,
            precondition=partial(solved, preconditioner),
            revise=stop_if_proved,
        )
    return np.array([system.x for system in numbers]).T, max(system.steps for system in numbers)
