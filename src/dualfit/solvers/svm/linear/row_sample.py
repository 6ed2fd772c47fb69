"""Draw the variables that matter most to the next step of a linear SVM, wherever they are.

A variable's *score* is high if its error is near a bend of the hinge, and if earlier steps moved it
far, as they do where the rows are sparse. It is drawn with the probability min(1, rate · score),
and then stands for the inverse of that. A histogram of the scores sets the rate. This is our own.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.data.duplicates import scrambled
from dualfit.data.mapped import MappedMatrix
from dualfit.data.matrix import DataMatrix, Sums
from dualfit.data.shards import stacked
from dualfit.runtime.arrays import Array, Matrix
from dualfit.solvers.svm.linear.smoothed import TINY, Smoothed
from dualfit.solvers.svm.linear.task import LinearTask
from dualfit.solvers.svm.linear.variables import Variables

BINS_PER_OCTAVE = 4  # so the sample's size is set to within a tenth
OCTAVES = 256
BINS = BINS_PER_OCTAVE * OCTAVES
MEMORY = 0.7  # the share of its mobility that a variable keeps from one step to the next
MOST_MOBILITY = 255  # so that a byte holds it


class RowSample(NamedTuple):
    """Drawn variables. Each one's `loss` is multiplied by the number that it stands for."""

    X: Matrix  # their rows, before the map
    loss: Smoothed
    errors: Array


def note_move(typical_change: float, variables: Variables) -> None:
    """Remember how far the step under way moves each variable, beside a typical one."""
    assert variables.change is not None
    mobility = np.minimum(abs(variables.change) / typical_change, MOST_MOBILITY)
    if variables.mobility is not None:
        mobility = np.maximum(mobility, MEMORY * variables.mobility)
    variables.mobility = mobility.astype(np.uint8)


def _bins(variables: Variables) -> Array:
    """Return the bin of each variable's score."""
    loss = variables.loss
    assert loss is not None
    assert variables.errors is not None
    prices = variables.prices
    distances = loss.distances(variables.errors)
    reach = 1.5 if variables.mobility is None else 1.5 + variables.mobility
    scores = prices * (reach / (np.maximum(distances, 0) + prices / (loss.slope + TINY))) ** 2
    octaves = np.log2(scores + TINY) + OCTAVES / 2
    return np.asarray((BINS_PER_OCTAVE * octaves).clip(0, BINS - 1), np.intp)


def histogram(variables: Variables) -> Array:
    """Count the variables by their scores."""
    return np.bincount(_bins(variables), minlength=BINS)


def _probabilities(counts: Array, size: float) -> Array:
    """Return min(1, rate · score) for each bin, at the rate that draws about `size` variables."""
    if counts.sum() <= size:
        return np.ones(BINS)
    scores = 2.0 ** (np.arange(BINS) / BINS_PER_OCTAVE)
    by_certain_bin = np.minimum(scores / scores[:, None], 1)
    is_affordable = by_certain_bin @ counts <= size
    if not is_affordable.any():
        return np.full(BINS, size / counts.sum())
    return np.asarray(by_certain_bin[is_affordable.argmax()])


def _draw_block(probabilities: Array, seed: int, block: DataMatrix, variables: Variables) -> Sums:
    """Return, in lists, the drawn rows, and a table of their weighted loss and their errors."""
    assert isinstance(block, MappedMatrix)
    assert variables.loss is not None
    assert variables.errors is not None
    own = probabilities[_bins(variables)]
    is_drawn = scrambled(np.arange(len(own), dtype=np.uint64), seed) / 2.0**64 <= own
    drawn = np.flatnonzero(is_drawn)
    table = np.vstack([variables.loss.take(drawn) / own[drawn], variables.errors[drawn]])
    return [block.X.X[variables.posed.rows[drawn]]], [table]


def draw(task: LinearTask, counts: Array, size: float, seed: int) -> RowSample:
    """Draw about so many of the variables whose histogram is `counts`."""
    on_block = partial(_draw_block, _probabilities(counts, size), seed)
    rows, tables = task.matrix.reduce(on_block, task.variables)
    *loss, errors = np.hstack(tables)
    return RowSample(stacked(rows), Smoothed(*loss), errors)
