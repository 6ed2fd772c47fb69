"""Decide from its first rows what a column holds, or why it cannot be a feature."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dualfit.runtime.arrays import Array
from dualfit.tabular import dates, numbers
from dualfit.tabular.table import Column, quoted

NUMBER, DATE, CATEGORY = "number", "date", "category"
FEW_VALUES = 20  # so many distinct values make plain categories
NEARLY_ALL = 0.9
STRAY_SHARE = 0.1  # more words than this among a few numbers are no slips, as in 1, 2, 3, "4+"
SAMPLE = 300
_IDENTIFIER = re.compile(
    r"(?i:(.*[\s_.-])?(id|uid|uuid|idx|index|key|no\.?|nr\.?)|row(id|names?|.?num(ber)?)?|unnamed.*|#)"
    r"|.*[a-z](Id|ID)|.*(编号|序号|番号)|__index_level_\d+__"
)
_ADORNED = re.compile(r"[-+(]*\s*[$€£¥]?\s*[-+]?\d[\d.,\s]*(\s*[^\d\s][^\d]{0,8})?")


class Reading(NamedTuple):
    kind: str | None  # None if the column is left out
    remark: str = ""


def read_as(column: Column, is_alone: bool) -> Reading:
    """Cells that do not fit the kind are reported later, when the column is read."""
    if dates.is_dated(column.cells):
        return Reading(DATE)
    if pa.types.is_boolean(column.cells.type):
        return Reading(CATEGORY)
    values, is_word = numbers.parse(column)
    values = values[~np.isnan(values)]
    if is_word is None:
        return (
            Reading(None, why) if (why := _numbering(column, values, is_alone)) else Reading(NUMBER)
        )
    words = column.text().filter(pa.array(is_word))
    distinct, counted = words.unique(), len(np.unique(values))
    sample = distinct[:SAMPLE].to_pylist()
    share = len(words) / (len(words) + len(values))
    if sum(bool(dates.fields(text)) for text in sample) > len(sample) / 2 and share > 0.5:
        return Reading(DATE)
    adorned = [text for text in sample if _ADORNED.fullmatch(unicodedata.normalize("NFKC", text))]
    affixes = {re.sub(r"[-+\d.,\s]", "", text) for text in adorned}
    has_unit = len(adorned) >= NEARLY_ALL * len(sample) and len(affixes) <= 2
    remark = "it mixes numbers and words" if counted else "its numbers have a unit" * has_unit
    if (
        counted + len(distinct) <= FEW_VALUES
        and share >= STRAY_SHARE
        and len(words) >= 2 * len(distinct)
    ):
        if counted > len(distinct) and counted > len(values) / 2:
            return Reading(NUMBER)
        return Reading(CATEGORY, remark)
    if share < STRAY_SHARE or (counted > len(distinct) and len(distinct) <= FEW_VALUES):
        return Reading(NUMBER)
    if has_unit and len(words) + counted > FEW_VALUES / 4:
        raise column.cell_error(
            is_word,
            "is not a plain number",
            f"Remove its unit or sign, or pass --categorical or --ignore {quoted(column.name)}.",
        )
    if counted + len(distinct) > max(NEARLY_ALL * (len(words) + len(values)), FEW_VALUES / 2):
        return Reading(None, "an identifier or free text: nearly every value differs")
    return Reading(CATEGORY, remark)


def _numbering(column: Column, values: Array, is_alone: bool) -> str:
    """Why these numbers only name the rows, if they do."""
    if (
        is_alone
        or len(values) < FEW_VALUES / 4
        or not np.isfinite(values).all()
        or (values % 1).any()
    ):
        return ""
    is_named_so = column.name in column.header.unnamed or _IDENTIFIER.fullmatch(column.name)
    if is_named_so and len(np.unique(values)) >= NEARLY_ALL * len(values):
        return "an identifier, by its name and its values"
    is_count = len(values) >= FEW_VALUES and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return "it counts the rows" * bool(is_count)
