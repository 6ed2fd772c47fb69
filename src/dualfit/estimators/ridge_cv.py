"""Ridge with its penalty chosen by exact leave-one-out or by k-fold cross-validation."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier

from dualfit.estimators import inputs, linear_model
from dualfit.estimators.linear_model import (
    LeastSquaresClassifier,
    LeastSquaresModel,
    LinearRegressor,
)
from dualfit.estimators.parameters import (
    NON_NEGATIVES,
    NONE,
    POSITIVE,
    fitting,
    one_of,
)
from dualfit.estimators.ridge import Ridge, RidgeClassifier, dual_coefficients
from dualfit.estimators.scoring import SCORING
from dualfit.least_squares import ridge, selection
from dualfit.least_squares.constrained import solve_positive
from dualfit.least_squares.folds import Folds
from dualfit.least_squares.iterative import Limits
from dualfit.least_squares.leave_one_out import leave_one_out
from dualfit.least_squares.problem import Fit, Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import warn_unless_converged

RULES = linear_model.RULES | {
    "alphas": POSITIVE | NON_NEGATIVES,
    "gcv_mode": NONE | one_of("auto", "svd", "eigen"),
    "scoring": SCORING,
}
SCORE_GROUPS = 10  # a scorer's standard error under leave-one-out comes from this many groups
ITERATIVE_GRID = 1e-4, 1e2  # times the mean squared norm of a column, and the largest


class _GivenValues(RegressorMixin, BaseEstimator):
    """Lets a scorer judge leave-one-out predictions, which it is handed in place of X."""

    def predict(self, values: Array) -> Array:
        return values


class _GivenDecisions(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: Array, is_multilabel: bool) -> None:
        self.classes_, self.is_multilabel = classes, is_multilabel

    def decision_function(self, values: Array) -> Array:
        return values

    def predict(self, values: Array) -> Array:
        if self.is_multilabel:
            return (values > 0).astype(int)
        return self.classes_[
            (values > 0).astype(int) if values.ndim == 1 else values.argmax(axis=1)
        ]


class _RidgeCV(LeastSquaresModel):
    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`groups` goes to the splitter `cv`."""
        X, y, weights = self._data(X, y, sample_weight)
        problem = self._problem(X, y, weights)
        if self.cv is None and (self.positive or groups is not None):
            raise ValueError("positive and groups need k-fold cross-validation: set cv.")
        if self.cv is not None and self.store_cv_results:
            raise ValueError("cv!=None and store_cv_results=True are incompatible")
        if (X.shape[0] if weights is None else np.count_nonzero(weights)) < 2:
            raise ValueError("Cross-validation needs more than 1 sample.")
        is_automatic = isinstance(self.alphas, Integral)
        if is_automatic and self.alphas == 1:
            raise ValueError(
                "An integer alphas is the size of the grid. For one penalty, give [1]."
            )
        lam = None if is_automatic else np.array(self.alphas, np.float64, ndmin=1)
        apart = getattr(self, "alpha_per_target", False) and problem.B.shape[1] > 1
        score_weights = None if sample_weight is None else inputs.row_weights(sample_weight, len(y))

        with ridge.blas_for(problem.design):
            folds = path = None
            if self.cv is not None:
                folds = self._folds(problem, y, groups)
            if folds is None or not self._is_iterative(problem):
                path = ridge.Path(
                    problem, *((None, np.inf) if lam is None else (lam.min(), lam.max()))
                )
            if lam is None:
                lam = path.grid(self.alphas) if path else _iterative_grid(problem, self.alphas)
            if folds is not None:
                scores, errors = self._fold_scores(folds, lam, y, score_weights, apart)
            else:
                assert path is not None
                scores, errors = self._leave_one_out_scores(path, lam, y, score_weights, apart)
            best = [
                selection.choose(lam, *pair, self.rule)
                for pair in zip(scores.T, errors.T, strict=True)
            ]
            chosen = lam[best].repeat(problem.B.shape[1] // len(best))
            if path is None or self.positive:
                self._path: Any = self._coefficients(problem, lam)
                fit = self._solve(problem, chosen)
            else:
                self._path, fit = path.compact(lam), path.solve(chosen, keep=True)

        best_scores = scores[best, range(len(best))]
        self.alpha_, self.best_score_ = (
            a if apart else float(a[0]) for a in (lam[best], best_scores)
        )
        self.alphas_, self.dual_coef_ = lam, dual_coefficients(problem, fit, chosen)
        self.cv_scores_, self.cv_errors_ = (a if apart else a[:, 0] for a in (scores, errors))
        self._store(fit, y)
        if not is_automatic or path is None:  # beyond a spectrum's grid, the model stays the same
            selection.warn_on_edge(chosen, lam)
        return self

    @property
    def coef_path_(self) -> Array:
        """`coef_` for each of `alphas_`, on the first axis."""
        inputs.require_fitted(self)
        path = (
            self._path.coefficients() if isinstance(self._path, ridge.FactoredPath) else self._path
        )
        return np.asarray(path[:, :, 0] if self.coef_.ndim == 1 else path.transpose(0, 2, 1))

    def _is_iterative(self, problem: Regression) -> bool:
        count = self.alphas if isinstance(self.alphas, Integral) else np.size(self.alphas)
        steps = ridge.steps_worth_a_factor(problem.design) * ridge.FACTORS_PER_PATH
        return bool(steps >= ridge.FEWEST_STEPS * int(count) * problem.B.shape[1])

    def _solve(self, problem: Regression, lam: Array) -> Fit:
        if self.positive:
            return solve_positive(problem, lam, Limits())
        return ridge.solve(problem, lam, keep=True)

    def _coefficients(self, problem: Regression, lam: Array) -> Array:
        if not (self.positive or self._is_iterative(problem)):
            return ridge.Path(problem, lam.min(), lam.max()).coefficients(lam)
        fits = [self._solve(problem, np.full(problem.B.shape[1], value)) for value in lam]
        for fit in fits:
            warn_unless_converged(fit.certificate())
        return np.array([fit.coef for fit in fits])

    def _truth(self, y: Array) -> tuple[Any, Array]:
        """A stand-in estimator for given values, and what a scorer should compare with."""
        if not is_classifier(self):
            return _GivenValues(), y
        given = _GivenDecisions(self.classes_, self._is_multilabel)
        return given, given.predict(y[:, 0] if y.shape[1] == 1 else y)

    def _scorer(self) -> Any:
        from sklearn.metrics import check_scoring

        scorer = check_scoring(self, self.scoring or "accuracy")

        def score(model: Any, X: Any, truth: Array, weights: Array | None, rows: Any) -> float:
            extra = {} if weights is None else {"sample_weight": weights[rows]}
            return float(scorer(model, X[rows], truth[rows], **extra))

        return score

    def _leave_one_out_scores(
        self, path: ridge.Path, lam: Array, y: Array, weights: Array | None, apart: bool
    ) -> tuple[Array, Array]:
        keep = self.store_cv_results or self.scoring is not None
        mean, standard_error, errors = leave_one_out(path, lam, apart=apart, keep=keep)
        if hasattr(self, "cv_results_"):
            delattr(self, "cv_results_")
        if errors is None:
            return -mean, standard_error
        root, Y = path.problem.design.root[:, None, None], path.problem.Y
        values = errors**2 if self.scoring is None else Y[:, None] - errors / (root + 1e-300)
        if self.store_cv_results:
            self.cv_results_ = values[:, :, 0] if y.ndim == 1 else values.transpose(0, 2, 1)
        if self.scoring is None:
            return -mean, standard_error
        score, (given, truth) = self._scorer(), self._truth(y)
        pairs = [(values[:, :, 0] if Y.shape[1] == 1 else values, truth)]
        if apart:
            pairs = [(values[:, :, j], truth[:, j]) for j in range(Y.shape[1])]

        def scores(rows: slice) -> Array:
            steps = range(len(lam))
            return np.array(
                [[score(given, v[:, k], t, weights, rows) for v, t in pairs] for k in steps]
            )

        whole, count = scores(slice(None)), min(SCORE_GROUPS, len(y) // 2)
        if self.rule == "min":
            return whole, np.full(whole.shape, np.nan)
        parts = np.array([scores(slice(k, None, count)) for k in range(count)])
        return whole, selection.over_folds(parts)[1]

    def _folds(self, problem: Regression, y: Array, groups: Any) -> Folds:
        from sklearn.model_selection import check_cv

        truth, design = self._truth(y)[1], problem.design
        splitter = check_cv(self.cv, truth, classifier=is_classifier(self))
        share = not (ridge.is_wide(design) or self._is_iterative(problem))
        return Folds(problem, list(splitter.split(design.X, truth, groups)), share)

    def _fold_scores(
        self, folds: Folds, lam: Array, y: Array, weights: Array | None, apart: bool
    ) -> tuple[Array, Array]:
        problem, score, truth = folds.problem, self._scorer(), self._truth(y)[1]

        def scores(fold: int, threads: int) -> Array:
            training, test = folds.training(fold, threads), folds.splits[fold][1]
            H = self._coefficients(training, lam)
            if self.scoring is None and not is_classifier(self):
                spread = folds.variance(fold)
                unexplained = folds.squared_errors(fold, training, H)
                r_squared = np.where(
                    spread > 0, 1 - unexplained / (spread + 1e-300), unexplained == 0
                )
                return r_squared if apart else r_squared.mean(axis=1, keepdims=True)
            X, targets = problem.design.X[test], range(H.shape[2]) if apart else [slice(None)]
            part_weights = None if weights is None else weights[test]
            table = np.empty((len(lam), len(targets)))
            for k, j in np.ndindex(table.shape):
                model = self._model(
                    lam[k], H[k][:, targets[j]], training.intercept(H[k])[targets[j]]
                )
                expected = truth[test][:, j] if apart else truth[test]
                table[k, j] = score(model, X, expected, part_weights, slice(None))
            return table

        return selection.over_folds(np.array(folds.map(scores, len(folds.splits))))

    def _model(self, alpha: Any, H: Array, intercept: Array) -> Any:
        """The fitted estimator that a scorer expects."""
        model: Any = (RidgeClassifier if is_classifier(self) else Ridge)(alpha)
        model.coef_ = H[:, 0] if H.shape[1:] == (1,) else H.T
        model.intercept_, model.n_features_in_ = intercept, self.n_features_in_
        if is_classifier(self):
            model.classes_, model._is_multilabel = self.classes_, self._is_multilabel
        return model


def _iterative_grid(problem: Regression, count: int) -> Array:
    squares = problem.design.squared_norms[problem.design.squared_norms > 0]
    low, high = (squares.mean(), squares.max()) if len(squares) else (1, 1)
    return np.geomspace(ITERATIVE_GRID[0] * low, ITERATIVE_GRID[1] * high, count)


class RidgeCV(LinearRegressor, _RidgeCV):
    """`Ridge` with alpha chosen by cross-validation: exact leave-one-out unless `cv` is given.

    Parameters and attributes are those of `sklearn.linear_model.RidgeCV`, and these:

    Parameters
    ----------
    alphas : int or array
        The penalties, or how many to spread over the spectrum of X.
    rule : {"min", "1se"}
        Take the best score, or the largest penalty within one standard error of it.
    penalty_factor, positive
        As in `Ridge`. `positive` needs `cv`.

    Attributes
    ----------
    alphas_, cv_scores_, cv_errors_, coef_path_
        The penalties, and for each the score, its standard error and the coefficients.
    """

    def __init__(
        self,
        alphas: Any = 100,
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        rule: str = "min",
        penalty_factor: Any = None,
        positive: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())


class RidgeClassifierCV(LeastSquaresClassifier, _RidgeCV):
    """`RidgeCV` on targets of ±1, as `sklearn.linear_model.RidgeClassifierCV`."""

    def __init__(
        self,
        alphas: Any = 100,
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        store_cv_results: bool = False,
        rule: str = "min",
        penalty_factor: Any = None,
        positive: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._set(locals())
