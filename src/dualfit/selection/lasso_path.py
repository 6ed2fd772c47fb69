"""The LASSO and the elastic net in a search. Each fit starts from the one before it on the path."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from dualfit.data.folds import Folds
from dualfit.data.regression import Regression
from dualfit.estimators.lasso import ElasticNet, SparseModel
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.selection.grid import Axis, Curve, Parameters, Place, Requests
from dualfit.selection.lasso_grid import GrowingLassoAxis, LassoAxis, SpreadLassoAxis
from dualfit.selection.linear_path import LinearPath, ScoredRows
from dualfit.selection.path_model import Line, Scores, Shortfall, shortfalls_of
from dualfit.selection.scoring import Metric, Scoring
from dualfit.solvers.lasso.grid import DEFAULT_EPS, spread_penalties
from dualfit.solvers.least_squares import NOTES, Fit, Limits, joined

ALL_ROWS = -1  # in place of the number of a fold


def by_penalty(fit: Fit, n_targets: int) -> Array:
    """Return the coefficients of a path as penalties × columns × targets."""
    return fit.coef.reshape(len(fit.coef), -1, n_targets).swapaxes(0, 1)


class LassoPath(LinearPath):
    """The default penalties are spread down to `eps` times the largest.

    If it `fits_all_rows`, that path is solved side by side with the folds', and kept.
    """

    estimator: SparseModel

    def __init__(
        self,
        estimator: SparseModel,
        problem: Regression,
        rows: ScoredRows,
        requests: Requests,
        eps: float = DEFAULT_EPS,
        fits_all_rows: bool = False,
    ) -> None:
        super().__init__(estimator, problem, rows, requests)
        # It holds wherever the grid has no axis for it.
        self._l1_ratio = float(np.ravel(estimator.l1_ratio)[0])
        self._eps = eps
        self._fits_all_rows = fits_all_rows
        self._whole_fits: dict[Place, Fit] = {}  # for each line
        self._ends: dict[tuple[Place, int], Array] = {}  # the last coefficients of a line and fold

    def _plain_class(self) -> type[ElasticNet]:
        return ElasticNet

    def _alpha_axis(self, budget: Budget) -> Axis:
        positive = self.estimator.positive
        model = (self.problem, positive, self._l1_ratio)
        if not isinstance(self._alphas, int):
            return LassoAxis(self._alphas, *model)
        values = spread_penalties(self.problem, self._alphas, self._eps, positive)
        if self._alphas == 1 or self._eps != DEFAULT_EPS:  # the user has chosen where it ends
            return SpreadLassoAxis(values, *model)
        return GrowingLassoAxis(values, *model, partial(self._last_coefficients, budget))

    def _last_coefficients(self, budget: Budget, curve: Curve, alpha: float) -> Array:
        if not self._fits_all_rows:
            alphas = np.array([alpha])
            self._follow(self.problem, alphas, curve.others, (curve.place, ALL_ROWS), budget)
        return self._ends[curve.place, ALL_ROWS]

    def _solve(
        self,
        problem: Regression,
        alphas: Array,
        others: Parameters,
        start: Array | None,
        budget: Budget,
    ) -> Fit:
        limits = Limits(self.estimator.tol, self.estimator.max_iter, start, budget.silent())
        ratio = others.get("l1_ratio", self._l1_ratio)
        return self.estimator._solve(problem, alphas, ratio, limits)

    def _follow(
        self,
        problem: Regression,
        alphas: Array,
        others: Parameters,
        path: tuple[Place, int],
        budget: Budget,
    ) -> Fit:
        """Solve for descending `alphas`, from where this `path` last ended."""
        fit = self._solve(problem, alphas, others, self._ends.get(path), budget)
        self._ends[path] = fit.coef[:, -problem.n_targets :].copy()
        return fit

    def score(self, line: Line, folds: Folds, scorer: Scoring, budget: Budget) -> Scores:
        return next(self.score_lines([line], folds, scorer, budget))

    def score_lines(
        self, lines: Sequence[Line], folds: Folds, scorer: Scoring, budget: Budget
    ) -> Iterator[Scores]:
        """Solve every line on every fold side by side. Out of time, a path keeps its last model."""
        parts = list(range(len(folds.splits)))
        if self._fits_all_rows:
            parts.append(ALL_ROWS)
        tasks = [(line, fold) for line in lines for fold in parts]
        finished = itertools.count(1)

        def run(task: int, threads: int) -> Scores:
            line, fold = tasks[task]
            if fold == ALL_ROWS:
                scores = self._fit_all_rows(line, budget)
            else:
                scores = self._score_fold(line, folds, fold, threads, scorer, budget)
            budget.show(next(finished) / len(tasks), "following the paths")
            return scores

        with serial_blas():
            results = folds.map(run, len(tasks))
        for first in range(0, len(tasks), len(parts)):
            yield Scores.stacked(results[first : first + len(parts)])

    def _score_fold(
        self, line: Line, folds: Folds, fold: int, threads: int, scorer: Scoring, budget: Budget
    ) -> Scores:
        training = folds.training(fold, threads)
        descending = (-line.penalties).argsort(kind="stable")
        alphas = line.penalties[descending]
        fit = self._follow(training, alphas, line.others, (line.place, fold), budget)
        H = by_penalty(fit, training.n_targets)
        errors = folds.squared_errors(fold, training, H)
        if isinstance(scorer, Metric):
            scores = self._metric_scores(scorer, folds, fold, errors)
        else:
            scores = self._scorer_scores(scorer, folds, fold, training, alphas, H)
        as_given = descending.argsort()
        shortfalls = _shortfalls(fit, as_given)
        return Scores(scores[as_given].T, shortfalls, None, errors.mean(axis=1)[None, as_given])

    def _fit_all_rows(self, line: Line, budget: Budget) -> Scores:
        """Extend the path on all the rows. It has shortfalls to report, but no fold's scores."""
        path = (line.place, ALL_ROWS)
        fit = self._follow(self.problem, line.penalties, line.others, path, budget)
        earlier = self._whole_fits.get(line.place)
        self._whole_fits[line.place] = fit if earlier is None else joined([earlier, fit])
        length = len(line.penalties)
        return Scores(np.empty((0, length)), _shortfalls(fit, np.arange(length)))

    def fit(
        self, place: Place, parameters: Parameters, time_limit: float | None
    ) -> tuple[Fit, Array, Array]:
        """On all the rows, return the fit at a point, and its path's coefficients and intercepts.

        If the search's deadline cut that fit short, it goes on for `time_limit` more.
        """
        step = place[0]
        n_targets = self.problem.n_targets
        whole = self._whole_fits[place[1:]]
        H = by_penalty(whole, n_targets)
        intercepts = whole.intercept.reshape(-1, n_targets)
        fit = whole.take(slice(step * n_targets, (step + 1) * n_targets))
        if fit.status is Status.TIME_LIMIT:
            alphas = np.array([parameters["alpha"]])
            fit = self._solve(self.problem, alphas, parameters, fit.coef, Budget(time_limit))
            H[step] = fit.coef
            intercepts[step] = fit.intercept
        return fit, H, intercepts


def _shortfalls(fit: Fit, steps: Array) -> dict[int, Shortfall]:
    """Return the shortfalls of a path's penalties, which are listed in the order of `steps`."""
    if fit.status is Status.CONVERGED:
        return {}
    converged = map(all, fit.converged.reshape(len(steps), -1)[steps])
    return shortfalls_of((Status.CONVERGED if done else fit.status for done in converged), NOTES)
