"""Several classes as one problem for each pair of them, and a vote.

Coefficients are kept in LIBSVM's layout: a row of class c has one for each other class, in order.
In the pair (i, j), i < j, class i is the positive one.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse

from dualfit.kernels.shared import shared_if_costly
from dualfit.kernels.training import TrainingSet
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate, combine
from dualfit.runtime.jit import jit
from dualfit.solvers.svm import reductions
from dualfit.solvers.svm.batch import Batch
from dualfit.solvers.svm.calibration import CERTAIN_SLOPE, LEAST_SLOPE, calibrate, short_folds
from dualfit.solvers.svm.certificate import idle_certificate
from dualfit.solvers.svm.machines import Machine
from dualfit.solvers.svm.problem import Problem, Settings, Solutions
from dualfit.solvers.svm.reductions import warm_started
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK

MOST_CLASSES = 1000  # on the command line, where more are a sign of a mistake


def pair_count(n_classes: int) -> int:
    return n_classes * (n_classes - 1) // 2


def pair_number(a: Array, b: Array, n_classes: int) -> Array:
    """Return the place of the pair of classes a and b, whichever is the first."""
    i = np.minimum(a, b)
    j = np.maximum(a, b)
    return i * (2 * n_classes - i - 1) // 2 + j - i - 1


class PairLayout:
    """Where each pair's variables lie, among rows that are sorted by their labels.

    Only a pair with rows in both classes poses a problem. `numbers` are those pairs' places.
    """

    def __init__(self, labels: Array, n_classes: int) -> None:
        self._counts = np.bincount(labels, minlength=n_classes)
        self._starts = self._counts.cumsum() - self._counts
        classes = np.arange(n_classes)
        self.every_pair = np.array((classes[:, None] < classes).nonzero()).T
        self.numbers = np.flatnonzero(self._counts[self.every_pair].all(axis=1))
        self._pairs = self.every_pair[self.numbers]
        self.sizes = self._counts[self._pairs].sum(axis=1)

    def idle_intercepts(self, labels: Array, weights: Array) -> Array:
        """Return the best bias of each pair at w = 0, which votes for the heavier class."""
        first, second = np.bincount(labels, weights, len(self._counts))[self.every_pair].T
        return np.asarray(np.sign(first - second))

    def variables(self, parts: range) -> tuple[Array, Array, Array, Array]:
        """Lay out these pairs end to end: rows, table columns, y, and where each class starts."""
        own = self._pairs[parts.start : parts.stop]
        other = own[:, ::-1].ravel()
        own = own.ravel()
        sizes = self._counts[own]
        edges = np.concatenate([[0], sizes.cumsum()])
        rows = np.arange(edges[-1]) + (self._starts[own] - edges[:-1]).repeat(sizes)
        y = np.where(own < other, 1.0, -1.0).repeat(sizes)
        return rows, np.where(other > own, other - 1, other).repeat(sizes), y, edges


def largest_nu(data: TrainingSet) -> float:
    totals = np.bincount(data.labels, data.weights)
    least = totals[totals > 0].min()
    return float(2 * least / (least + totals.max()))


def fit_pairs(
    data: TrainingSet,
    n_classes: int,
    bounds: Array,
    nu: float | None,
    held: Array | None,
    guess: Array | None,
    settings: Settings,
    budget: Budget,
) -> Machine:
    """Fit every pair. `bounds` are the rows' C, or given `nu` their weights. `guess` is a start.

    Given the weights that each fold has `held` out, the machine is calibrated. A pair stays *idle*,
    with w = 0, if it lacks a class or if time runs out before its turn.
    """
    layout = PairLayout(data.labels, n_classes)
    count = pair_count(n_classes)
    coefficients = np.zeros((len(data.labels), n_classes - 1))
    intercepts = layout.idle_intercepts(data.labels, data.weights)
    steps = np.zeros(count, np.int64)
    norms = np.zeros(count)
    is_idle = np.ones(count, bool)
    sigmoids = np.tile([CERTAIN_SLOPE, 0.0], (count, 1))
    sigmoids[layout.numbers, 0] = LEAST_SLOPE
    planes: list[tuple[Array, Array | None]] = []

    def fit(parts: range) -> Certificate | None:
        if parts.start and budget.expired():
            return None
        rows, columns, y, edges = layout.variables(parts)
        start = None if guess is None else guess[rows, columns]
        C = bounds[rows]
        if nu is None:
            problems = reductions.classification(rows, y, C, edges[::2].copy())
            found = batch.solve(problems if start is None else warm_started(problems, start), parts)
        else:
            found, C = _solve_nu(
                batch, reductions.nu_classification(rows, y, C, nu, edges), start, parts
            )
            problems = reductions.classification(rows, y, C, edges[::2].copy())
        pairs = layout.numbers[parts.start : parts.stop]
        proof = found.certificate
        coefficients[rows, columns] = found.beta
        intercepts[pairs] = found.bias[:, 0]
        steps[pairs] = found.steps
        is_idle[pairs] = False
        norms[pairs] = np.add.reduceat(found.beta * (y - found.residual), edges[:-1:2])
        planes.append((pairs, found.w))
        if held is None:
            return proof
        solve = partial(batch.solve, parts=parts, is_fold=True)
        sigmoids[pairs], status = calibrate(problems, edges, found, held[:, rows], solve, budget)
        return short_folds(proof, status)

    proofs = []
    if len(layout.numbers):
        kernel = data.matrix
        if held is not None and count == 1 and layout.sizes[0] > LARGEST_BLOCK:
            kernel = shared_if_costly(kernel, settings.cache_bytes)
        batch = Batch(kernel, layout.sizes, bounds.max(), settings, budget)
        proofs = [proof for proof in batch.map(fit) if proof is not None]
    if is_idle.any():
        totals = np.bincount(data.labels, bounds, n_classes)
        objective = 2 * float(totals[layout.every_pair[is_idle]].min(axis=1).sum())
        if nu is not None and objective:  # a ν machine cannot have β = 0
            objective = math.nan
        proofs.append(idle_certificate(objective, settings))
    w = stacked_planes(planes, count)
    calibration = None if held is None else sigmoids
    return Machine(coefficients, intercepts, steps, combine(proofs), w, calibration, norms)


def stacked_planes(planes: Sequence[tuple[Array, Array | None]], count: int) -> Array | None:
    """Put some pairs' w in their places among `count`, if all were solved in the primal."""
    found = [(pairs, w) for pairs, w in planes if w is not None]
    if not found or len(found) < len(planes):
        return None
    stacked = np.zeros((count, found[0][1].shape[1]))
    for pairs, w in found:
        stacked[pairs] = w
    return stacked


def _solve_nu(
    batch: Batch, problems: Problem, start: Array | None, parts: range
) -> tuple[Solutions, Array]:
    """Return the solution, scaled to that of the C-SVM with the same plane, and that one's C."""
    if start is not None:  # undo the last fit's scaling
        edges = problems.groups
        wanted = np.add.reduceat(abs(problems.start), edges[:-1])
        given = np.add.reduceat(abs(start), edges[:-1])
        problems = warm_started(
            problems, start * (wanted / (given + 1e-300)).repeat(np.diff(edges))
        )
    found = batch.solve(problems, parts, reductions.nu_margin)
    margins = reductions.nu_margin(found.bias)
    margins = np.where(margins > 1e-100, margins, 1.0)[:, None]
    each = margins.repeat(np.diff(problems.groups[::2]))
    bias = found.bias.mean(axis=1, keepdims=True) / margins
    w = None if found.w is None else found.w / margins
    y = np.sign(problems.upper + problems.lower)
    scaled = found._replace(
        beta=found.beta / each, residual=y + found.residual / each, bias=bias, w=w
    )
    return scaled, (problems.upper - problems.lower) / each


def by_pair(coefficients: Array, labels: Array) -> Matrix:
    """Return the same coefficients with a column for each pair."""
    n_classes = coefficients.shape[1] + 1
    if n_classes == 2:
        return coefficients
    row, column = coefficients.nonzero()
    own = labels[row]
    other = np.where(column >= own, column + 1, column)
    pair = pair_number(own, other, n_classes)
    starts = np.searchsorted(row, np.arange(len(labels) + 1))
    shape = (len(labels), pair_count(n_classes))
    return sparse.csr_array((coefficients[row, column], pair, starts), shape)


def tally(decisions: Array, n_classes: int) -> tuple[Array, Array]:
    """Count each class's votes and sum its decision values, from a line for each pair."""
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
