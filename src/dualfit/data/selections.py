"""The rows that a fold trains or tests on."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dualfit.runtime.arrays import NO_SPLIT, Array

Split: TypeAlias = tuple[Array, Array]  # the numbers of the training rows, and of the test rows


class Run(NamedTuple):
    """Consecutive rows, or all but those. It takes no memory, however many they are."""

    start: int
    stop: int
    is_inverted: bool = False

    def within(self, span: slice) -> "Run":
        """Return its part in a span of the rows, counting from the start of the span."""
        size = span.stop - span.start
        start = min(max(self.start - span.start, 0), size)
        stop = min(max(self.stop - span.start, 0), size)
        return Run(start, stop, self.is_inverted)

    def size(self, n: int) -> int:
        """Return how many of n rows it takes."""
        length = self.stop - self.start
        return n - length if self.is_inverted else length

    def rows(self, n: int) -> Array | slice:
        """Return an index into n rows."""
        if not self.is_inverted:
            return slice(self.start, self.stop)
        if self.start < self.stop:
            return np.r_[: self.start, self.stop : n]
        return slice(0, n)


class Counted(NamedTuple):
    """How often each row of a span is taken. As a rule that is one byte a row to send."""

    counts: Array

    @classmethod
    def within(cls, index: Array, span: slice) -> "Counted":
        """Count the rows of a sorted `index` that lie in the `span`."""
        first, last = np.searchsorted(index, [span.start, span.stop])
        counts = np.bincount(index[first:last] - span.start, minlength=span.stop - span.start)
        return cls(counts.astype(np.min_scalar_type(counts.max(initial=0))))

    def size(self, n: int) -> int:
        return int(self.counts.sum())

    def rows(self, n: int) -> Array:
        return np.arange(n).repeat(self.counts)


Selection: TypeAlias = Run | Array


def as_index(selection: Selection, n: int) -> Array:
    """Return the numbers of the rows, among n."""
    return np.arange(n)[selection.rows(n)] if isinstance(selection, Run) else selection


def consecutive(n: int, count: int) -> list[tuple[Selection, Selection]]:
    """Return the splits of `KFold(count)`."""
    if not 2 <= count <= n:
        raise ValueError(f"cv must be from 2 to the number of rows, {n}; got {count}.")
    edges = [fold * (n // count) + min(fold, n % count) for fold in range(count + 1)]
    return [(Run(*ends, is_inverted=True), Run(*ends)) for ends in itertools.pairwise(edges)]


def weighted_splits(splits: Sequence[Split], weights: Array) -> list[Split]:
    """Leave out the rows of no weight, and then the splits with no training or no test rows."""
    kept = [(train[weights[train] > 0], test[weights[test] > 0]) for train, test in splits]
    kept = [(train, test) for train, test in kept if len(train) and len(test)]
    if not kept:
        raise ValueError(NO_SPLIT)
    return kept


def tile(splits: Sequence[tuple[Selection, Selection]], n: int, weights: Array | None) -> bool:
    """Tell whether each row of any weight is tested once, and trained on in the other splits."""
    if isinstance(splits[0][0], Run):
        return True
    expected = 1 if weights is None else np.where(weights > 0, 1, 0)
    covers = itertools.chain([[test for _, test in splits]], splits)
    return all(
        (np.bincount(np.concatenate(parts), minlength=n) == expected).all() for parts in covers
    )
