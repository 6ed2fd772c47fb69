"""Ridge in a search. One decomposition of a fold serves every penalty, where that is affordable."""

from functools import partial

import numpy as np
from sklearn.base import is_classifier

from dualfit.data.folds import Folds
from dualfit.data.regression import Regression, is_wide
from dualfit.estimators.ridge import Ridge, RidgeClassifier
from dualfit.estimators.squares_model import LeastSquaresModel
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.status import Status
from dualfit.runtime.threads import split
from dualfit.selection.grid import Axis, OpenAxis, Requests
from dualfit.selection.linear_path import LinearPath, ScoredRows, fold_predictions
from dualfit.selection.path_model import Line, Scores, shortfalls_of
from dualfit.selection.scoring import HELD_OUT_VALUES, Metric, Scorer, Scoring, standard_error
from dualfit.solvers.lasso.nonnegative import solve_positive
from dualfit.solvers.least_squares import NOTES, Fit, Limits
from dualfit.solvers.ridge import solver as ridge
from dualfit.solvers.ridge.dual_eigenvectors import RowSpectrum
from dualfit.solvers.ridge.filters import score_precision
from dualfit.solvers.ridge.held_out import HeldOutRows
from dualfit.solvers.ridge.leave_one_out import leave_one_out, left_out_predictions
from dualfit.solvers.ridge.left_out_block import LeftOutBlock
from dualfit.solvers.ridge.path import FACTORS_PER_PATH, DeferredPath, FactoredPath, Path
from dualfit.solvers.ridge.plan import FEWEST_STEPS, steps_worth_a_factor
from dualfit.solvers.ridge.problem import blas_for

# With no spectrum to span, the grid runs from this share of a column's mean squared norm, below
# which conjugate gradients crawl, to this multiple of the largest, which leaves almost no model.
LEAST_ITERATIVE_ALPHA = 1e-4
LARGEST_ITERATIVE_ALPHA = 1e2
# Under leave-one-out, a scorer's standard error comes from as many groups as k-fold usually has.
SCORE_GROUPS = 10
PATH_VALUES = 2**21  # coefficients of several penalties that may be held at once: 16 MB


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
        reads_rows = isinstance(scorer, Scorer) and scorer.reads_rows
        K = None if reads_rows else self._shared_row_gram(folds)

        def score_fold(fold: int, threads: int) -> Scores:
            if K is not None:
                train = folds.training_rows(fold)
                test = folds.test_rows(fold)
                block = LeftOutBlock.of(self._whole_path(), train, test, alphas)
                rows = block or HeldOutRows.of_row_gram(K, self.problem, train, test, alphas)
                if rows is not None:
                    return self._score_rows(rows, scorer, folds, fold)
            training = folds.training(fold, threads)
            path = _path_of(training, alphas, self.estimator.positive)
            if path is not None and not reads_rows and _rows_pay(path, alphas, folds, fold):
                rows = HeldOutRows.of_path(path, folds.problem, folds.test_rows(fold), alphas)
                return self._score_rows(rows, scorer, folds, fold)

            scores = []
            statuses: list[Status] = []
            size = training.design.n_columns * training.n_targets
            for part in split(len(alphas), len(alphas) * size // PATH_VALUES):
                some = alphas[part]
                if path is None:
                    fits = _fits(training, some, self.estimator.positive, budget)
                    statuses += [fit.status for fit in fits]
                H = (
                    np.array([fit.coef for fit in fits])
                    if path is None
                    else path.coefficients(some)
                )
                scores.append(self._score_coefficients(H, some, scorer, folds, fold, training))
            return Scores(np.concatenate(scores)[None], shortfalls_of(statuses, NOTES))

        with blas_for(self.problem.design):
            return Scores.stacked(folds.map(score_fold, len(folds.splits)))

    def _shared_row_gram(self, folds: Folds) -> Array | None:
        """Return the K of a wide problem, if it can stand for the rows in each of several folds."""
        design = self.problem.design
        if not is_wide(design.n_rows, design.n_columns) or len(folds.splits) == 1:
            return None
        if self.estimator.positive or self._is_iterative() or design.costs.round_trip:
            return None
        spectrum = self._whole_path().spectrum
        return spectrum.K if isinstance(spectrum, RowSpectrum) and spectrum.border is None else None

    def _score_rows(
        self, rows: HeldOutRows | LeftOutBlock, scorer: Scoring, folds: Folds, fold: int
    ) -> Scores:
        """Score a fold without its coefficients."""
        if scorer is Metric.R2 or scorer is Metric.NEGATED_MSE:
            errors = rows.squared_errors(score_precision(folds.problem))
            return Scores(self._metric_scores(scorer, folds, fold, errors)[None], {})
        test = folds.test_rows(fold)
        Y = folds.problem.Y[test]
        predictions = (Y - errors for errors in rows.errors())
        if isinstance(scorer, Metric):
            return Scores(self._accuracies(test, predictions)[None], {})
        scores = [self._score_values(scorer, values, test) for values in predictions]
        return Scores(np.array(scores)[None], {})

    def _score_coefficients(
        self,
        H: Array,
        alphas: Array,
        scorer: Scoring,
        folds: Folds,
        fold: int,
        training: Regression,
    ) -> Array:
        """Score penalties × columns × targets, and return penalties × outputs."""
        if scorer is Metric.ACCURACY:
            predictions = fold_predictions(folds, fold, training, H)
            return self._accuracies(folds.test_rows(fold), predictions)
        if isinstance(scorer, Metric):
            return self._metric_scores(scorer, folds, fold, folds.squared_errors(fold, training, H))
        return self._scorer_scores(scorer, folds, fold, training, alphas, H)

    def fit(self, alphas: Array, chosen: Array) -> tuple[Fit, Array | FactoredPath | DeferredPath]:
        """On all the rows, return the fit at each target's `chosen` penalty, and the whole path."""
        problem = self.problem
        positive = self.estimator.positive
        path = None if positive or self._is_iterative() else self._whole_path()
        if path is None:
            fit = _solve(problem, chosen, positive, Limits(), keep=True)
        else:
            fit = path.solve(chosen, keep=True)
        solutions = len(alphas) * problem.n_targets
        if path is not None and path.is_factored(alphas):
            solutions = len(path.coordinates)
        design = problem.design
        size = solutions * design.n_columns
        if size < max(PATH_VALUES, design.stored) or design.costs.round_trip:
            return fit, _whole_coefficients(problem, alphas, positive, path)
        own = Regression(design.detached(), problem.Y.copy(), problem.factors)
        return fit, DeferredPath(partial(_deferred_coefficients, own, alphas, positive))


def _path_of(problem: Regression, alphas: Array, positive: bool) -> Path | None:
    """Decompose the problem, unless each penalty is better solved on its own."""
    if positive or is_iterative(problem, alphas):
        return None
    return Path(problem, alphas.min(), alphas.max())


def _rows_pay(path: Path, alphas: Array, folds: Folds, fold: int) -> bool:
    """Tell whether to take a fold's test rows into the basis of its `path`."""
    design = path.whole.design
    if is_wide(design.n_rows, design.n_columns) or folds.is_scored_on_summary(fold):
        return False
    size = len(folds.test_rows(fold)) * design.n_columns
    return path.is_factored(alphas) and size <= HELD_OUT_VALUES


def _solve(
    problem: Regression, lam: Array, positive: bool, limits: Limits, keep: bool = False
) -> Fit:
    if positive:
        return solve_positive(problem, lam, limits)
    return ridge.solve(problem, lam, limits, keep=keep)


def _fits(problem: Regression, alphas: Array, positive: bool, budget: Budget) -> list[Fit]:
    """Solve each penalty on its own."""
    limits = Limits(budget=budget)
    return [_solve(problem, alpha.repeat(problem.n_targets), positive, limits) for alpha in alphas]


def _whole_coefficients(
    problem: Regression, alphas: Array, positive: bool, path: Path | None
) -> Array | FactoredPath:
    if path is not None:
        return path.compact(alphas)
    fits = _fits(problem, alphas, positive, Budget())
    for fit in fits:
        warn_unless_converged(fit.certificate())
    return np.array([fit.coef for fit in fits])


def _deferred_coefficients(
    problem: Regression, alphas: Array, positive: bool
) -> Array | FactoredPath:
    return _whole_coefficients(problem, alphas, positive, _path_of(problem, alphas, positive))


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
