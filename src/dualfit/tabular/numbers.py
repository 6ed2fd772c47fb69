"""Numbers as people write them: with a point or a comma, and with or without thousands marks."""

import contextlib
import re
from collections.abc import Iterable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.runtime.arrays import Array
from dualfit.tabular.table import MISSING, Cells, Column, as_numpy, quoted

LARGEST = 1e150  # squares must not overflow
_ABSENT = (*MISSING, "None", "none")  # "None" may be a category, but it is no number
_SPACES = " \u00a0\u202f'’"


def _pattern(decimal: str, thousands: str) -> str:
    grouped = f"|[1-9][0-9]{{0,2}}([{thousands}][0-9]{{3}})+"
    return rf"^[-+−]?(([0-9]+{grouped})([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?$"


_THOUSANDS = {".": "," + _SPACES, ",": "." + _SPACES}
_PATTERNS = {mark: _pattern(mark, thousands) for mark, thousands in _THOUSANDS.items()}
_WITH_POINT, _WITH_COMMA = (re.compile(_PATTERNS[mark]) for mark in ".,")


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The marks that a column proves, with "?" for a point that proves nothing. Empty for text."""
    marks, numbers, words = set(), 0, 0
    for cell in filter(None, map(str.strip, cells)):
        point, comma = bool(_WITH_POINT.match(cell)), bool(_WITH_COMMA.match(cell))
        numbers, words = (
            numbers + (point or comma),
            words + (not (point or comma) and cell not in _ABSENT),
        )
        if point != comma:
            marks.add("." if point else ",")
        elif point and "." in cell:
            marks.add("?")
    return (marks - {"?"} or marks) if words <= numbers // 10 else set()


def _own_mark(column: Column) -> str:
    """Where the start of the file has not shown one."""
    cells = column.text(_ABSENT)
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


def parse(column: Column) -> tuple[Array, Array | None]:
    """The values, with NaN for the rest, and which cells are neither numbers nor missing."""
    spelling = column.header.spelling
    if column.is_numeric or pa.types.is_boolean(column.cells.type):
        return _without(
            as_numpy(column.cells.cast(pa.float64(), safe=False)), spelling.missing
        ), None
    if spelling.decimal != ",":  # most columns end here, or after the trimming
        for text in (lambda: column.cells, lambda: column.text(_ABSENT)):
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                values = as_numpy((cells := text()).cast(pa.float64()))
                is_sure = spelling.decimal or not spelling.doubts_points
                if is_sure or not pc.match_substring(cells, ".").true_count:
                    return _without(values, spelling.missing), None
    cells, decimal = column.text(_ABSENT), spelling.decimal or _own_mark(column)
    is_number = pc.match_substring_regex(cells, _PATTERNS[decimal])
    is_word = as_numpy(pc.invert(is_number).fill_null(False))
    values = as_numpy(_plainly(pc.if_else(is_number, cells, None), decimal).cast(pa.float64()))
    return _without(values, spelling.missing), is_word if is_word.any() else None


def _plainly(cells: Cells, decimal: str) -> Cells:
    cells = pc.replace_substring_regex(cells, f"[{_THOUSANDS[decimal]}]", "")
    return pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")


def _without(values: Array, markers: tuple[str, ...]) -> Array:
    """A marker such as -999 stands for -999.0 too."""
    codes = _codes(markers)
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


@cache
def _codes(markers: tuple[str, ...]) -> list[float]:
    return [float(marker) for marker in markers if re.fullmatch(r"-?\d+(\.\d*)?", marker)]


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
