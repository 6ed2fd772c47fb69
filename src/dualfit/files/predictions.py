"""Predictions as CSV that a spreadsheet opens as data, never as formulas."""

import re
from collections.abc import Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from dualfit.runtime.text import printable
from dualfit.tabular.table import Cells, as_text, holds_numbers

_FORMULA = r"^\s*[-=+@]\s*\S"
_NUMBER = r"^[-+][0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?$"


def as_field(cells: Cells) -> Cells:
    """Turn any column into text that is ready to stand between commas."""
    try:
        text = as_text(cells).cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # such as lists, or UUIDs
        text = pa.array(
            ["" if cell is None else str(cell) for cell in cells.to_pylist()], pa.string()
        )
    if holds_numbers(cells):
        return text
    is_number = pc.match_substring_regex(text, _NUMBER)
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), is_number)
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, '[",;\t\r\n]'), in_quotes, text)


def rows_text(fields: Sequence[Cells]) -> bytes:
    lines = pc.binary_join_element_wise(*fields, ",")
    if len(fields) == 1:  # readers skip a blank line, which would shift the later rows
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    return bytes(whole[0].as_buffer()) + b"\n"


def header_text(names: Sequence[str]) -> bytes:
    return rows_text([as_field(pa.array([name])) for name in names])


def write(file: IO[bytes], text: bytes) -> None:
    if file.isatty():
        text = re.sub(".+", lambda line: printable(line[0]), text.decode()).encode()
    file.write(text)
