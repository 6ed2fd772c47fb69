"""Kernel ridge regression."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin

from dualfit.data.blocks import AnyRows
from dualfit.data.rows import Rows
from dualfit.estimators import inputs, landmarks, squares_model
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
from dualfit.estimators.ridge_base import penalties
from dualfit.kernels.functions import KERNEL_NAMES, resolve_gamma
from dualfit.kernels.given import PairwiseKernel
from dualfit.kernels.landmarks import Landmarks
from dualfit.kernels.model import Function
from dualfit.kernels.training import KernelChoice
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.threads import thread_count
from dualfit.solvers.kernel_ridge import on_landmarks
from dualfit.solvers.kernel_ridge import solver as kernel_ridge
from dualfit.solvers.kernel_ridge.problem import KernelData, Problem
from dualfit.solvers.landmarks import scaled_gamma
from dualfit.solvers.least_squares import Limits

BORROWED_KERNELS = ("cosine", "chi2", "additive_chi2")
RULES = squares_model.RULES | {
    "alpha": NON_NEGATIVE | NON_NEGATIVES,
    "alphas": NONE | POSITIVES,
    "kernel": one_of(*KERNEL_NAMES, "polynomial", *BORROWED_KERNELS, "precomputed") | CALLABLE,
    "gamma": NONE | one_of("scale", "auto") | NON_NEGATIVE,
    "gammas": NONE | POSITIVES,
    "degree": NON_NEGATIVE,
    "coef0": FINITE,
    "cache_size": POSITIVE,
}


class KernelRidgeBase(MultiOutputMixin, Regressor, KernelEstimator):
    """It poses the problem, stores its solution and predicts, for one penalty or for a search."""

    _function: Function
    dual_coef_: Array | None

    def _checked_data(
        self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Matrix, Array, Array]:
        X = self._features(X, fitting=True)
        targets = inputs.targets(self, y, X.shape[0], several=True)
        return X, targets, inputs.row_weights(sample_weight, X.shape[0])

    def _choice(
        self, gamma: float | str | None, resolve: Callable[[float | str], float]
    ) -> KernelChoice:
        """Read the parameters as scikit-learn does. It computes the kernels that we lack.

        Those need a number for γ, which `resolve` gives.
        """
        kernel: Any = "poly" if self.kernel == "polynomial" else self.kernel
        if gamma is None:
            gamma = 1.0 if kernel == "chi2" else "auto"
        if callable(kernel):  # of two rows
            kernel = PairwiseKernel(kernel, self.kernel_params or {})
        elif kernel in BORROWED_KERNELS or (kernel == "poly" and self.degree % 1):
            gamma = resolve(gamma)
            options = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
            kernel = PairwiseKernel(kernel, options | {"filter_params": True})
        return KernelChoice(kernel, gamma, int(self.degree), self.coef0, self.device)

    def _landmarks_of(
        self, rows: AnyRows, gamma: float | str | None, budget: Budget
    ) -> Landmarks | None:
        """Choose the landmarks, unless the exact fit is the same model."""
        choice = self._choice(gamma, partial(scaled_gamma, rows, thread_count(self.n_jobs)))
        return landmarks.chosen(self, rows, choice, budget)

    def _fits_landmarks(
        self,
        rows: AnyRows,
        y: Array,
        alpha: ArrayLike,
        gamma: float | str | None,
        budget: Budget,
    ) -> bool:
        """Fit on landmarks, unless the exact fit is the same model. Tell whether it did."""
        shape = y.shape[1:]
        lam = penalties(alpha, math.prod(shape))
        if not lam.all():
            raise ValueError("landmarks need an alpha above zero.")
        with budget:
            if (chosen := self._landmarks_of(rows, gamma, budget)) is None:
                return False
            limits = Limits(self.tol, self.max_iter, None, budget)
            threads = thread_count(self.n_jobs)
            fit = on_landmarks.fit(rows, chosen, lam, bool(self.fit_intercept), limits, threads)
        self.certificate_ = fit.certificate
        warn_unless_converged(self.certificate_)
        self._function = fit.function
        self.X_fit_ = fit.vectors
        self.dual_coef_ = fit.coefficients.reshape(-1, *shape)
        self.intercept_ = fit.intercept.reshape(shape)[()]
        self.n_iter_ = max(fit.certificate.iterations, 1)
        return True

    def _kernel_data(
        self, X: Matrix, y: Array, weights: Array, gamma: float | str | None
    ) -> KernelData:
        def resolve(gamma: float | str) -> float:
            return resolve_gamma(gamma, lambda at: Rows.of(X).moments(at), weights, X.shape[1])

        return KernelData(
            X=X,
            Y=y.reshape(len(y), -1),
            weights=weights,
            choice=self._choice(gamma, resolve),
            centred=bool(self.fit_intercept),
            threads=thread_count(self.n_jobs),
            cache_bytes=self.cache_size * 2**20,
        )

    def _fit_at(
        self,
        X: Matrix,
        y: Array,
        weights: Array,
        alpha: ArrayLike,
        gamma: float | str | None,
        budget: Budget,
    ) -> None:
        data = self._kernel_data(X, y, weights, gamma)
        lam = penalties(alpha, data.Y.shape[1])
        self.X_fit_ = data.rows
        with budget:
            problem = Problem(data, lam, Limits(self.tol, self.max_iter, None, budget))
            fitted, self.certificate_ = kernel_ridge.fit(problem)
        warn_unless_converged(self.certificate_)
        self._function = fitted.function
        self.dual_coef_ = None if fitted.dual_coef is None else fitted.dual_coef.reshape(y.shape)
        self.intercept_ = fitted.intercept.reshape(y.shape[1:])[()]
        self.n_iter_ = max(fitted.steps, 1)

    @lazily
    def predict(self, X: Matrix) -> Array:
        """Return f(x) + b for each row of X."""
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
        Bounds the error of the linear system, relative to y. With `landmarks`, it bounds the
        relative gap.
    cache_size : float, default=1400
        The most megabytes for the preconditioner of a large problem. A kernel of many features may
        be held beside it.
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
    landmarks : int, default=None
        If given, the model is the optimum among the functions on at most so many rows, which are
        chosen from the data. The time then grows only linearly with the rows. None is the exact
        fit.
    random_state : int or RandomState, default=None
        Seeds the choice of `landmarks`, where None is 0. The fit is otherwise deterministic.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The a in f = Σ aᵢ K(xᵢ, ·).
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    X_fit_ : ndarray or sparse matrix of shape (n_samples, n_features)
        The training rows, or the `landmarks` among them.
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
        alpha: ArrayLike = 1,
        *,
        kernel: str | Callable[..., float] = "linear",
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
        landmarks: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self._set(locals())

    @fitting(RULES)
    def fit(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to the rows X and the targets y, and return it."""
        budget = Budget(self.time_limit, self.verbose)
        if self.landmarks:
            rows, like = landmarks.regression_rows(self, X, y, sample_weight, several=True)
            if self._fits_landmarks(rows, like, self.alpha, self.gamma, budget):
                return self
        X, targets, weights = self._checked_data(X, y, sample_weight)
        self._fit_at(X, targets, weights, self.alpha, self.gamma, budget)
        return self
