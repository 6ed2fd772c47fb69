"""Least squares and ridge at a given penalty."""

import sys
from abc import ABCMeta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualfit.estimators.parameters import check_value, number, one_of
from dualfit.estimators.ridge_base import QUICK_STATISTICS, RidgeBase, RidgeRegressor
from dualfit.estimators.squares_model import LeastSquaresClassifier
from dualfit.runtime.arrays import Array
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.ridge import inference


def _register_with_sklearn() -> None:
    """Make `LinearRegression` a virtual subclass of scikit-learn's, whose interface it has.

    `RANSACRegressor` has a default `min_samples` only for that class. It clones its estimator
    before it asks, so a constructor is soon enough, and no one else pays for a slow import.
    """
    theirs = getattr(sys.modules.get("sklearn.linear_model._base"), "LinearRegression", None)
    if isinstance(theirs, ABCMeta):
        theirs.register(LinearRegression)


class LinearRegression(RidgeRegressor):
    """Least squares, exact to rounding.

    It minimises ½ Σ weightᵢ (yᵢ − xᵢᵀw − b)², with the least ‖w‖ if that leaves a choice. `summary`
    gives standard errors, and `partial_fit` takes in more rows.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    copy_X : bool, default=True
        No effect: X is never modified.
    tol : float, default=1e-08
        Bounds the error of the fitted values, relative to y. Direct solves go on to rounding.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    max_iter : int, default=None
        The most steps of an iterative solver. With None, one that makes no progress stops by
        itself.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    warm_start : bool, default=False
        Whether an iterative solver starts from the last fit's coefficients.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    singular_ : ndarray
        The singular values of X, after centring and weighting.
    rank_ : int
        The rank of X, after centring, whatever the columns' units.
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets), or None
        The weighted residuals over the penalty, so that `coef_` is `X.T @ dual_coef_`. None where
        the fit has no such values.
    solver_ : str
        The method that found the solution, by scikit-learn's name if it has one: 'cholesky', 'svd'
        or 'sparse_cg'. Any other has its name in `certificate_.method`, and '+' joins several.
    n_iter_ : int or ndarray
        The solver's steps.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import LinearRegression
    >>> model = LinearRegression().fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[10]]).round(9)
    array([21.])
    """

    _stores_statistics = True  # as scikit-learn's stores its singular values

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-8,
        n_jobs: int | None = None,
        positive: bool = False,
        max_iter: int | None = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())
        _register_with_sklearn()

    def _store(self, fit: Fit, y: Array, scale: float = 1.0) -> None:
        super()._store(fit, y, scale)
        if y.ndim == 2:
            self.coef_ = np.atleast_2d(self.coef_)

    def _costly_attributes(self) -> set[str]:
        costly = super()._costly_attributes()
        if getattr(self, "_factor", None) is None or self._statistics is not None:
            return costly
        assert self._factor is not None
        is_quick = min(len(self._columns), self._factor.count) <= QUICK_STATISTICS
        return costly if is_quick else costly | {"singular_", "rank_"}

    @property
    def singular_(self) -> Array:
        """Return the singular values of X, after centring and weighting."""
        statistics = self._fitted_statistics()
        values = np.sqrt(statistics.eigenvalues)
        return np.pad(values, (0, max(min(statistics.count, self.n_features_in_) - len(values), 0)))

    @property
    def rank_(self) -> int:
        """Return the rank of X, after centring, whatever the columns' units."""
        return int(np.count_nonzero(self.singular_))

    def summary(
        self, target: int = 0, *, confidence: float = 0.95, weights: str = "auto"
    ) -> inference.LeastSquaresSummary:
        """Return standard errors, t, p, intervals, R² and the condition number.

        Sample `weights` are read as "frequency" (copies of rows) or "precision" (inverse
        variances). "auto" takes whole numbers as frequencies.
        """
        self._check_summary(target)
        check_value("summary", "confidence", confidence, number(0, 1, "()"))
        check_value("summary", "weights", weights, one_of("auto", "frequency", "precision"))
        default = [f"x{j}" for j in range(self.n_features_in_)]
        names = ["intercept", *getattr(self, "feature_names_in_", default)]
        intercept = np.broadcast_to(self.intercept_, len(self._lam))[target]
        coef = np.append(intercept, np.atleast_2d(self.coef_)[target])
        squares = float(self._squares[target])
        statistics = self._fitted_statistics()
        variances = np.append(
            statistics.variances[0], self._columns.widen(statistics.variances[1:], np.nan)
        )
        return inference.least_squares_summary(
            statistics, names, coef, variances, squares, target, confidence, weights
        )


class Ridge(RidgeRegressor):
    """Ridge regression.

    It minimises ½ Σ weightᵢ (yᵢ − xᵢᵀw − b)² + ½ alpha Σ penalty_factorⱼ wⱼ².

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The penalty, or one for each target.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    copy_X : bool, default=True
        No effect: X is never modified.
    max_iter : int, default=None
        The most steps of an iterative solver. With None, one that makes no progress stops by
        itself.
    tol : float, default=1e-08
        Bounds the error of the fitted values, relative to y. Direct solves go on to rounding.
    solver : str, default='auto'
        No effect: the shape of X and its conditioning decide.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    penalty_factor : array-like of shape (n_features,), default=None
        Multiplies each feature's penalty. 0 leaves it unpenalised.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    warm_start : bool, default=False
        Whether an iterative solver starts from the last fit's coefficients.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets), or None
        The weighted residuals over the penalty, so that `coef_` is `X.T @ dual_coef_`. None where
        the fit has no such values.
    solver_ : str
        The method that found the solution, by scikit-learn's name if it has one: 'cholesky', 'svd'
        or 'sparse_cg'. Any other has its name in `certificate_.method`, and '+' joins several.
    n_iter_ : int or ndarray
        The solver's steps.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import Ridge
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.51, True)
    """

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
        solver: str = "auto",
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        penalty_factor: ArrayLike | None = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())

    def summary(self, target: int = 0) -> inference.RidgeSummary:
        """Return the effective degrees of freedom, and each principal direction's shrinkage."""
        self._check_summary(target)
        alpha = float(self._lam[target])
        squares = float(self._squares[target])
        return inference.ridge_summary(self._fitted_statistics(), alpha, squares, target)


class RidgeClassifier(LeastSquaresClassifier, RidgeBase):
    """Classification by `Ridge` on targets of ±1, a column for each class.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The penalty, or one for each target.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    copy_X : bool, default=True
        No effect: X is never modified.
    max_iter : int, default=None
        The most steps of an iterative solver. With None, one that makes no progress stops by
        itself.
    tol : float, default=1e-08
        Bounds the error of the fitted values, relative to y. Direct solves go on to rounding.
    class_weight : dict or 'balanced', default=None
        Multiplies the weights of each class's rows. 'balanced' gives every class the same total.
    solver : str, default='auto'
        No effect: the shape of X and its conditioning decide.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    penalty_factor : array-like of shape (n_features,), default=None
        Multiplies each feature's penalty. 0 leaves it unpenalised.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    warm_start : bool, default=False
        Whether an iterative solver starts from the last fit's coefficients.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in order, with any that had no weight.
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets), or None
        The weighted residuals over the penalty, so that `coef_` is `X.T @ dual_coef_`. None where
        the fit has no such values.
    solver_ : str
        The method that found the solution, by scikit-learn's name if it has one: 'cholesky', 'svd'
        or 'sparse_cg'. Any other has its name in `certificate_.method`, and '+' joins several.
    n_iter_ : int or ndarray
        The solver's steps.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import RidgeClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RidgeClassifier().fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.85, True)
    """

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        penalty_factor: ArrayLike | None = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
        n_jobs: int | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())
