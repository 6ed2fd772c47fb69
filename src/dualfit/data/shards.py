"""Rows that lie in the chunks of a Dask collection. Each pass computes them anew, unless held."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.state import Sums
from dualfit.data.used_columns import UsedColumns, stored_columns
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import Array, Matrix, require_finite
from dualfit.runtime.cluster import Task
from dualfit.runtime.threads import split

SURVEYED_COLUMNS = 2048  # with fewer, the Gram matrix costs less than a pass to find empty ones
COLLECTED_BYTES = 32.0  # for each row of a column that is collected, with its parts and copies


class Chunk(NamedTuple):
    """Some rows, with their targets and weights if they have any."""

    X: Matrix
    y: Any = None
    weights: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0], self.X.shape[1]

    @property
    def targets(self) -> Array:
        """Return y with a column for each target."""
        return np.asarray(self.y.reshape(len(self.y), -1))

    @property
    def row_weights(self) -> Array:
        """Return the weights, which are 1 unless they were given."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def take(self, rows: Array | slice) -> "Chunk":
        return Chunk(*(None if part is None else part[rows] for part in self))

    @classmethod
    def joined(cls, *chunks: "Chunk") -> "Chunk":
        """Stack the chunks, leaving out any that is None."""
        columns = zip(*(chunk for chunk in chunks if chunk is not None), strict=True)
        return cls(*(None if parts[0] is None else stacked(parts) for parts in columns))


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """Stack the rows of arrays or matrices. The result is sparse if any part is."""
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")
    return np.concatenate(parts)


def byte_size(X: Matrix) -> int:
    """Return the memory that X takes in float64."""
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
        """Return each chunk's place among the rows."""
        edges = itertools.accumulate([0, *self.sizes])
        return [slice(*ends) for ends in itertools.pairwise(edges)]

    def each(self, function: Callable[..., Any], *inputs: Sequence[Task]) -> list[Task]:
        """Return a task `function(chunk, *inputs)` for each chunk. Its errors name the chunk."""
        every = zip(self.numbers, self.tasks, *inputs, strict=True)
        return [
            cluster.task(partial(_on_chunk, function, number), *given) for number, *given in every
        ]

    def each_own(self, functions: Sequence[Callable[..., Any]]) -> list[Task]:
        """Return a task for each chunk, which has a function of its own."""
        every = zip(functions, self.numbers, self.tasks, strict=True)
        return [cluster.task(partial(_on_chunk, f, number), chunk) for f, number, chunk in every]

    def changed(self, function: Callable[[Chunk], Any]) -> "Shards":
        """Return the shards with `function` applied to each chunk, whenever that is read."""
        return replace(self, tasks=self.each(function))

    def held(self, *, spread: bool = True) -> "Shards":
        """Compute the chunks once, and keep them on the workers."""
        return replace(self, tasks=cluster.hold(self.tasks, spread=spread))

    def total(self, function: Callable[..., Any], *inputs: Sequence[Task]) -> Sums:
        """Add up the tuples that `function` returns."""
        return tuple(cluster.total(self.each(function, *inputs), cluster.add_each))

    def used_columns(self) -> UsedColumns:
        """Finding the empty columns takes a pass, which only a wide sparse X repays."""
        if not self.is_sparse or self.n_columns <= SURVEYED_COLUMNS:
            return UsedColumns(self.n_columns)
        index = cluster.total(self.each(lambda chunk: stored_columns(chunk.X)), np.union1d)
        return UsedColumns.among(self.n_columns, index)

    def on(self, columns: UsedColumns) -> "Shards":
        """Return the shards on these columns, outside which they have no values."""
        if columns.index is None:
            return self
        narrow = self.changed(lambda chunk: chunk._replace(X=columns.restrict(chunk.X)))
        return replace(narrow, n_columns=len(columns))

    def byte_size(self) -> int:
        if not self.is_sparse:
            return 8 * self.shape[0] * self.n_columns
        return int(self.total(lambda chunk: (byte_size(chunk.X),))[0])

    def column(self, name: str) -> Any:
        """Bring all of "y" or of "weights" into this process. It is None if there are none."""
        memory.require(
            COLLECTED_BYTES * self.shape[0], f"Collecting {name}", "Use the default cv and scoring."
        )
        found = cluster.compute(self.each(lambda chunk: getattr(chunk, name)))
        parts = [part for part in found if part is not None]
        return stacked(parts) if parts else None

    def gathered(self, purpose: str, advice: str = "Use fewer rows.") -> Chunk:
        """Bring all the rows into this process, or say that the `purpose` needs more memory."""
        memory.require(2.0 * self.byte_size(), f"{purpose} takes X into memory, and", advice)
        return Chunk.joined(*cluster.compute(self.each(_finite)))

    def regrouped(self, count: int) -> "Shards":
        """Return about `count` chunks of equal size, whose values are known to be finite."""
        checked = list(zip(self.each(_finite), self.spans, strict=True))
        wanted = split(self.shape[0], count)
        tasks = []
        for part in wanted:
            pieces = []
            for chunk, span in checked:
                if span.start < part.stop and part.start < span.stop:
                    rows = slice(max(part.start - span.start, 0), part.stop - span.start)
                    pieces.append(cluster.task(partial(_piece, rows), chunk))
            tasks.append(cluster.task(Chunk.joined, *pieces))
        sizes = [part.stop - part.start for part in wanted]
        return replace(self, tasks=tasks, sizes=sizes, numbers=list(range(len(tasks))))


def _piece(rows: slice, chunk: Chunk) -> Chunk:
    return chunk.take(rows)


def on_used_columns(X: Matrix, earlier: UsedColumns | None) -> tuple[Matrix, UsedColumns]:
    """Return a matrix or `Shards` on the columns that hold values, now or `earlier`, and those."""
    columns = X.used_columns() if isinstance(X, Shards) else UsedColumns.of(X)
    if earlier is not None:
        columns |= earlier
    return (X.on(columns) if isinstance(X, Shards) else columns.restrict(X)), columns
