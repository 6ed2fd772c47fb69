"""Some rows of a user's table, with their cells as they were written."""

import copy
import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dualfit.data.layout import shifted
from dualfit.runtime.arrays import Array, Matrix, SparseMatrix, require_finite
from dualfit.tabular import durations, periods

Cells: TypeAlias = pa.Array
Frame: TypeAlias = Any  # a pandas or Polars frame, or a dict of columns: they share no type

MISSING = ("", "?", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")
ROW_NAMES = "row.names"  # as R calls the column that has no cell in the header
MOST_COLUMNS = 200_000  # of a table, before and after its categories are encoded
SHOWN_NAMES = 12  # in a message, which should stay within a few lines
SHOWN_CHARACTERS = 40  # of one name or cell, for the same reason
SUGGESTED_NAMES = 3  # in place of one that is not there
ROW_NAMES_FIX = f"If each row starts with its name, start the header with a cell {ROW_NAMES}."


class RowNames(Enum):
    """The evidence that rows which are one cell longer than their header start with a name."""

    NONE = auto()
    LIKELY = auto()  # words that all differ, or a count: but the extra cell might be the last
    SURE = auto()  # numbers in quotes beside bare ones, as only R writes them


@dataclass(frozen=True)
class Spelling:
    """How a file writes its cells. None is for what nothing has shown."""

    decimal: str | None = "."
    missing: tuple[str, ...] = MISSING
    day_first: bool | None = None
    doubts_points: bool = False  # whether, with no known decimal mark, 1.250 might be thousands

    @classmethod
    def after(cls, usual_decimal: str | None, missing: tuple[str, ...]) -> "Spelling":
        """Choose for a source that does not say, given the mark that a model was fitted with."""
        return cls(None, missing, doubts_points=True) if usual_decimal == "," else cls(".", missing)


def name_key(name: str) -> str:
    """Return what is shared by names that differ only in case, spacing or punctuation."""
    return re.sub(r"[\s_.()\[\]-]+", "", unicodedata.normalize("NFKC", name).casefold())


def quoted(text: str) -> str:
    return repr(text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 1] + "…")


def listed(texts: Sequence[str]) -> str:
    more = f" and {len(texts) - SHOWN_NAMES:,} more" if len(texts) > SHOWN_NAMES else ""
    return ", ".join(map(quoted, texts[:SHOWN_NAMES])) + more


class Header:
    """A source's columns. `locate` turns a row's number into words such as "line 7"."""

    def __init__(
        self, source: str, names: Sequence[str], spelling: Spelling, locate: Callable[[int], str]
    ) -> None:
        self.source = source
        self.spelling = spelling
        self.place: Callable[[int], str] = lambda row: f"{source}, {locate(int(row))}"
        self.names = [name.strip() or f"column{k}" for k, name in enumerate(names, 1)]
        self.unnamed = {self.names[k] for k, name in enumerate(names) if not name.strip()}
        self.unread: dict[str, str] = {}  # what the source has besides its columns, and why
        self.nominal: set[str] = set()  # the columns that the source declares to be categories
        self.row_names = RowNames.NONE  # unless the first name was not written, but inferred
        self._index_names()

    def _index_names(self) -> None:
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._exact[name].append(position)
            self._loose[name_key(name)].append(position)

    def extended(self, names: Sequence[str]) -> "Header":
        """Return the same header, with more columns at its end."""
        header = copy.copy(self)
        header.names = [*self.names, *names]
        header._index_names()
        return header

    def positions(self, name: str) -> list[int]:
        return self._exact.get(name) or self._loose.get(name_key(name), [])

    def _suggestion(self, name: str) -> str:
        """Spell out the likely names, where the list of columns would be cut short."""
        if (
            len(self.names) <= SHOWN_NAMES
            and max(map(len, self.names), default=0) <= SHOWN_CHARACTERS
        ):
            return ""
        key = name_key(name)
        alike = [known for known in self._loose if key in known][:SUGGESTED_NAMES]
        alike = alike or difflib.get_close_matches(key, self._loose, SUGGESTED_NAMES)
        names = (repr(self.names[self._loose[known][0]]) for known in alike)
        return f"Did you mean {' or '.join(names)}? " if alike else ""

    def position(self, name: str) -> int:
        found = self.positions(name)
        if not found:
            raise ValueError(
                f"{self.source}: there is no column {quoted(name)}. {self._suggestion(name)}"
                f"The columns are {listed(self.names)}."
            )
        if len(found) > 1:
            raise ValueError(
                f"{self.source}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"{quoted(name)}. Rename one."
            )
        return found[0]


@dataclass(frozen=True)
class Table:
    header: Header
    columns: list[Cells]
    rows: Array  # their numbers in the source
    matrix: SparseMatrix = None  # the features of LIBSVM's text, whose one column is the label

    @classmethod
    def of_frame(cls, frame: Frame, spelling: Spelling, wanted: Sequence[str]) -> "Table":
        """Read a pandas or Polars frame, or a dict. Columns that are not `wanted` stay unread."""
        keys = set(map(name_key, wanted))
        try:
            names = list(frame) if isinstance(frame, Mapping) else list(frame.columns)
            used = [name for name in names if name_key(str(name)) in keys]
            table = pa.table(
                {n: pa.array(frame[n], from_pandas=True) for n in used}
                if isinstance(frame, Mapping)
                else frame[used]
            )
        except (AttributeError, TypeError, ValueError, OverflowError, NotImplementedError) as error:
            raise ValueError(f"Expected a data frame or a dict of columns: {error}") from None
        order = list(map(str, [*used, *(name for name in names if name not in used)]))
        header = Header("the table", order, spelling, "row {}".format)
        return cls(header, plain_columns(table)[: len(used)], np.arange(len(table)))

    @classmethod
    def joined(cls, parts: Sequence["Table"]) -> "Table":
        """Join parts that are alike, but may come from several sources."""
        headers = [part.header for part in parts]
        source_rows = np.concatenate([part.rows for part in parts])
        by_column = zip(*(part.columns for part in parts), strict=True)
        columns = list(map(pa.concat_arrays, by_column))
        if all(header is headers[0] for header in headers):
            return cls(headers[0], columns, source_rows)
        ends = np.cumsum([len(part.rows) for part in parts])

        def place(row: int) -> str:
            return headers[np.searchsorted(ends, row, "right")].place(source_rows[row])

        header = copy.copy(headers[0])
        header.place = place
        return cls(header, columns, np.arange(len(source_rows)))

    def is_like(self, other: "Table") -> bool:
        return (
            self.header.names == other.header.names
            and self.header.spelling == other.header.spelling
            and [cells.type for cells in self.columns] == [cells.type for cells in other.columns]
        )

    @classmethod
    def of_matrix(cls, X: Matrix, first_index: int) -> "Table":
        """Take X as if it came from LIBSVM's text, in which the first column has this index."""
        X = sparse.csr_array(X, dtype=np.float64)
        require_finite(X, "X")
        header = Header("the matrix", [], Spelling(), "row {}".format)
        return cls(header, [], np.arange(X.shape[0]), shifted(X, first_index))

    def column(self, name: str) -> "Column":
        position = self.header.position(name)
        return Column(self.header, self.header.names[position], self.columns[position], self.rows)

    def take(self, rows: slice) -> "Table":
        matrix = None if self.matrix is None else self.matrix[rows]
        return Table(self.header, [cells[rows] for cells in self.columns], self.rows[rows], matrix)

    def filter(self, keep: Array) -> "Table":
        if keep.all():
            return self
        mask = pa.array(keep)
        matrix = None if self.matrix is None else self.matrix[keep]
        return Table(self.header, [c.filter(mask) for c in self.columns], self.rows[keep], matrix)


@dataclass(frozen=True)
class Column:
    header: Header
    name: str
    cells: Cells
    rows: Array

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> "Column":
        is_mixed = len({part.cells.type for part in parts}) > 1
        cells = [as_text(part.cells) if is_mixed else part.cells for part in parts]
        whole = Table.joined(
            [Table(p.header, [c], p.rows) for p, c in zip(parts, cells, strict=True)]
        )
        return cls(whole.header, parts[0].name, whole.columns[0], whole.rows)

    @property
    def is_numeric(self) -> bool:
        return holds_numbers(self.cells)

    @property
    def is_nominal(self) -> bool:
        """Tell whether the source declares the cells to be categories, even if numbers."""
        return self.name in self.header.nominal

    def text(self, missing: Sequence[str] = ()) -> Cells:
        """Return the cells without the spaces around them, and null where they are missing."""
        try:
            text = pc.utf8_trim_whitespace(as_text(self.cells))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise self.error(
                f"its type, {self.cells.type}, cannot be used. Pass --ignore."
            ) from None
        markers = pa.array([*missing, *self.header.spelling.missing], pa.large_string())
        is_missing = pc.is_in(text, markers)
        return pc.if_else(is_missing, None, text) if is_missing.true_count else text

    def shown(self, row: int) -> str:
        """Return one cell, for a message."""
        return str(as_text(self.cells[row : row + 1])[0].as_py())

    def error(self, cause: str, row: int | None = None) -> ValueError:
        place = self.header.source if row is None else self.header.place(self.rows[row])
        return ValueError(f"{place}, column {quoted(self.name)}: {cause}")

    def cell_error(self, is_bad: Array, cause: str, fix: str) -> ValueError:
        row = int(is_bad.argmax())
        count = np.count_nonzero(is_bad)
        others = f", like {count - 1:,} more" if count > 1 else ""
        return self.error(f"{quoted(self.shown(row))} {cause}{others}. {fix}", row)


def plain_columns(table: pa.Table | pa.RecordBatch) -> list[Cells]:
    """Return the columns in the types that the rest of the code knows."""
    columns = list(map(plain, table.columns))
    for k, field in enumerate(table.schema):
        if frequency := periods.frequency(field):
            columns[k] = periods.starts(columns[k], frequency)
    return columns


def plain(cells: Cells) -> Cells:
    """Return the cells in one piece, and neither as a dictionary nor as views."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if pa.types.is_dictionary(cells.type):
        return plain(cells.dictionary).take(cells.indices)
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    if pa.types.is_binary_view(cells.type):
        return cells.cast(pa.large_binary())
    return cells


def is_text(cells: Cells) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def holds_numbers(cells: Cells) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(cells.type) for test in tests)


def as_text(cells: Cells) -> Cells:
    """Write each cell with all its digits, and with its unit."""
    if pa.types.is_duration(cells.type):
        cells = durations.as_text(cells)
    text = cells.cast(pa.large_string())
    if pa.types.is_decimal(cells.type) and pc.match_substring(text, "E").true_count:
        # Arrow writes a small decimal as 0E-10.
        return pa.array([cell and f"{Decimal(cell):f}" for cell in text.to_pylist()], text.type)
    return text


def as_numpy(cells: Cells) -> Array:
    return np.asarray(cells.to_numpy(zero_copy_only=False))
