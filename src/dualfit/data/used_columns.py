"""The columns of a sparse matrix that hold any value. The others play no part in a fit."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from dualfit.runtime.arrays import Array, Matrix, read_only
from dualfit.runtime.jit import jit

FEWEST_COLUMNS = 100  # so few cost next to nothing, empty or not
MOST_USED_SHARE = 0.8  # a factor's cost is cubic, so this halves it
SORTED_VALUE_COLUMNS = 16  # sorting a value takes as long as a table of so many columns


@dataclass(frozen=True)
class UsedColumns:
    """`index` names some of `width` columns, in order. It is None for all of them."""

    width: int
    index: Array | None = None

    @classmethod
    def of(cls, X: Matrix) -> "UsedColumns":
        """Take all the columns, unless leaving out the empty ones pays."""
        width = X.shape[1]
        if isinstance(X, np.ndarray) or width <= FEWEST_COLUMNS:
            return cls(width)
        return cls.among(width, stored_columns(X))

    @classmethod
    def among(cls, width: int, index: Array) -> "UsedColumns":
        """Take the columns `index` if that pays, and at least one."""
        if len(index) > MOST_USED_SHARE * width:
            return cls(width)
        return cls(width, index if len(index) else np.zeros(1, np.int64))

    def __len__(self) -> int:
        return self.width if self.index is None else len(self.index)

    def __or__(self, other: "UsedColumns") -> "UsedColumns":
        if self.index is None or other.index is None:
            return UsedColumns(self.width)
        return UsedColumns(self.width, np.union1d(self.index, other.index))

    def within(self, other: "UsedColumns") -> "UsedColumns":
        """Return these columns' places among `other`, which has them all."""
        if self.index is None or other.index is None:
            return self
        return UsedColumns(len(other), np.searchsorted(other.index, self.index))

    def restrict(self, X: Matrix) -> Matrix:
        """Return X on these columns. It has no value in the others."""
        if self.index is None:
            return X
        if isinstance(X, np.ndarray) or X.format == "csc":
            return X[:, self.index]
        if self.width > SORTED_VALUE_COLUMNS * X.nnz:
            places = np.searchsorted(self.index, X.indices)
        else:
            places = self.widen(np.arange(len(self), dtype=X.indices.dtype))[X.indices]
        places = places.astype(X.indices.dtype, copy=False)
        return sparse.csr_array((X.data, places, X.indptr), shape=(X.shape[0], len(self)))

    def narrow(self, values: Array) -> Array:
        """Take these columns' values, along the last axis."""
        return values if self.index is None else values[..., self.index]

    def widen(self, values: Array, fill: float = 0) -> Array:
        """Undo `narrow`."""
        if self.index is None:
            return values
        shape = (*values.shape[:-1], self.width)
        order: Literal["C", "F"] = "F" if values.flags.fnc else "C"
        wide = np.zeros(shape, values.dtype, order)  # pages stay untouched
        if fill != 0:
            wide[:] = fill
        wide[..., self.index] = values
        return wide


def stored_columns(X: Matrix) -> Array:
    """Return the columns in which X stores a value."""
    if isinstance(X, np.ndarray):
        return np.flatnonzero(X.any(axis=0))
    if X.format == "csc":
        return np.flatnonzero(np.diff(X.indptr))
    if X.shape[1] > SORTED_VALUE_COLUMNS * X.nnz:
        return np.unique(X.indices).astype(np.int64)
    is_used = np.zeros(X.shape[1], bool)
    _mark(read_only(X.indices.astype(np.int32, copy=False)).view(np.uint32), is_used)
    return np.flatnonzero(is_used)


@jit
def _mark(indices: Array, is_used: Array) -> None:
    for index in indices:
        is_used[index] = True
