"""Columns of dates, as days since the start of 1970. A time without a zone is taken as UTC."""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.runtime.arrays import Array
from dualfit.tabular import stray_words
from dualfit.tabular.date_forms import Fields, fields, microseconds, month_number
from dualfit.tabular.table import Cells, Column, as_numpy

MICROSECONDS_PER_DAY = 86_400e6
NEARLY_ALL = 0.9  # of a column's values: this leaves room for slips and placeholders
SAMPLE = 300  # distinct values, that stand for a column
FEWEST_MONTHS = 4  # fewer numbers, such as 200001 and 200010, may look like months by chance
LONGEST_STEP = 3  # months, on average, in a series of months or quarters
_MONTH_COLUMN = re.compile("month|date|period|yyyy|(?<![a-z])ym|月", re.IGNORECASE)
_FIX = "Pass --day-first or --month-first, or write it as 2024-01-31."


class Style(NamedTuple):
    """What is known of the way in which a column writes dates such as 01/02/24."""

    day_first: bool | None = None
    short_years: bool = False  # whether they are known to end with a year of two digits


def is_dated(cells: Cells) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def are_dates(texts: Sequence[str]) -> bool:
    """Tell whether most of these distinct words are dates."""
    found = list(filter(None, map(fields, texts)))
    return len(found) > len(texts) / 2 and not (_are_seasons(texts) or _lack_years(texts, found))


def are_compact_dates(name: str, values: Array) -> bool:
    """Tell whether these numbers are dates such as 20240131, or months such as 202401."""
    has_date_length = (values > 1e5) & (values < 1e14)  # from 202401 to 20240131235959
    if np.count_nonzero(has_date_length) <= len(values) / 2 or (values % 1).any():
        return False
    values = np.unique(values)
    values = values[:: len(values) // SAMPLE + 1]
    found = list(filter(None, (fields(f"{value:.0f}") for value in values)))
    has_days = any("day" in date for date in found)
    is_no_chance = has_days or len(found) >= FEWEST_MONTHS or bool(_MONTH_COLUMN.search(name))
    return is_no_chance and len(found) >= NEARLY_ALL * len(values)


def _are_seasons(texts: Sequence[str]) -> bool:
    """Tell whether cells such as 2010-11 and 2011-12 are pairs of years, and not months."""
    pairs = [re.fullmatch(r"(\d{4})[-/](\d\d)", text) for text in texts]
    return all(pair and (int(pair[1]) + 1) % 100 == int(pair[2]) for pair in pairs)


def _lack_years(texts: Sequence[str], found: list[Fields]) -> bool:
    """Tell whether cells such as Jan-21 name days. They name years only in a series."""
    if any(date.keys() != {"name", "year"} for date in found):
        return False
    months = {date["name"].lower() for date in found}
    ends = {int(date["year"]) for date in found}
    if min(ends) < 1 or max(ends) > 31 or any(re.search("['’][0-9]", text) for text in texts):
        return False
    if len(ends) > len(months) and (len(months) < 12 or max(ends) >= 28):
        return True
    periods = np.unique([12 * int(date["year"]) + month_number(date["name"]) for date in found])
    # A spreadsheet writes a month as Jan-21, but people write a day as Jan 21.
    if len(periods) < 12 and any(" " in text for text in texts):
        return True
    return len(periods) > 1 and bool(np.diff(periods).mean() > LONGEST_STEP)


class _WrittenDates:
    """The fields of each distinct cell. Row i has `found[which[i]]`, unless it is missing."""

    def __init__(self, column: Column) -> None:
        self._column = column
        coded = _text(column).dictionary_encode()
        self.found = list(map(fields, coded.dictionary.to_pylist()))
        self.which = as_numpy(coded.indices.fill_null(len(self.found)))

    def refuse(self, is_bad: list[bool], cause: str, fix: str) -> None:
        if any(is_bad):
            raise self._column.cell_error(np.array([*is_bad, False])[self.which], cause, fix)

    @property
    def ends_in_short_year(self) -> list[bool]:
        return [len(date.get("year", "")) == 2 and "name" not in date for date in self.found]

    def refuse_doubtful_years(self, usual: Style) -> None:
        """Refuse if 22/02/13 may be in 2022. Days usually take more values than years do."""
        is_short = self.ends_in_short_year
        short = [date for date, chosen in zip(self.found, is_short, strict=True) if chosen]
        if not short or self._column.header.spelling.day_first is not None:
            return
        firsts = {int(date.get("first") or date["day"]) for date in short}
        middles = {int(date.get("other") or date["month"]) for date in short}
        lasts = {int(date["year"]) for date in short}
        if max(middles) > 12 or min(lasts) < 1 or max(lasts) > 31:
            return
        # A tie, as in a single row, goes to the custom: that of training, or that of 31.01.24.
        has_custom = usual.short_years or all("day" in date for date in short)
        if len(firsts) < len(lasts) or (len(firsts) == len(lasts) and not has_custom):
            self.refuse(is_short, "does not show whether the year comes first", _FIX)


def _text(column: Column) -> Cells:
    """Return the cells as text, with floats in full: they may be such as 20240131120000."""
    text = column.text()
    if not pa.types.is_floating(column.cells.type):
        return text
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(pa.float64()).cast(pa.int64()).cast(text.type)
    return text


def style_shown(column: Column, usual: Style) -> Style:
    """Decide the style by the user's word, then by a date that proves it, then as `usual`."""
    if is_dated(column.cells):
        return usual
    written = _WrittenDates(column)
    written.refuse_doubtful_years(usual)
    pairs = ((int(date["first"]), int(date["other"])) for date in written.found if "first" in date)
    day_first = column.header.spelling.day_first
    if day_first is None:
        proofs = (first > 12 for first, other in pairs if max(first, other) > 12)
        day_first = next(proofs, usual.day_first)
    return Style(day_first, usual.short_years or any(written.ends_in_short_year))


def read(column: Column, day_first: bool | None, short_years: bool = False) -> Array:
    """Read a column as days. The last two arguments are those of its `Style`."""
    is_typed = is_dated(column.cells)
    cells = column.cells if is_typed else column.text()
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            stamps = pc.cast(cells, pa.timestamp("us", zone), safe=not is_typed)
            return as_numpy(stamps.cast(pa.int64())) / MICROSECONDS_PER_DAY
    written = _WrittenDates(column)
    if not short_years:  # they may start in a later file
        written.refuse_doubtful_years(Style(day_first))
    order = ""
    if day_first is None:
        has_two_orders = ["first" in date for date in written.found]
        written.refuse(has_two_orders, "does not show whether the day comes first", _FIX)
    else:
        order = f" with the {'day' if day_first else 'month'} first"
    values = np.full(len(written.found) + 1, np.nan)
    for k, date in enumerate(written.found):
        with contextlib.suppress(KeyError, ValueError):
            values[k] = microseconds(date, day_first) / MICROSECONDS_PER_DAY
    is_bad = np.append(np.isnan(values[:-1]), False)[written.which]
    if is_bad.any():
        _refuse_day_counts(column)
        raise stray_words.error(column, is_bad, f"a date{order}")
    return np.asarray(values[written.which])


def _refuse_day_counts(column: Column) -> None:
    """Refuse such as 45322: a spreadsheet's date from 1954 to 2064, which has lost its format."""
    is_count = pc.match_substring_regex(column.text(), r"^[2-5]\d{4}([.,]\d+)?$").fill_null(False)
    if is_count.true_count:
        fix = "If it is a spreadsheet's count of days, format the column as dates there."
        raise column.cell_error(as_numpy(is_count), "is not a date", fix)
