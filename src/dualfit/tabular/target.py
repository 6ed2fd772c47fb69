"""The column to predict: labels or numbers."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy.special import logsumexp

from dualfit.runtime.arrays import Array
from dualfit.solvers.svm.one_vs_one import MOST_CLASSES
from dualfit.tabular import kinds, numbers
from dualfit.tabular.categories import UNSEEN, Categories, Coded
from dualfit.tabular.codes import code_sign
from dualfit.tabular.scores import Errors, Hits
from dualfit.tabular.table import Column, as_numpy, listed

MOST_SPELLINGS = 10 * MOST_CLASSES  # so many cannot merge into few enough classes
SAMPLED_TARGETS = 2**20  # enough to count the distinct values, and quick to sort
# Whole numbers are labels if they repeat, and are as few as the digits, or as the letters and
# about equally common. Counts and ratings with that many values have rare ones.
LEAST_REPEATS = 3  # rows for each value, on average
FEW_CLASSES = 10
EVEN_CLASSES = 30
EVEN_SHARE = 0.5  # of the mean class, in the smallest
EVEN_ROWS = 10  # in the smallest class, or evenness may be chance
SKEW = 1.5  # times the rarest class, in the commonest: from 60 to 40, a fit slights the rarer


def is_numeric(column: Column) -> bool:
    found = numbers.parse(column)
    return found.is_word is None and not np.isnan(found.values).all()


def is_present(column: Column, among_numbers: bool = False) -> Array:
    if not (column.is_numeric or among_numbers):
        return as_numpy(column.text().is_valid())
    found = numbers.parse(column)
    is_number = ~np.isnan(found.values)
    return is_number if found.is_word is None else is_number | found.is_word


def as_numbers(column: Column, unit: str) -> Array:
    y = numbers.read(column, unit, "; for labels, name a classifier with --model")
    if np.isnan(y).any():
        raise column.cell_error(np.isnan(y), "is not a number", "Correct it, or pass --missing.")
    return y


def are_skewed(classes: Array) -> bool:
    """Tell whether the commonest class has so many more rows that accuracy would mislead."""
    _, counts = np.unique(classes, return_counts=True)
    return bool(counts.max() >= SKEW * counts.min())


def require_positive(column: Column, y: Array) -> None:
    if (y <= 0).any():
        raise column.cell_error(y <= 0, "has no logarithm", "--log-target needs values above 0.")


def retransformation(y: Array, fitted_logs: Array) -> float:
    """Return what to add to predicted logarithms, so that the predictions add up to these targets.

    Without it they would estimate the median, which a long tail leaves well below the mean.
    Duan's smearing corrects that too, but overshoots if small targets have the larger errors.
    """
    return float(logsumexp(np.log(y)) - logsumexp(fitted_logs))


def holds_labels(column: Column) -> tuple[bool, str]:
    """Tell whether the target is a set of classes, and why it is taken so."""
    found = numbers.parse(column)
    values = found.values
    if pa.types.is_boolean(column.cells.type):
        return True, "the target is true or false"
    if column.is_nominal:
        return True, "the file declares the target nominal"
    if found.is_word is not None or np.isnan(values).all():
        if found.is_word is not None and kinds.read_as(column, True).kind == kinds.NUMBER:
            as_numbers(column, found.unit)
        return True, "the target is text"
    if sign := code_sign(column, found):
        return True, f"the target has {sign}"
    distinct, counts = np.unique(values[:: len(values) // SAMPLED_TARGETS + 1], return_counts=True)
    if len(distinct) <= 2:
        return True, "the target has two values"
    are_whole = np.isfinite(distinct).all() and not (distinct % 1).any()
    if are_whole and counts.mean() >= LEAST_REPEATS:
        least_even = max(EVEN_SHARE * counts.mean(), EVEN_ROWS)
        is_even = len(distinct) <= EVEN_CLASSES and counts.min() >= least_even
        if len(distinct) <= FEW_CLASSES or is_even:
            return True, f"the target has only {len(distinct)} whole values"
    return False, "the target is a number"


@dataclass(frozen=True)
class Target:
    name: str
    classes: Categories | None = None
    unit: str = ""  # of a target of numbers, and so of its predictions
    log_shift: float | None = None  # if the estimator predicts logarithms, their retransformation

    def after_logarithm(self, y: Array, fitted_logs: Array) -> "Target":
        """Return the target of an estimator that gives these logarithms for training rows."""
        return replace(self, log_shift=retransformation(y, fitted_logs))

    def in_own_units(self, predicted: Array) -> Array:
        """Turn what the estimator predicts into the target's unit."""
        if self.log_shift is None:
            return predicted
        return np.exp(np.minimum(predicted + self.log_shift, np.log(numbers.LARGEST)))

    @classmethod
    def of_numbers(cls, column: Column) -> tuple["Target", list[str]]:
        """Return the target, and a remark on its unit."""
        unit = numbers.parse(column).unit
        return cls(column.name, unit=unit), [f"in {unit}"] if unit else []

    @classmethod
    def learn(cls, column: Column, as_labels: bool) -> tuple["Target", Array, list[str]]:
        """Return the target, its values or its classes' codes, and remarks on its spellings."""
        if not as_labels:
            target, remarks = cls.of_numbers(column)
            return target, as_numbers(column, target.unit), remarks
        target, remarks = cls.of_labels(column, Coded.of(column).counts())
        return target, target.truth(column)[0], remarks

    @classmethod
    def of_labels(cls, column: Column, counts: Counter[str]) -> tuple["Target", list[str]]:
        """Return the target and remarks, from `counts` that may be of more than this column."""
        classes = Categories.of(counts) if len(counts) <= MOST_SPELLINGS else None
        if classes is not None and len(classes.keys) < 2:
            raise column.error(
                f"every row is {listed(classes.names)}, so there is nothing to learn."
            )
        count = len(counts if classes is None else classes.keys)
        if classes is None or count > min(MOST_CLASSES, max(counts.total() / 2, FEW_CLASSES)):
            raise column.error(
                f"{count:,} labels in {counts.total():,} rows are too many to classify; the limit "
                f"is {MOST_CLASSES:,}, with two rows each. For numbers, use regression."
            )
        return cls(column.name, classes), classes.remarks(counts)

    def score(self, truth: Array, predicted: Array) -> Errors | Hits:
        if self.classes is None:
            return Errors.of(truth, predicted)
        k = len(self.classes.keys)
        return Hits.of(np.where(truth == UNSEEN, k, truth), predicted, self.classes.names)

    def truth(self, column: Column) -> tuple[Array, Array]:
        """Return a new column's values, and which of them can be scored."""
        if self.classes is not None:
            return self.classes.codes(Coded.of(column)), is_present(column)
        found = numbers.parse(column)
        is_comparable = ~found.misfits(found.unit_after(self.unit))
        return found.values, is_comparable & (abs(found.values) <= numbers.LARGEST)
