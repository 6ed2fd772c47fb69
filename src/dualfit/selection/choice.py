"""Choose a penalty from its cross-validated scores."""

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.warning import warn


def over_folds(scores: Array) -> tuple[Array, Array]:
    """The mean over the first axis, and its standard error."""
    spread = scores.std(axis=0) / np.sqrt(max(len(scores) - 1, 1))
    return scores.mean(axis=0), spread


def choose(penalties: Array, scores: Array, standard_errors: Array, rule: str) -> int:
    """The best score, or for "1se" the largest penalty within one standard error of it."""
    if np.isnan(scores).all():
        raise ValueError(
            "Every cross-validation score is NaN. Use larger folds or another scoring."
        )
    best = int(np.fmax(scores, -np.inf).argmax())
    if rule == "min":
        return best
    close = (scores >= scores[best] - standard_errors[best]).nonzero()[0]
    return int(close[penalties[close].argmax()])


def warn_on_edge(chosen: Array, penalties: Array, *, upper: bool = True) -> None:
    """The `upper` edge needs no warning if no larger penalty would change the model."""
    low, high = penalties.min(), penalties.max()
    if low < high and low > 0 and (chosen == low).any():
        warn(f"The chosen alpha, {low:.3g}, is on the lower edge of the grid; try smaller ones.")
    if low < high and upper and (chosen == high).any():
        warn(f"The chosen alpha, {high:.3g}, is on the upper edge of the grid; try larger ones.")
