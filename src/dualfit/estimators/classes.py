"""A classifier's labels as numbers, with each row's weight."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import is_multilabel

from dualfit.data.shards import Chunk, Shards
from dualfit.estimators import inputs
from dualfit.runtime.arrays import Array
from dualfit.runtime.device import on_host
from dualfit.runtime.partitions import collected


class Classes:
    """The labels as numbers from 0, each row's weight, and each class's total of those.

    As in scikit-learn, a class without weight keeps its place. Bagging and boosting rely on that.
    """

    def __init__(
        self, estimator: BaseEstimator, y: ArrayLike, sample_weight: ArrayLike | None, n_rows: int
    ) -> None:
        inputs.require_target(estimator, y)
        self.y = inputs.class_labels(on_host(collected(y)))
        inputs.require_length(len(self.y), "y", n_rows)
        weights = inputs.row_weights(sample_weight, n_rows)
        self.names, self.labels = _numbered(self.y)
        require_several(len(self.names))
        totals = np.bincount(self.labels, weights)
        self.factors = _class_factors(estimator.class_weight, self.names, totals)
        self.weights = weights * self.factors[self.labels]
        self.totals = totals * self.factors
        if not self.totals.any():
            raise ValueError("class_weight is zero for every class whose rows have any weight.")


def _numbered(y: Array) -> tuple[Array, Array]:
    """Return the labels in order, and each row's place among them. Two numbers need no sorting."""
    if y.dtype.kind in "iufb" and len(y):
        ends = y[[y.argmin(), y.argmax()]]
        is_last = y == ends[1]
        if (is_last ^ (y == ends[0])).all():
            return ends, is_last.astype(np.intp)
    names = np.unique(y)
    return names, np.searchsorted(names, y)


def require_several(n_classes: int) -> None:
    if n_classes < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got {n_classes} class."
        )


def _class_factors(
    class_weight: Mapping[object, float] | str | None, names: Array, totals: Array
) -> Array:
    """Return each class's factor on the weights. "balanced" makes their totals equal."""
    if class_weight is None:
        return np.ones(len(names))
    if not isinstance(class_weight, Mapping):
        present = totals > 0
        return present * totals.sum() / (present.sum() * np.where(present, totals, 1))
    labels = names.tolist()
    unweighted = [label for label in labels if label not in class_weight]
    if unweighted and (unknown := [key for key in class_weight if key not in labels]):
        raise ValueError(
            f"The classes, {unweighted}, are not in class_weight, which names {unknown} instead."
        )
    factors = inputs.numbers([class_weight.get(label, 1.0) for label in labels], "class_weight")
    if factors.min() < 0:
        raise ValueError("class_weight must not be negative.")
    return factors


def label_indicators(
    estimator: BaseEstimator, y: ArrayLike | None, sample_weight: ArrayLike | None, n_rows: int
) -> tuple[Array, Array] | None:
    """Return which labels each row has, and the rows' weights, or None if each has one label."""
    if y is None or getattr(y, "ndim", 2) == 1 or not is_multilabel(y):
        return None
    members = inputs.numbers(y, "y") > 0
    inputs.require_length(len(members), "y", n_rows)
    weights = inputs.row_weights(sample_weight, n_rows)
    if estimator.class_weight is not None:
        weights = weights * compute_sample_weight(estimator.class_weight, members.astype(int))
    return members, weights


def _label_totals(chunk: Chunk) -> tuple[list[Array], list[Array]]:
    names, labels = np.unique(inputs.class_labels(chunk.y), return_inverse=True)
    return [names], [np.bincount(labels, chunk.weights) * 1.0]


def with_class_totals(estimator: BaseEstimator, data: Shards, y: object) -> tuple[Shards, Classes]:
    """Return the shards with numbered, weighted classes, and the classes with one row for each."""
    inputs.require_target(estimator, y)
    found, totals = map(np.concatenate, data.total(_label_totals))
    every, which = np.unique(found, return_inverse=True)
    is_text = every.dtype == object and isinstance(every[0], str)
    summed = Classes(
        estimator, every.astype(str) if is_text else every, np.bincount(which, totals), len(every)
    )
    names = summed.names = summed.names.astype(every.dtype)

    def coded(chunk: Chunk) -> Chunk:
        labels = np.searchsorted(names, column_or_1d(chunk.y))
        weights = summed.factors[labels]
        return Chunk(chunk.X, labels, weights if chunk.weights is None else weights * chunk.weights)

    return data.changed(coded), summed
