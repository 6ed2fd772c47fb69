"""Decide from its first rows what a column holds, or why it cannot be a feature."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.runtime.arrays import Array
from dualfit.tabular import dates, durations, numbers, units
from dualfit.tabular.dates import NEARLY_ALL, SAMPLE
from dualfit.tabular.table import ROW_NAMES, Column, is_text, quoted

NUMBER, DATE, CATEGORY = "number", "date", "category"
FEW_VALUES = 20  # so many distinct values make plain categories
STRAY_SHARE = 0.1  # more words than this among a few numbers are no slips, as in 1, 2, 3, "4+"
EXACT_WHOLE = 2**53  # floats skip some of the whole numbers beyond this
HARMLESS_ROUNDING = 1e-6  # of a column's range
_IDENTIFIER = re.compile(
    r"(?i:(.*[\s_.-])?(id|uid|uuid|idx|index|key|no\.?|nr\.?)|row(id|names?|.?num(ber)?)?|unnamed.*|#)"
    r"|.*[a-z](Id|ID)|.*(编号|序号|番号)|__index_level_\d+__"
)
_NUMBER_WITH_WORDS = re.compile(
    r"(\D{0,8}?)(\d(?:[\d.,\s]*\d)?)(?:[eEdD][-+]?\d+)?(\s*±.*|\D{0,16})"
)
_CODE = re.compile(r"(?=.*[A-Z])(?=.*\d)[A-Z\d ./-]+")
_BY_NAME = "an identifier, by its name and its values"


class Reading(NamedTuple):
    kind: str | None  # None if the column is left out
    remark: str = ""
    unit: str = ""


def read_as(column: Column, is_alone: bool) -> Reading:
    """Cells that do not fit the kind are reported later, when the column is read."""
    if dates.is_dated(column.cells):
        return Reading(DATE)
    if pa.types.is_boolean(column.cells.type):
        return Reading(CATEGORY)
    if column.name == ROW_NAMES:
        return Reading(None, "it names the rows")
    found = numbers.parse(column)
    if found.is_word is not None:
        return _with_words(column, found, found.is_word)
    values = found.values[~np.isnan(found.values)]
    if found.unit == durations.MINUTES and _are_few(len(np.unique(values)), len(values)):
        return Reading(CATEGORY)  # such as the starts of shifts
    if found.unit:
        return as_number(found)
    if not is_alone and (why := _numbering(column, values)):
        return Reading(None, why)
    if sign := code_sign(column, found):
        return _as_codes(column, sign)
    if dates.are_compact_dates(column.name, values):
        return Reading(DATE, "written as a number; see --numeric")
    return Reading(NUMBER)


def as_number(found: numbers.Numbers) -> Reading:
    return Reading(NUMBER, f"in {found.unit}" if found.unit else "", found.unit)


def _are_few(distinct: int, rows: int) -> bool:
    return distinct <= FEW_VALUES and rows >= 2 * distinct


def _nearly_all_differ(distinct: int, rows: int) -> bool:
    return distinct > max(NEARLY_ALL * rows, FEW_VALUES / 2)


def _is_named_as_identifier(column: Column) -> bool:
    return column.name in column.header.unnamed or bool(_IDENTIFIER.fullmatch(column.name))


def _affix(text: str) -> str | None:
    """What surrounds the number in a quantity such as "12 kg" or "<0.5". None for other text."""
    match = _NUMBER_WITH_WORDS.fullmatch(unicodedata.normalize("NFKC", text))
    if match is None or not numbers.is_plain(match[2]):
        return None
    # A whole number after letters or "#" is more likely to be a name, such as A17.
    if match[2].isdigit() and re.search(r"[\w#]", match[1]):
        return None
    return re.sub(r"[-+\d.,]", "", match[1] + match[3]).strip()


def _with_words(column: Column, found: numbers.Numbers, is_word: Array) -> Reading:
    values = found.values[~np.isnan(found.values)]
    words = column.text().filter(pa.array(is_word))
    distinct_words = len(words.unique())
    distinct_numbers = len(np.unique(values))
    distinct = distinct_words + distinct_numbers
    rows = len(words) + len(values)
    word_share = len(words) / rows
    sample = words.unique()[:SAMPLE].to_pylist()
    if word_share > 0.5 and dates.are_dates(sample):
        return Reading(DATE)
    if sign := code_sign(column, found):
        return _as_codes(column, sign)
    affixes = [affix for affix in map(_affix, sample) if affix is not None]
    has_unit = len(affixes) >= NEARLY_ALL * len(sample) and len(set(affixes)) <= 2
    # Several words after a number, and not always the same, are rather an address.
    quantities = sum(has_unit or " " not in affix for affix in affixes)
    remark = "it mixes numbers and words" if len(values) else "its numbers have a unit" * has_unit
    has_more_numbers = distinct_numbers > distinct_words
    if distinct <= FEW_VALUES and word_share >= STRAY_SHARE and len(words) >= 2 * distinct_words:
        is_number = has_more_numbers and distinct_numbers > len(values) / 2
        return as_number(found) if is_number else Reading(CATEGORY, remark)
    if word_share < STRAY_SHARE or (has_more_numbers and distinct_words <= FEW_VALUES):
        return as_number(found)
    is_varied = _nearly_all_differ(distinct, rows)
    if is_varied and _is_named_as_identifier(column) and not (values % 1).any():
        return Reading(None, _BY_NAME)
    numeric_share = 1 - word_share * (1 - quantities / len(sample))
    # Whole numbers among words such as "PC 17599" are codes like them.
    codes = sum(bool(_CODE.fullmatch(text)) for text in sample)
    are_codes = codes >= NEARLY_ALL * len(sample) and not has_unit and not (values % 1).any()
    is_mostly_numeric = numeric_share >= 0.5 and distinct > FEW_VALUES and not are_codes
    if is_mostly_numeric or (has_unit and len(words) + distinct_numbers > FEW_VALUES / 4):
        if quantities < len(sample) / 2:
            return as_number(found)
        fix = f"Remove its unit or sign, or pass --categorical or --ignore {quoted(column.name)}."
        raise column.cell_error(is_word, "is not a plain number", fix)
    if not is_varied:
        return Reading(CATEGORY, remark)
    if word_share <= 0.5:
        return as_number(found)
    return Reading(None, "an identifier or free text: nearly every value differs")


def code_sign(column: Column, found: numbers.Numbers) -> str:
    """What shows that these whole numbers are codes. It is empty if they may be quantities."""
    is_number = np.isfinite(found.values)
    values = found.values[is_number]
    if found.unit or not len(values) or (values % 1).any():
        return ""
    if values.max() > EXACT_WHOLE and np.spacing(values.max()) > HARMLESS_ROUNDING * np.ptp(values):
        is_rounded = len(column.text().drop_null().unique()) > len(np.unique(values))
        return "more digits than a number holds" if is_rounded else ""
    if not (
        is_text(column.cells) and pc.match_substring_regex(column.cells, r"^\W*0\d").true_count
    ):
        return ""
    cells = column.text().filter(pa.array(is_number))
    texts = list(map(units.unguarded, cells.unique().to_pylist()))
    padded = sum(len(text) > 1 and text[0] == "0" for text in texts)
    # A few zeros among numbers of all lengths are slips.
    is_regular = len(set(map(len, texts))) == 1 or padded >= len(texts) / 2
    return "leading zeros" if is_regular and all(map(str.isdigit, texts)) else ""


def _as_codes(column: Column, sign: str) -> Reading:
    cells = column.text().drop_null()
    if not _nearly_all_differ(len(cells.unique()), len(cells)):
        return Reading(CATEGORY, f"codes, since they have {sign}; see --numeric")
    if _is_named_as_identifier(column):
        return Reading(None, _BY_NAME)
    raise column.error(
        f"its values have {sign}, as codes do, but nearly all differ, as amounts do. "
        f"Pass --numeric, --categorical or --ignore {quoted(column.name)}."
    )


def _numbering(column: Column, values: Array) -> str:
    """Why these numbers only name the rows, if they do."""
    if len(values) < FEW_VALUES / 4 or not np.isfinite(values).all() or (values % 1).any():
        return ""
    if _is_named_as_identifier(column) and len(np.unique(values)) >= NEARLY_ALL * len(values):
        return _BY_NAME
    is_count = len(values) >= FEW_VALUES and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return "it counts the rows" * bool(is_count)
