"""Ridge in a search. One decomposition of a fold serves every penalty, where that is affordable."""

from collections.abc import Iterable

import numpy as np
from sklearn.base import is_classifier

from dualfit.data.folds import Folds
from dualfit.data.regression import Regression, is_wide
from dualfit.estimators.ridge import Ridge, RidgeClassifier
from dualfit.estimators.squares_model import LeastSquaresModel
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.selection.grid import Axis, OpenAxis, Requests
from dualfit.selection.linear_path import LinearPath, ScoredRows
from dualfit.selection.path_model import Line, Scores, shortfalls_of
from dualfit.selection.scoring import Metric, Scorer, Scoring, standard_error
from dualfit.solvers.lasso.nonnegative import solve_positive
from dualfit.solvers.least_squares import NOTES, Fit, Limits
from dualfit.solvers.ridge import solver as ridge
from dualfit.solvers.ridge.leave_one_out import leave_one_out, left_out_predictions
from dualfit.solvers.ridge.path import FACTORS_PER_PATH, FactoredPath, Path
from dualfit.solvers.ridge.plan import FEWEST_STEPS, steps_worth_a_factor
from dualfit.solvers.ridge.problem import blas_for

# With no spectrum to span, the grid runs from this share of a column's mean squared norm, below
# which conjugate gradients crawl, to this multiple of the largest, which leaves almost no model.
LEAST_ITERATIVE_ALPHA = 1e-4
LARGEST_ITERATIVE_ALPHA = 1e2
# Under leave-one-out, a scorer's standard error comes from as many groups as k-fold usually has.
SCORE_GROUPS = 10


def is_iterative(problem: Regression, alphas: Array | int) -> bool:
    """Tell whether conjugate gradients for each penalty are quicker than one decomposition."""
    count = alphas if isinstance(alphas, int) else len(alphas)
    steps = steps_worth_a_factor(problem.design) * FACTORS_PER_PATH
    return bool(steps >= FEWEST_STEPS * count * problem.n_targets)


def uses_gram(problem: Regression, alphas: Array | int) -> bool:
    """Tell whether the folds will be solved on their Gram matrices, and so should share them."""
    design = problem.design
    return not (is_wide(design.n_rows, design.n_columns) or is_iterative(problem, alphas))


class RidgePath(LinearPath):
    """Ridge on k folds. Its default penalties span the spectrum of all the rows."""

    def __init__(
        self,
        estimator: LeastSquaresModel,
        problem: Regression,
        rows: ScoredRows,
        requests: Requests,
        per_target: bool = False,
    ) -> None:
        super().__init__(estimator, problem, rows, requests)
        self.n_outputs = problem.n_targets if per_target else 1
        self._decomposition: Path | None = None

    def _plain_class(self) -> type[LeastSquaresModel]:
        return RidgeClassifier if is_classifier(self.estimator) else Ridge

    def _is_iterative(self) -> bool:
        return is_iterative(self.problem, self._alphas)

    def _whole_path(self) -> Path:
        """Return the decomposition of all the rows, which is made once."""
        if self._decomposition is None:
            if isinstance(self._alphas, int):
                self._decomposition = Path(self.problem, None, np.inf)
            else:
                self._decomposition = Path(self.problem, self._alphas.min(), self._alphas.max())
        return self._decomposition

    def _alpha_axis(self, budget: Budget) -> Axis:
        if not isinstance(self._alphas, int):
            return OpenAxis(self._alphas)
        if not self._is_iterative():  # beyond the spectrum's grid, the model stays the same
            return Axis(self._whole_path().grid(self._alphas))
        squares = self.problem.design.squared_norms
        squares = squares[squares > 0] if squares.any() else np.ones(1)
        least = LEAST_ITERATIVE_ALPHA * squares.mean()
        largest = LARGEST_ITERATIVE_ALPHA * squares.max()
        return OpenAxis(np.geomspace(least, largest, self._alphas))

    def score(self, line: Line, folds: Folds, scorer: Scoring, budget: Budget) -> Scores:
        alphas = line.penalties

        def score_fold(fold: int, threads: int) -> Scores:
            training = folds.training(fold, threads)
            H, fits = self._coefficients(training, alphas, budget)
            if scorer is Metric.ACCURACY:
                scores = self._accuracies(folds, fold, training, H)
            elif isinstance(scorer, Metric):
                errors = folds.squared_errors(fold, training, H)
                scores = self._metric_scores(scorer, folds, fold, errors)
            else:
                scores = self._scorer_scores(scorer, folds, fold, training, alphas, H)
            return Scores(scores[None], shortfalls_of((fit.status for fit in fits), NOTES))

        with blas_for(self.problem.design):
            return Scores.stacked(folds.map(score_fold, len(folds.splits)))

    def _coefficients(
        self, problem: Regression, alphas: Array, budget: Budget
    ) -> tuple[Array, Iterable[Fit]]:
        """Return penalties × columns × targets, and the fits if each was solved on its own."""
        if not (self.estimator.positive or is_iterative(problem, alphas)):
            return Path(problem, alphas.min(), alphas.max()).coefficients(alphas), []
        limits = Limits(budget=budget)
        fits = [self._solve(problem, alpha.repeat(problem.n_targets), limits) for alpha in alphas]
        return np.array([fit.coef for fit in fits]), fits

    def _solve(self, problem: Regression, lam: Array, limits: Limits, keep: bool = False) -> Fit:
        if self.estimator.positive:
            return solve_positive(problem, lam, limits)
        return ridge.solve(problem, lam, limits, keep=keep)

    def fit(self, alphas: Array, chosen: Array) -> tuple[Fit, Array | FactoredPath]:
        """On all the rows, return the fit at each target's `chosen` penalty, and the whole path."""
        if not (self.estimator.positive or self._is_iterative()):
            path = self._whole_path()
            return path.solve(chosen, keep=True), path.compact(alphas)
        H, fits = self._coefficients(self.problem, alphas, Budget())
        for fit in fits:
            warn_unless_converged(fit.certificate())
        return self._solve(self.problem, chosen, Limits(), keep=True), H


class RidgeLeaveOneOut(RidgePath):
    """Ridge by exact leave-one-out, from the decomposition of all the rows."""

    #: If it `keeps_rows`, rows × penalties × targets: squared errors, or with a scorer predictions.
    row_results: Array

    def __init__(
        self,
        estimator: LeastSquaresModel,
        problem: Regression,
        rows: ScoredRows,
        requests: Requests,
        per_target: bool,
        *,
        keeps_rows: bool,
        needs_standard_errors: bool,
    ) -> None:
        """With a scorer, standard errors multiply the work, so they are computed only on demand."""
        super().__init__(estimator, problem, rows, requests, per_target)
        self._keeps_rows = keeps_rows
        self._needs_standard_errors = needs_standard_errors

    def _is_iterative(self) -> bool:
        return False

    def score(self, line: Line, folds: Folds | None, scorer: Scoring, budget: Budget) -> Scores:
        alphas = line.penalties
        keep = self._keeps_rows or isinstance(scorer, Scorer)
        found = leave_one_out(self._whole_path(), alphas, apart=self.n_outputs > 1, keep=keep)
        if isinstance(scorer, Metric):
            if found.errors is not None:
                self.row_results = found.errors**2
            return Scores(-found.mean[None], {}, found.standard_error)

        assert found.errors is not None
        predictions = left_out_predictions(self._whole_path(), alphas, found.errors)
        self.row_results = predictions

        def scores_on(rows: slice) -> Array:
            by_penalty = predictions[rows].swapaxes(0, 1)
            return np.array([self._score_values(scorer, values, rows) for values in by_penalty])

        scores = scores_on(slice(None))
        if not self._needs_standard_errors:
            return Scores(scores[None], {}, np.full(scores.shape, np.nan))
        n_groups = min(SCORE_GROUPS, len(predictions) // 2)
        by_group = np.array([scores_on(slice(group, None, n_groups)) for group in range(n_groups)])
        return Scores(scores[None], {}, standard_error(by_group))
