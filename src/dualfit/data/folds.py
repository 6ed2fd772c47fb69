"""The training problems of a cross-validation, sharing one pass over the data where they can.

If the test parts tile the rows, each part is summarised once, and a training problem's summary is
the merge of the others'. Subtracting from the total would cancel when a part holds an outlier.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from dualfit.data.fold_rows import FoldRows, LocalRows
from dualfit.data.moments import Moments
from dualfit.data.regression import Means, Regression
from dualfit.data.selections import Selection, as_index, tile
from dualfit.data.shards import Chunk
from dualfit.data.state import Sums
from dualfit.data.summary import Summary
from dualfit.runtime.arrays import NO_SPLIT, Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import parallel_map

Result = TypeVar("Result")

CANCELLED = 1e-6  # an error below this share of its terms is measured on the rows instead
ERROR_VALUES = 2**20  # computed at a time, so that they stay in the cache
TALL_TEST = 4  # stored values for each entry of its Gram matrix, from which that scores faster
COEFFICIENT_READS = 4  # but at least so many for each coefficient, to repay reading those


class Folds:
    """The folds of a problem in memory, or of `ShardedRows`.

    In memory they `share` the parts' Gram matrices only if the solver will want them. A split with
    no weight on either side is left out.
    """

    def __init__(
        self,
        rows: Regression | FoldRows,
        splits: Sequence[tuple[Selection, Selection]],
        share: bool = True,
    ) -> None:
        if not splits:
            raise ValueError("cv yielded no splits.")
        self._rows = LocalRows(rows, share) if isinstance(rows, Regression) else rows
        self.splits = self._rows.usable(splits)
        self._tests: list[Summary] = []
        self._trains: list[Summary] = []  # only if the tests do not tile the rows
        whole = None
        may_share = self._rows.needs_summaries or self._rows.may_share(len(self.splits))
        are_tiles = may_share and tile(self.splits, self._rows.n_rows, self._rows.weights)
        if are_tiles or self._rows.needs_summaries:
            whole = self._summarise(are_tiles)
        self.problem = self._rows.whole(whole)

    def _summarise(self, are_tiles: bool) -> Summary:
        """Summarise every part in one pass, and return the summary of all the rows."""
        count = len(self.splits)
        selections: list[Selection | None] = [test for _, test in self.splits]
        if not are_tiles:
            selections += [*(train for train, _ in self.splits), None]
        parts = self._rows.summaries(selections)
        kept = [k for k in range(count) if parts[k] and (are_tiles or parts[count + k])]
        if len(kept) < (2 if are_tiles else 1):
            raise ValueError(NO_SPLIT)
        self.splits = [self.splits[k] for k in kept]
        self._tests = [test for k in kept if (test := parts[k])]
        if are_tiles:
            return Summary.merged(self._tests)
        self._trains = [train for k in kept if (train := parts[count + k])]
        assert parts[-1] is not None
        return parts[-1]

    def training(self, fold: int, threads: int) -> Regression:
        """Return a fold's training problem."""
        summary = None
        if self._trains:
            summary = self._trains[fold]
        elif self._tests:
            summary = Summary.merged(self._tests[:fold] + self._tests[fold + 1 :])
        return self._rows.part(self.splits[fold][0], summary, threads)

    def map(self, task: Callable[[int, int], Result], count: int) -> list[Result]:
        """Run `task(number, threads)` for `count` numbers, side by side if the memory allows."""
        workers, threads = self._rows.workers(count, bool(self._tests))
        with serial_blas(workers > 1):
            return parallel_map(lambda number: task(number, threads), range(count), workers)

    def training_rows(self, fold: int) -> Array:
        """Return the numbers of a fold's training rows."""
        return as_index(self.splits[fold][0], self._rows.n_rows)

    def test_rows(self, fold: int) -> Array:
        """Return the numbers of a fold's test rows."""
        return as_index(self.splits[fold][1], self._rows.n_rows)

    def variance(self, fold: int) -> Array:
        """Return each target's, over the test rows, or over all if some fold tests just one."""
        if self._tests:
            is_single = any(test.rows == 1 for test in self._tests)
        else:
            is_single = any(len(self.test_rows(k)) == 1 for k in range(len(self.splits)))
        if self._tests and self.problem.design.centred and not is_single:
            return np.asarray(self._tests[fold].y_squares / self._tests[fold].weight)
        test = None if is_single else self.splits[fold][1]
        moments: Moments = self._rows.total(test, _target_moments, reads_X=False)[0]
        return moments.variance

    def predictions(self, fold: int, training: Regression, H: Array) -> Array:
        """Return the test rows' predictions, rows × λ × targets. H is λ × columns × targets."""
        means = training.means

        def predicted(rows: Chunk) -> Sums:
            return ([-means.errors(rows.X, np.zeros(rows.y.shape), H)],)

        (parts,) = self._rows.total(self.splits[fold][1], predicted)
        return np.concatenate(parts)

    def is_scored_on_summary(self, fold: int) -> bool:
        """Tell whether the test rows' Gram matrix gives their errors sooner than they do."""
        design = self.problem.design
        if design.costs.round_trip:
            return True
        return bool(self._tests) and self._tests[fold].stored >= TALL_TEST * design.n_columns**2

    def squared_errors(self, fold: int, training: Regression, H: Array) -> Array:
        """Return the test rows' weighted mean, for each λ and target. H is as in `predictions`."""
        design = self.problem.design
        if self.is_scored_on_summary(fold):
            errors = _errors_of_summary(self._tests[fold], training.means, H)
            if errors is not None:
                return errors
        width = max(H.shape[0] * H.shape[2], design.stored // design.n_rows)
        height = max(ERROR_VALUES, COEFFICIENT_READS * H.size) // width + 1
        add_up = partial(_squared_errors, training.means, H)
        squares, weight = self._rows.total(self.splits[fold][1], add_up, height)
        return np.asarray(squares / weight)


def _target_moments(rows: Chunk) -> Sums:
    weights = rows.row_weights
    return (Moments.of(rows.y, weights) if weights.any() else None,)


def _squared_errors(means: Means, H: Array, rows: Chunk) -> Sums:
    errors = means.errors(rows.X, rows.y, H)
    weights = rows.row_weights
    return np.tensordot(weights, np.square(errors, out=errors), 1), weights.sum()


def _errors_of_summary(test: Summary, means: Means, H: Array) -> Array | None:
    """Return the mean squared errors with no pass over the rows, unless their terms cancel."""
    if test.equations is None:
        return None
    G, cross = test.equations
    bias = means.y.to(test.y) - np.einsum("k,lkt->lt", means.x.to(test.x), H)
    errors = test.y_squares + np.einsum("lkt,lkt->lt", H, G @ H - 2 * cross) + test.weight * bias**2
    terms = test.y_squares + np.einsum("k,lkt->lt", np.sqrt(test.x_squares), abs(H)) ** 2
    return np.asarray(errors / test.weight) if (errors >= CANCELLED * terms).all() else None
