"""The data matrix of a linear model: A = √W (X − 1μᵀ), with μ the weighted mean, or a given row.

A is never formed. Its forms multiply by Z = √W (X − 1·originᵀ), where the origin is zero for
columns whose offset is small beside their spread and near μ for the rest. The remaining `drift`,
μ − origin, is then small enough to take off after multiplying, with no cancellation.

| form            | where the rows are                   | file         |
|-----------------|--------------------------------------|--------------|
| `DenseMatrix`   | in a NumPy array                     | `dense.py`   |
| `SparseMatrix`  | in a CSR matrix                      | `sparse.py`  |
| `DeviceMatrix`  | in an array, and multiplied on a GPU | `device.py`  |
| `ColumnMatrix`  | in a copy of some columns, by column | `columns.py` |
| `MappedMatrix`  | nowhere: it computes them as needed  | `mapped.py`  |
| `ShardedMatrix` | in the chunks of a Dask collection   | `sharded.py` |

A new form needs `costs`, `matmul`, `rmatmul` and `gram`, and the statistics of its columns.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from dualfit.data.state import BlockState, State, Sums
from dualfit.runtime.arrays import EPS, ROUNDINGS, Array

if TYPE_CHECKING:
    from dualfit.data.mapped import FeatureMap

#: Takes some rows and their part of AH. Returns their part of a matrix R, and terms of a sum.
RowMap: TypeAlias = Callable[[slice, Array], tuple[Array, Array]]

BLOCK_VALUES = 2**17  # a block of this many stays in the second-level cache
PARALLEL_VALUES = 2**17  # fewer for each thread are multiplied before the thread has started
BATCH = 8  # vectors whose entries for one column fill a cache line
LARGEST_SQUARES = 1e280  # leaves room for the sums and penalties that are added to it

# Measured times, in the multiply-adds of `runtime/cost.py`.
VALUE_WORK = 60  # a stored value in a step of conjugate gradients
VECTOR_VALUES = 4  # each column adds as much to that step as so many stored values
DENSE_ROW_WORK = 12.25  # a value of a chosen dense row, which is multiplied and then added
SPARSE_ROW_WORK = 42  # the same, for a sparse row
SPARSE_PAIR_WORK = 20  # two sparse values that meet in a Gram matrix


def is_constant(squared_norms: Array, mean: Array, weight: float) -> Array:
    """Tell which centred columns vary by no more than the rounding of their values."""
    return np.sqrt(squared_norms) <= ROUNDINGS * EPS * weight**0.5 * abs(mean)


class Costs(NamedTuple):
    """What a plan must know of a matrix, in the multiply-adds of `runtime/cost.py`."""

    product: float  # a pass over the values, which multiplies a vector by A and by Aᵀ
    gram: float  # the Gram matrix of the shorter side
    round_trip: float  # what any pass costs besides, if the rows are on other machines
    density: float  # the share of the entries that are stored
    row: float  # a vector's product with one chosen row, and adding that row to a vector

    @classmethod
    def of(
        cls, shape: tuple[int, int], stored: int, *, is_sparse: bool, round_trip: float = 0.0
    ) -> "Costs":
        """Return the costs of a matrix of which a product reads so many `stored` values."""
        n_rows, n_columns = shape
        short, long = sorted(shape)
        row_length = stored / max(n_rows, 1)
        if is_sparse:
            gram = SPARSE_PAIR_WORK * stored**2 / long
            row = SPARSE_ROW_WORK * row_length
        else:
            gram = stored * short / 2
            row = DENSE_ROW_WORK * (row_length + 1)
        product = VALUE_WORK * (stored + VECTOR_VALUES * n_columns)
        return cls(product, gram, round_trip, stored / (short * long or 1), row)


class DataMatrix(ABC):
    """The products of A, and what is known of its columns, wherever its rows are.

    An argument `rows` holds the numbers of some rows, which may repeat. None means all the rows.
    """

    stored: int  # how many values a product with A reads
    feature_map: "FeatureMap | None" = None  # which computes the rows, if they are not stored
    is_single = False  # whether they are held in float32

    def __init__(self, shape: tuple[int, int], weight: float, centred: bool, threads: int) -> None:
        self.n_rows, self.n_columns = shape
        self.total_weight = weight
        self.centred = centred
        self.threads = threads
        self.origin = np.zeros(self.n_columns)
        self._statistics: tuple[Array, Array] | None = None

    @property
    @abstractmethod
    def costs(self) -> Costs:
        """Return what each kind of product takes."""

    @abstractmethod
    def matmul(self, H: Array, rows: Array | None = None) -> Array:
        """Return A[rows] @ H, for a vector or a matrix H."""

    @abstractmethod
    def rmatmul(self, R: Array, rows: Array | None = None) -> Array:
        """Return A[rows]ᵀ @ R, for a vector or a matrix R."""

    @abstractmethod
    def gram(
        self, rows: Array | None = None, weights: Array | None = None, dtype: type = np.float64
    ) -> Array:
        """Return A[rows]ᵀ diag(weights) A[rows], for `weights` that are not negative."""

    def gram_and_sums(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        """Return the `gram` matrix and A[rows]ᵀ weights, in one pass if the form allows it."""
        return self.gram(rows, weights), self.rmatmul(weights, rows)

    def reduce(
        self,
        function: Callable[["DataMatrix", State], Sums],
        state: BlockState[State] | None = None,
    ) -> Sums:
        """Add up `function(block, its state)` over the blocks of rows.

        The function may change its state as `BlockState` allows, and the next call sees that.
        """
        whole: Any = None if state is None else state.whole
        return function(self, whole)

    def through(self, H: Array, change: RowMap) -> tuple[Array, Array]:
        """Return AᵀR and the sum of s, where (R, s) = change(rows, A[rows] @ H), in one pass."""
        R, summary = change(slice(0, self.n_rows), self.matmul(H))
        return self.rmatmul(R), summary

    def normal_times(self, vectors: list[Array], threads: int) -> list[Array]:
        """Return AᵀA times each of at most `BATCH` vectors, in one pass."""
        products, _ = self.through(np.array(vectors).T, lambda _, AH: (AH, np.zeros(1)))
        return list(np.ascontiguousarray(products.T))

    def with_threads(self, threads: int) -> Self:
        """Return the same matrix, multiplied on so many threads."""
        if threads == self.threads:
            return self
        other = copy.copy(self)
        vars(other).update(vars(self), threads=threads)
        return other

    @cached_property
    def tiny(self) -> Array | None:
        """Return A as an array, if it is so small that Python's share of a product dominates."""
        return None

    @property
    def drift(self) -> Array:
        """Return μ − origin."""
        return self._measured()[0]

    @property
    def squared_norms(self) -> Array:
        """Return the sum of squares of each column of A."""
        return self._measured()[1]

    @property
    def spreads(self) -> Array:
        """Return the root mean square of each column of A."""
        return np.asarray(np.sqrt(self.squared_norms / self.total_weight))

    @property
    def mean(self) -> Array:
        """Return μ."""
        drift = self.drift  # measuring it may move the origin
        return self.origin + drift

    @property
    def magnitudes(self) -> Array:
        """Return the columns' norms before centring, which set the data's own rounding."""
        return np.hypot(np.sqrt(self.squared_norms), self.mean * self.total_weight**0.5)

    def measure(self) -> None:
        """Measure the columns now, and so refuse bad values before threads share the matrix."""
        self._measured()

    def full_columns(self, share: float) -> Array:
        """Return the columns of a sparse matrix in memory that fill this `share` of the rows."""
        return np.empty(0, np.intp)

    def assume(self, origin: Array, drift: Array, squared_norms: Array) -> None:
        """Take these statistics, known from elsewhere, in place of measuring them."""
        self._move_origin(origin)
        self._statistics = (drift, squared_norms)

    def _measured(self) -> tuple[Array, Array]:
        """Return the drift and the squared norms."""
        assert self._statistics is not None
        return self._statistics

    def _move_origin(self, origin: Array) -> None:
        self.origin = origin

    def _centre_gram(self, G: Array, sums: Array, weight: float) -> None:
        """Turn ZᵀSZ into AᵀSA, given the `sums` ZᵀS√w and the `weight` √wᵀS√w."""
        drift = self.drift
        half = np.outer(sums - weight / 2 * drift, drift)
        G -= half + half.T
        self._clear_constant_columns(G)

    def _clear_constant_columns(self, G: Array) -> None:
        is_flat = self.squared_norms == 0
        G[is_flat] = 0
        G[:, is_flat] = 0
