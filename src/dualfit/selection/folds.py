"""From the user's `cv` to the row numbers of each split."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dualfit.data.selections import Split
from dualfit.runtime.arrays import Array
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.partitions import collected

DEFAULT_FOLDS = 5  # as in scikit-learn


class Splitter(Protocol):
    """One of scikit-learn's splitters, or the user's own."""

    def split(
        self, X: ArrayLike, y: Array, groups: ArrayLike | None
    ) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


CV: TypeAlias = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None


class RowFolds(NamedTuple):
    """Folds that share no work."""

    splits: Sequence[Split]


def shuffled_splits(
    cv: CV,
    random_state: int | np.random.RandomState | None,
    y: Array,
    *,
    is_stratified: bool = False,
    groups: ArrayLike | None = None,
    X: ArrayLike | None = None,
) -> list[Split]:
    """Return the splits of `cv`. An integer is that many shuffled folds, which keep groups whole.

    A splitter is shown `X`, which should be the user's own, such as a data frame.
    """
    from sklearn import model_selection

    if cv is not None and not isinstance(cv, Integral):
        return splits_of(model_selection.check_cv(cv), X, y, groups)
    if is_stratified:
        most_folds = np.unique(y, return_counts=True)[1].max()
        plain, grouped = model_selection.StratifiedKFold, model_selection.StratifiedGroupKFold
    else:
        most_folds = len(y)
        plain, grouped = model_selection.KFold, model_selection.GroupKFold
    if most_folds < 2:
        raise ValueError("Cross-validation needs more than 1 sample (of some class).")
    n_folds = min(DEFAULT_FOLDS if cv is None else int(cv), most_folds)
    kind = plain if groups is None else grouped
    return splits_of(kind(n_folds, shuffle=True, random_state=random_state), X, y, groups)


def splits_of(
    splitter: Splitter, X: ArrayLike | None, y: Array, groups: ArrayLike | None
) -> list[Split]:
    """Return the training and test rows of each split, as arrays of row numbers."""
    if X is None or is_lazy(X):
        X = np.empty((len(y), 0))
    every = np.arange(len(y))

    def numbered(rows: ArrayLike | slice) -> Array:
        if isinstance(rows, slice):
            return every[rows]
        index = np.asarray(rows)  # NumPy would read a tuple as one index for each axis
        return every[index] if index.size else every[:0]

    pairs = splitter.split(X, y, collected(groups))
    splits = [(numbered(train), numbered(test)) for train, test in pairs]
    if not splits:
        raise ValueError("cv yielded no splits.")
    return splits
