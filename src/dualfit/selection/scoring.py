"""What a search scores with: a metric that it computes itself, or one of scikit-learn's scorers."""

import enum
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from dualfit.runtime.arrays import Array

HELD_OUT_VALUES = 2**24  # that are predicted at a time: 128 MB

#: The `scoring` parameter: the name of a scorer, or a function of a model, X and y.
ScoringParameter: TypeAlias = str | Callable[..., float]
#: Fitted attributes, and for each method a function that gives its result on the held-out rows.
Known: TypeAlias = Mapping[str, Array | Callable[[], Array]]


class Metric(enum.StrEnum):
    """The default scores, which are computed for a whole path at once. Names are scikit-learn's."""

    ACCURACY = "accuracy"
    R2 = "r2"
    NEGATED_MSE = "neg_mean_squared_error"


def reads_rows(scoring: ScoringParameter | None) -> bool:
    """Tell whether a scorer may want more than predictions. Those made of a metric do not."""
    return callable(scoring) and not hasattr(scoring, "_score_func")


class Scorer:
    """One of scikit-learn's scorers, or the user's own function."""

    def __init__(self, estimator: BaseEstimator, scoring: ScoringParameter) -> None:
        from sklearn.metrics import check_scoring

        self.reads_rows = reads_rows(scoring)
        self._scorer = check_scoring(estimator, scoring)
        # scikit-learn's scorers all take weights, but their metrics may not.
        metric = getattr(self._scorer, "_score_func", self._scorer)
        self._takes_weights = "sample_weight" in inspect.signature(metric).parameters

    def __call__(self, model: object, X: ArrayLike, y: Array, weights: Array | None) -> float:
        if weights is None or not self._takes_weights:
            return float(self._scorer(model, X, y))
        return float(self._scorer(model, X, y, sample_weight=weights))


Scoring: TypeAlias = Metric | Scorer


def scorer_of(
    estimator: BaseEstimator, scoring: ScoringParameter | None, default: Metric
) -> Scoring:
    return default if scoring is None else Scorer(estimator, scoring)


def accuracy(truth: Array, predicted: Array, weights: Array | None) -> float:
    """Return the weighted share of the rows whose label, or every one of whose labels, is right."""
    is_right = (predicted == truth).reshape(len(truth), -1).all(axis=1)
    return float(np.average(is_right, weights=weights))


def r_squared(squared_errors: Array, variance: Array) -> Array:
    """Return R² from mean squared errors. A constant target scores 1 if it is met, and else 0."""
    has_spread = variance > 0
    explained = 1 - squared_errors / np.where(has_spread, variance, 1)
    return np.where(has_spread, explained, squared_errors == 0)


def standard_error(scores: Array) -> Array:
    """Return the standard error of the mean over the first axis."""
    return np.asarray(scores.std(axis=0) / max(len(scores) - 1, 1) ** 0.5)


class Precomputed:
    """A stand-in for a fitted model, whose answers on the rows `X` are already `known`.

    A scorer that wants anything else gets it from the model itself, which `fit` then supplies.
    """

    def __init__(
        self,
        unfitted: BaseEstimator,
        X: ArrayLike,
        known: Known,
        fit: Callable[[], BaseEstimator] | None = None,
    ) -> None:
        self._unfitted = unfitted
        self._X = X
        self._known = known
        self._fit = fit

    @cached_property
    def _model(self) -> BaseEstimator:
        if self._fit is None:
            raise ValueError(
                "Here a scorer may only ask for predictions, on the rows that it is given."
            )
        return self._fit()

    def __sklearn_tags__(self) -> Tags:
        return self._unfitted.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name.endswith("_") or hasattr(self._unfitted, name)):
            raise AttributeError(name)
        if name not in self._known:
            return getattr(self._model, name)
        known = self._known[name]
        if not callable(known):
            return known

        def method(X: ArrayLike) -> Array:
            return known() if X is self._X else getattr(self._model, name)(X)

        method.__name__ = name  # scikit-learn reads it to learn what kind of answer this is
        return method
