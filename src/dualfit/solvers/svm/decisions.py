"""From a classifier's decision values, which have a line for each pair, to its answers."""

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.solvers.svm.calibration import CERTAIN_SLOPE, couple, pair_probabilities
from dualfit.solvers.svm.one_vs_one import tally


def winners(values: Array, n_classes: int, precedence: Array | None = None) -> Array:
    """Return the class with most votes. A tie goes to the first, or the first in `precedence`."""
    if n_classes == 2:
        is_second_first = precedence is not None and precedence[0] == 1
        return (values[0] > 0 if is_second_first else values[0] >= 0).astype(np.intp)
    votes = tally(values, n_classes)[0]
    return votes.argmax(axis=0) if precedence is None else precedence[votes[precedence].argmax(0)]


def scores(values: Array, n_classes: int) -> Array:
    """Return the votes, plus a confidence that is squeezed so that it can only break ties."""
    votes, confidence = tally(values, n_classes)
    return votes + confidence / (3 * (abs(confidence) + 1))


def probabilities(values: Array, sigmoids: Array, n_classes: int) -> Array:
    pairwise = pair_probabilities(values, sigmoids)
    if n_classes == 2:
        return np.column_stack([1 - pairwise[0], pairwise[0]])
    # Coupling would give a class without weight some of what the other pairs disagree about.
    pairs = np.array(np.triu_indices(n_classes, 1))
    is_certain = sigmoids[:, 0] == CERTAIN_SLOPE
    is_present = np.ones(n_classes, bool)
    is_present[pairs[0, is_certain & (values < 0).all(axis=1)]] = False
    is_present[pairs[1, is_certain & (values > 0).all(axis=1)]] = False
    coupled = np.zeros((values.shape[1], n_classes))
    coupled[:, is_present] = couple(pairwise[is_present[pairs].all(axis=0)], is_present.sum())
    return coupled
