"""Kernel ridge regression."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from dualfit.design.rows import Rows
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
from dualfit.estimators.ridge import Ridge, penalties
from dualfit.estimators.scoring import SCORING
from dualfit.kernels.functions import KERNEL_NAMES, resolve_gamma
from dualfit.kernels.given import PairwiseKernel
from dualfit.kernels.sharded import ShardedRows
from dualfit.kernels.training import KernelChoice, TrainingSet, placed
from dualfit.least_squares import kernel_ridge
from dualfit.least_squares.problem import Limits
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.threads import thread_count
from dualfit.runtime.watch import Watch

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
    "scoring": SCORING,
}
THREADED_BLAS_ROWS = 600  # on fewer, BLAS's threads cost more than they save


class KernelRidgeBase(MultiOutputMixin, Regressor, KernelEstimator):
    _function: Any

    def _data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array]:
        X = self._features(X, fitting=True)
        return (
            X,
            inputs.targets(self, y, X.shape[0], several=True),
            inputs.row_weights(sample_weight, X.shape[0]),
        )

    def _training_set(self, X: Matrix, weights: Array, gamma: Any) -> TrainingSet:
        kernel: Any = "poly" if self.kernel == "polynomial" else self.kernel
        if callable(kernel):  # of two rows, as in scikit-learn
            kernel = PairwiseKernel(kernel, self.kernel_params or {})
        elif kernel in OTHER_KERNELS[1:-1] or (kernel == "poly" and self.degree % 1):
            gamma = 1.0 if gamma is None and kernel == "chi2" else gamma
            if isinstance(gamma, str):
                gamma = resolve_gamma(gamma, Rows.of(X).moments, weights, X.shape[1])
            options = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
            kernel = PairwiseKernel(kernel, options | {"filter_params": True})
        choice = KernelChoice(
            kernel, "auto" if gamma is None else gamma, int(self.degree), self.coef0, self.device
        )
        return TrainingSet(X, np.arange(len(weights)), weights, choice, self.cache_size * 2**20)

    def _operator(self, data: TrainingSet, Y: Array, weights: Array) -> kernel_ridge.Operator:
        """On those of the training rows that have `weights`."""
        rows = weights[data.distinct.first].nonzero()[0]
        own, threads = data.distinct.first[rows], thread_count(self.n_jobs)
        return kernel_ridge.Operator(
            data.matrix, rows, Y[own], weights[own], self.fit_intercept, threads
        )

    def _fit_at(
        self, X: Matrix, y: Array, weights: Array, alpha: Any, gamma: Any, limits: Limits
    ) -> None:
        Y = y.reshape(len(y), -1)
        lam = penalties(alpha, Y.shape[1])
        self.X_fit_ = X[np.arange(len(y))] if isinstance(X, ShardedRows) else X
        if self.kernel == "linear":  # the same problem, with no n × n matrix
            options = {
                "fit_intercept": self.fit_intercept,
                "n_jobs": self.n_jobs,
                "device": self.device,
            }
            model = Ridge(
                lam, tol=self.tol, max_iter=self.max_iter, time_limit=self.time_limit, **options
            ).fit(X, Y, weights)
            dual_coef = model.dual_coef_
            intercept = model.intercept_
            self.certificate_ = model.certificate_
            self._function, steps = model, model.n_iter_
        else:
            data = self._training_set(X, weights, gamma)
            with serial_blas(len(y) < THREADED_BLAS_ROWS):
                fit = kernel_ridge.solve(
                    self._operator(data, Y, weights), lam, limits, self.cache_size * 2**20
                )
            support = data.distinct.first
            dual_coef = np.zeros(Y.shape)
            intercept = fit.intercept
            steps = fit.iterations
            dual_coef[support] = fit.coef
            vectors = None if data.is_given else self.X_fit_[support].astype(np.float64, copy=False)
            self._function = data.function(support, vectors, fit.coef, None)
            self.certificate_ = fit.certificate()
            warn_unless_converged(self.certificate_)
        self.dual_coef_ = None if dual_coef is None else dual_coef.reshape(y.shape)
        self.intercept_ = np.broadcast_to(intercept, len(lam)).reshape(y.shape[1:])[()]
        self.n_iter_ = max(int(steps.max()), 1)

    @lazily
    def predict(self, X: Any) -> Array:
        X = self._features(X, fitting=False)
        if isinstance(self._function, Ridge):
            return self._function.predict(X).reshape(-1, *np.shape(self.intercept_))
        values = placed(self._function, self.device)(X, np.transpose, thread_count(self.n_jobs))
        return np.asarray(values.reshape(-1, *np.shape(self.intercept_)) + self.intercept_)


class KernelRidge(KernelRidgeBase):
    """Minimises ½ Σ weightᵢ (yᵢ − f(xᵢ) − b)² + ½ alpha ‖f‖², exactly, at any size.

    Parameters and attributes are those of `sklearn.kernel_ridge.KernelRidge`, and these:

    Parameters
    ----------
    fit_intercept : bool
        Fit a bias b that is not penalised.
    tol : float
        Bounds the error of the linear system, relative to y.
    cache_size : float
        Megabytes for the preconditioner of a large problem.
    max_iter, time_limit, verbose, n_jobs
        As in `Ridge`.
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
        with Watch(self.time_limit, self.verbose) as watch:
            limits = Limits(self.tol, self.max_iter, None, watch)
            self._fit_at(*self._data(X, y, sample_weight), self.alpha, self.gamma, limits)
        return self
