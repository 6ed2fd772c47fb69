"""LASSO and elastic net, at a given penalty."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dualfit.data.regression import Regression
from dualfit.estimators import inputs, squares_model
from dualfit.estimators.parameters import (
    NON_NEGATIVE,
    NON_NEGATIVES,
    POSITIVE,
    check_value,
    fitting,
    integer,
    number,
    one_of,
)
from dualfit.estimators.squares_model import LinearRegressor
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.threads import interruptibly, is_large
from dualfit.solvers.lasso import elastic_net
from dualfit.solvers.lasso.grid import path_penalties
from dualfit.solvers.least_squares import Fit, Limits

Path = tuple[Any, ...]  # its length depends on what was asked for

SHARE = number(0, 1, "[]")
RULES = squares_model.RULES | {
    "alpha": NON_NEGATIVE,
    "l1_ratio": SHARE,
    "selection": one_of("cyclic", "random"),
    "alphas": integer(1) | NON_NEGATIVES,
    "eps": POSITIVE,
}
PATH_OPTIONS = {"penalty_factor", "tol", "max_iter", "time_limit", "verbose", "n_jobs"}
IDLE_PATH_OPTIONS = {"precompute", "Xy", "copy_X", "check_input", "random_state", "selection"}


class SparseModel(LinearRegressor):
    """What the elastic net shares with its cross-validated form."""

    n_iter_: int | list[int]
    dual_gap_: float | Array

    def _solve(self, problem: Regression, alphas: Array, l1_ratio: float, limits: Limits) -> Fit:
        """Solve for decreasing `alphas`, which weigh the penalty against the mean of the loss."""
        lam = alphas * problem.design.total_weight
        l1 = lam * l1_ratio
        l2 = lam * (1 - l1_ratio)
        return elastic_net.solve(problem, l1, l2, self.positive, limits)

    def _remember(self, fit: Fit, y: Array, total_weight: float) -> None:
        """Store one penalty's fit. As in scikit-learn, one target has numbers in place of lists."""
        steps = np.maximum(fit.iterations, 1).tolist()
        gaps = fit.gap / total_weight
        self.n_iter_ = steps[0] if len(steps) == 1 else steps
        self.dual_gap_ = gaps[0] if len(gaps) == 1 else gaps
        self._store(fit, y, 1 / total_weight)

    @classmethod
    def path(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        *,
        l1_ratio: float | None = None,
        eps: float = 1e-3,
        alphas: int | ArrayLike = 100,
        positive: bool = False,
        return_n_iter: bool = False,
        coef_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        fit_intercept: bool = False,
        **options: Any,
    ) -> Path:
        """Return a path's alphas, coefficients and gaps; then any steps, and any intercepts.

        It is `enet_path`, except that several targets are fitted apart, as `fit` does. The
        `options` are `penalty_factor`, `tol`, `max_iter`, `time_limit`, `verbose` and `n_jobs`, as
        in `ElasticNet`. Those of scikit-learn's that change no result are accepted too.
        """
        if unknown := options.keys() - PATH_OPTIONS - IDLE_PATH_OPTIONS:
            raise TypeError(f"path has no option {min(unknown)!r}.")
        ratio = getattr(cls, "l1_ratio", 0.5) if l1_ratio is None else l1_ratio
        used = {name: options[name] for name in options.keys() & PATH_OPTIONS}
        model = ElasticNet(l1_ratio=ratio, positive=positive, fit_intercept=fit_intercept, **used)
        for name, value in (vars(model) | {"eps": eps, "alphas": alphas}).items():
            if name in RULES:
                check_value("path", name, value, RULES[name])
        rows, targets, weights = model._checked_data(X, y, sample_weight)
        problem = model._problem(rows, targets, weights)
        if coef_init is not None:
            model.warm_start = True
            model.coef_ = inputs.numbers(coef_init, "coef_init")

        grid = path_penalties(problem, alphas, eps, ratio, positive)
        with Budget(model.time_limit, model.verbose, len(grid) * problem.n_targets) as budget:
            limits = Limits(model.tol, model.max_iter, model._start(), budget)
            work = partial(model._solve, problem, grid, ratio, limits)
            fit = interruptibly(work, is_large(*rows.shape))
        warn_unless_converged(fit.certificate())

        by_penalty = (len(grid), problem.n_targets)
        coef = model._columns.widen(fit.coef.T).reshape(*by_penalty, -1).transpose(1, 2, 0)
        intercepts = fit.intercept.reshape(by_penalty).T
        if targets.ndim == 1:
            coef = coef[0]
            intercepts = intercepts[0]
        gaps = fit.gap.reshape(by_penalty).sum(axis=1) / problem.design.total_weight
        path: Path = (grid, coef, gaps)
        if return_n_iter:
            path += (fit.iterations.reshape(by_penalty)[:, 0].tolist(),)
        return (*path, intercepts) if fit_intercept else path

    @property
    def sparse_coef_(self) -> sparse.csr_matrix:
        """Return `coef_` as a sparse matrix, with a row for each target."""
        return sparse.csr_matrix(np.atleast_2d(self.coef_))


class ElasticNet(SparseModel):
    """The elastic net: least squares with the penalties of both LASSO and ridge.

    It minimises ‖y − Xw − b‖² / (2n) + alpha Σ penalty_factorⱼ (ρ|wⱼ| + ½(1 − ρ)wⱼ²).

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty.
    l1_ratio : float, default=0.5
        The share ρ of the penalty that is on |w|. 1 is LASSO, and 0 is ridge.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    precompute : bool or str, default=False
        No effect: a Gram matrix is used where it pays.
    max_iter : int, default=None
        The most steps of an iterative solver. With None, one that makes no progress stops by
        itself.
    copy_X : bool, default=True
        No effect: X is never modified.
    tol : float, default=1e-08
        Bounds the duality gap, relative to the objective, and the KKT violation.
    warm_start : bool, default=False
        Whether an iterative solver starts from the last fit's coefficients.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    selection : str, default='cyclic'
        No effect.
    penalty_factor : array-like of shape (n_features,), default=None
        Multiplies each feature's penalty. 0 leaves it unpenalised.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.

    Attributes
    ----------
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
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import ElasticNet
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ElasticNet(alpha=0.001).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.51, True)
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = False,
        max_iter: int | None = None,
        copy_X: bool = True,
        tol: float = 1e-8,
        warm_start: bool = False,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
        penalty_factor: ArrayLike | None = None,
        time_limit: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._set(locals())

    @fitting(RULES)
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        check_input: bool = True,
    ) -> Self:
        """Fit the model, and return it. The data are checked whatever `check_input` says."""
        rows, targets, weights = self._checked_data(X, y, sample_weight)
        problem = self._problem(rows, targets, weights)
        with Budget(self.time_limit, self.verbose, problem.n_targets) as budget:
            limits = Limits(self.tol, self.max_iter, self._start(), budget)
            fit = self._solve(problem, np.array([self.alpha], float), self.l1_ratio, limits)
        self._remember(fit, targets, problem.design.total_weight)
        return self


class Lasso(ElasticNet):
    """The LASSO: least squares with a penalty that sets coefficients to zero.

    It minimises ‖y − Xw − b‖² / (2n) + alpha Σ penalty_factorⱼ |wⱼ|.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    precompute : bool or str, default=False
        No effect: a Gram matrix is used where it pays.
    copy_X : bool, default=True
        No effect: X is never modified.
    max_iter : int, default=None
        The most steps of an iterative solver. With None, one that makes no progress stops by
        itself.
    tol : float, default=1e-08
        Bounds the duality gap, relative to the objective, and the KKT violation.
    warm_start : bool, default=False
        Whether an iterative solver starts from the last fit's coefficients.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    selection : str, default='cyclic'
        No effect.
    penalty_factor : array-like of shape (n_features,), default=None
        Multiplies each feature's penalty. 0 leaves it unpenalised.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.

    Attributes
    ----------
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
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import Lasso
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> Lasso(alpha=1.0).fit(X, y).coef_.nonzero()[0]
    array([2, 3, 8])
    """

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = False,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
        warm_start: bool = False,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
        penalty_factor: ArrayLike | None = None,
        time_limit: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._set(locals())
