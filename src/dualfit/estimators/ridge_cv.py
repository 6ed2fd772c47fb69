"""Ridge with its penalty chosen by exact leave-one-out or by k-fold cross-validation."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from dualfit.data.regression import Regression, is_wide
from dualfit.data.rows import take_rows
from dualfit.estimators import inputs, squares_model
from dualfit.estimators.parameters import (
    NON_NEGATIVES,
    NONE,
    POSITIVE,
    fitting,
    one_of,
)
from dualfit.estimators.path_model import PathModel
from dualfit.estimators.ridge import Ridge, RidgeClassifier
from dualfit.estimators.squares_model import (
    LeastSquaresClassifier,
    LinearRegressor,
)
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.threads import split
from dualfit.selection import choice as selection
from dualfit.selection.scoring import HELD_OUT_VALUES, SCORING, Precomputed, scorer_of
from dualfit.solvers.lasso.nonnegative import solve_positive
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import solver as ridge
from dualfit.solvers.ridge.leave_one_out import leave_one_out, left_out_predictions
from dualfit.solvers.ridge.path import FACTORS_PER_PATH, Path
from dualfit.solvers.ridge.plan import FEWEST_STEPS, steps_worth_a_factor
from dualfit.solvers.ridge.problem import blas_for

RULES = squares_model.RULES | {
    "alphas": POSITIVE | NON_NEGATIVES,
    "gcv_mode": NONE | one_of("auto", "svd", "eigen"),
    "scoring": SCORING,
}
SCORE_GROUPS = 10  # a scorer's standard error under leave-one-out comes from this many groups
ITERATIVE_GRID = 1e-4, 1e2  # times the mean squared norm of a column, and the largest


class _RidgeCV(PathModel):
    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`groups` goes to the splitter `cv`."""
        frame = X if hasattr(X, "columns") and not is_lazy(X) else None
        X, y, weights = self._data(X, y, sample_weight)
        shown = X if frame is None else frame  # to the splitter and the scorer
        if self.cv is None and (self.positive or groups is not None):
            raise ValueError("positive and groups need k-fold cross-validation: set cv.")
        if self.cv is not None and self.store_cv_results:
            raise ValueError("cv!=None and store_cv_results=True are incompatible")
        is_automatic = self._grid_size is not None
        lam = None if is_automatic else np.array(self.alphas, np.float64, ndmin=1)
        is_weighted = sample_weight is not None and self._has_scorer
        score_weights = inputs.row_weights(sample_weight, X.shape[0]) if is_weighted else None
        folds = None
        if self.cv is not None:
            folds = self._folds((X, y, weights), shown, groups, self._shares_gram)
        problem, path = self._problem(X, y, weights) if folds is None else folds.problem, None
        if problem.design.count < 2:
            raise ValueError("Cross-validation needs more than 1 sample.")
        apart = getattr(self, "alpha_per_target", False) and problem.n_targets > 1

        with blas_for(problem.design):
            if folds is None or not self._is_iterative(problem):
                path = Path(problem, *((None, np.inf) if lam is None else (lam.min(), lam.max())))
            if lam is None:
                lam = path.grid(self.alphas) if path else _iterative_grid(problem, self.alphas)
            if folds is not None:
                scores, errors = self._fold_scores(folds, shown, lam, y, score_weights, apart)
            else:
                assert path is not None
                scores, errors = self._leave_one_out_scores(path, lam, y, score_weights, apart)
            best = [
                selection.choose(lam, *pair, self.rule)
                for pair in zip(scores.T, errors.T, strict=True)
            ]
            chosen = lam[best].repeat(problem.n_targets // len(best))
            if path is None or self.positive:
                self._path = self._coefficients(problem, lam)
                fit = self._solve(problem, chosen)
            else:
                self._path, fit = path.compact(lam), path.solve(chosen, keep=True)

        best_scores = scores[best, range(len(best))]
        self.alpha_, self.best_score_ = (
            a if apart else float(a[0]) for a in (lam[best], best_scores)
        )
        self.alphas_, self.dual_coef_ = lam, ridge.dual_coefficients(problem, fit, chosen)
        self.cv_scores_, self.cv_errors_ = (a if apart else a[:, 0] for a in (scores, errors))
        self._store(fit, y)
        if not is_automatic or path is None:  # beyond a spectrum's grid, the model stays the same
            selection.warn_on_edge(chosen, lam)
        return self

    @property
    def _grid_size(self) -> int | None:
        """A grid of one would be no search, so 1 is a penalty."""
        return int(self.alphas) if isinstance(self.alphas, Integral) and self.alphas != 1 else None

    def _is_iterative(self, problem: Regression) -> bool:
        count = self._grid_size or np.size(self.alphas)
        steps = steps_worth_a_factor(problem.design) * FACTORS_PER_PATH
        return bool(steps >= FEWEST_STEPS * int(count) * problem.n_targets)

    def _solve(self, problem: Regression, lam: Array) -> Fit:
        if self.positive:
            return solve_positive(problem, lam, Limits())
        return ridge.solve(problem, lam, keep=True)

    def _coefficients(self, problem: Regression, lam: Array) -> Array:
        if not (self.positive or self._is_iterative(problem)):
            return Path(problem, lam.min(), lam.max()).coefficients(lam)
        fits = [self._solve(problem, np.full(problem.n_targets, value)) for value in lam]
        for fit in fits:
            warn_unless_converged(fit.certificate())
        return np.array([fit.coef for fit in fits])

    def _shares_gram(self, problem: Regression, _folds: int) -> bool:
        return not (is_wide(*problem.design.X.shape) or self._is_iterative(problem))

    @property
    def _has_scorer(self) -> bool:
        return self.scoring is not None or (is_classifier(self) and self.cv is not None)

    def _scorer(self) -> Any:
        scorer = scorer_of(self, self.scoring or "accuracy")

        def score(model: Any, X: Any, truth: Array, weights: Array | None, rows: Any) -> float:
            """Without a `model`, X holds the values that it would give."""
            if model is None:
                X = X[rows]
                model = self._stand_in(X)
            return scorer(model, X, truth[rows], None if weights is None else weights[rows])

        return score

    def _stand_in(self, values: Array) -> Precomputed:
        methods: dict[str, Any] = {"predict": lambda: values}
        if is_classifier(self):
            methods = {
                "classes_": self.classes_,
                "predict": lambda: self._decide(values),
                "decision_function": lambda: values,
            }
        return Precomputed(self, values, methods)

    def _leave_one_out_scores(
        self, path: Path, lam: Array, y: Array, weights: Array | None, apart: bool
    ) -> tuple[Array, Array]:
        keep = self.store_cv_results or self.scoring is not None
        mean, standard_error, errors = leave_one_out(path, lam, apart=apart, keep=keep)
        if hasattr(self, "cv_results_"):
            delattr(self, "cv_results_")
        if errors is None:
            return -mean, standard_error
        Y = path.problem.Y
        values = errors**2 if self.scoring is None else left_out_predictions(path, lam, errors)
        if self.store_cv_results:
            self.cv_results_ = values[:, :, 0] if y.ndim == 1 else values.transpose(0, 2, 1)
        if self.scoring is None:
            return -mean, standard_error
        score, truth = self._scorer(), self._truth(Y.reshape(-1, *y.shape[1:]))
        pairs = [(values[:, :, 0] if Y.shape[1] == 1 else values, truth)]
        if apart:
            pairs = [(values[:, :, j], truth[:, j]) for j in range(Y.shape[1])]

        def scores(rows: slice) -> Array:
            steps = range(len(lam))
            return np.array(
                [[score(None, v[:, k], t, weights, rows) for v, t in pairs] for k in steps]
            )

        whole, count = scores(slice(None)), min(SCORE_GROUPS, len(Y) // 2)
        if self.rule == "min":
            return whole, np.full(whole.shape, np.nan)
        parts = np.array([scores(slice(k, None, count)) for k in range(count)])
        return whole, selection.over_folds(parts)[1]

    def _fold_scores(
        self, folds: Any, X: Any, lam: Array, y: Array, weights: Array | None, apart: bool
    ) -> tuple[Array, Array]:
        problem, score = folds.problem, self._scorer()
        truth = self._truth(problem.Y.reshape(-1, *y.shape[1:])) if self._has_scorer else y

        def scores(fold: int, threads: int) -> Array:
            training = folds.training(fold, threads)
            H = self._coefficients(training, lam)
            if not self._has_scorer:
                spread = folds.variance(fold)
                unexplained = folds.squared_errors(fold, training, H)
                r_squared = np.where(
                    spread > 0, 1 - unexplained / (spread + 1e-300), unexplained == 0
                )
                return r_squared if apart else r_squared.mean(axis=1, keepdims=True)
            test, targets = folds.test_rows(fold), range(H.shape[2]) if apart else [slice(None)]
            held_out, part_weights = truth[test], None if weights is None else weights[test]
            table = np.empty((len(lam), len(targets)))
            for k, answer in enumerate(self._answers(folds, X, fold, training, lam, H)):
                for j, target in enumerate(targets):
                    expected = held_out[:, j] if apart else held_out
                    table[k, j] = score(*answer(target), expected, part_weights, slice(None))
            return table

        return selection.over_folds(np.array(folds.map(scores, len(folds.splits))))

    def _answers(
        self, folds: Any, X: Any, fold: int, training: Regression, lam: Array, H: Array
    ) -> Iterator[Any]:
        """For each λ, a function from a target to what a scorer needs: a model and its X.

        The rows of shards stay where they are, and their predicted values come instead.
        """
        if training.design.is_local:
            X = take_rows(X, folds.test_rows(fold))
            for alpha, h in zip(lam, H, strict=True):
                yield lambda j, alpha=alpha, h=h: (
                    self._model(alpha, h[:, j], training.intercept(h)[j]),
                    X,
                )
            return
        size = folds.problem.design.n_rows * H.shape[2] // len(folds.splits)
        for part in split(len(lam), len(lam) * size // HELD_OUT_VALUES):
            for values in folds.predictions(fold, training, H[part]).transpose(1, 0, 2):
                yield lambda j, values=values: (None, values[:, j if H.shape[2] > 1 else 0])

    def _model(self, alpha: Any, H: Array, intercept: Array) -> Any:
        """The fitted estimator that a scorer expects."""
        model: Any = (RidgeClassifier if is_classifier(self) else Ridge)(alpha)
        model.coef_ = self._columns.widen(H[:, 0] if H.shape[1:] == (1,) else H.T)
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_
        model.intercept_, model.n_features_in_ = intercept, self.n_features_in_
        if is_classifier(self):
            model.classes_, model._is_multilabel = self.classes_, self._is_multilabel
            model._weightless = self._weightless
        return model


def _iterative_grid(problem: Regression, count: int) -> Array:
    squares = problem.design.squared_norms[problem.design.squared_norms > 0]
    low, high = (squares.mean(), squares.max()) if len(squares) else (1, 1)
    return np.geomspace(ITERATIVE_GRID[0] * low, ITERATIVE_GRID[1] * high, count)


class RidgeCV(LinearRegressor, _RidgeCV):
    """`Ridge` with its penalty chosen by cross-validation.

    Parameters
    ----------
    alphas : int or array-like, default=100
        The penalties, or how many to spread over the spectrum of X.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is the negated mean squared error under leave-one-out, and
        accuracy or R² with `cv`.
    cv : int, splitter or iterable of splits, default=None
        The folds. None is exact leave-one-out, from one decomposition.
    gcv_mode : str, default=None
        No effect.
    store_cv_results : bool, default=False
        Whether to keep each row's leave-one-out result in `cv_results_`.
    alpha_per_target : bool, default=False
        Whether each target chooses a penalty of its own.
    rule : {'min', '1se'}, default='min'
        Take the best score, or the largest penalty within one standard error of it.
    penalty_factor : array-like of shape (n_features,), default=None
        Multiplies each feature's penalty. 0 leaves it unpenalised.
    positive : bool, default=False
        Whether the coefficients must not be negative. It needs `cv`.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The chosen penalty, or each target's.
    best_score_ : float
        The cross-validated score of the chosen parameters.
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    alphas_ : ndarray of shape (n_alphas,)
        The penalties that were tried.
    cv_scores_ : ndarray of shape (n_alphas,)
        The cross-validated score of each penalty.
    cv_errors_ : ndarray of shape (n_alphas,)
        The standard error of each score.
    coef_path_ : ndarray of shape (n_alphas, n_features)
        `coef_` at each penalty, fitted on all the rows.
    cv_results_ : ndarray of shape (n_samples, n_alphas)
        With `store_cv_results`: each row's squared error when it is left out or, with `scoring`,
        its prediction.
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets), or None
        The weighted residuals over the penalty, so that `coef_` is `X.T @ dual_coef_`. None where
        the fit has no such values.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import RidgeCV
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> RidgeCV(alphas=[1e-4, 1e-2, 1]).fit(X, y).alpha_
    0.01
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
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())


class RidgeClassifierCV(LeastSquaresClassifier, _RidgeCV):
    """`RidgeClassifier` with its penalty chosen by cross-validation.

    Parameters
    ----------
    alphas : int or array-like, default=100
        The penalties, or how many to spread over the spectrum of X.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is the negated mean squared error under leave-one-out, and
        accuracy or R² with `cv`.
    cv : int, splitter or iterable of splits, default=None
        The folds. None is exact leave-one-out, from one decomposition.
    class_weight : dict or 'balanced', default=None
        Multiplies the weights of each class's rows. 'balanced' gives every class the same total.
    store_cv_results : bool, default=False
        Whether to keep each row's leave-one-out result in `cv_results_`.
    rule : {'min', '1se'}, default='min'
        Take the best score, or the largest penalty within one standard error of it.
    penalty_factor : array-like of shape (n_features,), default=None
        Multiplies each feature's penalty. 0 leaves it unpenalised.
    positive : bool, default=False
        Whether the coefficients must not be negative. It needs `cv`.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The chosen penalty, or each target's.
    best_score_ : float
        The cross-validated score of the chosen parameters.
    classes_ : ndarray of shape (n_classes,)
        The labels, in order, with any that had no weight.
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    alphas_ : ndarray of shape (n_alphas,)
        The penalties that were tried.
    cv_scores_ : ndarray of shape (n_alphas,)
        The cross-validated score of each penalty.
    cv_errors_ : ndarray of shape (n_alphas,)
        The standard error of each score.
    coef_path_ : ndarray of shape (n_alphas, n_features)
        `coef_` at each penalty, fitted on all the rows.
    cv_results_ : ndarray of shape (n_samples, n_alphas)
        With `store_cv_results`: each row's squared error when it is left out or, with `scoring`,
        its prediction.
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets), or None
        The weighted residuals over the penalty, so that `coef_` is `X.T @ dual_coef_`. None where
        the fit has no such values.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import RidgeClassifierCV
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RidgeClassifierCV().fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.85, True)
    """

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
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())
