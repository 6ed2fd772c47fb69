"""A data matrix whose rows are in the chunks of a Dask collection.

A pass makes each chunk a matrix in memory, about the origin of all the rows, and adds up what they
answer. Every task is pure, so a lost worker costs only time.
"""

import copy
import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.forms import design_of
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import Costs, DataMatrix, RowMap
from dualfit.data.moments import Mean
from dualfit.data.shards import Chunk, Shards
from dualfit.data.state import BlockState, ShardedState, State, Sums
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array

ROUND_TRIP_WORK = 1e9  # some 30 ms, for scheduling the tasks of a pass

#: Makes a chunk's block of the matrix.
BlockMaker = Callable[[Chunk], LocalMatrix]


class _Frame(NamedTuple):
    """What a chunk must know of the whole."""

    centred: bool
    weight: float
    mean: Mean
    squared_norms: Array

    def block(self, chunk: Chunk) -> LocalMatrix:
        block = design_of(chunk.X, chunk.weights, self.centred, 1)
        block.assume(*self.mean, self.squared_norms)
        block.total_weight = self.weight
        return block


class ShardedMatrix(DataMatrix):
    """The statistics of its columns must be given to `assume`, from a pass that found them."""

    def __init__(self, shards: Shards, weight: float, centred: bool, stored: int) -> None:
        super().__init__(shards.shape, weight, centred, 1)
        self.shards = shards
        self.stored = stored

    @cached_property
    def costs(self) -> Costs:
        shards = self.shards
        return Costs.of(
            shards.shape, self.stored, is_sparse=shards.is_sparse, round_trip=ROUND_TRIP_WORK
        )

    @cached_property
    def root(self) -> Array:
        """Return √w, which brings every row's weight into this process."""
        weights = self.shards.column("weights")
        return np.ones(self.n_rows) if weights is None else np.sqrt(weights)

    def block_maker(self) -> BlockMaker:
        """Return what a task needs to make its block, or one of other rows about the same mean."""
        mean = Mean(self.origin, self.drift)
        return _Frame(self.centred, self.total_weight, mean, self.squared_norms).block

    def reduce(
        self,
        function: Callable[[DataMatrix, State], Sums],
        state: BlockState[State] | None = None,
    ) -> Sums:
        on_block = partial(_on_block, self.block_maker(), function)
        if state is None:
            return self.shards.total(lambda chunk: on_block(chunk, None)[0])
        assert isinstance(state, ShardedState)
        results = cluster.hold(self.shards.each(on_block, state.tasks))
        state.tasks = [cluster.task(operator.itemgetter(1), result) for result in results]
        terms = [cluster.task(operator.itemgetter(0), result) for result in results]
        return tuple(cluster.total(terms, cluster.add_each))

    def through(self, H: Array, change: RowMap) -> tuple[Array, Array]:
        """Do it block by block, so `change` sees each block's own numbers for its rows."""
        product, summary = self.reduce(lambda block, _: block.through(H, change))
        return product, summary

    def matmul(self, H: Array, rows: Array | None = None) -> Array:
        places, parts = self._on_rows(lambda block, own, _: [block.matmul(H, own)], rows, None)
        product = np.empty((len(places), *H.shape[1:]))
        product[places] = np.concatenate(parts)
        return product

    def rmatmul(self, R: Array, rows: Array | None = None) -> Array:
        return np.asarray(self._on_rows(lambda block, own, R: block.rmatmul(R, own), rows, R)[1])

    def gram(
        self, rows: Array | None = None, weights: Array | None = None, dtype: type = np.float64
    ) -> Array:
        _, G = self._on_rows(lambda block, own, w: block.gram(own, w, dtype), rows, weights)
        return np.asarray(G)

    def _on_rows(
        self, function: Callable[..., Any], rows: Array | None, values: Array | None
    ) -> tuple[Array, Any]:
        """Add up `function(block, its own rows, their values)`. Return the rows' order too."""
        rows = np.arange(self.n_rows) if rows is None else rows
        make = self.block_maker()
        places = []
        functions = []
        for span in self.shards.spans:
            own = np.flatnonzero((span.start <= rows) & (rows < span.stop))
            own_values = None if values is None else values[own]
            places.append(own)
            functions.append(partial(_on_own, make, function, rows[own] - span.start, own_values))
        (total,) = cluster.total(self.shards.each_own(functions), cluster.add_each)
        return np.concatenate(places), total


def _on_block(
    make: BlockMaker, function: Callable[[DataMatrix, Any], Sums], chunk: Chunk, state: Any
) -> tuple[Sums, Any]:
    state = copy.copy(state)
    return function(make(chunk), state), state


def _on_own(
    make: BlockMaker, function: Callable[..., Any], rows: Array, values: Array | None, chunk: Chunk
) -> Sums:
    return (function(make(chunk), rows, values),)
