"""CSV and its kin: read the cells as text, in batches."""

import csv
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dualfit.files.delimited_layout import Layout, Row, are_data, find_layout, is_full
from dualfit.files.text_lines import LONGEST_LINE, TextLines
from dualfit.runtime.arrays import Array
from dualfit.tabular.numbers import is_plain, marks_shown
from dualfit.tabular.table import (
    MISSING,
    ROW_NAMES_FIX,
    Cells,
    Header,
    Spelling,
    Table,
    as_numpy,
    quoted,
)

# The layout is tried in several ways on the first lines, so they are limited in number and size.
HEAD_LINES = 1000
HEAD_CHARACTERS = 2**20
FEWEST_HEAD_LINES = 6  # however long they are: a title, the header and a few rows
BLOCK_BYTES = 2**22  # that Arrow reads at a time: enough to outweigh the Python for each batch
BLOCK_LINES = 64  # that a block should hold at least, since a wide batch costs more Python
LARGEST_BLOCK = 4 * LONGEST_LINE  # a character takes up to four bytes
PADDED_BATCH_CELLS = 2**18  # few, since each is a Python string until its batch is complete

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class Dialect(NamedTuple):
    """What the user says of a file. None is to be found out."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    has_header: bool = True
    has_quotes: bool = True
    missing: tuple[str, ...] = MISSING
    day_first: bool | None = None
    usual_decimal: str | None = None  # that of the table that the model was fitted on
    sheet: str | None = None  # of a workbook: its name, or its position from 1

    def spelling(self) -> Spelling:
        """Return the spelling to assume before anything has been seen of the cells."""
        spelling = Spelling.after(self.usual_decimal, self.missing)
        return replace(spelling, decimal=self.decimal or spelling.decimal, day_first=self.day_first)


def _spelling(layout: Layout, dialect: Dialect) -> Spelling:
    """Settle on one decimal mark for the file, if its number columns agree on one."""
    separator = layout.splitting.separator if len(layout.names) > 1 else ""
    marks = set().union(*map(marks_shown, itertools.zip_longest(*layout.rows, fillvalue="")))
    doubts_points = separator == ";" or "," in marks or dialect.usual_decimal == ","
    if "." in marks or (separator == "," and not doubts_points):
        decimal: str | None = "."
    elif "," in marks:  # between commas, a point that is not quoted is likely to be a decimal one
        decimal = None if separator == "," and "?" in marks else ","
    elif not separator and dialect.usual_decimal == "." and _commas_may_be_thousands(layout):
        decimal = "."
    else:
        decimal = "," if separator == ";" and dialect.usual_decimal == "," else None
    return Spelling(dialect.decimal or decimal, dialect.missing, dialect.day_first, doubts_points)


def _commas_may_be_thousands(layout: Layout) -> bool:
    """Tell whether a lone column's commas are as in training.

    That holds for "1,200" in quotes and for $1,200. A bare 1,200 may be a fraction.
    """
    cells = (cell.strip() for row in layout.rows for cell in row if "," in cell)
    return layout.splitting.separator == "," or not any(map(is_plain, cells))


class DelimitedFile:
    def __init__(self, plain: Path, name: str, dialect: Dialect, wanted: Collection[str]) -> None:
        """Find the file's layout. `wanted` are names that the header is expected to have."""
        self._path = plain
        self._name = name
        self._dialect = dialect
        self._text = TextLines(plain, name, dialect.encoding)
        lines = self._first_lines()
        if not "".join(lines).strip():
            raise ValueError(f"{name}: the file is empty.")
        self._layout = layout = find_layout(
            lines, wanted, dialect.separator, dialect.has_header, dialect.has_quotes
        )
        self._splitting = layout.splitting
        self._longest_first_line = max(map(len, lines))
        self.header = Header(name, layout.names, _spelling(layout, dialect), self._locate)
        self.header.row_names = layout.row_names
        self.blank_rows = 0  # with repeats of the header, and titles that stand in its place
        if dialect.has_header:
            self._check_header()
        else:
            self.header.unnamed.clear()

    def _check_header(self) -> None:
        """Refuse a row of data that would pass for the header, or for a title."""
        layout = self._layout
        width = len(layout.names)
        if not layout.rank.wanted_names and are_data(layout.names):
            raise ValueError(
                f"{self._name}: its first row holds numbers, not names. Pass --no-header."
            )
        for row in layout.titles:
            if len(row) == width > 1 and is_full(row, width) and are_data(row):
                raise ValueError(
                    f"{self._name}, line {layout.lines}: the header has a row of numbers above it, "
                    f"{quoted(self._splitting.separator.join(row))}. Move or remove that row."
                )

    def _first_lines(self) -> list[str]:
        lines = []
        size = 0
        for line in itertools.islice(self._text, HEAD_LINES):
            lines.append(line)
            size += len(line)
            if len(lines) >= FEWEST_HEAD_LINES and size > HEAD_CHARACTERS:
                break
        return lines

    def _records(self, errors: str = "replace") -> Iterator[tuple[int, Row]]:
        """Yield each row below the header, with its line. This is slower than Arrow."""
        line = self._layout.lines
        reader = self._splitting.rows(itertools.islice(self._text.lines(errors), line, None))
        try:
            for row in reader:
                yield line + 1, row
                line = self._layout.lines + reader.line_num
        except csv.Error:
            raise self._unclosed(f"line {line + 1}") from None

    def _rows(self, errors: str = "replace") -> Iterator[tuple[int, Row]]:
        """Yield the records that Arrow's reader would give, and refuse one of another width."""
        width = len(self.header.names)
        for line, cells in self._records(errors):
            if len(cells) == width or (width == 1 and not cells):
                yield line, cells
            elif not self._splitting.is_filler(cells):
                if any("\n" in cell for cell in cells):
                    raise self._unclosed(f"line {line}")
                raise self._wrong_width(line, cells)

    def _wrong_width(self, line: int, cells: Row) -> ValueError:
        width = len(self.header.names)
        message = (
            f"{self._name}, line {line}: the header has {width} cells, but this row has "
            f"{len(cells)}: {quoted(self._splitting.separator.join(cells))}."
        )
        if set(map(len, self._layout.rows)) == {width + 1}:
            message += f" {ROW_NAMES_FIX}"
        return ValueError(message)

    def _locate(self, row: int) -> str:
        lines = (line for line, _ in self._rows())
        line = next(itertools.islice(lines, row, None), None)
        return f"row {row + 1}" if line is None else f"line {line}"

    def _unclosed(self, place: str) -> ValueError:
        return ValueError(
            f"{self._name}, {place}: a quotation mark opens a cell and is not closed. If such "
            "marks are ordinary text in this file, pass --no-quotes."
        )

    def _damage(self, error: Exception) -> ValueError:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            return self._text.encoding_error()
        for _ in self._rows():  # it names the line of a row that has the wrong width
            pass
        return ValueError(f"{self._name}: it cannot be read as a table: {error}.")

    def _reader(self, block_bytes: int) -> arrow_csv.CSVStreamingReader:
        splitting = self._splitting
        names = list(map(str, range(len(self.header.names))))

        def skip_filler(row: arrow_csv.InvalidRow) -> str:
            return "skip" if splitting.is_filler(row.text.split(splitting.separator)) else "error"

        return arrow_csv.open_csv(
            pa.OSFile(bytes(self._path)),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=block_bytes,
                skip_rows=self._layout.lines,
                column_names=names,
                encoding=self._dialect.encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=splitting.separator,
                quote_char='"' if splitting.has_quotes else False,
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
                invalid_row_handler=skip_filler,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=len(names) > 1,
            ),
        )

    def _arrow_batches(self) -> Iterator[list[Cells]]:
        """Read with Arrow. At a row that does not fit in its block, go on with larger ones."""
        block_bytes = max(BLOCK_BYTES, BLOCK_LINES * self._longest_first_line)
        done = 0
        while True:
            position = 0
            try:
                with self._reader(min(block_bytes, LARGEST_BLOCK)) as reader:
                    for batch in reader:
                        new_rows = batch[max(done - position, 0) :]
                        position += len(batch)
                        done += len(new_rows)
                        yield new_rows.columns
                return
            except pa.ArrowInvalid as error:
                if "straddl" not in str(error) or block_bytes >= LARGEST_BLOCK:
                    raise
                block_bytes *= 4

    def _padded_batches(self) -> Iterator[list[Cells]]:
        """Read with Python's reader, since Arrow's cannot skip the spaces before a cell."""
        blank: list[str | None] = [None]
        rows = (cells or blank for _, cells in self._rows("strict"))
        height = PADDED_BATCH_CELLS // len(self.header.names) + 1
        while batch := list(itertools.islice(rows, height)):
            yield [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]

    def batches(self) -> Iterator[Table]:
        self.blank_rows = 0 if self._dialect.has_header else len(self._layout.titles)
        is_filler = self._splitting.is_filler
        if not self._layout.rows and all(is_filler(cells) for _, cells in self._records()):
            return
        batches = self._padded_batches() if self._splitting.is_padded else self._arrow_batches()
        first = 0
        try:
            for columns in batches:
                table = Table(self.header, columns, first + np.arange(len(columns[0])))
                first += len(table.rows)
                self._check_quotes(table)
                kept = without_filler(table)
                self.blank_rows += len(table.rows) - len(kept.rows)
                if len(kept.rows):
                    yield kept
        except (pa.ArrowInvalid, UnicodeError) as error:
            raise self._damage(error) from None

    def _check_quotes(self, table: Table) -> None:
        """Refuse an open quote that swallows whole rows, and yet leaves the right width."""
        separator = self._splitting.separator
        width = len(table.columns)
        if width == 1:
            return
        for cells in table.columns:
            characters = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
            if not (characters == ord("\n")).any():
                continue
            has_break = as_numpy(pc.match_substring(cells, "\n").fill_null(False))
            for row in has_break.nonzero()[0].tolist():
                cell = cells[row].as_py()
                if _holds_rows(cell, separator, width) and not _is_prose(cell, separator, table):
                    raise self._unclosed(self._locate(int(table.rows[row])))


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Tell whether the cell runs to the file's end, or its lines make rows of this width."""
    first, *middle, last = (line.count(separator) for line in cell.split("\n"))
    if cell.endswith("\n"):
        return bool(middle) and all(count == width - 1 for count in middle)
    is_regular = first + last == width - 1 and all(count == width - 1 for count in middle)
    # Text with commas of its own has a space after them, which a machine's rows seldom have.
    return is_regular and (bool(middle) or (width > 2 and f"{separator} " not in cell))


def without_filler(table: Table) -> Table:
    """Drop the blank rows, and the repeats of the header."""
    return table.filter(~(_blank(table) | _repeats_header(table)))


def _is_prose(cell: str, separator: str, table: Table) -> bool:
    """Tell whether an inner line is no row: it has no number, and no value of any column."""

    def is_value(text: str, cells: Cells) -> bool:
        return is_plain(text.strip()) or pc.index(cells, text).as_py() >= 0

    rows = (line.rstrip("\r").split(separator) for line in cell.split("\n")[1:-1])
    return not all(any(map(is_value, row, table.columns)) for row in rows)


def _blank(table: Table) -> Array:
    """Flag the rows of empty cells. In a single column, "" in quotes is a missing value."""
    if len(table.columns) == 1:
        return as_numpy(table.columns[0].is_null())
    return _rows_equal_to(table, [""] * len(table.columns))


def _repeats_header(table: Table) -> Array:
    """Flag the repeats of the header, as in joined files. A lone name might be a value."""
    header = table.header
    names = ["" if name in header.unnamed else name for name in header.names]
    return _rows_equal_to(table, names) & (len(names) > 1)


def _rows_equal_to(table: Table, texts: list[str]) -> Array:
    is_equal = np.ones(len(table.rows), bool)
    for cells, text in zip(table.columns, texts, strict=True):
        if not is_equal.any():
            break
        is_equal &= as_numpy(pc.equal(pc.utf8_trim(cells, " \t\ufeff"), text).fill_null(not text))
    return is_equal
