"""Decide from its first rows what a column holds, or why it cannot be a feature."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dualfit.runtime.arrays import Array
from dualfit.tabular import dates, durations, identifiers, numbers
from dualfit.tabular.codes import FEW_VALUES, are_few, code_sign
from dualfit.tabular.dates import NEARLY_ALL, SAMPLE
from dualfit.tabular.table import ROW_NAMES, Column, is_text, quoted

NUMBER = "number"
DATE = "date"
CATEGORY = "category"
TEXT = "text"

FEWEST_VALUES = 5  # fewer show no pattern, such as a unit or a numbering
STRAY_SHARE = 0.1  # more words than this among a few numbers are no slips, as in 1, 2, 3, "4+"
SLOT_MINUTES = 15  # the times of a timetable are multiples of this
_IDENTIFIER = re.compile(
    r"(?i:(.*[\s_.-])?(id|uid|uuid|idx|index|key|no\.?|nr\.?)|row(id|names?|.?num(ber)?)?|unnamed.*|#)"
    r"|.*[a-z](Id|ID)|.*(编号|序号|番号)|__index_level_\d+__"
)
_NUMBER_WITH_WORDS = re.compile(
    r"(\D{0,8}?)(\d(?:[\d.,\s]*\d)?)(?:[eEdD][-+]?\d+)?(\s*±.*|\D{0,16})"
)
# As programs print numbers: np.float64(1.5), Decimal('1.5') and 1_234_567.
_PRINTED = re.compile(
    r"(\w+\.)?(float\d*|u?int\d*|tensor|array|Decimal)\(['\[]?[-+]?\.?\d.*\)"
    r"|[-+]?[1-9]\d{0,2}(_\d{3})+(\.\d*)?"
)
# Several numbers that make one measurement: 3/7, 5'11", or 1.5 (1.2, 1.8).
_COMPOUND = re.compile(r"""[-+]?((\d+ )?\d+/\d+|\d+' ?[\d.]+"?|\d+\.\d+[^.\w]\W*\d[\d\W]*j?)""")
_LETTERED = re.compile(r"\d+[a-dA-D]|[A-Za-z]\d+|\d\d?(, \d\d?)+")  # 207a, c168 or "1, 5, 8"
_CODE = re.compile(r"(?=.*[A-Z])(?=.*\d)[A-Z\d ./-]+")
_BY_NAME = "an identifier, by its name and its values"
_REPEATED = "an identifier, with few rows to each value; see --categorical"


class Reading(NamedTuple):
    kind: str | None  # None if the column is left out
    remark: str = ""
    unit: str = ""


def read_as(column: Column, is_alone: bool) -> Reading:
    """Decide the column's kind. Cells that do not fit it are reported when it is read."""
    if dates.is_dated(column.cells):
        return Reading(DATE)
    if pa.types.is_boolean(column.cells.type) or column.is_nominal:
        return Reading(CATEGORY)
    if column.name == ROW_NAMES:
        return Reading(None, "it names the rows")
    found = numbers.parse(column)
    if found.is_word is not None:
        return _with_words(column, found, found.is_word)
    values = found.values[~np.isnan(found.values)]
    if is_text(column.cells) and _are_time_slots(values, found.unit):
        return Reading(CATEGORY, "times that repeat; see --numeric")
    if not (is_alone or found.unit) and (why := _numbering(column, values)):
        return Reading(None, why)
    if sign := code_sign(column, found):
        return _as_codes(column, sign)
    if found.unit:
        return as_number(found)
    if dates.are_compact_dates(column.name, values):
        return Reading(DATE, "written as a number; see --numeric")
    return Reading(NUMBER)


def as_number(found: numbers.Numbers) -> Reading:
    return Reading(NUMBER, f"in {found.unit}" if found.unit else "", found.unit)


def _are_time_slots(values: Array, unit: str) -> bool:
    """Tell whether these are such as the starts of shifts, or the hours of the day."""
    if unit not in (durations.MINUTES, durations.SECONDS):
        return False
    minutes = np.unique(values) / (60 if unit == durations.SECONDS else 1)
    if unit == durations.MINUTES and are_few(len(minutes), len(values)):
        return True
    hours = minutes / 60
    are_repeated = 0 < 2 * len(minutes) <= len(values)
    cover_a_day = are_repeated and hours[0] >= 0 and 12 <= hours[-1] <= 24
    return bool(cover_a_day and not (minutes % SLOT_MINUTES).any())


def _nearly_all_differ(distinct: int, rows: int) -> bool:
    return distinct > max(NEARLY_ALL * rows, FEW_VALUES / 2)


def _is_named_as_identifier(column: Column) -> bool:
    return column.name in column.header.unnamed or bool(_IDENTIFIER.fullmatch(column.name))


def _affix(text: str) -> str | None:
    """Return what surrounds the number in "12 kg" or "<0.5", or None for other text."""
    if _PRINTED.fullmatch(text):
        return ""
    match = _NUMBER_WITH_WORDS.fullmatch(unicodedata.normalize("NFKC", text))
    if match is None or not numbers.is_plain(match[2]):
        return None
    # A whole number after letters or "#" is more likely to be a name, such as A17.
    if match[2].isdigit() and re.search(r"[\w#]", match[1]):
        return None
    return re.sub(r"[-+\d.,]", "", match[1] + match[3]).strip()


def _with_words(column: Column, found: numbers.Numbers, is_word: Array) -> Reading:
    """Decide the kind of a column in which some cells are not numbers."""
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
    affixes = [affix for affix in map(_affix, sample) if affix is not None]
    has_unit = len(affixes) >= NEARLY_ALL * len(sample) and len(set(affixes)) <= 2
    is_varied = _nearly_all_differ(distinct, rows)
    may_be_text = word_share > 0.5 and not has_unit and (is_varied or distinct > FEW_VALUES)
    if may_be_text and identifiers.is_free_text(column.name, sample, distinct, rows):
        return Reading(TEXT)
    if sign := code_sign(column, found):
        return _as_codes(column, sign)
    # A slip does not repeat, but a code such as 207a does, like the whole numbers around it.
    is_repeated = len(words) >= 2 * distinct_words and len(values) >= 2 * distinct_numbers > 0
    if is_repeated and not (values % 1).any() and all(map(_LETTERED.fullmatch, sample)):
        return _as_codes(column, "letters or lists among them")
    # Several words after a number, and not always the same, are rather an address.
    quantities = sum(has_unit or " " not in affix for affix in affixes)
    remark = ""
    if len(values):
        remark = "it mixes numbers and words"
    elif has_unit:
        remark = "its numbers have a unit"
    has_more_numbers = distinct_numbers > distinct_words
    if distinct <= FEW_VALUES and word_share >= STRAY_SHARE and len(words) >= 2 * distinct_words:
        is_number = has_more_numbers and distinct_numbers > len(values) / 2
        return as_number(found) if is_number else Reading(CATEGORY, remark)
    if word_share < STRAY_SHARE or (has_more_numbers and distinct_words <= FEW_VALUES):
        return as_number(found)
    if is_varied and _is_named_as_identifier(column) and not (values % 1).any():
        return Reading(None, _BY_NAME)
    numeric_share = 1 - word_share * (1 - quantities / len(sample))
    # Whole numbers among words such as "PC 17599" are codes like them.
    codes = sum(1 for text in sample if _CODE.fullmatch(text))
    are_codes = codes >= NEARLY_ALL * len(sample) and not has_unit and not (values % 1).any()
    is_mostly_numeric = numeric_share >= 0.5 and distinct > FEW_VALUES and not are_codes
    if is_mostly_numeric or (has_unit and len(words) + distinct_numbers > FEWEST_VALUES):
        if quantities < len(sample) / 2:
            return as_number(found)
        raise _not_plain(column, is_word)
    if not is_varied:
        is_identifier = identifiers.are_individuals(column.name, sample, distinct, rows)
        return Reading(None, _REPEATED) if is_identifier else Reading(CATEGORY, remark)
    if word_share <= 0.5:
        return as_number(found)
    if sum(1 for text in sample if _COMPOUND.fullmatch(text)) > len(sample) / 2:
        raise _not_plain(column, is_word)
    return Reading(None, "an identifier: nearly every value differs; see --text")


def _not_plain(column: Column, is_word: Array) -> ValueError:
    fix = f"Remove its unit or sign, or pass --categorical or --ignore {quoted(column.name)}."
    return column.cell_error(is_word, "is not a plain number", fix)


def _as_codes(column: Column, sign: str) -> Reading:
    cells = column.text().drop_null()
    distinct = len(cells.unique())
    if not _nearly_all_differ(distinct, len(cells)):
        if identifiers.are_repeated_keys(column.name, distinct, len(cells)):
            return Reading(None, _REPEATED)
        return Reading(CATEGORY, f"codes, since they have {sign}; see --numeric")
    if _is_named_as_identifier(column):
        return Reading(None, _BY_NAME)
    raise column.error(
        f"its values have {sign}, as codes do, but nearly all differ, as amounts do. "
        f"Pass --numeric, --categorical or --ignore {quoted(column.name)}."
    )


def _numbering(column: Column, values: Array) -> str:
    """Say why these numbers only name the rows, if they do."""
    if len(values) < FEWEST_VALUES or not np.isfinite(values).all() or (values % 1).any():
        return ""
    distinct = len(np.unique(values))
    if _is_named_as_identifier(column) and distinct >= NEARLY_ALL * len(values):
        return _BY_NAME
    if identifiers.are_repeated_keys(column.name, distinct, len(values)):
        return _REPEATED
    is_count = len(values) >= FEW_VALUES and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return "it counts the rows" if is_count else ""
