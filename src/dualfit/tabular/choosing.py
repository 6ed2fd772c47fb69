"""Settle the model and its parameters, from the training rows alone.

What is searched, and on how many rows, follows from the table's size and never from a clock.
"""

import itertools
import warnings
from dataclasses import replace

import numpy as np
from scipy import sparse, stats

from dualfit.data.selections import Split
from dualfit.estimators.ridge import Ridge, RidgeClassifier
from dualfit.runtime.budget import Budget
from dualfit.runtime.warning import silently
from dualfit.tabular.catalogue import BEST, KERNEL_MODELS, LINEAR_MODELS, Choice
from dualfit.tabular.comparison import Comparison
from dualfit.tabular.report import Report
from dualfit.tabular.request import Request
from dualfit.tabular.splits import By
from dualfit.tabular.target import Target
from dualfit.tabular.training_rows import TrainingRows
from dualfit.tabular.tuning import folds_for, require_folds, tune

FEWEST_SEARCHED_ROWS = 20  # with fewer, folds would choose an SVM's parameters by chance
# A kernel search takes about rows² × (values in a row + KERNEL_OVERHEAD) steps, times a constant.
KERNEL_OVERHEAD = 100
COUNTED_ROWS = 1000  # enough to count the values in a row
QUICK_WORK = 1e9  # 3,000 narrow rows, which take a few seconds
COMPARED_WORK = 3e9  # 5,000 of them, on which all the models take about half a minute
LINEAR_ROWS = 10_000  # a linear model's one penalty hardly moves with more rows
# Ridge's decomposition takes rows × columns × the lesser of the two.
RIDGE_WORK = 1e10  # about a second
RIDGE_ROWS = 200_000  # each has a left-out error for each α, so narrow rows are not free either
LONGEST_SHORT_SIDE = 2000  # to decompose more takes longer than an iterative fit for each α
FEW_ALPHAS = 16  # where each costs a fit or a scorer's call: about two to a decade
WIDE_COLUMNS = 200  # from here, more columns than rows leave a kernel nothing to add
WIDE_SPARSE_COLUMNS = 2000  # so many sparse features are words, or like them
SEARCHED_LANDMARKS = 500  # kernel ridge decomposes a matrix of this size for each γ and fold
MOST_DECOMPOSED_ROWS = 1200  # with fewer rows, the exact kernel of a fold is about as quick
LEAST_SKEWNESS = 0.5  # of a target: with less, its logarithm is hardly another shape


def choose(
    choice: Choice, target: Target, rows: TrainingRows, request: Request, report: Report
) -> Choice:
    """Return the model to fit, and report how it was found. `choice` is the starting point."""
    report["split"] = rows.splitter.summary()
    choice.adapt(target, rows.y, rows.schema, report)
    # scikit-learn warns of a class with fewer rows than folds, which is scored all the same.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        if request.model == BEST:
            choice = _best(target, rows, request, report)
        elif choice.tunes:
            splits = require_folds(choice, rows)
            limit = choice.estimator.time_limit
            report["tuning"], _ = tune(choice, rows, splits, limit, request.verbose)
        elif choice.chooses_itself and isinstance(choice.estimator, Ridge | RidgeClassifier):
            _choose_alpha(choice, rows, request, report)
        elif choice.chooses_itself:
            choice = _default_classifier(choice, target, rows, request, report)
    report["log_target"] = choice.logs_target
    report["balanced"] = getattr(choice.estimator, "class_weight", None) == "balanced"
    return choice


def _choose_alpha(choice: Choice, rows: TrainingRows, request: Request, report: Report) -> None:
    """Use leave-one-out where it is cheap and right, and otherwise folds."""
    width = rows.encoder(rows.scaling).width
    is_large = min(len(rows), width) > LONGEST_SHORT_SIDE
    n_outputs = rows.y.max() + 1 if rows.has_classes else 1
    size = min(RIDGE_ROWS / n_outputs, RIDGE_WORK / width**2)
    # On about as many rows as columns, the best α says little of that for many more rows.
    rows = rows.sample(int(max(size, 10 * width)), request.seed)
    folds = folds_for(choice, rows)
    if not folds:
        return
    if is_large or rows.has_classes:
        choice.grids.setdefault("alpha", FEW_ALPHAS)
    asks_for_folds = "cv" in choice.search or getattr(choice.estimator, "positive", False)
    splits: list[Split] | None = folds
    if is_large and "cv" not in choice.search:
        splits = folds[-1:]
    elif rows.splitter.kind is By.RANDOM and not asks_for_folds:
        splits = None
    limit = choice.estimator.time_limit
    report["tuning"], _ = silently(tune, choice, rows, splits, limit, request.verbose)


def _default_classifier(
    choice: Choice, target: Target, rows: TrainingRows, request: Request, report: Report
) -> Choice:
    """Search an RBF SVM, or a linear one for words or very many columns, or both for a mixture."""
    names = ["svc"]
    if _is_wide(rows):
        names = ["linear-svc"]
    elif rows.schema.textual:
        names = ["linear-svc", "svc"]
    names = request.suitable(names) or ["svc"]
    if names == ["linear-svc"]:
        report["chosen_because"] += ", and the features are very many"
        size = LINEAR_ROWS
    else:
        size = _kernel_rows(rows, QUICK_WORK)
    choices = [_candidate(name, target, rows, request, report) for name in names]
    choice = choices[0]
    sample = _sample(choice, rows, size, request.seed)
    splits = folds_for(choice, sample) if len(rows) >= FEWEST_SEARCHED_ROWS else []
    limit = choice.estimator.time_limit
    if splits and len(choices) > 1:
        comparison = Comparison(sample, splits, Budget(limit), request.verbose)
        for candidate in choices:
            comparison.enter(candidate)
        choice = comparison.winner(report)
    elif splits:
        report["tuning"], _ = silently(tune, choice, sample, splits, limit, request.verbose)
    return choice


def _best(target: Target, rows: TrainingRows, request: Request, report: Report) -> Choice:
    """Compare the models, the cheapest first.

    The first linear model tries every form of the target and the features. Each later model takes
    the leader's form, and the first kernel model tries the plain form too. Last comes an SVM with
    the Laplacian kernel, which follows steps and outliers better than the smooth RBF does.
    """
    linear = LINEAR_MODELS[rows.has_classes]
    kernel = KERNEL_MODELS[rows.has_classes]
    names = request.suitable(linear + kernel)
    if _is_wide(rows) and not set(names) <= set(kernel):
        names = [name for name in names if name in linear]
    has_kernel = bool(set(names) & set(kernel))
    size = _kernel_rows(rows, COMPARED_WORK) if has_kernel else LINEAR_ROWS
    first = _candidate(names[0], target, rows, request, report)
    sample = _sample(first, rows, size, request.seed)
    budget = Budget(first.estimator.time_limit)
    comparison = Comparison(sample, require_folds(first, sample), budget, request.verbose)
    forms = list(itertools.product(_target_forms(rows, request), _feature_forms(sample)))
    for name in names:
        tried = forms
        if comparison.entries:
            leader = comparison.entries[0].choice
            tried = [(leader.logs_target, leader.compresses)]
            if name == kernel[0] and tried != forms[:1]:
                tried.append(forms[0])
        for logs_target, compresses in tried:
            choice = _candidate(name, target, rows, request, report, logs_target=logs_target)
            if name == "kernel-ridge" and len(sample) > MOST_DECOMPOSED_ROWS:
                on_cpu = choice.estimator.device == "cpu"
                choice.default(landmarks=SEARCHED_LANDMARKS if on_cpu else None)
            if name == "ridge-classifier":
                choice.grids.setdefault("alpha", FEW_ALPHAS)
            comparison.enter(replace(choice, compresses=compresses))
    if kernel[-1] in names and "kernel" not in first.given and comparison.entries:
        leader = comparison.entries[0].choice
        choice = _candidate(
            kernel[-1], target, rows, request, report, logs_target=leader.logs_target
        )
        choice.default(kernel="laplacian")
        comparison.enter(replace(choice, compresses=leader.compresses))
    return comparison.winner(report)


def _candidate(
    name: str,
    target: Target,
    rows: TrainingRows,
    request: Request,
    report: Report,
    *,
    logs_target: bool = False,
) -> Choice:
    choice = replace(request.choice(name), logs_target=logs_target)
    choice.adapt(target, rows.y, rows.schema, report)
    return choice


def _sample(choice: Choice, rows: TrainingRows, size: int, seed: int) -> TrainingRows:
    """Where each class counts the same, a sample may as well keep every row of a rare one."""
    is_balanced = getattr(choice.estimator, "class_weight", None) == "balanced"
    has_own_penalty = (choice.given | choice.grids.keys()) & {"C", "alpha"}
    favours_rare = is_balanced and choice.scoring == "balanced_accuracy" and not has_own_penalty
    return rows.sample(size, seed, favours_rare=favours_rare)


def _target_forms(rows: TrainingRows, request: Request) -> list[bool]:
    """List whether to take the logarithm. It is tried on a positive target with a long tail."""
    if request.logs_target:
        return [True]
    if rows.has_classes or rows.y.min() <= 0 or not np.ptp(rows.y):
        return [False]
    return [False, True] if stats.skew(rows.y / rows.y.max()) > LEAST_SKEWNESS else [False]


def _feature_forms(rows: TrainingRows) -> list[bool]:
    """List whether to compress the numbers. It is tried if any column has a long tail."""
    has_tails = (
        rows.scaling.scales
        and rows.encoder(rows.scaling._replace(compresses=True)).knees is not None
    )
    return [False, True] if has_tails else [False]


def _is_wide(rows: TrainingRows) -> bool:
    """Tell whether the table is all text, or has so many columns that a plane parts its rows."""
    X = rows.records.numbers
    n_columns = X.shape[1] + rows.records.codes.shape[1]
    if sparse.issparse(X) and n_columns >= WIDE_SPARSE_COLUMNS:
        return True
    return bool(n_columns == 0 or n_columns >= max(len(rows), WIDE_COLUMNS))


def _kernel_rows(rows: TrainingRows, work: float) -> int:
    """Return the number of rows on which a kernel search takes so much work."""
    X = rows.sample(COUNTED_ROWS, seed=0).encoded(rows.scaling)
    values = X.size / X.shape[0]
    return int((work / (values + KERNEL_OVERHEAD)) ** 0.5)
