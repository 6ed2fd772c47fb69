"""Several classes as one problem for each pair of them, and a vote.

Coefficients are kept in LIBSVM's layout: a row of class c has one for each other class, in order.
In the pair (i, j), i < j, class i is the positive one.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dualfit.kernels.training import TrainingSet
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import combine
from dualfit.runtime.jit import jit
from dualfit.runtime.watch import Watch
from dualfit.svm import reductions
from dualfit.svm.calibration import calibrate
from dualfit.svm.machines import Machine
from dualfit.svm.problem import Problem, Settings, Solutions
from dualfit.svm.reductions import warm_started
from dualfit.svm.solver import Batch

MOST_CLASSES = 1000  # on the command line, where more are a sign of a mistake


def pair_count(n_classes: int) -> int:
    return n_classes * (n_classes - 1) // 2


def pair_number(a: Any, b: Any, n_classes: int) -> Any:
    """The place of the pair of classes a and b, whichever is the first."""
    i, j = np.minimum(a, b), np.maximum(a, b)
    return i * (2 * n_classes - i - 1) // 2 + j - i - 1


class PairLayout:
    """Where each pair's variables lie, among rows that are sorted by their labels."""

    def __init__(self, labels: Array) -> None:
        self._counts = np.bincount(labels)
        self._starts, classes = self._counts.cumsum() - self._counts, np.arange(len(self._counts))
        self._pairs = np.array((classes[:, None] < classes).nonzero()).T
        self.sizes = self._counts[self._pairs].sum(axis=1)

    def variables(self, parts: range) -> tuple[Array, Array, Array, Array]:
        """For these pairs end to end: rows, table columns, y, and where each class starts."""
        own = self._pairs[parts.start : parts.stop]
        own, other = own.ravel(), own[:, ::-1].ravel()
        sizes = self._counts[own]
        edges = np.concatenate([[0], sizes.cumsum()])
        rows = np.arange(edges[-1]) + (self._starts[own] - edges[:-1]).repeat(sizes)
        y = np.where(own < other, 1.0, -1.0).repeat(sizes)
        return rows, (other - (other > own)).repeat(sizes), y, edges


def largest_nu(data: TrainingSet) -> float:
    totals = np.bincount(data.labels, data.weights)
    return float(2 * totals.min() / (totals.min() + totals.max()))


def fit_pairs(
    data: TrainingSet,
    bounds: Array,
    nu: float | None,
    calibration_weights: Array | None,
    guess: Array | None,
    settings: Settings,
    watch: Watch,
) -> Machine:
    """`bounds` are each row's C, or given `nu` its weight. `guess` is a table to start from."""
    layout = PairLayout(data.labels)
    coefficients = np.zeros((len(data.labels), data.labels[-1]))
    batch = Batch(data.matrix, layout.sizes, bounds.max(), settings, watch)

    def fit(parts: range) -> Machine:
        rows, columns, y, edges = layout.variables(parts)
        start, C = None if guess is None else guess[rows, columns], bounds[rows]
        if nu is None:
            problems = reductions.classification(rows, y, C, edges[::2].copy())
            found = batch.solve(problems if start is None else warm_started(problems, start), parts)
        else:
            found, C = _solve_nu(
                batch, reductions.nu_classification(rows, y, C, nu, edges), start, parts
            )
            problems = reductions.classification(rows, y, C, edges[::2].copy())
        coefficients[rows, columns], sigmoids, proof = found.beta, None, found.certificate
        if calibration_weights is not None:
            fitted = (
                problems.target - found.residual + found.bias[:, 0].repeat(np.diff(problems.groups))
            )
            solve = partial(batch.solve, parts=parts)
            sigmoids, folds = calibrate(
                problems, found.beta, fitted, calibration_weights[rows], solve
            )
            if proof.converged and not folds.converged:
                note = f"The folds behind the probabilities fell short. {folds.note}"
                proof = replace(proof, converged=False, note=note)
        norms = np.add.reduceat(found.beta * (y - found.residual), edges[:-1:2])
        return Machine(coefficients, found.bias[:, 0], found.steps, proof, found.w, sigmoids, norms)

    _, intercepts, steps, proofs, *optional, _ = zip(*batch.map(fit), strict=True)
    w, sigmoids, norms = (None if part[0] is None else np.concatenate(part) for part in optional)
    bias, proof = np.concatenate(intercepts), combine(proofs)
    return Machine(coefficients, bias, np.concatenate(steps), proof, w, sigmoids, norms)


def _solve_nu(
    batch: Batch, problems: Problem, start: Array | None, parts: range
) -> tuple[Solutions, Array]:
    """The solution, scaled to that of the C-SVM with the same plane, and that one's bounds."""
    if start is not None:  # undo the last fit's scaling
        edges = problems.groups
        totals = (np.add.reduceat(abs(beta), edges[:-1]) for beta in (problems.start, start))
        problems = warm_started(
            problems, start * (next(totals) / (next(totals) + 1e-300)).repeat(np.diff(edges))
        )
    found = batch.solve(problems, parts, reductions.nu_margin)
    margins = reductions.nu_margin(found.bias)
    margins = np.where(margins > 1e-100, margins, 1.0)[:, None]
    each = margins.repeat(np.diff(problems.groups[::2]))
    bias = found.bias.mean(axis=1, keepdims=True) / margins
    w = None if found.w is None else found.w / margins
    return found._replace(
        beta=found.beta / each,
        residual=np.sign(problems.upper + problems.lower) + found.residual / each,
        bias=bias,
        w=w,
    ), (problems.upper - problems.lower) / each


def by_pair(coefficients: Array, labels: Array) -> Matrix:
    """The same coefficients with a column for each pair."""
    n_classes = coefficients.shape[1] + 1
    if n_classes == 2:
        return coefficients
    row, column = coefficients.nonzero()
    own, other = labels[row], column + (column >= labels[row])
    pair = pair_number(own, other, n_classes)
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
