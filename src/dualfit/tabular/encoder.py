"""Scale numbers, fill their gaps and give each category a column, as learned from training rows."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix, column_dots
from dualfit.runtime.threads import parallel_map, split, thread_count
from dualfit.tabular.schema import Records

BLOCK_VALUES = 2**17
DENSE_WIDTH = 4  # times the values in a row: up to here, an array is as good as a sparse matrix


class Scaling(NamedTuple):
    scales: bool
    centres: bool


@dataclass(frozen=True)
class Moments:
    """Of each column's values that are not missing."""

    count: Array
    mean: Array
    squares: Array  # about the mean
    least: Array
    most: Array

    @classmethod
    def of(cls, block: Array) -> "Moments":
        least, most = np.fmin.reduce(block, initial=np.inf), np.fmax.reduce(block, initial=-np.inf)
        origin, is_missing = np.where(np.isfinite(least), least, 0), np.isnan(block)
        count, moved = len(block) - is_missing.sum(axis=0), block - origin
        moved[is_missing] = 0
        drift = moved.sum(axis=0) / np.maximum(count, 1)
        moved -= drift
        moved[is_missing] = 0
        return cls(count, origin + drift, column_dots(moved, moved), least, most)

    def take(self, columns: list[bool]) -> "Moments":
        return Moments(*(values[columns] for values in vars(self).values()))

    def __add__(self, other: "Moments") -> "Moments":
        count, step = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Moments(
            count,
            self.mean + share * step,
            self.squares + other.squares + self.count * share * step * step,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
        )


def _blocks(rows: Array, width: int) -> list[slice]:
    return split(len(rows), len(rows) * width // BLOCK_VALUES)


@dataclass(frozen=True)
class Encoder:
    """A number x becomes (x − centre) / scale. A category that was not `seen` is all zeros."""

    fill: Array
    centre: Array
    scale: Array
    sizes: Array  # the categories of each column
    seen: Array  # for each category of each column

    @classmethod
    def of_moments(cls, moments: Moments, sizes: Array, seen: Array, scaling: Scaling) -> "Encoder":
        spread = np.sqrt(moments.squares / np.maximum(moments.count, 1))
        is_constant = moments.least >= moments.most
        # Without centring, a constant stands in for the intercept, and becomes a column of ones.
        size = np.where(is_constant, 0.0 if scaling.centres else abs(moments.mean), spread)
        scale = np.where((size > 0) & scaling.scales, size, 1.0)
        return cls(moments.mean, moments.mean * scaling.centres, scale, sizes, seen)

    @classmethod
    def learn(cls, records: Records, rows: Array, sizes: Array, scaling: Scaling) -> "Encoder":
        """Sparse numbers stay sparse: they are divided by their largest size, and not centred."""
        X, seen = records.numbers, np.zeros(sizes.sum(), bool)
        seen[records.codes[rows] + (sizes.cumsum() - sizes)] = True
        if sparse.issparse(X):
            largest, zeros = abs(X[rows]).max(axis=0).toarray().ravel(), np.zeros(X.shape[1])
            return cls(
                zeros, zeros, np.where((largest > 0) & scaling.scales, largest, 1.0), sizes, seen
            )
        blocks = _blocks(rows, X.shape[1])
        parts = parallel_map(lambda part: Moments.of(X[rows[part]]), blocks, thread_count())
        return cls.of_moments(reduce(add, parts), sizes, seen, scaling)

    @property
    def width(self) -> int:
        return len(self.scale) + len(self.seen)

    @property
    def is_dense(self) -> bool:
        return self.width <= DENSE_WIDTH * (len(self.scale) + len(self.sizes))

    def encode(self, records: Records, rows: Array | None = None) -> Matrix:
        X, k = records.numbers, len(self.scale)
        rows = np.arange(X.shape[0]) if rows is None else rows
        if sparse.issparse(X):
            X = X[rows]
            return sparse.csr_array((X.data / self.scale[X.indices], X.indices, X.indptr), X.shape)
        stored = k + len(self.sizes)
        is_dense = self.is_dense
        size = len(rows) * (8.0 * self.width if is_dense else 32.0 * stored)
        memory.require(size, "The encoded table", "Use fewer rows or columns.")
        encoded = np.zeros((len(rows), self.width if is_dense else stored))

        def numbers(part: slice) -> None:
            block = X[rows[part]]
            np.copyto(block, self.fill, where=np.isnan(block))
            block -= self.centre
            np.divide(block, self.scale, out=encoded[part, :k])

        parallel_map(numbers, _blocks(rows, k), thread_count())
        columns, is_seen = self._levels(records.codes[rows])
        if is_dense:
            np.put_along_axis(encoded, columns, is_seen, axis=1)
            return encoded
        encoded[:, k:] = is_seen
        columns = np.hstack([np.broadcast_to(np.arange(k), (len(rows), k)), columns])
        starts = np.arange(len(rows) + 1) * stored
        return sparse.csr_array((encoded.ravel(), columns.ravel(), starts), (len(rows), self.width))

    def _levels(self, codes: Array) -> tuple[Array, Array]:
        levels = np.maximum(codes, 0) + (self.sizes.cumsum() - self.sizes)
        return levels + len(self.scale), self.seen[levels] & (codes >= 0)

    def in_own_units(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """The same linear functions of the numbers as they were before scaling."""
        coef, k = np.array(coef, ndmin=2), len(self.scale)
        coef[:, :k] /= self.scale
        return coef, intercept - coef[:, :k] @ self.centre
