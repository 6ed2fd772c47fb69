"""Scale numbers and fill their gaps, and give columns to categories and terms, as learned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix, SparseMatrix, column_dots
from dualfit.runtime.threads import parallel_map, split, thread_count
from dualfit.tabular import tails
from dualfit.tabular.categories import UNSEEN
from dualfit.tabular.schema import Records, Schema
from dualfit.tabular.table import listed
from dualfit.tabular.text import Vocabulary

BLOCK_VALUES = 2**17  # a megabyte, which stays in the cache through the steps on one block
DENSE_WIDTH = 4  # times the values in a row: up to here, an array is as good as a sparse matrix
SPARSE_ENTRY_BYTES = 32.0  # a value and an index, with the temporaries that build them


class Scaling(NamedTuple):
    scales: bool
    centres: bool
    compresses: bool = False  # the long tails, before all else
    for_kernel: bool = False  # whether the model sees only the rows' distances or products


@dataclass(frozen=True)
class Moments:
    """The statistics of each column's values that are not missing. Those of blocks add up."""

    count: Array
    mean: Array
    squares: Array  # about the mean
    least: Array
    most: Array

    @classmethod
    def of(cls, block: Array) -> "Moments":
        least = np.fmin.reduce(block, initial=np.inf)
        most = np.fmax.reduce(block, initial=-np.inf)
        is_missing = np.isnan(block)
        count = len(block) - is_missing.sum(axis=0)
        # Measured from one of its own values, a constant column has exactly no spread.
        origin = np.where(np.isfinite(least), least, 0)
        deviations = block - origin
        deviations[is_missing] = 0
        offset = deviations.sum(axis=0) / np.maximum(count, 1)
        deviations -= offset
        deviations[is_missing] = 0
        return cls(count, origin + offset, column_dots(deviations, deviations), least, most)

    def take(self, columns: list[bool]) -> "Moments":
        return Moments(*(values[columns] for values in vars(self).values()))

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        step = other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Moments(
            count,
            self.mean + share * step,
            self.squares + other.squares + self.count * share * step * step,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
        )


def _first_levels(sizes: Array) -> Array:
    """Return where each column's categories start, among those of all the columns."""
    return sizes.cumsum() - sizes


def _text_length(schema: Schema) -> float:
    """Return the length at which free text adds as much to a distance as all other columns do.

    A linear model can weigh the text up by itself, but in a kernel it would be drowned.
    """
    n_texts = len(schema.textual)
    n_others = len(schema.features) - n_texts
    return math.sqrt(n_others / n_texts) if 0 < n_texts < n_others else 1.0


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
    vocabularies: Sequence[Vocabulary] = ()  # for each column of free text
    knees: Array | None = None  # if some numbers are compressed first, as `tails.py` says

    @classmethod
    def of_moments(cls, moments: Moments, sizes: Array, seen: Array, scaling: Scaling) -> "Encoder":
        spread = np.sqrt(moments.squares / np.maximum(moments.count, 1))
        is_constant = moments.least >= moments.most
        # Without centring, a constant stands in for the intercept, and becomes a column of ones.
        size = np.where(is_constant, 0.0 if scaling.centres else abs(moments.mean), spread)
        scale = np.where((size > 0) & scaling.scales, size, 1.0)
        centre = moments.mean if scaling.centres else np.zeros_like(moments.mean)
        return cls(moments.mean, centre, scale, sizes, seen)

    @classmethod
    def learn(cls, records: Records, rows: Array, schema: Schema, scaling: Scaling) -> "Encoder":
        """Learn from these rows. Sparse numbers are divided by their largest size, not centred."""
        X = records.numbers
        sizes = schema.sizes
        codes = records.codes[rows]
        levels = (codes + _first_levels(sizes))[codes != UNSEEN]
        seen = np.bincount(levels, minlength=sizes.sum()) >= schema.fewest_rows
        if sparse.issparse(X):
            largest = abs(X[rows]).max(axis=0).toarray().ravel()
            scale = np.where((largest > 0) & scaling.scales, largest, 1.0)
            zeros = np.zeros(X.shape[1])
            return cls(zeros, zeros, scale, sizes, seen)
        blocks = _blocks(rows, X.shape[1])
        knees = tails.knees_of(X, rows) if scaling.compresses else None

        def moments_of(part: slice) -> Moments:
            return Moments.of(tails.compress(X[rows[part]], knees))

        moments = reduce(add, parallel_map(moments_of, blocks, thread_count()))
        encoder = replace(cls.of_moments(moments, sizes, seen, scaling), knees=knees)
        return encoder.with_vocabularies(records, rows, schema, scaling)

    def with_vocabularies(
        self, records: Records, rows: Array, schema: Schema, scaling: Scaling
    ) -> "Encoder":
        """Learn the terms of free text from these rows."""
        length = _text_length(schema) if scaling.for_kernel and scaling.scales else 1.0
        vocabularies = [Vocabulary.learn(column, rows, length) for column in records.documents]
        encoder = replace(self, vocabularies=vocabularies)
        if not encoder.width:
            raise ValueError(
                f"No word of {listed(schema.textual)} is in two of the {len(rows):,} rows that "
                "are fitted on, so there is nothing to learn from. Use more rows."
            )
        return encoder

    @property
    def width(self) -> int:
        return len(self.scale) + len(self.seen) + sum(len(v.terms) for v in self.vocabularies)

    @property
    def level_columns(self) -> list[slice]:
        """Return the encoded columns of each column of categories."""
        starts = len(self.scale) + _first_levels(self.sizes)
        return list(map(slice, starts.tolist(), (starts + self.sizes).tolist()))

    @property
    def is_dense(self) -> bool:
        is_narrow = self.width <= DENSE_WIDTH * (len(self.scale) + len(self.sizes))
        return is_narrow and not self.vocabularies

    def encode(self, records: Records, rows: Array | None = None) -> Matrix:
        X = records.numbers
        n_numbers = len(self.scale)
        rows = np.arange(X.shape[0]) if rows is None else rows
        if sparse.issparse(X):
            return self._scaled_sparse(X[rows])
        stored = n_numbers + len(self.sizes)
        is_dense = self.is_dense
        size = len(rows) * (8.0 * self.width if is_dense else SPARSE_ENTRY_BYTES * stored)
        memory.require(size, "The encoded table", "Use fewer rows or columns.")
        encoded = np.zeros((len(rows), self.width if is_dense else stored))

        def scale_numbers(part: slice) -> None:
            block = tails.compress(X[rows[part]], self.knees)
            np.copyto(block, self.fill, where=np.isnan(block))
            block -= self.centre
            np.divide(block, self.scale, out=encoded[part, :n_numbers])

        parallel_map(scale_numbers, _blocks(rows, n_numbers), thread_count())
        columns, is_seen = self._levels(records.codes[rows])
        if is_dense:
            np.put_along_axis(encoded, columns, is_seen, axis=1)
            return encoded
        encoded[:, n_numbers:] = is_seen
        columns = np.hstack(
            [np.broadcast_to(np.arange(n_numbers), (len(rows), n_numbers)), columns]
        )
        starts = np.arange(len(rows) + 1) * stored
        shape = (len(rows), n_numbers + len(self.seen))
        table = sparse.csr_array((encoded.ravel(), columns.ravel(), starts), shape)
        texts = zip(self.vocabularies, records.documents, strict=True)
        terms = [vocabulary.encode(documents, rows) for vocabulary, documents in texts]
        return sparse.hstack([table, *terms], "csr") if terms else table

    def _scaled_sparse(self, X: SparseMatrix) -> SparseMatrix:
        return sparse.csr_array((X.data / self.scale[X.indices], X.indices, X.indptr), X.shape)

    def _levels(self, codes: Array) -> tuple[Array, Array]:
        """Return each category's encoded column, and whether training saw that category."""
        levels = np.maximum(codes, 0) + _first_levels(self.sizes)
        return levels + len(self.scale), self.seen[levels] & (codes >= 0)

    def in_own_units(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """Return the same linear functions, of the numbers as they were before scaling."""
        coef = np.array(coef, ndmin=2)
        n_numbers = len(self.scale)
        coef[:, :n_numbers] /= self.scale
        return coef, intercept - coef[:, :n_numbers] @ self.centre
