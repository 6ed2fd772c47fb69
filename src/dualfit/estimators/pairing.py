"""Match the rows of X with their targets, weights and groups, when some are Dask frames.

Rows are matched by position, as in scikit-learn, wherever both sides have one order. Where they
have not, they are matched by their labels if those prove which row is which, or else refused.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dualfit.runtime import partitions, row_order
from dualfit.runtime.arrays import Array
from dualfit.runtime.partitions import is_frame

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")

BY_ROW = ("X", "y", "sample_weight", "groups")


def with_matched_rows(method: Callable[..., Result]) -> Callable[..., Result]:
    """Decorate a method that takes X, and others of `BY_ROW`."""

    @functools.wraps(method)
    def call(self: object, *arguments: object, **keywords: object) -> Result:
        if not any(map(is_frame, (*arguments, *keywords.values()))):
            return method(self, *arguments, **keywords)
        bound = inspect.signature(method).bind(self, *arguments, **keywords)
        given = {name: bound.arguments[name] for name in BY_ROW if name in bound.arguments}
        bound.arguments.update(matched(given))
        return method(*bound.args, **bound.kwargs)

    return call


def matched(given: dict[str, Any]) -> dict[str, Any]:
    """Return the values in one fixed order of the rows. `given` has X under the name "X"."""
    rows = _Rows(given["X"])
    return {
        name: rows.settled if name == "X" else _in_order_of(rows, _Rows(values), name)
        for name, values in given.items()
    }


class _Rows:
    """What is known of the order of one argument's rows. Each fact may cost a pass."""

    def __init__(self, values: Any) -> None:
        self.values = values
        self.is_lazy = is_frame(values)
        self.has_labels = self.is_lazy or hasattr(values, "iloc")

    @functools.cached_property
    def settled(self) -> Any:
        return partitions.settled(self.values)

    @functools.cached_property
    def is_fixed(self) -> bool:
        return not self.is_lazy or row_order.is_fixed(self.values)

    @functools.cached_property
    def labels(self) -> pd.Index:
        return partitions.index_of(self.settled) if self.is_lazy else self.values.index

    @property
    def keeps_labels(self) -> bool:
        return row_order.keeps_labels(self.values) if self.is_lazy else self.has_labels

    @property
    def is_numbered(self) -> bool:
        """Tell whether the labels only count the rows, perhaps from 0 again in each partition."""
        if self.labels.name is not None or self.labels.dtype.kind not in "iu":
            return False
        numbers = self.labels.to_numpy()
        return bool(np.all((numbers == 0) | (np.diff(numbers, prepend=-1) == 1)))


def _in_order_of(X: _Rows, other: _Rows, name: str) -> object:
    """Return the values of `other`, row for row with X, or refuse if that cannot be known."""
    if other.values is None or np.isscalar(other.values) or not (X.is_lazy or other.is_lazy):
        return other.values
    are_lazy = X.is_lazy and other.is_lazy
    if are_lazy and row_order.origins(X.values) == row_order.origins(other.values):
        if row_order.user_code(X.values) == row_order.user_code(other.values):
            return other.settled
        return _after_user_code(X, other, name)
    are_fixed = X.is_fixed and other.is_fixed
    if X.keeps_labels and other.keeps_labels:
        if len(X.labels) != len(other.labels):
            return other.settled  # the fit reports both lengths
        is_one_table = are_lazy and row_order.sources(X.values) == row_order.sources(other.values)
        if are_fixed and not _labels_disagree(X, other, is_one_table):
            return other.settled
        are_labels_proof = is_one_table or not (are_fixed or X.is_numbered or other.is_numbered)
        if are_labels_proof and (positions := _positions(X.labels, other.labels)) is not None:
            return partitions.collected(other.settled).iloc[positions]
        if are_fixed:
            raise ValueError(
                f"The indexes of X and {name} say that their rows are not in the same order. "
                "(dask.dataframe.from_pandas sorts by the index.) Take both from one Dask frame, "
                f"or pass {name}.values to match them by position."
            )
    if not are_fixed:
        culprit, partner = (name, "X") if X.is_fixed else ("X", name)
        raise ValueError(f"{culprit}: " + partitions.NO_FIXED_ORDER.format(f"those of {partner}"))
    return other.settled


def _after_user_code(X: _Rows, other: _Rows, name: str) -> object:
    """Match rows after a user's function saw one side. The labels show if it moved them."""
    labels = X.labels
    others = other.labels
    if len(labels) != len(others) or labels.equals(others):
        return other.settled
    if (positions := _positions(labels, others)) is not None:
        return partitions.collected(other.settled).iloc[positions]
    if set(labels.unique()) == set(others.unique()):
        raise ValueError(f"{name}: " + partitions.NO_FIXED_ORDER.format("those of X"))
    return other.settled


def _labels_disagree(X: _Rows, other: _Rows, is_one_table: bool) -> bool:
    """Tell whether the labels show two different orders.

    Unrelated labels say nothing. The same labels in another order do, and so do one table's.
    """
    if is_one_table and X.labels.names != other.labels.names:
        return True
    if X.labels.equals(other.labels) or (X.is_numbered and other.is_numbered):
        return False
    return is_one_table or set(X.labels.unique()) == set(other.labels.unique())


def _positions(wanted: pd.Index, labels: pd.Index) -> Array | None:
    """Find each wanted label, or return None unless both name the same rows once each."""
    if wanted.names != labels.names or not (wanted.is_unique and labels.is_unique):
        return None
    positions = labels.get_indexer(wanted)
    return None if (positions < 0).any() else positions
