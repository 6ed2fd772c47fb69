"""Numbers as people write them: with a point or a comma, thousands marks, and perhaps a unit."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.runtime.arrays import Array
from dualfit.tabular import durations, stray_words, units
from dualfit.tabular.table import MISSING, Cells, Column, as_numpy

LARGEST = 1e150  # squares must not overflow
ABSENT = (*MISSING, "None", "none")  # "None" may be a category, but it is no number
NUMBERS_PER_SLIP = 10  # with more words than one to so many numbers, a column is text
_SPACES = " \u00a0\u2009\u202f'’"


def _pattern(decimal: str, thousands: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}([{thousands}][0-9]{{3}})+"
    if decimal == ".":
        grouped += "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}"  # as in India
    return rf"^[-+−]?(([0-9]+|{grouped})([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?$"


_THOUSANDS = {".": "," + _SPACES, ",": "." + _SPACES}
_PATTERNS = {mark: _pattern(mark, thousands) for mark, thousands in _THOUSANDS.items()}
_EITHER = "|".join(_PATTERNS.values())
_WITH_POINT, _WITH_COMMA = (re.compile(_PATTERNS[mark]) for mark in ".,")


@dataclass(frozen=True)
class Numbers:
    """What a column holds, if it is read as numbers."""

    values: Array  # NaN where a cell is missing, or is a word
    is_word: Array | None = None  # None if no cell is
    has_unit: dict[str, Array] = field(default_factory=dict)  # the cells with each unit

    @property
    def unit(self) -> str:
        """Return the commonest unit, which is empty if the numbers are all bare."""
        return max(self.has_unit, key=lambda unit: self.has_unit[unit].sum(), default="")

    def unit_after(self, usual: str) -> str:
        """Return the unit to expect after training in `usual`. Bare numbers may gain a currency."""
        return self.unit if not usual and units.is_currency(self.unit) else usual

    def misfits(self, unit: str) -> Array:
        """Flag the numbers that are not in this unit."""
        is_bare = ~np.isnan(self.values) & (self.values != 0)
        is_misfit = np.zeros(len(self.values), bool)
        for own, has_it in self.has_unit.items():
            is_bare &= ~has_it
            is_misfit |= has_it & (own != unit)
        return is_misfit | is_bare if unit and not units.is_currency(unit) else is_misfit


def is_plain(text: str) -> bool:
    """Tell whether the text is a bare number, with either decimal mark."""
    return any(_marks_that_fit(text))


@lru_cache(2**12)
def _amount(text: str) -> units.Amount:
    """Split an amount or a duration. Other text comes back as it is, with no unit."""
    return durations.amount(text) or units.amount(text) or units.Amount(text, "")


def is_amount(text: str) -> bool:
    """Tell whether the text is a number or a duration, with or without a unit."""
    return is_plain(text) or is_plain(_amount(text).digits)


def _marks_that_fit(text: str) -> tuple[bool, bool]:
    """Tell whether the text is a number with a decimal point, and with a decimal comma."""
    return bool(_WITH_POINT.match(text)), bool(_WITH_COMMA.match(text))


def marks_shown(cells: Iterable[str]) -> set[str]:
    """Return the marks that a column of numbers proves, with "?" for a doubtful point."""
    marks = set()
    numbers = words = 0
    for cell in filter(None, map(str.strip, cells)):
        if cell.isdecimal():
            numbers += 1
            continue
        digits = cell
        point, comma = _marks_that_fit(digits)
        if not (point or comma):
            digits = _amount(cell).digits
            point, comma = _marks_that_fit(digits)
        if point or comma:
            numbers += 1
        elif cell not in ABSENT:
            words += 1
        if point != comma:
            marks.add("." if point else ",")
        elif point and "." in digits:
            marks.add("?")
    if words > numbers // NUMBERS_PER_SLIP:
        return set()
    return marks - {"?"} or marks


def _own_mark(column: Column, cells: Cells) -> str:
    """Find a column's decimal mark, where the start of the file has not shown one."""
    point, comma = (pc.match_substring_regex(cells, _PATTERNS[mark]) for mark in ".,")
    proofs = {".": pc.and_not(point, comma).true_count, ",": pc.and_not(comma, point).true_count}
    if any(proofs.values()):
        return max(proofs, key=proofs.__getitem__)
    marks = "[.,]" if column.header.spelling.doubts_points else ","
    if (is_doubtful := pc.and_(point, pc.match_substring_regex(cells, marks))).true_count:
        fix = "Pass --decimal . or --decimal ,"
        raise column.cell_error(
            as_numpy(is_doubtful.fill_null(False)), "may be a fraction or thousands", fix
        )
    return "."


def parse(column: Column) -> Numbers:
    """Read what can be read, in whatever unit each cell has."""
    spelling = column.header.spelling
    if durations.is_timed(column.cells.type):
        values = durations.seconds(column.cells)
        return Numbers(values, has_unit={durations.SECONDS: ~np.isnan(values)})
    if (plain := _plain_values(column)) is not None:
        return Numbers(_without_markers(plain, spelling.missing))
    cells, has_unit = _without_units(column.text(ABSENT))
    decimal = spelling.decimal or _own_mark(column, cells)
    is_number = pc.match_substring_regex(cells, _PATTERNS[decimal])
    is_word = as_numpy(pc.invert(is_number).fill_null(False))
    values = as_numpy(
        _in_arrow_form(pc.if_else(is_number, cells, None), decimal).cast(pa.float64())
    )
    return Numbers(
        _without_markers(values, spelling.missing), is_word if is_word.any() else None, has_unit
    )


def _plain_values(column: Column) -> Array | None:
    """Try Arrow's own conversion, which is fast, and is all that most columns need."""
    cells = column.cells
    spelling = column.header.spelling
    if pa.types.is_decimal(cells.type):  # through text, since only that gives the nearest float
        return as_numpy(cells.cast(pa.string()).cast(pa.float64()))
    if column.is_numeric or pa.types.is_boolean(cells.type):
        return as_numpy(cells.cast(pa.float64(), safe=False))
    if spelling.decimal == ",":
        return None
    for text in (lambda: column.cells, lambda: column.text(ABSENT)):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            cells = text()
            values = as_numpy(cells.cast(pa.float64()))
            is_sure = spelling.decimal or not spelling.doubts_points
            if is_sure or not pc.match_substring(cells, ".").true_count:
                return values
    return None


def _without_units(cells: Cells) -> tuple[Cells, dict[str, Array]]:
    """Return the cells with bare digits in place of amounts, and which had each unit."""
    is_other = pc.invert(pc.match_substring_regex(cells, _EITHER))
    if is_other.true_count:
        is_other = pc.and_(is_other, pc.match_substring_regex(cells, units.MAY_BE_AMOUNT))
    if not is_other.true_count:
        return cells, {}
    others = pc.if_else(is_other, cells, None).dictionary_encode()
    amounts = list(map(_amount, others.dictionary.to_pylist()))
    digits = pa.array([amount.digits for amount in amounts], cells.type).take(others.indices)
    names = pa.array([amount.unit for amount in amounts], pa.string()).take(others.indices)
    has_unit = {
        unit: as_numpy(pc.equal(names, unit).fill_null(False))
        for unit in dict.fromkeys(amount.unit for amount in amounts if amount.unit)
    }
    return pc.coalesce(digits, cells), has_unit


def _in_arrow_form(cells: Cells, decimal: str) -> Cells:
    """Remove the thousands marks, and write the decimal mark and the minus as Arrow does."""
    cells = pc.replace_substring_regex(cells, f"[{_THOUSANDS[decimal]}]", "")
    return pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")


def _without_markers(values: Array, markers: tuple[str, ...]) -> Array:
    """Put NaN in place of the markers that are numbers. -999 stands for -999.0 too."""
    codes = _numeric_markers(markers)
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


@cache
def _numeric_markers(markers: tuple[str, ...]) -> list[float]:
    return [float(marker) for marker in markers if re.fullmatch(r"-?\d+(\.\d*)?", marker)]


def read(column: Column, unit: str = "", advice: str = "") -> Array:
    """Read a column whose cells are missing or in this `unit`. `advice` adds to a message."""
    found = parse(column)
    values = found.values
    if found.is_word is not None:
        digits, _ = _without_units(column.text(ABSENT))
        has_a_mark = as_numpy(pc.match_substring_regex(digits, _EITHER).fill_null(False))
        if (is_word := found.is_word & ~has_a_mark).any():
            raise stray_words.error(column, is_word, "a number", advice)
        fix = "Use one decimal mark throughout, and name it with --decimal."
        raise column.cell_error(found.is_word, "is not a number", fix)
    if (unit or found.has_unit) and (is_misfit := found.misfits(unit)).any():
        raise column.cell_error(is_misfit, *_unit_complaint(unit))
    if np.fmax.reduce(values, initial=0) > LARGEST or np.fmin.reduce(values, initial=0) < -LARGEST:
        raise column.cell_error(abs(values) > LARGEST, f"is not within ±{LARGEST:g}", "Correct it.")
    return values


def _unit_complaint(unit: str) -> tuple[str, str]:
    """Return the cause and the fix, for a number that is not in its column's unit."""
    if not unit:
        return "has a unit", "This column holds plain numbers, so write it as one of them."
    form = {durations.SECONDS: "a time such as 1:30:00", durations.MINUTES: "a time such as 1:30"}
    return f"is not {form.get(unit, f'marked {unit}')}", "Write the whole column in that way."
