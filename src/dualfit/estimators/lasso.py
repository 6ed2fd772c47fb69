"""LASSO and elastic net, at a given penalty."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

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
from dualfit.least_squares import elastic_net
from dualfit.least_squares.lasso.grid import penalty_grids
from dualfit.least_squares.problem import Fit, Limits, Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.threads import interruptibly, is_large
from dualfit.runtime.watch import Watch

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
    dual_gap_: Any

    def _solve(self, problem: Regression, alphas: Array, ratio: float, limits: Limits) -> Fit:
        lam = alphas * problem.design.total_weight
        return elastic_net.solve(problem, lam * ratio, lam * (1 - ratio), self.positive, limits)

    def _remember(self, fit: Fit, y: Array, weight: float) -> None:
        steps, gaps = np.maximum(fit.iterations, 1).tolist(), fit.gap / weight
        self.n_iter_, self.dual_gap_ = (steps[0], gaps[0]) if len(steps) == 1 else (steps, gaps)
        self._store(fit, y, 1 / weight)

    @classmethod
    def path(
        cls,
        X: Any,
        y: Any,
        *,
        l1_ratio: float | None = None,
        eps: float = 1e-3,
        alphas: Any = 100,
        positive: bool = False,
        return_n_iter: bool = False,
        coef_init: Any = None,
        sample_weight: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """As `sklearn.linear_model.enet_path`: alphas, coefficients and gaps, with no intercept.

        The `options` are `penalty_factor`, `tol`, `max_iter`, `time_limit`, `verbose` and `n_jobs`,
        as in `ElasticNet`. Those of scikit-learn's that change no result are accepted too.
        """
        if unknown := options.keys() - PATH_OPTIONS - IDLE_PATH_OPTIONS:
            raise TypeError(f"path has no option {min(unknown)!r}.")
        ratio = getattr(cls, "l1_ratio", 0.5) if l1_ratio is None else l1_ratio
        used = {name: options[name] for name in options.keys() & PATH_OPTIONS}
        model = ElasticNet(l1_ratio=ratio, positive=positive, fit_intercept=False, **used)
        for name, value in (vars(model) | {"eps": eps, "alphas": alphas}).items():
            if name in RULES:
                check_value("path", name, value, RULES[name])
        X, y, weights = model._data(X, y, sample_weight)
        problem = model._problem(X, y, weights)
        if coef_init is not None:
            model.warm_start, model.coef_ = True, inputs.numbers(coef_init, "coef_init")
        (grid,) = penalty_grids(problem, alphas, eps, np.array([ratio], float), positive)
        with Watch(model.time_limit, model.verbose, len(grid) * problem.n_targets) as watch:
            limits = Limits(model.tol, model.max_iter, model._start(), watch)
            work = partial(model._solve, problem, grid, ratio, limits)
            fit = interruptibly(work, is_large(*X.shape))
        warn_unless_converged(fit.certificate())
        coef = model._columns.widen(fit.coef.T).reshape(len(grid), -1, X.shape[1])
        coef = coef.transpose(1, 2, 0)
        gaps = fit.gap.reshape(len(grid), -1).sum(axis=1) / problem.design.total_weight
        found = grid, coef[0] if y.ndim == 1 else coef, gaps
        return (*found, fit.iterations[:: len(coef)].tolist()) if return_n_iter else found

    @property
    def sparse_coef_(self) -> Any:
        return sparse.csr_matrix(np.atleast_2d(self.coef_))


class ElasticNet(SparseModel):
    """Minimises ‖y − Xw − b‖²/(2n) + alpha Σ penalty_factorⱼ (ρ|wⱼ| + ½(1 − ρ)wⱼ²), ρ = l1_ratio.

    Parameters and attributes are those of `sklearn.linear_model.ElasticNet`, and these:

    Parameters
    ----------
    tol : float
        Bounds the duality gap, relative to the objective.
    penalty_factor : array of shape (n_features,), optional
        Multiplies each feature's penalty; 0 leaves it unpenalised.
    time_limit, verbose, n_jobs
        Seconds after which to stop, a progress bar, and threads.
    precompute, copy_X, selection, random_state
        No effect.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int | None = None,
        copy_X: bool = True,
        tol: float = 1e-8,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
        time_limit: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._set(locals())

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        X, y, weights = self._data(X, y, sample_weight)
        problem = self._problem(X, y, weights)
        with Watch(self.time_limit, self.verbose, problem.n_targets) as watch:
            limits = Limits(self.tol, self.max_iter, self._start(), watch)
            fit = self._solve(problem, np.array([self.alpha], float), self.l1_ratio, limits)
        self._remember(fit, y, problem.design.total_weight)
        return self


class Lasso(ElasticNet):
    """Minimises ‖y − Xw − b‖²/(2n) + alpha Σ penalty_factorⱼ |wⱼ|. See `ElasticNet`."""

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
        time_limit: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._set(locals())
