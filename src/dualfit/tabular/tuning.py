"""`dualfit fit --tune`: the search of the CV classes, with each fold encoded on its own.

A CV class shares one matrix among all its folds, so a held-out row would have a say in its own
scaling. Here each fold's features are learned from its training rows alone.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier

from dualfit.estimators.base import KERNELS_WITH_GAMMA
from dualfit.estimators.kernel_ridge import KernelRidge
from dualfit.estimators.lasso import ElasticNet
from dualfit.estimators.parameters import NON_NEGATIVES, check_value, integer, one_of
from dualfit.estimators.ridge import Ridge, RidgeClassifier
from dualfit.estimators.svc import SVC
from dualfit.estimators.svr import SVR
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import thread_count
from dualfit.selection.encoded import Encode
from dualfit.selection.folds import DEFAULT_FOLDS, RowFolds, shuffled_splits
from dualfit.selection.grid import Parameters, Requests
from dualfit.selection.held_out import SearchData
from dualfit.selection.kernel_ridge_path import KernelRidgePath
from dualfit.selection.lasso_path import LassoPath
from dualfit.selection.linear_path import ScoredRows
from dualfit.selection.path_model import PathModel, configured
from dualfit.selection.refit_path import RefitPath
from dualfit.selection.ridge_path import RidgePath
from dualfit.selection.scoring import Metric, Scorer, Scoring
from dualfit.selection.search import SearchResult, search
from dualfit.selection.svc_path import SvcPath
from dualfit.selection.svr_path import SvrPath
from dualfit.tabular.catalogue import Choice

FEWEST_ROWS = 4  # two folds of two rows, since one row has no spread to score against
FOLD_BYTES = 32  # for each value of X: a fold's encoding, and the copies that its fit makes
NEEDS_PROBABILITIES = re.compile("log_loss|brier|_ov[or]")  # in the name of a scorer


class _NamedScorer(Scorer):
    """A scorer whose errors name the option that chose it."""

    def __init__(self, estimator: BaseEstimator, name: str) -> None:
        super().__init__(estimator, name)
        self._name = name

    def __call__(self, model: object, X: ArrayLike, y: Array, weights: Array | None) -> float:
        try:
            return super().__call__(model, X, y, weights)
        except (AttributeError, ValueError) as error:
            raise ValueError(f"A fold fails with the scoring {self._name!r}: {error}") from None


def tune(
    choice: Choice, encode: Callable[[Array], Matrix], y: Array, verbose: bool
) -> dict[str, Any]:
    """Set the best parameters, and report. `encode(train)` is every row, as `train` suggests."""
    model = choice.estimator
    options: dict[str, Any] = {"cv": DEFAULT_FOLDS, "rule": "min", "scoring": None} | choice.search
    check_value("the search", "cv", options["cv"], integer(2))
    check_value("the search", "rule", options["rule"], one_of("min", "1se"))
    if options["rule"] == "1se" and not hasattr(model, "alpha"):
        raise ValueError("rule=1se is for a search over alpha.")
    if len(y) < FEWEST_ROWS:
        raise ValueError("Tuning needs at least four rows.")
    metric = Metric.ACCURACY if is_classifier(model) else Metric.R2
    scoring = options["scoring"]
    scorer: Scoring = metric if scoring is None else _NamedScorer(model, scoring)
    n_folds = min(options["cv"], len(y) // 2)
    splits = shuffled_splits(
        n_folds, options["random_state"], y, is_stratified=is_classifier(model)
    )

    X = encode(np.arange(len(y)))
    path_model = _path_model(configured(type(model), model), X, y, _requests(choice))
    threads = thread_count(model.n_jobs)
    workers = min(threads, len(splits)) if memory.fits(FOLD_BYTES * len(splits) * X.size) else 1
    fold_model = configured(type(model), model, n_jobs=threads // workers)
    if hasattr(fold_model, "probability"):
        fold_model.probability = bool(NEEDS_PROBABILITIES.search(str(scoring)))
    per_fold = Encode(partial(_fold_path_model, fold_model, encode, y), workers)
    with Budget(model.time_limit, verbose) as budget:
        result = search(
            path_model, RowFolds(splits), scorer, budget, per_fold, rule=options["rule"]
        )
    model.set_params(**result.best_params)
    return {"rows": len(y), "folds": len(splits), "scoring": scoring or metric.value} | _report(
        result
    )


def _requests(choice: Choice) -> Requests:
    """Return what the user asks of the grid. A parameter that is set keeps its value."""
    model = choice.estimator
    requests: dict[str, Array | int] = {}
    has_default = {"alpha", "C" if hasattr(model, "C") else "nu"}
    if getattr(model, "kernel", None) in KERNELS_WITH_GAMMA:
        has_default.add("gamma")
    if isinstance(model, SVR):
        has_default.add("epsilon")
    for name in choice.given & has_default:
        value = getattr(model, name)
        requests[name] = np.array([] if isinstance(value, str | None) else [value], float)
    rules = type(model).fit.rules
    for name, values in choice.grids.items():
        is_size = isinstance(values, int) and values > 1
        if is_size and name in has_default - {"epsilon"}:  # its default is a single value
            requests[name] = values
            continue
        check_value("the search", name, values, NON_NEGATIVES)
        if name in rules:
            for value in values:
                check_value(type(model).__name__, name, value, rules[name])
        requests[name] = np.array(values, float if name in has_default else None)
    return requests


def _path_model(model: BaseEstimator, X: Matrix, y: Array, requests: Requests) -> PathModel:
    """Return the path model that the matching CV class uses, if there is one."""
    if isinstance(model, Ridge | RidgeClassifier | ElasticNet):
        data = model._checked_data(X, y, None)
        rows = ScoredRows(data.X, data.y.shape[1:])
        kind = LassoPath if isinstance(model, ElasticNet) else RidgePath
        return kind(model, model._problem(*data), rows, requests)
    if isinstance(model, KernelRidge):
        return KernelRidgePath(
            model, SearchData(X, *model._checked_data(X, y, None), False), requests
        )
    if isinstance(model, SVC):
        return SvcPath(model, X, y, None, requests)
    if isinstance(model, SVR):
        return SvrPath(model, X, y, None, requests)
    if hasattr(model, "C") or hasattr(model, "nu"):
        return RefitPath(model, X, y, requests)
    raise ValueError(f"{type(model).__name__} has nothing that cross-validation can tune.")


def _fold_path_model(
    model: BaseEstimator,
    encode: Callable[[Array], Matrix],
    y: Array,
    train: Array,
    others: Parameters,
) -> PathModel:
    return _path_model(configured(type(model), model, **others), encode(train), y, {})


def _report(result: SearchResult) -> dict[str, Any]:
    results = result.table.cv_results()
    columns = [
        *(f"param_{name}" for name in result.table.grid),
        "mean_test_score",
        "std_test_score",
    ]
    return {
        "best": result.best_params,
        "score": result.best_score,
        "results": {name: np.asarray(results[name]).tolist() for name in columns},
    }
