"""Kernel ridge in a search: a path of alphas at each γ, on folds or by exact leave-one-out."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.data.regression import Regression
from dualfit.data.selections import Split, weighted_splits
from dualfit.data.shards import Chunk
from dualfit.estimators.base import KERNELS_WITH_GAMMA
from dualfit.estimators.kernel_ridge import KernelRidge
from dualfit.kernels.training import KernelChoice, TrainingSet
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.selection.folds import RowFolds
from dualfit.selection.grid import (
    PENALTY_STEP,
    Axis,
    Grid,
    GrowingAxis,
    Requests,
    gamma_axis,
    grid_of,
)
from dualfit.selection.held_out import HeldOut, SearchData
from dualfit.selection.landmark_folds import landmark_errors
from dualfit.selection.linear_path import DEFAULT_ALPHAS
from dualfit.selection.path_model import (
    OUT_OF_TIME,
    Line,
    PathModel,
    Scores,
    shortfalls_of,
    steps_with,
)
from dualfit.selection.scoring import Metric, Scoring
from dualfit.solvers.kernel_ridge import solver as kernel_ridge
from dualfit.solvers.kernel_ridge.certificate import NOTES
from dualfit.solvers.kernel_ridge.feature_ridge import regression_on
from dualfit.solvers.kernel_ridge.features import Features
from dualfit.solvers.kernel_ridge.leave_one_out import leave_one_out
from dualfit.solvers.kernel_ridge.operator import DIRECT_COPIES
from dualfit.solvers.kernel_ridge.plan import prefers_features
from dualfit.solvers.kernel_ridge.problem import THREADED_BLAS_ROWS, KernelData
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.ridge.leave_one_out import leave_one_out as linear_leave_one_out
from dualfit.solvers.ridge.path import Path, path_work
from dualfit.solvers.ridge.stacked_qr import StackedQR, qr_work

MOST_LEFT_OUT_ROWS = 8000  # an eigendecomposition of more takes minutes
PATH_ROUNDING = 1e-3  # eps times the condition number, up to which one decomposition serves
# Times the kernel's diagonal: from nearly interpolating to heavy smoothing.
FIRST_ALPHAS = PENALTY_STEP ** np.arange(-8, 4)


class FoldErrors(NamedTuple):
    """The errors on a fold's test rows. Only a penalty whose status is CONVERGED has any."""

    errors: Array  # rows × penalties × targets
    statuses: Sequence[Status]


def can_leave_one_out(kernel: object, n_rows: int) -> bool:
    """Tell whether the one decomposition that leave-one-out needs is affordable."""
    if kernel == "linear":
        return True
    return n_rows <= MOST_LEFT_OUT_ROWS and memory.fits(8.0 * DIRECT_COPIES * n_rows**2)


class KernelRidgePath(PathModel[RowFolds | None]):
    """The unfitted `estimator` holds the parameters that are not searched."""

    def __init__(self, estimator: KernelRidge, data: SearchData, requests: Requests) -> None:
        self._estimator = estimator
        self._data = data
        self._requests = requests
        self._Y = data.y.reshape(len(data.y), -1)
        self._kept = data.weights.nonzero()[0]
        self._latest: tuple[KernelChoice, TrainingSet] | None = None

    def _posed(self, gamma: float | str | None) -> KernelData:
        return self._estimator._kernel_data(self._data.X, self._Y, self._data.weights, gamma)

    def _training_set(self, posed: KernelData, budget: Budget) -> TrainingSet:
        """A kernel with no γ is computed and tested once, however often the grid grows."""
        if self._latest is None or self._latest[0] != posed.choice:
            self._latest = None  # the next kernel matrix may need its room
            self._latest = (posed.choice, posed.training_set(budget))
        return self._latest[1]

    def grid(self, budget: Budget) -> Grid:
        defaults: dict[str, Callable[[], Axis]] = {"alpha": partial(self._alpha_axis, budget)}
        if self._estimator.kernel in KERNELS_WITH_GAMMA:
            defaults["gamma"] = partial(self._gamma_axis, budget)
        with serial_blas(len(self._kept) < THREADED_BLAS_ROWS):
            return grid_of(defaults, self._requests)

    def _alpha_axis(self, budget: Budget) -> Axis:
        model = self._estimator
        if model.kernel == "linear":  # it takes ridge's grid, since units may be far apart
            posed = self._posed(model.gamma)
            problem = regression_on(posed.features(), posed)
            if not _has_time_for_path(problem, budget):
                return Axis(FIRST_ALPHAS)
            return Axis(Path(problem, None, np.inf).grid(DEFAULT_ALPHAS))
        if model.kernel in KERNELS_WITH_GAMMA:  # the typical γ brings its values near 1
            return GrowingAxis(FIRST_ALPHAS, PENALTY_STEP)
        training = self._training_set(self._posed(model.gamma), budget)
        diagonal = abs(np.average(training.matrix.diagonal, weights=training.weights))
        return GrowingAxis((diagonal or 1.0) * FIRST_ALPHAS, PENALTY_STEP)

    def _gamma_axis(self, budget: Budget) -> Axis:
        is_fractional = self._estimator.degree % 1 != 0
        posed = self._posed(None if is_fractional else "scale")
        return gamma_axis(self._training_set(posed, budget).typical_gamma)

    def folds(self, splits: Sequence[Split]) -> RowFolds:
        return RowFolds(weighted_splits(splits, self._data.weights))

    def score(self, line: Line, folds: RowFolds | None, scorer: Scoring, budget: Budget) -> Scores:
        with serial_blas(len(self._kept) < THREADED_BLAS_ROWS):
            return Scores.stacked(self._score_folds(line, folds, scorer, budget))

    def _score_folds(
        self, line: Line, folds: RowFolds | None, scorer: Scoring, budget: Budget
    ) -> list[Scores]:
        """An alpha at which the kernel's precision was the limit is tried on its features."""
        alphas = line.penalties
        gamma = line.others.get("gamma", self._estimator.gamma)
        posed = self._posed(gamma)
        if self._estimator.landmarks and folds is not None:
            rows = Chunk(posed.rows, self._Y, self._data.weights)
            if (chosen := self._estimator._landmarks_of(rows, gamma, budget)) is not None:
                found = landmark_errors(rows, chosen, posed, alphas, folds.splits, budget)
                statuses = [Status.CONVERGED] * len(alphas)
                return self._scored((FoldErrors(e, statuses) for e in found), line, folds, scorer)
        if prefers_features(posed, alphas.min()):
            errors = self._on_features(posed, alphas, folds, budget)
            return self._scored(errors, line, folds, scorer)
        first = self._scored(self._on_kernel(posed, alphas, folds, budget), line, folds, scorer)
        again = steps_with(first, lambda status: status is Status.STALLED)
        if not (again and posed.has_features):
            return first
        errors = self._on_features(posed, alphas[again], folds, budget)
        second = self._scored(errors, line.take(again), folds, scorer)
        return [fold.mended(again, retried) for fold, retried in zip(first, second, strict=True)]

    def _scored(
        self, found: Iterator[FoldErrors], line: Line, folds: RowFolds | None, scorer: Scoring
    ) -> list[Scores]:
        """Score each fold's errors. Once one has run out of time, no later one is started."""
        splits = [(None, self._kept)] if folds is None else folds.splits
        scores = [Scores.missing(line, OUT_OF_TIME)] * len(splits)
        for fold, (errors, statuses) in enumerate(found):
            held_out = HeldOut(self._estimator, self._data, *splits[fold])
            shortfalls = shortfalls_of(statuses, NOTES)
            sound = [step for step in range(len(statuses)) if step not in shortfalls]
            values = np.full((1, len(statuses)), np.nan)
            if isinstance(scorer, Metric):
                values[0, sound] = held_out.regression_scores(scorer, errors[:, sound])
            else:
                for step in sound:
                    predicted = held_out.truth - errors[:, step].reshape(held_out.truth.shape)
                    parameters = line.others | {"alpha": line.penalties[step]}
                    values[0, step] = held_out.score(
                        scorer, {"predict": predicted.copy}, parameters
                    )
            scores[fold] = Scores(values, shortfalls)
            if scores[fold].is_out_of_time:
                break
        return scores

    def _on_kernel(
        self, posed: KernelData, alphas: Array, folds: RowFolds | None, budget: Budget
    ) -> Iterator[FoldErrors]:
        model = self._estimator
        training = self._training_set(posed, budget)
        Y = self._Y
        weights = self._data.weights
        if folds is None:
            yield FoldErrors(*leave_one_out(posed.operator(training, weights), alphas, budget))
            return
        limits = Limits(model.tol, model.max_iter, None, budget)
        kernel = posed.operator(training, weights).held(posed.cache_bytes, budget).kernel
        for train, test in folds.splits:
            A = posed.operator(training, np.bincount(train, minlength=len(Y)) * weights).on(kernel)
            fit = kernel_ridge.solve(A, alphas.repeat(Y.shape[1]), limits, posed.cache_bytes)
            values = A.kernel_times(np.searchsorted(self._kept, test), fit.coef)
            predicted = (values + fit.intercept).reshape(len(test), len(alphas), -1)
            converged = map(all, fit.verdict.converged.reshape(len(alphas), -1))
            statuses = [Status.CONVERGED if done else fit.status for done in converged]
            yield FoldErrors(Y[test, None] - predicted, statuses)

    def _on_features(
        self, posed: KernelData, alphas: Array, folds: RowFolds | None, budget: Budget
    ) -> Iterator[FoldErrors]:
        features = posed.features()
        if self._is_badly_scaled(features, alphas) and (F := features.for_qr()) is not None:
            return self._by_qr(F, features.penalty, alphas, folds, budget)
        return self._by_ridge_path(regression_on(features, posed), alphas, folds, budget)

    def _is_badly_scaled(self, features: Features, alphas: Array) -> bool:
        """Tell whether these are monomials that one decomposition may not serve for every alpha."""
        if features.terms is None:
            return False
        trace = self._data.weights @ features.values**2 @ features.terms.coefficients
        return bool(EPS * trace > PATH_ROUNDING * alphas.min())

    def _by_ridge_path(
        self, problem: Regression, alphas: Array, folds: RowFolds | None, budget: Budget
    ) -> Iterator[FoldErrors]:
        statuses = [Status.CONVERGED] * len(alphas)
        if folds is None:
            if _has_time_for_path(problem, budget):
                path = Path(problem, alphas.min(), alphas.max())
                weighted = linear_leave_one_out(path, alphas, apart=False, keep=True).errors
                assert weighted is not None
                roots = np.sqrt(self._data.weights[self._kept])
                yield FoldErrors(weighted[self._kept] / roots[:, None, None], statuses)
            return
        for train, test in folds.splits:
            training = problem.rows(train)
            if not _has_time_for_path(training, budget):
                return
            H = Path(training, alphas.min(), alphas.max()).coefficients(alphas)
            yield FoldErrors(training.errors(problem.design.X[test], self._Y[test], H), statuses)

    def _by_qr(
        self, F: Array, penalty: Array, alphas: Array, folds: RowFolds | None, budget: Budget
    ) -> Iterator[FoldErrors]:
        Y = self._Y
        weights = self._data.weights
        for train, test in [(self._kept, self._kept)] if folds is None else folds.splits:
            qr = StackedQR(
                F[train], Y[train], weights[train], penalty, self._estimator.fit_intercept
            )
            errors = np.zeros((len(test), len(alphas), Y.shape[1]))
            statuses = [Status.TIME_LIMIT] * len(alphas)
            for step, alpha in enumerate(alphas):
                if budget.expired() or not budget.affords(2 * qr_work(*F.shape)):
                    break
                if folds is None:
                    errors[:, step] = qr.leave_one_out(alpha)
                else:
                    coef, intercept = qr.solve(np.full(Y.shape[1], alpha))
                    errors[:, step] = Y[test] - (F[test] @ coef + intercept)
                is_finite = np.isfinite(errors[:, step]).all()
                statuses[step] = Status.CONVERGED if is_finite else Status.STALLED
            yield FoldErrors(errors, statuses)


def _has_time_for_path(problem: Regression, budget: Budget) -> bool:
    return not budget.expired() and budget.affords(path_work(problem.design))
