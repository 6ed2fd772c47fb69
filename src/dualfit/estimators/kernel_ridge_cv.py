"""Kernel ridge with alpha and gamma chosen by cross-validation."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import _safe_indexing

from dualfit.data.folds import Split, weighted_splits
from dualfit.data.regression import Regression, design_of
from dualfit.data.rows import take_rows
from dualfit.estimators.base import KERNELS_WITH_GAMMA
from dualfit.estimators.kernel_ridge import RULES, THREADED_BLAS_ROWS, KernelRidge, KernelRidgeBase
from dualfit.estimators.parameters import fitting
from dualfit.kernels.training import KernelChoice, TrainingSet
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, Matrix
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import TIME
from dualfit.runtime.status import Status
from dualfit.runtime.threads import thread_count
from dualfit.selection.grid_search import (
    FIRST_GAMMAS,
    GAMMA_STEP,
    PENALTY_STEP,
    Axis,
    GridSearch,
    TimeLimit,
)
from dualfit.selection.scorer_rows import shown_to_scorer
from dualfit.selection.scoring import (
    Precomputed,
    scorer_of,
    shuffled_splits,
)
from dualfit.solvers.kernel_ridge import solver as kernel_ridge
from dualfit.solvers.kernel_ridge.certificate import NOTES
from dualfit.solvers.kernel_ridge.features import Features
from dualfit.solvers.kernel_ridge.leave_one_out import leave_one_out
from dualfit.solvers.kernel_ridge.operator import DIRECT_COPIES
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.ridge.leave_one_out import leave_one_out as linear_leave_one_out
from dualfit.solvers.ridge.path import Path, path_work
from dualfit.solvers.ridge.stacked_qr import StackedQR, qr_work

#: A fold's test rows, their errors by λ and target, and for each λ the reason why it has none.
Fold = tuple[Array, Array, list[str]]

MOST_LEFT_OUT_ROWS = 8000  # an eigendecomposition of more takes minutes
LINEAR_ALPHAS = 100
PATH_ROUNDING = 1e-3  # eps times the condition number, up to which one decomposition serves
FIRST_ALPHAS = PENALTY_STEP ** np.arange(-8, 4)


class _Deadline(Budget):
    """A budget that also expires once the search has met a step that could not end in time."""

    is_out_of_reach = False

    def expired(self, reserve: float = 0.0) -> bool:
        return super().expired(reserve) or self.is_out_of_reach


class KernelRidgeCV(KernelRidgeBase):
    """`KernelRidge` with alpha and gamma chosen by cross-validation.

    Parameters
    ----------
    alphas : array-like, default=None
        The penalties. None chooses a grid, and extends it while its edge scores best.
    gammas : array-like, default=None
        The values of γ. None chooses a grid from the data, and extends it likewise.
    cv : int, splitter or iterable of splits, default=None
        The folds. None is exact leave-one-out up to 8,000 rows, and five shuffled folds beyond.
    scoring : str or callable, default=None
        Any scikit-learn scorer, which under leave-one-out may only call `predict`. None is the
        negated mean squared error.
    kernel : str or callable, default='rbf'
        One of the SVMs' kernels, 'cosine', 'chi2' or 'additive_chi2'; or a function of two rows.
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
    random_state : int or RandomState, default=0
        Shuffles the folds.
    time_limit : float, default=None
        Seconds in all. The search ends at three quarters of them, with the best point so far.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.

    Attributes
    ----------
    alpha_ : float
        The chosen penalty.
    gamma_ : float or None
        The chosen γ, if the kernel has one.
    best_score_ : float
        The cross-validated score of the chosen parameters.
    cv_results_ : dict of arrays
        As in `GridSearchCV`. A point that failed has a NaN score, and its reason under 'note'.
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
    >>> from dualfit import KernelRidgeCV
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> KernelRidgeCV(alphas=[0.1, 100], gammas=[1]).fit(X, y).alpha_
    0.1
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

    def _regression(self, features: Features, Y: Array, weights: Array) -> Regression:
        threads = thread_count(self.n_jobs)
        design = design_of(features.values, weights, self.fit_intercept, threads, self.device)
        return Regression(design, Y, None if features.terms is None else features.penalty)

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`groups` goes to the splitter."""
        given, limit = X, TimeLimit(self.time_limit)
        X, y, weights = self._data(X, y, sample_weight)
        n, splits = int(np.count_nonzero(weights)), None
        if n < 2:
            raise ValueError("Cross-validation needs more than 1 sample.")
        is_small = n <= MOST_LEFT_OUT_ROWS and memory.fits(8.0 * DIRECT_COPIES * n * n)
        if self.cv is not None or groups is not None or not (is_small or self.kernel == "linear"):
            splits = shuffled_splits(self.cv, self.random_state, False, y, groups, X=given)
            splits = weighted_splits(splits, weights)
        with (
            _Deadline(limit.for_search, self.verbose) as budget,
            serial_blas(n < THREADED_BLAS_ROWS),
        ):
            trials = _Trials(self, X, given, y, weights, sample_weight is not None, splits, budget)
            search = GridSearch(trials.axes(), trials.evaluate, len(splits or [0]), budget)
            search.run()
        trials.release()
        best = search.best()
        self.cv_results_, self.best_score_ = search.results(), search.score(best)
        self.alpha_, self.gamma_ = (*best, None)[:2]
        self._fit_at(X, y, weights, self.alpha_, self.gamma_, limit.for_final_fit)
        search.report()
        return self


class _Trials:
    """Scores a path of alphas at a time: on the `splits`, or else by leaving each row out."""

    def __init__(
        self,
        model: KernelRidgeCV,
        X: Matrix,
        given: Any,
        y: Array,
        weights: Array,
        is_weighted: bool,
        splits: list[Split] | None,
        budget: _Deadline,
    ) -> None:
        self._model, self._splits, self._budget = model, splits, budget
        self._X, self._y, self._Y = X, y, y.reshape(len(y), -1)
        self._weights, self._is_weighted = weights, is_weighted
        self._kept = weights.nonzero()[0]
        self._scorer = None if model.scoring is None else scorer_of(model, model.scoring)
        self._shown = shown_to_scorer(given, X, model.scoring)
        self._latest: tuple[KernelChoice, TrainingSet] | None = None

    def _data(self, choice: KernelChoice) -> TrainingSet:
        """A kernel with no γ is computed and tested once, however often the grid grows."""
        if self._latest is None or self._latest[0] != choice:
            self.release()
            data = self._model._training_set(self._X, self._Y, self._weights, choice, self._budget)
            self._latest = choice, data
        return self._latest[1]

    def release(self) -> None:
        """Let go of the kernel matrix, whose room the final fit may need."""
        self._latest = None

    def axes(self) -> dict[str, Axis]:
        model, axes = self._model, {}
        has_gamma = model.kernel in KERNELS_WITH_GAMMA
        if model.alphas is not None:
            axes["alpha"] = Axis(np.array(model.alphas, float).tolist())
        elif model.kernel == "linear":  # the columns' units may be far apart
            problem = model._regression(Features.linear(self._X), self._Y, self._weights)
            alphas = FIRST_ALPHAS
            if self._has_time_for_path(problem):
                alphas = Path(problem, None, np.inf).grid(LINEAR_ALPHAS)
            axes["alpha"] = Axis(alphas.tolist())
        else:
            unit = 1.0
            if not has_gamma:
                data = self._data(model._choice(self._X, self._weights, None))
                unit = abs(np.average(data.matrix.diagonal, weights=data.weights)) or 1.0
            axes["alpha"] = Axis((unit * FIRST_ALPHAS).tolist(), PENALTY_STEP)
        if model.gammas is not None:
            axes["gamma"] = Axis(np.array(model.gammas, float).tolist())
        elif has_gamma:
            choice = model._choice(self._X, self._weights, None if model.degree % 1 else "scale")
            gammas = self._data(choice).typical_gamma * FIRST_GAMMAS
            axes["gamma"] = Axis(gammas.tolist(), GAMMA_STEP)
        return axes

    def evaluate(self, lam: Array, others: dict[str, float]) -> tuple[Array, Array]:
        choice = self._model._choice(self._X, self._weights, others.get("gamma"))
        tries_kernel, features = self._model._routes(self._X, self._weights, choice, lam.min())
        if features is not None and not tries_kernel:
            scores, notes = self._scored(self._without_kernel(features(), lam), lam, others)
        else:
            scores, notes = self._scored(self._on_kernel(choice, lam), lam, others)
            again = (notes == NOTES[Status.STALLED]).any(axis=1)
            if features is not None and again.any():
                folds = self._without_kernel(features(), lam[again])
                scores[again], notes[again] = self._scored(folds, lam[again], others)
        self._budget.is_out_of_reach |= None in notes
        return scores, notes

    def _without_kernel(self, features: Features, lam: Array) -> Iterator[Fold]:
        if self._is_badly_scaled(features, lam) and (F := features.for_qr()) is not None:
            return self._by_qr(F, features.penalty, lam)
        return self._on_features(features, lam)

    def _scored(
        self, folds: Iterator[Fold], lam: Array, others: dict[str, float]
    ) -> tuple[Array, Array]:
        scores = np.full((len(lam), len(self._splits or [0])), np.nan)
        notes = np.full(scores.shape, None, object)  # which stands for no time
        for fold, (rows, errors, reasons) in enumerate(folds):
            for k, reason in enumerate(reasons):
                notes[k, fold] = None if reason == TIME else reason
                if not reason:
                    point = others | {"alpha": lam[k]}
                    scores[k, fold] = self._score(rows, errors[:, k], fold, point)
            if TIME in reasons:
                break
        return scores, notes

    def _has_time_for_path(self, problem: Regression) -> bool:
        return not self._budget.expired() and self._budget.affords(path_work(problem.design))

    def _is_badly_scaled(self, features: Features, lam: Array) -> bool:
        """Whether these are monomials that one decomposition may not serve for every alpha."""
        if features.terms is None:
            return False
        trace = self._weights @ features.values**2 @ features.terms.coefficients
        return bool(EPS * trace > PATH_ROUNDING * lam.min())

    def _by_qr(self, F: Array, penalty: Array, lam: Array) -> Iterator[Fold]:
        Y, centred = self._Y, self._model.fit_intercept
        for train, test in self._splits or [(self._kept, self._kept)]:
            qr = StackedQR(F[train], Y[train], self._weights[train], penalty, centred)
            errors, reasons = np.zeros((len(test), len(lam), Y.shape[1])), [TIME] * len(lam)
            for k, alpha in enumerate(lam):
                if self._budget.expired() or not self._budget.affords(2 * qr_work(*F.shape)):
                    break
                if self._splits is None:
                    errors[:, k] = qr.leave_one_out(alpha)
                else:
                    coef, intercept = qr.solve(np.full(Y.shape[1], alpha))
                    errors[:, k] = Y[test] - (F[test] @ coef + intercept)
                reasons[k] = "" if np.isfinite(errors[:, k]).all() else NOTES[Status.STALLED]
            yield test, errors, reasons

    def _on_features(self, features: Features, lam: Array) -> Iterator[Fold]:
        problem, sound = self._model._regression(features, self._Y, self._weights), [""] * len(lam)
        if self._splits is None and self._has_time_for_path(problem):
            path, kept = Path(problem, lam.min(), lam.max()), self._kept
            errors = linear_leave_one_out(path, lam, apart=False, keep=True).errors
            assert errors is not None
            yield kept, errors[kept] / np.sqrt(self._weights[kept])[:, None, None], sound
        for train, test in self._splits or ():
            if not self._has_time_for_path(training := problem.rows(train)):
                return
            H = Path(training, lam.min(), lam.max()).coefficients(lam)
            yield test, training.errors(features.values[test], self._Y[test], H), sound

    def _on_kernel(self, choice: KernelChoice, lam: Array) -> Iterator[Fold]:
        model, data, Y, budget = self._model, self._data(choice), self._Y, self._budget.silent()
        if self._splits is None:
            errors, statuses = leave_one_out(model._operator(data, Y, self._weights), lam, budget)
            yield self._kept, errors, [NOTES[status] for status in statuses]
        limits = Limits(model.tol, model.max_iter, None, budget)
        for train, test in self._splits or ():
            A = model._operator(data, Y, np.bincount(train, minlength=len(Y)) * self._weights)
            found = kernel_ridge.solve(A, lam.repeat(Y.shape[1]), limits, model.cache_size * 2**20)
            values = A.kernel_times(np.searchsorted(self._kept, test), found.coef)
            predicted = (values + found.intercept).reshape(len(test), len(lam), -1)
            converged = map(all, found.verdict.converged.reshape(len(lam), -1))
            yield (
                test,
                Y[test, None] - predicted,
                ["" if c else NOTES[found.status] for c in converged],
            )

    def _shown_rows(self, rows: Array, fold: int) -> Any:
        """Return what the fold's model takes for these rows, in the user's own form."""
        X = self._X[rows] if self._shown is self._X else take_rows(self._shown, rows)
        if self._splits is None or self._model.kernel != "precomputed":
            return X
        return _safe_indexing(X, self._splits[fold][0], axis=1)

    def _fitted(self, fold: int, point: dict[str, float]) -> KernelRidge:
        """Fit the fold's own model, for a scorer that wants more than the held-out predictions."""
        assert self._splits is not None
        model, train = KernelRidge(), self._splits[fold][0]
        shared = vars(model).keys() & vars(self._model).keys() - {"time_limit", "verbose"}
        model.set_params(**{name: getattr(self._model, name) for name in shared}, **point)
        return model.fit(self._shown_rows(train, fold), self._y[train], self._weights[train])

    def _score(self, rows: Array, errors: Array, fold: int, point: dict[str, float]) -> float:
        weights, truth = self._weights[rows], self._y[rows]
        if self._scorer is None:
            return -float(np.average(errors**2, 0, weights).mean())
        held_out, predicted = self._shown_rows(rows, fold), truth - errors.reshape(truth.shape)
        fit = None if self._splits is None else partial(self._fitted, fold, point)
        model = Precomputed(KernelRidge(), held_out, {"predict": lambda: predicted}, fit)
        return self._scorer(model, held_out, truth, weights if self._is_weighted else None)
