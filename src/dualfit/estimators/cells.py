"""Refuse the cells that a conversion to floats would misread without a word.

It reads a date or a duration as a count of whatever unit it happens to have, NaT as -9.2e18, and
a masked cell as the value under the mask.
"""

import datetime
import itertools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dualfit.runtime.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this size
LEAST_STEPS = 1000  # a column must span this many of float64's steps, or rounding reshapes it

_NUMBER_KINDS = ("f", "i", "u", "b")
_PLAIN_TYPES = frozenset({float, int, bool, str, np.float64, np.float32})
_PANDAS_MISSING = {"NaTType": "NaT", "NAType": "pd.NA, which is like NaN"}
_FILL_IN = "Fill in or drop the missing values."


def require_numbers(values: object, name: str, *, distinct: bool = False) -> None:
    """Refuse times and missing cells, and if `distinct`, integers that float64 would merge."""
    for place, array in _arrays(values, name):
        _require_unmasked(array, place)
        if array.dtype.kind in "mMO":
            _require_no_times(array, place)
            _require_present(array, place)
        elif distinct and array.dtype.kind in "iu" and array.itemsize == 8:
            _require_distinct(array, place)


def require_labels(values: object, name: str) -> None:
    """Refuse missing labels. Dates may be labels."""
    for place, array in _arrays(values, name):
        _require_unmasked(array, place)
        _require_present(array, place)


def _arrays(values: object, name: str) -> Iterator[tuple[str, Array]]:
    """Yield the parts that may not be plain floats, each with its name in a message."""
    if isinstance(values, np.ndarray) and values.dtype.names:
        for field in values.dtype.names:
            yield from _arrays(values[field], f"Field {field!r} of {name}")
    elif isinstance(values, np.ndarray):
        yield name, values
    elif isinstance(values, list | tuple):
        yield from _listed_arrays(values, name)
    elif (columns := _columns(values)) is not None:
        for label, column in columns:
            plain = label.item() if isinstance(label, np.number) else label
            yield f"Column {plain!r} of {name}", np.asarray(column)
    elif hasattr(values, "__array__") and not sparse.issparse(values):
        is_float = getattr(getattr(values, "dtype", None), "kind", None) == "f"
        if not is_float:  # it may lie in a file, which need not be read twice
            yield name, np.asanyarray(values)


def _columns(table: Any) -> Iterator[tuple[object, ArrayLike]] | None:
    """Name the columns of a pandas, Polars or Arrow table that are not floats.

    The result is None for anything but a table.
    """
    if hasattr(table, "iloc") and table.ndim == 2:
        return ((table.columns[k], table.iloc[:, k]) for k in _doubtful_columns(table))
    if hasattr(table, "get_columns"):
        return ((part.name, part) for part in table.get_columns() if not part.dtype.is_float())
    if hasattr(table, "column_names") and hasattr(table, "columns"):
        named = zip(table.column_names, table.columns, strict=True)
        return ((label, part) for label, part in named if part.type not in ("float", "double"))
    return None


def _doubtful_columns(frame: "pd.DataFrame") -> Array:
    """Find the columns to check. Taking one is slow, so modest integers are skipped too."""
    kinds = np.array([dtype.kind for dtype in frame.dtypes], str)
    is_doubtful = ~np.isin(kinds, _NUMBER_KINDS)
    if len(frame) and (is_integer := np.isin(kinds, ("i", "u"))).any():
        first_row = frame.iloc[:1].to_numpy(object, na_value=0)[0]
        is_doubtful[is_integer] = _may_be_huge(first_row[is_integer])
    return np.flatnonzero(is_doubtful)


def _may_be_huge(first_row: Array) -> Array:
    """Flag the columns that may be huge and narrow. Such a column is huge in every row."""
    return (first_row > EXACT_INTEGERS // 2) | (first_row < -EXACT_INTEGERS // 2)


def _listed_arrays(rows: list[Any] | tuple[Any, ...], name: str) -> Iterator[tuple[str, Array]]:
    """Yield the parts of a list of rows, as `_arrays` does.

    NumPy would drop the masks of listed rows, and make text of what stands beside text.
    """
    types = set(map(type, rows))
    if types <= {list, tuple}:
        types = set(map(type, itertools.chain.from_iterable(rows)))
    if types == {int} and _may_be_huge(np.array(rows[0], object, ndmin=1)).any():
        yield name, np.asarray(rows)
    if types <= _PLAIN_TYPES:
        return
    if all(hasattr(row, "__len__") and getattr(row, "ndim", 1) for row in rows):
        for number, row in enumerate(rows):
            if not (type(row) is np.ndarray and row.dtype.kind in _NUMBER_KINDS):
                yield from _arrays(row, f"Row {number} of {name}")
    else:
        yield name, np.fromiter(rows, object, len(rows))


def _require_unmasked(array: Array, place: str) -> None:
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise ValueError(
            f"{place} has masked values{_position(np.ma.getmaskarray(array))}. Drop those rows, "
            "or fill them in with .filled(value)."
        )


def _require_present(array: Array, place: str) -> None:
    """Refuse NaT and pd.NA. NaN is left to the check that every number is finite."""
    if array.dtype.kind in "mM" and (is_missing := np.isnat(array)).any():
        raise ValueError(f"{place} contains NaT{_position(is_missing)}. {_FILL_IN}")
    if array.dtype.kind == "O" and any(map(_may_be_missing, set(map(type, array.flat)))):
        for index, cell in enumerate(array.flat):
            if word := _missing_word(cell):
                is_this = np.arange(array.size).reshape(array.shape) == index
                raise ValueError(f"{place} contains {word}{_position(is_this)}. {_FILL_IN}")


def _may_be_missing(kind: type) -> bool:
    is_numpy = issubclass(kind, np.datetime64 | np.timedelta64 | np.ma.MaskedArray)
    return is_numpy or kind.__name__ in _PANDAS_MISSING


def _missing_word(cell: object) -> str | None:
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return "NaT" if np.isnat(cell) else None
    if isinstance(cell, np.ma.MaskedArray):
        return "masked values" if np.ma.is_masked(cell) else None
    return _PANDAS_MISSING.get(type(cell).__name__)


def _require_no_times(array: Array, place: str) -> None:
    dates: tuple[type, ...] = (np.datetime64, datetime.date, datetime.time)
    durations: tuple[type, ...] = (np.timedelta64, datetime.timedelta)
    if pandas := sys.modules.get("pandas"):
        dates += (pandas.Period,)
        durations += (pandas.DateOffset,)
    is_object = array.dtype.kind == "O"
    types = set(map(type, array.flat)) if is_object else {array.dtype.type}
    for kinds, word, example in (
        (dates, "dates or times (datetime)", "(t - start)"),
        (durations, "durations (timedelta)", "t"),
    ):
        if not any(issubclass(kind, kinds) for kind in types):
            continue
        if is_object and array.ndim == 2:
            index = next(k for k, cell in enumerate(array.flat) if isinstance(cell, kinds))
            place = f"Column {index % array.shape[1]} of {place}"
        raise ValueError(
            f"{place} holds {word}, which have no fixed value as numbers. Convert them to a unit "
            f"of your choice, such as days: {example} / np.timedelta64(1, 'D'). "
            "Fill in or drop any NaT."
        )


def _require_distinct(array: Array, place: str) -> None:
    if not array.size or array.ndim not in (1, 2):
        return
    columns = array.reshape(len(array), -1)
    for k in np.flatnonzero(_may_be_huge(columns[0])):
        low = int(columns[:, k].min())
        high = int(columns[:, k].max())
        size = max(-low, high)
        if size > EXACT_INTEGERS and 0 < high - low < LEAST_STEPS * np.spacing(float(size)):
            where = f"Column {k} of {place}" if array.ndim == 2 else place
            raise ValueError(
                f"{where} holds integers near {size:.1e} that are too close together for "
                f"float64, which would round their differences away. Subtract {low} from them."
            )


def _position(flags: Array) -> str:
    """Say where the first flag is set."""
    first = np.unravel_index(np.argmax(flags), flags.shape)
    if len(first) == 2:
        return f", first at row {first[0]} and column {first[1]}"
    return f", first at position {first[0]}" if first else ""
