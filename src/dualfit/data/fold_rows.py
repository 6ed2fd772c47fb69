"""How `Folds` reaches some of the rows, in memory and in shards."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Protocol

import numpy as np

from dualfit.data.regression import Regression
from dualfit.data.selections import Counted, Run, Selection, as_index, weighted_splits
from dualfit.data.sharded_regression import ShardedRegression, summarise, wants_gram
from dualfit.data.shards import Chunk, Shards
from dualfit.data.state import Sums
from dualfit.data.summary import Summary
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.threads import split, thread_count

Splits = list[tuple[Selection, Selection]]

MOST_MERGED_PARTS = 20  # merging takes parts² Gram matrices' time, which then outgrows a pass
SPARE_GRAMS = 4  # the whole problem's, a training problem's, and their factors
THREADED_VALUES = 50_000  # with fewer, threads only wait for the GIL
# What a fold takes while it is solved: six Gram matrices, or else three copies of its rows.
GRAM_ENTRY_BYTES = 48.0
VALUE_BYTES = 24.0


class FoldRows(Protocol):
    """The rows of a least-squares problem. A selection of None is all of them."""

    n_rows: int
    weights: Array | None  # if the rows of no weight are known, and so are in no split
    needs_summaries: bool  # whether a problem on some rows can only be posed from their summary

    def usable(self, splits: Sequence[tuple[Selection, Selection]]) -> Splits:
        """Return the splits as the other methods take them, less any that are known to be void."""

    def may_share(self, count: int) -> bool:
        """Tell whether summaries of so many test parts would save time, and fit in memory."""

    def summaries(self, selections: Sequence[Selection | None]) -> list[Summary | None]:
        """Summarise each selection. One with no weight has no summary."""

    def whole(self, summary: Summary | None) -> Regression:
        """Return the problem on all the rows."""

    def part(self, selection: Selection, summary: Summary | None, threads: int) -> Regression:
        """Return the problem on some rows."""

    def workers(self, count: int, has_summaries: bool) -> tuple[int, int]:
        """Return how many of `count` problems to solve side by side, and the threads of each."""

    def total(
        self,
        selection: Selection | None,
        function: Callable[[Chunk], Sums],
        height: int | None = None,
        *,
        reads_X: bool = True,
    ) -> Sums:
        """Add up `function` over pieces of about `height` rows, with a column for each target."""


class LocalRows:
    """The `FoldRows` of a problem in memory."""

    needs_summaries = False

    def __init__(self, problem: Regression, share: bool) -> None:
        design = problem.design
        self._problem = problem
        self._share = share
        self._weights = np.ones(design.n_rows) if design.weights is None else design.weights
        self.n_rows = design.n_rows
        self.weights = design.weights

    def _index(self, selection: Selection | None) -> Array:
        return self._weights.nonzero()[0] if selection is None else as_index(selection, self.n_rows)

    def usable(self, splits: Sequence[tuple[Selection, Selection]]) -> Splits:
        listed = [(self._index(train), self._index(test)) for train, test in splits]
        return list(weighted_splits(listed, self._weights))

    def may_share(self, count: int) -> bool:
        k = self._problem.design.n_columns
        size = 8.0 * (count + SPARE_GRAMS) * k * (k + self._problem.n_targets)
        return self._share and count <= MOST_MERGED_PARTS and memory.fits(size)

    def summaries(self, selections: Sequence[Selection | None]) -> list[Summary | None]:
        return [Summary.of(self._problem.rows(_as_slice(self._index(s)))) for s in selections]

    def whole(self, summary: Summary | None) -> Regression:
        if summary is not None:
            summary.lend(self._problem)
        return self._problem

    def part(self, selection: Selection, summary: Summary | None, threads: int) -> Regression:
        problem = self._problem
        index = self._index(selection)
        if summary is None:
            part = problem.rows(_as_slice(index))
            part.design.threads = threads
            return part
        # The data stay in place, in case the Gram matrix proves too inexact.
        design = problem.design
        weights = np.zeros(self.n_rows)
        weights[index] = self._weights[index]
        masked = type(design)(design.X, weights, design.centred, threads)
        part = Regression(masked, problem.Y, problem.factors, summary.y, summary.y_squares)
        summary.lend(part)
        return part

    def workers(self, count: int, has_summaries: bool) -> tuple[int, int]:
        design = self._problem.design
        if design.stored < THREADED_VALUES:
            return 1, design.threads
        size = VALUE_BYTES * design.stored
        if has_summaries:
            size = GRAM_ENTRY_BYTES * design.n_columns**2
        affordable = int(memory.affordable(count * size) / size) or 1
        workers = min(design.threads, count, affordable)
        return workers, design.threads // workers

    def total(
        self,
        selection: Selection | None,
        function: Callable[[Chunk], Sums],
        height: int | None = None,
        *,
        reads_X: bool = True,
    ) -> Sums:
        X = self._problem.design.X if reads_X else None
        rows = Chunk(X, self._problem.Y, self._weights)
        return _in_pieces(function, rows, self._index(selection), height)


class ShardedRows:
    """The `FoldRows` of shards that have not been read yet, so that one pass serves all folds."""

    needs_summaries = True
    weights: Array | None = None

    def __init__(self, shards: Shards, centred: bool, factors: Array | None) -> None:
        self._shards = shards
        self._centred = centred
        self._factors = factors
        self.n_rows = shards.shape[0]

    def usable(self, splits: Sequence[tuple[Selection, Selection]]) -> Splits:
        """Sort the rows, because that is the order in which the chunks answer."""
        return [(self._sorted(train), self._sorted(test)) for train, test in splits]

    def _sorted(self, selection: Selection) -> Selection:
        if isinstance(selection, Run):
            return selection
        return np.sort(np.arange(self.n_rows)[selection])

    def may_share(self, count: int) -> bool:
        return True

    def _within(self, selection: Selection | None, span: slice) -> Run | Counted:
        if selection is None:
            return Run(0, span.stop - span.start)
        if isinstance(selection, Run):
            return selection.within(span)
        return Counted.within(selection, span)

    def summaries(self, selections: Sequence[Selection | None]) -> list[Summary | None]:
        shards = self._shards
        with_gram = wants_gram(shards)
        if with_gram:
            size = 8.0 * cluster.FAN_IN * len(selections) * shards.n_columns**2
            memory.require(size, "The folds' Gram matrices", "Use fewer folds.")
        summary = partial(summarise, centred=self._centred, with_gram=with_gram)

        def of_chunk(own: list[Run | Counted], chunk: Chunk) -> list[Summary | None]:
            return [summary(_selected(selection, chunk)) for selection in own]

        functions = [
            partial(of_chunk, [self._within(selection, span) for selection in selections])
            for span in shards.spans
        ]
        return list(cluster.total(shards.each_own(functions), cluster.add_each))

    def _restricted(self, selection: Selection | None) -> Shards:
        shards = self._shards
        parts = [self._within(selection, span) for span in shards.spans]
        tasks = shards.each_own([partial(_selected, part) for part in parts])
        sizes = [part.size(n) for part, n in zip(parts, shards.sizes, strict=True)]
        return replace(shards, tasks=tasks, sizes=sizes)

    def whole(self, summary: Summary | None) -> Regression:
        return ShardedRegression(self._shards, self._centred, self._factors, summary)

    def part(self, selection: Selection, summary: Summary | None, threads: int) -> Regression:
        return ShardedRegression(self._restricted(selection), self._centred, self._factors, summary)

    def workers(self, count: int, has_summaries: bool) -> tuple[int, int]:
        return thread_count(), 1

    def total(
        self,
        selection: Selection | None,
        function: Callable[[Chunk], Sums],
        height: int | None = None,
        *,
        reads_X: bool = True,
    ) -> Sums:
        def of_chunk(chunk: Chunk) -> Sums:
            rows = Chunk(chunk.X if reads_X else None, chunk.targets, chunk.weights)
            return _in_pieces(function, rows, np.arange(len(rows.y)), height)

        return self._restricted(selection).total(of_chunk)


def _as_slice(index: Array) -> Array | slice:
    """Return a run of consecutive rows as a slice, which needs no copy."""
    is_run = index[-1] - index[0] + 1 == len(index) and (np.diff(index) == 1).all()
    return slice(index[0], index[-1] + 1) if is_run else index


def _in_pieces(
    function: Callable[[Chunk], Sums], rows: Chunk, index: Array, height: int | None
) -> Sums:
    pieces = split(len(index), len(index) // height if height else 1)
    terms = (function(rows.take(_as_slice(index[piece]))) for piece in pieces)
    return reduce(cluster.add_each, terms)


def _selected(selection: Run | Counted, chunk: Chunk) -> Chunk | None:
    part = chunk.take(selection.rows(chunk.X.shape[0]))
    return part if part.X.shape[0] else None
