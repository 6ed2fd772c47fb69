"""LASSO and elastic net, at a given penalty or at one chosen by cross-validation."""

import dataclasses
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse

from dualfit.estimators import squares_model
from dualfit.estimators.parameters import (
    NON_NEGATIVE,
    NON_NEGATIVES,
    POSITIVE,
    Rule,
    check_value,
    fitting,
    integer,
    number,
    one_of,
)
from dualfit.estimators.squares_model import LinearRegressor
from dualfit.least_squares import elastic_net, selection
from dualfit.least_squares.lasso.path import gram_pays
from dualfit.least_squares.problem import Fit, Limits, Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.certificate import combine, warn_unless_converged
from dualfit.runtime.threads import interruptibly, is_large
from dualfit.runtime.watch import Watch

SHARE = number(0, 1, "[]")
RULES = squares_model.RULES | {
    "alpha": NON_NEGATIVE,
    "l1_ratio": SHARE,
    "selection": one_of("cyclic", "random"),
}
CV_RULES = RULES | {
    "alphas": integer(1) | NON_NEGATIVES,
    "eps": POSITIVE,
    "l1_ratio": SHARE | Rule("a list of them", lambda v: NON_NEGATIVES.accepts(v) and max(v) <= 1),
}


class _SparseModel(LinearRegressor):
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
        **options: Any,
    ) -> tuple[Any, ...]:
        """As `sklearn.linear_model.enet_path`: alphas, coefficients and gaps, with no intercept."""
        used = {name: options[name] for name in options.keys() & {"tol", "max_iter", "n_jobs"}}
        ratio = getattr(cls, "l1_ratio", 0.5) if l1_ratio is None else l1_ratio
        model = ElasticNetCV(
            l1_ratio=ratio, eps=eps, alphas=alphas, positive=positive, fit_intercept=False, **used
        )
        for name, value in vars(model).items():
            check_value("path", name, value, CV_RULES.get(name, Rule("anything", lambda _: True)))
        X, y, weights = model._data(X, y, options.get("sample_weight"))
        problem = model._problem(X, y, weights)
        (grid,) = model._grids(problem, np.array([ratio], float))
        fit = interruptibly(
            lambda: model._solve(problem, grid, ratio, Limits(model.tol, model.max_iter)),
            is_large(*X.shape),
        )
        warn_unless_converged(fit.certificate())
        coef = fit.coef.reshape(X.shape[1], len(grid), -1).transpose(2, 0, 1)
        gaps = fit.gap.reshape(len(grid), -1).sum(axis=1) / problem.design.total_weight
        found = grid, coef[0] if y.ndim == 1 else coef, gaps
        return (*found, fit.iterations[:: len(coef)].tolist()) if return_n_iter else found

    @property
    def sparse_coef_(self) -> Any:
        return sparse.csr_matrix(np.atleast_2d(self.coef_))


class ElasticNet(_SparseModel):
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
        start = np.atleast_2d(self.coef_).T if self.warm_start and hasattr(self, "coef_") else None
        with Watch(self.time_limit, self.verbose, problem.n_targets) as watch:
            limits = Limits(self.tol, self.max_iter, start, watch)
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


class ElasticNetCV(_SparseModel):
    """`ElasticNet` with alpha, and l1_ratio if it is a list, chosen by cross-validation.

    Parameters and attributes are those of `sklearn.linear_model.ElasticNetCV` and of `ElasticNet`,
    and these. Several targets share one penalty.

    Parameters
    ----------
    rule : {"min", "1se"}
        Take the least error, or the largest penalty within one standard error of it.

    Attributes
    ----------
    cv_scores_, cv_errors_, coef_path_
        At the chosen l1_ratio, for each alpha: the negated mean squared error, its standard error,
        and the coefficients on all the rows.
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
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
    ) -> None:
        self._set(locals())

    def _grids(self, problem: Regression, ratios: Array) -> Array:
        if not isinstance(self.alphas, Integral):
            return np.tile(np.sort(np.array(self.alphas, float))[::-1], (len(ratios), 1))
        if not ratios.all():
            raise ValueError(
                "No grid of alphas can be chosen for l1_ratio=0. Give a list of alphas."
            )
        largest = (
            elastic_net.largest_useful_l1(problem, self.positive) / problem.design.total_weight
        )
        return np.outer((largest or 1e-15) / ratios, np.geomspace(1, self.eps, int(self.alphas)))

    @fitting(CV_RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`groups` goes to the splitter `cv`."""
        X, y, weights = self._data(X, y, sample_weight)
        ratios = np.array(self.l1_ratio, float, ndmin=1)
        length = int(self.alphas) if isinstance(self.alphas, Integral) else len(self.alphas)
        with Watch(self.time_limit, self.verbose) as watch, serial_blas():
            folds = self._folds(
                (X, y, weights), groups, lambda p, count: gram_pays(p, length * count)
            )
            problem, splits, targets = folds.problem, folds.splits, folds.problem.n_targets
            tasks = watch.parts = len(ratios) * (len(splits) + 1)
            grids = self._grids(problem, ratios)
            limits = Limits(self.tol, self.max_iter, None, watch.silent())

            def follow(task: int, threads: int) -> tuple[Any, Any]:
                """The last task of each l1_ratio is the path on all the rows."""
                line, fold = divmod(task, len(splits) + 1)
                training = folds.training(fold, threads)
                fit = self._solve(training, grids[line], ratios[line], limits)
                watch.report([task], "gap", float(fit.gap.max()), np.inf)
                if fold == len(splits):
                    return fit, fit.certificate()
                H = fit.coef.reshape(X.shape[1], -1, targets).transpose(1, 0, 2)
                return folds.squared_errors(fold, training, H).mean(axis=1), fit.certificate()

            results, certificates = zip(*folds.map(follow, tasks), strict=True)

        paths = results[len(splits) :: len(splits) + 1]
        mse = np.array([r for r in results if not isinstance(r, Fit)]).reshape(
            len(ratios), len(splits), -1
        )
        means, errors = selection.over_folds(mse.transpose(1, 0, 2))
        line = int(means.min(axis=1).argmin())
        step = selection.choose(grids[line], -means[line], errors[line], self.rule)
        self.alpha_, self.l1_ratio_ = float(grids[line, step]), float(ratios[line])
        is_automatic = isinstance(self.alphas, Integral)
        self.alphas_ = grids if is_automatic and len(ratios) > 1 else grids[0]
        self.mse_path_ = mse.transpose(0, 2, 1) if len(ratios) > 1 else mse[0].T
        self.cv_scores_, self.cv_errors_ = -means[line], errors[line]
        path = paths[line].coef.T.reshape(-1, targets, X.shape[1])
        self.coef_path_ = path[:, 0] if targets == 1 else path
        chosen = paths[line].take(slice(step * targets, (step + 1) * targets))
        self._remember(chosen, y, problem.design.total_weight)
        if not (every := combine(certificates)).converged and self.certificate_.converged:
            note = f"Some cross-validation fits fell short, so alpha_ may be off. {every.note}"
            self.certificate_ = dataclasses.replace(self.certificate_, converged=False, note=note)
            warn_unless_converged(self.certificate_)
        selection.warn_on_edge(
            np.array(self.alpha_), grids[line], upper=bool(self.coef_.any()) and not is_automatic
        )
        return self


class LassoCV(ElasticNetCV):
    """`Lasso` with alpha chosen by cross-validation. See `ElasticNetCV`."""

    l1_ratio = 1.0

    def __init__(
        self,
        *,
        eps: float = 1e-3,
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
    ) -> None:
        self._set(locals())
