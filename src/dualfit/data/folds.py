"""The training problems of a cross-validation, sharing one pass over the data where they can.

If the test parts tile the rows, each part's Gram matrix is built once, and a training problem's is
the merge of the others'. Subtracting from the total would cancel when a part holds an outlier.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from dualfit.data.moments import Summary
from dualfit.data.regression import Regression
from dualfit.runtime import memory
from dualfit.runtime.arrays import NO_SPLIT, Array
from dualfit.runtime.threads import parallel_map, split

Result = TypeVar("Result")
Split = tuple[Array, Array]  # training rows, and test rows

MOST_MERGED_PARTS = 20
THREADED_VALUES = 50_000  # with fewer, threads only wait for the GIL
ERROR_VALUES = 2**20


def weighted_splits(splits: Sequence[Split], weights: Array) -> list[Split]:
    """Leave out the rows of no weight, and then the splits with no training or no test rows."""
    kept = [(train[weights[train] > 0], test[weights[test] > 0]) for train, test in splits]
    kept = [(train, test) for train, test in kept if len(train) and len(test)]
    if not kept:
        raise ValueError(NO_SPLIT)
    return kept


def _as_slice(index: Array) -> Array | slice:
    """A run of consecutive rows needs no copy."""
    is_run = index[-1] - index[0] + 1 == len(index) and (np.diff(index) == 1).all()
    return slice(index[0], index[-1] + 1) if is_run else index


class Folds:
    def __init__(self, problem: Regression, splits: Sequence[Split], share: bool):
        """`share` the parts' Gram matrices, if the solver will want them."""
        design, self.problem = problem.design, problem
        self._weights = np.ones(design.n_rows) if design.weights is None else design.weights
        self.splits = weighted_splits(splits, self._weights)
        self._parts: list[Summary] = []
        size = (
            8.0 * (len(self.splits) + 4) * design.n_columns * (design.n_columns + problem.n_targets)
        )
        if share and len(self.splits) <= MOST_MERGED_PARTS and self._tile() and memory.fits(size):
            self._parts = [Summary.of(problem.rows(_as_slice(test))) for _, test in self.splits]
            Summary.merged(self._parts).lend(problem)

    def _tile(self) -> bool:
        present, n = self._weights > 0, len(self._weights)
        covers = [
            np.concatenate([test for _, test in self.splits]),
            *map(np.concatenate, self.splits),
        ]
        return all((np.bincount(rows, minlength=n) == present).all() for rows in covers)

    def training(self, fold: int, threads: int) -> Regression:
        """The fold after the last has all the rows."""
        if fold == len(self.splits):
            return self.problem
        problem, train = self.problem, self.splits[fold][0]
        if not self._parts:
            training = problem.rows(_as_slice(train))
        else:  # the data stay in place, in case the Gram matrix proves too inexact
            design, weights = problem.design, np.zeros(len(self._weights))
            weights[train] = self._weights[train]
            masked = type(design)(design.X, weights, design.centred, threads)
            training = Regression(masked, problem.Y, problem.factors)
            Summary.merged(self._parts[:fold] + self._parts[fold + 1 :]).lend(training)
        training.design.threads = threads
        return training

    def map(self, task: Callable[[int, int], Result], count: int) -> list[Result]:
        """`task(number, threads)` for `count` numbers, side by side if the memory allows."""
        design = self.problem.design
        size = 48.0 * design.n_columns**2 if self._parts else 24.0 * design.stored
        workers = min(design.threads, count, int(memory.affordable(count * size) / size) or 1)
        if design.stored < THREADED_VALUES:
            workers = 1
        return parallel_map(lambda k: task(k, design.threads // workers), range(count), workers)

    def test_rows(self, fold: int) -> Array:
        return self.splits[fold][1]

    def variance(self, fold: int) -> Array:
        """Of each target over the test rows, or over all the rows if some fold tests just one."""
        test = self.splits[fold][1]
        if min(len(rows) for _, rows in self.splits) == 1:
            test = self._weights.nonzero()[0]
        Y, weights = self.problem.Y[test] - self.problem.Y[test[0]], self._weights[test]
        return np.average((Y - np.average(Y, 0, weights)) ** 2, 0, weights)

    def predictions(self, fold: int, training: Regression, H: Array) -> Array:
        """Return the predictions for the test rows: rows × λ × targets."""
        X = self.problem.design.X[_as_slice(self.splits[fold][1])]
        return -training.errors(X, np.zeros((X.shape[0], H.shape[2])), H)

    def squared_errors(self, fold: int, training: Regression, H: Array) -> Array:
        """The test rows' weighted mean, for each λ and target. H is λ × columns × targets."""
        test, X, Y = self.splits[fold][1], self.problem.design.X, self.problem.Y
        width = max(H.shape[0] * H.shape[2], self.problem.design.stored // len(Y))
        total = np.zeros((H.shape[0], H.shape[2]))
        for part in split(len(test), len(test) * width // max(ERROR_VALUES, 4 * H.size)):
            rows = _as_slice(test[part])
            errors = training.errors(X[rows], Y[rows], H)
            total += np.tensordot(self._weights[rows], np.square(errors, out=errors), 1)
        return total / self._weights[test].sum()
