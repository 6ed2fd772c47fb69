"""The folds behind probabilities, and what they do with equal rows.

Equal rows may be separate observations, as when the features are few and discrete. New rows will
then repeat them too, so they should part as any others would. Or they may be copies, as in a
bootstrap sample. A copy that stayed in training would then give its held-out twin away.
"""

import numpy as np

from dualfit.data.duplicates import Distinct, row_keys
from dualfit.data.rows import Rows
from dualfit.runtime.arrays import Array, Matrix

FOLDS = 5
LEAST_DISAGREEMENT = 0.05  # of the repeated points: so many have rows of more than one class
FEWEST_POINTS = 30  # fewer, if each comes often, leave a fold too little to learn from


def held_out_weights(X: Matrix | None, distinct: Distinct, weights: Array) -> Array:
    """Return, for each fold, how much of each distinct row's weight it holds out.

    Rows lie by class and then in the order of a hash, so dealing them to the folds in turn is
    stratified and random. X is None if its rows cannot be compared.
    """
    totals = distinct.total(weights)
    every_fold = np.arange(FOLDS)[:, None]
    if X is None or not _are_observations(X, distinct, totals):
        return np.where(np.arange(len(totals)) % FOLDS == every_fold, totals, 0.0)
    folds = np.zeros(len(weights), np.intp)
    folds[distinct.members] = np.arange(len(distinct.members)) % FOLDS
    shares = np.where(weights >= FOLDS, 1 / FOLDS, folds == every_fold)  # a count is many rows
    return distinct.total(shares * weights)


def _are_observations(X: Matrix, distinct: Distinct, totals: Array) -> bool:
    """Tell copies, which never disagree about their class, from observations, which do."""
    copies = np.diff(distinct.starts)
    if copies.max() == 1 and totals.max() < FOLDS:
        return False
    rows = Rows.of(X[distinct.first].astype(np.float64, copy=False))
    points = np.unique(row_keys(rows, np.arange(len(copies))), return_inverse=True)[1]
    has_several_classes = np.bincount(points) > 1
    is_repeated = has_several_classes | (np.bincount(points, totals) >= 2)
    if has_several_classes.sum() > LEAST_DISAGREEMENT * is_repeated.sum():
        return True
    return bool(len(copies) <= FEWEST_POINTS and copies.mean() >= FOLDS)
