"""Tell codes and grades, such as 02139, CAD100 or 2-, from the numbers that they look like."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.runtime.arrays import Array
from dualfit.tabular import units
from dualfit.tabular.numbers import Numbers
from dualfit.tabular.table import Column, is_text

FEW_VALUES = 20  # so many distinct values make plain categories
EXACT_WHOLE = 2**53  # floats skip some of the whole numbers beyond this
HARMLESS_ROUNDING = 1e-6  # of a column's range
PADDED_DIGITS = 3  # of a quantity: postal codes have more, and may fill a range too
DENSE_SHARE = 1 / 3  # of its range, that a quantity fills once its values start to repeat
_NAME_OF_CODES = re.compile(r"zip|post|plz|fips|code|(?<![a-z])id\b", re.IGNORECASE)
_MARKED = r"^(\([0-9.]+\)|[0-9.]+ ?[-+−–])$"
_CENTS_OR_THOUSANDS = r"[0-9][.,'’ ][0-9]{2}"


def are_few(distinct: int, rows: int) -> bool:
    """Tell whether there are few values, and they repeat."""
    return distinct <= FEW_VALUES and rows >= 2 * distinct


def code_sign(column: Column, found: Numbers) -> str:
    """Name what shows that these numbers are codes, or nothing if they may be quantities."""
    is_number = np.isfinite(found.values)
    values = found.values[is_number]
    if not len(values):
        return ""
    if found.unit:  # such as CAD, which may as well start the code of a product
        is_code = found.unit.isalpha() and _share_like(column, "^[A-Za-z]+-?[0-9]+$") == 1
        return "letters before their digits" if is_code else ""
    if (found.is_word is not None or values.min() < 0) and _are_grades(column, values):
        return "brackets or a final sign"
    if (values % 1).any():
        return ""
    if values.max() > EXACT_WHOLE and np.spacing(values.max()) > HARMLESS_ROUNDING * np.ptp(values):
        is_rounded = len(column.text().drop_null().unique()) > len(np.unique(values))
        return "more digits than a number holds" if is_rounded else ""
    return "leading zeros" if _are_padded_codes(column, is_number, values) else ""


def _share_like(column: Column, pattern: str) -> float:
    """Return the share of a column's cells that match, among those that are not missing."""
    if not is_text(column.cells):
        return 0.0
    cells = column.text().drop_null()
    return float(pc.match_substring_regex(cells, pattern).true_count / len(cells))


def _are_grades(column: Column, values: Array) -> bool:
    """Tell whether (2) and 2- are grades. They are negative only among amounts."""
    marked_share = _share_like(column, _MARKED)
    if not marked_share or _share_like(column, _CENTS_OR_THOUSANDS):
        return False
    cells = column.text().drop_null()
    distinct = len(cells.unique())
    is_short_scale = distinct <= FEW_VALUES and abs(values).max() <= FEW_VALUES
    return bool(are_few(distinct, len(cells)) or is_short_scale or marked_share == 1)


def _are_padded_codes(column: Column, is_number: Array, values: Array) -> bool:
    if not is_text(column.cells):
        return False
    if not pc.match_substring_regex(column.cells, r"^\W*0\d").true_count:
        return False
    cells = column.text().filter(pa.array(is_number))
    texts = list(map(units.unguarded, cells.unique().to_pylist()))
    padded = sum(len(text) > 1 and text[0] == "0" for text in texts)
    widths = set(map(len, texts))
    if not all(map(str.isdigit, texts)):
        return False
    if len(widths) > 1:  # a few zeros among numbers of all lengths are slips
        return padded >= len(texts) / 2
    return bool(_NAME_OF_CODES.search(column.name)) or not _fill_a_scale(values, widths.pop())


def _fill_a_scale(values: Array, width: int) -> bool:
    """Tell whether numbers of one width are like the bearings 000 to 359, or times to 2359."""
    distinct = np.unique(values)
    if len(distinct) <= FEW_VALUES:
        return False
    if width == len("2359"):
        hours, minutes = np.divmod(distinct, 100)
        return bool(hours.max() <= 24 and minutes.max() < 60 and np.ptp(hours) >= 12)
    return width <= PADDED_DIGITS and bool(len(distinct) >= DENSE_SHARE * np.ptp(distinct))
