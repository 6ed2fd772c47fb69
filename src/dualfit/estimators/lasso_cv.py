"""LASSO and elastic net, at a penalty chosen by cross-validation."""

import dataclasses
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from dualfit.estimators import lasso
from dualfit.estimators.lasso import SHARE, SparseModel
from dualfit.estimators.parameters import NON_NEGATIVES, Rule, fitting
from dualfit.estimators.path_model import PathModel
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate, combine, warn_unless_converged
from dualfit.selection import choice as selection
from dualfit.selection.grid_search import TimeLimit
from dualfit.solvers.lasso import grid
from dualfit.solvers.lasso.path import gram_pays
from dualfit.solvers.least_squares import Fit, Limits, joined

RULES = lasso.RULES | {
    "l1_ratio": SHARE | Rule("a list of them", lambda v: NON_NEGATIVES.accepts(v) and max(v) <= 1),
}
DEFAULT_EPS = 1e-3  # a user who sets another has chosen where the grid ends


class _Paths(NamedTuple):
    """The solutions along a grid for each l1_ratio."""

    grids: Array  # ratios × penalties
    errors: Array  # ratios × folds × penalties: the mean squared error on the fold's test rows
    fits: list[Fit]  # on all the rows, for each ratio
    ends: list[Array]  # the last coefficients of each task
    certificate: Certificate  # of every fit

    def followed_by(self, more: "_Paths") -> "_Paths":
        return _Paths(
            np.hstack([self.grids, more.grids]),
            np.concatenate([self.errors, more.errors], axis=2),
            [joined([first, second]) for first, second in zip(self.fits, more.fits, strict=True)],
            more.ends,
            combine([self.certificate, more.certificate]),
        )

    def best_line(self) -> tuple[int, Array, Array]:
        """Return the best ratio's number, with its mean errors and their standard errors."""
        means, standard_errors = selection.over_folds(self.errors.transpose(1, 0, 2))
        line = int(means.min(axis=1).argmin())
        return line, means[line], standard_errors[line]


class ElasticNetCV(SparseModel, PathModel):
    """`ElasticNet` with its penalties chosen by cross-validation. Several targets share them.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        The share ρ of the penalty that is on |w|, or several to choose from.
    eps : float, default=0.001
        The least penalty of the grid over its largest. At the default, the grid grows while smaller
        penalties may do better.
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

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = DEFAULT_EPS,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int | None = None,
        tol: float = 1e-8,
        cv: Any = None,
        copy_X: bool = True,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        rule: str = "min",
        penalty_factor: Any = None,
        time_limit: float | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())

    def _follow(
        self, folds: Any, ratios: Array, grids: Array, starts: list[Array] | None, budget: Budget
    ) -> _Paths:
        """Solve along the grids. Each ratio has a task for each fold, then one for all the rows."""
        per_ratio, targets = len(folds.splits) + 1, folds.problem.n_targets
        budget.parts = len(ratios) * per_ratio

        def follow(task: int, threads: int) -> tuple[Any, Array, Certificate]:
            line, fold = divmod(task, per_ratio)
            training = folds.training(fold, threads)
            limits = Limits(
                self.tol, self.max_iter, starts[task] if starts else None, budget.silent()
            )
            fit = self._solve(training, grids[line], ratios[line], limits)
            budget.report([task], "gap", float(fit.gap.max()), np.inf)
            result: Fit | Array = fit
            if fold < len(folds.splits):
                H = fit.coef.reshape(len(fit.coef), -1, targets).transpose(1, 0, 2)
                result = folds.squared_errors(fold, training, H).mean(axis=1)
            return result, fit.coef[:, -targets:].copy(), fit.certificate()

        results, ends, certificates = zip(*folds.map(follow, budget.parts), strict=True)
        errors = np.array([result for result in results if not isinstance(result, Fit)])
        fits = [result for result in results if isinstance(result, Fit)]
        errors = errors.reshape(len(ratios), per_ratio - 1, -1)
        return _Paths(grids, errors, fits, list(ends), combine(certificates))

    def _search(self, folds: Any, ratios: Array, budget: Budget) -> tuple[_Paths, bool]:
        """Return the paths, and whether a penalty below the grid's might still score better."""
        problem = folds.problem
        grids = grid.penalty_grids(problem, self.alphas, self.eps, ratios, self.positive)
        paths = self._follow(folds, ratios, grids, None, budget)
        if not (isinstance(self.alphas, Integral) and self.alphas != 1 and self.eps == DEFAULT_EPS):
            return paths, True
        for _ in range(grid.MOST_EXTENSIONS):
            line, errors, standard_errors = paths.best_line()
            end = paths.fits[line].coef[:, -problem.n_targets :]
            curve = grid.Curve(paths.grids[line], errors, standard_errors)
            if not grid.ends_too_soon(problem, curve, end, self.positive):
                return paths, False
            if budget.expired():
                break
            more = self._follow(folds, ratios, grid.extension(paths.grids), paths.ends, budget)
            paths = paths.followed_by(more)
        return paths, True

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`groups` goes to the splitter `cv`."""
        X, y, weights = self._data(X, y, sample_weight)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        ratios = np.array(self.l1_ratio, float, ndmin=1)
        is_automatic = isinstance(self.alphas, Integral)
        length = int(self.alphas) if is_automatic else len(self.alphas)
        limit = TimeLimit(self.time_limit)
        with Budget(limit.for_search, self.verbose) as budget, serial_blas():
            folds = self._folds(
                (X, y, weights), X, groups, lambda p, count: gram_pays(p, length * count, budget)
            )
            paths, is_open_ended = self._search(folds, ratios, budget)

        line, errors, standard_errors = paths.best_line()
        alphas, fit, targets = paths.grids[line], paths.fits[line], folds.problem.n_targets
        step = selection.choose(alphas, -errors, standard_errors, self.rule)
        self.alpha_ = float(alphas[step])
        self.l1_ratio_ = float(ratios[line])
        self.alphas_ = paths.grids if is_automatic and len(ratios) > 1 else alphas
        self.mse_path_ = paths.errors.transpose(0, 2, 1) if len(ratios) > 1 else paths.errors[0].T
        self.cv_scores_ = -errors
        self.cv_errors_ = standard_errors
        self._path = fit.coef.reshape(len(fit.coef), -1, targets).transpose(1, 0, 2)
        chosen = fit.take(slice(step * targets, (step + 1) * targets))
        if not chosen.converged.all() and budget.expired():
            limits = Limits(self.tol, self.max_iter, chosen.coef, Budget(limit.for_final_fit))
            chosen = self._solve(folds.problem, alphas[step : step + 1], ratios[line], limits)
            self._path[step] = chosen.coef
        self._remember(chosen, y, folds.problem.design.total_weight)
        if not (every := paths.certificate).converged and self.certificate_.converged:
            note = f"Some cross-validation fits fell short, so alpha_ may be off. {every.note}"
            self.certificate_ = dataclasses.replace(
                self.certificate_, status=every.status, note=note
            )
            warn_unless_converged(self.certificate_)
        if is_open_ended:
            has_upper_edge = bool(self.coef_.any()) and not is_automatic
            selection.warn_on_edge(np.array(self.alpha_), alphas, upper=has_upper_edge)
        return self


class LassoCV(ElasticNetCV):
    """`Lasso` with its penalty chosen by cross-validation. Several targets share one.

    Parameters
    ----------
    eps : float, default=0.001
        The least penalty of the grid over its largest. At the default, the grid grows while smaller
        penalties may do better.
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
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int | None = None,
        tol: float = 1e-8,
        copy_X: bool = True,
        cv: Any = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        rule: str = "min",
        penalty_factor: Any = None,
        time_limit: float | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())
