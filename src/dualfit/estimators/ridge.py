"""Least squares and ridge at a given penalty."""

import contextlib
from typing import Any, Self

import numpy as np

from dualfit.data.curvature import ChangedRowsError
from dualfit.data.incremental_qr import IncrementalQR
from dualfit.data.regression import Regression
from dualfit.data.sharded_regression import ShardedRegression
from dualfit.estimators import inputs, squares_model
from dualfit.estimators.linear_model import NOT_STORED, SPARE_BYTES
from dualfit.estimators.parameters import (
    NON_NEGATIVE,
    NON_NEGATIVES,
    check_value,
    fitting,
    number,
    one_of,
)
from dualfit.estimators.squares_model import (
    LeastSquaresClassifier,
    LeastSquaresModel,
    LinearRegressor,
)
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.warning import warn
from dualfit.solvers.lasso.nonnegative import solve_positive
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import inference
from dualfit.solvers.ridge import solver as ridge
from dualfit.solvers.ridge.incremental import factor_of_fit
from dualfit.solvers.ridge.statistics import Statistics

RULES = squares_model.RULES | {
    "alpha": NON_NEGATIVE | NON_NEGATIVES,
    "solver": one_of("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"),
}
LEAST_TOL = 1e-14
QUICK_STATISTICS = 500  # on so many features or rows, storing a model can afford to compute them
NO_FACTOR = "This fit kept no factor of X, since X was too large, or too wide, to factor."
CANNOT_CONTINUE = (
    "partial_fit cannot continue this fit, which kept no factor of its wide or very large X. "
    "Give the first rows to partial_fit too."
)


def penalties(alpha: Any, targets: int) -> Array:
    """One for each target."""
    lam = np.array(alpha, np.float64, ndmin=1)
    if len(lam) not in (1, targets):
        raise ValueError(
            f"Number of targets and number of penalties do not correspond: {len(lam)} != {targets}"
        )
    return lam.repeat(targets // len(lam))


def dual_coefficients(problem: Regression, fit: Fit, lam: Array) -> Array | None:
    """α with P·coef = (X − mean)ᵀα: the weighted residual over λ. Its shape follows `coef_`."""
    multipliers = fit.multipliers
    if multipliers is None:
        if fit.residual is None or not lam.all():
            return None
        multipliers = np.divide(fit.residual, lam, out=fit.residual)
    if problem.design.weights is not None:
        multipliers = multipliers * problem.design.root[:, None]
    return multipliers[:, 0] if len(lam) == 1 else multipliers


def _usable(factor: IncrementalQR) -> IncrementalQR:
    if factor.curvature.is_single:
        warn(
            "This model's file held a float32 Gram matrix, so this result may have few correct "
            "digits. Fit the model again."
        )
    return factor.completed()


class _Ridge(LeastSquaresModel):
    def _solve(self, problem: Regression, lam: Array, keep: bool) -> Fit:
        with Budget(self.time_limit, self.verbose, len(lam)) as budget:
            limits = Limits(max(self.tol, LEAST_TOL), self.max_iter, self._start(), budget)
            if self.positive:
                return solve_positive(problem, lam, limits)
            return ridge.solve(problem, lam, limits, keep=keep)

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._data(X, y, sample_weight)
        problem = self._problem(X, y, weights)
        lam = penalties(getattr(self, "alpha", 0), problem.n_targets)
        fit = self._solve(problem, lam, keep=bool(lam.all()))
        self._learn(problem, fit, lam)
        self._remember(fit, y, dual_coefficients(problem, fit, lam))
        return self

    def _learn(self, problem: Regression, fit: Fit, lam: Array) -> None:
        """Keep what later calls need to know of the rows."""

    def _remember(self, fit: Fit, y: Array, dual_coef: Array | None) -> None:
        self.solver_ = "cholesky" if fit.curvature.is_known else "sparse_cg"
        self.n_iter_ = np.maximum(fit.iterations, 1)
        self.dual_coef_ = dual_coef
        self._store(fit, y)


class _RidgeRegressor(LinearRegressor, _Ridge):
    _factor: IncrementalQR | None  # None if storing the model left it out
    _statistics: Statistics | None  # computed on first use

    def _learn(self, problem: Regression, fit: Fit, lam: Array) -> None:
        factor = factor_of_fit(problem, fit, lam)
        self._keep(factor.completed() if self.store_training_state else factor, fit, lam)

    def _keep(self, factor: IncrementalQR, fit: Fit, lam: Array) -> None:
        self._factor = factor
        self._statistics = None
        self._lam = lam
        self._squares = fit.squares

    @fitting(RULES)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take in more rows. The model is then the one that `fit` gives on all the rows so far."""
        earlier = self._factor_to_continue() if hasattr(self, "_factor") else None
        columns = None if earlier is None else self._columns
        X, y, weights = self._data(X, y, sample_weight, first=earlier is None)
        batch = self._problem(X, y, weights, columns)
        factor = (
            batch.incremental_qr()
            if isinstance(batch, ShardedRegression)
            else IncrementalQR.of_rows(batch)
        )
        lam = penalties(getattr(self, "alpha", 0), batch.n_targets)
        if earlier is not None and columns is not None:
            if (len(earlier.squares), earlier.centred) != (len(lam), factor.centred):
                raise ValueError("partial_fit needs the same targets and fit_intercept as before.")
            factor = earlier.widened(columns.within(self._columns)).merged(factor)
        fit = self._solve(factor.problem(batch.factors), lam, keep=False)
        self._keep(factor, fit, lam)
        self._keeps_state = True
        fit.intercept = factor.intercept(fit.coef)
        self._remember(fit, y, None)
        return self

    def _factor_to_continue(self) -> IncrementalQR:
        if self.solver_ == "sparse_cg":
            raise ValueError(CANNOT_CONTINUE)
        if self._factor is None:
            raise ValueError(NOT_STORED.format("The factor of X that partial_fit needs"))
        if not (factor := _usable(self._factor)).curvature.has_root:
            raise ValueError(CANNOT_CONTINUE)
        return factor

    def _fitted_statistics(self) -> Statistics:
        inputs.require_fitted(self)
        if self._statistics is None:
            if self.solver_ == "sparse_cg":
                raise AttributeError(NO_FACTOR)
            if self._factor is None:
                raise AttributeError(NOT_STORED.format("The factor of X"))
            self._factor = _usable(self._factor)
            self._statistics = Statistics.of(self._factor, self._factors())
        return self._statistics

    def _shed(self, keeps_state: bool) -> None:
        super()._shed(keeps_state)
        if (factor := getattr(self, "_factor", None)) is None:
            return
        k, targets = len(self._columns), len(self._lam)
        is_small = 8 * (k + 6) * (k + 2 * targets) <= SPARE_BYTES and factor.count > k
        if keeps_state or is_small:
            self._factor = factor = factor.completed()
            if factor.curvature.has_root:
                return
        # scikit-learn's LinearRegression stores its singular values, so ours does where it can.
        if not (keeps_state or isinstance(self, LinearRegression)):
            self._statistics = None
        elif factor.curvature.is_known and (
            keeps_state or min(k, factor.count) <= QUICK_STATISTICS
        ):
            with contextlib.suppress(ChangedRowsError):
                self._fitted_statistics()
        self._factor = None

    def _check_summary(self, target: int) -> None:
        inputs.require_fitted(self)
        if self.positive:
            raise ValueError("summary() has no statistics for a fit with positive=True.")
        if target not in range(len(self._lam)):
            raise ValueError(f"target must be from 0 to {len(self._lam) - 1}; got {target!r}.")


class LinearRegression(_RidgeRegressor):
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
        'sparse_cg' if conjugate gradients found the solution, and 'cholesky' if a factorisation
        did.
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

    def _store(self, fit: Fit, y: Array, scale: float = 1.0) -> None:
        super()._store(fit, y, scale)
        if y.ndim == 2:
            self.coef_ = np.atleast_2d(self.coef_)

    @property
    def singular_(self) -> Array:
        """The singular values of X, after centring and weighting."""
        statistics = self._fitted_statistics()
        values = np.sqrt(statistics.eigenvalues)
        return np.pad(values, (0, max(min(statistics.count, self.n_features_in_) - len(values), 0)))

    @property
    def rank_(self) -> int:
        return int(np.count_nonzero(self.singular_))

    def summary(
        self, target: int = 0, *, confidence: float = 0.95, weights: str = "auto"
    ) -> inference.LeastSquaresSummary:
        """Standard errors, t, p, intervals, R² and the condition number.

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
        squares, statistics = float(self._squares[target]), self._fitted_statistics()
        variances = np.append(
            statistics.variances[0], self._columns.widen(statistics.variances[1:], np.nan)
        )
        return inference.least_squares_summary(
            statistics, names, coef, variances, squares, target, confidence, weights
        )


class Ridge(_RidgeRegressor):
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
        'sparse_cg' if conjugate gradients found the solution, and 'cholesky' if a factorisation
        did.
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
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        penalty_factor: Any = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())

    def summary(self, target: int = 0) -> inference.RidgeSummary:
        """The effective degrees of freedom, and the shrinkage of each principal direction."""
        self._check_summary(target)
        alpha, squares = float(self._lam[target]), float(self._squares[target])
        return inference.ridge_summary(self._fitted_statistics(), alpha, squares, target)


class RidgeClassifier(LeastSquaresClassifier, _Ridge):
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
        'sparse_cg' if conjugate gradients found the solution, and 'cholesky' if a factorisation
        did.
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
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        penalty_factor: Any = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
        n_jobs: int | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())
