"""Turn rows of typed values into the cells that a CSV of the same table would have.

A column of a sheet or of JSON may mix numbers, numbers stored as text, and words. As text, they all
meet the one set of rules in `tabular`, so a model does not depend on the format of its file.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa

from dualfit.files.delimited import Dialect
from dualfit.tabular import durations
from dualfit.tabular.numbers import is_plain, marks_shown
from dualfit.tabular.table import Cells, Header, Spelling, Table

BATCH_CELLS = 2**18  # few, since each is a Python object until its batch is complete
SPELLING_ROWS = 1000  # that show how numbers stored as text are written, as in delimited text
LARGEST_WHOLE = 1e16  # from here on, a float does not hold every digit

Values = Sequence[object]


def spelling(rows: Iterable[Values], dialect: Dialect) -> Spelling:
    """Settle on the decimal mark of the numbers that are stored as text."""
    marks: set[str] = set()
    has_commas = False
    for column in zip(*itertools.islice(rows, SPELLING_ROWS), strict=True):
        # A typed number shows that its column holds numbers, but not how the text writes them.
        texts = [value if isinstance(value, str) else "0" for value in column if value is not None]
        marks |= marks_shown(texts)
        has_commas |= any("," in text and is_plain(text.strip()) for text in texts)
    usual = dialect.spelling()
    if dialect.decimal:
        return usual
    if "." in marks or "," in marks:
        return replace(usual, decimal="." if "." in marks else ",")
    is_in_doubt = has_commas or ("?" in marks and usual.doubts_points)
    return replace(usual, decimal=None if is_in_doubt else ".")


def as_text(value: object, decimal: str | None = ".") -> str | None:
    """Write one value, and a number with every digit and with this `decimal` mark."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return _number(value, decimal)
    if isinstance(value, timedelta):
        return str(durations.as_text(pa.array([value]))[0])
    return str(value)


def _number(value: float, decimal: str | None) -> str:
    if value.is_integer() and abs(value) < LARGEST_WHOLE:
        return str(int(value))
    text = repr(value)
    if decimal is None and "." in text:  # with an exponent alone, it suits either mark
        sign, digits, exponent = Decimal(text).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    return text.replace(".", decimal or ".")


def _cells(values: Values, decimal: str | None) -> Cells:
    if list in set(map(type, values)):  # a list is no cell, and its type has it refused if used
        return pa.nulls(len(values), pa.list_(pa.null()))
    return pa.array([as_text(value, decimal) for value in values], pa.string())


def batches(header: Header, numbered_rows: Iterator[tuple[int, Values]]) -> Iterator[Table]:
    """Gather rows, each with its number in the source, into tables."""
    height = BATCH_CELLS // len(header.names) + 1
    while batch := list(itertools.islice(numbered_rows, height)):
        numbers, rows = zip(*batch, strict=True)
        columns = [_cells(values, header.spelling.decimal) for values in zip(*rows, strict=True)]
        yield Table(header, columns, np.array(numbers))
