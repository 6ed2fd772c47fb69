"""Several classes as one problem for each pair of them, and a vote.

Coefficients are kept in LIBSVM's layout: a row of class c has one for each other class, in order.
In the pair (i, j), i < j, class i is the positive one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import Certificate, combine
from dualfit.runtime.jit import jit
from dualfit.runtime.watch import Watch
from dualfit.svm.problem import Problem, Settings
from dualfit.svm.reductions import warm_started
from dualfit.svm.solver import Batch
from dualfit.svm.training import TrainingSet


class Pairs(NamedTuple):
    coefficients: Array  # distinct rows × (classes − 1)
    intercepts: Array
    steps: Array
    certificate: Certificate


def pair_count(n_classes: int) -> int:
    return n_classes * (n_classes - 1) // 2


def fit_pairs(
    data: TrainingSet,
    pose: Callable[[Array, Array, Array], Problem],
    guess: Array | None,
    settings: Settings,
    watch: Watch,
) -> Pairs:
    """`pose(rows, y, edges)` states some pairs' problems; `guess` is a table to start from."""
    counts = np.bincount(data.labels)
    starts, classes = counts.cumsum() - counts, np.arange(len(counts))
    pairs = np.array((classes[:, None] < classes).nonzero()).T
    coefficients = np.zeros((len(data.labels), len(counts) - 1))
    batch = Batch(data.matrix, counts[pairs].sum(axis=1), settings, watch)

    def fit(parts: range) -> tuple[Array, Array, Certificate]:
        own = pairs[parts.start : parts.stop]
        own, other = own.ravel(), own[:, ::-1].ravel()  # the two sides of each pair in turn
        sizes = counts[own]
        edges = np.concatenate([[0], sizes.cumsum()])
        rows = np.arange(edges[-1]) + (starts[own] - edges[:-1]).repeat(sizes)
        columns = (other - (other > own)).repeat(sizes)
        problems = pose(rows, np.where(own < other, 1.0, -1.0).repeat(sizes), edges[::2].copy())
        if guess is not None:
            problems = warm_started(problems, guess[rows, columns])
        solutions = batch.solve(problems, parts)
        coefficients[rows, columns] = solutions.beta
        return solutions.bias[:, 0], solutions.steps, solutions.certificate

    intercepts, steps, certificates = zip(*batch.map(fit), strict=True)
    return Pairs(
        coefficients, np.concatenate(intercepts), np.concatenate(steps), combine(certificates)
    )


def by_pair(coefficients: Array, labels: Array) -> Matrix:
    """The same coefficients with a column for each pair."""
    n_classes = coefficients.shape[1] + 1
    if n_classes == 2:
        return coefficients
    row, column = coefficients.nonzero()
    own, other = labels[row], column + (column >= labels[row])
    i, j = np.minimum(own, other), np.maximum(own, other)
    pair = i * (2 * n_classes - i - 1) // 2 + j - i - 1
    starts = np.searchsorted(row, np.arange(len(labels) + 1))
    shape = (len(labels), pair_count(n_classes))
    return sparse.csr_array((coefficients[row, column], pair, starts), shape)


def tally(decisions: Array, n_classes: int) -> tuple[Array, Array]:
    """Each class's votes and summed decision values, from a line of `decisions` for each pair."""
    votes, confidence = np.zeros((2, n_classes, decisions.shape[1]))
    _tally(np.ascontiguousarray(decisions), votes, confidence)
    return votes, confidence


@jit
def _tally(decisions: Array, votes: Array, confidence: Array) -> None:
    pair = 0
    for i in range(len(votes)):
        for j in range(i + 1, len(votes)):
            for row in range(decisions.shape[1]):
                value = decisions[pair, row]
                votes[i, row] += value > 0
                votes[j, row] += value <= 0
                confidence[i, row] += value
                confidence[j, row] -= value
            pair += 1
