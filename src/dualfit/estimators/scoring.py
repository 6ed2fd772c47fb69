"""Folds and scorers for the classes that cross-validate, on values computed in advance."""

from collections.abc import Callable
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from dualfit.estimators.parameters import CALLABLE, NONE, Rule
from dualfit.runtime.arrays import Array
from dualfit.runtime.partitions import collected

HELD_OUT_VALUES = 2**24  # that are predicted at a time
SCORING = NONE | CALLABLE | Rule("a scorer's name", lambda value: isinstance(value, str))


def shuffled_splits(
    cv: Any, random_state: Any, is_stratified: bool, y: Array, groups: Any = None
) -> list[tuple[Array, Array]]:
    """An integer `cv` is that many seeded, shuffled folds, which keep groups whole."""
    from sklearn import model_selection as selection

    groups = collected(groups)
    cv, X = 5 if cv is None else cv, np.empty((len(y), 0))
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
    every = np.arange(len(y))
    splits = [
        (every[train], every[test]) for train, test in selection.check_cv(cv).split(X, y, groups)
    ]
    if not splits:
        raise ValueError("cv yielded no splits.")
    return splits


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
