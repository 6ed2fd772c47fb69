"""What the estimators of least squares and ridge at a given penalty have in common."""

import contextlib
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dualfit.data.curvature import ChangedRowsError
from dualfit.data.incremental_qr import IncrementalQR
from dualfit.data.regression import Regression
from dualfit.estimators import inputs, squares_model
from dualfit.estimators.linear_model import NOT_STORED, SPARE_BYTES
from dualfit.estimators.parameters import NON_NEGATIVE, NON_NEGATIVES, fitting, one_of
from dualfit.estimators.squares_model import LeastSquaresModel, LinearRegressor
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import joined_names
from dualfit.runtime.warning import warn
from dualfit.solvers.lasso.nonnegative import solve_positive
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import solver as ridge
from dualfit.solvers.ridge.incremental import factor_of_fit
from dualfit.solvers.ridge.statistics import Statistics

RULES = squares_model.RULES | {
    "alpha": NON_NEGATIVE | NON_NEGATIVES,
    "solver": one_of("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"),
}
#: `solver_` takes scikit-learn's name for a method, where it has one.
SOLVER_NAMES = {
    "cholesky_float32": "cholesky",
    "dual_cholesky": "cholesky",
    "dual_cholesky_float32": "cholesky",
    "generalised_svd": "svd",
    "dual_eigenvectors": "svd",
    "conjugate_gradients": "sparse_cg",
}
QUICK_STATISTICS = 500  # on so many features or rows, storing a model can afford to compute them
NO_FACTOR = "This fit kept no factor of X, since X was too large, or too wide, to factor."
CANNOT_CONTINUE = (
    "partial_fit cannot continue this fit, which kept no factor of its wide or very large X. "
    "Give the first rows to partial_fit too."
)


def penalties(alpha: ArrayLike, targets: int) -> Array:
    """Return one for each target."""
    lam = np.array(alpha, np.float64, ndmin=1)
    if len(lam) not in (1, targets):
        raise ValueError(
            f"Number of targets and number of penalties do not correspond: {len(lam)} != {targets}"
        )
    return lam.repeat(targets // len(lam))


def _usable(factor: IncrementalQR) -> IncrementalQR:
    if factor.curvature.is_single:
        warn(
            "This model's file held a float32 Gram matrix, so this result may have few correct "
            "digits. Fit the model again."
        )
    return factor.completed()


class RidgeBase(LeastSquaresModel):
    """It fits at the penalty `alpha`, or at none if the estimator has no such parameter."""

    def _penalties(self, problem: Regression) -> Array:
        return penalties(getattr(self, "alpha", 0), problem.n_targets)

    def _solve(self, problem: Regression, lam: Array, keep: bool) -> Fit:
        with Budget(self.time_limit, self.verbose, len(lam)) as budget:
            limits = Limits(self.tol, self.max_iter, self._start(), budget)
            if self.positive:
                return solve_positive(problem, lam, limits)
            return ridge.solve(problem, lam, limits, keep=keep)

    @fitting(RULES)
    def fit(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to the rows X and the targets y, and return it."""
        X, targets, weights = self._checked_data(X, y, sample_weight)
        problem = self._problem(X, targets, weights)
        lam = self._penalties(problem)
        is_deferred = bool(lam.all()) and not self.positive and ridge.defers_dual(problem)
        fit = self._solve(problem, lam, keep=bool(lam.all()) and not is_deferred)
        self._keep_factor(problem, fit, lam)
        self._store_fit(fit, targets, ridge.dual_coefficients(problem, fit, lam))
        if is_deferred:
            del self.dual_coef_
            self._deferred_dual = ridge.deferred_dual(problem, fit, lam)
        return self

    @cached_property
    def dual_coef_(self) -> Array | None:
        """Return the weighted residuals over the penalty, if the fit has not stored them."""
        if "_deferred_dual" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no dual_coef_ before it is fitted.")
        return self._deferred_dual()

    def _costly_attributes(self) -> set[str]:
        return set() if "dual_coef_" in vars(self) else {"dual_coef_"}

    def _shed(self, keeps_state: bool) -> None:
        if "_deferred_dual" in vars(self):
            self.dual_coef_ = self.dual_coef_ if keeps_state else None
            del self._deferred_dual
        super()._shed(keeps_state)

    def _keep_factor(self, problem: Regression, fit: Fit, lam: Array) -> None:
        """Keep what later calls need to know of the rows."""

    def _store_fit(self, fit: Fit, y: Array, dual_coef: Array | None) -> None:
        self.solver_ = joined_names(SOLVER_NAMES.get(name, name) for name in fit.method.split("+"))
        self.n_iter_ = np.maximum(fit.iterations, 1)
        self.dual_coef_ = dual_coef
        self.__dict__.pop("_deferred_dual", None)
        self._store(fit, y)


class RidgeRegressor(LinearRegressor, RidgeBase):
    """It keeps a factor of X, for `partial_fit` and for `summary`."""

    _factor: IncrementalQR | None  # None if storing the model left it out
    _statistics: Statistics | None  # computed on first use
    #: Whether a stored model keeps its statistics where it can, even without its factor.
    _stores_statistics = False

    def _keep_factor(self, problem: Regression, fit: Fit, lam: Array) -> None:
        factor = factor_of_fit(problem, fit, lam)
        self._keep(factor.completed() if self.store_training_state else factor, fit, lam)

    def _keep(self, factor: IncrementalQR, fit: Fit, lam: Array) -> None:
        self._factor = factor
        self._statistics = None
        self._lam = lam
        self._squares = fit.squares

    @fitting(RULES)
    def partial_fit(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Take in more rows. The model is then the one that `fit` gives on all the rows so far."""
        is_first = not hasattr(self, "_factor")
        earlier = None if is_first else self._factor_to_continue()
        columns = None if is_first else self._columns
        X, targets, weights = self._checked_data(X, y, sample_weight, first=is_first)
        batch = self._problem(X, targets, weights, columns)
        factor = IncrementalQR.of_rows(batch)
        lam = self._penalties(batch)
        if earlier is not None and columns is not None:
            if len(earlier.squares) != len(lam) or earlier.centred != factor.centred:
                raise ValueError("partial_fit needs the same targets and fit_intercept as before.")
            factor = earlier.widened(columns.within(self._columns)).merged(factor)
        fit = self._solve(factor.problem(batch.factors), lam, keep=False)
        fit.intercept = factor.intercept(fit.coef)
        self._keep(factor, fit, lam)
        self._keeps_state = True
        self._store_fit(fit, targets, None)
        return self

    @property
    def _had_no_factor(self) -> bool:
        if self._factor is None:
            return self.solver_ == SOLVER_NAMES["conjugate_gradients"]
        return not self._factor.curvature.is_known

    def _factor_to_continue(self) -> IncrementalQR:
        if self._had_no_factor:
            raise ValueError(CANNOT_CONTINUE)
        if self._factor is None:
            raise ValueError(NOT_STORED.format("The factor of X that partial_fit needs"))
        factor = _usable(self._factor)
        if not factor.curvature.has_root:
            raise ValueError(CANNOT_CONTINUE)
        return factor

    def _fitted_statistics(self) -> Statistics:
        inputs.require_fitted(self)
        if self._statistics is None:
            if self._had_no_factor:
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
        k = len(self._columns)
        factor_bytes = 8 * (k + 6) * (k + 2 * len(self._lam))  # with the means and the solution
        if keeps_state or (factor_bytes <= SPARE_BYTES and factor.count > k):
            self._factor = factor = factor.completed()
            if factor.curvature.has_root or (keeps_state and self._had_no_factor):
                return
        is_quick = min(k, factor.count) <= QUICK_STATISTICS
        if not (keeps_state or self._stores_statistics):
            self._statistics = None
        elif factor.curvature.is_known and (keeps_state or is_quick):
            with contextlib.suppress(ChangedRowsError):
                self._fitted_statistics()
        self._factor = None

    def _check_summary(self, target: int) -> None:
        inputs.require_fitted(self)
        if self.positive:
            raise ValueError("summary() has no statistics for a fit with positive=True.")
        if target not in range(len(self._lam)):
            raise ValueError(f"target must be from 0 to {len(self._lam) - 1}; got {target!r}.")
