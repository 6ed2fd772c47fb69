"""Linear support vector machines, with a bias that is not penalised."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from dualfit.data.layout import fastest_layout, typical_row, with_layout
from dualfit.data.regression import design_of
from dualfit.data.samples import Samples
from dualfit.data.shards import Shards
from dualfit.estimators import inputs, lazy
from dualfit.estimators.base import Regressor
from dualfit.estimators.classes import Classes, with_class_totals
from dualfit.estimators.lazy import lazily
from dualfit.estimators.linear_model import LinearClassifier, LinearModel
from dualfit.estimators.parameters import (
    BOOLEAN,
    COMMON,
    NON_NEGATIVE,
    POSITIVE,
    fitting,
    integer,
    number,
    one_of,
)
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate, combine, warn_unless_converged
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.threads import parallel_map, thread_count
from dualfit.solvers.lasso import l1_svm
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.svm import reductions
from dualfit.solvers.svm.certificate import idle_certificate
from dualfit.solvers.svm.converge import run_plan
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.linear.fit import Driven, Loss, fit_linear
from dualfit.solvers.svm.linear.sharded import ShardedSamples, ShardedSolver
from dualfit.solvers.svm.machines import centre_and_spread
from dualfit.solvers.svm.problem import Problem, Settings

RULES = COMMON | {
    "tol": POSITIVE,
    "dual": BOOLEAN | one_of("auto"),
    "intercept_scaling": POSITIVE,
    "max_iter": integer(-1),
}
CLASSIFIER_RULES = RULES | {
    "C": number(0, math.inf, "(]"),
    "penalty": one_of("l1", "l2"),
    "loss": one_of("hinge", "squared_hinge"),
    "multi_class": one_of("ovr"),
}
REGRESSOR_RULES = RULES | {
    "C": POSITIVE,
    "epsilon": NON_NEGATIVE,
    "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
}
PARALLEL_VALUES = 50_000
MOST_SHARDED_FEATURES = 4096  # a Hessian comes back in every round


class _Plane(NamedTuple):
    w: Array
    intercept: float
    beta: Array | None  # for each of the user's rows, unless they are in shards
    certificate: Certificate


def _against_rest(positive: int, C: float, rows: Array, labels: Array, weights: Array) -> Problem:
    sign = np.where(labels == positive, 1.0, -1.0)
    return reductions.classification(rows, sign, C * weights, np.array([0, len(rows)]))


def _tube(
    centre: float, epsilon: float, C: float, rows: Array, y: Array, weights: Array
) -> Problem:
    if epsilon == 0:
        return reductions.absolute_regression(rows, y - centre, C * weights)
    return reductions.regression(rows, y - centre, C * weights, epsilon)


class _LinearMachine(LinearModel):
    def _samples(self, X: Matrix, weights: Array, budget: Budget, planes: int = 1) -> Samples:
        X = fastest_layout(X)
        X = X if isinstance(X, np.ndarray) else X.astype(np.float64, copy=False)
        origin = (
            typical_row(X, weights.nonzero()[0]) if self.fit_intercept else np.zeros(X.shape[1])
        )
        samples = Samples(X, origin.astype(np.float64))
        has_time = costs.has_time_for_products(samples, budget)
        if getattr(self, "penalty", "l2") == "l2" and has_time:
            # Products save little where Newton's method has one smooth problem, or SMO no bias.
            is_easy = (self._loss.is_squared and planes == 1) or not self.fit_intercept
            samples.hold_products(thread_count(self.n_jobs), 2 if is_easy else 4)
        return samples

    def _guess(self, line: int, lines: int, n_rows: int) -> Array | None:
        if not (self.warm_start and hasattr(self, "coef_")) or np.shape(self.dual_coef_)[:1] != (
            lines,
        ):
            return None
        if self.support_.max(initial=0) >= n_rows:
            return None
        guess = np.zeros(n_rows)
        guess[self.support_] = self.dual_coef_[line]
        return guess

    @property
    def _loss(self) -> Loss:
        return Loss(self.loss.startswith("squared"), bool(self.fit_intercept))

    def _shed(self, keeps_state: bool) -> None:
        super()._shed(keeps_state or self.warm_start)  # the multipliers are its start
        self.__dict__.pop("_columns", None)  # only the fit needed them

    def _data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """X is `Shards`, which then hold the weights too, if the fit can leave the rows there."""
        if is_lazy(X):
            shards = lazy.shards(self, X, y, sample_weight)
            is_plain = math.isfinite(self.C) and getattr(self, "penalty", "l2") == "l2"
            is_narrow = X.shape[1] <= MOST_SHARDED_FEATURES
            if is_plain and is_narrow and not lazy.is_small_or_wide(shards):
                return self._on_used_columns(shards), y, None
            X, y, sample_weight = shards.gathered("This fit")
        else:
            X = inputs.features(self, X, fitting=True, finite=False)
        return self._on_used_columns(X), y, sample_weight

    def _sharded_plane(
        self, data: ShardedSamples, pose: Any, settings: Settings, budget: Budget, part: int
    ) -> _Plane:
        settings = replace(settings, origin=data.centre)
        solver = ShardedSolver(data, pose, self._loss, settings, budget, part)
        found = run_plan(solver, [Driven(settings, part)], budget)
        assert found.w is not None
        w = found.w[0, : len(data.centre)]
        return _Plane(w, float(found.bias.sum() - data.centre @ w), None, found.certificate)

    def _plane(
        self,
        samples: Samples,
        problem: Problem,
        guess: Array | None,
        settings: Settings,
        budget: Budget,
        part: int,
    ) -> _Plane:
        found = fit_linear(
            samples,
            problem,
            self._loss,
            None if guess is None else guess[problem.rows],
            replace(settings, origin=samples.centre),
            budget,
            part,
        )
        assert found.w is not None
        beta = np.bincount(problem.rows, found.beta, len(samples.squared_norms))
        intercept = float(found.bias.sum() - samples.centre @ found.w[0])
        return _Plane(found.w[0], intercept, beta, found.certificate)

    def _settings(self, threads: int) -> Settings:
        most_steps = np.inf if self.max_iter == -1 else self.max_iter
        return Settings(float(self.tol), most_steps, threads=threads)

    def _fit_planes(
        self, X: Matrix, count: int, fit: Callable[[int, int], _Plane], budget: Budget
    ) -> None:
        """`fit(line, threads)` for each line of coefficients."""
        size = 8.0 * count * (10 * X.shape[1] + self._columns.width)
        memory.require(size, "The coefficients", "Use fewer features.")
        threads = thread_count(self.n_jobs)
        is_large = not isinstance(X, Shards) and X.size >= PARALLEL_VALUES
        workers = min(threads, count) if is_large else 1
        budget.parts = count
        with budget, serial_blas():
            planes = parallel_map(lambda line: fit(line, threads // workers), range(count), workers)
        self.coef_ = self._columns.widen(np.array([plane.w for plane in planes]))
        self.intercept_ = (
            np.array([plane.intercept for plane in planes]) if self.fit_intercept else 0.0
        )
        betas = [plane.beta for plane in planes if plane.beta is not None]
        self.support_: Any = np.any(betas, axis=0).nonzero()[0] if betas else None
        self.dual_coef_: Any = np.array([beta[self.support_] for beta in betas]) if betas else None
        self.n_iter_ = max(1, *(plane.certificate.iterations for plane in planes))
        self.certificate_ = combine(plane.certificate for plane in planes)
        warn_unless_converged(self.certificate_)


class LinearSVC(LinearClassifier, _LinearMachine):
    """A linear support vector classifier, for each class against the rest.

    It minimises ½‖w‖² (or ‖w‖₁) + C Σ weightᵢ · loss(1 − yᵢ(wᵀxᵢ + b)).

    Parameters
    ----------
    penalty : {'l2', 'l1'}, default='l2'
        ½‖w‖², or ‖w‖₁, which needs the squared hinge.
    loss : {'hinge', 'squared_hinge'}, default='squared_hinge'
        Whether the shortfall from the margin is squared.
    dual : bool or 'auto', default='auto'
        No effect: the shape of X decides.
    tol : float, default=0.0001
        Bounds both the relative duality gap and the KKT violation, which is in units of the margin
        or of the spread of y.
    C : float, default=1.0
        The price of a unit of loss. `math.inf` asks for a hard margin, and raises
        `NotSeparableError` if there is none.
    multi_class : {'ovr'}, default='ovr'
        Each class is fitted against the rest.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    intercept_scaling : float, default=1
        No effect, since the intercept is not penalised.
    class_weight : dict or 'balanced', default=None
        Multiplies the weights of each class's rows. 'balanced' gives every class the same total.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    max_iter : int, default=-1
        The most steps. With -1, a fit that makes no progress stops by itself.
    warm_start : bool, default=False
        Whether to start from the last fit, whose rows must be the first rows of this one.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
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
    support_ : ndarray of shape (n_support,)
        The rows whose multipliers are not zero.
    dual_coef_ : ndarray of shape (n_outputs, n_support), or None
        The signed multipliers of `support_`. Both are None on Dask.
    margin_ : float
        2 / ‖w‖, for two classes.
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
    >>> from dualfit import LinearSVC
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LinearSVC().fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.97, True)
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: bool = False,
        random_state: Any = None,
        max_iter: int = -1,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())

    @fitting(CLASSIFIER_RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.penalty == "l1" and (self.loss == "hinge" or math.inf == self.C):
            raise ValueError("penalty='l1' is supported with loss='squared_hinge' and a finite C.")
        if math.inf == self.C and not self.fit_intercept:
            raise ValueError("A hard margin, C=inf, needs fit_intercept=True.")
        budget = Budget(self.time_limit, self.verbose)
        X, y, sample_weight = self._data(X, y, sample_weight)
        if isinstance(X, Shards):
            X, self.classes_, totals = with_class_totals(self, X, y)
            solve = self._on_shards(X, budget)
        else:
            classes = Classes(self, y, sample_weight, X.shape[0])
            self.classes_, totals = classes.names, classes.totals
            solve = self._in_memory(X, classes, budget)
        self._rule_out_weightless(totals)

        def fit(line: int, threads: int) -> _Plane:
            positive = line + (self._n_lines == 1)
            sides = float(totals[positive]), float(np.delete(totals, positive).sum())
            if (self.fit_intercept and not min(sides)) or (line and budget.expired()):
                return self._idle_plane(X, *sides)
            return solve(line, positive, threads)

        self._fit_planes(X, self._n_lines, fit, budget)
        return self

    @property
    def _n_lines(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _in_memory(
        self, X: Matrix, classes: Classes, budget: Budget
    ) -> Callable[[int, int, int], _Plane]:
        rows = classes.weights.nonzero()[0]
        samples = self._samples(X, classes.weights, budget, self._n_lines)

        def solve(line: int, positive: int, threads: int) -> _Plane:
            if self.penalty == "l1":
                sign = np.where(classes.labels == positive, 1.0, -1.0)
                return self._sparse_plane(X, sign, self.C * classes.weights, line, threads, budget)
            problem = _against_rest(
                positive, self.C, rows, classes.labels[rows], classes.weights[rows]
            )
            guess = self._guess(line, self._n_lines, X.shape[0])
            return self._plane(samples, problem, guess, self._settings(threads), budget, line)

        return solve

    def _on_shards(self, X: Shards, budget: Budget) -> Callable[[int, int, int], _Plane]:
        data = ShardedSamples(X, bool(self.fit_intercept))

        def solve(line: int, positive: int, _threads: int) -> _Plane:
            pose = partial(_against_rest, positive, self.C)
            return self._sharded_plane(data, pose, self._settings(1), budget, line)

        return solve

    def _idle_plane(self, X: Matrix, positive: float, negative: float) -> _Plane:
        """Return w = 0, for two sides of these weights: one has none, or time has run out."""
        intercept, losing = 0.0, positive + negative
        if self.fit_intercept:  # the lighter side's rows are then each 2 short of their margin
            intercept = 1.0 if positive > negative else -1.0
            losing = min(positive, negative) * (4 if self._loss.is_squared else 2)
        proof = idle_certificate(self.C * losing if losing else 0.0, self._settings(1))
        beta = None if isinstance(X, Shards) else np.zeros(X.shape[0])
        return _Plane(np.zeros(X.shape[1]), intercept, beta, proof)

    def _sparse_plane(
        self, X: Matrix, sign: Array, C: Array, line: int, threads: int, budget: Budget
    ) -> _Plane:
        last = with_layout(getattr(self, "coef_", np.empty(0)), False)
        is_warm = self.warm_start and line < len(last) and last.shape[1] == self._columns.width
        start = self._columns.narrow(last[line]) if is_warm else None
        most_steps = None if self.max_iter == -1 else max(self.max_iter, 1)
        limits = Limits(self.tol, most_steps, start, budget.silent())
        found = l1_svm.fit(design_of(X, None, bool(self.fit_intercept), threads), sign, C, limits)
        budget.report([line], "gap", found.certificate.gap, np.inf)
        return _Plane(*found)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        inputs.require_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        inputs.require_fitted(self)
        self.coef_ = with_layout(self.coef_, False)
        return self

    @property
    def margin_(self) -> float:
        inputs.require_fitted(self)
        if len(self.classes_) != 2:
            raise AttributeError("margin_ is only available for two classes")
        norm = float(np.linalg.norm(with_layout(self.coef_, False)))
        return 2 / norm if norm else math.inf


class LinearSVR(Regressor, _LinearMachine):
    """Linear support vector regression.

    It minimises ½‖w‖² + C Σ weightᵢ · loss(|yᵢ − wᵀxᵢ − b| − epsilon).

    Parameters
    ----------
    epsilon : float, default=0.0
        Half the width of the tube within which an error costs nothing.
    tol : float, default=0.0001
        Bounds both the relative duality gap and the KKT violation, which is in units of the margin
        or of the spread of y.
    C : float, default=1.0
        The price of a unit of loss. A larger C regularises less.
    loss : {'epsilon_insensitive', 'squared_epsilon_insensitive'}, default='epsilon_insensitive'
        Whether the error beyond the tube is squared.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    intercept_scaling : float, default=1.0
        No effect, since the intercept is not penalised.
    dual : bool or 'auto', default='auto'
        No effect: the shape of X decides.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    max_iter : int, default=-1
        The most steps. With -1, a fit that makes no progress stops by itself.
    warm_start : bool, default=False
        Whether to start from the last fit, whose rows must be the first rows of this one.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    support_ : ndarray of shape (n_support,)
        The rows whose multipliers are not zero.
    dual_coef_ : ndarray of shape (n_outputs, n_support), or None
        The signed multipliers of `support_`. Both are None on Dask.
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
    >>> from dualfit import LinearSVR
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = LinearSVR(C=1000).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.51, True)
    """

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: bool = False,
        random_state: Any = None,
        max_iter: int = -1,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())

    @fitting(REGRESSOR_RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        budget = Budget(self.time_limit, self.verbose)
        X, y, sample_weight = self._data(X, y, sample_weight)
        if isinstance(X, Shards):
            data = ShardedSamples(
                lazy.with_numbers(self, X, y, several=False)[0], bool(self.fit_intercept)
            )
            y, weights = data.sampled_y, data.sampled_weights
        else:
            y = inputs.targets(self, y, X.shape[0], several=False)
            weights = inputs.row_weights(sample_weight, len(y))
        centre, spread = centre_and_spread(y, weights)
        centre *= bool(self.fit_intercept)
        pose = partial(_tube, centre, self.epsilon, self.C)

        def fit(line: int, threads: int) -> _Plane:
            settings = replace(
                self._settings(threads), scale=spread, most_aim=self.epsilon, offset=abs(centre)
            )
            if isinstance(X, Shards):
                plane = self._sharded_plane(data, pose, settings, budget, 0)
            else:
                samples, rows = self._samples(X, weights, budget), weights.nonzero()[0]
                problem, guess = pose(rows, y[rows], weights[rows]), self._guess(0, 1, len(y))
                plane = self._plane(samples, problem, guess, settings, budget, 0)
            return plane._replace(intercept=plane.intercept + centre)

        self._fit_planes(X, 1, fit, budget)
        self.coef_ = self.coef_[0]
        return self

    @lazily
    def predict(self, X: Any) -> Array:
        return self._linear_function(X)
