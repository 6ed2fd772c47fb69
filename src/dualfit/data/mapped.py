"""The data matrix of features that are computed from the rows, and are never all held at once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualfit.data.matrix import Costs, DataMatrix, RowMap
from dualfit.runtime.arrays import Array, Matrix, multiply
from dualfit.runtime.threads import checkpoint, split

FORMED_VALUES = 2**23  # of features at a time, for a Gram matrix: 64 MB
SAMPLED_ROWS_PER_FEATURE = 6  # a Gram matrix of so many is within a factor of about three of all
SAMPLED_VALUES = 2**23  # with few features, a sample of so many costs little, and saves passes
MOST_SPARE_ROWS = 2**15  # but more rows than this would not


class FeatureMap(ABC):
    """x ↦ φ(x), whose product with a vector costs far less than writing it out."""

    mean_squares: Array  # of each feature, as estimated from some rows; none is zero
    anchors: Matrix  # rows, before the map, whose features span all the others'
    single_rounding: float  # the norm of the error in φ(x), if it is computed in float32
    product_work: float  # for one row
    forming_work: float  # likewise

    @abstractmethod
    def features(self, X: Matrix, threads: int) -> Array:
        """Return Φ, which has a line for each row."""

    @abstractmethod
    def times(self, X: Matrix, H: Array, threads: int) -> Array:
        """Return ΦH, for a matrix H."""

    @abstractmethod
    def through(
        self, X: Matrix, H: Array, change: RowMap, threads: int, dtype: type = np.float64
    ) -> tuple[Array, Array]:
        """Do what `DataMatrix.through` does, for Φ at the precision `dtype`."""

    @property
    def sample_size(self) -> int:
        """Return the most rows whose features a solver should hold."""
        n_features = len(self.mean_squares)
        spare = min(SAMPLED_VALUES // n_features, MOST_SPARE_ROWS)
        return max(SAMPLED_ROWS_PER_FEATURE * n_features, spare)


@dataclass(frozen=True)
class MappedRows:
    """It stands for the features of the rows X, wherever an array of those would be."""

    X: Matrix
    map: FeatureMap

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0], len(self.map.mean_squares)

    def __getitem__(self, rows: Array | slice) -> "MappedRows":
        return MappedRows(self.X[rows], self.map)

    def formed(self, threads: int) -> Array:
        return self.map.features(self.X, threads)


def mapped_costs(feature_map: FeatureMap, n_rows: int, round_trip: float = 0.0) -> Costs:
    """Return the costs of so many mapped rows."""
    forming = feature_map.forming_work
    gram = n_rows * (forming + len(feature_map.mean_squares) ** 2 / 2)
    row = feature_map.product_work
    return Costs(n_rows * row, gram, round_trip, 1.0, row)


class MappedMatrix(DataMatrix):
    """A = √W (Φ − 1μᵀ). Its `squared_norms` are only estimates, of those before centring."""

    def __init__(self, X: MappedRows, weights: Array | None, centred: bool, threads: int) -> None:
        weight = float(X.shape[0] if weights is None else weights.sum())
        super().__init__(X.shape, weight, centred, threads)
        self.X = X
        self.feature_map = X.map
        self.weights = weights
        self.stored = self.n_rows * self.n_columns
        self.count = self.n_rows if weights is None else int(np.count_nonzero(weights))

    @cached_property
    def costs(self) -> Costs:
        return mapped_costs(self.X.map, self.n_rows)

    @cached_property
    def root(self) -> Array:
        """Return √w."""
        return np.ones(self.n_rows) if self.weights is None else np.sqrt(self.weights)

    def _measured(self) -> tuple[Array, Array]:
        if self._statistics is None:
            drift = np.zeros(self.n_columns)
            if self.centred:
                shares = self.root[:, None] ** 2 / self.total_weight
                drift = self._transposed_times(self.X.X, shares)[:, 0]
            self._statistics = (drift, self.total_weight * self.X.map.mean_squares)
        return self._statistics

    def _some(self, rows: Array | None) -> tuple[Matrix, Array | None]:
        """Return those rows before the map, and a column of their √w unless that is 1."""
        chosen = slice(None) if rows is None else rows
        X = self.X.X if rows is None else self.X.X[rows]
        return X, None if self.weights is None else self.root[chosen, None]

    def _transposed_times(self, X: Matrix, R: Array) -> Array:
        nothing = np.zeros((self.n_columns, 1))
        return self.X.map.through(X, nothing, lambda i, _: (R[i], nothing[0]), self.threads)[0]

    def matmul(self, H: Array, rows: Array | None = None) -> Array:
        if H.ndim == 1:
            return self.matmul(H[:, None], rows)[:, 0]
        X, root = self._some(rows)
        product = self.X.map.times(X, H, self.threads) - self.mean @ H
        return product if root is None else root * product

    def rmatmul(self, R: Array, rows: Array | None = None) -> Array:
        if R.ndim == 1:
            return self.rmatmul(R[:, None], rows)[:, 0]
        used = np.flatnonzero(R.any(axis=1))  # the others need no kernel values
        X, root = self._some(used if rows is None else rows[used])
        R = R[used] if root is None else root * R[used]
        return self._transposed_times(X, R) - np.outer(self.mean, R.sum(axis=0))

    def through(self, H: Array, change: RowMap, dtype: type = np.float64) -> tuple[Array, Array]:
        shift = self.mean @ H
        root = None if self.weights is None else self.root[:, None]

        def weighted(rows: slice, values: Array) -> tuple[Array, Array]:
            values -= shift
            R, summary = change(rows, values if root is None else root[rows] * values)
            R = R if root is None else root[rows] * R
            return R, np.append(R.sum(axis=0), summary)

        product, both = self.X.map.through(self.X.X, H, weighted, self.threads, dtype)
        sums, summary = np.split(both, [product.shape[1]])
        return product - np.outer(self.mean, sums), summary

    def gram(
        self, rows: Array | None = None, weights: Array | None = None, dtype: type = np.float64
    ) -> Array:
        rows = np.arange(self.n_rows) if rows is None else rows
        weights = self.root[rows] ** 2 * (1 if weights is None else weights)
        G = np.zeros((self.n_columns,) * 2)
        for part in split(len(rows), len(rows) * self.n_columns // FORMED_VALUES):
            checkpoint()
            A = self.X[rows[part]].formed(self.threads)
            if self.centred:
                A -= self.mean
            A *= np.sqrt(weights[part, None])
            G += multiply(A.T, A)
        return G.astype(dtype, copy=False)
