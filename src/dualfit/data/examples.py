"""Rows with their targets and weights, for a solver that passes over them many times.

Its matrix is A = X − origin, with no weights in it. The origin is a typical row if the model has an
intercept, so that offsets cost no digits.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.forms import matrix_about
from dualfit.data.layout import fastest_layout, typical_row
from dualfit.data.matrix import DataMatrix
from dualfit.data.sharded import BlockMaker, ShardedMatrix
from dualfit.data.shards import Chunk, Shards, byte_size
from dualfit.data.state import BlockState, ShardedState, State, Sums
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import NO_WEIGHT, Array

SHARD_BYTES = 2**26  # smaller chunks are joined, since each costs a task in every pass
CHUNKS_PER_SHARD = 4  # joining moves the rows, which only this many chunks for each shard repay
SAMPLED_TARGETS = 2**16  # enough for a median and a spread
GRAM_COPIES = 5 + cluster.FAN_IN  # a solver's own, and those in flight


class Examples:
    """Rows in this process."""

    matrix: DataMatrix
    sample: tuple[Array, Array]  # targets and weights that stand for all the rows'

    def __init__(self, rows: Chunk, has_intercept: bool, threads: int) -> None:
        X = fastest_layout(rows.X)
        weights = rows.row_weights
        origin = typical_row(X, weights.nonzero()[0]) if has_intercept else np.zeros(X.shape[1])
        self.matrix = matrix_about(X, origin, threads)
        self.sample = (rows.y, weights)

    def states(self, make: Callable[[Array, Array], State]) -> BlockState[State]:
        """Give each block of rows the state `make(targets, weights)`."""
        return BlockState(make(*self.sample))


class Block(NamedTuple):
    """A shard whose matrix is ready."""

    matrix: DataMatrix
    y: Array
    weights: Array
    size: int  # the bytes that Dask should count, unless it has counted these rows already

    def __sizeof__(self) -> int:
        return self.size


class BlockMatrix(ShardedMatrix):
    """Its chunks are `Block`s, whose matrices are ready."""

    def block_maker(self) -> BlockMaker:
        return operator.attrgetter("matrix")


class ShardedExamples(Examples):
    """The workers hold the rows if they have the memory, and otherwise read them in every pass."""

    def __init__(self, shards: Shards, has_intercept: bool) -> None:
        d = shards.n_columns
        memory.require(
            8.0 * GRAM_COPIES * d * d, f"A Newton step on {d:,} columns", "Pass X in memory."
        )
        size = shards.byte_size()
        shards, is_held = _regrouped(shards, size)

        step = shards.shape[0] // SAMPLED_TARGETS + 1
        centres, layouts, targets, weights = shards.total(partial(_survey, step))
        self.sample = (np.concatenate(targets), np.concatenate(weights))
        if not len(self.sample[0]):
            raise ValueError(NO_WEIGHT)
        origin = np.zeros(d)
        if has_intercept:
            origin[:] = np.median(centres, axis=0)
            if any(layouts):  # a sparse column can be moved only if it is full in every shard
                origin[~np.all(centres, axis=0)] = 0

        self._blocks = shards.changed(partial(_block, origin, is_held))
        if is_held or cluster.can_hold(size):
            self._blocks = self._blocks.held(spread=not is_held)
        squared_norms, stored = self._blocks.total(_measures)
        self.matrix = BlockMatrix(self._blocks, shards.shape[0], False, stored)
        self.matrix.assume(origin, np.zeros(d), squared_norms)

    def states(self, make: Callable[[Array, Array], State]) -> BlockState[State]:
        return ShardedState(self._blocks.each(lambda block: make(block.y, block.weights)))


def _regrouped(shards: Shards, size: int) -> tuple[Shards, bool]:
    """Join chunks that are too small for many passes. Tell too if the user holds the result."""
    count = max(len(cluster.places()), size // SHARD_BYTES)
    if len(shards.sizes) > CHUNKS_PER_SHARD * count:
        return shards.regrouped(count), False
    return shards, cluster.is_held(shards.tasks)


def settled(shards: Shards) -> Shards:
    """Prepare for many passes, in which every worker should have work."""
    size = shards.byte_size()
    shards, is_held = _regrouped(shards, size)
    if len(shards.sizes) < len(cluster.places()):
        shards = shards.regrouped(len(cluster.places()))
        is_held = False
    return shards.held(spread=not is_held) if is_held or cluster.can_hold(size) else shards


def examples_of(rows: Chunk | Shards, has_intercept: bool, threads: int) -> Examples:
    """Prepare the rows where they are."""
    if isinstance(rows, Shards):
        return ShardedExamples(rows, has_intercept)
    return Examples(rows, has_intercept, threads)


def _survey(step: int, chunk: Chunk) -> Sums:
    """Return lists of a typical row, the layout, and every `step`-th target and weight."""
    weights = chunk.row_weights
    rows = weights.nonzero()[0]
    is_sparse = sparse.issparse(chunk.X)
    centres = []
    if len(rows):
        centres.append(typical_row(chunk.X, rows))
    elif is_sparse:  # its empty cells count, even with no weight
        centres.append(typical_row(chunk.X))
    return centres, [is_sparse], [chunk.y[rows[::step]]], [weights[rows[::step]]]


def _block(origin: Array, is_counted: bool, chunk: Chunk) -> Block:
    size = 0 if is_counted else byte_size(chunk.X)
    return Block(matrix_about(chunk.X, origin), chunk.y, chunk.row_weights, size)


def _measures(block: Block) -> Sums:
    return block.matrix.squared_norms, block.matrix.stored
