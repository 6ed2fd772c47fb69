"""Notice a row of totals in a table. It would pass for an observation."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dualfit.runtime.arrays import Array
from dualfit.tabular.categories import UNSEEN, Categories, Coded
from dualfit.tabular.numbers import LARGEST
from dualfit.tabular.schema import Parsed, Schema
from dualfit.tabular.table import Column, Table, as_numpy, is_text, name_key

FOOTER_ROWS = 5  # a few notes may follow the totals
_WORD = (
    "(grand ?|sub[- ]?|sous[- ]?)?tota(ls?|le|al|ux)|sum|suma|(zwischen|gesamt)?summe"
    "|(ins)?gesamt|итого|合计|总计|小计|合計|総計|小計"
)
_ANNOUNCEMENT = rf"(?i)^\W*({_WORD})(\W|$)|\W({_WORD})\W*$"
ROUNDING = 1e-4  # of a sum whose terms were rounded for display
TERMS = 5  # a total is at least so many times the mean size of what is not zero
FEWEST_TERMS = 4  # of a sum that no word announces
SURE_TERMS = 20  # so many do not add up by chance, even in a single column
LONGEST_GROUP = 1000  # of rows, above a lone subtotal
DWARFING = 1000  # times the mean size: the terms of such a total may lie in earlier batches
WORD_COLUMNS = 5  # the first ones that do not hold numbers are searched for a word
SUMMED_COLUMNS = 20  # so many show a total as well as all would, and sooner
SMALL_SUM = 50  # a few small whole numbers often add up to the next by chance
LEAST_JUMP = 2.5  # times the row above: a value that doubles from row to row is such a sum too
FIX = "Remove it, or if it is an observation, pass --keep-totals."


class Sum(NamedTuple):
    """A row whose numbers add up those of the rows on one `side` of it."""

    row: int
    side: str
    is_announced: bool  # by a word such as "Total"


def is_word(text: str) -> bool:
    """Tell whether the whole text is a word such as "Total"."""
    return bool(re.fullmatch(f"({_WORD}):*", name_key(text)))


def named_rows(table: Table) -> Iterator[tuple[Column, int]]:
    """Yield the rows near the end that start with a word such as "Total", with that column."""
    for name, cells in zip(table.header.names, table.columns[:2], strict=False):
        if not is_text(cells):
            continue
        for row in range(len(cells))[-FOOTER_ROWS:]:
            text = cells[row].as_py() or ""
            if is_word(text) and cells.to_pylist().count(text) == 1:
                yield Column(table.header, name, cells, table.rows), row


def summing_rows(table: Table, schema: Schema, parsed: Parsed, y: Array | None) -> Iterator[Sum]:
    """Yield the rows, anywhere, whose numbers add up those of their neighbours.

    A word alone is not enough here, since "Total" may be a name like any other.
    """
    if table.matrix is not None or len(table.rows) < 3:
        return
    values = schema.quantities(parsed, SUMMED_COLUMNS)
    values = values if y is None else np.column_stack([y, values])
    if not values.size:
        return
    values = np.where(abs(values) <= LARGEST, values, 0.0)
    is_announced = _announced(table, schema)
    for side, order in [("above", slice(None)), ("below", slice(None, None, -1))]:
        rows = range(len(values))[order]
        announced = _announced_sums(values[order], is_announced[order])
        yield from (Sum(rows[k], side, True) for k in announced)
        yield from (Sum(rows[k], side, False) for k in _unannounced_sums(values[order]))


def refuse_by_name(table: Table) -> None:
    for column, row in named_rows(table):
        raise column.error(f"this looks like a row of totals. {FIX}", row)


def refuse_by_sums(table: Table, schema: Schema, parsed: Parsed, y: Array | None) -> None:
    for row, side, _ in summing_rows(table, schema, parsed, y):
        place = table.header.place(table.rows[row])
        raise ValueError(
            f"{place}: it holds the sum of the rows {side}, as a row of totals does. {FIX}"
        )


def _announced(table: Table, schema: Schema) -> Array:
    """Flag the rows with a cell such as "Subtotal" or "Total, north" that training lacked."""
    numeric = {table.header.position(feature.name) for feature in schema.numeric}
    others = (cells for j, cells in enumerate(table.columns) if j not in numeric)
    is_announced = np.zeros(len(table.rows), bool)
    for cells in itertools.islice(filter(is_text, others), WORD_COLUMNS):
        has_word = pc.match_substring_regex(cells, _ANNOUNCEMENT)
        is_announced |= as_numpy(has_word.fill_null(False))
    if is_announced.any():
        for name, categories in schema.categorical:
            is_announced &= ~_is_known_word(Coded.of(table.column(name)), categories)
    return is_announced


def _is_known_word(coded: Coded, categories: Categories) -> Array:
    has_word = np.array([bool(re.search(_ANNOUNCEMENT, text)) for text in coded.texts])
    return np.asarray(has_word[coded.which] & (categories.codes(coded) != UNSEEN))


def _agree(values: Array, sums: Array) -> Array:
    return np.asarray((values != 0) & (abs(values - sums) <= ROUNDING * abs(values)))


def _announced_sums(values: Array, is_announced: Array) -> list[int]:
    """Find the announced rows that add up the rows since the one before, if most of them do."""
    rows = is_announced.nonzero()[0]
    if len(rows) in (0, len(values)):
        return []
    terms = np.where(is_announced[:, None], 0.0, values)
    sums = terms.cumsum(axis=0)[rows]
    counts = (terms != 0).cumsum(axis=0)[rows]
    totals = values[rows]
    is_subtotal = _agree(totals, np.diff(sums, axis=0, prepend=0))
    is_subtotal &= np.diff(counts, axis=0, prepend=0) >= 2
    is_running_total = _agree(totals, sums) & (counts >= 2)
    # In a short table, so large a value would be no sum of these rows, but a large observation.
    dwarfs = (abs(totals) > DWARFING * abs(terms).mean(axis=0)) & (counts[-1] >= DWARFING)
    agreeing = (is_subtotal | is_running_total | dwarfs).sum(axis=1)
    # Some columns, such as prices and years, are not summed. One small count may agree by chance.
    is_long = ((counts >= FEWEST_TERMS) & (is_subtotal | is_running_total)).any(axis=1)
    is_total = is_long | (agreeing >= min(2, values.shape[1] / 2))
    if len(rows) <= FOOTER_ROWS:
        is_total |= [_ends_a_group(values[row], terms[:row][-LONGEST_GROUP:]) for row in rows]
    return rows[is_total].tolist() if is_total.mean() >= 0.5 else []


def _ends_a_group(totals: Array, above: Array) -> bool:
    """Tell whether two columns or more add up the same rows just above, wherever these start."""
    sums = above[::-1].cumsum(axis=0)[1:]
    return bool((_agree(totals, sums).sum(axis=1) >= 2).any())


def _unannounced_sums(values: Array) -> Iterator[int]:
    """Yield the rows that add up those since the last such row, or all the others above."""
    rows: list[int] = []
    group = slice(0, None)
    while (found := _unannounced_sum(values[group])) is not None:
        rows.append(group.start + found)
        group = slice(rows[-1] + 1, rows[-1] + 1 + LONGEST_GROUP)
    yield from rows
    if rows:
        others = values.copy()
        others[rows] = 0
        if (grand_total := _unannounced_sum(others)) is not None:
            yield grand_total


def _unannounced_sum(values: Array) -> int | None:
    """Find the first row that towers over those above it, and is their sum in most columns."""
    first = values[:, 0]
    sizes = abs(first)
    towers = sizes[1:] > 2 * np.maximum.accumulate(sizes)[:-1]
    for row in 1 + (towers & _agree(first[1:], first.cumsum()[:-1])).nonzero()[0]:
        above = values[:row]
        is_sum = _agree(values[row], above.sum(axis=0))
        terms = np.count_nonzero(above, axis=0)
        is_sum &= terms >= FEWEST_TERMS
        if not is_sum.any() or 2 * is_sum.sum() < np.count_nonzero(values[row]):
            continue
        is_small = (abs(values[row]) < SMALL_SUM) & (values[row] % 1 == 0) & (terms < SURE_TERMS)
        if (is_small | (np.ptp(above, axis=0) == 0))[is_sum].all():
            continue
        # Columns that are multiples of each other agree by one and the same chance.
        shares = above[:, is_sum] / values[row, is_sum]
        if terms[is_sum].max() >= SURE_TERMS or not np.allclose(shares, shares[:, :1]):
            return int(row)
    return None


@dataclass(frozen=True)
class Footer:
    """The last values of a column, and its sums. Those of consecutive batches add up."""

    last: tuple[float, ...] = ()
    total: float = 0.0
    size: float = 0.0
    nonzeros: int = 0

    @classmethod
    def of(cls, values: Array) -> "Footer":
        values = values[abs(values) <= LARGEST]  # others are refused, with their line
        last = tuple(values[-FOOTER_ROWS - 1 :].tolist())
        return cls(last, float(values.sum()), float(abs(values).sum()), int(np.sum(values != 0)))

    def __add__(self, later: "Footer") -> "Footer":
        return Footer(
            (self.last + later.last)[-FOOTER_ROWS - 1 :],
            self.total + later.total,
            self.size + later.size,
            self.nonzeros + later.nonzeros,
        )

    def sum_of_earlier_rows(self) -> float | None:
        """Return one of the last values that is the sum of all those above it, if any is."""
        total = self.total
        size = self.size
        nonzeros = self.nonzeros
        for value, above in itertools.pairwise(reversed(self.last)):
            total -= value
            size -= abs(value)
            if value:
                nonzeros -= 1
            jumps = abs(value) > LEAST_JUMP * abs(above)
            stands_out = abs(value) * nonzeros > TERMS * size > 0
            if jumps and stands_out and abs(value - total) <= ROUNDING * abs(value):
                return value
        return None
