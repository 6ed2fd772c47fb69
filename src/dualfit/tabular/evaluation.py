"""Score a model on held-out rows, with a standard error, beside the trivial model.

A score's error is to first order a sum with one term for each row: the delta method. The rows of
a group are not independent, so their terms are added up before they are squared.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import roc_auc_score

from dualfit.runtime.arrays import Array, Matrix
from dualfit.tabular.report import Report
from dualfit.tabular.scores import Errors, Hits
from dualfit.tabular.target import Target, are_skewed


class HeldOut(NamedTuple):
    """Rows that a model has not seen: numbers in the user's units, or the classes' codes."""

    truth: Array
    predicted: Array
    decisions: Array | None = None  # a column for each of the target's classes
    groups: Array | None = None  # if whole groups were held out, each row's

    @classmethod
    def of(cls, model: BaseEstimator, X: Matrix, truth: Array, target: Target) -> "HeldOut":
        if target.classes is None or not is_classifier(model):
            return cls(truth, target.in_own_units(model.predict(X)))
        if hasattr(model, "decision_function_shape"):
            model.decision_function_shape = "ovr"
        values = model.decision_function(X)
        # A class that training lacked is equally unlikely in every row.
        decisions = np.zeros((len(truth), len(target.classes.names)))
        is_binary = values.ndim == 1
        decisions[:, model.classes_] = np.column_stack([-values, values]) if is_binary else values
        return cls(truth, model.predict(X), decisions)

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        """Join parts that have no groups."""
        truth, predicted, decisions, _ = zip(*parts, strict=True)
        joined = None if decisions[0] is None else np.concatenate(decisions)
        return cls(np.concatenate(truth), np.concatenate(predicted), joined)

    def take(self, rows: Array) -> "HeldOut":
        """Return some rows of a part that has no groups."""
        decisions = None if self.decisions is None else self.decisions[rows]
        return HeldOut(self.truth[rows], self.predicted[rows], decisions)


class Scores(NamedTuple):
    """The scores of the model and of the trivial one, on the same rows."""

    model: Errors | Hits
    trivial: Errors | Hits

    @classmethod
    def of(cls, rows: HeldOut, target: Target, constant: float) -> "Scores":
        always = np.full(len(rows.truth), constant)
        return cls(target.score(rows.truth, rows.predicted), target.score(rows.truth, always))


def trivial_prediction(target: Target, training_y: Array) -> float:
    """Return the training rows' mean, or the code of their commonest class."""
    if target.classes is None:
        return float(training_y.mean())
    return int(np.bincount(training_y).argmax())


def evaluate(
    target: Target, training_y: Array, rows: HeldOut, scores: Scores | None = None
) -> Report:
    """Report on the held-out `rows`. If they are only a sample, `scores` are those of them all."""
    constant = trivial_prediction(target, training_y)
    scores = scores or Scores.of(rows, target, constant)
    report = scores.model.summary()
    metric = _leading_metric(target, training_y)
    terms = _terms(metric, rows.truth, rows.predicted)
    trivial_terms = _terms(metric, rows.truth, np.full(len(terms), constant))
    to_all_rows = math.sqrt(len(terms) / report["rows"])
    error = to_all_rows * _standard_error(terms, rows.groups)
    gain_error = to_all_rows * _standard_error(terms - trivial_terms, rows.groups)
    trivial = scores.trivial.summary()
    if isinstance(scores.model, Hits):
        error = float(np.maximum(error, _binomial_error(metric, scores.model)))
        _add_areas(report, rows)
        trivial = {key: trivial[key] for key in ("accuracy", "balanced_accuracy")}
        trivial["prediction"] = scores.model.names[int(constant)]
    else:
        trivial["prediction"] = constant
    report.update(metric=metric, error=error, trivial=trivial, gain_error=gain_error)
    if rows.groups is not None:
        report["groups"] = len(np.unique(rows.groups))
    return report


def _leading_metric(target: Target, training_y: Array) -> str:
    if target.classes is None:
        return "r2"
    return "balanced_accuracy" if are_skewed(training_y) else "accuracy"


def _terms(metric: str, truth: Array, predicted: Array) -> Array:
    """Return each row's part in the error of the score. They add up to zero."""
    if metric == "r2":
        total = (truth - truth.mean()) ** 2
        residual = (truth - predicted) ** 2
        if not total.any():
            return np.full(len(truth), math.nan)
        return np.asarray((residual.sum() / total.sum() * total - residual) / total.sum())
    is_right = (truth == predicted).astype(float)
    strata = truth if metric == "balanced_accuracy" else np.zeros_like(truth)
    _, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    rates = np.bincount(strata, is_right) / sizes
    return np.asarray((is_right - rates[strata]) / (len(sizes) * sizes[strata]))


def _standard_error(terms: Array, groups: Array | None) -> float:
    if groups is not None:
        terms = np.bincount(np.unique(groups, return_inverse=True)[1], terms)
    count = len(terms)
    return math.sqrt(count / (count - 1) * (terms**2).sum()) if count > 1 else math.nan


def _binomial_error(metric: str, hits: Hits) -> float:
    """Return Agresti and Coull's standard error, which is not zero if a few rows are all right."""
    rows = hits.rows[hits.rows > 0]
    right = hits.right[hits.rows > 0]
    if metric == "accuracy":
        rows = rows.sum(keepdims=True)
        right = right.sum(keepdims=True)
    rates = (right + 0.5) / (rows + 1)
    return math.sqrt((rates * (1 - rates) / (rows + 1)).sum()) / len(rows)


def _add_areas(report: Report, rows: HeldOut) -> None:
    """Add the area under each class's ROC curve against the rest, and the mean of those."""
    assert rows.decisions is not None
    areas = []
    for code, scores in enumerate(report["classes"].values()):
        is_member = rows.truth == code
        scores["auc"] = math.nan
        if is_member.any() and not is_member.all():
            scores["auc"] = float(roc_auc_score(is_member, rows.decisions[:, code]))
            areas.append(scores["auc"])
    report["auc"] = float(np.mean(areas)) if areas else math.nan
