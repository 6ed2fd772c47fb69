"""Find columns that give the target away, and whole numbers that act as codes.

These only lead to remarks. Nothing that is found here changes the model.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import isotonic_regression

from dualfit.runtime.arrays import Array
from dualfit.tabular.kinds import NUMBER
from dualfit.tabular.schema import Records, Schema

SAMPLE_VALUES = 2**20  # which are sorted in a tenth of a second
FEWEST_SAMPLED = 200  # rows, however wide the table
MOST_COLUMNS = 20_000  # of each kind: in a wider table, they are measurements and not named facts
FEWEST_ROWS = 30  # fewer agree with the target by chance
# What a leak leaves unexplained, at most. Strong honest columns leave more: a diamond's weight
# 0.07 of the variance of its price's rank, and a mushroom's odour 0.06 of the changes of class.
LEAK_VARIANCE = 0.02
LEAK_CHANGES = 0.03
LEAK_WITHIN_CATEGORIES = 0.005  # less, since a country or a patient explains much of its own rows
FEWEST_CHANGES = 15  # that a random order would have: chance removes them all once in 1e8 times
FEW_VALUES = 20  # so many can be the bands of a numeric target
EXACT_SUM = 1e-10  # of the target's variance: only rounding leaves so little
MOST_TERMS = 4  # of a sum that is worth naming
MOST_SUMMED = 200  # columns, among which such a sum is sought
MOST_CODES = 60  # distinct values, unless the name tells: more are amounts, even if jagged
MOST_TESTED = 300  # columns with so few values: more are pixels or counts
MOST_CLASSES = 10  # whose shares are compared from code to code
JAGGED_SHARE = 0.5  # of what the codes explain, that a smooth curve misses
LEAST_GAIN = 0.02  # of the target's variance: less is not worth a remark
SIGNIFICANCE = 1e-5  # small, since every column is tested
_NAME_OF_CODES = re.compile(
    r"(^|[^a-z])(zip|(zip|post)code|plz|fips|(?<!of.)code|id|type|category)[^a-z]*$"
)


class Sample(NamedTuple):
    """Rows in a random order, so that ties are broken by chance and not by the file."""

    schema: Schema
    numbers: Array
    codes: Array
    y: Array
    has_classes: bool

    @classmethod
    def of(cls, schema: Schema, records: Records, y: Array, has_classes: bool) -> "Sample":
        """Draw about equally many rows of each class, so that a rare one is seen."""
        size = max(SAMPLE_VALUES // max(len(schema.features), 10), FEWEST_SAMPLED)
        strata = y if has_classes else np.zeros(len(y), np.intp)
        counts = np.bincount(strata)
        generator = np.random.default_rng(0)
        quota = size if len(y) <= size else size / np.count_nonzero(counts)
        drawn = np.flatnonzero(generator.random(len(y)) * counts[strata] < quota)
        rows = generator.permutation(drawn)[:, None]
        numbers, codes = (
            values[rows, np.arange(min(values.shape[1], MOST_COLUMNS))]
            for values in (records.numbers, records.codes)
        )
        return cls(schema, numbers, codes, y[rows[:, 0]], has_classes)

    def quantities(self) -> Iterator[tuple[str, Array]]:
        """Yield the columns of numbers, which leaves out the dates."""
        for feature, values in zip(self.schema.numeric, self.numbers.T, strict=False):
            if feature.kind == NUMBER:
                yield feature.name, values

    def categories(self) -> Iterator[tuple[str, Array]]:
        for (name, _), codes in zip(self.schema.categorical, self.codes.T, strict=False):
            yield name, codes


def leaks(sample: Sample) -> list[str]:
    """Name the columns each of which, alone, all but equals the target in some other form."""
    y = sample.y
    if len(y) < FEWEST_ROWS or not np.ptp(y):
        return []
    if sample.has_classes:
        # A date can leak too, as that of cancelling does by being there at all.
        numeric = zip(sample.schema.numeric, sample.numbers.T, strict=False)
        found = [feature.name for feature, values in numeric if _sorts(values, y)]
        return found + [name for name, codes in sample.categories() if _fixes_class(codes, y)]
    ranks = stats.rankdata(y)
    found = [
        name for name, values in sample.quantities() if _follows(values, y) or _is_band(values, y)
    ]
    return found + [
        name
        for name, codes in sample.categories()
        if _fixes_number(codes, ranks) or _is_band(codes, y)
    ]


def _expected_changes(labels: Array) -> float:
    """Return how often the label would change from row to row, in a random order."""
    _, counts = np.unique(labels, return_counts=True)
    return float(len(labels) - (counts**2).sum() / len(labels))


def _sorts(values: Array, labels: Array) -> bool:
    """Tell whether sorting by the values puts each label in one run: a test of runs.

    Missing values sort together, at the end.
    """
    unavoidable = len(np.unique(labels)) - 1
    expected = _expected_changes(labels) - unavoidable
    changes = np.count_nonzero(np.diff(labels[np.argsort(values, kind="stable")])) - unavoidable
    return bool(expected >= FEWEST_CHANGES and changes <= LEAK_CHANGES * expected)


def _is_band(values: Array, y: Array) -> bool:
    """Tell whether the column only says which of a few intervals the target is in."""
    distinct, bands = np.unique(values, return_inverse=True)
    return len(distinct) <= FEW_VALUES and _sorts(y, bands)


def _pairs(codes: Array, y: Array) -> tuple[Array, Array]:
    """Return the targets of pairs of rows of one category, if such pairs cover half the rows."""
    order = np.argsort(codes, kind="stable")
    is_pair = np.diff(codes[order]) == 0
    is_pair &= 2 * is_pair.sum() >= len(y) - 1
    return y[order[:-1][is_pair]], y[order[1:][is_pair]]


def _fixes_class(codes: Array, y: Array) -> bool:
    first, second = _pairs(codes, y)
    if not len(first):
        return False
    expected = _expected_changes(first)
    return bool(expected >= FEWEST_CHANGES and (first != second).sum() <= LEAK_CHANGES * expected)


def _fixes_number(codes: Array, ranks: Array) -> bool:
    first, second = _pairs(codes, ranks)
    if len(first) < FEWEST_ROWS:
        return False
    within = ((first - second) ** 2).mean() / 2
    return bool(within < LEAK_WITHIN_CATEGORIES * first.var())


def _follows(values: Array, y: Array) -> bool:
    """Tell whether the column rises or falls with the target, by Spearman's correlation."""
    is_present = ~np.isnan(values)
    values = values[is_present]
    y = y[is_present]
    if len(y) < FEWEST_ROWS or not (np.ptp(values) and np.ptp(y)):
        return False
    ranks = [_ranks(values), _ranks(y)]
    # With many ties, a few rows would decide.
    if min(_expected_changes(ranks[0]), _expected_changes(ranks[1])) < FEWEST_CHANGES:
        return False
    return bool(1 - np.corrcoef(ranks)[0, 1] ** 2 <= LEAK_VARIANCE)


def _ranks(values: Array) -> Array:
    """Return mean ranks, several times sooner than SciPy does for a short column."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[which])


def terms_of_target(sample: Sample) -> list[str]:
    """Name a few columns of which the target is exactly a weighted sum, if there are any."""
    columns = {
        name: values
        for name, values in sample.quantities()
        if not np.isnan(values).any() and values.std() > 0
    }
    n_rows = len(sample.y)
    if sample.has_classes or not 2 <= len(columns) <= min(MOST_SUMMED, n_rows - FEWEST_ROWS):
        return []
    if not sample.y.std() > 0:
        return []
    both = np.column_stack([sample.y, *columns.values()])
    both = (both - both.mean(axis=0)) / both.std(axis=0)
    y = both[:, 0]
    X = both[:, 1:]
    w = np.linalg.lstsq(X, y)[0]
    if ((y - X @ w) ** 2).mean() > EXACT_SUM:
        return []
    names = [name for name, weight in zip(columns, w, strict=True) if weight**2 > 100 * EXACT_SUM]
    return names if len(names) <= MOST_TERMS else []


def named_as_codes(sample: Sample) -> list[str]:
    """Name the columns of whole numbers that repeat, and whose names end in a word for a code."""
    return [
        name
        for name, values in sample.quantities()
        if _NAME_OF_CODES.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
        and 3 <= _count_codes(values) <= len(values) / 2
    ]


def acting_as_codes(sample: Sample) -> list[str]:
    """Name the columns of a few whole numbers, from one to the next of which the target jumps."""
    if sample.schema.numeric[MOST_TESTED:] or not np.ptp(sample.y):
        return []
    if sample.has_classes:
        commonest = np.argsort(-np.bincount(sample.y), kind="stable")[:MOST_CLASSES]
        Y = (sample.y[:, None] == commonest).astype(float)
    else:
        Y = _ranks(sample.y)[:, None]
    return [
        name
        for name, values in sample.quantities()
        if 4 <= _count_codes(values) <= MOST_CODES and _is_jagged(values, Y)
    ]


def _count_codes(values: Array) -> int:
    """Count the distinct values, if all are whole and none is negative."""
    present = values[~np.isnan(values)]
    return 0 if ((present % 1 != 0) | (present < 0)).any() else len(np.unique(present))


def _missed_by_steps(means: Array, counts: Array) -> float:
    """Sum the squares that each column's best monotone fit leaves. A threshold is no code."""
    missed = 0.0
    for column in means.T:
        fits = [
            isotonic_regression(column, weights=counts, increasing=up).x for up in (True, False)
        ]
        missed += min(counts @ (column - fit) ** 2 for fit in fits)
    return missed


def _is_jagged(values: Array, Y: Array) -> bool:
    """Tell whether smooth and monotone curves both miss Y's means: a lack-of-fit test."""
    is_present = ~np.isnan(values)
    Y = Y[is_present] - Y[is_present].mean(axis=0)
    _, which, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    n_values = len(counts)
    roots = np.sqrt(counts)[:, None]
    means = np.column_stack([np.bincount(which, column) for column in Y.T]) / roots
    # A quartic can follow a day's or a year's cycle, and leaves a few values nothing to miss.
    n_terms = min(5, n_values // 2 + 1)
    basis = roots * np.vander(np.linspace(-1, 1, n_values), n_terms)
    missed = ((means - basis @ np.linalg.lstsq(basis, means)[0]) ** 2).sum()
    missed = min(missed, _missed_by_steps(means / roots, counts))
    explained = (means**2).sum()
    total = (Y**2).sum()
    freedom = len(Y) - n_values
    if freedom < FEWEST_ROWS or missed <= max(JAGGED_SHARE * explained, LEAST_GAIN * total):
        return False
    critical = stats.f.isf(SIGNIFICANCE, n_values - n_terms, freedom)
    return bool(missed / (n_values - n_terms) > critical * (total - explained) / freedom)
