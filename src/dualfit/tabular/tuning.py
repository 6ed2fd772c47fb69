"""Choose parameters by cross-validation, with each fold encoded as its own training rows suggest.

The estimators that tune themselves share one matrix among all the folds, so a held-out row would
have a say in its own scaling. Here they see one fold at a time.
"""

import re
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring

import dualfit
from dualfit.data.regression import design_of
from dualfit.estimators import kernel_ridge_cv
from dualfit.estimators.base import KERNELS_WITH_GAMMA
from dualfit.estimators.parameters import NON_NEGATIVES, check_value, integer, one_of
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import parallel_map, thread_count
from dualfit.runtime.warning import silently
from dualfit.selection import choice as selection
from dualfit.selection import svm_trials
from dualfit.selection.grid_search import FIRST_GAMMAS, GAMMA_STEP, PENALTY_STEP, Axis, GridSearch
from dualfit.selection.scoring import shuffled_splits
from dualfit.tabular.catalogue import Choice

RIDGE_ALPHAS = PENALTY_STEP ** np.arange(-12, 3)  # times the rows
LINEAR_CS = PENALTY_STEP ** np.arange(-6, 3)
NUS = [0.02, 0.05, 0.1, 0.2, 0.35, 0.5]
LASSO_ALPHAS_PER_DECADE, LASSO_RANGE = 10, 1e-4
ALIKE_UNITS = 100  # that range serves columns whose spreads are within this ratio
Split = tuple[Array, Array]


def _unit_ratio(X: Matrix, centred: bool) -> float:
    """Return the least of the columns' spreads over the largest. Without scaling it may be tiny."""
    squares = design_of(X, None, centred, 1).squared_norms
    return float(squares[squares > 0].min() / squares.max()) ** 0.5 if squares.any() else 1.0


def _first_axes(model: Any, X: Matrix, y: Array) -> dict[str, Axis]:
    """The first axis is the one that is solved as a path."""
    name, axes = type(model).__name__, {}
    if name in ("Ridge", "RidgeClassifier"):
        axes["alpha"] = Axis((len(y) * RIDGE_ALPHAS).tolist(), PENALTY_STEP)
    elif name in ("Lasso", "ElasticNet"):
        residuals = y - y.mean() if model.fit_intercept else y
        largest = abs(X.T @ residuals).max() / len(y) / max(model.l1_ratio, 1e-3) or 1.0
        # The ridge part of the penalty does not grow with the target's unit, as the rest does.
        least = LASSO_RANGE * (largest if model.l1_ratio == 1 else min(largest, 1))
        least *= min(ALIKE_UNITS * _unit_ratio(X, model.fit_intercept), 1)
        count = round(LASSO_ALPHAS_PER_DECADE * np.log10(largest / least)) + 1
        axes["alpha"] = Axis(np.geomspace(least, largest, count).tolist(), PENALTY_STEP)
    elif name == "KernelRidge":
        axes["alpha"] = Axis(kernel_ridge_cv.FIRST_ALPHAS.tolist(), PENALTY_STEP)
    elif name == "NuSVC":
        axes["nu"] = Axis(NUS)
    elif hasattr(model, "C"):
        first = svm_trials.FIRST_CS if getattr(model, "kernel", "linear") != "linear" else LINEAR_CS
        axes["C"] = Axis((model.C * first).tolist(), PENALTY_STEP)
    else:
        raise ValueError(f"{name} has nothing that cross-validation can tune.")
    if getattr(model, "kernel", None) in KERNELS_WITH_GAMMA:
        n, d = X.shape
        scale = 1 / (((X * X).sum() / n - X.sum() ** 2 / (n * n * d)) or 1.0)
        scale = (scale / d) ** 0.5 if model.kernel == "laplacian" else scale
        axes["gamma"] = Axis((scale * FIRST_GAMMAS).tolist(), GAMMA_STEP)
    return axes


def _axes(choice: Choice, X: Matrix, y: Array) -> dict[str, Axis]:
    axes = _first_axes(choice.estimator, X, y)
    for name in choice.given & axes.keys():
        value = getattr(choice.estimator, name)
        axes[name] = Axis([value]) if not isinstance(value, str | None) else Axis([])
    for name, values in choice.grids.items():
        if isinstance(values, int) and values > 1 and name in axes:  # the size of the grid
            values = np.geomspace(axes[name].values[0], axes[name].values[-1], values)
        check_value("the search", name, values, NON_NEGATIVES)
        axes[name] = Axis(np.asarray(values).tolist())
    return {name: axis for name, axis in axes.items() if axis.values}


class _Fold:
    """Scores of a path of values on one split, each with a note that is empty if it is sound."""

    def __init__(
        self, model: Any, X: Matrix, y: Array, split: Split, scoring: Any, budget: Budget
    ) -> None:
        self._model, self._X, self._y, self._split = model, X, y, split
        self._scoring, self._budget = scoring, budget

    def scores(self, name: str, values: Array) -> tuple[Any, Any]:
        kind, is_plain = type(self._model).__name__, self._scoring is None
        if kind in ("SVC", "SVR") and name == "C":
            return self._by_trials(values)
        if kind == "KernelRidge":  # its own search would choose a γ that is not a number
            model = self._model
            has_search = isinstance(model.gamma, Real) or model.kernel == "linear"
        else:
            has_search = "Ridge" in kind or (kind in ("Lasso", "ElasticNet") and is_plain)
        if has_search:
            return self._by_own_search(getattr(dualfit, f"{kind}CV"), values)
        scores, notes = zip(*(self._by_fitting(name, value) for value in values), strict=True)
        return scores, notes

    def _by_trials(self, Cs: Array) -> tuple[Any, Any]:
        model = self._model
        kind = svm_trials.ClassifierTrials if is_classifier(model) else svm_trials.RegressorTrials
        trials = kind(
            lambda **own: clone(model).set_params(**own),
            self._X,
            self._y,
            None,
            self._scoring,
            self._budget,
        )
        trials.use([self._split])
        scores, notes = trials.evaluate(
            Cs, {} if is_classifier(model) else {"epsilon": model.epsilon}
        )
        return scores[:, 0], notes[:, 0]

    def _by_own_search(self, kind: type, alphas: Array) -> tuple[Any, Any]:
        model, search = self._model, kind(alphas=alphas, cv=[self._split])
        shared = search.get_params().keys() & model.get_params().keys()
        search.set_params(**{name: getattr(model, name) for name in shared})
        if "scoring" in search.get_params():
            search.scoring = self._scoring or (None if is_classifier(model) else "r2")
        if hasattr(search, "gammas"):
            search.gammas = None if model.kernel == "linear" else [model.gamma]
        search.fit(self._X, self._y)
        if hasattr(search, "gammas"):
            return search.cv_results_["mean_test_score"], search.cv_results_["note"]
        scores = search.cv_scores_
        if hasattr(search, "mse_path_"):  # as R², from the smallest alpha up
            scores = 1 + scores[::-1] / (self._y[self._split[1]].var() or self._y.var() or 1.0)
        return scores, ["" if search.certificate_.converged else search.certificate_.note] * len(
            alphas
        )

    def _by_fitting(self, name: str, value: float) -> tuple[float, str | None]:
        if self._budget.expired():
            return np.nan, None
        (train, test), model = self._split, self._model.set_params(**{name: value})
        try:
            model.fit(self._X[train], self._y[train])
        except ValueError as error:
            return np.nan, f"The fold is unusable: {error}"
        if not model.certificate_.converged:
            return np.nan, model.certificate_.note
        return check_scoring(model, self._scoring)(model, self._X[test], self._y[test]), ""


def _map_folds(score: Callable[[Split], Any], splits: list[Split], workers: int) -> list[Any]:
    if not cluster.client():
        return parallel_map(score, splits, workers)
    shared = cluster.constant(score)
    return cluster.compute(
        [cluster.task(lambda f, split=split: f(split), shared) for split in splits]
    )


def tune(
    choice: Choice, encode: Callable[[Array], Matrix], y: Array, verbose: bool
) -> dict[str, Any]:
    """Set the best parameters, and report. `encode(train)` is every row, as `train` suggests."""
    model = choice.estimator
    options: dict[str, Any] = {"cv": 5, "rule": "min"} | choice.search
    check_value("the search", "cv", options["cv"], integer(2))
    check_value("the search", "rule", options["rule"], one_of("min", "1se"))
    if len(y) < 4:
        raise ValueError("Tuning needs at least four rows.")
    X, scoring = encode(np.arange(len(y))), options.get("scoring")
    axes, threads = _axes(choice, X, y), thread_count(model.n_jobs)
    if options["rule"] == "1se" and list(axes) != ["alpha"]:
        raise ValueError("rule=1se is for a search over alpha alone.")
    splits = shuffled_splits(
        min(options["cv"], len(y) // 2), options["random_state"], is_classifier(model), y
    )
    workers = min(threads, len(splits)) if memory.fits(32.0 * len(splits) * X.size) else 1
    quiet = {"n_jobs": threads // workers, "verbose": False, "time_limit": None}
    if hasattr(model, "probability"):
        quiet["probability"] = bool(scoring and re.search("log_loss|brier|_ov[or]", str(scoring)))
    del X

    def score(values: Array, others: dict[str, float], split: Split) -> tuple[Any, Any]:
        trial = clone(model).set_params(**quiet, **others)
        fold = _Fold(trial, encode(split[0]), y, split, scoring, clock)
        try:  # the search's notes replace the warnings
            return silently(fold.scores, next(iter(axes)), values)
        except (AttributeError, ValueError) as error:
            if scoring is None:
                raise
            raise ValueError(f"A fold fails with the scoring {scoring!r}: {error}") from None

    def evaluate(values: Array, others: dict[str, float]) -> tuple[Array, Array]:
        scores, notes = zip(
            *_map_folds(partial(score, values, others), splits, workers), strict=True
        )
        return np.array(scores, float).T, np.array(notes, object).T

    with Budget(model.time_limit, verbose) as budget, warnings.catch_warnings(action="ignore"):
        clock = budget.silent()
        search = GridSearch(axes, evaluate, len(splits), budget)
        search.run()
    search.report()
    results, best = search.results(), search.best()
    if options["rule"] == "1se":
        errors = results["std_test_score"] / np.sqrt(len(splits) - 1)
        index = selection.choose(results["param_alpha"], results["mean_test_score"], errors, "1se")
        best = tuple(results["params"][index].values())
    model.set_params(**dict(zip(search.names, best, strict=True)))
    return {
        "rows": len(y),
        "folds": len(splits),
        "scoring": scoring or ("accuracy" if is_classifier(model) else "r2"),
        "best": dict(zip(search.names, best, strict=True)),
        "score": search.score(best),
        "results": {
            name: results[name].tolist()
            for name in [*(f"param_{name}" for name in axes), "mean_test_score", "std_test_score"]
        },
    }
