"""`dualfit fit --tune`: the search of the CV classes, with each fold encoded on its own.

A CV class shares one matrix among all its folds, so a held-out row would have a say in its own
scaling. Here each fold's features are learned from its training rows alone.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier

from dualfit.data.selections import Split
from dualfit.estimators.base import KERNELS_WITH_GAMMA
from dualfit.estimators.kernel_ridge import KernelRidge
from dualfit.estimators.lasso import ElasticNet
from dualfit.estimators.parameters import NON_NEGATIVES, check_value, integer, one_of
from dualfit.estimators.ridge import Ridge, RidgeClassifier
from dualfit.estimators.svc import SVC
from dualfit.estimators.svr import SVR
from dualfit.runtime import memory, progress
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import thread_count
from dualfit.selection.encoded import Encode
from dualfit.selection.folds import DEFAULT_FOLDS, RowFolds
from dualfit.selection.grid import Parameters, Requests
from dualfit.selection.held_out import SearchData
from dualfit.selection.kernel_ridge_path import KernelRidgePath
from dualfit.selection.lasso_path import LassoPath
from dualfit.selection.linear_path import ScoredRows
from dualfit.selection.path_model import PathModel, configured
from dualfit.selection.refit_path import RefitPath
from dualfit.selection.ridge_path import RidgeLeaveOneOut, RidgePath
from dualfit.selection.scoring import Metric, Scorer, Scoring, r_squared
from dualfit.selection.search import SearchResult, search
from dualfit.selection.svc_path import SvcPath
from dualfit.selection.svr_path import SvrPath
from dualfit.solvers.ridge.problem import blas_for
from dualfit.tabular.catalogue import Choice
from dualfit.tabular.report import Report
from dualfit.tabular.training_rows import TrainingRows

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


def _options(choice: Choice) -> dict[str, Any]:
    options: dict[str, Any] = {"cv": DEFAULT_FOLDS, "rule": "min"} | choice.search
    check_value("the search", "cv", options["cv"], integer(2))
    check_value("the search", "rule", options["rule"], one_of("min", "1se"))
    if options["rule"] == "1se" and not hasattr(choice.estimator, "alpha"):
        raise ValueError("rule=1se is for a search over alpha.")
    return options


def folds_for(choice: Choice, rows: TrainingRows) -> list[Split]:
    """Return the folds to tune on. There are none if the rows are too few."""
    options = _options(choice)
    if len(rows) < FEWEST_ROWS:
        return []
    return rows.splitter.folds(rows.y, rows.has_classes, options["cv"], options["random_state"])


def require_folds(choice: Choice, rows: TrainingRows) -> list[Split]:
    if splits := folds_for(choice, rows):
        return splits
    if len(rows) < FEWEST_ROWS:
        raise ValueError("Tuning needs at least four rows.")
    need = "two classes to fit on" if rows.has_classes else "two rows on each side"
    raise ValueError(f"Tuning needs a fold with {need}, but no {rows.splitter.kind} fold has that.")


def tune(
    choice: Choice,
    rows: TrainingRows,
    splits: Sequence[Split] | None,
    time_limit: float | None,
    verbose: bool,
) -> tuple[Report, Array]:
    """Set the best parameters, and return the report and their score on each fold.

    With no `splits`, ridge uses leave-one-out, on one encoding of all the `rows`.
    """
    progress.begin(f"tuning {choice.name}")
    model = choice.estimator
    rule = _options(choice)["rule"]
    y = choice.modelled(rows.y)
    # The user's scoring may suit the target, as a relative error does, but not its logarithm.
    scoring = "r2" if choice.logs_target else choice.scoring
    metric = Metric.ACCURACY if is_classifier(model) else Metric.R2
    scorer: Scoring = metric if scoring == metric else _NamedScorer(model, scoring)
    X = rows.encoded(choice.scaling(rows.scaling))
    searched = configured(type(model), model)
    with Budget(time_limit, verbose) as budget:
        if splits is None:
            result = _leave_one_out(searched, X, y, _requests(choice), scoring, rule, budget)
        else:
            encode = partial(rows.encoded, choice.scaling(rows.scaling))
            per_fold = _per_fold(model, encode, y, len(splits), X.size, scoring)
            path_model = _path_model(searched, X, y, _requests(choice))
            result = search(path_model, RowFolds(splits), scorer, budget, per_fold, rule=rule)
    n_folds = len(y) if splits is None else len(splits)
    report: Report = {"rows": len(y), "folds": n_folds, "scoring": scoring, **_report(result)}
    if splits is None:
        spreads = result.table.standard_errors[:, 0] * (n_folds - 1) ** 0.5
        report["results"]["std_test_score"] = spreads.tolist()
    _undo_enrichment(report, rows.enrichment)
    model.set_params(**report["best"])
    return report, result.table.by_fold[result.best_place][:, 0]


def _per_fold(
    model: BaseEstimator,
    encode: Callable[[Array], Matrix],
    y: Array,
    n_folds: int,
    n_values: int,
    scoring: str,
) -> Encode:
    threads = thread_count(model.n_jobs)
    workers = min(threads, n_folds) if memory.fits(FOLD_BYTES * n_folds * n_values) else 1
    fold_model = configured(type(model), model, n_jobs=threads // workers)
    if hasattr(fold_model, "probability"):
        fold_model.probability = bool(NEEDS_PROBABILITIES.search(str(scoring)))
    return Encode(partial(_fold_path_model, fold_model, encode, y), workers)


def _leave_one_out(
    model: Ridge | RidgeClassifier,
    X: Matrix,
    y: Array,
    requests: Requests,
    scoring: str,
    rule: str,
    budget: Budget,
) -> SearchResult:
    data = model._checked_data(X, y, None)
    path_model = RidgeLeaveOneOut(
        model,
        model._problem(*data),
        ScoredRows(data.X, data.y.shape[1:]),
        requests,
        per_target=False,
        keeps_rows=False,
        needs_standard_errors=True,
    )
    scorer = Metric.NEGATED_MSE if scoring == Metric.R2 else _NamedScorer(model, scoring)
    # A scorer's standard error comes from groups of rows, each of which may lack a class.
    with blas_for(path_model.problem.design), warnings.catch_warnings(action="ignore"):
        result = search(path_model, None, scorer, budget, rule=rule)
    if scorer is Metric.NEGATED_MSE:
        table = result.table
        variance = y.var()
        table.means[:] = r_squared(-table.means, variance)
        table.by_fold[:, 0] = table.means
        table.standard_errors /= variance or 1.0
    return result


def _undo_enrichment(report: Report, enrichment: float) -> None:
    """Restate the penalties for all the rows, so that an error in the rarest class costs the same.

    Balanced weights give such a row less in a sample in which its class is richer.
    """
    for name, factor in [("C", 1 / enrichment), ("alpha", enrichment)]:
        if name in report["best"]:
            report["best"][name] *= factor
            values = report["results"][f"param_{name}"]
            values[:] = [value * factor for value in values]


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


def _report(result: SearchResult) -> Report:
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
