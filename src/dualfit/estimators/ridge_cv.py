"""Ridge with its penalty chosen by exact leave-one-out or by k-fold cross-validation."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dualfit.estimators import inputs, squares_model
from dualfit.estimators.parameters import NON_NEGATIVES, NONE, POSITIVE, fitting, one_of
from dualfit.estimators.squares_cv import LeastSquaresCV
from dualfit.estimators.squares_model import Data, LeastSquaresClassifier, LinearRegressor
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.cluster import is_lazy
from dualfit.selection.folds import CV
from dualfit.selection.linear_path import ScoredRows
from dualfit.selection.ridge_path import RidgeLeaveOneOut, RidgePath, uses_gram
from dualfit.selection.scoring import Metric, Scoring, ScoringParameter, reads_rows, scorer_of
from dualfit.selection.search import SearchResult, search
from dualfit.solvers.ridge.problem import blas_for
from dualfit.solvers.ridge.solver import dual_coefficients

RULES = squares_model.RULES | {
    "alphas": POSITIVE | NON_NEGATIVES,
    "gcv_mode": NONE | one_of("auto", "svd", "eigen"),
}


class _RidgeCV(LeastSquaresCV):
    alpha_: float | Array
    best_score_: float | Array

    @fitting(RULES)
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the penalty, and fit on all the rows. `groups` goes to the splitter `cv`."""
        if self.cv is None and (self.positive or groups is not None):
            raise ValueError("positive and groups need k-fold cross-validation: set cv.")
        if self.cv is not None and self.store_cv_results:
            raise ValueError("cv!=None and store_cv_results=True are incompatible")
        data = self._checked_data(X, y, sample_weight)
        scorer = self._scorer()
        rows = self._scored_rows(data, X, sample_weight)
        alphas = self._requested_alphas()
        per_target = getattr(self, "alpha_per_target", False)

        path_model: RidgePath
        if self.cv is None:
            folds = None
            path_model = RidgeLeaveOneOut(
                self,
                self._problem(*data),
                rows,
                {"alpha": alphas},
                per_target,
                keeps_rows=self.store_cv_results,
                needs_standard_errors=self.rule == "1se",
            )
        else:
            folds = self._folds(data, rows.X, groups, lambda problem, _: uses_gram(problem, alphas))
            path_model = RidgePath(self, folds.problem, rows, {"alpha": alphas}, per_target)
        problem = path_model.problem
        if problem.design.count < 2:
            raise ValueError("Cross-validation needs more than 1 sample.")

        with blas_for(problem.design):
            result = search(path_model, folds, scorer, Budget(), rule=self.rule)
            self.alphas_ = result.table.grid["alpha"].values
            chosen = self.alphas_[result.chosen].repeat(problem.n_targets // len(result.chosen))
            fit, self._path = path_model.fit(self.alphas_, chosen)
        self._store_scores(result)
        self.__dict__.pop("cv_results_", None)
        if self.store_cv_results and isinstance(path_model, RidgeLeaveOneOut):
            by_row = path_model.row_results
            self.cv_results_ = by_row[:, :, 0] if data.y.ndim == 1 else by_row.swapaxes(1, 2)
        self.dual_coef_ = dual_coefficients(problem, fit, chosen)
        self._store(fit, data.y)
        return self

    @property
    def _needs_rows_at_hand(self) -> bool:
        return self.cv is not None and reads_rows(self.scoring)

    def _scorer(self) -> Scoring:
        """On folds, a regressor's own metrics score all the penalties and targets at once."""
        is_regression = self.cv is not None and not isinstance(self, LeastSquaresClassifier)
        if is_regression and self.scoring in (Metric.R2, Metric.NEGATED_MSE):
            return Metric(self.scoring)
        return scorer_of(self, self.scoring, self._default_metric())

    def _default_metric(self) -> Metric:
        if self.cv is None:
            return Metric.NEGATED_MSE
        return Metric.ACCURACY if isinstance(self, LeastSquaresClassifier) else Metric.R2

    def _scored_rows(self, data: Data, X: ArrayLike, sample_weight: ArrayLike | None) -> ScoredRows:
        """A splitter and a scorer see the user's frame, and weights without the classes'."""
        shown = X if hasattr(X, "columns") and not is_lazy(X) else data.X
        # The metrics of regression read the problem's own weights, wherever those are.
        needs_weights = self.scoring is not None or self._default_metric() is Metric.ACCURACY
        weights = None
        if sample_weight is not None and needs_weights:
            weights = inputs.row_weights(sample_weight, data.X.shape[0])
        return ScoredRows(shown, data.y.shape[1:], weights)

    def _requested_alphas(self) -> Array | int:
        """Return the penalties, or how many. A grid of one is no search, so 1 is a penalty."""
        if isinstance(self.alphas, Integral) and self.alphas != 1:
            return int(self.alphas)
        return np.array(self.alphas, np.float64, ndmin=1)

    def _store_scores(self, result: SearchResult) -> None:
        """Only if each target has its own penalty do the attributes have an axis for targets."""
        table = result.table
        if table.n_outputs == 1:
            step = result.best_index
            self.cv_scores_ = table.means[:, 0]
            self.cv_errors_ = table.standard_errors[:, 0]
            self.alpha_ = float(self.alphas_[step])
            self.best_score_ = float(self.cv_scores_[step])
        else:
            self.cv_scores_ = table.means
            self.cv_errors_ = table.standard_errors
            self.alpha_ = self.alphas_[result.chosen]
            self.best_score_ = table.means[result.chosen, np.arange(table.n_outputs)]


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
        alphas: ArrayLike = 100,
        *,
        fit_intercept: bool = True,
        scoring: ScoringParameter | None = None,
        cv: CV = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        rule: str = "min",
        penalty_factor: ArrayLike | None = None,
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
        alphas: ArrayLike = 100,
        *,
        fit_intercept: bool = True,
        scoring: ScoringParameter | None = None,
        cv: CV = None,
        class_weight: dict[Any, float] | str | None = None,
        store_cv_results: bool = False,
        rule: str = "min",
        penalty_factor: ArrayLike | None = None,
        positive: bool = False,
        n_jobs: int | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())
