"""Cross-validation over shards: one pass summarises every fold's rows."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.moments import Summary
from dualfit.data.regression import Regression
from dualfit.data.sharded_regression import ShardedRegression, summarise, wants_gram
from dualfit.data.shards import Chunk, Shards
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import NO_SPLIT, Array
from dualfit.runtime.threads import parallel_map, split, thread_count

CANCELLED = 1e-6  # an error below this share of its terms is measured on the rows instead
ERROR_VALUES = 2**20


class Run(NamedTuple):
    """Consecutive rows, or all but those. It takes no memory, however many they are."""

    start: int
    stop: int
    is_inverted: bool = False

    def within(self, span: slice) -> "Run":
        size = span.stop - span.start
        start, stop = (min(max(end - span.start, 0), size) for end in self[:2])
        return Run(start, stop, self.is_inverted)

    def rows(self, n: int) -> Array | slice:
        if self.is_inverted and self.start < self.stop:
            return np.r_[: self.start, self.stop : n]
        return slice(0, n) if self.is_inverted else slice(self.start, self.stop)


class Counted(NamedTuple):
    """How often each row is taken."""

    counts: Array

    def within(self, span: slice) -> "Counted":
        return Counted(self.counts[span])

    def rows(self, n: int) -> Array:
        return np.arange(n).repeat(self.counts)


Selection = Run | Counted


def consecutive(n: int, count: int) -> list[tuple[Selection, Selection]]:
    """The splits of `KFold(count)`."""
    if not 2 <= count <= n:
        raise ValueError(f"cv must be from 2 to the number of rows, {n}; got {count}.")
    edges = [fold * (n // count) + min(fold, n % count) for fold in range(count + 1)]
    return [(Run(*ends, True), Run(*ends)) for ends in itertools.pairwise(edges)]


def counted(n: int, splits: Iterable[tuple[Array, Array]]) -> list[tuple[Selection, Selection]]:
    def of(index: Array) -> Counted:
        counts = np.bincount(np.arange(n)[index], minlength=n)
        return Counted(counts.astype(np.min_scalar_type(counts.max())))

    return [(of(train), of(test)) for train, test in splits]


def _selected(selection: Selection, chunk: Chunk) -> Chunk | None:
    part = chunk.take(selection.rows(chunk.X.shape[0]))
    return part if part.X.shape[0] else None


def _tile(splits: Sequence[tuple[Selection, Selection]]) -> bool:
    if isinstance(splits[0][0], Run):
        return True
    counts = [(train[0], test[0]) for train, test in splits]
    covers = [
        sum((test for _, test in counts), np.int64(0)),
        *(np.add(*pair, dtype=int) for pair in counts),
    ]
    return all(np.all(cover == 1) for cover in covers)


class ShardedFolds:
    """As `Folds`."""

    def __init__(
        self,
        shards: Shards,
        centred: bool,
        factors: Array | None,
        splits: Sequence[tuple[Selection, Selection]],
    ) -> None:
        if not splits:
            raise ValueError("cv yielded no splits.")
        self._shards, self._posed = shards, (centred, factors)
        summary = partial(summarise, centred=centred, with_gram=wants_gram(shards))
        selections = [test for _, test in splits]
        if not (is_tiled := _tile(splits)):
            selections += [*(train for train, _ in splits), Run(0, shards.shape[0])]
        size = 8.0 * cluster.FAN_IN * len(selections) * shards.n_columns**2 * wants_gram(shards)
        memory.require(size, "The folds' Gram matrices", "Use fewer folds.")

        def summaries(own: list[Selection], chunk: Chunk) -> list[Summary | None]:
            return [summary(_selected(selection, chunk)) for selection in own]

        functions = [
            partial(summaries, [s.within(span) for s in selections]) for span in shards.spans
        ]
        parts = cluster.total(shards.each_own(functions), cluster.add_each)
        tests, trains = parts[: len(splits)], parts[len(splits) :]
        # A part of no weight has no summary, and its split is left out.
        kept = [k for k, test in enumerate(tests) if test and (is_tiled or trains[k])]
        if len(kept) <= is_tiled:
            raise ValueError(NO_SPLIT)
        self.splits, self._tests = [splits[k] for k in kept], [tests[k] for k in kept]
        self._trains = None if is_tiled else [trains[k] for k in kept]
        whole = Summary.merged(self._tests) if is_tiled else parts[-1]
        self.problem, self._whole = ShardedRegression(shards, centred, factors, whole), whole

    def _restricted(self, selection: Selection) -> Shards:
        functions = [partial(_selected, selection.within(span)) for span in self._shards.spans]
        return replace(self._shards, tasks=self._shards.each_own(functions))

    def training(self, fold: int, threads: int) -> Regression:
        if fold == len(self.splits):
            return self.problem
        others = [*self._tests[:fold], *self._tests[fold + 1 :]]
        summary = self._trains[fold] if self._trains else Summary.merged(others)
        return ShardedRegression(self._restricted(self.splits[fold][0]), *self._posed, summary)

    def map(self, task: Callable[[int, int], Any], count: int) -> list[Any]:
        return parallel_map(lambda k: task(k, 1), range(count), thread_count())

    def test_rows(self, fold: int) -> Array | slice:
        return self.splits[fold][1].rows(self._shards.shape[0])

    def variance(self, fold: int) -> Array:
        is_lone = min(test.rows for test in self._tests) == 1
        test = self._whole if is_lone else self._tests[fold]
        if self.problem.design.centred:
            return np.asarray(test.y_squares / test.weight)
        rows = self._shards if is_lone else self._restricted(self.splits[fold][1])
        bare = rows.changed(lambda chunk: chunk._replace(X=np.zeros((len(chunk.y), 1))))
        about_mean = ShardedRegression(replace(bare, n_columns=1), True, None)
        return np.asarray(about_mean.total_squares / test.weight)

    def _on_test(
        self, fold: int, training: Regression, function: Callable[[Regression], Any]
    ) -> Any:
        design: Any = training.design
        return design.total(function, self._restricted(self.splits[fold][1]))

    def predictions(self, fold: int, training: Regression, H: Array) -> Array:
        """Rows × λ × targets."""
        parts = self._on_test(
            fold, training, lambda p: ([p.Y[:, None] - p.errors(p.design.X, p.Y, H)],)
        )
        return np.concatenate(parts[0])

    def squared_errors(self, fold: int, training: Regression, H: Array) -> Array:
        test = self._tests[fold]
        if test.equations is not None:
            (G, cross), (x, y) = test.equations, training.means
            missed = test.weight * (y.to(test.y) - np.einsum("k,lkt->lt", x.to(test.x), H)) ** 2
            errors = test.y_squares + np.einsum("lkt,lkt->lt", H, G @ H - 2 * cross) + missed
            terms = test.y_squares + np.einsum("k,lkt->lt", np.sqrt(test.x_squares), abs(H)) ** 2
            if (errors >= CANCELLED * terms).all():
                return np.asarray(errors / test.weight)

        def squares(part: Regression) -> tuple[Array]:
            X, Y, weights = part.design.X, part.Y, part.design.root**2
            blocks = split(len(Y), len(Y) * len(H) * H.shape[2] // ERROR_VALUES)
            return (
                np.sum(
                    [np.tensordot(weights[i], part.errors(X[i], Y[i], H) ** 2, 1) for i in blocks],
                    axis=0,
                ),
            )

        return np.asarray(self._on_test(fold, training, squares)[0] / test.weight)
