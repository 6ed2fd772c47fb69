"""Dates and times, as days since the start of 1970. A time without a zone is taken as UTC."""

import contextlib
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from dualfit.runtime.arrays import Array
from dualfit.tabular.table import Cells, Column, as_numpy

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NAME, _YEAR = rf"(?P<name>{_MONTHS})[a-z]{{0,6}}\.?", r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(,?[T ]\s*(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d([.,]\d+)?))?\s*(?P<half>[ap]m)?"
    r"\s*(Z|UTC|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        r"(?P<first>\d\d?)(/|-(?=\d\d?-\d{4}))(?P<other>\d\d?)[-/]" + _YEAR,
        rf"(?P<day>\d\d?)[- ]{_NAME}[- ]{_YEAR}",
        rf"{_NAME} (?P<day>\d\d?),? (?P<year>\d{{4}})",
    )
]
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_PER_DAY = 86_400e6
FIRST_SHORT_YEAR = 1969  # as in POSIX


def fields(text: str) -> dict[str, str] | None:
    for form in _FORMS:
        if match := form.fullmatch(text):
            return {name: value for name, value in match.groupdict().items() if value}
    return None


def is_dated(cells: Cells) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def order_shown(column: Column) -> bool | None:
    """Whether the day comes first, if the user says so or a date such as 13/01/2024 proves it."""
    if column.header.spelling.day_first is not None or is_dated(column.cells):
        return column.header.spelling.day_first
    found = (fields(text) or {} for text in column.text().drop_null().unique().to_pylist())
    triples = [(int(f["first"]), int(f["other"]), int(f["year"])) for f in found if "first" in f]
    if not triples:
        return None
    firsts, others, lasts = map(set, zip(*triples, strict=True))
    # 22/02/13 may be in 2022. Days usually take more values than years do.
    if max(others) <= 12 and 1 <= min(lasts) <= max(lasts) <= 31 and len(firsts) <= len(lasts):
        return None
    return next((first > 12 for first, other, _ in triples if max(first, other) > 12), None)


def _microseconds(found: dict[str, str], day_first: bool | None) -> int:
    if "first" in found:
        found["day"], found["month"] = (found["first"], found["other"])[:: 1 if day_first else -1]
    year, hour = int(found["year"]), int(found.get("hour", 0))
    if len(found["year"]) == 2:
        year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
    if "half" in found:
        hour = hour % 12 + 12 * (found["half"].lower() == "pm")
    month = int(found.get("month") or _MONTHS.index(found["name"].lower()) // 4 + 1)
    moment = datetime(year, month, int(found["day"]), hour, int(found.get("minute", 0)), tzinfo=UTC)
    zone = timedelta(hours=int(found.get("zone_hour", 0)), minutes=int(found.get("zone_minute", 0)))
    seconds = timedelta(seconds=float(found.get("second", "0").replace(",", ".")))
    return (
        moment - _EPOCH + seconds + (zone if found.get("sign") == "-" else -zone)
    ) // _MICROSECOND


def read(column: Column, day_first: bool | None) -> Array:
    is_typed = is_dated(column.cells)
    cells = column.cells if is_typed else column.text()
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            stamps = cells.cast(pa.timestamp("us", zone), safe=not is_typed)
            return as_numpy(stamps.cast(pa.int64())) / _PER_DAY
    coded = cells.dictionary_encode()
    which = as_numpy(coded.indices.fill_null(len(coded.dictionary)))
    values, is_bad = (
        np.full(len(coded.dictionary) + 1, np.nan),
        np.zeros(len(coded.dictionary) + 1, bool),
    )
    for k, text in enumerate(coded.dictionary.to_pylist()):
        found = fields(text) or {}
        if "first" in found and day_first is None:
            fix = "Pass --day-first or --month-first, or write it as 2024-01-31."
            raise column.cell_error(which == k, "does not show whether the day comes first", fix)
        try:
            values[k] = _microseconds(found, day_first) / _PER_DAY
        except (KeyError, ValueError):
            is_bad[k] = True
    if is_bad.any():
        order = "" if day_first is None else f" with the {'day' if day_first else 'month'} first"
        raise column.cell_error(
            is_bad[which], f"is not a date{order}", "Correct it, or pass --missing."
        )
    return np.asarray(values[which])
