"""Kernel ridge regression."""

import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from dualfit.data.rows import Rows
from dualfit.estimators import inputs, squares_model
from dualfit.estimators.base import KernelEstimator, Regressor
from dualfit.estimators.lazy import lazily
from dualfit.estimators.parameters import (
    CALLABLE,
    FINITE,
    NON_NEGATIVE,
    NON_NEGATIVES,
    NONE,
    POSITIVE,
    POSITIVES,
    fitting,
    one_of,
)
from dualfit.estimators.ridge import Ridge
from dualfit.estimators.ridge_base import penalties
from dualfit.kernels.functions import KERNEL_NAMES, resolve_gamma
from dualfit.kernels.given import PairwiseKernel
from dualfit.kernels.polynomial import Polynomial, is_kernel_better
from dualfit.kernels.sharded import ShardedRows
from dualfit.kernels.training import KernelChoice, TrainingSet
from dualfit.runtime.arrays import EPS, Array, Matrix
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.status import Status
from dualfit.runtime.threads import thread_count
from dualfit.solvers.kernel_ridge import solver as kernel_ridge
from dualfit.solvers.kernel_ridge.certificate import NEAR
from dualfit.solvers.kernel_ridge.features import FeatureProblem, Features, Fitted
from dualfit.solvers.kernel_ridge.operator import Operator, has_limit
from dualfit.solvers.least_squares import Limits

OTHER_KERNELS = ("polynomial", "cosine", "chi2", "additive_chi2", "precomputed")
RULES = squares_model.RULES | {
    "alpha": NON_NEGATIVE | NON_NEGATIVES,
    "alphas": NONE | POSITIVES,
    "kernel": one_of(*KERNEL_NAMES, *OTHER_KERNELS) | CALLABLE,
    "gamma": NONE | one_of("scale", "auto") | NON_NEGATIVE,
    "gammas": NONE | POSITIVES,
    "degree": NON_NEGATIVE,
    "coef0": FINITE,
    "cache_size": POSITIVE,
}
THREADED_BLAS_ROWS = 600  # on fewer, BLAS's threads cost more than they save
HARMLESS_ROUNDING = 1e-7  # eps times the condition number
CROWDED_ROWS_PER_TERM = 2  # with so many, the polynomial cannot interpolate, and residuals remain
ROWS_PER_TERM = 4  # with so many, ridge on the monomials is the quicker
FREE_TERMS = 100  # so few cost about a millisecond, so any risk of rounding is reason enough
FEWEST_QUICK_ROWS, MOST_QUICK_TERMS = 200, 1000


class KernelRidgeBase(MultiOutputMixin, Regressor, KernelEstimator):
    _function: Any

    def _data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array]:
        X = self._features(X, fitting=True)
        return (
            X,
            inputs.targets(self, y, X.shape[0], several=True),
            inputs.row_weights(sample_weight, X.shape[0]),
        )

    def _choice(self, X: Matrix, weights: Array, gamma: Any) -> KernelChoice:
        kernel: Any = "poly" if self.kernel == "polynomial" else self.kernel
        if gamma is None:
            gamma = 1.0 if kernel == "chi2" else "auto"
        if callable(kernel):  # of two rows, as in scikit-learn
            kernel = PairwiseKernel(kernel, self.kernel_params or {})
        elif kernel in OTHER_KERNELS[1:-1] or (kernel == "poly" and self.degree % 1):
            gamma = resolve_gamma(gamma, lambda at: Rows.of(X).moments(at), weights, X.shape[1])
            options = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
            kernel = PairwiseKernel(kernel, options | {"filter_params": True})
        return KernelChoice(kernel, gamma, int(self.degree), self.coef0, self.device)

    def _training_set(
        self,
        X: Matrix,
        Y: Array,
        weights: Array,
        choice: KernelChoice,
        budget: Budget,
        may_merge: bool = False,
    ) -> TrainingSet:
        """Rows stay in their order, unless equal ones `may_merge`."""
        is_merged = may_merge and not (choice.is_given or isinstance(X, ShardedRows))
        labels = np.zeros(len(weights), np.intp) if is_merged else np.arange(len(weights))
        if callable(choice.kernel) and has_limit(budget):  # one call for all of K may take too long
            data = TrainingSet(X, labels, weights, choice, 0)
            if not self._operator(data, Y, weights).has_time(budget, 1):
                return data
        return TrainingSet(X, labels, weights, choice, self.cache_size * 2**20)

    def _operator(self, data: TrainingSet, Y: Array, weights: Array) -> Operator:
        """On those of the training rows that have `weights`."""
        rows = weights[data.distinct.first].nonzero()[0]
        own, threads = data.distinct.first[rows], thread_count(self.n_jobs)
        return Operator(data.matrix, rows, Y[own], weights[own], self.fit_intercept, threads)

    def _polynomial(self, X: Matrix, weights: Array, choice: KernelChoice) -> Polynomial | None:
        if choice.kernel != "poly":
            return None
        kept = weights.nonzero()[0]
        moments = X.moments if isinstance(X, ShardedRows) else Rows.of(X).moments
        kernel = choice.resolved(lambda at: moments(at)[:, kept], weights[kept], X.shape[1])
        return Polynomial.of(kernel, X, moments(0.0)[1, kept], weights[kept])

    def _prefers_monomials(self, polynomial: Polynomial, least_alpha: float) -> bool:
        """Whether the monomials are clearly the quicker, or the kernel is hopeless."""
        n, terms = len(polynomial.weights), polynomial.n_terms
        is_at_risk = polynomial.worst_rounding > HARMLESS_ROUNDING * least_alpha
        is_few = n >= FEWEST_QUICK_ROWS and terms <= min(n // ROWS_PER_TERM, MOST_QUICK_TERMS)
        if polynomial.may_overflow or (is_few and (self.device == "cpu" or is_at_risk)):
            return True
        if not is_at_risk or n < CROWDED_ROWS_PER_TERM * terms:
            return False
        if terms <= FREE_TERMS:
            return True
        # Each a is a residual over alpha, so rounding K hides eps · K / alpha of the objective.
        typical = float(np.median(polynomial.weights * polynomial.diagonal))
        return EPS * typical > NEAR * least_alpha

    def _routes(
        self, X: Matrix, weights: Array, choice: KernelChoice, least_alpha: float
    ) -> tuple[bool, Callable[[], Features] | None]:
        """Return whether to try the kernel first, and what makes its own features, if it has any.

        The features also serve wherever the kernel ends at the limit of its precision.
        """
        if choice.kernel == "linear":
            return False, lambda: Features.linear(X)
        if (polynomial := self._polynomial(X, weights, choice)) is None:
            return True, None

        def features() -> Features:
            rows = X[np.arange(len(weights))] if isinstance(X, ShardedRows) else X
            return Features.polynomial(rows, polynomial.terms(), weights)

        return not self._prefers_monomials(polynomial, float(least_alpha)), features

    def _fit_kernel(
        self, data: TrainingSet, Y: Array, weights: Array, lam: Array, budget: Budget
    ) -> Fitted:
        """Equal rows count as one, with their mean target. Apart, their a would nearly cancel."""
        support, members = data.distinct.first, data.distinct.members
        means, deviations = Y[support], np.zeros(Y.shape)
        if has_copies := len(support) < len(members):
            owners = data.distinct.of(members)
            deviations[members] = Y[members] - means[owners]
            drift = (data.distinct.total(weights * deviations.T) / data.weights).T
            deviations[members] -= drift[owners]
            means = means + drift
        A = Operator(
            data.matrix,
            np.arange(len(support)),
            means,
            data.weights,
            self.fit_intercept,
            thread_count(self.n_jobs),
            weights @ deviations**2,
        )
        limits = Limits(self.tol, self.max_iter, None, budget)
        found = kernel_ridge.solve(A, lam, limits, self.cache_size * 2**20)
        dual_coef = np.zeros(Y.shape)
        dual_coef[members] = data.share_by_weight(found.coef)
        if has_copies:
            apart = weights[:, None] * deviations / lam
            # These must cancel among the copies, since a huge kernel value magnifies what is left.
            apart[members] -= data.share_by_weight(data.distinct.total(apart.T).T)
            dual_coef += apart
        vectors = None if data.is_given else self.X_fit_[support].astype(np.float64, copy=False)
        function = data.function(support, vectors, found.coef, None)
        certificate = found.verdict.certificate(found.steps, found.status)
        return Fitted(function, dual_coef, found.intercept, certificate)

    def _fit_at(
        self,
        X: Matrix,
        y: Array,
        weights: Array,
        alpha: Any,
        gamma: Any,
        time_limit: float | None = None,
        verbose: bool = False,
    ) -> None:
        start, Y = time.monotonic(), y.reshape(len(y), -1)
        lam, choice = penalties(alpha, Y.shape[1]), self._choice(X, weights, gamma)
        self.X_fit_ = X[np.arange(len(y))] if isinstance(X, ShardedRows) else X
        budget = Budget(time_limit, verbose)
        tries_kernel, features = self._routes(self.X_fit_, weights, choice, lam.min())
        fit = None
        if tries_kernel:
            with budget, serial_blas(len(y) < THREADED_BLAS_ROWS):
                data = self._training_set(X, Y, weights, choice, budget, may_merge=bool(lam.all()))
                fit = self._fit_kernel(data, Y, weights, lam, budget)
        if features is not None and (fit is None or fit.certificate.status is Status.STALLED):
            if time_limit is not None:
                time_limit = max(time_limit - (time.monotonic() - start), time_limit / 100)
            ridge = Ridge(
                lam,
                fit_intercept=self.fit_intercept,
                tol=self.tol,
                max_iter=self.max_iter,
                time_limit=time_limit,
                n_jobs=self.n_jobs,
                device=self.device,
            )
            second = FeatureProblem(ridge, features(), self.X_fit_, Y, weights, budget).fit()
            if fit is None or not is_kernel_better(fit.certificate, second.certificate):
                fit = second
        assert fit is not None
        self._function, dual_coef, intercept, self.certificate_ = fit
        warn_unless_converged(self.certificate_)
        self.dual_coef_ = None if dual_coef is None else dual_coef.reshape(y.shape)
        self.intercept_ = intercept.reshape(y.shape[1:])[()]
        self.n_iter_ = max(self.certificate_.iterations, 1)

    @lazily
    def predict(self, X: Any) -> Array:
        X = self._features(X, fitting=False)
        values = self._function.on_device(self.device)(X, np.transpose, thread_count(self.n_jobs))
        if not np.isfinite(values).all():
            raise ValueError("X holds values so large that the kernel overflows.")
        return np.asarray(values.reshape(-1, *np.shape(self.intercept_)) + self.intercept_)


class KernelRidge(KernelRidgeBase):
    """Kernel ridge regression, exact at any size.

    It minimises ½ Σ weightᵢ (yᵢ − f(xᵢ) − b)² + ½ alpha ‖f‖².

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1
        The penalty, or one for each target.
    kernel : str or callable, default='linear'
        One of the SVMs' kernels, 'cosine', 'chi2' or 'additive_chi2'; or a function of two rows.
    gamma : float, 'scale' or 'auto', default=None
        The kernel's γ. None is 1 / n_features, or 1 for 'chi2'.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant in the polynomial and sigmoid kernels.
    kernel_params : dict, default=None
        More arguments for a callable kernel.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-09
        Bounds the error of the linear system, relative to y.
    cache_size : float, default=1400
        The most megabytes for the preconditioner of a large problem.
    max_iter : int, default=None
        The most steps of conjugate gradients.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The a in f = Σ aᵢ K(xᵢ, ·).
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    X_fit_ : ndarray or sparse matrix of shape (n_samples, n_features)
        The training rows.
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
    >>> from dualfit import KernelRidge
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = KernelRidge(0.1, kernel="rbf", gamma=1, fit_intercept=True).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.53, True)
    """

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        tol: float = 1e-9,
        cache_size: float = 1400,
        max_iter: int | None = None,
        time_limit: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._data(X, y, sample_weight)
        self._fit_at(X, y, weights, self.alpha, self.gamma, self.time_limit, self.verbose)
        return self
