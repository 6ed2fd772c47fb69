"""Folds and scorers for the classes that cross-validate, on values computed in advance."""

import inspect
from collections.abc import Callable
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from dualfit.data.folds import Split
from dualfit.data.folds import weighted_splits as weighted_splits
from dualfit.estimators.parameters import CALLABLE, NONE, Rule
from dualfit.runtime.arrays import Array
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.partitions import collected

Scorer = Callable[[Any, Any, Array, Array | None], float]

HELD_OUT_VALUES = 2**24  # that are predicted at a time
SCORING = NONE | CALLABLE | Rule("a scorer's name", lambda value: isinstance(value, str))


def shuffled_splits(
    cv: Any, random_state: Any, is_stratified: bool, y: Array, groups: Any = None, X: Any = None
) -> list[Split]:
    """An integer `cv` is that many seeded, shuffled folds, which keep groups whole.

    A splitter is shown `X`, which should be the user's own, such as a data frame.
    """
    from sklearn import model_selection as selection

    cv = 5 if cv is None else cv
    if isinstance(cv, Integral):
        kinds = [
            [selection.KFold, selection.GroupKFold],
            [selection.StratifiedKFold, selection.StratifiedGroupKFold],
        ]
        most = np.unique(y, return_counts=True)[1].max() if is_stratified else len(y)
        if most < 2:
            raise ValueError("Cross-validation needs more than 1 sample (of some class).")
        kind = kinds[is_stratified][groups is not None]
        cv = kind(min(int(cv), most), shuffle=True, random_state=random_state)
    return splits_of(selection.check_cv(cv), X, y, groups)


def splits_of(splitter: Any, X: Any, y: Array, groups: Any) -> list[Split]:
    """Return the training and test rows of each split, as arrays of row numbers."""
    if X is None or is_lazy(X):
        X = np.empty((len(y), 0))
    every = np.arange(len(y))

    def numbered(rows: Any) -> Array:
        if not isinstance(rows, slice):  # NumPy would read a tuple as one index for each axis
            rows = np.asarray(rows, None if len(rows) else int)
        return every[rows]

    splits = [
        (numbered(train), numbered(test)) for train, test in splitter.split(X, y, collected(groups))
    ]
    if not splits:
        raise ValueError("cv yielded no splits.")
    return splits


def scorer_of(estimator: Any, scoring: Any) -> Scorer:
    """Return `score(model, X, y, weights)`. Only a scorer that takes weights is given them."""
    from sklearn.metrics import check_scoring

    scorer = check_scoring(estimator, scoring)
    # scikit-learn's scorers all take the argument, but their metrics may not.
    metric = getattr(scorer, "_score_func", scorer)
    takes_weights = "sample_weight" in inspect.signature(metric).parameters

    def score(model: Any, X: Any, y: Array, weights: Array | None) -> float:
        if weights is None or not takes_weights:
            return float(scorer(model, X, y))
        return float(scorer(model, X, y, sample_weight=weights))

    return score


class Precomputed:
    """Stands in for a fitted model whose `methods` on the rows `X` are already known.

    A scorer that wants anything else gets it from the model itself, which `fit` then supplies.
    """

    def __init__(
        self, unfitted: Any, X: Any, methods: dict[str, Any], fit: Callable[[], Any] | None = None
    ) -> None:
        self._unfitted, self._X, self._methods, self._fit = unfitted, X, methods, fit

    @cached_property
    def _model(self) -> Any:
        if self._fit is None:
            raise ValueError(
                "Here a scorer may only ask for predictions, on the rows that it is given."
            )
        return self._fit()

    def __sklearn_tags__(self) -> Any:
        return self._unfitted.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name.endswith("_") or hasattr(self._unfitted, name)):
            raise AttributeError(name)
        if name not in self._methods:
            return getattr(self._model, name)
        if not callable(known := self._methods[name]):
            return known

        def method(X: Any) -> Any:
            return known() if X is self._X else getattr(self._model, name)(X)

        method.__name__ = name
        return method
