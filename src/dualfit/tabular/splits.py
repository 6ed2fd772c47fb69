"""Which rows are held out, and which make each fold: at random, by time, or in whole groups."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from dualfit.data.selections import Split
from dualfit.runtime.arrays import Array
from dualfit.selection.folds import shuffled_splits
from dualfit.tabular import kinds
from dualfit.tabular.categories import Categories, Coded
from dualfit.tabular.reader import Source, feature_of
from dualfit.tabular.table import Column, Table, quoted
from dualfit.tabular.target import is_numeric, is_present

FEWEST_HELD_OUT = 2  # one row has no R²
FEWEST_KEYS = 3  # times or groups: one to hold out, and two to make folds of


class By(StrEnum):
    RANDOM = "random"
    TIME = "time"
    GROUP = "group"


@dataclass(frozen=True)
class Splitter:
    """Rows with equal `keys` stay together. Those of times are in order."""

    kind: By = By.RANDOM
    column: str | None = None
    keys: Array | None = None

    def summary(self) -> dict[str, str | None]:
        return {"kind": self.kind.value, "column": self.column}

    def take(self, rows: Array) -> "Splitter":
        if self.keys is None:
            return self
        return replace(self, keys=np.unique(self.keys[rows], return_inverse=True)[1])

    def held_out(self, y: Array, has_classes: bool, share: float, seed: int) -> Array:
        """Flag about this share of the rows, or of the groups."""
        strata = y if has_classes else np.zeros(len(y), np.intp)
        if self.keys is None or not share:
            is_held = _share_of_each(strata, share, seed)
        elif self.kind is By.TIME:
            is_held = _latest(self.keys, share)
        else:
            is_held = _whole_groups(self.keys, strata, share, seed)
        if has_classes and len(np.unique(y[~is_held])) < 2:
            raise ValueError(
                f"With --{self.kind} {quoted(self.column or '')}, the rows that are not held out "
                "all have one class. Lower --holdout, or split by another column."
            )
        return is_held & (is_held.sum() >= FEWEST_HELD_OUT)

    def folds(self, y: Array, has_classes: bool, n_folds: int, seed: int) -> list[Split]:
        """Return those of up to `n_folds` folds that can be fitted and scored."""
        from sklearn.model_selection import TimeSeriesSplit

        keys = self.keys
        n_folds = min(n_folds, len(y) // FEWEST_HELD_OUT)
        if keys is not None:
            n_folds = min(n_folds, keys.max() if self.kind is By.TIME else keys.max() + 1)
        if n_folds < 1 or (has_classes and np.bincount(y).max() < 2):
            return []
        if keys is not None and n_folds == 1:
            is_last = keys == keys.max()
            splits = [(np.flatnonzero(~is_last), np.flatnonzero(is_last))]
        elif self.kind is By.TIME:
            assert keys is not None
            periods = TimeSeriesSplit(n_folds).split(np.arange(keys.max() + 1))
            splits = [
                (np.flatnonzero(np.isin(keys, past)), np.flatnonzero(np.isin(keys, future)))
                for past, future in periods
            ]
        elif n_folds == 1:
            return []
        else:
            splits = shuffled_splits(n_folds, seed, y, is_stratified=has_classes, groups=keys)

        def is_usable(train: Array, test: Array) -> bool:
            if has_classes:
                return len(test) > 0 and len(np.unique(y[train])) > 1
            return min(len(train), len(test)) >= FEWEST_HELD_OUT

        return [split for split in splits if is_usable(*split)]


def first_of_each(strata: Array, wanted: Array, seed: int) -> Array:
    """Flag the `wanted` number of each stratum's members, drawn at random."""
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    counts = np.bincount(strata)
    is_drawn = np.zeros(len(strata), bool)
    is_drawn[order] = np.arange(len(strata)) < (counts.cumsum() - counts + wanted).repeat(counts)
    return is_drawn


def _share_of_each(strata: Array, share: float, seed: int) -> Array:
    """Flag a share of each stratum, but never a whole one."""
    counts = np.bincount(strata)
    return first_of_each(strata, np.minimum(np.rint(share * counts), counts - 1), seed)


def _latest(times: Array, share: float) -> Array:
    """Cut between two times, where that comes nearest to the share."""
    later_rows = len(times) - np.bincount(times).cumsum()[:-1]
    misses = np.where(later_rows < FEWEST_HELD_OUT, np.inf, abs(later_rows - share * len(times)))
    return np.asarray(times > misses.argmin())


def _whole_groups(groups: Array, classes: Array, share: float, seed: int) -> Array:
    """Flag a share of the groups, and at least one. A group counts as of its rarest class."""
    rarity = np.bincount(classes).argsort(kind="stable").argsort()
    strata = np.full(groups.max() + 1, rarity.max())
    np.minimum.at(strata, groups, rarity[classes])
    is_held = _share_of_each(strata, share, seed)
    if not is_held.any():
        counts = np.bincount(strata)
        is_held = first_of_each(strata, np.arange(len(counts)) == counts.argmax(), seed)
    return np.asarray(is_held[groups])


def _time_reader(column: Column) -> Callable[[Column], Array]:
    """Return what reads a column like this one as dates or numbers, none of them missing."""
    reading = kinds.read_as(column, True)
    if reading.kind not in (kinds.DATE, kinds.NUMBER) and not is_numeric(column):
        raise column.error("--time needs dates or numbers, such as 2024-01-31 or 2024.")
    kind = kinds.DATE if reading.kind == kinds.DATE else kinds.NUMBER
    feature = feature_of(column, kind, reading.unit)

    def times(cells: Column) -> Array:
        values = feature.values(cells, "")
        if np.isnan(values).any():
            fix = "--time needs one in every row. Fill it in, or remove the row."
            raise cells.cell_error(np.isnan(values), "is no time", fix)
        return values

    return times


def read_splitter(source: Source, head: Table, target: str, kind: By, name: str) -> Splitter:
    """Read the time or the group of each row that has a target."""
    name = head.column(name).name
    if name == head.column(target).name:
        raise ValueError(f"--{kind} names the target, {quoted(name)}. Name another column.")
    has_numbers = is_numeric(head.column(target))
    columns = (
        table.filter(is_present(table.column(target), has_numbers)).column(name)
        for table in source.batches()
    )
    if kind is By.TIME:
        values = np.concatenate(list(map(_time_reader(head.column(name)), columns)))
    else:
        coded = Coded.of(Column.joined(list(columns)))
        values = Categories.of(coded.counts()).codes(coded)
    distinct, keys = np.unique(values, return_inverse=True)
    if len(distinct) < FEWEST_KEYS:
        raise ValueError(
            f"{source.name}: --{kind} needs at least {FEWEST_KEYS} different values, to hold out "
            f"and to tune on, but {quoted(name)} has {len(distinct)}."
        )
    return Splitter(kind, name, keys)
