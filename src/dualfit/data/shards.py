"""Rows that lie in the chunks of a Dask collection. Each pass computes them anew, unless held."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.used_columns import UsedColumns, stored_columns
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import Array, Matrix, require_finite
from dualfit.runtime.cluster import Task
from dualfit.runtime.threads import split

SURVEYED_COLUMNS = 2048


class Chunk(NamedTuple):
    X: Matrix
    y: Any = None
    weights: Array | None = None

    def take(self, rows: Array | slice) -> "Chunk":
        return Chunk(*(None if part is None else part[rows] for part in self))

    @classmethod
    def joined(cls, *chunks: "Chunk") -> "Chunk":
        columns = zip(*(chunk for chunk in chunks if chunk is not None), strict=True)
        return cls(*(None if parts[0] is None else stacked(parts) for parts in columns))


def stacked(parts: Sequence[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")
    return np.concatenate(parts)


def byte_size(X: Matrix) -> int:
    return int(12 * X.nnz + 8 * X.shape[0] if sparse.issparse(X) else 8 * X.size)


def _on_chunk(function: Callable[..., Any], number: int, chunk: Chunk | None, *more: Any) -> Any:
    if chunk is None:
        return None
    try:
        return function(chunk, *more)
    except ValueError as error:
        place = f"chunk {number}"
        if isinstance(X := getattr(chunk, "X", None), np.ndarray) and X.dtype.kind == "f":
            for row, column in np.argwhere(~np.isfinite(X))[:1].tolist():
                place += f", at its row {row} and column {column}"
        raise ValueError(f"In {place}, counting from 0: {error}") from None


def _finite(chunk: Chunk) -> Chunk:
    require_finite(chunk.X, "X")
    return chunk


@dataclass(frozen=True)
class Shards:
    """Each task yields a `Chunk`, or None for no rows. `numbers` are the user's, for messages."""

    tasks: list[Task]
    sizes: list[int]
    numbers: list[int]
    n_columns: int
    is_sparse: bool

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.sizes), self.n_columns

    @property
    def spans(self) -> list[slice]:
        return list(
            itertools.starmap(slice, itertools.pairwise(itertools.accumulate([0, *self.sizes])))
        )

    def each(self, function: Callable[..., Any], *inputs: Sequence[Task]) -> list[Task]:
        """`function(chunk, *inputs)`. Its errors name the chunk."""
        every = zip(self.numbers, self.tasks, *inputs, strict=True)
        return [
            cluster.task(partial(_on_chunk, function, number), *given) for number, *given in every
        ]

    def each_own(self, functions: Sequence[Callable[..., Any]]) -> list[Task]:
        """Each chunk has a function of its own."""
        every = zip(functions, self.numbers, self.tasks, strict=True)
        return [cluster.task(partial(_on_chunk, f, number), chunk) for f, number, chunk in every]

    def changed(self, function: Callable[[Chunk], Any]) -> "Shards":
        return replace(self, tasks=self.each(function))

    def held(self, *, spread: bool = True) -> "Shards":
        return replace(self, tasks=cluster.hold(self.tasks, spread=spread))

    def total(self, function: Callable[..., Any], *inputs: Sequence[Task]) -> Any:
        """The sums of the tuples that `function` returns."""
        return cluster.total(self.each(function, *inputs), cluster.add_each)

    def used_columns(self) -> UsedColumns:
        """Finding the empty columns takes a pass, which only a wide sparse X repays."""
        if not self.is_sparse or self.n_columns <= SURVEYED_COLUMNS:
            return UsedColumns(self.n_columns)
        index = cluster.total(self.each(lambda chunk: stored_columns(chunk.X)), np.union1d)
        return UsedColumns.among(self.n_columns, index)

    def on(self, columns: UsedColumns) -> "Shards":
        if columns.index is None:
            return self
        narrow = self.changed(lambda chunk: chunk._replace(X=columns.restrict(chunk.X)))
        return replace(narrow, n_columns=len(columns))

    def byte_size(self) -> int:
        if not self.is_sparse:
            return 8 * self.shape[0] * self.n_columns
        return int(self.total(lambda chunk: (byte_size(chunk.X),))[0])

    def column(self, name: str) -> Any:
        """All of "y" or of "weights", in this process."""
        memory.require(
            32.0 * self.shape[0], f"Collecting {name}", "Use the default cv and scoring."
        )
        parts = [
            part
            for part in cluster.compute(self.each(lambda chunk: getattr(chunk, name)))
            if part is not None
        ]
        return stacked(parts) if parts else None

    def gathered(self, purpose: str, advice: str = "Use fewer rows.") -> Chunk:
        memory.require(2.0 * self.byte_size(), f"{purpose} takes X into memory, and", advice)
        return Chunk.joined(*cluster.compute(self.each(_finite)))

    def regrouped(self, count: int) -> "Shards":
        """About `count` chunks of equal size, whose values are known to be finite."""
        checked, spans, tasks = self.each(_finite), self.spans, []
        wanted = split(self.shape[0], count)
        for part in wanted:
            pieces = [
                cluster.task(
                    partial(_piece, slice(max(part.start - span.start, 0), part.stop - span.start)),
                    chunk,
                )
                for chunk, span in zip(checked, spans, strict=True)
                if span.start < part.stop and part.start < span.stop
            ]
            tasks.append(cluster.task(Chunk.joined, *pieces))
        sizes = [part.stop - part.start for part in wanted]
        return replace(self, tasks=tasks, sizes=sizes, numbers=list(range(len(tasks))))


def _piece(rows: slice, chunk: Chunk) -> Chunk:
    return chunk.take(rows)
