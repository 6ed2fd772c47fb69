"""Numbers as people write them: with a point or a comma, and with or without thousands marks."""

import contextlib
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.runtime.arrays import Array
from dualfit.tabular.table import MISSING, Cells, Column, as_numpy, quoted

LARGEST = 1e150  # squares must not overflow
_ABSENT = (*MISSING, "None", "none")  # "None" may be a category, but it is no number
_SPACES = " \u00a0\u202f'’"


def _pattern(decimal: str, thousands: str) -> str:
    grouped = f"|[1-9][0-9]{{0,2}}([{thousands}][0-9]{{3}})+" if thousands else ""
    return rf"^[-+−]?(([0-9]+{grouped})([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?$"


_THOUSANDS = {".": "," + _SPACES, ",": "." + _SPACES, None: _SPACES}
_PATTERNS = {mark: _pattern(mark or ".", thousands) for mark, thousands in _THOUSANDS.items()}
_WITH_POINT, _WITH_COMMA = (re.compile(_PATTERNS[mark]) for mark in ".,")


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that most of these cells prove, or None. Raises ValueError if it is ambiguous."""
    votes, doubtful = {".": 0, ",": 0}, ""
    for cell in (cell.strip() for cell in cells if "." in cell or "," in cell):
        point, comma = bool(_WITH_POINT.match(cell)), bool(_WITH_COMMA.match(cell))
        if point != comma:
            votes["." if point else ","] += 1
        elif point and ("," in cell or separator == ";"):
            doubtful = cell
    if votes[","] > votes["."]:
        return ","
    if votes["."] or separator == ",":
        return "."
    if doubtful:
        raise ValueError(
            f"{quoted(doubtful)} may be a fraction or thousands. Pass --decimal . or --decimal ,"
        )
    return None


def parse(column: Column) -> tuple[Array, Array | None]:
    """The values, with NaN for the rest, and which cells are neither numbers nor missing."""
    decimal, markers = column.header.spelling.decimal, column.header.spelling.missing
    if column.is_numeric or pa.types.is_boolean(column.cells.type):
        values = as_numpy(column.cells.cast(pa.float64(), safe=False))
        return _without(values, markers), None
    if decimal != ",":  # most columns end here, or after the trimming
        for text in (lambda: column.cells, lambda: column.text(_ABSENT)):
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return _without(as_numpy(text().cast(pa.float64())), markers), None
    cells = column.text(_ABSENT)
    is_number = pc.match_substring_regex(cells, _PATTERNS[decimal])
    is_word = as_numpy(pc.invert(is_number).fill_null(False))
    values = as_numpy(_plainly(pc.if_else(is_number, cells, None), decimal).cast(pa.float64()))
    return _without(values, markers), is_word if is_word.any() else None


def _plainly(cells: Cells, decimal: str | None) -> Cells:
    cells = pc.replace_substring_regex(cells, f"[{_THOUSANDS[decimal]}]", "")
    return pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")


def _without(values: Array, markers: tuple[str, ...]) -> Array:
    """A marker such as -999 stands for -999.0 too."""
    codes = [float(marker) for marker in markers if re.fullmatch(r"-?\d+(\.\d*)?", marker)]
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def read(column: Column, advice: str = "") -> Array:
    values, is_word = parse(column)
    if is_word is not None:
        cell = str(column.cells[int(is_word.argmax())].as_py()).strip()
        fix = f"Correct it, or pass --missing {quoted(cell)}{advice}."
        if _WITH_COMMA.match(cell) or _WITH_POINT.match(cell):
            fix = "Use one decimal mark throughout, and name it with --decimal."
        raise column.cell_error(is_word, "is not a number", fix)
    if np.fmax.reduce(values, initial=0) > LARGEST or np.fmin.reduce(values, initial=0) < -LARGEST:
        raise column.cell_error(abs(values) > LARGEST, f"is not within ±{LARGEST:g}", "Correct it.")
    return values
