"""From a kernel machine's function to its answers. Decision values have a line for each pair."""

from typing import Any

import numpy as np

from dualfit.kernels.expansion import Finish
from dualfit.kernels.training import Function
from dualfit.runtime.arrays import Array
from dualfit.solvers.svm.calibration import CERTAIN_SLOPE, couple, pair_probabilities
from dualfit.solvers.svm.one_vs_one import tally


def evaluate(
    function: Function,
    intercepts: Array,
    X: Any,
    finish: Finish,
    threads: int,
    only_sign: bool = False,
) -> Array:
    """`finish(decision values)`, a chunk of rows at a time."""

    def checked_finish(values: Array) -> Array:
        values += intercepts[:, None]
        if not np.isfinite(values).all():
            raise ValueError("X holds values so large that the kernel overflows.")
        return finish(values)

    threshold = -intercepts[0] if only_sign and len(intercepts) == 1 else None
    return function(X, checked_finish, threads, threshold)


def winners(values: Array, n_classes: int, precedence: Array | None = None) -> Array:
    """The class with most votes. A tie goes to the first class, or to the first in `precedence`."""
    if n_classes == 2:
        is_second_first = precedence is not None and precedence[0] == 1
        return (values[0] > 0 if is_second_first else values[0] >= 0).astype(np.intp)
    votes = tally(values, n_classes)[0]
    return votes.argmax(axis=0) if precedence is None else precedence[votes[precedence].argmax(0)]


def scores(values: Array, n_classes: int) -> Array:
    """Votes, plus a confidence squeezed so that it can only break ties."""
    votes, confidence = tally(values, n_classes)
    return votes + confidence / (3 * (abs(confidence) + 1))


def probabilities(values: Array, sigmoids: Array, n_classes: int) -> Array:
    pairwise = pair_probabilities(values, sigmoids)
    if n_classes == 2:
        return np.column_stack([1 - pairwise[0], pairwise[0]])
    # Coupling would give a class without weight some of what the other pairs disagree about.
    pairs, is_certain = np.array(np.triu_indices(n_classes, 1)), sigmoids[:, 0] == CERTAIN_SLOPE
    is_present = np.ones(n_classes, bool)
    is_present[pairs[0, is_certain & (values < 0).all(axis=1)]] = False
    is_present[pairs[1, is_certain & (values > 0).all(axis=1)]] = False
    coupled = np.zeros((values.shape[1], n_classes))
    coupled[:, is_present] = couple(pairwise[is_present[pairs].all(axis=0)], is_present.sum())
    return coupled
