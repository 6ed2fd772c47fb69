"""Mapped rows with their targets and weights, for a solver that passes over them many times.

In this process too they are cut into blocks, as on a cluster, so that no temporary is as long as
the rows.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Protocol, TypeVar

import numpy as np

from dualfit.data.blocks import AnyRows, block_spans, merged
from dualfit.data.examples import SAMPLED_TARGETS, Block, BlockMatrix, Examples
from dualfit.data.mapped import FeatureMap, MappedMatrix, MappedRows, mapped_costs
from dualfit.data.matrix import DataMatrix
from dualfit.data.sharded import ROUND_TRIP_WORK
from dualfit.data.shards import Chunk, Shards
from dualfit.data.state import BlockState, ShardedState, State, Sums
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array
from dualfit.runtime.threads import parallel_map, stream_map


class Lean(Protocol):
    """A block's state that can do with less memory while other blocks have their turn."""

    def release(self) -> None:
        """Let go of what can be computed again."""


LeanState = TypeVar("LeanState", bound=Lean)


class LocalStates(BlockState[LeanState]):
    """The states of several blocks in this process."""

    def __init__(self, states: list[LeanState], threads: int) -> None:
        self.whole = None
        self._states = states
        self._threads = threads

    def numbered_total(self, function: Callable[[int, LeanState], Sums]) -> Sums:
        """Add up `function(a block's number, its state)`."""

        def visit(number: int) -> Sums:
            terms = function(number, self._states[number])
            self._states[number].release()
            return terms

        return reduce(cluster.add_each, stream_map(visit, range(len(self._states)), self._threads))

    def update(self, change: Callable[[LeanState], None]) -> None:
        def changed(state: LeanState) -> Sums:
            change(state)
            return ()

        self.total(changed)

    def total(self, function: Callable[[LeanState], Sums]) -> Sums:
        return self.numbered_total(lambda _, state: function(state))


class _LocalBlocks(MappedMatrix):
    """Its `reduce` takes a block at a time."""

    def reduce(
        self,
        function: Callable[[DataMatrix, State], Sums],
        state: BlockState[State] | None = None,
    ) -> Sums:
        if not isinstance(state, LocalStates):
            return super().reduce(function, state)
        spans = block_spans(self.n_rows)
        return state.numbered_total(
            lambda k, own: function(MappedMatrix(self.X[spans[k]], None, False, 1), own)
        )


def _block(chunk: Chunk, feature_map: FeatureMap) -> Block:
    matrix = MappedMatrix(MappedRows(chunk.X, feature_map), None, False, 1)
    return Block(matrix, chunk.y, chunk.row_weights, 0)


def _every(step: int, _first: int, block: Chunk) -> Sums:
    weights = block.row_weights
    rows = np.flatnonzero(weights)[::step]
    return [block.y[rows]], [weights[rows]]


class MappedExamples(Examples):
    """Its matrix is Φ itself. The states of its blocks must be `Lean`."""

    def __init__(self, rows: AnyRows, feature_map: FeatureMap, threads: int) -> None:
        n = rows.shape[0]
        d = len(feature_map.mean_squares)
        sampled = merged(rows, partial(_every, n // SAMPLED_TARGETS + 1), cluster.add_each, threads)
        self.sample = (np.concatenate(sampled[0]), np.concatenate(sampled[1]))
        self._rows = rows
        if isinstance(rows, Chunk):
            self.matrix = _LocalBlocks(MappedRows(rows.X, feature_map), None, False, threads)
            return
        shared = cluster.hold([cluster.constant(feature_map)]) * len(rows.tasks)
        self._rows = replace(rows, tasks=rows.each(_block, shared), n_columns=d)
        self.matrix = BlockMatrix(self._rows, n, False, n * d)
        self.matrix.feature_map = feature_map
        self.matrix.threads = threads  # for what is solved in this process
        self.matrix.costs = mapped_costs(feature_map, n, ROUND_TRIP_WORK)
        self.matrix.assume(np.zeros(d), np.zeros(d), n * feature_map.mean_squares)

    def states(self, make: Callable[[Array, Array], Any]) -> BlockState[Any]:
        rows = self._rows
        if isinstance(rows, Shards):
            return ShardedState(rows.each(lambda block: make(block.y, block.weights)))

        def state(span: slice) -> Lean:
            weights = np.broadcast_to(1.0, len(rows.y)) if rows.weights is None else rows.weights
            made: Lean = make(rows.y[span], weights[span])
            made.release()
            return made

        threads = self.matrix.threads
        return LocalStates(parallel_map(state, block_spans(len(rows.y)), threads), threads)
