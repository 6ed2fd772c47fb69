"""Kernel ridge regression, at given parameters or at those chosen by cross-validation."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from dualfit.estimators import inputs, linear_model
from dualfit.estimators.base import Estimator
from dualfit.estimators.grid_search import Axis, GridSearch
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
from dualfit.estimators.scoring import SCORING, Precomputed, shuffled_splits
from dualfit.kernels.functions import KERNEL_NAMES
from dualfit.kernels.training import KernelChoice, TrainingSet
from dualfit.least_squares import kernel_ridge, ridge
from dualfit.least_squares.iterative import Limits
from dualfit.least_squares.kernel_leave_one_out import leave_one_out
from dualfit.least_squares.leave_one_out import leave_one_out as linear_leave_one_out
from dualfit.least_squares.problem import Regression, design_of
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.threads import thread_count
from dualfit.runtime.watch import Watch

OTHER_KERNELS = ("polynomial", "cosine", "chi2", "additive_chi2", "precomputed")
RULES = linear_model.RULES | {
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
MOST_LEFT_OUT_ROWS = 8000  # an eigendecomposition of more takes minutes
ALPHA_STEP, GAMMA_STEP = 10**0.5, 3.0
FIRST_ALPHAS, FIRST_GAMMAS = ALPHA_STEP ** np.arange(-8, 4), GAMMA_STEP ** np.arange(-3, 2)


def _pairwise(A: Matrix, B: Matrix, **options: Any) -> Array:
    from sklearn.metrics.pairwise import pairwise_kernels

    return np.asarray(pairwise_kernels(A.astype(float), B.astype(float), **options))


class _KernelRidge(MultiOutputMixin, RegressorMixin, Estimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def _data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array]:
        X = inputs.kernel_features(self, X, fitting=True)
        return (
            X,
            inputs.targets(self, y, X.shape[0], several=True),
            inputs.row_weights(sample_weight, X.shape[0]),
        )

    def _training_set(self, X: Matrix, weights: Array, gamma: Any) -> TrainingSet:
        kernel = "poly" if self.kernel == "polynomial" else self.kernel
        if callable(kernel):  # of two rows, as in scikit-learn
            kernel = partial(_pairwise, metric=kernel, **(self.kernel_params or {}))
        elif kernel in OTHER_KERNELS[1:-1] or (kernel == "poly" and self.degree % 1):
            gamma = 1.0 if gamma is None and kernel == "chi2" else gamma
            options = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
            kernel = partial(_pairwise, metric=kernel, filter_params=True, **options)
        choice = KernelChoice(
            kernel, "auto" if gamma is None else gamma, int(self.degree), self.coef0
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
        lam, self.X_fit_ = penalties(alpha, Y.shape[1]), X
        if self.kernel == "linear":  # the same problem, with no n × n matrix
            options = {"fit_intercept": self.fit_intercept, "n_jobs": self.n_jobs}
            model = Ridge(
                lam, tol=self.tol, max_iter=self.max_iter, time_limit=self.time_limit, **options
            ).fit(X, Y, weights)
            dual_coef, intercept, self.certificate_ = (
                model.dual_coef_,
                model.intercept_,
                model.certificate_,
            )
            self._function, steps = model, model.n_iter_
        else:
            data = self._training_set(X, weights, gamma)
            with serial_blas(len(y) < THREADED_BLAS_ROWS):
                fit = kernel_ridge.solve(
                    self._operator(data, Y, weights), lam, limits, self.cache_size * 2**20
                )
            support, dual_coef, intercept, steps = (
                data.distinct.first,
                np.zeros(Y.shape),
                fit.intercept,
                fit.iterations,
            )
            dual_coef[support] = fit.coef
            vectors = None if data.is_given else X[support].astype(np.float64, copy=False)
            self._function, self.certificate_ = (
                data.function(support, vectors, fit.coef, None),
                fit.certificate(),
            )
            warn_unless_converged(self.certificate_)
        self.dual_coef_ = None if dual_coef is None else dual_coef.reshape(y.shape)
        self.intercept_ = np.broadcast_to(intercept, len(lam)).reshape(y.shape[1:])[()]
        self.n_iter_ = max(int(steps.max()), 1)

    def predict(self, X: Any) -> Array:
        X = inputs.kernel_features(self, X, fitting=False)
        if isinstance(self._function, Ridge):
            return self._function.predict(X).reshape(-1, *np.shape(self.intercept_))
        values = self._function(X, np.transpose, thread_count(self.n_jobs))
        return np.asarray(values.reshape(-1, *np.shape(self.intercept_)) + self.intercept_)


class KernelRidge(_KernelRidge):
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


class KernelRidgeCV(_KernelRidge):
    """`KernelRidge` with alpha and gamma chosen by cross-validation; the kernel defaults to RBF.

    Without `cv`, it is exact leave-one-out up to 8,000 rows, and five folds beyond. The default
    score is the negated mean squared error. `alphas`, `gammas`, `scoring`, `time_limit` and the
    attributes `alpha_`, `gamma_`, `best_score_` and `cv_results_` are as in `SVCCV`.
    """

    def __init__(
        self,
        alphas: Any = None,
        gammas: Any = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        tol: float = 1e-9,
        cache_size: float = 1400,
        max_iter: int | None = None,
        random_state: Any = 0,
        time_limit: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())

    def _axes(self, X: Matrix, weights: Array) -> dict[str, Axis]:
        has_gamma = self.kernel in ("rbf", "poly", "polynomial", "sigmoid", "laplacian")
        data = self._training_set(
            X, weights, "scale" if has_gamma and not self.degree % 1 else None
        )
        unit = (
            1.0 if has_gamma else abs(np.average(data.matrix.diagonal, weights=data.weights)) or 1.0
        )
        axes = {"alpha": Axis((unit * FIRST_ALPHAS).tolist(), ALPHA_STEP)}
        if has_gamma:
            axes["gamma"] = Axis((data.typical_gamma * FIRST_GAMMAS).tolist(), GAMMA_STEP)
        for name, values in {"alpha": self.alphas, "gamma": self.gammas}.items():
            if values is not None:
                axes[name] = Axis(np.array(values, float).tolist())
        return axes

    def _errors(
        self,
        X: Matrix,
        Y: Array,
        weights: Array,
        lam: Array,
        gamma: Any,
        splits: Any,
        limits: Limits,
    ) -> Any:
        """For each fold: the held-out rows, their errors for each λ and target, and each λ's note."""
        kept, sound = weights.nonzero()[0], [""] * len(lam)
        if self.kernel == "linear":
            problem = Regression(
                design_of(X, weights, self.fit_intercept, thread_count(self.n_jobs)), Y
            )
            if splits is None:
                path = ridge.Path(problem, lam.min(), lam.max())
                errors = linear_leave_one_out(path, lam, apart=False, keep=True).errors
                assert errors is not None
                yield kept, errors[kept] / np.sqrt(weights[kept])[:, None, None], sound
            for train, test in splits or ():
                training = problem.rows(train)
                H = ridge.Path(training, lam.min(), lam.max()).coefficients(lam)
                yield test, training.errors(X[test], Y[test], H), sound
            return
        data = self._training_set(X, weights, gamma)
        if splits is None:
            yield kept, leave_one_out(self._operator(data, Y, weights), lam), sound
        for train, test in splits or ():
            A = self._operator(data, Y, np.bincount(train, minlength=len(Y)) * weights)
            fit = kernel_ridge.solve(A, lam.repeat(Y.shape[1]), limits, self.cache_size * 2**20)
            predicted = A.kernel_times(np.searchsorted(kept, test), fit.coef) + fit.intercept
            notes = [
                "" if done else fit.note for done in fit.converged.reshape(len(lam), -1).all(axis=1)
            ]
            yield test, Y[test, None] - predicted.reshape(len(test), len(lam), -1), notes

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`groups` goes to the splitter."""
        from sklearn.metrics import check_scoring

        X, y, weights = self._data(X, y, sample_weight)
        Y, n, splits = y.reshape(len(y), -1), np.count_nonzero(weights), None
        if n < 2:
            raise ValueError("Cross-validation needs more than 1 sample.")
        is_small = n <= MOST_LEFT_OUT_ROWS and memory.fits(8.0 * kernel_ridge.DIRECT_COPIES * n * n)
        if self.cv is not None or groups is not None or not (is_small or self.kernel == "linear"):
            splits = [
                tuple(rows[weights[rows] > 0] for rows in pair)
                for pair in shuffled_splits(self, X, y, groups)
            ]
            if not all(len(rows) for pair in splits for rows in pair):
                raise ValueError(
                    "Every split of cv needs training and test rows of positive weight."
                )

        def score(rows: Array, errors: Array) -> float:
            if self.scoring is None:
                return -float(np.average(errors**2, 0, weights[rows]).mean())
            held_out, predicted = X[rows], y[rows] - errors.reshape(y[rows].shape)
            model = Precomputed(KernelRidge(), held_out, {"predict": lambda: predicted}, _no_model)
            extra = {} if sample_weight is None else {"sample_weight": weights[rows]}
            return float(check_scoring(self, self.scoring)(model, held_out, y[rows], **extra))

        def evaluate(lam: Array, others: dict[str, float]) -> tuple[Array, Array]:
            limits, scores, notes = Limits(self.tol, self.max_iter, None, watch.silent()), [], []
            for rows, errors, remarks in self._errors(
                X, Y, weights, lam, others.get("gamma"), splits, limits
            ):
                scores.append(
                    [np.nan if remarks[k] else score(rows, errors[:, k]) for k in range(len(lam))]
                )
                notes.append(remarks)
            return np.array(scores).T, np.array(notes, object).T

        with Watch(self.time_limit, self.verbose) as watch, serial_blas(n < THREADED_BLAS_ROWS):
            search = GridSearch(self._axes(X, weights), evaluate, len(splits or [0]), watch)
            search.run()
        best = search.best()
        self.cv_results_, self.best_score_ = search.results(), search.score(best)
        self.alpha_, self.gamma_ = (*best, None)[:2]
        self._fit_at(X, y, weights, self.alpha_, self.gamma_, Limits(self.tol, self.max_iter))
        search.report()
        return self


def _no_model() -> Any:
    raise ValueError("KernelRidgeCV's scorer may only call predict, on the rows that it is given.")
