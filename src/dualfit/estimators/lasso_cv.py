"""LASSO and elastic net, at a penalty chosen by cross-validation."""

import dataclasses
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dualfit.data.regression import Regression
from dualfit.estimators import inputs, lasso
from dualfit.estimators.lasso import SHARE, SparseModel
from dualfit.estimators.linear_model import NOT_STORED
from dualfit.estimators.parameters import NON_NEGATIVES, NONE, Rule, fitting, integer
from dualfit.estimators.squares_cv import LeastSquaresCV
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.selection.folds import CV
from dualfit.selection.lasso_path import LassoPath
from dualfit.selection.linear_path import ScoredRows
from dualfit.selection.scoring import Metric
from dualfit.selection.search import DOUBTFUL_CHOICE, SearchBudget, SearchResult, search
from dualfit.solvers.lasso.grid import DEFAULT_COUNT, DEFAULT_EPS, requested_penalties
from dualfit.solvers.lasso.path import gram_pays

RULES = lasso.RULES | {
    "l1_ratio": SHARE | Rule("a list of them", lambda v: NON_NEGATIVES.accepts(v) and max(v) <= 1),
    "n_alphas": NONE | integer(1),
    "alphas": NONE | lasso.RULES["alphas"],
}


class ElasticNetCV(SparseModel, LeastSquaresCV):
    """`ElasticNet` with its penalties chosen by cross-validation. Several targets share them.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        The share ρ of the penalty that is on |w|, or several to choose from.
    eps : float, default=0.001
        The least penalty of the grid over its largest. At the default, the grid grows while smaller
        penalties may do better.
    n_alphas : int, default=None
        How many penalties to spread, unless `alphas` lists them. It is scikit-learn's name before
        1.7.
    alphas : int or array-like, default=100
        The penalties, or how many to spread down from the one that keeps no feature.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    precompute : bool or str, default='auto'
        No effect: a Gram matrix is used where it pays.
    max_iter : int, default=None
        The most steps of an iterative solver. With None, one that makes no progress stops by
        itself.
    tol : float, default=1e-08
        Bounds the duality gap, relative to the objective, and the KKT violation.
    cv : int, splitter or iterable of splits, default=None
        The folds. None is five consecutive ones.
    copy_X : bool, default=True
        No effect: X is never modified.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    selection : str, default='cyclic'
        No effect.
    rule : {'min', '1se'}, default='min'
        Take the best score, or the largest penalty within one standard error of it.
    penalty_factor : array-like of shape (n_features,), default=None
        Multiplies each feature's penalty. 0 leaves it unpenalised.
    time_limit : float, default=None
        Seconds in all. The search ends at three quarters of them, and the chosen penalty's fit has
        the rest.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    alpha_ : float
        The chosen penalty.
    l1_ratio_ : float
        The chosen `l1_ratio`.
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    sparse_coef_ : sparse matrix of shape (n_targets, n_features)
        `coef_`, as a sparse matrix.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The duality gap of each target.
    n_iter_ : int or ndarray
        The solver's steps.
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
        The mean squared error on each fold.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The penalties that were tried, from the largest down.
    cv_scores_ : ndarray of shape (n_alphas,)
        The negated mean squared error of each penalty, at the chosen `l1_ratio`.
    cv_errors_ : ndarray of shape (n_alphas,)
        The standard error of each score.
    coef_path_ : ndarray of shape (n_alphas, n_features)
        `coef_` at each penalty, fitted on all the rows.
    intercept_path_ : ndarray of shape (n_alphas,)
        `intercept_` at each penalty, fitted on all the rows.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import ElasticNetCV
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> ElasticNetCV(l1_ratio=[0.5, 1]).fit(X, y).l1_ratio_
    1.0
    """

    _intercept_path: Array | None  # penalties × targets. It is stored only with the coefficients'.

    def __init__(
        self,
        *,
        l1_ratio: ArrayLike = 0.5,
        eps: float = DEFAULT_EPS,
        n_alphas: int | None = None,
        alphas: ArrayLike | None = DEFAULT_COUNT,
        fit_intercept: bool = True,
        precompute: bool | str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-8,
        cv: CV = None,
        copy_X: bool = True,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
        rule: str = "min",
        penalty_factor: ArrayLike | None = None,
        time_limit: float | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())

    @fitting(RULES)
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the penalties, and fit on all the rows. `groups` goes to the splitter `cv`."""
        data = self._checked_data(X, y, sample_weight)
        if data.y.shape[1:] == (1,):  # as in scikit-learn, one column counts as a vector
            data = data._replace(y=data.y[:, 0])
        ratios = np.array(self.l1_ratio, float, ndmin=1)
        alphas = requested_penalties(self._alphas_or_count(), ratios)
        requests = {"alpha": alphas}
        if len(ratios) > 1:
            requests["l1_ratio"] = ratios
        n_alphas = alphas if isinstance(alphas, int) else len(alphas)

        with SearchBudget(self.time_limit, self.verbose) as budget, serial_blas():

            def uses_gram(problem: Regression, n_folds: int) -> bool:
                return gram_pays(problem, n_alphas * n_folds, budget)

            folds = self._folds(data, data.X, groups, uses_gram)
            rows = ScoredRows(data.X, data.y.shape[1:])
            path_model = LassoPath(
                self, folds.problem, rows, requests, self.eps, fits_all_rows=True
            )
            result = search(path_model, folds, Metric.NEGATED_MSE, budget, rule=self.rule)
        best = result.best_params
        final_limit = budget.final_time_limit()
        fit, self._path, self._intercept_path = path_model.fit(result.best_place, best, final_limit)
        self.alpha_ = best["alpha"]
        self.l1_ratio_ = best.get("l1_ratio", float(ratios[0]))
        self._store_scores(result, has_grid_for_each_ratio=isinstance(alphas, int))
        self._remember(fit, data.y, folds.problem.design.total_weight)
        if result.doubt is not None and self.certificate_.converged:
            status, note = result.doubt
            assert status is not None  # a fold that could not be fitted leaves no score
            note = f"{DOUBTFUL_CHOICE} {note}"
            self.certificate_ = dataclasses.replace(self.certificate_, status=status, note=note)
        return self

    def _alphas_or_count(self) -> ArrayLike:
        """Return `alphas`, unless `n_alphas` gives the count, as before scikit-learn 1.7."""
        if np.ndim(self.alphas):
            return np.asarray(self.alphas)
        return self.n_alphas or self.alphas or DEFAULT_COUNT

    @property
    def intercept_path_(self) -> Array:
        """Return `intercept_` for each of `alphas_`, on the first axis."""
        inputs.require_fitted(self)
        if self._intercept_path is None:
            raise AttributeError(NOT_STORED.format("intercept_path_"))
        return self._intercept_path[:, 0] if self.coef_.ndim == 1 else self._intercept_path

    def _shed(self, keeps_state: bool) -> None:
        super()._shed(keeps_state)
        if self._path is None:
            self._intercept_path = None

    def _store_scores(self, result: SearchResult, has_grid_for_each_ratio: bool) -> None:
        """As in scikit-learn, attributes have an axis for l1_ratio only if there are several."""
        table = result.table
        line = result.best_place[1:]
        self.alphas_ = table.penalties(line)
        self.cv_scores_ = table.means[..., 0].T[line]
        self.cv_errors_ = table.standard_errors[..., 0].T[line]
        self.mse_path_ = table.squared_errors
        if "l1_ratio" in table.grid:
            self.mse_path_ = table.squared_errors.swapaxes(0, 1)
            if has_grid_for_each_ratio:
                self.alphas_ = np.array([table.penalties((k,)) for k in range(table.shape[1])])


class LassoCV(ElasticNetCV):
    """`Lasso` with its penalty chosen by cross-validation. Several targets share one.

    Parameters
    ----------
    eps : float, default=0.001
        The least penalty of the grid over its largest. At the default, the grid grows while smaller
        penalties may do better.
    n_alphas : int, default=None
        How many penalties to spread, unless `alphas` lists them. It is scikit-learn's name before
        1.7.
    alphas : int or array-like, default=100
        The penalties, or how many to spread down from the one that keeps no feature.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    precompute : bool or str, default='auto'
        No effect: a Gram matrix is used where it pays.
    max_iter : int, default=None
        The most steps of an iterative solver. With None, one that makes no progress stops by
        itself.
    tol : float, default=1e-08
        Bounds the duality gap, relative to the objective, and the KKT violation.
    copy_X : bool, default=True
        No effect: X is never modified.
    cv : int, splitter or iterable of splits, default=None
        The folds. None is five consecutive ones.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    selection : str, default='cyclic'
        No effect.
    rule : {'min', '1se'}, default='min'
        Take the best score, or the largest penalty within one standard error of it.
    penalty_factor : array-like of shape (n_features,), default=None
        Multiplies each feature's penalty. 0 leaves it unpenalised.
    time_limit : float, default=None
        Seconds in all. The search ends at three quarters of them, and the chosen penalty's fit has
        the rest.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    alpha_ : float
        The chosen penalty.
    l1_ratio_ : float
        The chosen `l1_ratio`.
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    sparse_coef_ : sparse matrix of shape (n_targets, n_features)
        `coef_`, as a sparse matrix.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The duality gap of each target.
    n_iter_ : int or ndarray
        The solver's steps.
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
        The mean squared error on each fold.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The penalties that were tried, from the largest down.
    cv_scores_ : ndarray of shape (n_alphas,)
        The negated mean squared error of each penalty, at the chosen `l1_ratio`.
    cv_errors_ : ndarray of shape (n_alphas,)
        The standard error of each score.
    coef_path_ : ndarray of shape (n_alphas, n_features)
        `coef_` at each penalty, fitted on all the rows.
    intercept_path_ : ndarray of shape (n_alphas,)
        `intercept_` at each penalty, fitted on all the rows.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import LassoCV
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> LassoCV(rule="1se").fit(X, y).coef_.nonzero()[0]
    array([1, 2, 3, 6, 8, 9])
    """

    l1_ratio = 1.0

    def __init__(
        self,
        *,
        eps: float = DEFAULT_EPS,
        n_alphas: int | None = None,
        alphas: ArrayLike | None = DEFAULT_COUNT,
        fit_intercept: bool = True,
        precompute: bool | str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-8,
        copy_X: bool = True,
        cv: CV = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
        rule: str = "min",
        penalty_factor: ArrayLike | None = None,
        time_limit: float | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())
